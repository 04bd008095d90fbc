"""The console where it is really run: on Kafka, on a bucket, beside a catalog, and on replicas behind a proxy."""

import itertools
import os
import re
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from endpoints import listening
from playwright.sync_api import expect

from aws import Moto
from brokers import Broker, Node, running_cluster
from catalogs import Glue
from databases import running_postgres
from processes import PATIENCE, http, wait_for
from product import Daemon
from replicas import ids, running_replicas, watching
from s3 import Minio, Reply, lowered, tapped

TOKEN, PREFIX = "full-token-0123456789abcdef", "/tools/alluvium"
POSITIVE = [{"check": {"rules": [{"rule": "sql", "expr": "id > 0", "code": "positive"}]}}, {"select": ["id"]}]


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture
def tap(minio, alluvium):
    """The daemon's way to the bucket."""
    with tapped(minio) as tap:
        alluvium.variables.update(minio.variables, AWS_ENDPOINT_URL=tap.url)
        yield tap


@pytest.fixture
def bucket(minio, tap):
    bucket = minio.new_bucket()
    for name, content in {"1.csv": "id\n1\n2\n", "2.csv": "id\n3\n-4\n", "3.csv": "id\n5\n"}.items():
        bucket.write(f"in/test/{name}", content)
    return bucket


@contextmanager
def holding_the_last_file(tap):
    """Keeps a rebuild in the middle of its work."""
    is_released = threading.Event()

    def respond(request, forward):
        if request.path.endswith("/in/test/3.csv") and request.method == "GET":
            is_released.wait(PATIENCE)
        return forward(request)

    with tap.answering(respond):
        try:
            yield
        finally:
            is_released.set()


@contextmanager
def front(replicas):
    """A proxy that serves the replicas in turn under a prefix, skips one that is dead, and hides /metrics."""
    turns = itertools.cycle(list(replicas))

    def respond(request):
        if not request.path.startswith(f"{PREFIX}/") or request.path.endswith("/metrics"):
            return Reply(404)
        replica = next(replica for replica in turns if replica.process.poll() is None)
        url = replica.url + request.target.removeprefix(PREFIX)
        try:
            reply = http.request(request.method, url, data=request.body, headers=request.headers, timeout=PATIENCE)
        except requests.RequestException:
            return Reply(502)
        return Reply(reply.status_code, reply.content, lowered(reply.headers))

    with listening(respond) as url:
        yield Daemon(url + PREFIX, replicas[0].home, replicas[0].log)


