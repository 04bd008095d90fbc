"""After `unload`, or a replaced file, the tables are those of a stream that never saw the old bytes."""

import io
import os
import signal
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pyarrow
import pytest

from commands import json_line, ledger, post, sql, status_of, statuses, verify
from delta_log import contents, live_files
from processes import wait_for
from product import OUTCOMES, PROTOCOL_STEPS, stream, summary

SCHEMA = "id long, note string"
DEDUP = [{"dedup": {"keys": ["id"]}}]
COUNTS = ["rows_read", *(f"rows_{outcome}" for outcome in OUTCOMES)]
ARCHIVE = {"clean_source": "archive"}
SEEDS = range(int(os.environ.get("ALLUVIUM_UNLOAD_SEEDS", "1")))


def define(store, files=None, sink=None, **settings):
    """Each file is a batch, and compaction does not mix their rows."""
    files = {"metadata": True, "max_files_per_trigger": 1} | (files or {})
    if files.get("clean_source") == "archive":
        files["archive_path"] = store.url("archive")
    settings = {"schema": SCHEMA, "quarantine": store.url("rejects")} | settings
    return stream(store.url("in"), store.url("table"), files=files, sink={"compact": False} | (sink or {}), **settings)


def deliver(store, name, *lines):
    store.write(f"in/{name}", "".join(f"{line}\n" for line in ["id,note", *lines]))


def remove(store, name):
    store.files.delete_file(f"{store.root}/{name}")


def rows(store, table="table"):
    return sorted(f"{key},{note}" for key, note in store.rows(table, ["id", "note"]).elements())


def rejects(store):
    has_table = any(name.startswith("rejects/_delta_log/") for name in store.names())
    return store.rows("rejects", ["source", "line", "reason", "record"]) if has_table else Counter()


def try_unload(alluvium, definition, *paths, **variables):
    return alluvium("unload", alluvium.save(definition), *paths, "--json", **variables)


def unload(alluvium, definition, *paths):
    return json_line(try_unload(alluvium, definition, *paths))


def assert_refused(alluvium, store, definition, path, cause):
    before = contents(store)

    result = try_unload(alluvium, definition, path)

    error = json_line(result, status=2)["error"]
    assert "nothing was changed" in error
    assert cause in error
    after = contents(store)
    assert {name: after.get(name) for name in before} == before
    assert [name for name in after if name not in before and "log/" in name] == []


def test_only_the_data_files_that_hold_its_rows_are_touched(alluvium, store):
    definition = define(store)
    definition["sinks"].append({"delta": {"path": store.url("even"), "where": "id % 2 = 0", "compact": False}})
    deliver(store, "a.csv", "1,a", "2,a", "bad a")
    deliver(store, "b.csv", "3,b", "4,b", "bad b")
    deliver(store, "c.csv", "5,c", "6,c")
    alluvium.run(definition)
    before = live_files(store)
    # A delete needs none of the files.
    remove(store, "in/a.csv")

    answer = unload(alluvium, definition, "b.csv")

    assert (answer["paths"], answer["method"], answer["reason"]) == (["b.csv"], "delete", None)
    assert [answer["removed"][name] for name in ["rows_read", "rows_written", "rows_quarantined"]] == [3, 2, 1]
    assert (rows(store), rows(store, "even")) == (["1,a", "2,a", "5,c", "6,c"], ["2,a", "6,c"])
    assert rejects(store) == {("a.csv", 4, "malformed", "bad a"): 1}
    assert live_files(store) < before
    listed = ledger(alluvium, definition)["b.csv"]
    assert (listed["status"], [listed[name] for name in COUNTS]) == ("unloaded", [0] * len(COUNTS))
    verify(alluvium, definition)


@pytest.mark.parametrize(
    "sink",
    [{}, {"partition_by": ["note"]}, {"properties": {"delta.enableDeletionVectors": "true"}}],
    ids=["plain", "partitioned", "vectors"],
)
def test_the_other_rows_of_a_shared_data_file_stay(alluvium, disk, sink):
    definition = define(disk, files={"max_files_per_trigger": 10}, sink=sink)
    for key, name in enumerate(["a.csv", "it's 100%.csv", "day=1/é.csv", "d.csv"]):
        deliver(disk, name, f"{key},x", f"{key},y")
    alluvium.run(definition)

    assert unload(alluvium, definition, "it's 100%.csv", "day=1/é.csv")["method"] == "delete"

    assert rows(disk) == ["0,x", "0,y", "3,x", "3,y"]
    verify(alluvium, definition)


