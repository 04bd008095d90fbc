"""Parquet and ORC that pyarrow and DuckDB wrote, loaded by us and read back by delta-rs."""

import io
import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from pyarrow import orc, parquet

from product import stream, summary

SECOND = datetime(2024, 2, 29, 23, 59, 58, tzinfo=UTC)
MILLI, MICRO = SECOND.replace(microsecond=123000), SECOND.replace(microsecond=123456)
BEFORE_1970 = datetime(1931, 5, 6, 7, 8, 9, 250000, tzinfo=UTC)
POINT = pa.struct({"x": pa.int32(), "tags": pa.list_(pa.string())})

# A time with no zone is taken as UTC, so all times are given and expected in UTC.
COLUMNS = {
    "boolean": (pa.bool_(), [True, False]),
    "int8": (pa.int8(), [-128, 127]),
    "int16": (pa.int16(), [-(2**15), 2**15 - 1]),
    "int32": (pa.int32(), [-(2**31), 2**31 - 1]),
    "int64": (pa.int64(), [-(2**63), 2**63 - 1]),
    "uint8": (pa.uint8(), [0, 255]),
    "uint32": (pa.uint32(), [0, 2**32 - 1]),
    "uint64": (pa.uint64(), [0, 2**63 - 1]),
    "float": (pa.float32(), [1.5, float("inf")]),
    "double": (pa.float64(), [0.1, -1e308]),
    "string": (pa.string(), ["", " é\n😀 "]),
    "large_string": (pa.large_string(), ["a", ""]),
    "binary": (pa.binary(), [b"", b"\x00\xff"]),
    "fixed_binary": (pa.binary(2), [b"ab", b"\x00\xff"]),
    "decimal": (pa.decimal128(5, 2), [Decimal("-999.99"), Decimal("0.01")]),
    "wide_decimal": (pa.decimal128(38, 10), [Decimal("9" * 28 + "." + "9" * 10), Decimal("-1e-10")]),
    "date": (pa.date32(), [date(1900, 1, 1), date(9999, 12, 31)]),
    "seconds": (pa.timestamp("s", "UTC"), [SECOND]),
    "millis": (pa.timestamp("ms", "UTC"), [MILLI]),
    "micros": (pa.timestamp("us", "UTC"), [MICRO]),
    "nanos": (pa.timestamp("ns", "UTC"), [MICRO]),
    "before_1970": (pa.timestamp("us", "UTC"), [BEFORE_1970]),
    "whole_second_before_1970": (pa.timestamp("us", "UTC"), [BEFORE_1970.replace(microsecond=0)]),
    "end_of_time": (pa.timestamp("us", "UTC"), [datetime(9999, 12, 31, tzinfo=UTC)]),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), [MICRO]),
    "zoneless": (pa.timestamp("us"), [MICRO]),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"]),
    "only_nulls": (pa.string(), []),
    "list": (pa.list_(pa.int64()), [[], [1, None]]),
    "large_list": (pa.large_list(pa.list_(pa.string())), [[["a"], None, []]]),
    "fixed_list": (pa.list_(pa.float64(), 2), [[1.0, 2.0]]),
    "struct": (POINT, [{"x": 1, "tags": ["a"]}, {"x": None, "tags": None}]),
    "list_of_structs": (pa.list_(POINT), [[{"x": 1, "tags": []}, None]]),
    "nested_time": (pa.struct({"at": pa.list_(pa.timestamp("ms", "UTC"))}), [{"at": [MILLI]}]),
    "map": (pa.map_(pa.string(), pa.int64()), [[], [("a", 1), ("b", None)]]),
    "map_of_structs": (pa.map_(pa.int32(), POINT), [[(7, {"x": 1, "tags": ["a"]})]]),
}
NOT_IN_ORC = {"uint8", "uint32", "uint64", "dictionary", "before_1970"}
CASES = [("parquet", name) for name in COLUMNS] + [("orc", name) for name in COLUMNS if name not in NOT_IN_ORC]


def encoded(table, kind, **options):
    content = io.BytesIO()
    if kind == "json":
        return "".join(json.dumps(row) + "\n" for row in table.to_pylist())
    {"parquet": parquet, "orc": orc}[kind].write_table(table, content, **options)
    return content.getvalue()


def load(alluvium, disk, kind):
    alluvium.run(stream(disk.url("in"), disk.url("table"), format={kind: {}}))
    return sorted(disk.dicts(), key=lambda row: row["id"])


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_column_loads_cell_for_cell(alluvium, disk, kind, name):
    arrow_type, values = COLUMNS[name]
    cells = [None, *values, None]
    disk.write(f"in/a.{kind}", encoded(pa.table({"id": range(len(cells)), name: pa.array(cells, arrow_type)}), kind))

    assert [row[name] for row in load(alluvium, disk, kind)] == cells


