"""What each stored format's release left on disk opens, and loading goes on. tests/formats/make.py made the data."""

import gzip
import json
import re
import tarfile
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from delta_log import contents, names_in
from processes import PATIENCE, http, wait_for
from product import PROTOCOL_STEPS, stream

FORMATS = Path(__file__).parents[1] / "formats"
MADE_IN = "/tmp/alluvium-fixture"
ORDERS = Counter([*((key, "Oslo") for key in range(11)), (50, "São Paulo"), (51, None)])


@pytest.fixture(params=sorted(FORMATS.glob("*/stored.tar.xz")), ids=lambda path: f"format {path.parent.name}")
def stored(request, disk):
    with tarfile.open(request.param) as archive:
        archive.extractall(disk.root, filter="data")
    return disk


def moved(stored, name):
    definition = json.loads(stored.read(f"{name}.yaml").decode().replace(MADE_IN, stored.root))
    definition["source"]["files"]["moved"] = True
    return definition


def quarantined(stored, name):
    return stored.rows(f"{name}/table/_alluvium/{name}/quarantine", ["source", "line", "reason"])


def assert_verified(alluvium, definition):
    audit = alluvium("verify", alluvium.save(definition))
    assert audit.returncode == 0, audit.stdout + audit.stderr


def test_the_format_that_this_build_stores_has_an_archive(alluvium, disk):
    disk.write("in/a.csv", "id,city\n1,Oslo\n")
    alluvium.run(stream(disk.url("in"), disk.url("table")))

    newest = json.loads(disk.read(f"table/_alluvium/test/log/{0:020}.json"))["format"]

    assert {int(path.parent.name) for path in FORMATS.glob("*/stored.tar.xz")} == set(range(2, newest + 1))


def test_the_ledger_and_dedup_keys_survive_from_a_snapshot_and_later_records(alluvium, stored):
    definition = moved(stored, "orders")
    assert any("/snapshots/" in name for name in stored.names())
    assert stored.rows("orders/table") == ORDERS
    stored.write("orders/in/000 cut.csv.gz", gzip.compress(b"id,city\n60,Lima\n"))
    stored.write("orders/in/000.csv", stored.read("orders/in/000.csv") + b"61,Lima\n")
    stored.write("orders/in/002.csv", stored.read("orders/in/002.csv") + b"62,Lima\nbad,Lima\n")
    stored.write("orders/in/new.csv", "id,city\n0,Lima\n10,Lima\n51,Lima\n63,Lima\n")

    totals = alluvium.run(definition)

    assert (totals["files"], totals["rows_read"], totals["rows_duplicate"]) == (4, 8, 3)
    assert stored.rows("orders/table") == ORDERS + Counter((key, "Lima") for key in range(60, 64))
    lines = [("001.csv", 2), ("later 100%.csv", 3), ("002.csv", 4)]
    assert quarantined(stored, "orders") == Counter((*line, "malformed") for line in lines)
    assert_verified(alluvium, definition)


def test_the_old_ledger_and_keys_survive_the_next_snapshot(alluvium, stored):
    definition, before = moved(stored, "orders"), {name for name in stored.names() if "/snapshots/" in name}
    stored.files.delete_file(f"{stored.root}/orders/in/000 cut.csv.gz")
    for number in range(100):
        stored.write(f"orders/in/next{number:02}.csv", "id,city\n1,Lima\n")
    assert alluvium.run(definition)["rows_duplicate"] == 100
    assert before.isdisjoint(stored.names())
    stored.write("orders/in/002.csv", stored.read("orders/in/002.csv") + b"50,Lima\n62,Lima\n")

    assert alluvium.run(definition)["rows_read"] == 2

    assert stored.rows("orders/table") == ORDERS + Counter([(62, "Lima")])
    assert_verified(alluvium, definition)


def test_the_newest_row_of_each_key_is_remembered(alluvium, stored):
    stored.write("latest/in/2.csv", "id,version,city\n1,6,Rome\n2,6,Rome\n4,1,Rome\n")

    alluvium.run(moved(stored, "latest"))

    assert stored.rows("latest/table") == Counter([(1, 7, "Lima"), (2, 6, "Rome"), (3, 5, "Lima"), (4, 1, "Rome")])
    assert_verified(alluvium, moved(stored, "latest"))


def test_the_unpublished_batch_appears_and_open_windows_go_on(alluvium, stored):
    assert stored.rows("windows/table") == quarantined(stored, "windows") == Counter()
    records = "".join(f"2024-02-29T10:{minute}:00Z,Oslo,16\n" for minute in ["03", "12", "40"])
    stored.write("windows/in/2.csv", f"at,city,amount\n{records}")

    assert alluvium.run(moved(stored, "windows"))["files"] == 1

    windows = [(0, "Oslo", 3, 2), (10, "Oslo", 20, 2), (10, "Lima", 8, 1)]
    assert stored.rows("windows/table", ["window_start", "city", "total", "n"]) == Counter(
        (datetime(2024, 2, 29, 10, minute, tzinfo=UTC), *rest) for minute, *rest in windows
    )
    assert quarantined(stored, "windows") == Counter([("1.csv", 3, "malformed"), ("2.csv", 2, "late")])
    assert_verified(alluvium, moved(stored, "windows"))


