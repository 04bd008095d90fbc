"""Taking over from a job that real Spark ran into its real Delta sink."""

import json
import shutil
import uuid
from collections import Counter

import pytest

from product import stream
from spark_job import COLUMNS, FILES_PER_BATCH, SCHEMA, SparkJob, rows_of

LAST_BATCH = 2
# Spark never plans the files of one more batch.
FILES = (LAST_BATCH + 2) * FILES_PER_BATCH
# How the job ended, and the batches that its table has then.
ENDINGS = {
    "died after its first Delta commit": 1,
    "died before a Delta commit": LAST_BATCH,
    "died after a Delta commit": LAST_BATCH + 1,
    "stopped": LAST_BATCH + 1,
}


@pytest.fixture(scope="module")
def left_by_spark(spark_server, tmp_path_factory):
    """Holds the source in `in`, and a folder with the table and the checkpoint for each of the ENDINGS."""
    folder, spark = tmp_path_factory.mktemp("spark"), spark_server.newSession()
    job = SparkJob(folder)
    for number in range(FILES):
        job.deliver(number)

    def run(condition, **trigger):
        rows = spark.readStream.load(str(folder / "in"), "csv", SCHEMA, header=True, maxFilesPerTrigger=FILES_PER_BATCH)
        writer = rows.where(condition).writeStream.trigger(**trigger).partitionBy("city", "day")
        writer.start(str(folder / "table"), "delta", checkpointLocation=str(job.checkpoint)).awaitTermination()

    def run_until_it_fails(batch):
        poison = rows_of([batch * FILES_PER_BATCH])[0][0]
        with pytest.raises(Exception, match="planned failure"):
            run(f"assert_true(id != {poison}, 'planned failure') is null", availableNow=True)
        assert [(job.checkpoint / log / str(batch)).exists() for log in ["offsets", "commits"]] == [True, False]

    def finish_the_planned_batch():
        run("true", once=True)

    def keep(ending, unrecorded_batch=None):
        for name in ["table", "checkpoint"]:
            shutil.copytree(folder / name, folder / ending / name)
        # Writing its entry in commits/ is all that Spark does for a batch after the sink's commit.
        if unrecorded_batch is not None:
            (folder / ending / "checkpoint/commits" / str(unrecorded_batch)).unlink()

    run_until_it_fails(0)
    finish_the_planned_batch()
    keep("died after its first Delta commit", unrecorded_batch=0)
    run_until_it_fails(LAST_BATCH)
    keep("died before a Delta commit")
    finish_the_planned_batch()
    keep("died after a Delta commit", unrecorded_batch=LAST_BATCH)
    keep("stopped")
    return folder


@pytest.fixture
def take_over(alluvium, disk, left_by_spark):
    """Adopts a copy of what Spark left, and returns the definition of its successor."""

    def adopt(ending, query_id=None, **settings):
        shutil.copytree(left_by_spark / ending, disk.root, dirs_exist_ok=True)
        if query_id:
            disk.write("checkpoint/metadata", json.dumps({"id": query_id}))
        sink = {"partition_by": ["city", "day"]}
        definition = stream(left_by_spark / "in", disk.url("table"), schema=SCHEMA, sink=sink, **settings)
        result = alluvium("adopt", alluvium.save(definition), "--spark-checkpoint", disk.url("checkpoint"))
        assert result.returncode == 0, result.stderr
        return definition

    return adopt


def read_by(spark, disk):
    rows = spark.read.load(disk.url("table"), "delta").select(COLUMNS).toArrow().to_pylist()
    return Counter(tuple(row.values()) for row in rows)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_table_gets_only_what_spark_did_not_write(alluvium, disk, spark, take_over, ending):
    definition = take_over(ending)

    assert alluvium.run(definition)["files"] == FILES - ENDINGS[ending] * FILES_PER_BATCH

    assert read_by(spark, disk) == disk.rows(columns=COLUMNS) == Counter(rows_of(range(FILES)))
    result = alluvium("verify", disk.url("table"))
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_batch_of_another_query_does_not_count_as_loaded(alluvium, take_over):
    definition = take_over("died after a Delta commit", query_id=str(uuid.uuid4()))

    assert alluvium.run(definition)["files"] == FILES - LAST_BATCH * FILES_PER_BATCH
