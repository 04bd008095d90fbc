"""Tables that Python's deltalake made, or changes between our runs."""

from collections import Counter

import pyarrow
import pytest

from product import stream

SCHEMA = pyarrow.schema([("id", pyarrow.int32()), ("city", pyarrow.string())])


def table_of(*rows, schema=SCHEMA):
    return pyarrow.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def test_an_existing_table_keeps_its_rows_types_and_partitions(alluvium, store):
    store.append(table_of((1, "Oslo")), partition_by=["city"])
    store.write("in/a.csv", "city,id\nOslo,2\nNew York,3\n")

    alluvium.run(stream(store.url("in"), store.url("table")))

    assert store.rows() == Counter([(1, "Oslo"), (2, "Oslo"), (3, "New York")])
    assert store.types() == {"id": "integer", "city": "string"}
    assert sorted(partition["city"] for partition in store.table().partitions()) == ["New York", "Oslo"]


def test_a_null_never_enters_a_not_null_column(alluvium, disk):
    disk.append(table_of((1, "Oslo"), schema=SCHEMA.set(0, SCHEMA.field("id").with_nullable(False))))
    disk.write("in/a.csv", "id,city\n2,Rome\n,Bern\n")

    alluvium.run(stream(disk.url("in"), disk.url("table"), quarantine=disk.url("bad")))

    assert disk.rows() == Counter([(1, "Oslo"), (2, "Rome")])
    assert disk.rows("bad", ["line", "record"]) == Counter([(3, ",Bern")])
    assert not disk.table().schema().fields[0].nullable


def test_a_constraint_that_delta_rs_added_is_upheld(alluvium, disk):
    disk.append(table_of((1, "Oslo")))
    disk.table().alter.add_constraint({"id_is_positive": "id > 0"})
    disk.write("in/a.csv", "id,city\n-2,Rome\n3,Bern\n")

    assert alluvium.run(stream(disk.url("in"), disk.url("table")))["rows_quarantined"] == 1

    assert disk.rows() == Counter([(1, "Oslo"), (3, "Bern")])


@pytest.mark.parametrize("partition_by", [[], ["city"]], ids=["flat", "partitioned"])
def test_appends_deletes_compaction_and_vacuum_between_runs_lose_nothing(alluvium, store, partition_by):
    sink = {"partition_by": partition_by}
    definition = stream(store.url("in"), store.url("table"), schema="id int, city string", sink=sink)

    def load(number):
        store.write(f"in/{number}.csv", f"id,city\n{number},New York\n")
        assert alluvium.run(definition)["rows_written"] == 1

    load(1)
    store.append(table_of((100, "New York")))
    load(2)
    assert store.table().delete("id = 1")["num_deleted_rows"] == 1
    load(3)
    assert store.table().optimize.compact()["numFilesRemoved"] == 3
    store.table().create_checkpoint()
    store.table().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
    load(4)

    assert store.rows() == Counter((number, "New York") for number in (2, 3, 4, 100))


def test_an_upsert_finds_its_rows_after_another_program_compacted_them(alluvium, store):
    steps = [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}]
    definition = stream(
        store.url("in"), store.url("table"), files={"max_files_per_trigger": 1}, steps=steps, output_mode="update"
    )
    store.write("in/1.csv", "id,version\n1,1\n")
    store.write("in/2.csv", "id,version\n2,1\n")
    alluvium.run(definition)
    store.table().optimize.compact()
    store.write("in/3.csv", "id,version\n1,2\n")

    alluvium.run(definition)

    assert store.rows() == Counter([(1, 2), (2, 1)])
