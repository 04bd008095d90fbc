"""The reference jobs, on real data."""

import re
from collections import Counter
from datetime import UTC, datetime

import pytest

from stores import records


@pytest.fixture
def months(shared):
    return sorted((shared / "data/bikes").glob("*.csv"))


def trips(paths):
    return [tuple(cell or None for cell in record) for path in paths for record in records(path)[1:]]


def run(alluvium, definition, store):
    return alluvium.run(definition, SOURCE=store.url("in"), TABLE=store.url("table"))


def test_rides_arrive_cell_for_cell_and_a_second_run_adds_nothing(alluvium, store, shared, months):
    store.copy(months)
    assert run(alluvium, shared / "streams/rides.yaml", store) == {
        "batches": 1,
        "files": 3,
        "files_failed": 0,
        "rows_read": 45_778,
        "rows_written": 45_778,
        "rows_duplicate": 0,
        "rows_filtered": 0,
        "rows_quarantined": 0,
        "rows_aggregated": 0,
        "rows_emitted": 0,
        "rows_inserted": 0,
        "rows_updated": 0,
        "rows_deleted": 0,
        "checks": {},
    }
    version = store.table().version()

    again = run(alluvium, shared / "streams/rides.yaml", store)

    assert (again["batches"], again["rows_read"], store.table().version()) == (0, 0, version)
    assert list(store.types().items()) == [(name, "string") for name in records(months[0])[0]]
    assert store.table().metadata().partition_columns == ["rideable_type"]
    assert store.rows() == Counter(trips(months))


def test_a_new_file_adds_only_its_rows(alluvium, store, shared, months):
    store.copy(months[1:2])
    run(alluvium, shared / "streams/rides.yaml", store)
    store.copy(months[:1])

    totals = run(alluvium, shared / "streams/rides.yaml", store)

    assert (totals["files"], totals["rows_read"]) == (1, 4881)
    assert store.rows() == Counter(trips(months[:2]))


def typed(trip):
    times = [datetime.fromisoformat(cell).replace(tzinfo=UTC) for cell in trip[2:4]]
    return (*trip[:2], *times, *trip[4:8], *(cell and float(cell) for cell in trip[8:12]), trip[12])


def test_clean_rides_are_the_first_valid_trip_of_each_id(alluvium, disk, shared, months):
    disk.copy(months)
    # The real ids are all distinct, so February comes again with a change that shows which copy was kept.
    disk.write("in/resent.csv", months[0].read_bytes().replace(b",member\r", b",casual\r"))
    everything = trips(months) + [(*trip[:12], "casual") for trip in trips(months[:1])]
    no_end = [trip for trip in everything if trip[7] is None]
    backwards = [trip for trip in everything if trip[3] <= trip[2]]
    valid = [trip for trip in everything if trip[7] is not None and trip[3] > trip[2]]
    first = {trip[0]: trip for trip in reversed(valid)}

    totals = run(alluvium, shared / "streams/rides-clean.yaml", disk)

    assert disk.rows() == Counter((*typed(trip), None, None) for trip in first.values())
    assert totals["rows_duplicate"] == len(valid) - len(first)
    assert totals["checks"] == {"check_not_null(end_station_id)": len(no_end), "ends_after_start": len(backwards)}
    invalid = Counter(everything) - Counter(valid)
    assert disk.rows("table/_alluvium/rides-clean/quarantine", ["reason", "record"]) == Counter(
        ("check", ",".join(cell or "" for cell in trip)) for trip in invalid.elements()
    )


def test_events_prints_the_two_rows_in_its_comment(alluvium, disk, shared):
    definition = shared / "streams/events.yaml"
    disk.write("in/events.csv", "".join(re.findall(r"^#   (.*\n)", definition.read_text(), re.MULTILINE)))

    result = alluvium("run", definition, "--trigger", "once", SOURCE=disk.url("in"))

    assert result.returncode == 0, result.stderr
    header, *rows = [re.split(r"\s*\|\s*", line)[1:-1] for line in result.stdout.splitlines() if line.startswith("|")]
    assert header == ["event_id", "timestamp", "value", "name"]
    assert sorted(rows) == [["1", "2024-12-10 10:05:00", "60", "John"], ["2", "2024-12-10 10:03:00", "30", "Alice"]]
