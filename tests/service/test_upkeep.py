"""A table that is fed for long stays in shape, and is safe beside other programs, features and stores."""

import json
import os
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pytest
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

from delta_log import (
    actions,
    commit,
    commits,
    contents,
    data_files,
    live_files,
    mark_first_row_deleted,
    names_in,
    orphans,
)
from processes import wait_for
from product import stream
from s3 import Fault, faulty_proxy

CITIES = ["New York", "a/b 100%", None]
SCHEMA = pyarrow.schema([("id", pyarrow.int64()), ("note", pyarrow.string()), ("city", pyarrow.string())])
UPSERT = {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "note"}}], "output_mode": "update"}
BRIEF = {"delta.deletedFileRetentionDuration": "interval 1 seconds", "delta.logRetentionDuration": "interval 1 seconds"}


def rows(keys):
    return Counter((key, f"n{key:04}" if key % 4 else None, CITIES[key % 3]) for key in keys)


def table_of(keys):
    return pyarrow.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows(keys)], SCHEMA)


def deliver(store, keys, extra=""):
    """One file, and so one batch, for each key."""
    for key, note, city in rows(keys):
        store.write(f"in/{key:04}.csv", f"id,note,city\n{key},{note or ''},{city or ''}\n{extra}")


def define(store, sink=None, **settings):
    settings = {"schema": "id long, note string, city string", "quarantine": store.url("bad"), **settings}
    files = {"max_files_per_trigger": 1, "poll_interval": "100ms"}
    return stream(store.url("in"), store.url("table"), files=files, sink=sink, **settings)


@contextmanager
def running(alluvium, store, definition):
    """Yields the daemon, and a function that waits until so many files are in the table, or the stream fails."""
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = store.url("")
    with alluvium.serve() as daemon:
        daemon.create(definition | {"trigger": "asap"})

        def await_files(count, state="running"):
            def if_loaded():
                status = daemon.get("/v1/streams/test").json()
                is_over = status["state"] == "failed" or (status["totals"]["files"] >= count and count - 1 <= batch())
                return is_over and status

            status = wait_for(if_loaded, f"{count} files")
            assert status["state"] == state, status["error"]
            return status

        def batch():
            return store.table().transaction_version("alluvium:test")

        yield daemon, await_files


