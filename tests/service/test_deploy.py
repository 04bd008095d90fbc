"""The files in deploy/, each before the program that will read it."""

import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from aws import operation, signer
from catalogs import Glue
from processes import PATIENCE, answers, free_address, http, server, wait_for
from product import stream
from queues import Queue, created
from s3 import tapped

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
PANELS = json.loads((DEPLOY / "helm/files/dashboard.json").read_text())["panels"]
POLICY = json.loads((DEPLOY / "s3-policy.json").read_text())


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def demonstration(alluvium, minio, tmp_path):
    """Compose's feed, stream and Prometheus, as plain processes. Gives the daemon, and a function to ask Prometheus."""
    alluvium.variables.update(minio)
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "ENDPOINT": minio["AWS_ENDPOINT_URL"],
        "ACCESS_KEY": minio["AWS_ACCESS_KEY_ID"],
        "SECRET_KEY": minio["AWS_SECRET_ACCESS_KEY"],
        "PAUSE": "1",
    }
    (tmp_path / "streams").mkdir()
    shutil.copy(DEPLOY / "compose/orders.yaml", tmp_path / "streams")
    shutil.copy(DEPLOY / "helm/files/alerts.yaml", tmp_path)
    address, log = free_address(), tmp_path / "feed.log"

    def ask(route, **parameters):
        reply = http.get(f"http://{address}/api/v1/{route}", params=parameters, timeout=PATIENCE)
        assert reply.ok, reply.text
        return reply.json()["data"]

    with ExitStack() as stack:
        command = ["bash", DEPLOY / "compose/feed.sh"]
        output = stack.enter_context(log.open("w"))
        feed = stack.enter_context(subprocess.Popen(command, env=variables, stdout=output, start_new_session=True))
        stack.callback(os.killpg, feed.pid, signal.SIGKILL)
        wait_for(lambda: "minio/lake" in log.read_text(), "the buckets")
        daemon = stack.enter_context(alluvium.serve("--streams", tmp_path / "streams"))
        settings = (DEPLOY / "compose/prometheus.yaml").read_text()
        settings = settings.replace("alluvium:8470", daemon.url.removeprefix("http://")).replace("15s", "1s")
        (tmp_path / "prometheus.yaml").write_text(settings)
        command = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
        ready = f"http://{address}/-/ready"
        stack.enter_context(server(command, tmp_path / "prometheus.log", lambda: answers(ready), cwd=tmp_path))
        yield daemon, ask


def test_the_sample_stream_gives_data_to_every_dashboard_query(demonstration):
    daemon, ask = demonstration
    variables = {"$job": "alluvium", "$stream": "orders", "$__rate_interval": "1m", "$__range": "1m"}

    def values(query):
        query = re.sub(r"\$\w+", lambda name: variables[name[0]], query)
        return [float(sample["value"][1]) for sample in ask("query", query=query)["result"]]

    def has_data(query):
        return (found := values(query)) and all(map(math.isfinite, found))

    wait_for(lambda: values("changes(alluvium_rows_read_total[1m]) >= 2"), "batches")

    queries = [target["expr"] for panel in PANELS if panel["type"] != "row" for target in panel["targets"]]
    assert queries
    assert [query for query in queries if not has_data(query)] == []
    totals = daemon.get("/v1/streams/orders").json()["totals"]
    assert all(totals[f"rows_{outcome}"] for outcome in ["written", "duplicate", "filtered", "quarantined"])
    rules = [rule["query"] for group in ask("rules")["groups"] for rule in group["rules"]]
    watched = set(re.findall(r"alluvium_\w+", " ".join(rules)))
    assert watched
    assert watched <= set(ask("label/__name__/values"))


def test_the_alerts_fire_when_they_should_and_each_has_a_runbook():
    run("promtool", "test", "rules", DEPLOY / "alerts-test.yaml")

    [group] = yaml.safe_load((DEPLOY / "helm/files/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        assert rule["annotations"]["runbook"]
        assert rule["alert"] in (DEPLOY / "alerts-test.yaml").read_text()


def test_the_compose_file_is_valid_and_mounts_files_that_exist():
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]

    services = json.loads(run(*command, env={**os.environ, "ALLUVIUM_TOKEN": "for-a-test"}).stdout)["services"].values()

    mounts = [mount["source"] for service in services for mount in service["volumes"] if mount["type"] == "bind"]
    assert mounts
    assert [source for source in mounts if not Path(source).is_file()] == []
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_nothing_wrong_with_the_unit(alluvium, tmp_path):
    unit = tmp_path / "alluvium.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/usr/local/bin/alluvium", str(alluvium.binary)))

    result = run("systemd-analyze", "verify", unit)

    # An unknown key is only a warning.
    assert unit.name not in result.stdout + result.stderr