def test_rows_that_another_program_compacted_are_found(alluvium, disk):
    definition = define(disk)
    for key, name in enumerate("abc"):
        deliver(disk, f"{name}.csv", f"{key},{name}")
    alluvium.run(definition)
    disk.table().optimize.compact()
    assert len(live_files(disk)) == 1

    unload(alluvium, definition, "b.csv")

    assert rows(disk) == ["0,a", "2,c"]
    verify(alluvium, definition)


def test_a_row_that_lost_to_it_as_a_duplicate_comes_back(alluvium, store):
    definition = define(store, steps=DEDUP)
    deliver(store, "a.csv", "1,a", "2,a")
    deliver(store, "b.csv", "2,b", "3,b")
    alluvium.run(definition)

    result = alluvium("unload", alluvium.save(definition), "a.csv")

    assert result.returncode == 0, result.stderr
    assert "rebuil" in result.stdout + result.stderr
    assert rows(store) == ["2,b", "3,b"]
    listed = ledger(alluvium, definition)
    assert (listed["a.csv"]["status"], listed["b.csv"]["rows_written"]) == ("unloaded", 2)
    verify(alluvium, definition)


@pytest.mark.parametrize(
    "step",
    [DEDUP[0], {"check": {"rules": [{"rule": "duplicates", "columns": ["id"]}]}}],
    ids=["dedup", "rule"],
)
def test_its_keys_are_free_again_and_no_others(alluvium, disk, step):
    definition = define(disk, steps=[step, {"filter": "note <> 'hidden'"}])
    deliver(disk, "a.csv", "1,a")
    # Key 3 is taken although no table has its row, and key 1 belongs to the first file.
    deliver(disk, "b.csv", "1,b", "2,b", "3,hidden")
    alluvium.run(definition)

    unload(alluvium, definition, "b.csv")
    deliver(disk, "c.csv", "1,c", "2,c", "3,c")
    alluvium.run(definition)

    assert rows(disk) == ["1,a", "2,c", "3,c"]
    verify(alluvium, definition)


def test_without_metadata_it_is_a_rebuild_and_the_answer_says_why(alluvium, disk):
    definition = define(disk, files={"metadata": False})
    deliver(disk, "a.csv", "1,same", "bad")
    deliver(disk, "b.csv", "1,same", "2,b")
    alluvium.run(definition)

    answer = unload(alluvium, definition, "a.csv")

    assert answer["method"] == "rebuild"
    assert "metadata" in answer["reason"]
    assert (rows(disk), rejects(disk)) == (["1,same", "2,b"], {})
    assert alluvium.run(definition)["rows_read"] == 0


def test_a_file_that_loaded_before_metadata_was_set_loses_its_rows_too(alluvium, disk):
    deliver(disk, "a.csv", "1,a")
    alluvium.run(define(disk, files={"metadata": False}))
    deliver(disk, "b.csv", "2,b")
    alluvium.run(define(disk))

    unload(alluvium, define(disk), "a.csv")

    assert rows(disk) == ["2,b"]
    verify(alluvium, define(disk))


def test_a_step_that_overwrites_the_file_column_does_not_mislead_it(alluvium, disk):
    definition = define(disk, steps=[{"derive": {"_file": "'a.csv'"}}])
    deliver(disk, "a.csv", "1,a")
    deliver(disk, "b.csv", "2,b")
    alluvium.run(definition)

    unload(alluvium, definition, "a.csv")

    assert rows(disk) == ["2,b"]


def test_a_rotated_file_is_unloaded_by_the_name_that_it_has_now(alluvium, disk):
    definition = define(disk)
    deliver(disk, "log.csv", "1,old", "bad old")
    alluvium.run(definition)
    Path(disk.url("in/log.csv")).rename(disk.url("in/log.1.csv"))
    deliver(disk, "log.csv", "2,new", "bad new")
    alluvium.run(definition)
    assert rows(disk) == ["1,old", "2,new"]

    unload(alluvium, definition, "log.1.csv")

    assert rows(disk) == ["2,new"]
    assert [record for *_, record in rejects(disk)] == ["bad new"]
    verify(alluvium, definition)


