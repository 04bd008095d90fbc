"""Kafka's own TLS, SASL and ACLs, reached through `options`."""

import secrets
import subprocess

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from brokers import loaded_ids, running
from kafka_credentials import self_signed
from kafka_gateway import API_VERSIONS, SASL_AUTHENTICATE, SASL_HANDSHAKE, gateway
from processes import PATIENCE, wait_for
from product import stream, summary

SIDES = pytest.mark.parametrize("side", ["source", "sink"])


def presenting(certificate):
    return {"ssl.certificate.location": str(certificate), "ssl.key.location": str(certificate.with_suffix(".key"))}


def relay(client, broker, disk, **sink):
    """A definition that sends two rows from a new topic to a table and to another, and those two topics."""
    source, target = broker.create_topic("in"), broker.create_topic("out")
    broker.produce_ids(source, [1, 2])
    definition = broker.stream(source, disk.url("table"), kafka=client)
    definition["sinks"].append({"kafka": client | {"topic": target} | sink})
    return definition, source, target


def one_row_through(side, client, broker, disk):
    """A definition that never ends by itself and has `client` on that side, and a test for its row's arrival."""
    topic = broker.create_topic("topic")
    if side == "source":
        broker.produce_ids(topic, [1])
        return broker.stream(topic, disk.url("table"), kafka=client, trigger="asap"), lambda: loaded_ids(disk) == [1]
    disk.write("in/a.csv", "id\n1\n")
    # A sink complains only when a message has timed out.
    options = client["options"] | {"message.timeout.ms": "2000"}
    sinks = [{"kafka": client | {"topic": topic, "options": options}}]
    definition = stream(disk.url("in"), None, sinks=sinks, checkpoint=disk.url("progress"), trigger="asap")
    return definition, lambda: broker.consume(topic)


@pytest.mark.parametrize("way", ["tls", "mutual_tls", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_killed_stream_comes_in_and_goes_out_over_a_secured_connection(alluvium, kafka_server, broker, disk, way):
    if way == "tls":
        client = kafka_server.client("tls")
    elif way == "mutual_tls":
        client = kafka_server.client("mutual_tls", presenting(kafka_server.client_certificate))
    else:
        client = kafka_server.client("sasl_tls", kafka_server.login(way))
    definition, _, target = relay(client, broker, disk)

    alluvium.crash(definition, "committed", 0)
    alluvium.run(definition)

    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2]
    assert not [name for name in disk.names() if kafka_server.passwords["loader"].encode() in disk.read(name)]


@pytest.mark.parametrize("place", ["the system's", "SSL_CERT_FILE"])
def test_authorities_are_found_without_a_setting(alluvium, kafka_server, broker, disk, tmp_path, place):
    client = kafka_server.client("tls")
    del client["options"]["ssl.ca.location"]
    definition, _, target = relay(client, broker, disk)
    command, variables = [alluvium.binary, "run", alluvium.save(definition), "--json"], {}
    if place == "SSL_CERT_FILE":
        variables[place] = str(kafka_server.certificate)
    else:
        # In a mount namespace of its own, the process alone sees the broker's certificate as the system's bundle.
        mounting = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
        mounting += ['mount --bind "$0" /etc/ssl/certs/ca-certificates.crt && exec "$@"', kafka_server.certificate]
        if subprocess.run([*mounting, "true"], capture_output=True).returncode:
            pytest.skip("this needs mount namespaces, and Debian's bundle of certificates")
        command = [*mounting, *command]

    environment = alluvium.environment(**variables)
    summary(subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE))

    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2]


@SIDES
@pytest.mark.parametrize("fault", ["unknown authority", "no client certificate", "a stranger's client certificate"])
def test_the_first_complaint_about_tls_names_its_cause(alluvium, kafka_server, broker, disk, tmp_path, side, fault):
    stranger = self_signed(tmp_path, "stranger")
    client = {
        "unknown authority": kafka_server.client("tls", {"ssl.ca.location": str(stranger)}),
        "no client certificate": kafka_server.client("mutual_tls"),
        "a stranger's client certificate": kafka_server.client("mutual_tls", presenting(stranger)),
    }[fault]
    definition, has_arrived = one_row_through(side, client, broker, disk)

    with running(alluvium, definition) as run:
        complaint = run.wait_for(run.complaints, "a complaint")[0]

    assert "certificate" in complaint.lower()
    assert not has_arrived()


@SIDES
@pytest.mark.parametrize(
    "request_at_fault", [API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE], ids=["versions", "mechanism", "password"]
)
def test_a_connection_that_drops_while_logging_in_is_tried_again(
    alluvium, kafka_server, broker, disk, side, request_at_fault
):
    with gateway(kafka_server.addresses["sasl"]) as front:
        front.drops = lambda api: api == request_at_fault
        client = kafka_server.client("sasl", kafka_server.login()) | {"bootstrap_servers": front.address}
        definition, has_arrived = one_row_through(side, client, broker, disk)

        with running(alluvium, definition) as run:
            run.wait_for(run.complaints, "a complaint")
            front.drops = lambda api: False
            run.wait_for(has_arrived, "the row")

    assert "refuses the credentials" not in run.log.read_text()


