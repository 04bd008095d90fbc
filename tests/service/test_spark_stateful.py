"""Stateful streams end with the table that Spark ends with, however they are interrupted."""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from product import PROTOCOL_STEPS, stream

CASES = ["dedup", "dedup_within_watermark", "window_append", "window_update", "window_complete", "sliding_append"]
TIMES = {"timestamp", "window_start", "window_end"}


class Case:
    def __init__(self, golden, name, store):
        self.store, self.files, self.rows = store, golden["files"], golden["cases"][name]["rows"]
        settings = golden["cases"][name]["definition"]
        self.definition = stream(store.url("in"), store.url("table"), files={"max_files_per_trigger": 1}, **settings)

    def deliver(self, numbers=None):
        for number in numbers or range(len(self.files)):
            self.store.write(f"in/{number}.csv", self.files[number])

    def assert_sparks_rows(self):
        def typed(name, value):
            return datetime.fromisoformat(value).replace(tzinfo=UTC) if name in TIMES else value

        assert list(self.store.types()) == list(self.rows[0])
        assert self.store.rows() == Counter(tuple(typed(*cell) for cell in row.items()) for row in self.rows)


@pytest.fixture(scope="module")
def golden(shared):
    golden = json.loads((shared / "data/spark/stateful.json").read_text())
    assert list(golden["cases"]) == CASES
    return golden


@pytest.fixture(params=CASES)
def case(request, golden, disk):
    return Case(golden, request.param, disk)


def test_sparks_rows_straight_through(alluvium, case):
    case.deliver()

    totals = alluvium.run(case.definition)

    assert (totals["batches"], totals["rows_read"]) == (7, sum(file.count("\n") - 1 for file in case.files))
    case.assert_sparks_rows()


def test_sparks_rows_when_restarted_after_each_file(alluvium, case):
    for number in range(len(case.files)):
        case.deliver([number])
        assert alluvium.run(case.definition)["files"] == 1

    case.assert_sparks_rows()


@pytest.mark.parametrize("step", PROTOCOL_STEPS)
def test_sparks_rows_when_killed_in_every_batch(alluvium, case, step):
    case.deliver()
    for batch in range(len(case.files)):
        alluvium.crash(case.definition, step, batch)

    alluvium.run(case.definition)

    case.assert_sparks_rows()


@pytest.mark.parametrize("name", ["dedup_within_watermark", "window_update", "window_complete"])
def test_sparks_rows_when_killed_at_each_step_on_s3(alluvium, golden, bucket, name):
    case = Case(golden, name, bucket)
    case.deliver()
    for batch, step in enumerate(PROTOCOL_STEPS, start=2):
        alluvium.crash(case.definition, step, batch)

    alluvium.run(case.definition)

    case.assert_sparks_rows()
