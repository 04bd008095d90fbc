"""Under column mapping, files and the log use physical names and ids, whatever Spark has renamed or dropped."""

import json
from urllib.parse import unquote

import pyarrow
import pytest
from pyarrow import parquet

import spark_tables
from delta_log import actions, commits
from spark_tables import (
    UPSERT,
    actions_since,
    assert_verifies,
    define,
    deliver,
    fields_in,
    keep_only_our_checkpoint,
    physical_name,
    query,
    schema_of,
    was_compacted,
)

table = spark_tables.table

COLUMNS = "id, version, full name, address, items, region"
SCHEMA = (
    "id long, version int, `full name` string, address struct<town: string, zip: int>, "
    "items array<struct<sku: string, count: int>>, region string"
)


@pytest.fixture(params=["name", "id"])
def mapped(request, table):
    """Spark wrote rows 1 and 2 in one file. It then renamed three fields, and dropped the one with the highest id."""
    table.create(
        "id long, version int, name string, address struct<city: string, zip: int>, "
        "items array<struct<sku: string, count: int>>, area string, secret string",
        "insert into $table select id, 1, 'Ada', ('Oslo', 150), array(('pen', 2)), 'far north', 'x' from range(1, 3)",
        "alter table $table rename column name to `full name`",
        "alter table $table rename column address.city to town",
        "alter table $table rename column area to region",
        "alter table $table drop column secret",
        properties={"delta.columnMapping.mode": request.param},
        layout="partitioned by (area)",
    )
    return table


def row(key, version=1, name="Ada", town="Oslo", region="far north"):
    return (key, version, name, {"town": town, "zip": 150}, [{"sku": "pen", "count": 2}], region)


def column_id(field):
    return field["metadata"]["delta.columnMapping.id"]


def max_column_id(store):
    return int(actions(store, "metaData")[-1]["configuration"]["delta.columnMapping.maxColumnId"])


def stored_ids(fields):
    """Maps the name of each field in a Parquet file, at any depth, to its id."""
    found = {}
    for field in fields:
        found[field.name] = int((field.metadata or {}).get(b"PARQUET:field_id", -1))
        inner = field.type.value_type if pyarrow.types.is_list(field.type) else field.type
        found |= stored_ids(inner) if pyarrow.types.is_struct(inner) else {}
    return found


def test_spark_reads_and_writes_a_mapped_table_that_we_upserted_and_compacted(alluvium, disk, mapped):
    sparks_last, definition = commits(disk)[-1], define(disk, SCHEMA, **UPSERT)
    changed = [row(1, 2, "Bo", "Lima", "south"), (3, 1, None, None, None, None)]
    added = [row(key) for key in range(10, 20)]
    deliver(disk, COLUMNS, *changed)
    for new in added:
        deliver(disk, COLUMNS, new)

    alluvium.run(definition)

    assert_verifies(alluvium, definition)
    assert was_compacted(disk)
    sql = """select id, "full name" as name, address.town as town from output where region = 'south'"""
    assert query(alluvium, definition, sql) == [{"id": 1, "name": "Bo", "town": "Lima"}]
    keep_only_our_checkpoint(disk, after=sparks_last)
    mapped.sql("insert into $table values (99, 1, 'Ada', ('Oslo', 150), array(('pen', 2)), 'far north')")
    assert mapped.rows() == [changed[0], row(2), changed[1], *added, row(99)]


def test_files_statistics_and_partitions_use_physical_names_and_ids(alluvium, disk, mapped):
    sparks_last, fields = commits(disk)[-1], fields_in(schema_of(disk))
    physical = {name: physical_name(field) for name, field in fields.items()}
    deliver(disk, COLUMNS, row(3, name="Bo", town="Lima", region="south"))

    alluvium.run(define(disk, SCHEMA))

    (add,) = actions_since(disk, "add", sparks_last + 1)
    assert add["partitionValues"] == {physical["region"]: "south"}
    lowest = json.loads(add["stats"])["minValues"]
    assert (lowest[physical["id"]], lowest[physical["full name"]]) == (3, "Bo")
    assert set(lowest) <= set(physical.values())
    ids = {physical[name]: column_id(field) for name, field in fields.items() if name != "region"}
    assert stored_ids(parquet.read_schema(disk.url(f"table/{unquote(add['path'])}"))) == ids
    assert fields_in(schema_of(disk)) == fields


def test_a_new_field_gets_a_physical_name_and_an_id_that_were_never_used(alluvium, disk, mapped):
    """`secret` was dropped and `name` was renamed, so neither may show the values that it once had."""
    used_names = {
        physical_name(f) for f in fields_in(json.loads(actions(disk, "metaData")[0]["schemaString"])).values()
    }
    before, highest = fields_in(schema_of(disk)), max_column_id(disk)
    schema = SCHEMA.replace("zip: int", "zip: int, floor: int").replace("count: int", "count: int, colour: string")
    definition = define(disk, f"{schema}, secret string, name string, size struct<width: int>")
    address, items = {"town": "Lima", "zip": 1, "floor": 4}, [{"sku": "ink", "count": 1, "colour": "red"}]
    deliver(disk, f"{COLUMNS}, secret, name, size", (3, 1, "Bo", address, items, "south", "y", "B", {"width": 9}))

    alluvium.run(definition)

    after = fields_in(schema_of(disk))
    new = {name: field for name, field in after.items() if name not in before}
    assert set(new) == {"address.floor", "items.colour", "secret", "name", "size", "size.width"}
    assert all(after[name]["metadata"] == field["metadata"] for name, field in before.items())
    assert len({field["metadata"]["delta.columnMapping.physicalName"] for field in new.values()} - used_names) == 6
    ids = {column_id(field) for field in new.values()}
    assert len(ids) == 6
    assert highest < min(ids) <= max(ids) <= max_column_id(disk)
    assert_verifies(alluvium, definition)
    assert mapped.rows("id, `full name`, address.floor, items.colour, secret, name, size.width") == [
        (1, "Ada", None, [None], None, None, None),
        (2, "Ada", None, [None], None, None, None),
        (3, "Bo", 4, ["red"], "y", "B", 9),
    ]