def test_a_rebuild_of_a_bucket_shows_on_every_page_until_it_is_cancelled_or_done(start_console, bucket, tap):
    console = start_console(ALLUVIUM_ALLOWED_LOCATIONS=bucket.url(""))
    running = console.card("Running rebuild")
    console.create(rows_read=5, **watching(bucket, steps=POSITIVE))
    console.open("test", "definition")
    console.edit("id > 0", "id > 2")
    console.button("Rebuild…").click()
    expect(console.dialog()).to_contain_text("would lose about 2 rows")
    with holding_the_last_file(tap):
        console.dialog().get_by_role("button", name="Rebuild").click()
        expect(running).to_contain_text(re.compile(r"\d of 3 files"))
        expect(running.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0"))
        for tab in ["Overview", "Files", "Quarantine", "SQL"]:
            console.link(tab).click()
            expect(running).to_be_in_viewport()
        console.link("Streams").click()
        expect(console.rows("Streams")).to_contain_text(["Running rebuild"])
        console.link("test").click()
        console.button("Cancel the rebuild").click()
        console.says("The rebuild was cancelled, and changed nothing.")
    assert bucket.rows("test") == ids([1, 2, 3, 5])

    console.link("Definition").click()
    expect(console.page.get_by_text("Not saved")).to_be_visible()
    console.confirm("Rebuild")
    console.says("Rebuilt from 5 rows: 2 written, 3 quarantined.")
    expect(console.page.get_by_text("Not saved")).to_be_hidden()
    assert bucket.rows("test") == ids([3, 5])

    console.page.reload()
    console.says("Rebuilt from 5 rows")
    console.button("Dismiss").click()
    console.link("Overview").click()
    expect(console.rows("Last jobs").locator(".badge")).to_have_text(["succeeded", "cancelled"])
    expect(console.button("Dismiss")).to_have_count(0)


def test_two_replicas_behind_a_proxy_under_a_prefix_look_like_one_daemon(alluvium, console_of, bucket, tap):
    bucket.write("in/test/bad.csv", b"\0\1\2\n" * 10)
    with running_postgres() as postgres:
        urls = dict.fromkeys(["first", "second"], postgres.login(postgres.database(), "replica"))
        with (
            running_replicas(alluvium, bucket, urls, ALLUVIUM_TOKEN=TOKEN) as replicas,
            front(replicas) as daemon,
            console_of(daemon, TOKEN) as console,
        ):
            console.create(rows_read=5, **watching(bucket, steps=POSITIVE))
            console.open()
            console.sign_in(TOKEN)
            console.link("1 failed file").click()
            console.button("Retry bad.csv").click()
            console.says("bad.csv failed again")
            console.confirm("Unload", "bad.csv")
            console.says("Unloaded bad.csv")

            console.link("Definition").click()
            console.edit("id > 0", "id <> 0")
            console.button("Save").click()
            console.says("Saved.")
            console.button("Stop").click()
            console.has_state("stopped")
            console.link("Overview").click()
            console.link("Show 1 quarantined row of positive").click()
            console.confirm("Replay")
            console.says("Replayed 1 row: 1 written.")
            console.link("Overview").click()
            console.shows_rows("written", 5)

            with holding_the_last_file(tap):
                headers = {"Authorization": f"Bearer {TOKEN}", "Prefer": "respond-async"}
                assert replicas[0].request("POST", "/test/rebuild", headers=headers).status_code == 202
                expect(console.card("Running rebuild")).to_be_visible()
                replicas[0].kill()
            console.says("The rebuild was interrupted, because its daemon stopped.")
            assert bucket.rows("test") == ids([1, 2, 3, -4, 5])


def test_a_catalog_entry_shows_whether_it_is_registered(start_console, bucket, tmp_path):
    with Moto(tmp_path) as moto, tapped(moto) as tap:
        glue, allowed = Glue(moto, tap), f"{bucket.url('')},{tap.url}"
        console = start_console(ALLUVIUM_ALLOWED_LOCATIONS=allowed, AWS_ENDPOINT_URL_GLUE=tap.url)
        sinks = [{"delta": {"path": bucket.url("test"), "catalog": glue.setting()}}]
        with tap.down():
            console.create(rows_read=5, **watching(bucket, sinks=sinks))
            console.open()
            expect(console.rows("Streams")).to_contain_text([f"{glue.name()} is not registered"])
            console.link("test").click()
            console.says(f"{glue.name()} is not registered: ")
            expect(console.rows("Catalogs")).to_have_text([f"{glue.name()}pending"])
        wait_for(glue.entry, "the entry")
        expect(console.rows("Catalogs")).to_have_text([f"{glue.name()}registered"])
        expect(console.page.get_by_text("is not registered")).to_have_count(0)


def test_a_kafka_stream_is_watched_mended_and_replayed(start_console, tmp_path):
    if "ALLUVIUM_KAFKA_JARS" not in os.environ:
        pytest.skip("Apache Kafka is not installed; run scripts/console-checks")
    node = Node(Path(os.environ["ALLUVIUM_KAFKA_JARS"]), tmp_path / "kafka", 1)
    node.configure([node])
    with running_cluster([node]), Broker(node.address) as broker:
        topic = broker.create_topic("orders")
        broker.produce_raw(topic, [b'{"id": 1}', b'{"id": -2}', b"\xff{"])
        console = start_console(ALLUVIUM_ALLOWED_LOCATIONS=f".,{node.address}")
        source = {"topics": None, "topic_pattern": "orders-.*"}
        definition = broker.stream(topic, "lake", kafka=source, schema="id int", steps=POSITIVE, trigger="asap")
        console.create(rows_read=3, **definition)
        console.open()
        expect(console.rows("Streams")).to_contain_text(["kafka: orders-.* → "])
        console.link("test").click()
        console.shows_rows("quarantined", 2)
        expect(console.figure("Backlog")).to_have_text("Backlog0messages")
        expect(console.link("Files")).to_have_count(0)

        console.link("Definition").click()
        console.edit("id > 0", "id <> 0")
        console.button("Dry run").click()
        expect(console.rows("Output")).to_have_text(["1", "-2"])
        console.button("Save").click()
        console.says("Saved.")
        console.link("Overview").click()
        console.link("Show 1 quarantined row of positive").click()
        expect(console.rows("Quarantine")).to_have_text([re.compile(f'{topic}.*"id": -2')])
        console.confirm("Replay")
        console.says("Replayed 1 row: 1 written.")
        assert console.table("id") == [-2, 1]