def test_the_s3_policy_is_enough_for_a_stream_and_opens_nothing_else(alluvium, bucket, minio, tmp_path):
    lake = replace(bucket, root=f"{bucket.root}-lake")
    lake.files.create_dir(lake.root)
    # MinIO refuses a policy that names other services.
    policy = json.dumps(POLICY | {"Statement": [each for each in POLICY["Statement"] if "s3:" in each["Action"][0]]})
    (tmp_path / "policy").write_text(policy.replace(":raw", f":{bucket.root}").replace(":lake", f":{lake.root}"))
    user, secret = bucket.root, os.urandom(16).hex()
    mc = ["mc", "--config-dir", tmp_path / "mc"]
    run(
        *mc, "alias", "set", "test", *map(minio.get, ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
    )
    run(*mc, "admin", "user", "add", "test", user, secret)
    run(*mc, "admin", "policy", "create", "test", user, tmp_path / "policy")
    run(*mc, "admin", "policy", "attach", "test", user, "--user", user)
    alluvium.variables.update(AWS_ACCESS_KEY_ID=user, AWS_SECRET_ACCESS_KEY=secret)
    # Enough files for a compaction, and one so large that it goes up in parts.
    for key in range(10):
        bucket.write(f"orders/{key}.csv", f"id,note\n{key},x\n{key},again\nmalformed\n")
    large = "".join(f"{key},{random.randbytes(4000).hex()}\n" for key in range(10, 3000))
    bucket.write("orders/large.csv", f"id,note\n{large}")
    definition = stream(
        bucket.url("orders"),
        lake.url("orders"),
        files={"max_files_per_trigger": 1},
        sink={"compression": "none", "vacuum": True},
        schema="id int, note string",
        steps=[{"dedup": {"keys": ["id"]}}],
    )
    alluvium.crash(definition, "processed", 0)
    [orphan] = [name for name in lake.names() if name.startswith("orders/part-")]

    result = alluvium.attempt(definition)

    assert result.returncode == 0, result.stderr
    assert "denied" not in result.stderr.lower()
    assert orphan not in lake.names()
    assert lake.rows("orders", ["id"]) == Counter((key,) for key in range(3000))
    assert "OPTIMIZE" in [commit["operation"] for commit in lake.table("orders").history()]
    assert alluvium("verify", lake.url("orders")).returncode == 0
    assert "access denied" in alluvium("ingest", bucket.url("orders"), lake.url("other")).stderr


def test_the_policy_names_just_the_calls_that_a_stream_makes_to_glue_and_sqs(alluvium, bucket, moto):
    with tapped(moto) as tap:
        glue, queue = Glue(moto, tap), Queue(moto, tap)
        alluvium.variables.update(
            AWS_ENDPOINT_URL_GLUE=tap.url, ALLUVIUM_ALLOWED_LOCATIONS=f"s3://{bucket.root},{tap.url}"
        )
        files, sink = {"notifications": {"sqs": queue.url}}, {"catalog": glue.setting()}
        with alluvium.serve() as daemon:
            bucket.write("in/a.csv", "id\n1\n")
            daemon.create(stream(bucket.url("in"), bucket.url("table"), files=files, sink=sink, trigger="asap"))
            wait_for(glue.entry, "the entry")
            bucket.write("in/b.csv", "id,note\n2,x\n")
            queue.send(created(bucket, "in/b.csv"))
            wait_for(lambda: "note" in glue.entry().columns and queue.size() == 0, "the second batch")

    # The permission for a call covers its batch form too.
    calls = {f"{signer(request)[2]}:{operation(request).removesuffix('Batch')}" for request in tap.requests}
    assert calls == {action for each in POLICY["Statement"] for action in each["Action"] if "s3:" not in action}
