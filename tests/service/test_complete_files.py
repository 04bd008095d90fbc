"""Markers, row counts and `modified_after` decide which files are fit to load."""

import gzip
import os
from datetime import UTC, datetime

import pytest

from commands import json_line, ledger, status_of, statuses
from processes import wait_for
from product import stream, summary


def define(store, **files):
    return stream(store.url("in"), store.url("table"), files=files, schema="id long, note string")


def text(*keys, trailer=""):
    return "id,note\n" + "".join(f"{key},x\n" for key in keys) + trailer


def keys(store):
    return sorted(key for (key,) in store.rows(columns=["id"]).elements())


def below(store, folder):
    return [name.removeprefix(f"{folder}/") for name in store.names() if name.startswith(f"{folder}/")]


@pytest.mark.parametrize(("marker", "name"), [("{file}.done", "{}.csv.done"), ("{stem}.ok", "{}.ok")])
def test_a_file_waits_for_its_own_marker(alluvium, store, marker, name):
    definition = define(store, marker=marker)
    store.write("in/a.csv", text(1))
    store.write("in/b.csv", text(2))
    # A marker is never loaded, whatever it holds, and whether or not its file has come.
    store.write(f"in/{name.format('a')}", text(8))
    store.write(f"in/{name.format('c')}", text(9))
    store.write(f"in/elsewhere/{name.format('b')}", "")

    alluvium.run(definition)
    assert keys(store) == [1]

    store.write(f"in/{name.format('b')}", "")
    alluvium.run(definition)
    assert keys(store) == [1, 2]
    assert statuses(alluvium, definition) == {"a.csv": "loaded", "b.csv": "loaded"}


def test_a_shared_marker_frees_its_folder_and_is_cleaned_with_the_last_file(alluvium, store):
    definition = define(store, marker="_SUCCESS", glob="*.csv", clean_source="delete", max_files_per_trigger=1)
    for key, name in enumerate(["one/a.csv", "one/b.csv", "one/deeper/c.csv", "two/d.csv"]):
        store.write(f"in/{name}", text(key))
    store.write("in/one/_SUCCESS", "")

    alluvium.crash(definition, "processed", 1)
    assert {"one/_SUCCESS", "one/b.csv"} <= set(below(store, "in"))
    alluvium.run(definition)

    assert keys(store) == [0, 1]
    assert below(store, "in") == ["one/deeper/c.csv", "two/d.csv"]


def test_a_marker_is_archived_with_its_file_and_a_rebuild_counts_by_it(alluvium, store):
    archive = {"clean_source": "archive", "archive_path": store.url("archive")}
    definition = define(store, marker="{file}.done", row_count={"from": "marker"}, **archive)
    store.write("in/a.csv", text(1, 2))
    store.write("in/a.csv.done", "2\n")

    alluvium.crash(definition, "published", 0)
    alluvium.run(definition)

    assert (below(store, "in"), below(store, "archive")) == ([], ["a.csv", "a.csv.done"])
    assert summary(alluvium("rebuild", alluvium.save(definition), "--json"))["rows_written"] == 2


@pytest.mark.parametrize("others", [0, 1100], ids=["small", "large"])
def test_a_watching_stream_loads_a_file_when_its_marker_comes(alluvium, disk, others):
    for number in range(others):
        disk.write(f"in/waiting/{number}.csv", text(0))
    disk.write("in/a.csv", text(1))
    disk.write("in/b.csv", text(2))
    disk.write("in/b.csv.done", "")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.root
    with alluvium.serve() as daemon:
        daemon.create(define(disk, marker="{file}.done") | {"trigger": "asap"})
        wait_for(lambda: status_of(daemon)["totals"]["rows_written"], "the first batch")
        wait_for(lambda: keys(disk) == [2], "only the marked file")

        disk.write("in/a.csv.done", "")

        wait_for(lambda: keys(disk) == [1, 2], "the file")


