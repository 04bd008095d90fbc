"""A column widens with its values or by an edit, and other readers can open each version of its table."""

import io
import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyarrow import parquet

import spark_tables
from delta_log import actions, commits, live_files, names_in
from product import PROTOCOL_STEPS, stream, summary
from spark_tables import (
    UPSERT,
    actions_since,
    assert_verifies,
    commit_at,
    define,
    deliver,
    fields_in,
    query,
    schema_of,
    tuples,
)

table = spark_tables.table

DAY, MIDNIGHT, MORNING = date(2024, 3, 4), datetime(2024, 3, 4, tzinfo=UTC), datetime(2024, 3, 5, 8, 30, tzinfo=UTC)
TYPE_WIDENING = {"delta.enableTypeWidening": "true"}

# Each column has its value in the first file, in the second file, and the first one's as the table has it in the end.
FLAT = {
    "amount": (10, 12.5, 10.0),
    "big": (999_999_999_999_999, 0.5, 999_999_999_999_999.0),
    "at": (DAY, MORNING, MIDNIGHT),
    "count": (None, 7, None),
    "paid": (None, True, None),
    "due": (None, DAY, None),
    "note": (None, "late", None),
}
NESTED = FLAT | {
    "tags": ([], [1, 2], []),
    "sizes": ([1, None], [1.5], [1.0, None]),
    "shop": (None, {"floor": 1}, None),
    "order": (
        {"total": 3, "coupon": None, "items": [{"kg": 1, "packed": DAY, "marks": []}]},
        {"total": 3.5, "coupon": 5, "items": [{"kg": 0.25, "packed": MORNING, "marks": [True]}]},
        {"total": 3.0, "coupon": None, "items": [{"kg": 1.0, "packed": MIDNIGHT, "marks": []}]},
    ),
}
DRIFTS = {"csv": FLAT, "json": NESTED, "parquet": NESTED}


def drifting_rows(columns):
    return [{"id": key} | {name: values[at] for name, values in columns.items()} for at, key in enumerate([1, 2, 1])]


def as_json(row):
    return json.dumps(row, default=lambda moment: moment.isoformat())


def encoded(row, kind):
    if kind == "json":
        return as_json(row) + "\n"
    if kind == "csv":
        return ",".join(row) + "\n" + ",".join("" if value is None else str(value) for value in row.values()) + "\n"
    file = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist([row]), file)
    return file.getvalue()


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def type_of(store, column):
    return fields_in(schema_of(store))[column]["type"]


def inferring(store, **settings):
    return define(store, None, **settings)


def delete_source_files(store):
    for name in names_in(store, "in"):
        store.files.delete_file(store.url(f"in/{name}"))


def details(alluvium, definition):
    return [row["detail"] for row in query(alluvium, definition, "select detail from quarantine")]


def read_by_duckdb(version):
    """DuckDB's Delta extension is a download, so it reads the files that the version lists, as a plain reader would."""
    folder = Path(version.table_uri.removeprefix("file://"))
    paths = [str(folder / unquote(path)) for path in version.get_add_actions().column("path").to_pylist()]
    with duckdb.connect() as connection:
        connection.execute("set TimeZone = 'UTC'")
        files = [pa.table(connection.read_parquet(path)) for path in paths]
    assert len({file.schema for file in files}) == 1, "the files differ in their types"
    return [row for file in files for row in file.to_pylist()]


def read_by_spark(table, versions):
    # This makes Spark forget the table, which is too slow to do for each version.
    table.sql("select 1")
    frames = (table.spark.read.load(table.store.url("table"), "delta", versionAsOf=version) for version in versions)
    return [by_id(frame.toArrow().to_pylist()) for frame in frames]


def assert_readers_agree(table, *, with_duckdb=True):
    """Returns the rows of each version."""
    versions = read_by_spark(table, commits(table.store))
    for number, rows in enumerate(versions):
        version = DeltaTable(table.store.url("table"), version=number)
        assert by_id(version.to_pyarrow_table(engine="datafusion").to_pylist()) == rows, f"delta-rs, version {number}"
        assert not (with_duckdb and rows) or by_id(read_by_duckdb(version)) == rows, f"DuckDB, version {number}"
    return versions


def data_changes(store, version, kind):
    return Counter(action[kind]["dataChange"] for action in commit_at(store, version) if kind in action)


