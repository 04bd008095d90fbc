"""A stream with state, split by key over processes that each read everything and write to one table."""

import re
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from delta_log import commits, live_files
from product import OUTCOMES, stream
from spark_tables import query

SHARDS, ROWS = 4, 60
SCHEMA = "id long, version long, op string, at timestamp"
LATEST = {"dedup": {"keys": ["id"], "keep": "latest", "by": "version", "delete_when": "op = 'delete'"}}
SUMS = {"by": ["id"], "columns": {"n": "count(*)", "total": "sum(version)"}}
FILTER = {"filter": "op <> 'skip'"}
STREAMS = {
    "latest": {"steps": [FILTER, LATEST], "output_mode": "update"},
    "first": {"steps": [FILTER, {"dedup": {"keys": ["op", "id"]}}]},
    "aggregate": {"steps": [FILTER, {"aggregate": SUMS}], "output_mode": "update"},
    # Which records are late depends on the times of all keys, including those that the shard does not keep.
    "windows": {"steps": [{"aggregate": SUMS | {"window": "2m"}}], "watermark": {"column": "at", "delay": "1m"}},
}
TOTALS = [f"rows_{name}" for name in ["read", *OUTCOMES, "emitted", "inserted", "updated", "deleted"]]


def deliver(store, files):
    """Keys recur and versions arrive out of order. Each file has two malformed records and one without a key."""
    for file in files:
        random = Random(file)
        lines = ["malformed", f"{file},not a number,set,", f",{file},set,2024-12-09 08:{file:02}:00"]
        for row in range(ROWS):
            version = random.randrange(1000) * 10_000 + file * ROWS + row
            op = random.choice(["set", "set", "set", "delete", "skip"])
            at = f"2024-12-09 08:{max(0, file - random.randrange(8)):02}:{row:02}"
            lines.append(f"{random.randrange(100 + 10 * file)},{version},{op},{at}")
        random.shuffle(lines)
        store.write(f"in/{file:02}.csv", "\n".join(["id,version,op,at", *lines, ""]))


def whole(store, kind, table="whole", sink=None, **files):
    files = {"max_files_per_trigger": 1, "order": "name", **files}
    return stream(store.url("in"), store.url(table), files=files, sink=sink, schema=SCHEMA, **STREAMS[kind])


def shard(store, kind, index, count=SHARDS, by=("id",), sink=None):
    return whole(store, kind, "table", sink, shard={"index": index, "count": count, "by": list(by)})


def save_shards(alluvium, store, kind, sink=None):
    """Gives each shard a definition file of its own, so that they can run at once."""
    return [
        alluvium.save(shard(store, kind, index, sink=sink)).rename(alluvium.folder / f"shard-{index}.yaml")
        for index in range(SHARDS)
    ]


def run_under_kills(alluvium, path):
    """Kills the stream while it starts or somewhere in a batch, then lets it finish. Returns how many kills hit."""
    random, kills = Random(), 0
    for awaits_a_batch in [False, True, True]:
        command = [alluvium.binary, "run", path]
        with subprocess.Popen(command, env=alluvium.environment(), stderr=subprocess.PIPE, text=True) as process:
            log = ""
            while awaits_a_batch and not re.search(r"batch \d+:", log) and (line := process.stderr.readline()):
                log += line
            time.sleep(random.random() * 0.1)
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), log + process.stderr.read()
            kills += process.returncode != 0
    alluvium.run(path)
    return kills


def totals(alluvium, definition):
    """A killed run prints no totals, so they are taken from the checkpoint."""
    sums = ", ".join(f"sum({name}) as {name}" for name in TOTALS)
    return Counter(query(alluvium, definition, f"select {sums} from batches")[0])


def quarantined(store, table, name):
    return store.rows(f"{table}/_alluvium/{name}/quarantine", ["source", "line", "reason", "record"])


def assert_same_as_whole(alluvium, store, kind, paths):
    alluvium.run(whole(store, kind))
    assert store.rows() == store.rows("whole")
    shares = [totals(alluvium, path) for path in paths]
    assert all(share["rows_read"] for share in shares)
    assert sum(shares, Counter()) == totals(alluvium, whole(store, kind))
    rejected = [quarantined(store, "table", f"test-shard-{index}-of-{SHARDS}") for index in range(SHARDS)]
    assert sum(rejected, Counter()) == quarantined(store, "whole", "test")
    # A record with too few fields has no key, whereas another malformed one goes to the shard of its key.
    has_short_records = [any(record == "malformed" for *_, record in rows) for rows in rejected]
    assert has_short_records == [True, False, False, False]
    verified = alluvium("verify", store.url("table"))
    assert verified.returncode == 0, verified.stdout + verified.stderr


def run_shards_under_kills(alluvium, paths):
    with ThreadPoolExecutor(SHARDS) as pool:
        assert sum(pool.map(lambda path: run_under_kills(alluvium, path), paths)) > 0


@pytest.mark.parametrize(
    ("store", "kind"),
    [
        *((store, kind) for store in ["disk", "bucket"] for kind in ["latest", "first", "aggregate"]),
        ("disk", "windows"),
    ],
    indirect=["store"],
)
def test_four_killed_shards_give_the_table_and_totals_of_one_stream(alluvium, store, kind):
    """Halfway, another program's OPTIMIZE puts the rows of all shards in one file, which each of them must change."""
    paths = save_shards(alluvium, store, kind)
    deliver(store, range(6))
    run_shards_under_kills(alluvium, paths)
    store.table().optimize.compact()
    assert len(live_files(store)) == 1
    deliver(store, range(6, 12))

    run_shards_under_kills(alluvium, paths)

    assert_same_as_whole(alluvium, store, kind, paths)
    assert totals(alluvium, whole(store, kind))["rows_read"] == 12 * (ROWS + 3)