def test_it_takes_what_was_appended_and_replayed_and_every_member_of_a_zip(alluvium, disk):
    strict = define(disk, steps=[{"check": {"rules": [{"rule": "range", "columns": ["id"], "max": 8}]}}])
    lenient = define(disk, steps=[{"check": {"rules": [{"rule": "range", "columns": ["id"], "max": 9}]}}])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("one.csv", "id,note\n4,zip\nbad\n")
        archive.writestr("two.csv", "id,note\n5,zip\n")
    disk.write("in/c.zip", packed.getvalue())
    deliver(disk, "a.csv", "1,a", "9,a")
    deliver(disk, "b.csv", "2,b")
    alluvium.run(strict)
    deliver(disk, "a.csv", "1,a", "9,a", "3,a")
    alluvium.run(strict)
    assert json_line(alluvium("replay", alluvium.save(lenient), "--json"))["rows_written"] == 1

    assert unload(alluvium, lenient, "a.csv", "c.zip")["removed"]["rows_written"] == 5

    assert (rows(disk), rejects(disk)) == (["2,b"], {})
    verify(alluvium, lenient)


def test_without_its_newest_snapshot_a_table_has_the_one_before(alluvium, disk):
    definition = define(disk, files={"snapshot": True})
    for name in "ab":
        deliver(disk, f"{name}.csv", f"1,{name}")
        alluvium.run(definition)

    unload(alluvium, definition, "b.csv")
    alluvium.run(definition)

    assert rows(disk) == ["1,a"]
    verify(alluvium, definition)


def test_the_only_file_leaves_an_empty_table_that_loads_again(alluvium, disk):
    definition = define(disk, files={"metadata": False, "clean_source": "delete"}, steps=DEDUP)
    deliver(disk, "a.csv", "1,a", "bad")
    alluvium.run(definition)

    assert unload(alluvium, definition, "a.csv")["method"] == "delete"

    assert (rows(disk), rejects(disk)) == ([], {})
    deliver(disk, "b.csv", "1,b")
    alluvium.run(definition)
    assert rows(disk) == ["1,b"]
    verify(alluvium, definition)


def test_it_stays_out_until_it_changes_or_is_retried(alluvium, store):
    definition = define(store)
    for key, name in enumerate("abc"):
        deliver(store, f"{name}.csv", f"{key},{name}")
    alluvium.run(definition)
    unload(alluvium, definition, "a.csv", "b.csv")
    version = store.table().version()

    unload(alluvium, definition, "a.csv")
    deliver(store, "a.csv", "0,a")
    assert alluvium.run(definition | {"steps": [{"filter": "id >= 0"}]})["rows_read"] == 0
    assert store.table().version() == version

    # All of a file that grew loads, since none of it is in the table.
    deliver(store, "a.csv", "0,a", "7,a")
    alluvium.run(definition)
    assert rows(store) == ["0,a", "2,c", "7,a"]

    summary(alluvium("run", alluvium.save(definition), "--retry", "b.csv", "--json"))
    assert rows(store) == ["0,a", "1,b", "2,c", "7,a"]
    assert set(statuses(alluvium, definition).values()) == {"loaded"}
    verify(alluvium, definition)


def test_a_new_name_counts_as_a_change(alluvium, disk):
    definition = define(disk)
    deliver(disk, "log.csv", "1,old")
    alluvium.run(definition)
    unload(alluvium, definition, "log.csv")
    Path(disk.url("in/log.csv")).rename(disk.url("in/log.1.csv"))
    deliver(disk, "log.csv", "2,new")

    alluvium.run(definition)

    assert rows(disk) == ["1,old", "2,new"]
    verify(alluvium, definition)


def test_a_retry_of_a_file_that_is_not_in_the_source_says_so(alluvium, disk):
    definition = define(disk, files=ARCHIVE)
    deliver(disk, "a.csv", "1,a")
    alluvium.run(definition)
    unload(alluvium, definition, "a.csv")

    assert "a.csv" in alluvium("run", alluvium.save(definition), "--retry", "a.csv").stderr


def test_a_failed_file_is_dismissed(alluvium, disk):
    definition = define(disk, files={"metadata": False})
    deliver(disk, "a.csv", "1,a")
    disk.write("in/b.csv.gz", b"\x1f\x8b\x08 not gzip")
    summary(alluvium.attempt(definition), status=3)

    assert unload(alluvium, definition, "b.csv.gz")["method"] == "delete"

    assert alluvium.run(definition)["files_failed"] == 0
    assert statuses(alluvium, definition) == {"a.csv": "loaded", "b.csv.gz": "unloaded"}
    assert rows(disk) == ["1,a"]


