"""A Kafka broker, which tests write to and read from with kcat."""

import base64
import json
import os
import re
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from processes import PATIENCE, free_address, wait_for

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

    def create_topic(self, name, settings=None):
        name = f"{name}-{secrets.token_hex(6)}"
        self.create_exactly(name, settings or {})
        self.topics.append(name)
        return name

    def create_exactly(self, topic, settings):
        self.client.create_topics([NewTopic(topic, PARTITIONS, config=settings)])[topic].result(PATIENCE)
        self.await_partitions(topic, PARTITIONS)

    def make_anew(self, topic):
        self.client.delete_topics([topic])[topic].result(PATIENCE)
        wait_for(lambda: topic not in self.client.list_topics(timeout=PATIENCE).topics, f"{topic} to go")
        self.create_exactly(topic, {})

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.client.incremental_alter_configs([resource])[resource].result(PATIENCE)

    def grow(self, topic, partitions):
        self.client.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE)
        self.await_partitions(topic, partitions)


class ApacheKafka:
    """One process that is both broker and controller. At `sasl_address` it admits `login`, by PLAIN or SCRAM."""

    def __init__(self, jars, folder):
        self.address, self.sasl_address, controller = free_address(), free_address(), free_address()
        self.login = ("loader", secrets.token_hex(12))
        self.data, self.log, self.properties = folder / "data", folder / "log", folder / "server.properties"
        # The second compiler and the default collector would cost more than a short life gains from them.
        self.java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        self.java += ["-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={folder}"]
        listeners = f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address}"
        sasl, security = "listener.name.sasl_plaintext", "org.apache.kafka.common.security"
        user, password = self.login
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            f"{sasl}.plain.sasl.jaas.config": f'{security}.plain.PlainLoginModule required user_{user}="{password}";',
            f"{sasl}.scram-sha-512.sasl.jaas.config": f"{security}.scram.ScramLoginModule required;",
            "log.dirs": self.data,
            "auto.create.topics.enable": "false",
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 1 << 21,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        self.properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def __enter__(self):
        cluster = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
        command = [*self.java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        command += ["--config", self.properties]
        command += ["--add-scram", "SCRAM-SHA-512=[name={},password={}]".format(*self.login)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stdout + result.stderr
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def start(self):
        with self.log.open("w") as output:
            self.process = subprocess.Popen([*self.java, "kafka.Kafka", self.properties], stdout=output, stderr=output)

        def has_started():
            assert self.process.poll() is None, self.log.read_text()
            return "Kafka Server started" in self.log.read_text()

        try:
            wait_for(has_started, "Kafka")
        except BaseException:
            self.process.kill()
            raise

    def segment(self, topic, partition):
        (path,) = (self.data / f"{topic}-{partition}").glob("*.log")
        return path

    def cut(self, segment, size):
        """Restarts without the end of a partition, as when a replica that lags becomes the leader."""
        self.process.terminate()
        self.process.wait(PATIENCE)
        os.truncate(segment, size)
        # Kafka makes these again from the segment.
        for path in [*segment.parent.glob("*index"), *segment.parent.glob("*.snapshot")]:
            path.unlink()
        self.start()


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
    broker = RealBroker(address, AdminClient({"bootstrap.servers": address, "log_level": 2}))
    try:
        yield broker
    finally:
        for topic in broker.topics:
            broker.client.delete_topics([topic])[topic].result(PATIENCE)


@dataclass
class Run:
    process: subprocess.Popen
    log: Path

    def complaints(self):
        return re.findall(r"(?:WARN|ERROR|error:).*\n", self.log.read_text())

    def wait_for(self, condition, what):
        """Fails at once if the stream has stopped short of it."""

        def is_met():
            has_ended, result = self.process.poll() is not None, condition()
            assert result or not has_ended, f"the stream stopped before {what}:\n{self.log.read_text()}"
            return result

        return wait_for(is_met, what)


@contextmanager
def running(alluvium, definition):
    """Runs a stream while a test disturbs its broker."""
    command, log = [alluvium.binary, "run", alluvium.save(definition)], alluvium.folder / "run.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=alluvium.environment()) as process,
    ):
        try:
            yield Run(process, log)
        finally:
            process.kill()
