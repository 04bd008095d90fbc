"""A step with state starts from the table that was there before the stream."""

import shutil
from collections import Counter

import pyarrow
import pytest

from delta_log import commits, data_files, mark_first_row_deleted
from product import PROTOCOL_STEPS, stream, summary

SCHEMA = pyarrow.schema([("id", pyarrow.int32()), ("seq", pyarrow.int64()), ("city", pyarrow.string())])


def dedup(*keys):
    return {"steps": [{"dedup": {"keys": list(keys)}}]}


def rule(*keys):
    return {"steps": [{"check": {"rules": [{"rule": "duplicates", "columns": list(keys)}]}}]}


def latest(*keys, by="seq"):
    return {"steps": [{"dedup": {"keys": list(keys), "keep": "latest", "by": by}}], "output_mode": "update"}


def count_by_city(mode):
    return {"steps": [{"aggregate": {"by": ["city"], "columns": {"n": "count(*)"}}}], "output_mode": mode}


def fill(store, *rows, **options):
    records = [dict(zip(SCHEMA.names, row, strict=True)) for row in rows]
    store.append(pyarrow.Table.from_pylist(records, SCHEMA), **options)


def deliver(store, name, *lines):
    store.write(f"in/{name}.csv", "\n".join([",".join(SCHEMA.names), *lines, ""]))


def define(store, settings):
    return stream(store.url("in"), store.url("table"), **settings)


def rows(store):
    return store.rows(columns=SCHEMA.names)


@pytest.mark.parametrize(("step", "outcome"), [(dedup, "rows_duplicate"), (rule, "rows_quarantined")])
def test_a_key_that_the_table_holds_is_not_written_again(alluvium, store, step, outcome):
    fill(store, (1, 0, "Oslo"), (2, 0, "Rome"))
    definition = define(store, step("id"))

    deliver(store, "a", "2,1,Bern", "3,1,Bern")
    first = alluvium.run(definition)
    deliver(store, "b", "1,2,Bern", "3,2,Bern", "4,2,Bern")
    second = alluvium.run(definition)

    assert rows(store) == Counter([(1, 0, "Oslo"), (2, 0, "Rome"), (3, 1, "Bern"), (4, 2, "Bern")])
    assert (first[outcome], second[outcome]) == (1, 2)
    assert alluvium("verify", store.url("table")).returncode == 0


def test_a_key_may_include_a_partition_column_and_a_null(alluvium, disk):
    before = [(1, 0, "New York"), (2, 0, None)]
    fill(disk, *before, partition_by=["city"])
    deliver(disk, "a", "1,1,New York", "1,1,Oslo", "2,1,")

    alluvium.run(define(disk, dedup("id", "city")))

    assert rows(disk) == Counter([*before, (1, 1, "Oslo")])


@pytest.mark.parametrize("step", PROTOCOL_STEPS)
def test_a_kill_in_the_first_batch_loses_none_of_the_tables_keys(alluvium, disk, step):
    fill(disk, (1, 0, "Oslo"), (2, 0, "Rome"))
    definition = define(disk, dedup("id"))
    deliver(disk, "a", "2,1,Bern", "3,1,Bern")
    alluvium.crash(definition, step, 0)
    deliver(disk, "b", "1,2,Bern")

    alluvium.run(definition)

    assert rows(disk) == Counter([(1, 0, "Oslo"), (2, 0, "Rome"), (3, 1, "Bern")])


def test_only_a_newer_row_replaces_one_that_the_table_holds(alluvium, store):
    fill(store, (1, 9, "Oslo"), (2, 9, "Oslo"), (3, 9, "Oslo"), (4, 9, "Oslo"))
    definition = define(store, latest("id"))

    deliver(store, "a", "1,3,older", "2,10,newer", "3,9,tied", "5,1,added")
    alluvium.run(definition)
    deliver(store, "b", "4,8,older")
    alluvium.run(definition)

    assert rows(store) == Counter([(1, 9, "Oslo"), (2, 10, "newer"), (3, 9, "tied"), (4, 9, "Oslo"), (5, 1, "added")])
    assert alluvium("verify", store.url("table")).returncode == 0


