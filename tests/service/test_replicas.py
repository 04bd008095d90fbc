"""The catalog on SQLite and on PostgreSQL, and replicas that share one."""

import signal
from contextlib import ExitStack

import pytest

from databases import running_postgres
from processes import wait_for
from replicas import LEASE_SECONDS, await_takeover, ids, running_replicas, under_load, watching


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture
def start(alluvium, bucket, request):
    """Starts daemons all at once, on an empty catalog."""

    def start(count, kind="postgres"):
        urls = {f"sqlite_{index}": None for index in range(count)}
        if kind == "postgres":
            postgres = request.getfixturevalue("postgres")
            database = postgres.database()
            urls = {name: postgres.login(database, name) for name in [f"{database}_{index}" for index in range(count)]}
        return stack.enter_context(running_replicas(alluvium, bucket, urls))

    with ExitStack() as stack:
        yield start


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
        assert not outcast.reaches_catalog()
        assert outcast.request("GET").status_code == 503
        assert [replica.readiness() for replica in replicas] == [503, 200, 200]
        postgres.sql(f"alter user {outcast.name} login")

        postgres.crash()
        try:
            wait_for(lambda: not any(replica.running() for replica in replicas), "the leases to end")
            assert outcast.request("GET").status_code == 503
            assert all(replica.get("/livez") for replica in replicas)
        finally:
            postgres.start()
        wait_for(lambda: all(replica.request("GET").ok for replica in replicas), "the replicas to reconnect")
        wait_for(lambda: all(replica.readiness() == 200 for replica in replicas), "the replicas to be ready")
