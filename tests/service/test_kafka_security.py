"""TLS and SASL, set through `options`."""

import json
import re
import secrets
import shutil
import subprocess
from collections import Counter

import pytest

from brokers import mock_cluster
from kafka_gateway import gateway, self_signed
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

    with gateway(broker.address, certificate, login) as address:
        client = {"bootstrap_servers": address, "options": options | {"ssl.ca.location": str(certificate)}}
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

    with gateway(broker.address, certificate, LOGIN) as address:
        client = {"bootstrap_servers": address, "options": options}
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
