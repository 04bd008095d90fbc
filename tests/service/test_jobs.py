"""Repairs as jobs: answers that do not wait, progress, cancelling, and what other replicas and a restart know."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from datetime import datetime
from http.client import HTTPConnection

import pytest

from databases import running_postgres
from processes import PATIENCE, http, wait_for
from replicas import ids, running_replicas, watching
from s3 import proxy

ASYNC = {"Prefer": "respond-async"}
FILES = {"1.csv": "id\n1\n2\n", "2.csv": "id\n3\n-4\n", "3.csv": "id\n5\n6\n"}
LOADED = ids([1, 2, 3, 5, 6])
QUARANTINE = "test/_alluvium/test/quarantine"
POSITIVE = {"check": {"rules": [{"rule": "sql", "expr": "id > 0", "code": "positive"}]}}
LAST_FILE, DATA_FILE, PUBLISHING = r"GET .*/in/test/3\.csv", r"GET .*/part-.*\.parquet", r"PUT .*/test/_delta_log/"
BODIES = {"verify": None, "replay": None, "rebuild": None, "unload": {"paths": ["1.csv"]}}


class Gate:
    """Holds back requests to the bucket, so that a job stays in the middle of its work for as long as a test needs."""

    def __init__(self):
        self.pattern, self.reached, self.opened = None, threading.Event(), threading.Event()

    def respond(self, request, forward):
        if (pattern := self.pattern) and re.search(pattern, f"{request.method} {request.target}"):
            self.reached.set()
            self.opened.wait(PATIENCE)
        return forward(request)

    @contextmanager
    def holding(self, pattern):
        self.reached.clear()
        self.opened.clear()
        self.pattern = pattern
        try:
            yield
        finally:
            self.pattern = None
            self.opened.set()

    def await_request(self):
        wait_for(self.reached.is_set, "the job to reach the gate")


@pytest.fixture
def gate(alluvium, bucket, minio_server):
    gate = Gate()
    with proxy(minio_server, gate.respond) as endpoint:
        alluvium.variables["AWS_ENDPOINT_URL"] = endpoint
        for name, content in FILES.items():
            bucket.write(f"in/test/{name}", content)
        yield gate


def definition(store, *steps):
    return watching(store, steps=[*steps, {"select": ["id"]}])


def load(daemon, store):
    daemon.create(definition(store, POSITIVE))
    daemon.await_status(rows_written=5, rows_quarantined=1)


@pytest.fixture
def daemon(alluvium, bucket, gate):
    with running_replicas(alluvium, bucket, {"daemon": None}) as [daemon]:
        load(daemon, bucket)
        yield daemon


@pytest.fixture
def local(alluvium, disk):
    """A daemon on a local disk, which is faster where no job has to be held."""
    for name, content in FILES.items():
        disk.write(f"in/test/{name}", content)
    with running_replicas(alluvium, disk, {"daemon": None}) as [daemon]:
        load(daemon, disk)
        yield daemon


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture
def pair(alluvium, bucket, gate, postgres):
    """Two replicas, of which the first runs the stream."""
    database = postgres.database()
    urls = dict.fromkeys(["first", "second"], postgres.login(database, f"{database}_user"))
    with running_replicas(alluvium, bucket, urls) as replicas:
        load(replicas[0], bucket)
        yield sorted(replicas, key=lambda replica: not replica.running())


def begin(daemon, kind, body=None, headers=None):
    """Returns the job's address."""
    reply = daemon.request("POST", f"/test/{kind}", json=body, headers=ASYNC | (headers or {}))
    assert reply.status_code == 202, reply.text
    assert reply.headers["Preference-Applied"] == "respond-async"
    assert reply.headers["Location"] == f"/v1/streams/test/jobs/{reply.json()['id']}"
    assert reply.json()["kind"] == kind
    return reply.headers["Location"]


def outcome(daemon, address):
    def if_ended():
        job = daemon.get(address).json()
        return job["state"] != "running" and job

    return wait_for(if_ended, "the job to end")


def cancel(daemon, address, headers=None):
    return http.delete(daemon.url + address, headers=headers, timeout=PATIENCE)


def jobs(daemon):
    return daemon.get("/v1/streams/test/jobs").json()["jobs"]