@pytest.mark.parametrize("kind", DRIFTS)
def test_files_that_drift_end_as_if_they_had_come_together(alluvium, disk, table, kind):
    first, second, widened = drifting_rows(DRIFTS[kind])
    definition = stream(disk.url("in"), disk.url("table"), format={kind: {}})
    disk.write(f"in/1.{kind}", encoded(first, kind))
    alluvium.run(definition)
    before = commits(disk)[-1]
    disk.write(f"in/2.{kind}", encoded(second, kind))

    totals = alluvium.run(definition)

    assert totals["rows_quarantined"] == 0, details(alluvium, definition)
    assert commits(disk)[-1] == before + 1
    assert data_changes(disk, before + 1, "remove") == {False: 1}
    assert data_changes(disk, before + 1, "add") == {False: 1, True: 1}
    assert assert_readers_agree(table)[before:] == [[first], [widened, second]]
    assert_verifies(alluvium, definition)
    alluvium.run(stream(disk.url("in"), disk.url("together"), format={kind: {}}))
    assert disk.table("together").schema() == disk.table().schema()
    assert by_id(disk.dicts("together")) == [widened, second]


def test_json_from_kafka_widens(alluvium, disk, broker):
    first, second, widened = drifting_rows(NESTED)
    topic = broker.create_topic("orders")
    definition = broker.stream(topic, disk.url("table"))

    for row in [first, second]:
        broker.produce(topic, [(None, json.loads(as_json(row)))])
        assert alluvium.run(definition)["rows_written"] == 1

    assert by_id(disk.dicts()) == [widened, second]
    assert_verifies(alluvium, definition)


def test_a_column_widens_step_by_step_within_one_run(alluvium, store):
    values = [(None, None), (10, DAY), (12.5, MORNING.isoformat()), (30, DAY)]
    for key, row in enumerate(values):
        deliver(store, "id, amount, at", (key, *row))

    alluvium.run(inferring(store))

    assert store.rows() == Counter([(0, None, None), (1, 10, MIDNIGHT), (2, 12.5, MORNING), (3, 30, MIDNIGHT)])
    assert_verifies(alluvium, inferring(store))


# Each case has the options of CSV, the two values, the type that stays, and a word of the reason.
KEPT = {
    "a typo": ({}, "10", "1O", "long", "schema_hints"),
    "16 digits": ({}, "9007199254740993", "0.5", "long", "cannot widen"),
    "time_zone": ({"time_zone": "Europe/Oslo"}, "2024-03-04", "2024-03-05 08:30:00", "date", "time_zone"),
}


@pytest.mark.parametrize(("options", "first", "second", "kind", "reason"), KEPT.values(), ids=KEPT)
def test_a_value_is_quarantined_if_a_wider_type_would_harm_the_others(
    alluvium, disk, options, first, second, kind, reason
):
    definition = stream(disk.url("in"), disk.url("table"), format={"csv": options})
    disk.write("in/1.csv", f"id,value,other\n1,{first},1\n")
    alluvium.run(definition)
    disk.write("in/2.csv", f"id,value,other\n2,{second},2\n3,{first},3.5\n")

    alluvium.run(definition)

    assert disk.types() == {"id": "long", "value": kind, "other": "double"}
    assert [(row["id"], str(row["value"])) for row in by_id(disk.dicts())] == [(1, first), (3, first)]
    (detail,) = details(alluvium, definition)
    assert reason in detail
    assert_verifies(alluvium, definition)


def test_the_reason_against_widening_is_whole_even_if_a_path_has_a_full_stop(alluvium, disk):
    definition = stream(disk.url("in"), disk.url("No. 1"))
    disk.write("in/1.csv", "id,value\n1,9007199254740993\n")
    alluvium.run(definition)
    disk.write("in/2.csv", "id,value\n2,0.5\n")

    alluvium.run(definition)

    (detail,) = details(alluvium, definition)
    assert "No. 1 cannot have `value` as double" in detail
    assert "rebuild" not in detail


@pytest.mark.parametrize("command", ["run", "replay"])
def test_a_hint_rewrites_the_table_without_the_source_and_lets_the_waiting_rows_in(alluvium, disk, table, command):
    deliver(disk, "id, zip", (1, 10001))
    deliver(disk, "id, zip", (2, "SW1A"), (3, 99950))
    alluvium.run(inferring(disk))
    delete_source_files(disk)
    hinted, before = inferring(disk, schema_hints="zip string"), commits(disk)[-1]

    summary(alluvium(command, alluvium.save(hinted), "--json"))

    assert len(actions_since(disk, "metaData", before + 1)) == 1
    assert any("metaData" in action for action in commit_at(disk, before + 1))
    assert data_changes(disk, before + 1, "remove") == {False: 2}
    assert disk.types() == {"id": "long", "zip": "string"}
    summary(alluvium("replay", alluvium.save(hinted), "--json"))
    assert [row["zip"] for row in assert_readers_agree(table)[-1]] == ["10001", "SW1A", "99950"]
    assert details(alluvium, hinted) == []
    assert_verifies(alluvium, hinted)


