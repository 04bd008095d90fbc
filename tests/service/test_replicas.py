"""The catalog on SQLite and on PostgreSQL, and replicas that share one."""

import os
import pwd
import re
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from processes import PATIENCE, free_address, http, wait_for
from product import Daemon, stream

LEASE_SECONDS, TAKEOVER_SECONDS = 10, 15


class Postgres:
    def __init__(self, folder):
        self.folder, self.port, self.password = folder, free_address().split(":")[1], secrets.token_hex(12)
        # It refuses to run as root.
        self.user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        self.run("initdb", "--no-sync", "--encoding=UTF8", "--auth-host=scram-sha-256", "--auth-local=trust")

    def run(self, *command):
        variables = {"PGDATA": "data", "PGHOST": str(self.folder), "PGPORT": self.port, "PATH": os.environ["PATH"]}
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=PATIENCE, **self.user
        )
        assert result.returncode == 0, result.stderr

    def sql(self, *statements):
        self.run("psql", "--set=ON_ERROR_STOP=1", *(f"--command={text}" for text in statements), "postgres")

    def start(self):
        self.run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -k {self.folder} -F")

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def database(self):
        name = f"catalog_{secrets.token_hex(4)}"
        self.sql(f"create role {name}", f"create database {name} owner {name}")
        return name

    def login(self, database, user):
        """The URL for a new user who acts as the database's owner, and can be locked out alone."""
        self.sql(
            f"create user {user} password '{self.password}' in role {database}",
            f"alter user {user} set role {database}",
        )
        return f"postgres://{user}:{self.password}@127.0.0.1:{self.port}/{database}"


@pytest.fixture(scope="module")
def postgres():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder))
        postgres.start()
        yield postgres
        postgres.crash()


