"""Real Spark changes a table while the daemon writes to it, and both end right."""

import json
import os
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from delta_log import actions, commits, data_files, live_files, write_commit
from processes import wait_for
from product import stream
from stores import Store

MODES = {
    "append": {},
    "upsert": {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"},
}
# The first four keys share their files with the next four. The stream keeps sending those, and Spark changes these.
DELETED, MERGED, BUSY = 0, 1, range(4, 8)
APPENDED, INSERTED = 1001, 1003
LONG_AGO = 1000


def city(key):
    return ["Zürich", "a/b 100%"][key % 2]


@dataclass
class Feed:
    """A stream's source, and the rows that its table should hold."""

    store: Store
    mode: str
    files: int = 0
    expected: list = field(default_factory=list)

    @property
    def definition(self):
        settings = {"schema": "id long, version long, city string", **MODES[self.mode]}
        files = {"max_files_per_trigger": 1, "poll_interval": "100ms"}
        sink = {"partition_by": ["city"]}
        return stream(self.store.url("in"), self.store.url("table"), files=files, sink=sink, **settings)

    def deliver(self, keys):
        rows = [(key, self.files, city(key)) for key in keys]
        text = "id,version,city\n" + "".join(f"{key},{version},{place}\n" for key, version, place in rows)
        # The daemon must never see half of a file.
        self.store.write("draft", text)
        self.store.files.create_dir(self.store.url("in"))
        self.store.files.move(self.store.url("draft"), self.store.url(f"in/{self.files:04}.csv"))
        self.files += 1
        if self.mode == "upsert":
            self.forget(keys)
        self.expected += rows

    def forget(self, keys):
        self.expected = [row for row in self.expected if row[0] not in keys]

    def await_batches(self, daemon):
        def has_all():
            status = daemon.get("/v1/streams/test").json()
            assert status["state"] in ("starting", "running"), status["error"]
            return self.store.table().transaction_version("alluvium:test") == self.files - 1

        wait_for(has_all, f"{self.files} batches")

    @contextmanager
    def flowing(self, daemon, keys):
        """Delivers file after file, each as soon as the one before it is in the table."""
        is_over = threading.Event()

        def flow():
            while not is_over.is_set():
                self.deliver([keys[self.files % len(keys)]])
                self.await_batches(daemon)

        with ThreadPoolExecutor(1) as pool:
            flowed = pool.submit(flow)
            try:
                yield
            finally:
                is_over.set()
                flowed.result()


def succeeds(spark, statement):
    """Is false if Spark lost a race, and leaves it to its caller to try again."""
    try:
        spark.sql(statement).collect()
    except Exception as error:
        if not re.search(r"DELTA_CONCURRENT_(APPEND|DELETE)", str(error)):
            raise
        return False
    return True


def age(store):
    """Makes all files and all removals older than any retention. Returns the files that were removed."""
    for version in commits(store):
        lines = [json.loads(line) for line in store.read(f"table/_delta_log/{version:020}.json").splitlines()]
        for action in lines:
            if "remove" in action:
                action["remove"]["deletionTimestamp"] = LONG_AGO
        write_commit(store, version, lines)
    for name in store.names():
        if name.startswith("table/") and not name.startswith("table/_delta_log/"):
            os.utime(store.url(name), (LONG_AGO, LONG_AGO))
    assert "table/_delta_log/_last_checkpoint" not in store.names()
    return data_files(store) - live_files(store)


@pytest.mark.parametrize("mode", MODES)
def test_spark_appends_deletes_merges_optimizes_and_vacuums_beside_a_stream(alluvium, disk, spark, mode):
    """Spark would never finish a statement that conflicts with every batch, so the source pauses for its retries."""
    feed, table = Feed(disk, mode), f"delta.`{disk.url('table')}`"
    for keys in [range(8), *([key] for key in range(10, 24, 2))]:
        feed.deliver(keys)
    alluvium.run(feed.definition)
    expired = age(disk)
    assert expired
    # By default Spark lists the folder in 10,000 tasks.
    spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "1")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.url("")

    with alluvium.serve() as daemon:
        daemon.create(feed.definition | {"trigger": {"interval": "250ms"}})

        def run_beside(statement, keys=BUSY):
            with feed.flowing(daemon, keys):
                is_done = succeeds(spark, statement)
            wait_for(lambda: is_done or succeeds(spark, statement), statement)

        run_beside(f"insert into {table} values ({APPENDED}, 0, '{city(APPENDED)}')")
        feed.expected.append((APPENDED, 0, city(APPENDED)))

        # The stream writes to the other partition, so this delete can commit between its batches.
        run_beside(f"delete from {table} where id = {DELETED} and city = '{city(DELETED)}'", keys=BUSY[1::2])
        feed.forget([DELETED])

        merged = [(key, -1, city(key)) for key in (MERGED, INSERTED)]
        changes = f"select * from values {', '.join(map(str, merged))} as changes(id, version, city)"
        run_beside(f"""
            merge into {table} as old using ({changes}) as new on old.id = new.id
            when matched then update set * when not matched then insert *
        """)
        feed.forget([MERGED])
        feed.expected += merged

        run_beside(f"optimize {table}")
        run_beside(f"vacuum {table}")

        # These keys are in files that Spark wrote.
        feed.deliver([2, 3, INSERTED])
        feed.await_batches(daemon)

    feed.deliver([MERGED])
    assert alluvium.run(feed.definition)["files"] == 1

    by_spark = Counter(map(tuple, spark.sql(f"select * from {table}").collect()))
    assert by_spark == disk.rows() == Counter(feed.expected)
    assert not expired & data_files(disk)
    operations = {info["operation"] for info in actions(disk, "commitInfo") if "Spark" in info.get("engineInfo", "")}
    assert operations >= {"WRITE", "DELETE", "MERGE", "OPTIMIZE"}