NARROW = "id int, price decimal(5,2), weight float, shop struct<floor: short, bins: array<int>>"
WIDE = "id long, price decimal(12,4), weight double, shop struct<floor: int, bins: array<long>>"
GOODS = "id, price, weight, shop"
SMALL = {"id": 1, "price": Decimal("999.99"), "weight": 0.5, "shop": {"floor": 2, "bins": [3]}}
LARGE = {"id": 2**40, "price": Decimal("12345678.1234"), "weight": 1e300, "shop": {"floor": 2**20, "bins": [2**40]}}


def edit_narrow_to_wide(alluvium, store, **sink):
    """Returns the version that the edit made, after which a row that needs the wide types is loaded."""
    deliver(store, GOODS, SMALL.values())
    alluvium.run(define(store, NARROW, sink=sink))
    delete_source_files(store)
    version = commits(store)[-1] + 1
    for _ in range(2):
        alluvium.run(define(store, WIDE, sink=sink))
        assert commits(store)[-1] == version
    store.write("in/test/large.json", json.dumps(LARGE, default=str) + "\n")
    alluvium.run(define(store, WIDE, sink=sink))
    assert_verifies(alluvium, define(store, WIDE, sink=sink))
    return version


def test_an_edit_of_the_schema_rewrites_the_files_in_one_commit_that_changes_no_data(alluvium, disk, table):
    version = edit_narrow_to_wide(alluvium, disk)

    assert data_changes(disk, version, "add") == data_changes(disk, version, "remove") == {False: 1}
    assert not actions_since(disk, "protocol", version)
    assert assert_readers_agree(table)[version - 1 :] == [[SMALL], [SMALL], [SMALL, LARGE]]


def test_with_type_widening_an_edit_changes_only_the_metadata(alluvium, disk, table):
    version = edit_narrow_to_wide(alluvium, disk, properties=TYPE_WIDENING)

    assert not data_changes(disk, version, "add") + data_changes(disk, version, "remove")
    changes = {name: field["metadata"].get("delta.typeChanges") for name, field in fields_in(schema_of(disk)).items()}
    assert changes == {
        "id": [{"fromType": "integer", "toType": "long"}],
        "price": [{"fromType": "decimal(5,2)", "toType": "decimal(12,4)"}],
        "weight": [{"fromType": "float", "toType": "double"}],
        "shop": None,
        "shop.floor": [{"fromType": "short", "toType": "integer"}],
        "shop.bins": [{"fromType": "integer", "toType": "long", "fieldPath": "element"}],
    }
    assert read_by_spark(table, commits(disk)) == [[], [SMALL], [SMALL], [SMALL, LARGE]]


def test_with_type_widening_a_change_that_the_protocol_lacks_is_a_rewrite(alluvium, disk, table):
    """Spark refuses a table whose `delta.typeChanges` holds long to double, or anything to string."""
    sink = {"properties": TYPE_WIDENING}
    deliver(disk, "id, amount, zip", (1, 10, 501))
    alluvium.run(inferring(disk, sink=sink, schema_hints="zip int"))
    alluvium.run(inferring(disk, sink=sink, schema_hints="zip long"))
    deliver(disk, "id, amount, zip", (2, 12.5, 502))
    alluvium.run(inferring(disk, sink=sink, schema_hints="zip long"))
    definition = inferring(disk, sink=sink, schema_hints="zip string")

    alluvium.run(definition)

    assert [remove["dataChange"] for remove in actions(disk, "remove")] == [False] * 3
    assert [[tuple(row.values()) for row in rows] for rows in read_by_spark(table, commits(disk)[1:])] == [
        [(1, 10, 501)],
        [(1, 10, 501)],
        [(1, 10, 501), (2, 12.5, 502)],
        [(1, 10, "501"), (2, 12.5, "502")],
    ]
    assert_verifies(alluvium, definition)


def test_a_narrowing_edit_is_refused(alluvium, disk):
    deliver(disk, "id, amount", (1, 12.5))
    alluvium.run(inferring(disk))
    before = commits(disk)

    result = alluvium.attempt(inferring(disk, schema_hints="amount long"))

    assert result.returncode == 2, result.stderr
    assert "`amount`" in result.stderr
    assert commits(disk) == before