def test_a_thousand_one_row_batches_leave_few_files_and_do_not_pile_up(alluvium, disk):
    """Hard case 30. Memory is the peak without the program's code, which is large in a debug build."""
    deliver(disk, range(1000))
    command, memory = [alluvium.binary, "run", alluvium.save(define(disk))], []

    with subprocess.Popen(command, env=alluvium.environment(), stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if re.search(r"batch (329|659|989):", line):
                sizes = dict(re.findall(r"(\w+):\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()))
                memory.append((int(sizes["VmHWM"]) - int(sizes["RssFile"])) >> 10)

    files, objects = len(live_files(disk)), len(names_in(disk, "table/_alluvium"))
    print(f"{files} live files, {objects} checkpoint objects; by thirds, {memory} MiB")
    assert process.returncode == 0
    assert disk.rows() == rows(range(1000))
    assert files <= 100
    assert objects <= 300
    assert "OPTIMIZE" in [info["operation"] for info in actions(disk, "commitInfo")[:500]]
    assert memory[2] <= min(200, memory[0] + 50)


def test_compaction_keeps_rows_partitions_and_statistics(alluvium, store):
    deliver(store, range(27))

    alluvium.run(define(store, {"partition_by": ["city"]}))

    assert store.rows() == Counter(store.scan().collect().rows()) == rows(range(27))
    adds = pyarrow.table(store.table().get_add_actions(flatten=True)).to_pylist()
    assert Counter(add["partition.city"] for add in adds) == Counter(CITIES)
    for add in adds:
        keys, notes, _ = zip(*rows(range(CITIES.index(add["partition.city"]), 27, 3)), strict=True)
        assert (add["num_records"], add["min.id"], add["max.id"]) == (9, min(keys), max(keys))
        assert (add["min.note"], add["max.note"]) == (min(filter(None, notes)), max(filter(None, notes)))
        assert (add["null_count.id"], add["null_count.note"]) == (0, notes.count(None))
    # A program that follows the table as a stream must see each row once.
    assert sum(json.loads(add["stats"])["numRecords"] for add in actions(store, "add") if add["dataChange"]) == 27
    assert [remove["dataChange"] for remove in actions(store, "remove")] == [False] * 27
    assert actions(store, "commitInfo")[-1]["operation"] == "OPTIMIZE"


def test_compaction_joins_files_from_before_and_after_a_new_column(alluvium, disk):
    for key in range(10):
        disk.write(f"in/{key}.csv", f"id,note\n{key},x\n" if key < 5 else f"size,note,id\n7,x,{key}\n")

    alluvium.run(define(disk, schema=None))

    assert len(live_files(disk)) == 1
    assert disk.rows() == Counter((key, "x", None if key < 5 else 7) for key in range(10))


def test_an_upsert_finds_its_rows_after_compaction(alluvium, disk):
    deliver(disk, range(10))
    alluvium.run(define(disk, **UPSERT))
    assert len(live_files(disk)) == 1
    disk.write("in/later.csv", "id,note,city\n1,newer,Oslo\n")

    alluvium.run(define(disk, **UPSERT))

    assert disk.rows() == rows(set(range(10)) - {1}) + Counter([(1, "newer", "Oslo")])


def test_compaction_can_be_turned_off(alluvium, disk):
    deliver(disk, range(40))

    alluvium.run(define(disk, {"compact": False}))

    assert (len(live_files(disk)), actions(disk, "remove"), disk.rows()) == (40, [], rows(range(40)))


def test_runs_of_one_batch_compact_the_table_and_the_quarantine(alluvium, disk):
    for key in range(10):
        deliver(disk, [key], extra=f"bad{key},,\n")
        alluvium.run(define(disk))

    assert (len(live_files(disk)), len(live_files(disk, "bad"))) == (3, 3)
    assert disk.rows() == rows(range(10))
    assert disk.rows("bad", ["source", "record"]) == Counter((f"{key:04}.csv", f"bad{key},,") for key in range(10))


def test_with_brief_retention_vacuum_and_log_cleanup_leave_only_what_is_live(alluvium, store):
    definition = define(store, {"vacuum": True, "properties": BRIEF, "partition_by": ["city"]})
    deliver(store, range(27))
    alluvium.run(definition)

    def is_tidy():
        alluvium.run(definition)
        return data_files(store) == live_files(store) and commits(store)[0] >= 20

    wait_for(is_tidy, "old files and commits to go")

    assert len(live_files(store)) == 3
    deliver(store, [27])
    assert alluvium.run(definition)["files"] == 1
    assert store.rows() == rows(range(28))
    assert alluvium("verify", store.url("table")).returncode == 0


@pytest.mark.parametrize(
    "sink",
    [{"properties": {"delta.deletedFileRetentionDuration": "interval 1 seconds"}}, {"vacuum": True}],
    ids=["without vacuum", "within the retention"],
)
def test_old_versions_still_read(alluvium, disk, sink):
    deliver(disk, range(12))
    alluvium.run(define(disk, sink))
    expiry = max(remove["deletionTimestamp"] for remove in actions(disk, "remove")) / 1000 + 1.1
    wait_for(lambda: time.time() > expiry, "a retention of one second to pass")
    deliver(disk, range(12, 24))

    alluvium.run(define(disk, sink))

    assert len(live_files(disk)) < 8
    for version in [1, 12]:
        old = DeltaTable(disk.url("table"), version=version).to_pyarrow_table(engine="datafusion")
        assert Counter(tuple(row.values()) for row in old.to_pylist()) == rows(range(version))


def test_what_a_killed_attempt_wrote_is_removed(alluvium, store):
    deliver(store, range(3), extra="bad,,\n")
    definition = define(store, {"partition_by": ["city"]}, steps=[{"dedup": {"keys": ["id"]}}])
    definition["sinks"].append({"files": {"path": store.url("out")}})
    alluvium.crash(definition, "processed", 1)
    assert orphans(store)
    assert orphans(store, "bad")
    assert any(name.startswith(".") for name in names_in(store, "out"))

    alluvium.run(definition)

    assert orphans(store) | orphans(store, "bad") == set()
    assert [name[:5] for name in names_in(store, "out")] == ["part-"] * 3
    assert len(names_in(store, "table/_alluvium/test/state")) <= 3
    assert store.rows() == rows(range(3))


@pytest.mark.parametrize("vacuum", [False, True])
def test_the_files_of_other_writers_are_not_taken_for_orphans(alluvium, disk, vacuum):
    """One is another program's, in flight. The other is in another stream's batch, committed but not published."""
    disk.write("other/a.csv", "id,note,city\n100,,a/b 100%\n")
    other = stream(disk.url("other"), disk.url("table"), name="other")
    deliver(disk, [0])
    alluvium.run(define(disk, {"vacuum": vacuum}))
    alluvium.crash(other, "committed", 0)
    (Path(disk.root) / "table/part-00000-5d1b3c1e-7f0a-4b52-9a63-0c2f6e8d4a17-c000.snappy.parquet").write_text("PAR1")
    theirs = orphans(disk)
    deliver(disk, range(1, 10))

    alluvium.run(define(disk, {"vacuum": vacuum}))

    assert (len(theirs), orphans(disk)) == (2, theirs)
    alluvium.run(other)
    assert disk.rows() == rows([*range(10), 100])


def test_another_program_appends_deletes_compacts_and_vacuums_while_the_stream_runs(alluvium, store):
    """Hard case 31. Delta lets an operation lose to a concurrent commit, and then that program tries again."""
    conflicts, is_done = Counter(), threading.Event()

    def insist(name, operation):
        def succeeds():
            try:
                operation(store.table())
            except CommitFailedError as error:
                conflicts[name, str(error)] += 1
                return False
            return True

        wait_for(succeeds, name)

    def clean_the_log(table):
        table.create_checkpoint()
        for version in commits(store) if not store.scheme else []:
            if version < table.version():
                os.utime(f"{store.root}/table/_delta_log/{version:020}.json", (0, 0))
        table.cleanup_metadata()

    def has_loaded(count):
        # Not from the table: delta-rs fails to open one while `clean_the_log` deletes the commits that it has listed.
        status = daemon.get("/v1/streams/test").json()
        assert status["state"] != "failed", status["error"]
        return status["totals"]["files"] >= count

    def feed():
        key = 0
        while not is_done.wait(0.05) or key < 40:
            key += 1
            deliver(store, [key])
            wait_for(lambda count=key - 2: has_loaded(count), "the stream to keep up")
        return key + 1

    deliver(store, [0])
    with running(alluvium, store, define(store)) as (daemon, await_files), ThreadPoolExecutor() as pool:
        await_files(1)
        feeding = pool.submit(feed)
        try:
            for turn in range(4):
                await_files(8 * turn + 8)
                store.append(table_of([9000 + turn]))
                insist("delete", lambda table, key=8 * turn: table.delete(f"id = {key}"))
                insist("compact", lambda table: table.optimize.compact())
                insist("vacuum", lambda table: table.vacuum(0, dry_run=False, enforce_retention_duration=False))
                insist("clean the log", clean_the_log)
        finally:
            is_done.set()
            files = feeding.result()
        await_files(files)

    print(f"the other program's conflicts: {dict(conflicts)}")
    assert store.rows() == rows({*range(files), *range(9000, 9004)} - {0, 8, 16, 24})
    assert store.scheme or commits(store)[0] > 0


def test_the_stream_goes_on_after_the_log_is_cleaned_past_its_last_commit(alluvium, store):
    deliver(store, [0])
    with running(alluvium, store, define(store, {"properties": BRIEF})) as (_, await_files):
        await_files(1)
        for key in [100, 101, 102]:
            store.append(table_of([key]))
        store.table().create_checkpoint()
        wait_for(lambda: store.table().cleanup_metadata() or commits(store)[0] > 2, "old commits to go")
        deliver(store, [1])
        await_files(2)

    assert store.rows() == rows([0, 1, 100, 101, 102])


def alter(store, feature, properties=None, *, readers=False, columns=None):
    """Gives the table a feature by hand, since delta-rs cannot add them all. `columns` adds to their metadata."""
    metadata = actions(store, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    for field in schema["fields"]:
        field["metadata"] |= (columns or {}).get(field["name"], {})
    features = [feature, "domainMetadata"] if feature == "rowTracking" else [feature]
    protocol = {"minReaderVersion": 3 if readers else 1, "minWriterVersion": 7, "writerFeatures": features}
    metadata |= {"schemaString": json.dumps(schema), "configuration": properties or {}}
    info = {"inCommitTimestamp": int(time.time() * 1000)} if feature == "inCommitTimestamp" else {}
    protocol |= {"readerFeatures": features} if readers else {}
    commit(store, {"commitInfo": info}, {"protocol": protocol}, {"metaData": metadata})


# A word of the refusal, and the feature.
UNSUPPORTED = {
    "parse_url": {
        "feature": "generatedColumns",
        "columns": {"note": {"delta.generationExpression": "parse_url(city, 'HOST')"}},
    },
    "identity": {
        "feature": "identityColumns",
        "columns": {"id": {"delta.identity.start": 1, "delta.identity.step": 1}},
    },
    "constraint": {"feature": "checkConstraints", "properties": {"delta.constraints.valid": "luhn_check(note)"}},
    "future": {"feature": "futureFeature"},
}


@pytest.mark.parametrize("word", UNSUPPORTED)
def test_a_table_with_a_feature_that_we_cannot_honour_is_refused_untouched(alluvium, disk, word):
    disk.append(table_of([0]))
    alter(disk, **UNSUPPORTED[word])
    deliver(disk, [1])
    before = contents(disk)

    result = alluvium.attempt(define(disk))

    assert result.returncode == 2, result.stderr
    assert word in result.stderr.replace(disk.root, "").lower()
    assert contents(disk) == before


@pytest.mark.parametrize("word", ["constraint", "future"])
def test_such_a_feature_stops_a_stream_that_is_running(alluvium, disk, word):
    deliver(disk, [0])
    with running(alluvium, disk, define(disk)) as (_, await_files):
        await_files(1)
        alter(disk, **UNSUPPORTED[word])
        version = commits(disk)[-1]
        deliver(disk, [1])

        status = await_files(3, state="failed")

    assert word in status["error"].replace(disk.root, "").lower()
    assert commits(disk)[-1] == version
    # A batch that had committed would be owed to this table, whatever the definition said next.
    assert len(names_in(disk, "table/_alluvium/test/log")) == 1


def test_a_null_never_enters_a_not_null_field_of_a_struct(alluvium, disk):
    point = pyarrow.struct([pyarrow.field("x", pyarrow.int64(), nullable=False)])
    first = [{"id": 1, "point": {"x": 1}}]
    disk.append(pyarrow.Table.from_pylist(first, pyarrow.schema([("id", pyarrow.int64()), ("point", point)])))
    disk.write("in/a.json", '{"id": 2, "point": {"x": null}}\n')
    schema = disk.table().schema()

    result = alluvium.attempt(define(disk, format={"json": {}}, schema="id long, point struct<x: long>"))

    assert (disk.dicts(), disk.table().schema()) == (first, schema)
    is_refused = result.returncode == 2 and "NOT NULL" in result.stderr
    assert is_refused or (result.returncode, disk.rows("bad", ["line"])) == (0, Counter([(1,)])), result.stderr


def changes(store, since):
    feed = pyarrow.table(store.table().load_cdf(starting_version=since).read_all()).to_pylist()
    return Counter((change["id"], change["_change_type"]) for change in feed)


def test_the_change_feed_has_each_appended_row_once_despite_compaction(alluvium, disk):
    disk.append(table_of([0]), configuration={"delta.enableChangeDataFeed": "true"})
    deliver(disk, range(1, 11))

    alluvium.run(define(disk))

    assert len(live_files(disk)) < 8
    assert changes(disk, since=1) == Counter((key, "insert") for key in range(1, 11))


def test_an_upsert_never_puts_an_unchanged_row_in_the_change_feed(alluvium, disk):
    disk.append(table_of([1, 2]), configuration={"delta.enableChangeDataFeed": "true"})
    disk.write("in/a.csv", "id,note,city\n1,newer,Oslo\n")

    result = alluvium.attempt(define(disk, **UPSERT))

    if result.returncode:
        assert "change" in result.stderr.replace(disk.root, "").lower()
        assert (result.returncode, commits(disk)) == (2, [0])
    else:
        assert {key for key, _ in changes(disk, since=1)} == {1}


@pytest.fixture
def table_with_a_deletion_vector(alluvium, disk):
    """Alluvium loaded rows 0 and 1 in one file, and another program marked the first as deleted long ago."""
    deliver(disk, [0], extra="1,n0001,a/b 100%\n")

    def create(**settings):
        alluvium.run(define(disk, **settings))
        alter(disk, "deletionVectors", {"delta.enableDeletionVectors": "true"}, readers=True)
        (add,) = actions(disk, "add")
        os.utime(disk.url(f"table/{add['path']}"), (1, 1))
        mark_first_row_deleted(disk)
        assert disk.rows() == rows([1])

    return create


def test_compaction_and_vacuum_honour_a_deletion_vector(alluvium, disk, table_with_a_deletion_vector):
    table_with_a_deletion_vector()
    deliver(disk, range(2, 14))

    alluvium.run(define(disk, {"vacuum": True}))

    assert len(live_files(disk)) < 8
    assert disk.rows() == rows(range(1, 14))


def test_an_upsert_into_a_file_with_a_deletion_vector_leaves_its_deleted_row_out(
    alluvium, disk, table_with_a_deletion_vector
):
    table_with_a_deletion_vector(**UPSERT)
    disk.write("in/later.csv", "id,note,city\n1,newer,Oslo\n")

    alluvium.run(define(disk, **UPSERT))

    assert list(disk.rows().elements()) == [(1, "newer", "Oslo")]


def test_an_invariant_of_an_old_table_is_upheld(alluvium, disk):
    disk.append(table_of([0]))
    alter(disk, feature="invariants", columns={"id": {"delta.invariants": '{"expression":{"expression":"id < 2"}}'}})
    deliver(disk, [1, 2])

    assert alluvium.run(define(disk))["rows_quarantined"] == 1

    assert disk.rows() == rows([0, 1])


def test_a_store_that_ignores_conditional_writes_is_refused(alluvium, bucket, minio_server):
    deliver(bucket, [0])

    with faulty_proxy(minio_server, lambda method, _: Fault.IGNORE_CONDITION if method == "PUT" else None) as endpoint:
        result = alluvium.attempt(define(bucket), AWS_ENDPOINT_URL=endpoint)

    assert result.returncode == 1
    assert "If-None-Match" in result.stderr
    assert [name for name in bucket.names() if "probe" not in name] == ["in/0000.csv"]