def running_job(daemon):
    return daemon.get("/v1/streams/test").json()["job"]


def assert_unchanged_and_loading(daemon, bucket):
    assert bucket.rows("test") == LOADED
    assert bucket.rows(QUARANTINE, ["record"]) == ids(["-4"])
    bucket.write("in/test/4.csv", "id\n7\n-8\n")
    daemon.await_status(rows_written=6, rows_quarantined=2)
    assert bucket.rows("test") == LOADED + ids([7])
    assert daemon.post("/test/verify")["ok"]


def test_each_repair_answers_at_once_and_its_job_holds_the_result(local, disk):
    verified = outcome(local, begin(local, "verify"))
    assert verified["result"] == local.post("/test/verify")

    assert local.put(definition(disk, {"check": {"rules": [{"rule": "not_null", "columns": ["id"]}]}})).ok
    replayed = outcome(local, begin(local, "replay", {"where": "source = '2.csv'"}))
    assert replayed["result"]["rows_written"] == 1
    assert disk.rows("test") == LOADED + ids([-4])

    rebuilt = outcome(local, begin(local, "rebuild", definition(disk, {"filter": "id <> 6"})))
    assert (rebuilt["result"]["rows_written"], rebuilt["result"]["rows_filtered"]) == (5, 1)
    assert disk.rows("test") == ids([1, 2, 3, -4, 5])
    size = sum(map(len, FILES.values()))
    assert rebuilt["progress"] == {"files": 3, "files_total": 3, "rows": 6, "bytes": size, "bytes_total": size}

    unloaded = outcome(local, begin(local, "unload", {"paths": ["1.csv"]}))
    assert (unloaded["result"]["paths"], unloaded["result"]["removed"]["rows_written"]) == (["1.csv"], 2)
    assert disk.rows("test") == ids([3, -4, 5])

    for job in [verified, replayed, rebuilt, unloaded]:
        assert (job["state"], job["error"]) == ("succeeded", None)
        assert datetime.fromisoformat(job["started_at"]) <= datetime.fromisoformat(job["finished_at"])
    assert [job["kind"] for job in jobs(local)] == ["unload", "rebuild", "replay", "verify", "verify"]
    assert jobs(local)[0] == unloaded
    assert running_job(local) is None


def test_a_running_rebuild_shows_in_the_status_with_its_progress(daemon, bucket, gate):
    with gate.holding(LAST_FILE):
        address = begin(daemon, "rebuild")
        wait_for(lambda: daemon.get(address).json()["progress"]["files"], "the first files to be read")
        job = daemon.get(address).json()

        assert (job["state"], job["finished_at"], job["result"], job["error"]) == ("running", None, None, None)
        assert job["progress"]["files"] < job["progress"]["files_total"] == 3
        assert 0 < job["progress"]["bytes"] < job["progress"]["bytes_total"]
        assert running_job(daemon)["id"] == daemon.statuses()["test"]["job"]["id"] == job["id"]
    assert outcome(daemon, address)["state"] == "succeeded"
    assert_unchanged_and_loading(daemon, bucket)


def test_a_caller_that_hangs_up_finds_the_outcome_among_the_jobs(daemon, bucket, gate):
    edit = definition(bucket, {"filter": "id > 4"})
    with gate.holding(LAST_FILE):
        with closing(HTTPConnection(daemon.url.removeprefix("http://"))) as caller:
            caller.request("POST", "/v1/streams/test/rebuild", json.dumps(edit), {"Content-Type": "application/json"})
            gate.await_request()
        job = wait_for(lambda: running_job(daemon), "the job")

    assert outcome(daemon, f"/v1/streams/test/jobs/{job['id']}")["state"] == "succeeded"
    assert bucket.rows("test") == ids([5, 6])


def test_a_failed_job_holds_the_problem_that_a_waiting_caller_gets(local, disk):
    disk.files.delete_file(f"{disk.root}/in/test/2.csv")

    job = outcome(local, begin(local, "rebuild"))

    refusal = local.request("POST", "/test/rebuild")
    assert (refusal.status_code, job["state"], job["result"]) == (409, "failed", None)
    assert job["error"] == refusal.json()
    assert "2.csv" in job["error"]["detail"]
    assert [job["state"] for job in jobs(local)] == ["failed", "failed"]
    assert disk.rows("test") == LOADED


