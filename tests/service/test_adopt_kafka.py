"""Taking over from a job that real Spark ran from Kafka into Delta."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass

import pytest
from pyarrow import fs

from brokers import PARTITIONS, Broker, loaded_ids, run_with_kills
from delta_log import contents
from product import stream
from stores import Store

# The ids that Spark's two batches load, and those that come after it has stopped.
FIRST, SECOND, LATER = range(5), range(5, 12), range(12, 30)


@dataclass
class Job:
    broker: Broker
    topic: str
    lake: Store

    def produce(self, ids, partitions):
        messages = [{"value": json.dumps({"id": number}), "partition": number % partitions} for number in ids]
        self.broker.produce_raw(self.topic, messages)

    def run_spark(self, spark):
        options = {"kafka.bootstrap.servers": self.broker.address, "subscribe": self.topic}
        messages = spark.readStream.load(format="kafka", startingOffsets="earliest", **options)
        writer = messages.selectExpr("from_json(string(value), 'id long').id as id").writeStream
        query = writer.trigger(availableNow=True).start(
            self.lake.url("table"), "delta", checkpointLocation=self.lake.url("checkpoint")
        )
        query.awaitTermination()

    def successor(self, **kafka):
        return self.broker.stream(self.topic, self.lake.url("table"), kafka={"starting_offsets": "latest"} | kafka)

    def adopt(self, alluvium, definition):
        return alluvium("adopt", alluvium.save(definition), "--spark-checkpoint", self.lake.url("checkpoint"))


@pytest.fixture(scope="module")
def left_by_spark(spark_server, kafka_server, tmp_path_factory):
    """Spark never saw a message in the last of its partitions, and the topic has grown by one since."""
    folder = tmp_path_factory.mktemp("spark")
    with Broker(kafka_server.address) as broker:
        job = Job(broker, broker.create_topic("events"), Store(str(folder), fs.LocalFileSystem()))
        for ids in [FIRST, SECOND]:
            job.produce(ids, PARTITIONS - 1)
            job.run_spark(spark_server.newSession())
        broker.grow(job.topic, PARTITIONS + 1)
        job.produce(LATER, PARTITIONS + 1)
        assert job.lake.rows() == Counter((number,) for number in [*FIRST, *SECOND])
        yield job


@pytest.fixture
def job(left_by_spark, disk):
    shutil.copytree(left_by_spark.lake.root, disk.root, dirs_exist_ok=True)
    return Job(left_by_spark.broker, left_by_spark.topic, disk)


@pytest.mark.parametrize(
    "unwritten",
    [
        [],
        ["checkpoint/commits/1"],
        ["checkpoint/commits/1", *(f"table/_delta_log/{1:020}.{end}" for end in ["json", "crc"])],
    ],
    ids=["stopped", "died after its sink took the batch", "died before"],
)
def test_a_stream_goes_on_from_the_offsets_that_spark_committed(alluvium, job, unwritten):
    for name in unwritten:
        job.lake.files.delete_file(job.lake.url(name))
    definition = job.successor(max_offsets_per_trigger=5 if unwritten else 4)

    adopted = job.adopt(alluvium, definition)
    assert adopted.returncode == 0, adopted.stderr
    if unwritten:
        alluvium.run(definition)
    else:
        run_with_kills(alluvium, definition, first_batch=1)

    assert loaded_ids(job.lake) == [*FIRST, *SECOND, *LATER]


def test_a_pattern_takes_over_the_topics_that_it_matches(alluvium, job):
    definition = job.successor(topics=None, topic_pattern=job.topic.replace("events", "[a-z]+"))

    adopted = job.adopt(alluvium, definition)
    assert adopted.returncode == 0, adopted.stderr
    alluvium.run(definition)

    assert loaded_ids(job.lake) == [*FIRST, *SECOND, *LATER]


def test_a_checkpoint_for_another_topic_or_for_kafka_instead_of_files_is_refused(alluvium, broker, job):
    job.lake.write("in/a.csv", "id\n1\n")
    before = contents(job.lake)

    other_topic = job.adopt(alluvium, job.successor(topics=[broker.create_topic("payments")]))
    files = job.adopt(alluvium, stream(job.lake.url("in"), job.lake.url("table")))

    assert (other_topic.returncode, files.returncode, contents(job.lake)) == (2, 2, before)
    assert job.topic in other_topic.stderr
