"""TLS and SASL, set through `options`."""

import json
import re
import secrets
import shutil
import subprocess
from collections import Counter

import pytest
from deltalake import DeltaTable

from brokers import mock_cluster, running
from kafka_gateway import API_VERSIONS, SASL_AUTHENTICATE, SASL_HANDSHAKE, gateway, self_signed
from processes import wait_for
from product import stream

LOGIN = ("loader", secrets.token_hex(12))
SASL = {
    "security.protocol": "sasl_ssl",
    "sasl.mechanism": "PLAIN",
    "sasl.username": LOGIN[0],
    "sasl.password": LOGIN[1],
}


@pytest.fixture
def broker():
    with mock_cluster() as cluster:
        yield cluster


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("certificates are made with openssl")
    return self_signed(tmp_path, "broker")


@pytest.mark.parametrize(
    ("login", "options"), [(None, {"security.protocol": "ssl"}), (LOGIN, SASL)], ids=["tls", "sasl"]
)
def test_rows_come_in_and_go_out_over_a_secured_connection(alluvium, broker, disk, certificate, login, options):
    source, sink = broker.create_topic("in"), broker.create_topic("out")
    broker.produce(source, [(None, {"id": 1}), (None, {"id": 2})])

    with gateway(broker.address, certificate, login) as front:
        client = {"bootstrap_servers": front.address, "options": options | {"ssl.ca.location": str(certificate)}}
        definition = broker.stream(source, disk.url("table"), kafka=client)
        definition["sinks"].append({"kafka": client | {"topic": sink}})
        alluvium.run(definition)

    assert disk.rows() == Counter([(1,), (2,)])
    assert sorted(json.loads(message["payload"])["id"] for message in broker.consume(sink)) == [1, 2]
    assert not [name for name in disk.names() if LOGIN[1].encode() in disk.read(name)]


@pytest.mark.parametrize("side", ["source", "sink"])
@pytest.mark.parametrize(("fault", "cause"), [("authority", "certificate"), ("password", "authentication")])
def test_the_first_complaint_names_the_cause(alluvium, broker, disk, certificate, tmp_path, side, fault, cause):
    topic, log = broker.create_topic("topic"), tmp_path / "run.log"
    disk.write("in/a.csv", "id\n1\n")
    faults = {
        "authority": {"ssl.ca.location": str(self_signed(tmp_path, "stranger"))},
        "password": {"sasl.password": secrets.token_hex(12)},
    }
    options = SASL | {"ssl.ca.location": str(certificate)} | faults[fault]

    with gateway(broker.address, certificate, LOGIN) as front:
        client = {"bootstrap_servers": front.address, "options": options}
        if side == "source":
            definition = broker.stream(topic, disk.url("table"), kafka=client, trigger="asap")
        else:
            sinks = [{"kafka": client | {"topic": topic}}]
            definition = stream(disk.url("in"), None, sinks=sinks, checkpoint=disk.url("progress"), trigger="asap")
        command = [alluvium.binary, "run", alluvium.save(definition)]
        with log.open("w") as output, subprocess.Popen(command, stderr=output, env=alluvium.environment()) as process:
            try:
                complaint = wait_for(lambda: re.search(r"(WARN|ERROR|error:).*\n", log.read_text()), "a complaint")[0]
            finally:
                process.kill()

    assert cause in complaint.lower()
    assert options["sasl.password"] not in log.read_text()


def one_row_through(side, client, broker, disk):
    """A definition that never ends by itself and has `client` on that side, and a test for its row's arrival."""
    topic = broker.create_topic("topic")
    if side == "source":
        broker.produce(topic, [(None, {"id": 1})])
        definition = broker.stream(topic, disk.url("table"), kafka=client, trigger="asap")
        return definition, lambda: DeltaTable.is_deltatable(disk.url("table")) and disk.rows() == Counter([(1,)])
    disk.write("in/a.csv", "id\n1\n")
    # A sink complains only when a message has timed out.
    options = client["options"] | {"message.timeout.ms": "3000"}
    sinks = [{"kafka": client | {"topic": topic, "options": options}}]
    definition = stream(disk.url("in"), None, sinks=sinks, checkpoint=disk.url("progress"), trigger="asap")
    return definition, lambda: broker.consume(topic)


def logging_in(server, mechanism, password):
    options = {"security.protocol": "sasl_plaintext", "sasl.mechanism": mechanism}
    options |= {"sasl.username": server.login[0], "sasl.password": password}
    return {"bootstrap_servers": server.sasl_address, "options": options}


@pytest.mark.parametrize("side", ["source", "sink"])
@pytest.mark.parametrize(
    "request_at_fault", [API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE], ids=["versions", "mechanism", "password"]
)
def test_a_connection_that_drops_while_logging_in_is_tried_again(alluvium, broker, disk, side, request_at_fault):
    with gateway(broker.address, login=LOGIN) as front:
        front.drops = lambda api: api == request_at_fault
        client = {"bootstrap_servers": front.address, "options": SASL | {"security.protocol": "sasl_plaintext"}}
        definition, has_arrived = one_row_through(side, client, broker, disk)

        with running(alluvium, definition) as run:
            run.wait_for(run.complaints, "a complaint")
            front.drops = lambda api: False
            run.wait_for(has_arrived, "the row")

    assert "refuses the credentials" not in run.log.read_text()


@pytest.mark.parametrize("side", ["source", "sink"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_kafka_admits_the_right_password(alluvium, kafka_server, own_broker, disk, side, mechanism):
    client = logging_in(kafka_server, mechanism, kafka_server.login[1])
    definition, has_arrived = one_row_through(side, client, own_broker, disk)

    alluvium.run(definition | {"trigger": "available_now"})

    assert has_arrived()


@pytest.mark.parametrize("side", ["source", "sink"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_stops_the_stream(alluvium, kafka_server, own_broker, disk, side, mechanism):
    password = secrets.token_hex(12)
    definition, _ = one_row_through(side, logging_in(kafka_server, mechanism, password), own_broker, disk)

    result = alluvium.attempt(definition)

    assert result.returncode == 1, result.stderr
    assert "refuses the credentials" in result.stderr
    assert password not in result.stderr