def test_a_failed_rewrite_is_dismissed_first_and_the_earlier_rows_go_next(alluvium, disk):
    definition = define(disk)
    deliver(disk, "a.csv", "1,a", "2,a")
    deliver(disk, "b.csv", "3,b")
    alluvium.run(definition)
    deliver(disk, "a.csv", "2,a", "4,a")
    summary(alluvium.attempt(definition), status=3)

    for left in [["1,a", "2,a", "3,b"], ["3,b"]]:
        unload(alluvium, definition, "a.csv")

        assert alluvium.run(definition)["rows_read"] == 0
        assert rows(disk) == left
    verify(alluvium, definition)


def test_one_unknown_path_refuses_them_all(alluvium, disk):
    definition = define(disk)
    deliver(disk, "a.csv", "1,a")
    alluvium.run(definition)

    result = try_unload(alluvium, definition, "a.csv", "typo.csv")

    assert "typo.csv" in json_line(result, status=2)["error"]
    assert rows(disk) == ["1,a"]


def test_a_rebuild_that_needs_a_file_that_is_gone_is_refused(alluvium, store):
    definition = define(store, steps=DEDUP)
    deliver(store, "a.csv", "1,a")
    deliver(store, "b.csv", "1,b", "2,b")
    alluvium.run(definition)
    remove(store, "in/b.csv")

    assert_refused(alluvium, store, definition, "a.csv", "b.csv")


@pytest.mark.parametrize("owner", ["program", "stream", "earlier delivery", "edit"])
def test_a_rebuild_that_would_remove_other_rows_is_refused(alluvium, disk, owner):
    definition = define(disk, files={"metadata": False, "on_change": "reload"})
    deliver(disk, "a.csv", "1,a")
    deliver(disk, "b.csv", "2,b")
    alluvium.run(definition)
    if owner == "program":
        disk.append(pyarrow.table({"id": [3], "note": ["theirs"]}))
    elif owner == "stream":
        disk.write("other/c.csv", "id,note\n3,theirs\n")
        alluvium.run(stream(disk.url("other"), disk.url("table"), name="second", schema=SCHEMA))
    elif owner == "edit":
        definition["steps"] = [{"filter": "id <> 2"}]
    else:
        deliver(disk, "b.csv", "3,theirs")
        alluvium.run(definition)

    assert_refused(alluvium, disk, definition, "a.csv", owner if owner in ("program", "stream") else "b.csv")


def test_the_rows_of_another_stream_stay_even_if_its_file_has_the_same_name(alluvium, disk):
    definition = define(disk)
    deliver(disk, "a.csv", "1,ours")
    deliver(disk, "b.csv", "2,ours")
    alluvium.run(definition)
    disk.write("other/a.csv", "id,note\n3,theirs\n")
    alluvium.run(stream(disk.url("other"), disk.url("table"), files={"metadata": True}, name="second", schema=SCHEMA))

    assert_refused(alluvium, disk, definition, "a.csv", "stream")


def test_a_sink_that_cannot_give_rows_back_refuses_it(alluvium, disk):
    definition = define(disk)
    definition["sinks"].append({"files": {"path": disk.url("export"), "format": "csv"}})
    deliver(disk, "a.csv", "1,a")
    alluvium.run(definition)

    assert_refused(alluvium, disk, definition, "a.csv", "sink")


@pytest.mark.parametrize("method", ["delete", "rebuild"])
def test_a_killed_unload_happens_wholly_or_not_at_all(alluvium, store, method):
    definition = define(store, files={"metadata": method == "delete", "max_files_per_trigger": 10}, steps=DEDUP)
    definition["sinks"].append({"delta": {"path": store.url("copy")}})
    left = {f"{key}.csv": f"{key},x" for key in range(len(PROTOCOL_STEPS) + 1)}
    for name, line in left.items():
        deliver(store, name, line, "bad")
    alluvium.run(definition)

    def assert_holds_what_is_left():
        assert rows(store) == rows(store, "copy") == list(left.values())
        assert sorted(source for source, *_ in rejects(store).elements()) == list(left)

    for batch, (step, name) in enumerate(zip(PROTOCOL_STEPS, list(left), strict=False), start=1):
        result = try_unload(alluvium, definition, name, ALLUVIUM_CRASH_AT=f"{step}:{batch}")
        assert result.returncode == -signal.SIGKILL, result.stderr
        assert alluvium.run(definition)["rows_read"] == 0
        if step == "processed":
            assert_holds_what_is_left()
            assert unload(alluvium, definition, name)["method"] == method
        del left[name]
        assert_holds_what_is_left()
    verify(alluvium, definition)

    deliver(store, "again.csv", *(f"{key},again" for key in range(5)))
    assert alluvium.run(definition)["rows_duplicate"] == 1


