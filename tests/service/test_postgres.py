"""The shared catalog as PostgreSQL is really run: over TLS, behind PgBouncer, and with a standby that takes over."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from databases import MovableAddress, pgbouncer, running_postgres
from processes import wait_for
from replicas import STREAMS, await_batches, ids, running_replicas, under_load, watching

NEW_KEY = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def certify(postgres, name, *options):
    postgres.run(*NEW_KEY, "-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", f"{name}.key", *options)


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as running:
        running.admit("host all all 127.0.0.1/32 scram-sha-256")
        yield running


@pytest.fixture(scope="module")
def tls_postgres():
    """Takes only TLS, under a certificate for 127.0.0.1. The user `certified` logs in with a certificate of its own."""
    with running_postgres() as postgres:
        for name in ["authority", "stranger"]:
            certify(postgres, name)
        signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
        certify(postgres, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        certify(postgres, "certified", *signed)
        postgres.shut_down()
        files = {"ssl_cert_file": "../server.pem", "ssl_key_file": "../server.key", "ssl_ca_file": "../authority.pem"}
        postgres.configure(ssl="on", **files)
        postgres.start()
        postgres.admit("hostssl all certified all cert", "hostssl all all all scram-sha-256")
        yield postgres


def new_url(postgres, port=None):
    database = postgres.database()
    return postgres.login(database, f"{database}_user", port)


def verified(postgres, authority="authority"):
    return f"?sslmode=verify-full&sslrootcert={postgres.folder}/{authority}.pem"


def assert_loads(alluvium, disk, url):
    with running_replicas(alluvium, disk, {"replica": url}) as [replica]:
        disk.write("in/test/1.csv", "id\n1\n")
        replica.create(watching(disk))

        assert replica.await_status(rows_written=1)["replica"]
        assert disk.rows("test") == ids([1])


def refusal(alluvium, postgres, url):
    result = alluvium("serve", "--listen", "127.0.0.1:0", ALLUVIUM_DATABASE_URL=url)
    assert result.returncode in (1, 2), result.stderr
    assert postgres.password not in result.stdout + result.stderr
    return result.stderr


def test_a_server_that_takes_only_tls_is_verified_and_used(alluvium, disk, tls_postgres):
    assert_loads(alluvium, disk, new_url(tls_postgres) + verified(tls_postgres))


def test_a_client_certificate_takes_the_place_of_a_password(alluvium, disk, tls_postgres):
    url = tls_postgres.login(tls_postgres.database(), "certified").replace(f":{tls_postgres.password}", "")
    certificate = f"&sslcert={tls_postgres.folder}/certified.pem&sslkey={tls_postgres.folder}/certified.key"

    assert_loads(alluvium, disk, url + verified(tls_postgres) + certificate)


def test_a_certificate_from_another_authority_is_refused(alluvium, tls_postgres):
    url = new_url(tls_postgres) + verified(tls_postgres, "stranger")

    assert "UnknownIssuer" in refusal(alluvium, tls_postgres, url)


def test_a_certificate_for_another_name_is_refused(alluvium, tls_postgres):
    url = new_url(tls_postgres).replace("127.0.0.1", "localhost") + verified(tls_postgres)

    assert 'not valid for name "localhost"' in refusal(alluvium, tls_postgres, url)


def test_a_server_without_tls_is_refused_if_the_url_asks_for_it(alluvium, postgres):
    assert "does not support TLS" in refusal(alluvium, postgres, new_url(postgres) + "?sslmode=verify-full")


def test_a_url_with_two_hosts_is_refused_in_plain_words(alluvium, postgres):
    address = f"127.0.0.1:{postgres.port}"
    message = refusal(alluvium, postgres, new_url(postgres).replace(address, f"{address},{address}"))

    assert "database_url" in message
    assert "host" in message


@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="PgBouncer is not installed; run scripts/service-tests")
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_replicas_work_behind_pgbouncer(alluvium, disk, postgres, mode):
    database = postgres.database()
    with pgbouncer(postgres, f"{database}_user", mode) as port:
        urls = dict.fromkeys(["first", "second", "third"], postgres.login(database, f"{database}_user", port))
        with running_replicas(alluvium, disk, urls) as replicas, under_load(replicas, disk):
            with ThreadPoolExecutor(6) as clients:
                replies = list(clients.map(lambda replica: replica.request("GET"), replicas * 30))
            assert [reply.text for reply in replies if not reply.ok] == []
            # A lock that outlived its migration on one of the pooler's connections would stall the next start.
            assert postgres.sql("select count(*) from pg_locks where locktype = 'advisory'") == "0"
            replicas[1].shut_down()
            assert not any("catalog is unavailable" in replica.log.read_text() for replica in replicas)
            replicas[1].restart()
            await_batches(replicas[1])


@pytest.fixture
def cluster(alluvium, disk):
    """Three replicas, whose address for the catalog leads to a primary that has a standby."""
    with running_postgres() as primary, closing(MovableAddress(primary)) as address:
        urls = dict.fromkeys(["first", "second", "third"], new_url(primary, address.port))
        with running_postgres(primary) as standby, running_replicas(alluvium, disk, urls) as replicas:
            yield replicas, address, primary, standby


def await_recovery(replicas):
    """No replica was restarted, and each can change the catalog again."""
    wait_for(lambda: all(replica.reaches_catalog() for replica in replicas), "a primary")
    for replica, name in zip(replicas, STREAMS, strict=True):
        assert replica.post(f"/{name}/stop")["state"] == "stopped"
        replica.post(f"/{name}/start")
    assert [replica.readiness() for replica in replicas] == [200] * len(replicas)
    await_batches(replicas[0])


def await_outage(replicas):
    wait_for(lambda: not any(replica.reaches_catalog() for replica in replicas), "an outage")


@contextmanager
def busy(replica):
    """Keeps the replica's connections in use, so that a fault meets them in the middle of a query."""
    done, replies = threading.Event(), []

    def ask():
        while not done.is_set():
            replies.append(replica.request("GET"))

    with ThreadPoolExecutor(8) as clients:
        asking = [clients.submit(ask) for _ in range(8)]
        try:
            wait_for(lambda: len(replies) > 20, "the clients to be answered")
            yield
        finally:
            done.set()
    assert [client.exception() for client in asking] == [None] * 8