def test_a_request_that_cannot_be_read_is_refused_at_once_and_leaves_no_job(local):
    for route, body, status in [
        ("/other/rebuild", None, 404),
        ("/test/rebuild", {"sauce": 1}, 422),
        ("/test/replay", {"wear": "true"}, 422),
        ("/test/unload", {}, 422),
    ]:
        assert local.request("POST", route, json=body, headers=ASYNC).status_code == status, route
    assert jobs(local) == []


def test_the_preference_is_found_among_others(local):
    for preferences, status in [("wait=5, Respond-Async", 202), ("return=minimal", 200), ("respond-asynchronous", 200)]:
        assert local.request("POST", "/test/verify", headers={"Prefer": preferences}).status_code == status


@pytest.mark.parametrize("kind", BODIES)
def test_a_cancelled_job_leaves_the_tables_as_they_were(daemon, bucket, gate, kind):
    body = definition(bucket, {"filter": "id > 4"}) if kind == "rebuild" else BODIES[kind]
    before = daemon.get("/v1/streams/test").json()["definition"]
    with gate.holding(LAST_FILE if kind in ("rebuild", "unload") else DATA_FILE):
        address = begin(daemon, kind, body)
        gate.await_request()

        reply = cancel(daemon, address)

        assert (reply.status_code, reply.json()["kind"]) == (202, kind)
    job = outcome(daemon, address)
    assert (job["state"], job["result"]) == ("cancelled", None)
    assert job["finished_at"]
    assert cancel(daemon, address).status_code == 409
    assert daemon.get("/v1/streams/test").json()["definition"] == before
    assert_unchanged_and_loading(daemon, bucket)


def test_a_job_that_is_cancelled_after_its_commit_succeeds(daemon, bucket, gate):
    with gate.holding(PUBLISHING):
        address = begin(daemon, "rebuild", definition(bucket, {"filter": "id > 4"}))
        gate.await_request()
        assert cancel(daemon, address).status_code == 202

    assert outcome(daemon, address)["state"] == "succeeded"
    assert bucket.rows("test") == ids([5, 6])


def test_a_rebuild_that_waits_for_another_can_be_cancelled(daemon, bucket, gate):
    with gate.holding(LAST_FILE):
        first = begin(daemon, "rebuild", definition(bucket, {"filter": "id > 4"}))
        gate.await_request()
        second = begin(daemon, "rebuild", definition(bucket, {"filter": "id > 5"}))

        assert cancel(daemon, second).status_code == 202
        assert outcome(daemon, second)["state"] == "cancelled"

    assert outcome(daemon, first)["state"] == "succeeded"
    assert bucket.rows("test") == ids([5, 6])


def test_a_change_of_the_stream_is_refused_at_once_while_a_rebuild_runs(daemon, bucket, gate):
    with gate.holding(LAST_FILE):
        address = begin(daemon, "rebuild")
        gate.await_request()

        stopped = daemon.request("POST", "/test/stop")
        edited = daemon.put(definition(bucket, {"filter": "id > 4"}))

        assert [stopped.status_code, edited.status_code] == [409, 409]
        assert daemon.get(address).json()["state"] == "running"
    assert outcome(daemon, address)["state"] == "succeeded"


def test_only_so_many_jobs_may_wait(daemon, gate):
    with gate.holding(DATA_FILE):
        replies = (daemon.request("POST", "/test/verify", headers=ASYNC) for _ in range(100))

        assert next((reply.status_code for reply in replies if reply.status_code != 202), None) == 429


