"""Taking over from a job that real Spark ran."""

import shutil
from collections import Counter

import pyarrow
import pytest
from pyarrow import fs

from delta_log import contents
from product import stream, summary
from spark_job import COLUMNS, FAILED_BATCH, FILES, FILES_PER_BATCH, SCHEMA, SparkJob, rows_of
from stores import Store

COMMITTED = FAILED_BATCH * FILES_PER_BATCH
TYPES = [pyarrow.int64(), pyarrow.decimal128(8, 2), pyarrow.timestamp("us", "UTC"), pyarrow.string(), pyarrow.date32()]


@pytest.fixture(scope="module")
def left_by_spark(spark_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    job = SparkJob(folder / "job")
    spark = spark_server.newSession()
    job.run_until_it_fails(spark)
    distinct = spark.readStream.csv(str(job.folder / "in"), SCHEMA, header=True).dropDuplicates(["id"])
    writer = distinct.writeStream.trigger(availableNow=True)
    writer.start(format="noop", checkpointLocation=str(job.folder / "distinct")).awaitTermination()
    assert (job.checkpoint / "sources/0/9.compact").exists()
    assert [(job.checkpoint / log / str(FAILED_BATCH)).exists() for log in ["offsets", "commits"]] == [True, False]
    return job.folder.rename(folder / "original")


@pytest.fixture
def job(left_by_spark):
    """Spark's logs hold absolute paths, so each test gets its copy in the same place."""
    folder = shutil.copytree(left_by_spark, left_by_spark.with_name("job"))
    yield SparkJob(folder)
    shutil.rmtree(folder)


@pytest.fixture
def lake(job):
    return Store(str(job.folder), fs.LocalFileSystem())


def successor(lake, table="table", source="in", **settings):
    settings = {"sink": {"partition_by": ["city", "day"]} if table == "table" else None, **settings}
    return stream(lake.url(source), lake.url(table), schema=SCHEMA, **settings)


def adopt(alluvium, definition, checkpoint, status=0):
    result = alluvium("adopt", alluvium.save(definition), "--spark-checkpoint", checkpoint)
    assert result.returncode == status, result.stderr
    return result


def assert_holds(lake, files, table="table"):
    assert lake.rows(table, COLUMNS) == Counter(rows_of(range(files)))


def make_delta_table(lake, files):
    columns = [list(column) for column in zip(*rows_of(range(files)), strict=True)]
    rows = pyarrow.table(columns, pyarrow.schema(zip(COLUMNS, TYPES, strict=True)))
    lake.append(rows, "delta", partition_by=["city"])


@pytest.mark.parametrize("batch", [FAILED_BATCH, 10, 9, 3], ids="died in batch {}".format)
def test_the_parquet_sink_becomes_a_table_and_only_new_files_load(alluvium, job, lake, batch):
    """Batch 9 is in the log's .compact file. Spark's data files from `batch` on stay in the folder, uncommitted."""
    job.rewind(batch)
    committed, before = batch * FILES_PER_BATCH, contents(lake)

    adopt(alluvium, successor(lake), job.checkpoint)

    assert_holds(lake, committed)
    assert lake.table().metadata().partition_columns == ["city", "day"]
    job.deliver(FILES)
    assert alluvium.run(successor(lake))["files"] == FILES + 1 - committed
    assert_holds(lake, FILES + 1)
    assert Counter(lake.scan().select(COLUMNS).collect().rows()) == Counter(rows_of(range(FILES + 1)))
    assert before.items() <= contents(lake).items()
    assert alluvium("verify", lake.url("table")).returncode == 0


@pytest.mark.parametrize("batch", [11, 9])
def test_a_batch_that_reached_the_parquet_sink_but_not_commits_is_there_once(alluvium, job, lake, batch):
    job.rewind(batch, is_in_sink=True)

    adopt(alluvium, successor(lake), job.checkpoint)
    alluvium.run(successor(lake))

    assert_holds(lake, FILES)


def test_files_that_spark_loaded_may_be_gone_or_touched(alluvium, job, lake):
    job.file(0).unlink()
    adopt(alluvium, successor(lake), job.checkpoint)
    job.file(1).touch()

    assert alluvium.run(successor(lake))["files"] == FILES - COMMITTED
    assert_holds(lake, FILES)


def send_a_loaded_file_again_and_a_new_one(job):
    job.deliver(FILES)
    shutil.copy2(job.file(0), job.folder / "in/again.csv")


@pytest.mark.parametrize("table", ["delta", "table"], ids=["delta sink", "parquet sink"])
def test_dedup_knows_the_keys_that_spark_wrote(alluvium, job, lake, table):
    make_delta_table(lake, COMMITTED)
    definition = successor(lake, table, steps=[{"dedup": {"keys": ["id"]}}])
    adopt(alluvium, definition, job.checkpoint)
    send_a_loaded_file_again_and_a_new_one(job)

    totals = alluvium.run(definition)

    assert_holds(lake, FILES + 1, table)
    assert totals["rows_duplicate"] == 2
    assert alluvium("verify", lake.url(table)).returncode == 0


def test_the_duplicates_rule_knows_the_keys_that_spark_wrote(alluvium, job, lake):
    make_delta_table(lake, FILES)
    steps = [{"check": {"rules": [{"rule": "duplicates", "columns": ["id"]}]}}]
    definition = successor(lake, "delta", steps=steps)
    adopt(alluvium, definition, job.folder / "distinct")
    send_a_loaded_file_again_and_a_new_one(job)

    totals = alluvium.run(definition)

    assert_holds(lake, FILES + 1, "delta")
    assert totals["rows_quarantined"] == 2


def test_an_older_row_does_not_replace_one_that_spark_wrote(alluvium, job, lake):
    make_delta_table(lake, FILES)
    steps = [{"dedup": {"keys": ["id"], "keep": "latest", "by": "at"}}]
    definition = successor(lake, "delta", steps=steps, output_mode="update")
    adopt(alluvium, definition, job.folder / "distinct")
    lake.write("in/stale.csv", f"{','.join(COLUMNS)}\n0,9.99,2020-01-01T00:00:00Z,Oslo,2020-01-01\n")

    assert alluvium.run(definition)["files"] == 1

    assert_holds(lake, FILES, "delta")


@pytest.mark.parametrize("mode", ["update", "complete"])
def test_an_aggregate_is_adopted_but_runs_only_after_a_rebuild(alluvium, job, lake, mode):
    def counts(files):
        return Counter(city for _, _, _, city, _ in rows_of(range(files))).items()

    lake.append(pyarrow.Table.from_pylist([{"city": city, "n": n} for city, n in counts(FILES)]), "delta")
    steps = [{"aggregate": {"by": ["city"], "columns": {"n": "count(*)"}}}]
    definition = successor(lake, "delta", steps=steps, output_mode=mode)
    adopt(alluvium, definition, job.folder / "distinct")
    version = lake.table("delta").version()
    job.deliver(FILES)

    result = alluvium.attempt(definition)

    assert result.returncode == 2, result.stderr
    assert "rebuild" in result.stderr
    assert (lake.table("delta").version(), lake.rows("delta")) == (version, Counter(list(counts(FILES))))
    summary(alluvium("rebuild", alluvium.save(definition), "--json"))
    job.deliver(FILES + 1)
    alluvium.run(definition)
    assert lake.rows("delta") == Counter(list(counts(FILES + 2)))


def assert_refused(alluvium, lake, definition, checkpoint):
    before = contents(lake)
    result = adopt(alluvium, definition, checkpoint, status=2)
    assert contents(lake) == before
    return result.stderr


@pytest.mark.parametrize("folder", ["in", "table", "checkpoint/offsets", "absent"])
def test_a_folder_that_is_no_checkpoint_is_refused(alluvium, lake, folder):
    assert lake.url(folder) in assert_refused(alluvium, lake, successor(lake), lake.url(folder))


@pytest.mark.parametrize("source", ["elsewhere", "i"])
def test_a_checkpoint_for_another_folder_is_refused(alluvium, job, lake, source):
    lake.write(f"{source}/{job.file(0).name}", job.file(0).read_bytes())

    assert lake.url("in") in assert_refused(alluvium, lake, successor(lake, source=source), job.checkpoint)


@pytest.mark.parametrize("lost", ["checkpoint/sources/0/10", "table/_spark_metadata/10"])
def test_a_log_with_a_gap_is_refused(alluvium, job, lake, lost):
    (job.folder / lost).unlink()

    assert lost in assert_refused(alluvium, lake, successor(lake), job.checkpoint)


@pytest.mark.parametrize("partition_by", [[], ["day"]], ids=["left out", "another"])
def test_sparks_partitioning_is_kept_or_asked_for(alluvium, job, lake, partition_by):
    before, path = contents(lake), alluvium.save(successor(lake, sink={"partition_by": partition_by}))

    result = alluvium("adopt", path, "--spark-checkpoint", job.checkpoint)

    if result.returncode or partition_by:
        assert (result.returncode, contents(lake)) == (2, before)
        assert "partition_by" in result.stderr
        assert "city, day" in result.stderr
    else:
        assert lake.table().metadata().partition_columns == ["city", "day"]
        assert_holds(lake, COMMITTED)


def test_a_stream_that_has_begun_is_refused(alluvium, job, lake):
    alluvium.run(successor(lake, "fresh"))
    adopt(alluvium, successor(lake), job.checkpoint)

    for table in ["fresh", "table"]:
        assert "has begun" in assert_refused(alluvium, lake, successor(lake, table), job.checkpoint)


def test_a_checkpoint_of_files_is_refused_for_a_stream_from_kafka(alluvium, broker, job, lake):
    from_kafka = broker.stream(broker.create_topic("events"), lake.url("delta"))

    assert "reads files" in assert_refused(alluvium, lake, from_kafka, job.checkpoint)