def test_a_file_with_another_count_than_its_marker_fails_whole(alluvium, store):
    definition = define(store, marker="{file}.done", row_count={"from": "marker", "pattern": r"rows=(\d+)"})
    deliveries = {
        # A malformed record counts, and a blank line does not.
        "good.csv": (text(1, 2, trailer="\nmalformed\n"), "rows=3 bytes=27"),
        "empty.csv": (text(), "rows=0"),
        "short.csv": (text(3, 4), "rows=37"),
        "long.csv": (text(5, 6), "rows=1"),
        "silent.csv": (text(7), "done"),
    }
    for name, (content, marker) in deliveries.items():
        store.write(f"in/{name}", content)
        store.write(f"in/{name}.done", marker)

    assert summary(alluvium.attempt(definition), status=3)["files_failed"] == 3

    assert keys(store) == [1, 2]
    errors = {path: row["error"] for path, row in ledger(alluvium, definition).items() if row["status"] == "failed"}
    assert set(errors) == {"short.csv", "long.csv", "silent.csv"}
    assert "37" in errors["short.csv"]

    store.write("in/short.csv", text(3, 4, *range(100, 135)))
    store.write("in/long.csv.done", "rows=2")
    summary(alluvium("run", alluvium.save(definition), "--retry", "long.csv", "--json"), status=3)
    assert keys(store) == [1, 2, 3, 4, 5, 6, *range(100, 135)]


def test_a_trailer_gives_the_count_and_is_no_record(alluvium, store):
    definition = define(store, row_count={"from": "trailer"})
    store.write("in/good.csv", text(1, 2, trailer="TRAILER,20240501,2\r\n\r\n"))
    store.write("in/packed.csv.gz", gzip.compress(text(*range(100, 100_100), trailer="T|100000").encode()))
    store.write("in/short.csv", text(3, trailer="TRAILER,20240501,2\n"))
    store.write("in/cut.csv", text(4, 5, 6))

    totals = summary(alluvium.attempt(definition), status=3)

    assert (totals["files_failed"], totals["rows_quarantined"]) == (2, 0)
    assert keys(store) == [1, 2, *range(100, 100_100)]


def test_a_file_with_the_wrong_count_takes_no_keys(alluvium, disk):
    definition = define(disk, row_count={"from": "trailer"}) | {"steps": [{"dedup": {"keys": ["id"]}}]}
    disk.write("in/a.csv", text(1, 2, trailer="rows 3\n"))
    disk.write("in/b.csv", text(1, trailer="rows 1\n"))

    summary(alluvium.attempt(definition), status=3)

    assert keys(disk) == [1]


@pytest.mark.parametrize(
    ("files", "field"),
    [
        ({"row_count": {"from": "marker"}}, "marker"),
        ({"row_count": {"from": "trailer", "pattern": "rows=("}}, "pattern"),
        ({"marker": "{name}.done"}, "marker"),
        ({"marker": "{file}"}, "marker"),
        ({"modified_after": "last week"}, "modified_after"),
    ],
)
def test_an_option_that_cannot_work_is_refused(alluvium, disk, files, field):
    disk.write("in/a.csv", text(1))

    assert field in json_line(alluvium.attempt(define(disk, **files)), status=2)["error"]


@pytest.mark.parametrize(
    ("after", "loaded"),
    [("2024-05-01", [1, 2, 3]), ("2024-05-01T12:00:00", [3]), ("2024-05-01T12:00:00+02:00", [2, 3])],
)
def test_only_files_modified_after_the_time_load(alluvium, disk, after, loaded):
    for key, time in enumerate(["04-30T23:59", "05-01T09:00", "05-01T11:00", "05-01T13:00"]):
        disk.write(f"in/{key}.csv", text(key))
        seconds = datetime.fromisoformat(f"2024-{time}").replace(tzinfo=UTC).timestamp()
        os.utime(disk.url(f"in/{key}.csv"), (seconds, seconds))

    alluvium.run(define(disk, modified_after=after), TZ="Asia/Tokyo")

    assert keys(disk) == loaded


def test_start_means_the_first_start_even_if_that_loaded_nothing(alluvium, store):
    definition = define(store, modified_after="start")
    store.write("in/before.csv", text(1))
    assert alluvium.run(definition)["rows_read"] == 0

    # On a disk the file is dated an hour back, as a copy that keeps its time would be.
    store.write("in/after.csv", text(2))
    alluvium.run(definition)
    assert keys(store) == [2]

    summary(alluvium("rebuild", alluvium.save(definition), "--json"))
    assert keys(store) == [2]