# For each stream: a file for the batch that converts its state, one for the batch after, and the rows in the end.
CONVERSIONS = {
    "orders": (
        "id,city\n0,Lima\n60,Lima\n",
        "id,city\n" + "".join(f"{key},Rome\n" for key in [*range(11), 50, 51, 60, 61]),
        [*ORDERS, (60, "Lima"), (61, "Rome")],
    ),
    "latest": (
        "id,version,city\n2,6,Rome\n4,2,Rome\n",
        "id,version,city\n1,6,Oslo\n2,5,Oslo\n3,6,Oslo\n4,1,Oslo\n",
        [(1, 7, "Lima"), (2, 6, "Rome"), (3, 6, "Oslo"), (4, 2, "Rome")],
    ),
    "windows": (
        # The malformed record gives the batch something to publish, although it closes no window.
        "at,city,amount\n2024-02-29T10:13:00Z,Oslo,16\nmalformed\n",
        "at,city,amount\n2024-02-29T10:14:00Z,Oslo,32\n2024-02-29T10:40:00Z,Oslo,64\n",
        [("Oslo", 3, 2), ("Oslo", 52, 3), ("Lima", 8, 1)],
    ),
}


@pytest.mark.parametrize("step", PROTOCOL_STEPS)
@pytest.mark.parametrize("name", CONVERSIONS)
@pytest.mark.parametrize("stored", [FORMATS / "2/stored.tar.xz"], ids=["format 2"], indirect=True)
def test_a_kill_while_old_state_is_converted_loses_no_key(alluvium, stored, name, step):
    definition, checkpoint = moved(stored, name), f"{name}/table/_alluvium/{name}"
    first, second, rows = CONVERSIONS[name]
    stored.files.delete_file(f"{stored.root}/orders/in/000 cut.csv.gz")
    old = set(names_in(stored, f"{checkpoint}/state"))
    assert {Path(file).suffix for file in old} == {".v1"}
    stored.write(f"{name}/in/next 1.csv", first)

    alluvium.crash(definition, step, int(max(names_in(stored, f"{checkpoint}/log"))[:20]) + 1)

    left = set(names_in(stored, f"{checkpoint}/state"))
    assert any(file.endswith(".v2") for file in left), "the kill came before the conversion"
    assert step != "processed" or old <= left, "old state was deleted before the new state was committed"
    alluvium.run(definition)
    stored.write(f"{name}/in/next 2.csv", second)
    alluvium.run(definition)
    assert stored.rows(f"{name}/table", ["city", "total", "n"] if name == "windows" else None) == Counter(rows)
    assert {Path(file).suffix for file in names_in(stored, f"{checkpoint}/state")} == {".v2"}
    assert_verified(alluvium, definition)


def test_a_rewrite_of_a_file_that_was_loaded_then_does_not_double_its_rows(alluvium, stored):
    definition = moved(stored, "windows")
    alluvium.run(definition)
    stored.write("windows/in/0.csv", stored.read("windows/in/0.csv").replace(b"Oslo,2", b"Oslo,3"))

    result = alluvium.attempt(definition)

    assert result.returncode == 3
    assert "on_change: replace" in result.stderr


def test_exact_arithmetic_keeps_the_types_that_the_stream_began_with(alluvium, stored):
    definition = moved(stored, "latest")
    began_in_format_2 = json.loads(stored.read(f"latest/table/_alluvium/latest/log/{0:020}.json"))["format"] == 2
    definition["steps"].append({"derive": {"tax": "round(cast(1.4 as decimal(8,2)) * 0.175, 2)", "third": "id / 3.0"}})
    stored.write("latest/in/2.csv", "id,version,city\n4,1,Rome\n")

    alluvium.run(definition)

    expected = (0.25, 4 / 3) if began_in_format_2 else (Decimal("0.25"), Decimal("1.333333"))
    assert stored.rows("latest/table", ["id", "tax", "third"])[(4, *expected)] == 1


def test_the_catalog_keeps_its_definitions_and_what_should_run(alluvium, stored):
    Path(stored.root, "daemon").rename(alluvium.folder / "daemon-data")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{stored.root},{MADE_IN}"

    with alluvium.serve() as daemon:
        orders = daemon.get("/v1/streams/orders").json()
        assert orders["state"] == "stopped"
        assert "on_change" not in orders["definition"]["source"]["files"]
        assert orders["definition"]["source"]["files"]["path"] == f"{MADE_IN}/orders/in"
        # It was started, since it misses its folder.
        assert f"{MADE_IN}/latest/in" in wait_for(lambda: daemon.get("/v1/streams/shown").json()["error"], "a start")

        url = f"{daemon.url}/v1/streams/orders?start=false"
        assert http.put(url, json=moved(stored, "orders"), timeout=PATIENCE).status_code == 200
        failed = daemon.query("orders", "select path from files where status = 'failed'")
        assert failed == [{"path": "000 cut.csv.gz"}]


DAMAGES = {
    "a record is cut short": ("log", lambda old: old[:-20], "damaged"),
    "a record is newer": ("log", lambda old: re.sub(rb'"format":\d+', b'"format":999', old, count=1), "upgrade"),
    "a record is of format 1": ("log", lambda old: re.sub(rb'"format":\d+', b'"format":1', old, count=1), "format 1"),
    "the snapshot is cut short": ("snapshots", lambda old: old[:-20], "damaged"),
    "state has a flipped bit": ("state", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "damaged"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_or_newer_checkpoint_stops_the_stream_and_no_table_changes(alluvium, stored, damage):
    folder, spoil, word = DAMAGES[damage]
    name = max(name for name in stored.names() if name.startswith(f"orders/table/_alluvium/orders/{folder}/"))
    stored.write(name, spoil(stored.read(name)))
    stored.write("orders/in/new.csv", "id,city\n51,Lima\n")
    before = contents(stored)

    result = alluvium.attempt(moved(stored, "orders"))

    assert result.returncode == 1
    assert word in result.stderr.replace(stored.root, "")
    after = contents(stored)
    if folder == "state":
        # State is read when a key needs it, so a batch without records may come first.
        for name in after.keys() - before.keys():
            record = json.loads(after.pop(name))
            assert record["writes"] == []
            assert all(file["status"] == "failed" for file in record["files"])
    assert after == before