def test_killed_shards_that_mark_rows_of_one_file_keep_each_others_vectors(alluvium, disk):
    paths = save_shards(alluvium, disk, "latest")
    deliver(disk, range(6))
    for path in paths:
        alluvium.run(path)
    disk.table().optimize.compact()
    paths = save_shards(alluvium, disk, "latest", {"properties": {"delta.enableDeletionVectors": "true"}})
    deliver(disk, range(6, 12))

    run_shards_under_kills(alluvium, paths)

    assert any("deletion_vector_" in name for name in disk.names())
    assert_same_as_whole(alluvium, disk, "latest", paths)


@pytest.mark.parametrize("kind", ["latest", "first", "aggregate"])
def test_a_shard_may_begin_after_the_others_have_filled_the_table(alluvium, disk, kind):
    paths = save_shards(alluvium, disk, kind)
    deliver(disk, range(3))
    for path in paths[:0:-1]:
        alluvium.run(path)
    disk.table().optimize.compact()

    alluvium.run(paths[0])

    assert_same_as_whole(alluvium, disk, kind, paths)


def test_shards_of_a_topic_share_its_keys_and_may_outnumber_its_partitions(alluvium, disk, broker):
    topic, count = broker.create_topic("changes"), 5
    # The messages have no Kafka key, so the changes of one row may be in any partition.
    changes = [{"id": version % 50, "version": version, "op": "set"} for version in range(200)]
    broker.produce(topic, [(None, message) for message in [*changes, {"id": "not a number"}]])

    def run(index):
        kafka = {"shard": {"index": index, "count": count, "by": ["id"]}}
        return alluvium.run(broker.stream(topic, disk.url("table"), kafka=kafka, schema=SCHEMA, **STREAMS["latest"]))

    shares = [run(index) for index in range(count)]

    assert disk.rows(columns=["id", "version"]) == Counter((key, 150 + key) for key in range(50))
    assert sum(share["rows_read"] for share in shares) == 201
    assert [share["rows_quarantined"] for share in shares] == [1, 0, 0, 0, 0]
    assert all(share["rows_inserted"] for share in shares)


# The settings of the source, and those of the stream.
REFUSED = {
    "complete": ({}, STREAMS["aggregate"] | {"output_mode": "complete"}),
    "snapshot": ({"snapshot": True}, {}),
    "replace": ({"on_change": "replace", "metadata": True}, {}),
    "clean_source": ({"clean_source": "delete"}, {}),
    "a step with other keys": ({}, {"steps": [{"dedup": {"keys": ["id"]}}, {"dedup": {"keys": ["version"]}}]}),
    "an aggregate of other groups": ({}, {"steps": [{"aggregate": SUMS | {"by": ["op"]}}], "output_mode": "update"}),
}


@pytest.mark.parametrize(("files", "settings"), REFUSED.values(), ids=REFUSED)
def test_what_a_shard_cannot_do_alone_is_refused_before_anything_is_written(alluvium, disk, files, settings):
    deliver(disk, [0])
    files = files | {"shard": {"index": 0, "count": SHARDS, "by": ["id"]}}

    result = alluvium.attempt(stream(disk.url("in"), disk.url("table"), files=files, schema=SCHEMA, **settings))

    assert result.returncode == 2, result.stderr
    assert "shard" in result.stderr.replace(str(alluvium.folder), "")
    assert disk.names() == ["in/00.csv"]


def test_a_key_that_an_earlier_step_changes_never_lands_in_two_shards(alluvium, disk):
    """The stream may be refused, or else it must shard by the values that the keyed step sees."""
    deliver(disk, [0])
    steps = [{"derive": {"id": "id % 3"}}, {"dedup": {"keys": ["id"]}}]
    # A shard that began after another would learn that one's keys from the table, so all of them begin first.
    definitions = [shard(disk, "first", index) | {"steps": steps} for index in range(SHARDS)]
    disk.write("in/00.csv", "id,version,op,at\n0,0,set,\n")
    statuses = {alluvium.attempt(definition).returncode for definition in definitions}
    deliver(disk, [1])

    statuses |= {alluvium.attempt(definition).returncode for definition in definitions}

    assert statuses in ({0}, {2})
    if statuses == {0}:
        assert disk.rows(columns=["id"]) == Counter([(0,), (1,), (2,)])


@pytest.mark.parametrize(
    "change",
    [{"index": 0, "count": 2}, {"index": 0, "by": ["op"]}, {"index": 1, "by": ["op"]}],
    ids=["count", "by", "by of a shard that begins later"],
)
def test_the_division_of_the_keys_cannot_change(alluvium, disk, change):
    deliver(disk, [0])
    alluvium.run(shard(disk, "first", 0))
    before = commits(disk)
    deliver(disk, [1])

    result = alluvium.attempt(shard(disk, "first", **change))

    assert result.returncode == 2, result.stderr
    assert "shard" in result.stderr.replace(str(alluvium.folder), "")
    assert commits(disk) == before
