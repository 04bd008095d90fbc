"""Tables from the Delta projects' own test suites take our rows, and Spark reads those with the old ones."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pyarrow import parquet

import spark_tables
from delta_log import actions, commit
from spark_tables import assert_verifies, define, deliver, fields_in, query, schema_of, tuples

table = spark_tables.table

MOMENT = datetime(2030, 1, 2, 3, 4, 5, 678901)
WIDENED = {
    "byte_long": ("long", 1000),
    "int_long": ("long", 2**40),
    "float_double": ("double", 0.1),
    "byte_double": ("double", 0.2),
    "short_double": ("double", 0.3),
    "int_double": ("double", 0.4),
    "decimal_decimal_same_scale": ("decimal(20,2)", Decimal("123456789012345678.91")),
    "decimal_decimal_greater_scale": ("decimal(20,5)", Decimal("123456789012345.67891")),
    "byte_decimal": ("decimal(4,1)", Decimal("999.9")),
    "short_decimal": ("decimal(6,1)", Decimal("99999.9")),
    "int_decimal": ("decimal(11,1)", Decimal("9999999999.9")),
    "long_decimal": ("decimal(21,1)", Decimal("99999999999999999999.9")),
    "date_timestamp_ntz": ("timestamp_ntz", MOMENT),
}
WIDE_ROW = tuple(value for _, value in WIDENED.values())


@dataclass
class Case:
    """The first column is the key of an upsert, and the second says which row is newest."""

    types: dict
    appended: tuple
    # This row replaces one that the table came with. A table without a usable key has none.
    upserted: tuple | None = None


CASES = {
    "basic-with-vacuum-protocol-check-feature": Case({"id": "int", "str": "string"}, (1000, "ours"), (7, "z")),
    "cdc_ict_table": Case({"name": "string", "age": "int", "birthyear": "int"}, ("Ada", 30, 2000), ("Kate", 38, 1995)),
    "cdf-table-with-cdc-and-dvs": Case({"id": "int", "comment": "string"}, (1000, "ours"), (1, "z")),
    # Its only unique column is an identity, which a stream may not give.
    "checkpoint-v2-table": Case({"name": "string", "created_at": "timestamp"}, ("ours", MOMENT.replace(tzinfo=UTC))),
    "data-reader-timestamp_ntz-id-mode": Case(
        {"id": "int", "tsNtz": "timestamp_ntz", "tsNtzPartition": "timestamp_ntz"},
        (1000, MOMENT, MOMENT),
        (3, MOMENT, None),
    ),
    "dv-partitioned-with-checkpoint": Case(
        {"col1": "int", "col2": "string", "part": "int"}, (1000, "ours", 0), (38, "z", 8)
    ),
    "partitioned_with_materialize_feature": Case(
        {"number": "long", "a_float": "double", "letter": "string"}, (1000, 0.5, None), (1, 9.5, "a")
    ),
    "table_with_column_mapping": Case(
        {"Super Name": "string", "Company Very Short": "string"}, ("Ada Lovelace", "BMS"), ("Anthony Johnson", "Z Z")
    ),
    "table_with_partitioning_mapping": Case({"newid": "int", "description": "string"}, (1000, "ours"), (1, "z")),
}
TYPE_WIDENING = Case({name: kind for name, (kind, _) in WIDENED.items()}, WIDE_ROW, (1, *WIDE_ROW[1:]))


def copy_table(shared, name, store):
    """Hadoop's hidden checksums are left out, because those of cdc_ict_table are wrong and Spark would check them."""
    folder = shared / "data/delta" / name
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file():
            store.write(f"table/{path.relative_to(folder)}", path.read_bytes())


def read(table, case):
    return tuples(table.sql(f"select {', '.join(f'`{column}`' for column in case.types)} from $table"))


def load(alluvium, store, case, rows):
    """Appends and upserts the case's rows. `rows` are those that the table has, and the result is what it should."""
    key, by, *_ = case.types
    schema = ", ".join(f"`{column}` {kind}" for column, kind in case.types.items())
    rows = [*rows, case.appended]

    def run(row, name, **settings):
        definition = define(store, schema, name, **settings)
        deliver(store, ", ".join(case.types), row, to=name)
        alluvium.run(definition)
        assert_verifies(alluvium, definition)
        found = query(alluvium, definition, f'select "{key}" from output')
        assert Counter(row[key] for row in found) == Counter(row[0] for row in rows)

    run(case.appended, "append")
    if case.upserted:
        run(
            case.upserted,
            "upsert",
            steps=[{"dedup": {"keys": [key], "keep": "latest", "by": by}}],
            output_mode="update",
        )
        rows = [case.upserted if row[0] == case.upserted[0] else row for row in rows]
    return rows


def test_every_public_table_has_a_case(shared):
    assert {folder.name for folder in (shared / "data/delta").iterdir()} == {*CASES, "type-widening"}


@pytest.mark.parametrize("name", CASES)
def test_spark_reads_the_old_rows_of_a_public_table_and_ours(alluvium, disk, table, shared, name):
    copy_table(shared, name, disk)

    expected = load(alluvium, disk, CASES[name], read(table, CASES[name]))

    assert Counter(read(table, CASES[name])) == Counter(expected)


def test_a_table_that_was_widened_further_than_spark_now_allows_takes_our_rows(alluvium, disk, table, shared):
    """Spark refuses a table in which a byte or a short became a decimal with fewer than ten whole digits.

    The upsert replaces the only narrow row, so the test can then drop the record of those two changes for Spark.
    """
    copy_table(shared, "type-widening", disk)
    files = (parquet.read_table(disk.url(f"table/{add['path']}")) for add in actions(disk, "add"))
    old_rows = [tuple(row.values()) for file in files for row in file.to_pylist()]

    expected = load(alluvium, disk, TYPE_WIDENING, old_rows)

    schema = schema_of(disk)
    for name in ["byte_decimal", "short_decimal"]:
        del fields_in(schema)[name]["metadata"]["delta.typeChanges"]
    commit(disk, {"metaData": actions(disk, "metaData")[-1] | {"schemaString": json.dumps(schema)}})
    assert Counter(read(table, TYPE_WIDENING)) == Counter(expected)