def test_replicas_find_the_promoted_standby_when_the_primary_falls_silent(cluster, disk):
    replicas, address, primary, standby = cluster
    with under_load(replicas, disk):
        written = primary.sql("select pg_current_wal_lsn()")
        wait_for(lambda: standby.sql(f"select pg_last_wal_replay_lsn() >= '{written}'") == "t", "the standby")
        with busy(replicas[0]):
            address.vanish()
            primary.crash()
            await_outage(replicas)
            standby.promote()
            address.target = standby

        await_recovery(replicas)


@pytest.fixture
def lone_replica(alluvium, disk):
    with (
        running_postgres() as postgres,
        closing(MovableAddress(postgres)) as address,
        running_replicas(alluvium, disk, {"replica": new_url(postgres, address.port)}) as [replica],
    ):
        yield replica, address


def test_connections_that_fall_silent_between_two_statements_do_not_fill_the_pool(lone_replica):
    replica, address = lone_replica
    address.last_reply = b"COMMIT"
    wait_for(lambda: "it does not answer" in replica.log.read_text(), "every connection to fall silent")

    address.last_reply = None

    wait_for(lambda: replica.request("GET").ok, "the replica to connect again")


def test_requests_that_wait_for_a_silent_server_fail_together(lone_replica):
    replica, address = lone_replica
    address.vanish()
    connections, requests = len(address.sockets), 20

    with ThreadPoolExecutor(requests) as clients:
        replies = list(clients.map(replica.request, ["GET"] * requests))

    assert [reply.status_code for reply in replies] == [503] * requests
    assert len(address.sockets) - connections < requests / 2


def test_replicas_leave_a_former_primary_that_has_become_read_only(cluster, disk):
    replicas, address, primary, standby = cluster
    with under_load(replicas, disk):
        primary.shut_down()
        standby.promote()
        primary.follow(standby)
        primary.configure(log_connections="on")
        primary.start()
        await_outage(replicas)
        log = primary.folder / "log"
        wait_for(lambda: log.read_text().count("connection authorized") >= len(replicas), "them to reconnect")
        address.target = standby

        await_recovery(replicas)
