"""A commit of ours that another program overwrites is noticed and made again.

Spark's log stores for S3 and for a local disk check that a version is free, and then write it without a condition."""

import io
import json
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from delta_log import commits
from processes import wait_for
from product import stream
from stores import Store

MODES = {
    "append": {},
    "upsert": {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"},
}
FOREIGN_ROW = (1000, 0)


@dataclass
class Feed:
    """A stream's source and table, and the rows that the table should hold."""

    store: Store
    mode: str
    name: str = "test"
    files: int = 0
    expected: list = field(default_factory=list)

    @property
    def table(self):
        return f"{self.name}/table"

    @property
    def definition(self):
        source, table = self.store.url(f"{self.name}/in"), self.store.url(self.table)
        settings = {"name": self.name, "schema": "id long, version long", **MODES[self.mode]}
        return stream(source, table, files={"poll_interval": "100ms"}, **settings)

    def deliver(self):
        """Each file has one of the two keys of the file before it, so that an upsert both copies and replaces rows."""
        rows = [(self.files, self.files), (self.files + 1, self.files)]
        text = "id,version\n" + "".join(f"{key},{version}\n" for key, version in rows)
        self.store.write(f"{self.name}/in/{self.files}.csv", text)
        self.files += 1
        self.expected += rows
        if self.mode == "upsert":
            self.expected = list(dict(self.expected).items())

    def version(self):
        return max(commits(self.store, self.table), default=None)

    def rows(self):
        return Counter() if self.version() is None else self.store.rows(self.table)

    def is_right(self):
        return self.rows() == Counter(self.expected)

    def load(self):
        """Has the daemon commit one more file, and returns the version that did it."""
        self.deliver()
        wait_for(self.is_right, f"file {self.files} of {self.name}")
        return self.version()

    def overwrite(self, version):
        """Puts an append of Spark's in the place of our commit."""
        name, content = f"{self.table}/_delta_log/{version:020}.json", io.BytesIO()
        assert f"alluvium:{self.name}" in self.store.read(name).decode()
        parquet.write_table(pyarrow.table({"id": [FOREIGN_ROW[0]], "version": [FOREIGN_ROW[1]]}), content)
        path, now = "part-00000-fb8faaf0-d4e9-4d96-b5a5-b6f2364f77c6-c000.snappy.parquet", int(time.time() * 1000)
        self.store.write(f"{self.table}/{path}", content.getvalue())
        info = {"timestamp": now, "operation": "WRITE", "readVersion": version - 1, "isBlindAppend": True}
        add = {"path": path, "partitionValues": {}, "size": content.tell(), "modificationTime": now, "dataChange": True}
        text = f"{json.dumps({'commitInfo': info})}\n{json.dumps({'add': add})}\n"
        if self.store.scheme:
            self.store.write(name, text)
        else:
            # No reader may see half of the commit.
            draft = Path(self.store.root, self.name, "draft")
            draft.write_text(text)
            draft.replace(self.store.url(name))
        self.expected.append(FOREIGN_ROW)


@contextmanager
def running(alluvium, *feeds):
    """Runs the streams in one daemon, so that they wait side by side. Each has loaded one file."""
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = ",".join({feed.store.url("") for feed in feeds})
    with alluvium.serve() as daemon:
        for feed in feeds:
            feed.deliver()
            daemon.create(feed.definition | {"trigger": "asap"})
        wait_for(lambda: all(feed.is_right() for feed in feeds), "the first files")
        yield daemon


def assert_right_within(seconds, daemon, *feeds):
    deadline = time.monotonic() + seconds
    wait_for(lambda: all(feed.is_right() for feed in feeds) or time.monotonic() > deadline, "the commits")
    found = {feed.name: feed.rows() for feed in feeds}
    assert found == {feed.name: Counter(feed.expected) for feed in feeds}, daemon.log.read_text()


def assert_a_later_run_doubles_nothing(alluvium, feed):
    feed.deliver()
    assert alluvium.run(feed.definition)["files"] == 1
    assert feed.rows() == Counter(feed.expected)


@pytest.mark.parametrize("new_files", [0, 1], ids=["no new file", "a new file"])
@pytest.mark.parametrize("mode", MODES)
def test_the_next_run_makes_an_overwritten_commit_again(alluvium, store, mode, new_files):
    feed = Feed(store, mode)
    for _ in range(2):
        feed.deliver()
        alluvium.run(feed.definition)
    feed.overwrite(feed.version())
    for _ in range(new_files):
        feed.deliver()

    alluvium.run(feed.definition)

    assert feed.rows() == Counter(feed.expected)
    assert_a_later_run_doubles_nothing(alluvium, feed)


@pytest.mark.parametrize("mode", MODES)
def test_a_daemon_makes_an_overwritten_commit_again_when_a_new_file_comes(alluvium, store, mode):
    feed = Feed(store, mode)
    with running(alluvium, feed) as daemon:
        feed.overwrite(feed.load())

        feed.deliver()

        assert_right_within(20, daemon, feed)
    assert_a_later_run_doubles_nothing(alluvium, feed)


def test_an_idle_daemon_makes_an_overwritten_commit_again(alluvium, disk, bucket):
    stores = {"disk": disk, "bucket": bucket}
    feeds = [Feed(store, mode, f"{mode}-{place}") for place, store in stores.items() for mode in MODES]
    with running(alluvium, *feeds) as daemon:
        for feed in feeds:
            feed.overwrite(feed.load())

        assert_right_within(20, daemon, *feeds)

        for feed in feeds:
            feed.load()
    for feed in feeds:
        assert_a_later_run_doubles_nothing(alluvium, feed)


def test_a_daemon_makes_an_overwritten_append_again_after_later_commits_of_its_own(alluvium, disk, bucket):
    stores = {"disk": disk, "bucket": bucket}
    cases = [(Feed(store, "append", f"{place}-{later}"), later) for place, store in stores.items() for later in (1, 2)]
    feeds = [feed for feed, _ in cases]
    with running(alluvium, *feeds) as daemon:
        for feed, later in cases:
            version = feed.load()
            for _ in range(later):
                feed.load()
            feed.overwrite(version)

        assert_right_within(45, daemon, *feeds)

        for feed in feeds:
            feed.load()
    for feed in feeds:
        assert_a_later_run_doubles_nothing(alluvium, feed)


def test_a_constraint_that_takes_the_place_of_our_commit_binds_that_batch_and_the_next(alluvium, disk):
    feed = Feed(disk, "append")
    with running(alluvium, feed) as daemon:
        first = [json.loads(line) for line in disk.read(f"{feed.table}/_delta_log/{0:020}.json").splitlines()]
        (metadata,) = [action["metaData"] for action in first if "metaData" in action]
        metadata["configuration"] = {"delta.constraints.even": "id % 2 = 0"}
        actions = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 3}}, {"metaData": metadata}]
        draft = Path(disk.root, "draft")
        draft.write_text("\n".join(map(json.dumps, actions)))
        draft.replace(disk.url(f"{feed.table}/_delta_log/{feed.version():020}.json"))

        feed.deliver()

        feed.expected = [(0, 0), (2, 1)]
        assert_right_within(20, daemon, feed)
        query = "select count(*) as n from quarantine where detail like '%`even`%'"
        wait_for(lambda: daemon.query(feed.name, query) == [{"n": 2}], "both odd rows in the quarantine")


def test_a_daemon_stops_if_a_later_batch_builds_on_an_overwritten_upsert(alluvium, disk):
    feed = Feed(disk, "upsert")
    with running(alluvium, feed) as daemon:
        version = feed.load()
        feed.load()

        feed.overwrite(version)

        assert "`rebuild`" in daemon.final_status(feed.name)["error"]
