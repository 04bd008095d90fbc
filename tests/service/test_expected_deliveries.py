"""`expect` notices what did not come."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from commands import json_line, metric, status_of
from processes import wait_for
from product import stream

GAUGE = 'alluvium_delivery_overdue{stream="test"}'


def define(store, expect, **settings):
    settings = {"schema": "id long", "trigger": "asap", "expect": expect} | settings
    return stream(store.url("in"), store.url("table"), **settings)


def due(daemon, name="test"):
    return datetime.fromisoformat(wait_for(lambda: status_of(daemon, name)["delivery_due"], "a deadline"))


def has_loaded(daemon, count):
    return status_of(daemon)["totals"]["rows_written"] == count


@pytest.fixture(autouse=True)
def _allow_the_disk(alluvium, disk):
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.root
    disk.write("in/.keep", "")


def test_an_overdue_stream_shows_in_its_status_the_list_and_the_gauge(alluvium, disk):
    with alluvium.serve() as daemon:
        daemon.create(define(disk, {"every": "1s"}))
        daemon.create(stream(disk.url("in"), disk.url("other"), name="easy", schema="id long", trigger="asap"))

        wait_for(lambda: metric(daemon, GAUGE) == 1, "the gauge")

        listed = {status["name"]: status for status in daemon.get("/v1/streams").json()["streams"]}
        assert (listed["test"]["overdue"], listed["test"]["state"]) == (True, "running")
        assert (listed["easy"]["overdue"], listed["easy"]["delivery_due"]) == (False, None)
        assert metric(daemon, GAUGE.replace("test", "easy")) == 0

        assert daemon.put(define(disk, {"every": "1h"})).status_code == 200
        wait_for(lambda: metric(daemon, GAUGE) == 0, "the gauge to fall")
        assert not status_of(daemon)["overdue"]


def test_only_a_file_that_loads_moves_the_deadline_and_a_restart_does_not(alluvium, disk):
    hour, began = timedelta(hours=1), datetime.now(UTC).replace(microsecond=0)
    with alluvium.serve() as daemon:
        daemon.create(define(disk, {"every": "1h"}))
        first = due(daemon)
        assert began <= first - hour <= datetime.now(UTC)
        disk.write("in/broken.csv.gz", b"\x1f\x8b\x08 not gzip")
        wait_for(lambda: metric(daemon, 'alluvium_failed_files{stream="test"}') == 1, "the file to fail")
        assert due(daemon) == first

    with alluvium.serve() as daemon:
        assert due(daemon) == first
        wait_for(lambda: datetime.now(UTC) > first - hour + timedelta(seconds=1), "the next second")
        disk.write("in/a.csv", "id\n1\n")
        wait_for(lambda: has_loaded(daemon, 1) and due(daemon) > first, "the deadline to move")
        second = due(daemon)

    with alluvium.serve() as daemon:
        assert due(daemon) == second


def test_a_schedule_is_read_in_its_time_zone_and_a_delivery_meets_one_deadline(alluvium, disk):
    zone = ZoneInfo("Asia/Kathmandu")
    # The hour is far from now, so that no deadline passes during the test.
    first = (datetime.now(zone) + timedelta(hours=12)).replace(minute=0, second=0, microsecond=0)
    days = (first + timedelta(days=number) for number in range(9))
    deadlines = [day for day in days if day.isoweekday() <= 5]
    with alluvium.serve() as daemon:
        daemon.create(define(disk, {"by": f"0 {first.hour} * * 1-5", "time_zone": zone.key}))
        assert due(daemon) == deadlines[0]

        for count in [1, 2]:
            disk.write(f"in/{count}.csv", f"id\n{count}\n")
            wait_for(lambda count=count: has_loaded(daemon, count) and due(daemon) != deadlines[0], "the delivery")
            assert (due(daemon), status_of(daemon)["overdue"]) == (deadlines[1], False)


def test_a_strict_run_fails_while_a_delivery_is_overdue(alluvium, store):
    store.write("in/a.csv", "id\n1\n")
    path = alluvium.save(define(store, {"every": "1s"}, trigger="available_now"))
    alluvium.run(path)

    result = wait_for(lambda: (result := alluvium("run", path, "--strict")).returncode and result, "the deadline")

    assert result.returncode == 3
    assert "overdue" in result.stderr
    assert alluvium("check", path, "--strict").returncode == 3
    assert alluvium("run", path).returncode == 0
    path = alluvium.save(define(store, {"every": "1h"}, trigger="available_now"))
    assert alluvium("run", path, "--strict").returncode == 0


@pytest.mark.parametrize(
    "expect",
    [
        {},
        {"every": "0s"},
        {"every": "1h", "by": "0 7 * * *"},
        {"by": "at seven"},
        {"by": "0 7 30 2 *"},
        {"by": "0 7 * * *", "time_zone": "Europe/Lundon"},
    ],
    ids=str,
)
def test_an_expectation_that_cannot_work_is_refused(alluvium, disk, expect):
    result = alluvium.attempt(define(disk, expect, trigger="available_now"))

    assert json_line(result, status=2)["field"].startswith("expect")