def test_the_route_unloads_under_a_running_stream_and_only_a_retry_by_name_undoes_it(alluvium, disk):
    definition = define(disk, trigger="asap", steps=DEDUP)
    deliver(disk, "a.csv", "1,a")
    deliver(disk, "Wrong.csv", "2,wrong", "2,wrong", "bad")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.root
    with alluvium.serve() as daemon:

        def wait_for_records(count):
            wait_for(lambda: status_of(daemon)["totals"]["rows_read"] == count, f"{count} records")

        daemon.create(definition)
        wait_for_records(4)

        assert post(daemon, "/v1/streams/test/unload", {"paths": ["typo.csv"]}).status_code == 409
        reply = post(daemon, "/v1/streams/test/unload", {"paths": ["Wrong.csv"]})

        assert (reply.status_code, reply.json()["method"]) == (200, "delete"), reply.text
        wait_for_records(1)
        totals = status_of(daemon)["totals"]
        assert [totals[name] for name in COUNTS] == [1, 1, 0, 0, 0, 0]
        for query in ["status=unloaded", "search=wRONG"]:
            listed = daemon.get(f"/v1/streams/test/files?{query}").json()["files"]
            assert [file["path"] for file in listed] == ["Wrong.csv"]
        assert post(daemon, "/v1/streams/test/files/retry").ok
        deliver(disk, "c.csv", "3,c")
        wait_for(lambda: "3,c" in rows(disk), "the next file")
        assert rows(disk) == ["1,a", "3,c"]

        assert post(daemon, "/v1/streams/test/files/retry", {"paths": ["Wrong.csv"]}).ok
        wait_for(lambda: rows(disk) == ["1,a", "2,wrong", "3,c"], "the retry")


def test_a_replaced_file_gives_up_its_keys(alluvium, store):
    definition = define(store, files={"on_change": "replace"}, steps=DEDUP)
    deliver(store, "a.csv", "1,a", "2,a")
    deliver(store, "b.csv", "3,b")
    alluvium.run(definition)

    deliver(store, "a.csv", "1,second", "3,second", "4,second")
    alluvium.run(definition)
    assert rows(store) == ["1,second", "3,b", "4,second"]

    # The row of c.csv loses to that of a.csv, until a.csv no longer has the key.
    deliver(store, "c.csv", "2,c", "4,c")
    alluvium.run(definition)
    deliver(store, "a.csv", "1,third")
    alluvium.run(definition)
    assert rows(store) == ["1,third", "2,c", "3,b", "4,c"]
    verify(alluvium, definition)


@pytest.mark.parametrize("loser", ["9,b", "1,b"], ids=["delete", "rebuild"])
def test_a_killed_replacement_happens_once(alluvium, disk, loser):
    definition = define(disk, files={"on_change": "replace"}, steps=DEDUP)
    deliver(disk, "a.csv", "1,a")
    deliver(disk, "b.csv", loser)
    alluvium.run(definition)
    for step in PROTOCOL_STEPS:
        [last] = sql(alluvium, definition, "select max(batch) as batch from batches")
        deliver(disk, "a.csv", f"2,{step}")

        alluvium.crash(definition, step, last["batch"] + 1)
        alluvium.run(definition)

        assert rows(disk) == sorted([loser, f"2,{step}"])
    verify(alluvium, definition)


def test_a_rebuild_reads_the_archive_and_does_not_ask_for_unloaded_files(alluvium, store):
    definition = define(store, files=ARCHIVE, steps=DEDUP)
    deliver(store, "a.csv", "1,a")
    deliver(store, "b/b.csv", "1,b", "2,b")
    deliver(store, "c.csv", "2,c", "3,c")
    alluvium.run(definition)
    assert [name for name in store.names() if name.startswith("in/")] == []

    assert unload(alluvium, definition, "a.csv")["method"] == "rebuild"
    assert rows(store) == ["1,b", "2,b", "3,c"]

    remove(store, "archive/a.csv")
    deliver(store, "d.csv", "3,d", "4,d")
    edited = definition | {"steps": [*DEDUP, {"derive": {"note": "upper(note)"}}]}
    summary(alluvium("rebuild", alluvium.save(edited), "--json"))

    assert store.rows(columns=["id", "note", "_file"]) == Counter(
        [(1, "B", "b/b.csv"), (2, "B", "b/b.csv"), (3, "C", "c.csv"), (4, "D", "d.csv")]
    )
    assert alluvium.run(edited)["rows_read"] == 0
    assert {"archive/b/b.csv", "archive/c.csv", "archive/d.csv"} <= set(store.names())
    verify(alluvium, edited)


