"""The daemon's metrics, as a real Prometheus and its linter see them."""

import subprocess

import pytest
import yaml

from processes import PATIENCE, answers, free_address, http, server, wait_for
from product import stream

NAME = 'city "rides"'


@pytest.fixture
def daemon(alluvium):
    """Has read 1,004 rows: 1,000 written, two duplicates, one filtered and one quarantined."""
    steps = [
        {"filter": "id >= 0"},
        {"check": {"rules": [{"rule": "not_null", "columns": ["note"]}]}},
        {"dedup": {"keys": ["id"]}},
    ]
    with alluvium.serve() as daemon:
        source = daemon.home / "in"
        source.mkdir()
        (source / "a.csv").write_text("id,note\n" + "".join(f"{key},x\n" for key in [*range(1000), 1, 2, -1]) + "5,\n")
        daemon.create(stream(source, daemon.home / "table", name=NAME, steps=steps))
        status = daemon.final_status(NAME)
        assert status["state"] == "finished", status["error"]
        yield daemon


@pytest.fixture
def prometheus(daemon, tmp_path):
    """A function from a query to its samples."""
    job = {"job_name": "alluvium", "static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
    settings, address = tmp_path / "prometheus.yaml", free_address()
    settings.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    command = [
        "prometheus",
        f"--config.file={settings}",
        f"--storage.tsdb.path={tmp_path / 'tsdb'}",
        f"--web.listen-address={address}",
    ]

    def query(expression):
        reply = http.get(f"http://{address}/api/v1/query", params={"query": expression}, timeout=PATIENCE)
        return [(sample["metric"], float(sample["value"][1])) for sample in reply.json()["data"]["result"]]

    with server(command, tmp_path / "prometheus.log", lambda: answers(f"http://{address}/-/ready")):
        yield query


def test_prometheus_answers_with_the_right_row_counts(prometheus):
    wait_for(lambda: prometheus("up == 1"), "a scrape")

    assert prometheus("sum by (stream) (alluvium_rows_read_total)") == [({"stream": NAME}, 1004)]
    outcomes = {labels["outcome"]: value for labels, value in prometheus("alluvium_rows_total")}
    assert outcomes == {"written": 1000, "duplicate": 2, "filtered": 1, "quarantined": 1, "aggregated": 0}
    assert prometheus("sum by (code, level) (alluvium_check_failures_total)") == [
        ({"code": "check_not_null(note)", "level": "error"}, 1)
    ]
    assert prometheus("sum by (state) (alluvium_stream_state == 1)") == [({"state": "finished"}, 1)]
    assert prometheus("sum(alluvium_batch_duration_seconds_count)") == [({}, 1)]


def test_promtool_finds_nothing_wrong(daemon):
    metrics = daemon.get("/metrics").text

    result = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)

    assert (result.returncode, result.stdout + result.stderr) == (0, "")
