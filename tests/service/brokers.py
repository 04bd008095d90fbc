"""Apache Kafka on loopback, and the outside clients with which tests write to it and read from it."""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from deltalake import DeltaTable

from kafka_credentials import AUDIENCE, ISSUER, TokenIssuer, self_signed
from processes import PATIENCE, free_address, wait_for
from product import PROTOCOL_STEPS

PARTITIONS = 4
# A soak has this many rounds of kills, and also runs the tests that are too slow for every change.
SOAK_ROUNDS = int(os.environ.get("ALLUVIUM_KAFKA_SOAK", 0))
soak = pytest.mark.skipif(not SOAK_ROUNDS, reason="set ALLUVIUM_KAFKA_SOAK to a number of rounds")
# The listeners that a single broker has besides its plain one, with their protocols.
SECURED = {"sasl": "SASL_PLAINTEXT", "sasl_tls": "SASL_SSL", "tls": "SSL", "mutual_tls": "SSL"}


class Broker:
    """One test's connection to a cluster. Topics that the test creates are deleted when it closes."""

    def __init__(self, address):
        self.address, self.topics = address, []
        self.client = AdminClient({"bootstrap.servers": address, "log_level": 2})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for topic in list(self.topics):
            self.delete(topic)

    def create_topic(self, name, settings=None):
        """Returns the name that the topic got, which no other test has used."""
        return self.create_exactly(f"{name}-{secrets.token_hex(6)}", settings)

    def create_exactly(self, topic, settings=None):
        self.client.create_topics([NewTopic(topic, PARTITIONS, config=settings or {})])[topic].result(PATIENCE)
        self.topics.append(topic)
        self.await_partitions(topic, PARTITIONS)
        return topic

    def partitions(self, topic):
        return self.client.list_topics(topic, timeout=PATIENCE).topics[topic].partitions

    def await_partitions(self, topic, count):
        def have_leaders():
            return sum(partition.leader >= 0 for partition in self.partitions(topic).values()) == count

        wait_for(have_leaders, f"{count} partitions of {topic}")

    def delete(self, topic):
        self.client.delete_topics([topic])[topic].result(PATIENCE)
        self.topics.remove(topic)
        wait_for(lambda: topic not in self.client.list_topics(timeout=PATIENCE).topics, f"{topic} to go")

    def make_anew(self, topic):
        self.delete(topic)
        self.create_exactly(topic)

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.client.incremental_alter_configs([resource])[resource].result(PATIENCE)

    def grow(self, topic, partitions):
        self.client.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE)
        self.await_partitions(topic, partitions)

    def kcat(self, *arguments, text=""):
        command = ["kcat", "-b", self.address, *arguments]
        result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def produce(self, topic, messages, *options):
        """Sends pairs of key and value, the value as JSON. A key may be None."""
        lines = "".join(("" if key is None else f"{key}\t") + json.dumps(value) + "\n" for key, value in messages)
        self.kcat("-P", "-t", topic, "-K", "\t", "-X", "enable.idempotence=true", *options, text=lines)

    def produce_ids(self, topic, ids, partition=0, key=None):
        self.produce(topic, [(key, {"id": number}) for number in ids], "-p", str(partition))

    def produce_raw(self, topic, messages):
        """Sends bytes, or the arguments of `Producer.produce` as a dictionary. The partition is 0 unless given."""
        producer, errors = Producer({"bootstrap.servers": self.address, "enable.idempotence": True}), []
        for message in messages:
            fields = {"partition": 0} | (message if isinstance(message, dict) else {"value": message})
            producer.produce(topic, on_delivery=lambda error, _: errors.append(error), **fields)
        assert (producer.flush(PATIENCE), set(errors)) == (0, {None})

    def transactional_producer(self, topic):
        """Gives a producer, and a function that begins a transaction with some ids and leaves it open."""
        producer = Producer({"bootstrap.servers": self.address, "transactional.id": topic, "log_level": 2})
        producer.init_transactions(PATIENCE)

        def begin_with(*ids):
            producer.begin_transaction()
            for number in ids:
                producer.produce(topic, json.dumps({"id": number}), key=str(number), partition=0)
            # An abort would drop unsent messages, and leave no gap.
            assert producer.flush(PATIENCE) == 0

        return producer, begin_with

    def consume(self, topic, isolation="read_committed"):
        """Every message, in kcat's JSON envelope."""
        options = ["-X", f"isolation.level={isolation}", "-X", "fetch.wait.max.ms=10"]
        lines = self.kcat("-C", "-t", topic, "-o", "beginning", "-e", "-J", *options).splitlines()
        return [json.loads(line) for line in lines]

    def consume_ids(self, topic, isolation="read_committed"):
        return sorted(json.loads(message["payload"])["id"] for message in self.consume(topic, isolation))

    def stream(self, topic, table, *, kafka=None, **settings):
        """A definition that loads the JSON in `topic` and exits."""
        source = {"bootstrap_servers": self.address, "topics": [topic], "starting_offsets": "earliest"}
        source = {name: value for name, value in (source | (kafka or {})).items() if value is not None}
        return {
            "name": "test",
            "source": {"kafka": source},
            "format": {"json": {}},
            "sinks": [{"delta": {"path": table}}],
            "trigger": "available_now",
            **settings,
        }