def test_the_last_twenty_jobs_are_listed_newest_first_and_outlive_a_restart(local, disk):
    made = [outcome(local, begin(local, "verify")) for _ in range(21)]
    local.restart()

    assert jobs(local) == made[:0:-1]

    local.create(watching(disk, "other"))
    assert local.get("/v1/streams/other/jobs").json() == {"jobs": []}
    for route in [f"/other/jobs/{made[-1]['id']}", "/test/jobs/0", "/none/jobs"]:
        assert local.request("GET", route).status_code == 404, route
    assert local.request("DELETE", f"/other/jobs/{made[-1]['id']}").status_code == 404

    assert local.request("DELETE", "/test").ok
    local.create(definition(disk, POSITIVE))
    assert jobs(local) == []


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut down"])
def test_a_job_that_its_daemon_did_not_finish_says_so_after_the_restart(daemon, bucket, gate, blow):
    with gate.holding(LAST_FILE):
        address = begin(daemon, "rebuild", definition(bucket, {"filter": "id > 4"}))
        gate.await_request()
        daemon.process.send_signal(blow)
        wait_for(lambda: blow == signal.SIGKILL or "shutting down" in daemon.log.read_text(), "the signal to arrive")
    daemon.process.wait(PATIENCE)
    daemon.restart()

    job = daemon.get(address).json()

    assert (job["state"], job["result"]) == ("interrupted", None)
    assert running_job(daemon) is None
    assert cancel(daemon, address).status_code == 409
    assert_unchanged_and_loading(daemon, bucket)


def test_the_read_token_starts_and_reads_an_audit_and_cancels_nothing(daemon, gate):
    daemon.variables |= {"ALLUVIUM_TOKEN": "w" * 32, "ALLUVIUM_READ_TOKEN": "r" * 32}
    daemon.restart()
    reader = {"Authorization": f"Bearer {'r' * 32}"}

    def state():
        return http.get(daemon.url + address, headers=reader, timeout=PATIENCE).json()["state"]

    with gate.holding(DATA_FILE):
        address = begin(daemon, "verify", headers=reader)

        assert cancel(daemon, address, reader).status_code == 403
        assert state() == "running"
        assert daemon.request("GET", "/test/jobs").status_code == 401
    wait_for(lambda: state() == "succeeded", "the audit")
    for kind in ["replay", "rebuild", "unload"]:
        assert daemon.request("POST", f"/test/{kind}", json=BODIES[kind], headers=ASYNC | reader).status_code == 403


def test_any_replica_shows_and_cancels_a_job(pair, bucket, gate):
    runner, other = pair
    with gate.holding(LAST_FILE):
        address = begin(other, "rebuild", definition(bucket, {"filter": "id > 4"}))

        assert runner.get(address).json()["state"] == "running"
        assert running_job(runner)["kind"] == "rebuild"
        wait_for(lambda: runner.get(address).json()["progress"]["files"], "the progress to be shared")
        assert runner.request("DELETE", "/test").status_code == 409
        assert cancel(runner, address).status_code == 202

    assert outcome(runner, address)["state"] == "cancelled"
    assert jobs(runner) == jobs(other)
    assert_unchanged_and_loading(runner, bucket)


def test_a_job_whose_replica_dies_is_shown_as_interrupted_by_another(pair, bucket, gate):
    runner, other = pair
    with gate.holding(LAST_FILE):
        address = begin(other, "rebuild", definition(bucket, {"filter": "id > 4"}))
        gate.await_request()
        # A replica that starts must not take the jobs of the others for its own leftovers.
        runner.shut_down()
        runner.restart()
        assert runner.get(address).json()["state"] == "running"
        other.kill()

    assert outcome(runner, address)["state"] == "interrupted"
    assert runner.get(address).json()["finished_at"]
    assert running_job(runner) is None
    assert_unchanged_and_loading(runner, bucket)


def test_the_command_line_shows_progress_on_a_terminal_and_nowhere_else(alluvium, bucket, gate):
    path = alluvium.save(definition(bucket, POSITIVE) | {"trigger": "available_now"})
    alluvium.run(path)
    screen, terminal = pty.openpty()
    shown = bytearray()

    def has_bar():
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return re.search(rb"[12]/3 files", shown)

    command, environment = [alluvium.binary, "rebuild", path], alluvium.environment(TERM="xterm")
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=terminal) as rebuild:
        with gate.holding(LAST_FILE):
            wait_for(lambda: has_bar() or rebuild.poll() is not None, "the bar")
        assert rebuild.wait(PATIENCE) == 0
    os.close(terminal)
    os.close(screen)

    assert re.search(rb"[12]/3 files", shown), shown
    piped = alluvium("rebuild", path)
    assert piped.returncode == 0
    assert not re.search(r"\x1b|/3 files", piped.stdout + piped.stderr)
