"""A Kafka broker, which tests write to and read from with kcat."""

import json
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from processes import PATIENCE, wait_for

# The mock gives every topic this many.
PARTITIONS = 4


@dataclass
class Broker:
    address: str
    client: Producer | AdminClient

    def create_topic(self, name):
        """Returns the name that the topic got. The mock creates a topic when it is asked about it."""
        self.await_partitions(name, PARTITIONS)
        return name

    def await_partitions(self, topic, count):
        def have_leaders():
            partitions = self.client.list_topics(topic, timeout=PATIENCE).topics[topic].partitions
            return sum(partition.leader >= 0 for partition in partitions.values()) == count

        wait_for(have_leaders, f"{count} partitions of {topic}")

    def kcat(self, *arguments, text=""):
        command = ["kcat", "-b", self.address, *arguments]
        result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def produce(self, topic, messages, *options):
        """Sends pairs of key and value, the value as JSON. A key may be None."""
        lines = "".join(("" if key is None else f"{key}\t") + json.dumps(value) + "\n" for key, value in messages)
        self.kcat("-P", "-t", topic, "-K", "\t", *options, text=lines)

    def consume(self, topic):
        """Every message, in kcat's JSON envelope."""
        return [json.loads(line) for line in self.kcat("-C", "-t", topic, "-o", "beginning", "-e", "-J").splitlines()]

    def stream(self, topic, table, *, kafka=None, **settings):
        """A definition that loads the JSON in `topic` and exits."""
        source = {"bootstrap_servers": self.address, "topics": [topic], "starting_offsets": "earliest"}
        return {
            "name": "test",
            "source": {"kafka": source | (kafka or {})},
            "format": {"json": {}},
            "sinks": [{"delta": {"path": table}}],
            "trigger": "available_now",
            **settings,
        }


@dataclass
class RealBroker(Broker):
    topics: list = field(default_factory=list)

    def create_topic(self, name):
        name = f"{name}-{secrets.token_hex(6)}"
        self.client.create_topics([NewTopic(name, PARTITIONS)])[name].result(PATIENCE)
        self.topics.append(name)
        self.await_partitions(name, PARTITIONS)
        return name

    def grow(self, topic, partitions):
        self.client.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE)
        self.await_partitions(topic, partitions)


@contextmanager
def mock_cluster():
    """librdkafka's mock lives on loopback, as long as the client that asked for it."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    try:
        (node,) = owner.list_topics(timeout=PATIENCE).brokers.values()
        yield Broker(f"{node.host}:{node.port}", owner)
    finally:
        owner.close()


@contextmanager
def real_cluster(address):
    broker = RealBroker(address, AdminClient({"bootstrap.servers": address}))
    try:
        yield broker
    finally:
        for topic in broker.topics:
            broker.client.delete_topics([topic])[topic].result(PATIENCE)