class Node:
    """One process that is both broker and controller."""

    def __init__(self, jars, folder, number):
        folder.mkdir()
        self.number, self.address, self.controller, self.process = number, free_address(), free_address(), None
        self.data, self.log, self.properties = folder / "data", folder / "log", folder / "server.properties"
        # The second compiler and the default collector would cost more than a short life gains from them.
        self.java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        self.java += ["-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={folder}"]

    def configure(self, nodes, listeners=None, **extra):
        """`listeners` maps the name of each further one to its protocol and address."""
        listeners = {"PLAINTEXT": ("PLAINTEXT", self.address), **(listeners or {})}
        advertised = ",".join(f"{name}://{address}" for name, (_, address) in listeners.items())
        protocols = ",".join(f"{name}:{protocol}" for name, (protocol, _) in listeners.items())
        copies, in_sync = len(nodes), len(nodes) // 2 + 1
        settings = {
            "process.roles": "broker,controller",
            "node.id": self.number,
            "controller.quorum.voters": ",".join(f"{node.number}@{node.controller}" for node in nodes),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{advertised},CONTROLLER://{self.controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "log.dirs": self.data,
            "num.network.threads": 1,
            "initial.broker.registration.timeout.ms": PATIENCE * 1000,
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "min.insync.replicas": in_sync,
            # These make a death, a retention and a compaction show within moments.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 5000,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 200,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 1 << 21,
            # Tests date their messages in past years, and choose themselves when a topic forgets.
            "log.retention.ms": -1,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": in_sync,
            **extra,
        }
        self.properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def format(self, cluster, *options):
        command = [*self.java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        command += ["--config", self.properties, *options]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stdout + result.stderr

    def launch(self):
        with self.log.open("w") as output:
            self.process = subprocess.Popen([*self.java, "kafka.Kafka", self.properties], stdout=output, stderr=output)

    def has_started(self):
        assert self.process.poll() is None, self.log.read_text()
        return "Kafka Server started" in self.log.read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def down(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait(PATIENCE)
        try:
            yield
        finally:
            self.launch()
            wait_for(self.has_started, "Kafka")

    def segment(self, topic, partition):
        (path,) = (self.data / f"{topic}-{partition}").glob("*.log")
        return path

    def cut(self, segment, size):
        """Restarts without the end of a partition, as when a replica that lags becomes the leader."""
        with self.down(signal.SIGTERM):
            os.truncate(segment, size)
            # Kafka makes these again from the segment.
            for path in [*segment.parent.glob("*index"), *segment.parent.glob("*.snapshot")]:
                path.unlink()


class SecuredNode(Node):
    """A cluster of one, with the SECURED listeners. `loader` may do anything, and `guest` what its ACLs allow."""

    def __init__(self, jars, folder):
        super().__init__(jars, folder, 1)
        self.addresses = {name: free_address() for name in SECURED}
        self.passwords = {user: secrets.token_hex(12) for user in ["loader", "guest"]}
        self.certificate, self.client_certificate = self_signed(folder, "broker"), self_signed(folder, "loader")
        self.issuer = TokenIssuer()
        key_set, key_store = folder / "jwks.json", folder / "keystore.pem"
        key_set.write_text(json.dumps(self.issuer.key_set()))
        key_store.write_text(self.certificate.with_suffix(".key").read_text() + self.certificate.read_text())
        self.java.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set.as_uri()}")
        settings = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:loader;User:CN=loader",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key_store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.client_certificate,
            "listener.name.mutual_tls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": key_set.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            # Only with this does the broker end a session when its token expires.
            "connections.max.reauth.ms": 3_600_000,
        }
        settings |= self.logins("listener.name.sasl") | self.logins("listener.name.sasl_tls")
        listeners = {name.upper(): (protocol, self.addresses[name]) for name, protocol in SECURED.items()}
        self.configure([self], listeners, **settings)

    def logins(self, listener):
        package = "org.apache.kafka.common.security"
        users = " ".join(f'user_{user}="{password}"' for user, password in self.passwords.items())
        modules = {
            "plain": f"plain.PlainLoginModule required {users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        validator = f"{package}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        return {
            f"{listener}.oauthbearer.sasl.server.callback.handler.class": validator,
            **{f"{listener}.{name}.sasl.jaas.config": f"{package}.{module};" for name, module in modules.items()},
        }

    def format(self, cluster):
        login = f"[name=loader,password={self.passwords['loader']}]"
        super().format(cluster, *(f"--add-scram=SCRAM-SHA-{bits}={login}" for bits in [256, 512]))

    def client(self, listener, options=None):
        """The settings of a source or a sink that connects to `listener`."""
        trust = {"ssl.ca.location": str(self.certificate)} if "tls" in listener else {}
        options = {"security.protocol": SECURED[listener], **trust, **(options or {})}
        return {"bootstrap_servers": self.addresses[listener], "options": options}

    def login(self, mechanism="PLAIN", user="loader"):
        return {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": self.passwords[user]}


@contextmanager
def running_cluster(nodes):
    cluster = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
    try:
        # A node gives up if the others of its quorum start long after it.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.format(cluster), nodes))
        for node in nodes:
            node.launch()
        wait_for(lambda: all(node.has_started() for node in nodes), "Kafka")
        yield
    finally:
        for node in nodes:
            node.kill()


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
def running(alluvium, definition, name="run"):
    """Runs a stream while a test disturbs its broker, and kills it at the end."""
    command, log = [alluvium.binary, "run", alluvium.save(definition)], alluvium.folder / f"{name}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=alluvium.environment()) as process,
    ):
        try:
            yield Run(process, log)
        finally:
            process.kill()


def loaded_ids(store):
    """The column `id` of a table that may not exist yet."""
    is_there = DeltaTable.is_deltatable(store.url("table"))
    return sorted(number for (number,) in store.rows(columns=["id"]).elements()) if is_there else []


def run_with_kills(alluvium, definition, first_batch=0):
    """Kills a stream at each step of the commit protocol, in four batches in a row, and then lets it finish."""
    for batch, step in enumerate(PROTOCOL_STEPS, first_batch):
        alluvium.crash(definition, step, batch)
    alluvium.run(definition)