def test_a_partitioned_table_widens_in_every_partition_and_in_its_partition_column(alluvium, disk, table):
    sink, cities = {"partition_by": ["city", "floor"]}, ["São Paulo", "a+b/c=d 12:00 100%", None]
    deliver(disk, "id, amount, city, floor", *((key, 10, city, key) for key, city in enumerate(cities)))
    deliver(disk, "id, amount, city, floor", (3, 12.5, cities[0], 0))
    alluvium.run(inferring(disk, sink=sink))
    definition = inferring(disk, sink=sink, schema_hints="floor string")

    alluvium.run(definition)

    assert [tuple(row.values()) for row in assert_readers_agree(table, with_duckdb=False)[-1]] == [
        *((key, 10, city, str(key)) for key, city in enumerate(cities)),
        (3, 12.5, cities[0], "0"),
    ]
    assert_verifies(alluvium, definition)


def test_a_column_widens_under_column_mapping_and_keeps_its_id(alluvium, disk, table):
    deliver(disk, "id, amount, shop", (1, 10, {"kg": 1, "code": None}))
    alluvium.run(inferring(disk))
    table.sql("alter table $table set tblproperties ('delta.columnMapping.mode' = 'name')")
    deliver(disk, "id, amount, shop, added", (2, 20, None, 2))
    alluvium.run(inferring(disk))
    before = {name: field["metadata"] for name, field in fields_in(schema_of(disk)).items()}
    deliver(disk, "id, amount, shop, added", (3, 12.5, {"kg": 0.5, "code": 7}, 2.5))

    alluvium.run(inferring(disk))

    assert {name: field["metadata"] for name, field in fields_in(schema_of(disk)).items()} == before
    assert [tuple(row.values()) for row in assert_readers_agree(table, with_duckdb=False)[-1]] == [
        (1, 10, {"kg": 1, "code": None}, None),
        (2, 20, None, 2),
        (3, 12.5, {"kg": 0.5, "code": 7}, 2.5),
    ]
    assert_verifies(alluvium, inferring(disk))


def test_an_upsert_that_widens_keeps_marked_rows_deleted_and_feeds_only_its_changes(alluvium, disk, table):
    properties = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    definition, columns = (
        inferring(disk, sink={"properties": properties, "compact": False}, **UPSERT),
        "id, version, kg",
    )
    deliver(disk, columns, *((key, 1, 10) for key in range(20)))
    deliver(disk, columns, (0, 2, 20))
    alluvium.run(definition)
    assert any(add.get("deletionVector") for add in actions(disk, "add"))
    version = commits(disk)[-1] + 1
    deliver(disk, columns, (1, 2, 12.5), (20, 1, 0.5))
    deliver(disk, columns, (2, 2, 30), (0, 1, 99))

    alluvium.run(definition)

    last = assert_readers_agree(table, with_duckdb=False)[-1]
    assert [row["kg"] for row in last] == [20, 12.5, 30, *[10] * 17, 0.5]
    assert Counter(
        tuples(table.sql(f"select _change_type, id, kg from table_changes('$table', {version})"))
    ) == Counter(
        [
            ("insert", 20, 0.5),
            *(("update_preimage", key, 10) for key in (1, 2)),
            ("update_postimage", 1, 12.5),
            ("update_postimage", 2, 30),
        ]
    )
    assert_verifies(alluvium, definition)


def test_the_change_feed_of_an_append_that_widens_has_only_the_new_rows(alluvium, disk, table):
    definition = inferring(disk, sink={"properties": {"delta.enableChangeDataFeed": "true"}})
    deliver(disk, "id, amount", (1, 10))
    deliver(disk, "id, amount", (2, 12.5))

    alluvium.run(definition)

    feed = table.sql(f"select _change_type, id, amount from table_changes('$table', {commits(disk)[-1]})")
    assert tuples(feed) == [("insert", 2, 12.5)]
    assert_verifies(alluvium, definition)


def test_a_column_widens_after_spark_has_compacted_the_table(alluvium, disk, table):
    deliver(disk, "id, amount, at", (1, 10, DAY))
    deliver(disk, "id, amount, at", (2, 20, None))
    alluvium.run(inferring(disk))
    table.sql("optimize $table")
    assert len(live_files(disk)) == 1
    deliver(disk, "id, amount, at", (3, 12.5, MORNING.isoformat()))

    alluvium.run(inferring(disk))

    assert table.rows() == [(1, 10, MIDNIGHT), (2, 20, None), (3, 12.5, MORNING)]
    assert_verifies(alluvium, inferring(disk))