class Replica(Daemon):
    """A daemon that can be killed, and started again."""

    def __init__(self, alluvium, name, **variables):
        super().__init__("", alluvium.folder / name, alluvium.folder / f"{name}.log")
        self.name, self.binary, self.variables = name, alluvium.binary, alluvium.environment(**variables)
        self.home.mkdir()

    def spawn(self):
        with self.log.open("w") as log:
            command = [self.binary, "serve", "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(command, cwd=self.home, env=self.variables, stdout=log, stderr=log)

    def await_start(self):
        def is_listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on (http://127\.0\.0\.1:\d+)\D", self.log.read_text())

        self.url = wait_for(is_listening, self.name)[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def shut_down(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def restart(self):
        self.kill()
        self.spawn()
        self.await_start()

    def request(self, method, route=""):
        return http.request(method, f"{self.url}/v1/streams{route}", timeout=PATIENCE)

    def post(self, route):
        reply = self.request("POST", route)
        assert reply.ok, reply.text
        return reply.json()

    def statuses(self):
        return {status["name"]: status for status in self.get("/v1/streams").json()["streams"]}

    def await_status(self, name="test", state="running", **totals):
        def if_reached():
            status = self.get(f"/v1/streams/{name}").json()
            assert status["state"] != "failed", status["error"]
            return status["state"] == state and totals.items() <= status["totals"].items() and status

        return wait_for(if_reached, f"{name} to be {state} with {totals}")

    def running(self):
        """The streams that this very process runs."""
        pattern = r'alluvium_stream_state\{state="running",stream="(\w+)"\} 1'
        return set(re.findall(pattern, self.get("/metrics").text))


@pytest.fixture
def start(alluvium, bucket, request):
    """Starts daemons all at once, on an empty catalog."""
    replicas = []

    def start(count, kind="postgres"):
        postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
        database = postgres and postgres.database()
        for index in range(count):
            name = f"{database or kind}_{index}"
            variables = {"ALLUVIUM_DATABASE_URL": postgres.login(database, name)} if postgres else {}
            replicas.append(Replica(alluvium, name, ALLUVIUM_ALLOWED_LOCATIONS=f"s3://{bucket.root}", **variables))
        for replica in replicas:
            replica.spawn()
        for replica in replicas:
            replica.await_start()
        return replicas

    yield start
    for replica in replicas:
        replica.kill()


def watching(bucket, name="test", **settings):
    source, table = bucket.url(f"in/{name}"), bucket.url(name)
    settings = {"name": name, "schema": "id int", "trigger": "asap", **settings}
    return stream(source, table, files={"poll_interval": "500ms"}, **settings)


def ids(values):
    return Counter((value,) for value in values)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
class TestCatalog:
    @pytest.fixture
    def daemon(self, start, kind, bucket):
        [daemon] = start(1, kind)
        bucket.write("in/test/1.csv", "id\n1\n")
        daemon.create(watching(bucket))
        daemon.await_status(rows_written=1)
        return daemon

    def test_an_edit_outlives_a_restart_and_a_refused_one_changes_nothing(self, daemon, bucket):
        assert daemon.put(watching(bucket, steps=[{"filter": "id <> 3"}])).status_code == 200
        assert daemon.put(watching(bucket, schema="id boolean")).status_code == 409
        daemon.shut_down()
        daemon.restart()
        bucket.write("in/test/2.csv", "id\n2\n3\n")

        daemon.await_status(rows_written=2, rows_filtered=1)

        assert bucket.rows("test") == ids([1, 2])

    def test_a_stopped_stream_stays_stopped_until_it_is_started(self, daemon, bucket):
        assert [daemon.post("/test/stop")["state"] for _ in range(2)] == ["stopped"] * 2
        bucket.write("in/test/2.csv", "id\n2\n")
        daemon.shut_down()
        daemon.restart()

        daemon.await_status(state="stopped", rows_written=1)
        daemon.post("/test/start")
        daemon.await_status(rows_written=2)

        assert bucket.rows("test") == ids([1, 2])

    def test_a_deleted_stream_is_forgotten_and_keeps_its_progress(self, daemon, bucket):
        assert daemon.request("DELETE", "/test").ok
        daemon.restart()
        assert daemon.statuses() == {}
        assert daemon.request("GET", "/test").status_code == 404
        bucket.write("in/test/2.csv", "id\n2\n")

        daemon.create(watching(bucket))
        daemon.await_status(rows_written=2)

        assert bucket.rows("test") == ids([1, 2])

    def test_a_failed_file_is_tried_again_on_request(self, daemon, bucket):
        assert_retries([daemon], bucket)


def assert_retries(replicas, bucket):
    def last_attempt():
        files = replicas[0].get("/v1/streams/test/files?status=failed").json()["files"]
        return files[0]["batch"] if files else -1

    bucket.write("in/test/bad.csv.gz", b"\x1f\x8b is no gzip")
    wait_for(lambda: last_attempt() >= 0, "the file to fail")
    for replica in replicas:
        before = last_attempt()
        assert replica.post("/test/files/retry") == {"paths": ["bad.csv.gz"]}
        wait_for(lambda before=before: last_attempt() > before, "another attempt")


def test_any_replica_answers_any_request(start, bucket, postgres):
    first, second, third = replicas = start(3)
    bucket.write("in/test/1.csv", "id\n1\n")

    first.create(watching(bucket))

    assert len({replica.await_status(rows_written=1)["replica"] for replica in replicas}) == 1
    assert sum("test" in replica.running() for replica in replicas) == 1
    for replica in replicas:
        assert replica.query("test", "select id from output") == [{"id": 1}]
        assert '"numInputRows":1' in replica.get("/v1/streams/test/progress").text
        assert replica.post("/test/verify")["ok"]
    assert_retries(replicas, bucket)
    for replica in replicas:
        assert replica.post("/test/stop")["state"] == "stopped"
        assert not any(other.running() for other in replicas)
        replica.post("/test/start")
        replica.await_status()
    for key, replica in enumerate(replicas, 2):
        assert replica.put(watching(bucket, steps=[{"filter": f"id = {key}"}])).status_code == 200
        bucket.write(f"in/test/{key}.csv", "id\n2\n3\n4\n")
        replica.await_status(rows_read=3 * key - 2)
    assert bucket.rows("test") == ids([1, 2, 3, 4])
    assert second.request("DELETE", "/test").ok
    assert third.request("GET", "/test").status_code == 404
    wait_for(lambda: not any(replica.running() for replica in replicas), "the stream to end")
    assert not any(postgres.password in replica.log.read_text() for replica in replicas)


STREAMS = {"plain": [], "unique": [{"dedup": {"keys": ["id"]}}], "filtered": [{"filter": "id % 2 = 0"}]}


@contextmanager
def under_load(replicas, bucket):
    """Feeds three streams while the block runs, and then checks that each table has its rows once."""
    done, sent = threading.Event(), []

    def feed():
        while not done.wait(0.7 if sent else 0):
            # Half of a file's ids were in the one before.
            keys = range(len(sent) // 2, len(sent) // 2 + 20)
            for name in STREAMS:
                bucket.write(f"in/{name}/{len(sent):06}.csv", "id\n" + "".join(f"{key}\n" for key in keys))
            sent.extend(keys)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        for name, steps in STREAMS.items():
            replicas[0].create(watching(bucket, name, steps=steps))
        wait_for(lambda: all(len(replica.running()) == 1 for replica in replicas), "the streams to spread")
        yield
    finally:
        done.set()
        feeder.join()
    expected = {"plain": sent, "unique": set(sent), "filtered": [key for key in sent if key % 2 == 0]}
    for name, keys in expected.items():
        replicas[0].await_status(name, rows_read=len(sent))
        assert bucket.rows(name) == ids(keys)
        assert replicas[0].post(f"/{name}/verify")["problems"] == []
    wait_for(lambda: sum(len(replica.running()) for replica in replicas) == len(STREAMS), "one runner for each")


def await_takeover(replicas, victim, seconds=TAKEOVER_SECONDS):
    """Waits until the others have taken the victim's streams, and have committed a batch of each."""
    began, others = time.monotonic(), [replica for replica in replicas if replica is not victim]
    wait_for(lambda: set().union(*(other.running() for other in others)) == set(STREAMS), "the streams to move")
    assert time.monotonic() - began < seconds

    def batches():
        return [status["totals"]["batches"] for _, status in sorted(others[0].statuses().items())]

    before = batches()
    wait_for(lambda: all(now > then for now, then in zip(batches(), before, strict=True)), "new batches")


def test_replicas_killed_and_paused_in_turn_lose_and_double_nothing(start, bucket):
    replicas = start(3)
    with under_load(replicas, bucket):
        for victim, blow in zip(replicas, [signal.SIGKILL, signal.SIGSTOP, signal.SIGKILL], strict=True):
            wait_for(victim.running, "the victim to have a stream")
            victim.process.send_signal(blow)
            await_takeover(replicas, victim)
            if blow == signal.SIGKILL:
                victim.restart()
            else:
                victim.process.send_signal(signal.SIGCONT)


def test_a_rolling_restart_hands_streams_over_without_waiting_for_leases(start, bucket):
    replicas = start(3)
    with under_load(replicas, bucket):
        for replica in replicas:
            wait_for(replica.running, "the replica to have a stream")
            replica.shut_down()
            await_takeover(replicas, replica, seconds=LEASE_SECONDS - 2)
            replica.restart()


def test_losing_the_database_does_no_harm(start, bucket, postgres):
    replicas = start(3)
    outcast = replicas[0]
    with under_load(replicas, bucket):
        postgres.sql(
            f"alter user {outcast.name} nologin",
            f"select pg_terminate_backend(pid) from pg_stat_activity where usename = '{outcast.name}'",
        )
        await_takeover(replicas, outcast)
        wait_for(lambda: not outcast.running(), "the outcast to stop")
        assert "alluvium_catalog_up 0" in outcast.get("/metrics").text
        assert outcast.request("GET").status_code == 503
        postgres.sql(f"alter user {outcast.name} login")

        postgres.crash()
        try:
            wait_for(lambda: not any(replica.running() for replica in replicas), "the leases to end")
            assert outcast.request("GET").status_code == 503
            assert all(replica.get("/livez") for replica in replicas)
        finally:
            postgres.start()
        wait_for(lambda: all(replica.request("GET").ok for replica in replicas), "the replicas to reconnect")