def test_a_key_that_the_table_holds_twice_counts_at_its_newest(alluvium, disk):
    for seq in [2, 9, 4]:
        fill(disk, (1, seq, "Oslo"))
    deliver(disk, "a", "1,5,older")

    alluvium.run(define(disk, latest("id")))

    assert (1, 9, "Oslo") in rows(disk)
    assert (1, 5, "older") not in rows(disk)


@pytest.mark.parametrize("step", [dedup, rule])
def test_a_row_under_a_deletion_vector_claims_no_key(alluvium, disk, step):
    fill(disk, (1, 0, "Oslo"), (2, 0, "Rome"), configuration={"delta.enableDeletionVectors": "true"})
    mark_first_row_deleted(disk)
    assert rows(disk) == Counter([(2, 0, "Rome")])
    deliver(disk, "a", "1,1,Bern", "2,1,Bern")

    alluvium.run(define(disk, step("id")))

    assert rows(disk) == Counter([(1, 1, "Bern"), (2, 0, "Rome")])


def test_a_row_that_spark_deleted_claims_no_key(alluvium, disk, shared):
    """These deletion vectors are in files of their own."""
    shutil.copytree(shared / "data/delta/dv-partitioned-with-checkpoint", disk.url("table"))
    kept = {key for (key,) in disk.rows(columns=["col1"])}
    assert set() < kept < set(range(50))
    disk.write("in/a.csv", "part,col1,col2\n" + "".join(f"{key % 10},{key},again\n" for key in range(50)))

    totals = alluvium.run(define(disk, dedup("col1")))

    assert disk.rows(columns=["col1"]) == Counter((key,) for key in range(50))
    assert totals["rows_duplicate"] == len(kept)


def assert_refused(alluvium, disk, definition, word):
    before = commits(disk), data_files(disk)

    result = alluvium.attempt(definition)

    assert result.returncode == 2, result.stderr
    assert word in result.stderr.replace(str(alluvium.folder), "")
    assert (commits(disk), data_files(disk)) == before


@pytest.mark.parametrize(
    "settings",
    [dedup("id", "serial"), rule("serial"), latest("serial"), latest("id", by="serial")],
    ids=["dedup", "rule", "latest", "latest by"],
)
def test_a_table_that_lacks_a_column_of_the_state_is_refused_and_the_column_named(alluvium, disk, settings):
    fill(disk, (1, 0, "Oslo"))
    disk.write("in/a.csv", "id,seq,city,serial\n1,1,Bern,7\n")

    assert_refused(alluvium, disk, define(disk, settings), "serial")


def test_a_table_without_rows_need_not_have_the_key(alluvium, disk):
    fill(disk)
    disk.write("in/a.csv", "id,seq,city,serial\n1,1,Bern,7\n2,1,Bern,7\n")

    alluvium.run(define(disk, dedup("serial")))

    assert disk.rows() == Counter([(1, 1, "Bern", 7)])


@pytest.mark.parametrize("mode", ["update", "complete"])
def test_an_aggregate_replaces_other_rows_only_in_a_rebuild(alluvium, disk, mode):
    disk.append(pyarrow.table({"city": ["Oslo", "Rome"], "n": [40, 2]}))
    deliver(disk, "a", "1,1,Oslo")
    definition = define(disk, count_by_city(mode))

    assert_refused(alluvium, disk, definition, "rebuild")

    summary(alluvium("rebuild", alluvium.save(definition), "--json"))
    deliver(disk, "b", "2,1,Oslo")
    alluvium.run(definition)
    assert disk.rows() == Counter([("Oslo", 2)])


@pytest.mark.parametrize("mode", ["update", "complete"])
def test_an_aggregate_may_start_in_a_table_that_was_emptied(alluvium, disk, mode):
    disk.append(pyarrow.table({"city": ["Oslo"], "n": [40]}))
    disk.table().delete()
    deliver(disk, "a", "1,1,Oslo")

    alluvium.run(define(disk, count_by_city(mode)))

    assert disk.rows() == Counter([("Oslo", 1)])