def test_no_column_widens_by_itself_once_another_writer_has_appended(alluvium, disk, table):
    deliver(disk, "id, amount", (1, 10))
    alluvium.run(inferring(disk))
    table.sql("insert into $table values (2, 20)")
    deliver(disk, "id, amount", (3, 12.5), (4, 40))

    alluvium.run(inferring(disk))

    assert type_of(disk, "amount") == "long"
    assert table.rows() == [(1, 10), (2, 20), (4, 40)]
    (detail,) = details(alluvium, inferring(disk))
    assert "others write" in detail
    assert spark_tables.surplus(alluvium, inferring(disk)) == 1


def test_a_column_whose_type_spark_gave_does_not_widen_by_itself(alluvium, disk, table):
    table.create("id long, amount long, note string")
    deliver(disk, "id, amount, note", (1, 10, None))
    deliver(disk, "id, amount, note", (2, 12.5, None), (3, 30, 7))

    alluvium.run(inferring(disk))

    assert disk.types() == {"id": "long", "amount": "long", "note": "string"}
    assert table.rows() == [(1, 10, None), (3, 30, "7")]
    (detail,) = details(alluvium, inferring(disk))
    assert "schema_hints" in detail
    assert_verifies(alluvium, inferring(disk))


def test_a_key_does_not_widen_past_its_state(alluvium, disk):
    steps = [{"dedup": {"keys": ["id"]}}]
    definition = inferring(disk, steps=steps)
    deliver(disk, "id, amount", (1, 10))
    deliver(disk, "id, amount", (1.5, 15), (1, 11), (2, 12.5))

    totals = alluvium.run(definition)

    assert disk.types() == {"id": "long", "amount": "double"}
    assert disk.rows() == Counter([(1, 10), (2, 12.5)])
    assert totals["rows_duplicate"] == 1
    (detail,) = details(alluvium, definition)
    assert "cannot widen" in detail
    assert "(id long)" in detail
    assert_verifies(alluvium, definition)
    refused = alluvium.attempt(inferring(disk, steps=steps, schema_hints="id string"))
    assert refused.returncode == 2, refused.stderr
    assert "(id long)" in refused.stderr


def test_a_key_widens_from_int_to_long_and_keeps_its_state(alluvium, disk):
    deliver(disk, "id, version, kg", (1, 5, 10), (2, 5, 20))
    alluvium.run(define(disk, "id int, version int, kg int", **UPSERT))
    definition = define(disk, "id long, version long, kg int", **UPSERT)
    deliver(disk, "id, version, kg", (1, 4, 11), (2, 2**40, 21), (2**40, 1, 30))

    alluvium.run(definition)

    assert disk.rows() == Counter([(1, 5, 10), (2, 2**40, 21), (2**40, 1, 30)])
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("mode", [{}, UPSERT], ids=["append", "upsert"])
def test_a_kill_at_each_step_of_a_batch_that_widens_loads_each_row_once(alluvium, store, mode):
    """Batch n widens column n, and the run that the next kill ends has first to finish that batch."""
    definition, count = inferring(store, **mode), len(PROTOCOL_STEPS)
    columns = "id, version, " + ", ".join(f"c{at}" for at in range(count))
    rows = [(key, 1, *(0.5 if at == key - 1 else 1 for at in range(count))) for key in range(count + 1)]
    deliver(store, columns, rows[0])
    for batch, step in enumerate(PROTOCOL_STEPS, start=1):
        deliver(store, columns, rows[batch], ("typo", *rows[0][1:]))
        alluvium.crash(definition, step, batch)
        assert store.rows() in (Counter(rows[:batch]), Counter(rows[: batch + 1]))

    alluvium.run(definition)

    assert store.rows() == Counter(rows)
    assert list(store.types().values()) == ["long"] * 2 + ["double"] * count
    assert len(details(alluvium, definition)) == count
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("step", PROTOCOL_STEPS)
def test_a_kill_at_each_step_of_an_edit_rewrites_the_table_once(alluvium, disk, step):
    deliver(disk, "id, zip", (1, 10001))
    deliver(disk, "id, zip", (2, "SW1A"), (3, 99950))
    alluvium.run(inferring(disk))
    delete_source_files(disk)
    hinted = inferring(disk, schema_hints="zip string")
    alluvium.crash(hinted, step, 2)

    summary(alluvium("replay", alluvium.save(hinted), "--json"))

    assert disk.rows() == Counter([(1, "10001"), (2, "SW1A"), (3, "99950")])
    assert len(actions(disk, "remove")) == 2
    assert_verifies(alluvium, hinted)