@SIDES
@pytest.mark.parametrize(("listener", "mechanism"), [("sasl", "PLAIN"), ("sasl_tls", "SCRAM-SHA-512")])
def test_a_wrong_password_stops_the_stream(alluvium, kafka_server, broker, disk, side, listener, mechanism):
    password = secrets.token_hex(12)
    client = kafka_server.client(listener, kafka_server.login(mechanism) | {"sasl.password": password})
    definition, _ = one_row_through(side, client, broker, disk)

    result = alluvium.attempt(definition)

    assert result.returncode == 1, result.stderr
    assert "refuses the credentials" in result.stderr
    assert password not in result.stderr


class Guest:
    """The user who may do only what a test allows."""

    def __init__(self, kafka_server, broker):
        self.client, self.admin = kafka_server.client("sasl", kafka_server.login(user="guest")), broker.client

    def acls(self):
        anything = [AclOperation.ANY, AclPermissionType.ANY]
        return AclBindingFilter(ResourceType.ANY, None, ResourcePatternType.ANY, "User:guest", None, *anything)

    def allow(self, operation, prefix, kind=ResourceType.TOPIC):
        grant = ["User:guest", "*", AclOperation[operation], AclPermissionType.ALLOW]
        binding = AclBinding(kind, prefix, ResourcePatternType.PREFIXED, *grant)
        self.admin.create_acls([binding])[binding].result(PATIENCE)
        wait_for(lambda: binding in self.admin.describe_acls(self.acls()).result(PATIENCE), "the ACL")

    def allow_nothing(self):
        (deletion,) = self.admin.delete_acls([self.acls()]).values()
        deletion.result(PATIENCE)


@pytest.fixture
def guest(kafka_server, broker):
    user = Guest(kafka_server, broker)
    yield user
    user.allow_nothing()


def assert_denied(status, log, name):
    assert status == 1, log
    assert "denies access" in log
    assert name in log.splitlines()[-1]


@pytest.mark.parametrize("may_describe", [False, True], ids=["hidden", "visible"])
def test_a_topic_that_may_not_be_read_or_written_stops_the_stream(alluvium, broker, disk, guest, may_describe):
    definition, source, target = relay(guest.client, broker, disk)
    for topic in [source, target] if may_describe else []:
        guest.allow("DESCRIBE", topic)

    for topic, operation in [(source, "READ"), (target, "WRITE")]:
        result = alluvium.attempt(definition)
        assert_denied(result.returncode, result.stderr, topic)
        guest.allow(operation, topic)
    alluvium.run(definition)

    assert loaded_ids(disk) == broker.consume_ids(target) == [1, 2]


def test_a_running_stream_stops_when_its_right_to_read_is_taken_away(alluvium, broker, disk, guest):
    definition, has_arrived = one_row_through("source", guest.client, broker, disk)
    (topic,) = broker.topics
    guest.allow("READ", topic)

    with running(alluvium, definition) as run:
        run.wait_for(has_arrived, "the row")
        guest.allow_nothing()

        assert_denied(run.process.wait(PATIENCE), run.log.read_text(), topic)


def test_exactly_once_says_which_right_it_lacks_and_needs_only_those_of_the_manual(alluvium, broker, disk, guest):
    definition, source, target = relay(guest.client, broker, disk, delivery="exactly_once")
    guest.allow("READ", source)
    guest.allow("WRITE", target)
    rights = [
        ("transactional id", "WRITE", "alluvium-", ResourceType.TRANSACTIONAL_ID),
        ("group", "READ", "alluvium-", ResourceType.GROUP),
        (target, "READ", target, ResourceType.TOPIC),
    ]

    for name, *right in rights:
        result = alluvium.attempt(definition)
        assert_denied(result.returncode, result.stderr, name)
        guest.allow(*right)
    alluvium.run(definition)

    assert broker.consume_ids(target) == [1, 2]


def test_a_group_that_may_not_be_reported_to_holds_no_row_up(alluvium, broker, disk, guest):
    topic = broker.create_topic("events")
    broker.produce_ids(topic, [1])
    guest.allow("READ", topic)

    result = alluvium.attempt(broker.stream(topic, disk.url("table"), kafka=guest.client | {"report_to_group": "lag"}))

    assert (summary(result)["rows_written"], loaded_ids(disk)) == (1, [1])
    assert [line for line in result.stderr.splitlines() if "WARN" in line and "lag" in line], result.stderr


def test_a_pattern_passes_over_topics_that_are_hidden_from_the_user(alluvium, broker, disk, guest):
    prefix = secrets.token_hex(6)
    for number, name in enumerate(["open", "hidden"]):
        broker.produce_ids(broker.create_exactly(f"{prefix}-{name}"), [number])
    guest.allow("READ", f"{prefix}-open")

    kafka = guest.client | {"topics": None, "topic_pattern": f"{prefix}-.*"}
    alluvium.run(broker.stream(None, disk.url("table"), kafka=kafka))

    assert loaded_ids(disk) == [0]