def test_a_rebuild_takes_the_archived_version_that_was_loaded(alluvium, disk):
    definition = define(disk, files=ARCHIVE | {"on_change": "replace"})
    for note in ["first", "second"]:
        deliver(disk, "a.csv", f"1,{note}")
        alluvium.run(definition)

    summary(alluvium("rebuild", alluvium.save(definition), "--json"))

    assert rows(disk) == ["1,second"]


def test_a_rebuild_refuses_an_archived_file_that_was_altered(alluvium, disk):
    definition = define(disk, files=ARCHIVE)
    deliver(disk, "a.csv", "1,a")
    alluvium.run(definition)
    disk.write("archive/a.csv", "id,note\n1,z\n")

    result = alluvium("rebuild", alluvium.save(definition), "--json")

    assert "a.csv" in json_line(result, status=2)["error"]
    assert rows(disk) == ["1,a"]


CHECK = {"check": {"rules": [{"rule": "not_null", "columns": ["note"]}]}}
UPDATE = {"output_mode": "update"}
PIPELINES = {
    "plain": {"steps": [{"filter": "id % 7 <> 0"}, CHECK]},
    "dedup": {"steps": [{"filter": "id % 7 <> 0"}, *DEDUP, CHECK]},
    "rule": {"steps": [{"check": {"rules": [{"rule": "duplicates", "columns": ["id"]}]}}]},
    "latest": {"steps": [CHECK, {"dedup": {"keys": ["id"], "keep": "latest", "by": "note"}}], **UPDATE},
    "aggregate": {"steps": [{"aggregate": {"by": ["id"], "columns": {"note": "max(note)"}}}], **UPDATE},
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("pipeline", "place"), [*((name, "disk") for name in PIPELINES), ("dedup", "bucket")])
def test_a_random_history_ends_like_a_stream_that_never_saw_the_files(alluvium, request, disk, pipeline, place, seed):
    random, store = Random(f"{pipeline} {place} {seed}"), request.getfixturevalue(place)
    files = {"on_change": "replace", "max_files_per_trigger": random.choice([1, 10]), **random.choice([{}, ARCHIVE])}
    definition = define(store, files=files, **PIPELINES[pipeline])
    # The files that count, in the order of their arrival.
    kept, replaced = {}, set()

    def send(name):
        # Most files have keys of their own, so that some unloads are deletes and others are rebuilds.
        first = random.choice([0, random.randrange(100, 10**6), random.randrange(100, 10**6)])
        notes = [f"n{random.randrange(10**6)}" for _ in range(8)] + ["", "too,many"]
        if kept.pop(name, None):
            replaced.add(name)
        kept[name] = [f"{first + random.randrange(12)},{note}" for note in random.sample(notes, 6)]
        deliver(store, name, *kept[name])

    for turn in range(3):
        for number in range(3):
            send(f"{turn}{number}.csv")
        alluvium.run(definition)
        send(random.choice(list(kept)))
        alluvium.run(definition)
        unwanted = random.sample(list(kept), random.choice([1, 2]))
        answer = unload(alluvium, definition, *unwanted)
        assert pipeline != "plain" or answer["method"] == "delete", answer
        kept = {name: lines for name, lines in kept.items() if name not in unwanted}
    send("last.csv")
    alluvium.run(definition)

    fresh = replace(disk, root=disk.url("fresh"))
    for name, lines in kept.items():
        deliver(fresh, name, *lines)
    reference = define(fresh, **PIPELINES[pipeline])
    alluvium.run(reference)
    columns = [name for name in fresh.types() if name in ("id", "note", "_file", "_line")]
    assert store.rows(columns=columns) == fresh.rows(columns=columns)
    # Until a rebuild, the quarantine and the counts also have the earlier versions of a replaced file.
    assert rejects(store) >= rejects(fresh)
    assert {source for source, *_ in rejects(store) - rejects(fresh)} <= replaced & set(kept)
    ours, theirs = ledger(alluvium, definition), ledger(alluvium, reference)
    assert {path for path, file in ours.items() if file["status"] != "unloaded"} == set(theirs)
    for path in theirs:
        compared = ["hash"] if path in replaced else ["hash", *COUNTS]
        assert [ours[path][name] for name in compared] == [theirs[path][name] for name in compared], path
    verify(alluvium, definition)
