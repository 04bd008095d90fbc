"""Dates and times far from ours keep their values, in a source file and in a table's file that is rewritten."""

import io
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time

import pyarrow
import pytest
from deltalake import Schema
from pyarrow import parquet

from delta_log import actions, create_table
from product import stream, summary

# Spark's legacy calendar is Julian until October 1582. It is two days off in year 1, and ten from March 1500.
DAYS = ["0001-01-01", "1000-03-01", "1500-02-28", "1500-03-01", "1582-10-04", "1582-10-15", "1850-06-01", "9999-12-31"]
NAME = "part-0000{}-fb8faaf0-d4e9-4d96-b5a5-b6f2364f77c6-c000.snappy.parquet"
UPSERT = {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"}


def row(key, day):
    at = datetime.combine(day, time(12, 34, 56, 789_000), UTC)
    return {"id": key, "version": 0, "day": day, "at": at, "nested": {"days": [day], "at": at}}


ROWS = [row(key, date.fromisoformat(day)) for key, day in enumerate(["2024-02-29", *DAYS])]
TABLE = pyarrow.Table.from_pylist(ROWS)
UPDATED = [{"id": 0, "version": 1, "day": None, "at": None, "nested": None}, *ROWS[1:]]


def read(disk):
    return as_text(disk.table().to_pyarrow_table(engine="datafusion").sort_by("id"))


def as_text(table):
    """A shifted date may lie outside the years that Python has."""
    flat, text = table.flatten(), pyarrow.string()
    types = {name: pyarrow.list_(text) if name == "nested.days" else text for name in flat.column_names}
    return flat.cast(pyarrow.schema(types)).to_pylist()


def expected(rows):
    return as_text(pyarrow.Table.from_pylist(rows, TABLE.schema))


def make_table(disk, *contents):
    files = {NAME.format(number): content for number, content in enumerate(contents)}
    for name, content in files.items():
        disk.write(f"table/{name}", content)
    create_table(disk, Schema.from_arrow(TABLE.schema).to_json(), {name: {} for name in files})


def upsert_the_first_row(alluvium, disk):
    disk.write("in/a.json", json.dumps(UPDATED[0]) + "\n")
    schema = "id long, version long, day date, at timestamp, nested struct<days: array<date>, at: timestamp>"
    return alluvium.attempt(stream(disk.url("in"), disk.url("table"), format={"json": {}}, schema=schema, **UPSERT))


def load_as_a_source(alluvium, disk, content):
    disk.write("in/a.parquet", content)
    return alluvium.attempt(stream(disk.url("in"), disk.url("table"), format={"parquet": {}}))


def with_int96(table):
    content = io.BytesIO()
    parquet.write_table(table, content, use_deprecated_int96_timestamps=True, store_schema=False)
    return content.getvalue()


def test_an_upsert_copies_int96_timestamps_unchanged(alluvium, disk):
    make_table(disk, with_int96(TABLE))

    summary(upsert_the_first_row(alluvium, disk))

    assert read(disk) == expected(UPDATED)


def test_a_compaction_leaves_int96_timestamps_unchanged(alluvium, disk):
    make_table(disk, *(with_int96(TABLE.slice(key, 1)) for key in range(len(ROWS))))
    later = [row(key, date(2024, 2, 29)) for key in range(100, 108)]
    for record in later:
        disk.write(f"in/{record['id']}.parquet", with_int96(pyarrow.Table.from_pylist([record])))
    files = {"max_files_per_trigger": 1}

    alluvium.run(stream(disk.url("in"), disk.url("table"), files=files, format={"parquet": {}}))

    assert actions(disk, "commitInfo")[-1]["operation"] == "OPTIMIZE"
    assert read(disk) == expected(ROWS + later)


@dataclass(frozen=True)
class Writing:
    """Spark has one rebase mode for INT96, and another for dates and all other timestamps."""

    timestamps: str
    int96_mode: str
    mode: str
    zone: str = "UTC"


WRITINGS = {
    "int96": Writing("INT96", "LEGACY", "LEGACY"),
    "micros": Writing("TIMESTAMP_MICROS", "LEGACY", "LEGACY"),
    "millis": Writing("TIMESTAMP_MILLIS", "LEGACY", "LEGACY"),
    "only int96 is legacy": Writing("INT96", "LEGACY", "CORRECTED"),
    "only dates are legacy": Writing("INT96", "CORRECTED", "LEGACY"),
    "only int96 is legacy, and there is none": Writing("TIMESTAMP_MICROS", "LEGACY", "CORRECTED"),
    "nothing is legacy": Writing("INT96", "CORRECTED", "CORRECTED"),
}
# Before 1900, Spark's legacy timestamps also differ by the zone's local mean time: here by 7 minutes and 2 seconds.
IN_LOS_ANGELES = Writing("INT96", "LEGACY", "LEGACY", "America/Los_Angeles")


@pytest.fixture(scope="module")
def written_by_spark(spark_server, tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("spark"), {}
    values = ", ".join(f"({row['id']}L, date'{row['day']}', timestamp'{row['at'].isoformat()}')" for row in ROWS)
    query = f"""
        select id, 0L as version, day, at, named_struct('days', array(day), 'at', at) as nested
        from values {values} as rows(id, day, at)
    """
    spark = spark_server.newSession()
    for writing in [*WRITINGS.values(), IN_LOS_ANGELES]:
        spark.conf.set("spark.sql.parquet.outputTimestampType", writing.timestamps)
        spark.conf.set("spark.sql.parquet.int96RebaseModeInWrite", writing.int96_mode)
        spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", writing.mode)
        spark.conf.set("spark.sql.session.timeZone", writing.zone)
        spark.sql(query).coalesce(1).write.parquet(str(folder / "out"), mode="overwrite")
        (path,) = (folder / "out").glob("*.parquet")
        files[writing] = path.read_bytes()
    return files


@pytest.mark.parametrize("writing", WRITINGS.values(), ids=WRITINGS)
def test_a_file_in_sparks_legacy_calendar_loads_as_spark_wrote_it(alluvium, disk, written_by_spark, writing):
    summary(load_as_a_source(alluvium, disk, written_by_spark[writing]))

    assert read(disk) == expected(ROWS)


@pytest.mark.parametrize("writing", WRITINGS.values(), ids=WRITINGS)
def test_an_upsert_copies_sparks_legacy_calendar_as_spark_wrote_it(alluvium, disk, written_by_spark, writing):
    make_table(disk, written_by_spark[writing])

    summary(upsert_the_first_row(alluvium, disk))

    assert read(disk) == expected(UPDATED)


def test_a_legacy_file_from_another_time_zone_loads_exactly_or_fails(alluvium, disk, written_by_spark):
    result = load_as_a_source(alluvium, disk, written_by_spark[IN_LOS_ANGELES])

    if result.returncode:
        assert summary(result, status=3)["rows_written"] == 0
    else:
        assert read(disk) == expected(ROWS)


def test_an_upsert_copies_a_legacy_file_from_another_time_zone_exactly_or_stops(alluvium, disk, written_by_spark):
    make_table(disk, written_by_spark[IN_LOS_ANGELES])

    result = upsert_the_first_row(alluvium, disk)

    if result.returncode:
        assert result.returncode in (1, 2), result.stderr
        assert actions(disk, "remove") == []
    else:
        assert read(disk) == expected(UPDATED)
