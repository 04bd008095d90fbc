"""`verify` notices what another program did to a table's rows, and nothing else."""

import json

import pyarrow
import pytest

from delta_log import clean_log, contents, live_files, names_in
from processes import PATIENCE, http
from product import stream

STEPS = {
    "append": {},
    "upsert": {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"},
}


def load(alluvium, store, metadata=False, **settings):
    """Three files of three rows, and two malformed records each."""
    for file in range(3):
        records = "".join(f"{10 * file + n},{file},{['x y', 'z'][n % 2]}\n" for n in range(3))
        store.write(f"in/day{file}.csv", f"id,version,side\n{records}bad{file},0,z\nworse{file},0,z\n")
    definition = stream(
        store.url("in"),
        store.url("table"),
        files={"max_files_per_trigger": 1, "metadata": metadata},
        sink={"partition_by": ["side"]},
        schema="id long, version long, side string",
        quarantine=store.url("bad"),
        **settings,
    )
    alluvium.run(definition)
    return definition


def verify(alluvium, target, status):
    result = alluvium("verify", target, "--json")
    assert result.returncode == status, result.stdout + result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert (report["ok"], bool(report["problems"])) == (not status, bool(status))
    return report


def counts(report):
    return {
        "bad" if table["is_quarantine"] else "table": (table["rows_expected"], table["rows_found"])
        for table in report["tables"]
    }


def delete(store, table, condition):
    assert store.table(table).delete(condition)["num_deleted_rows"] == 1


def repeat(store, table, column, value):
    schema = pyarrow.schema(store.table(table).schema().to_arrow())
    (row,) = [row for row in store.dicts(table) if row[column] == value]
    store.append(pyarrow.Table.from_pylist([row], schema), table)


def tamper(store, table, harm):
    """Loses a row of day1.csv, repeats one of day2.csv, or both. Gives the change in the count, and those files."""
    if "delete" in harm:
        delete(store, table, "id = 11" if table == "table" else "record = 'bad1,0,z'")
    if "repeat" in harm:
        repeat(store, table, *(("id", 21) if table == "table" else ("record", "bad2,0,z")))
    files = {name for word, name in [("delete", "day1.csv"), ("repeat", "day2.csv")] if word in harm}
    return ("repeat" in harm) - ("delete" in harm), files


def named_files(report):
    return {f"day{file}.csv" for file in range(3) if f"day{file}.csv" in " ".join(report["problems"])}


HARMS = ["delete", "repeat", "delete and repeat"]


@pytest.mark.parametrize("mode", STEPS)
def test_another_programs_compaction_and_vacuum_pass(alluvium, store, mode):
    definition = load(alluvium, store, **STEPS[mode])
    for table in ["table", "bad"]:
        assert store.table(table).optimize.compact()["numFilesRemoved"] >= 3
        store.table(table).create_checkpoint()
        store.table(table).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    before = contents(store)

    for target in [store.url("table"), alluvium.save(definition)]:
        assert counts(verify(alluvium, target, 0)) == {"table": (9, 9), "bad": (6, 6)}

    assert contents(store) == before


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("mode", STEPS)
def test_lost_and_repeated_rows_fail_naming_the_table(alluvium, disk, mode, harm):
    load(alluvium, disk, **STEPS[mode])
    change, _ = tamper(disk, "table", harm)

    report = verify(alluvium, disk.url("table"), 1)

    assert counts(report) == {"table": (9, 9 + change), "bad": (6, 6)}
    assert disk.url("table") in " ".join(report["problems"])
    assert disk.url("bad") not in " ".join(report["problems"])


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("table", ["table", "bad"])
def test_rows_that_carry_their_source_are_traced_to_it_even_after_compaction(alluvium, disk, table, harm):
    load(alluvium, disk, metadata=table == "table")
    change, files = tamper(disk, table, harm)
    disk.table(table).optimize.compact()

    report = verify(alluvium, disk.url("table"), 1)

    expected, found = counts(report)[table]
    assert (found - expected, named_files(report)) == (change, files)


def test_a_data_file_that_is_gone_fails_by_name(alluvium, disk):
    load(alluvium, disk)
    lost = min(live_files(disk))
    disk.files.delete_file(f"{disk.root}/table/{lost}")

    result = alluvium("verify", disk.url("table"))

    assert result.returncode == 1
    assert lost.rpartition("/")[2] in result.stdout + result.stderr


def test_a_state_file_that_is_gone_fails_by_name(alluvium, disk):
    load(alluvium, disk, **STEPS["upsert"])
    lost = max(names_in(disk, "table/_alluvium/test/state"))
    disk.files.delete_file(f"{disk.root}/table/_alluvium/test/state/{lost}")

    assert lost in " ".join(verify(alluvium, disk.url("table"), 1)["problems"])


def test_a_table_that_the_stream_may_no_longer_write_is_still_audited(alluvium, disk):
    load(alluvium, disk)
    disk.table().alter.add_constraint({"is_small": "id < 100"})

    assert counts(verify(alluvium, disk.url("table"), 0)) == {"table": (9, 9), "bad": (6, 6)}


def test_a_change_that_may_undo_one_that_the_log_has_forgotten_says_so(alluvium, disk):
    load(alluvium, disk)
    disk.append(pyarrow.table({"id": [99], "version": [0], "side": ["z"]}))
    disk.table().alter.set_table_description("trips")
    clean_log(disk)
    delete(disk, "table", "id = 99")

    report = verify(alluvium, disk.url("table"), 1)

    assert counts(report)["table"] == (9, 9)
    assert "may undo an earlier change" in report["problems"][-1]


def test_a_foreign_row_that_an_upsert_took_along_is_not_blamed_on_its_file(alluvium, disk):
    definition = load(alluvium, disk, **STEPS["upsert"])
    disk.append(pyarrow.table({"id": [99], "version": [0], "side": ["z"]}))
    disk.table().optimize.compact()
    disk.write("in/later.csv", "id,version,side\n1,9,z\n")
    alluvium.run(definition)

    problems = " ".join(verify(alluvium, disk.url("table"), 1)["problems"])

    assert '1 row(s) are doubled, or not from the stream, such as {"id":99,' in problems
    assert "later.csv" not in problems


def test_the_route_gives_what_the_command_gives(alluvium, disk):
    definition = load(alluvium, disk)
    tamper(disk, "table", "delete")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.root

    with alluvium.serve() as daemon:
        daemon.create(definition)
        daemon.final_status("test")
        reply = http.post(f"{daemon.url}/v1/streams/test/verify", timeout=PATIENCE)

    assert (reply.status_code, reply.json()) == (200, verify(alluvium, disk.url("table"), 1))
