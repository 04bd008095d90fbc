"""Daemons that tests kill and start again, and a load that shows whether they lose or double a row."""

import re
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from commands import metric
from processes import PATIENCE, http, wait_for
from product import Daemon, stream

LEASE_SECONDS, TAKEOVER_SECONDS = 10, 15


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

    def request(self, method, route="", **options):
        return http.request(method, f"{self.url}/v1/streams{route}", timeout=PATIENCE, **options)

    def post(self, route):
        reply = self.request("POST", route)
        assert reply.ok, reply.text
        return reply.json()

    def readiness(self):
        return http.get(f"{self.url}/readyz", timeout=PATIENCE).status_code

    def reaches_catalog(self):
        return {0: False, 1: True}[metric(self, "alluvium_catalog_up")]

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


@contextmanager
def running_replicas(alluvium, store, urls, **variables):
    """Starts daemons all at once. `urls` has the name of each, and its `database_url` or None for SQLite."""
    replicas, variables = [], {"ALLUVIUM_ALLOWED_LOCATIONS": store.url(""), **variables}
    with ExitStack() as stack:
        for name, url in urls.items():
            replica = Replica(alluvium, name, **variables, **({"ALLUVIUM_DATABASE_URL": url} if url else {}))
            replica.spawn()
            stack.callback(replica.kill)
            replicas.append(replica)
        for replica in replicas:
            replica.await_start()
        yield replicas


def watching(bucket, name="test", **settings):
    source, table = bucket.url(f"in/{name}"), bucket.url(name)
    settings = {"name": name, "schema": "id int", "trigger": "asap", **settings}
    return stream(source, table, files={"poll_interval": "500ms"}, **settings)


def ids(values):
    return Counter((value,) for value in values)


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
    await_batches(others[0])


def await_batches(replica):
    """Waits until every stream has committed another batch, on whichever replica."""

    def batches():
        return [status["totals"]["batches"] for _, status in sorted(replica.statuses().items())]

    before = batches()
    wait_for(lambda: all(now > then for now, then in zip(batches(), before, strict=True)), "new batches")