@pytest.mark.parametrize(
    ("kind", "codec"),
    [("parquet", codec) for codec in ["none", "gzip", "brotli", "lz4", "zstd"]]
    + [("orc", codec) for codec in ["zlib", "snappy", "lz4", "zstd"]],
)
def test_each_codec_loads(alluvium, disk, kind, codec):
    table = pa.table({"id": range(20_000), "text": [f"row {number % 7}" for number in range(20_000)]})
    disk.write(f"in/a.{kind}", encoded(table, kind, compression=codec))

    assert load(alluvium, disk, kind) == table.to_pylist()


def test_an_unsigned_number_beyond_long_loads_as_a_decimal(alluvium, disk):
    disk.write("in/a.parquet", encoded(pa.table({"id": pa.array([1, 2**64 - 1], pa.uint64())}), "parquet"))

    assert sorted(row["id"] for row in load(alluvium, disk, "parquet")) == [1, 2**64 - 1]


def test_a_fraction_before_1970_in_arrows_orc_fails_the_file_and_is_not_misread(alluvium, disk):
    disk.write("in/a.orc", encoded(pa.table({"at": [BEFORE_1970]}), "orc"))

    totals = summary(alluvium.attempt(stream(disk.url("in"), disk.url("table"), format={"orc": {}})), status=3)

    assert (totals["files_failed"], totals["rows_written"]) == (1, 0)


def test_sparks_int96_timestamps_load(alluvium, disk):
    table = pa.table({"id": range(3), "at": [MICRO, BEFORE_1970, datetime(9999, 12, 31, tzinfo=UTC)]})
    disk.write("in/a.parquet", encoded(table, "parquet", use_deprecated_int96_timestamps=True, store_schema=False))

    assert load(alluvium, disk, "parquet") == table.to_pylist()


SPAN = "interval '1 month 2 days'"


def write_with_duckdb(disk, name, query):
    path = Path(disk.url(f"in/{name}"))
    path.parent.mkdir(exist_ok=True)
    duckdb.sql(query).write_parquet(str(path))


@pytest.mark.parametrize("value", [SPAN, f"[{SPAN}]", f"{{'length': {SPAN}}}"], ids=["plain", "list", "struct"])
@pytest.mark.parametrize("schema", [None, "id int, notice string"], ids=["inferred", "declared"])
def test_an_interval_column_fails_its_file_and_is_named(alluvium, disk, schema, value):
    write_with_duckdb(disk, "a.parquet", f"select 1 as id, {value} as notice")
    write_with_duckdb(disk, "b.parquet", "select 2 as id")

    result = alluvium.attempt(stream(disk.url("in"), disk.url("table"), format={"parquet": {}}, schema=schema))

    assert summary(result, status=3)["files_failed"] == 1
    assert "notice" in result.stderr
    assert disk.rows(columns=["id"]) == Counter([(2,)])


def test_a_file_with_an_interval_column_loads_if_the_schema_leaves_it_out(alluvium, disk):
    write_with_duckdb(disk, "a.parquet", f"select 1 as id, {SPAN} as notice, 'Oslo' as city")

    alluvium.run(stream(disk.url("in"), disk.url("table"), format={"parquet": {}}, schema="id int, city string"))

    assert disk.dicts() == [{"id": 1, "city": "Oslo"}]


@pytest.mark.parametrize("kind", ["parquet", "orc", "json"])
def test_a_struct_that_gained_a_field_has_null_there_in_older_rows(alluvium, disk, kind):
    old = {"id": 1, "place": {"city": "Oslo"}, "stops": [{"n": 1}]}
    new = {"id": 2, "place": {"floor": 3, "city": "Rome"}, "stops": [{"n": 2, "note": "x"}]}
    disk.write(f"in/a.{kind}", encoded(pa.Table.from_pylist([old]), kind))
    assert load(alluvium, disk, kind) == [old]

    disk.write(f"in/b.{kind}", encoded(pa.Table.from_pylist([new]), kind))

    widened = {"id": 1, "place": {"city": "Oslo", "floor": None}, "stops": [{"n": 1, "note": None}]}
    assert load(alluvium, disk, kind) == [widened, new]


def test_a_parquet_file_whose_first_page_is_damaged_adds_no_column(alluvium, disk):
    whole = encoded(pa.table({"id": [0.5], "extra": ["x"]}), "parquet")
    disk.write("in/damaged.parquet", whole[:4] + b"\xff" * 16 + whole[20:])
    disk.write("in/sound.parquet", encoded(pa.table({"id": [1]}), "parquet"))

    result = alluvium.attempt(stream(disk.url("in"), disk.url("table"), format={"parquet": {}}))

    assert summary(result, status=3)["files_failed"] == 1
    assert disk.types() == {"id": "long"}
