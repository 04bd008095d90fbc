"""Real Spark reads every kind of Delta table that we write, value for value."""

import base64
import io
import json
import math
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import reduce
from operator import and_

import pytest
from pyarrow import parquet
from pyspark.sql import functions

from delta_log import actions, commits, data_files, live_files
from processes import wait_for
from product import stream

UPSERT = {
    "steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version", "delete_when": "city = 'gone'"}}],
    "output_mode": "update",
}
# Snappy files come from our own encoder, and gzip files from the parquet crate's.
ENCODERS = ["snappy", "gzip"]
FIRST, LAST = datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999_999)
TIMES = [FIRST, LAST, datetime(1969, 12, 31, 23, 59, 59, 999_500), datetime(2024, 3, 10, 2, 30, 0, 456_789)]
# Each column has its type, then its least value, its greatest, and two more.
FLAT = {
    "flag": ("boolean", [False, True, True, False]),
    "tiny": ("byte", [-128, 127, 0, -1]),
    "small": ("short", [-(2**15), 2**15 - 1, 0, -1]),
    "medium": ("int", [-(2**31), 2**31 - 1, 0, -1]),
    "large": ("long", [-(2**63), 2**63 - 1, 0, 2**53 + 1]),
    "single": ("float", [-3.4028234663852886e38, math.inf, -0.0, 0.10000000149011612]),
    "twice": ("double", [-math.inf, 1.7976931348623157e308, -0.0, 5e-324]),
    "price": ("decimal(8,2)", [Decimal(text) for text in ["-999999.99", "999999.99", "0.00", "-0.05"]]),
    "wide": ("decimal(18,0)", [Decimal(number) for number in [1 - 10**18, 10**18 - 1, 0, 2**53 + 1]]),
    "widest": (
        "decimal(38,10)",
        [Decimal(text) for text in [f"-{'9' * 28}.{'9' * 10}", f"{'9' * 28}.{'9' * 10}", "1e-10", "1.0000000001"]],
    ),
    "text": ("string", ["", "\U0010ffff" * 100, 'a\0"\\\n', "é😀" * 100 + "z"]),
    "bytes": ("binary", [b"\0", b"\xff" * 100, b"\x80", b"text"]),
    "day": ("date", [date.min, date.max, date(1582, 10, 4), date(2024, 2, 29)]),
    "at": ("timestamp", [time.replace(tzinfo=UTC) for time in TIMES]),
    "local": ("timestamp_ntz", TIMES),
}
KINDS = {name: kind for name, (kind, _) in FLAT.items()}
FLAT_SCHEMA = "id int, " + ", ".join(f"{name} {kind}" for name, kind in KINDS.items())
FLAT_ROWS = [{"id": key} | {name: [*values, None][key] for name, (_, values) in FLAT.items()} for key in range(5)]


def as_text(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def deliver(disk, name, rows):
    """JSON has no infinity and no NaN, so they are sent as text."""
    text = "".join(json.dumps(row, default=as_text) + "\n" for row in rows)
    for word in ["NaN", "Infinity", "-Infinity"]:
        text = text.replace(f": {word}", f': "{word}"')
    disk.write(f"in/{name}.json", text)


def define(disk, schema, sink=None, **settings):
    """Each file is a batch."""
    settings = {"format": {"json": {}}, "schema": schema, **settings}
    return stream(disk.url("in"), disk.url("table"), files={"max_files_per_trigger": 1}, sink=sink, **settings)


def load(alluvium, disk, schema, files, sink=None, **settings):
    for number, rows in enumerate(files):
        deliver(disk, f"{number:02}", rows)
    totals = alluvium.run(define(disk, schema, sink, **settings))
    assert totals["rows_quarantined"] == 0, disk.rows("table/_alluvium/test/quarantine", ["detail"])


def table(spark, disk, name="table", **options):
    return spark.read.load(disk.url(name), "delta", **options)


def exact(value):
    """Makes NaN equal itself, and -0.0 differ from 0.0."""
    if isinstance(value, dict):
        return {name: exact(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    return repr(value) if isinstance(value, float) else value


def rows_in(frame):
    rows = frame.toArrow().to_pylist(maps_as_pydicts="strict")
    return exact(sorted(rows, key=lambda row: row["id"]))


def ids_in(frame):
    return sorted(row.id for row in frame.select("id").collect())


def has_every_value_of(row):
    """One wrong bound, null count or partition value makes Spark skip the row's file."""

    def has(name, value):
        column, literal = functions.col(name), value if isinstance(value, bytes) else str(value)
        return column.isNull() if value is None else column == functions.lit(literal).cast(KINDS[name])

    return reduce(and_, (has(name, value) for name, value in row.items() if name != "id"))


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "lz4", "none"])
def test_spark_reads_every_type_under_every_compression(alluvium, disk, spark, codec):
    load(alluvium, disk, FLAT_SCHEMA, [FLAT_ROWS], {"compression": codec})

    frame = table(spark, disk)

    assert frame.schema == spark.createDataFrame([], FLAT_SCHEMA).schema
    assert rows_in(frame) == exact(FLAT_ROWS)


@pytest.mark.parametrize("codec", ENCODERS)
def test_spark_reads_nested_types(alluvium, disk, spark, codec):
    kinds = {"id": "int"} | {name: kind for name, kind in KINDS.items() if name != "local"}
    fields = ", ".join(f"{name}: {kind}" for name, kind in kinds.items())
    inner = [{name: row[name] for name in kinds} for row in FLAT_ROWS]
    schema = f"id int, one struct<{fields}>, many array<struct<{fields}>>, named map<string, array<double>>"
    rows = [{"id": row["id"], "one": row, "many": [row], "named": {"é": [0.5, None]}} for row in inner]
    rows += [
        {"id": 5, "one": None, "many": None, "named": None},
        {"id": 6, "one": None, "many": [], "named": {}},
        {"id": 7, "one": None, "many": [None, *inner], "named": {"": [], "null": None}},
    ]

    load(alluvium, disk, schema, [rows], {"compression": codec})

    frame = table(spark, disk)
    assert frame.schema == spark.createDataFrame([], schema).schema
    assert rows_in(frame) == exact(rows)


def test_spark_reads_a_nested_timestamp_ntz(alluvium, disk, spark):
    schema = "id int, one struct<local: timestamp_ntz>, many array<timestamp_ntz>, named map<string, timestamp_ntz>"
    rows = [{"id": key, "one": {"local": at}, "many": [at], "named": {"a": at}} for key, at in enumerate(TIMES)]

    load(alluvium, disk, schema, [rows])

    frame = table(spark, disk)
    assert frame.schema == spark.createDataFrame([], schema).schema
    assert rows_in(frame) == rows


@pytest.mark.parametrize("codec", ENCODERS)
def test_a_filter_finds_every_value_that_a_scan_does(alluvium, disk, spark, codec):
    """Each row is in a file with all the others, and in a file where its values are both bounds."""
    load(alluvium, disk, FLAT_SCHEMA, [FLAT_ROWS, *([row] for row in FLAT_ROWS)], {"compression": codec})
    frame = table(spark, disk)

    found = [ids_in(frame.where(has_every_value_of(row))) for row in FLAT_ROWS]

    assert found == [[row["id"]] * 2 for row in FLAT_ROWS]


@pytest.mark.parametrize("codec", ENCODERS)
@pytest.mark.parametrize("column", ["x", "inner.x"])
def test_a_filter_finds_nan(alluvium, disk, spark, codec, column):
    """To Spark, NaN equals itself and is greater than every other number."""
    files = [[(0, 1.0), (1, math.nan), (2, 2.0)], [(3, math.nan), (4, 1.0)], [(5, math.nan)], [(6, 1.0), (7, None)]]
    fields = "x double, y float" if column == "x" else "inner struct<x: double, y: float>"

    def row(key, value):
        numbers = {"x": value, "y": value}
        return {"id": key} | (numbers if column == "x" else {"inner": numbers})

    load(alluvium, disk, f"id int, {fields}", [[row(*pair) for pair in file] for file in files], {"compression": codec})

    frame, single = table(spark, disk), column.replace("x", "y")
    conditions = [f"{column} > 1e300", f"{column} = double('NaN')", f"{single} > float(1e30)"]
    assert ids_in(frame.where(f"isnan({column})")) == [1, 3, 5]
    assert {text: ids_in(frame.where(text)) for text in conditions} == {text: [1, 3, 5] for text in conditions}


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles"])
def test_spark_reads_partition_values_of_every_type_in_any_time_zone(alluvium, disk, spark, zone):
    kinds = {name: kind for name, kind in KINDS.items() if name not in ("text", "bytes")}
    rows = [{name: row[name] for name in ["id", *kinds]} for row in FLAT_ROWS]
    rows += [rows[2] | {"id": 5, "single": math.nan, "twice": math.nan}, rows[3] | {"id": 6, "twice": 1e21}]
    schema = "id int, " + ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    load(alluvium, disk, schema, [rows], {"partition_by": list(kinds)})
    spark.conf.set("spark.sql.session.timeZone", zone)

    frame = table(spark, disk)

    assert rows_in(frame) == exact(rows)
    assert ids_in(frame.where(has_every_value_of(rows[3]))) == [3]


def test_spark_reads_odd_partition_values(alluvium, disk, spark):
    texts = [None, "", "a/b", "100%", "%20", "a b", " a ", "a+b#?", "a=b", "13:00", "..", "[*]{a,b}", "\\", "a\nb"]
    texts += ["null", "Zürich", "東京😀", "long" * 500, "long" * 500 + "er", "é" * 300]
    rows = [{"id": key, "part": text} for key, text in enumerate(texts)]
    load(alluvium, disk, "id int, part string", [rows], {"partition_by": ["part"]})

    frame = table(spark, disk)

    # Delta reads an empty partition value as null.
    assert rows_in(frame) == [row | {"part": row["part"] or None} for row in rows]
    assert ids_in(frame.where(frame.part.isNull())) == [0, 1]
    assert ids_in(frame.where(frame.part.isin(texts[2::2]))) == list(range(2, len(texts), 2))


CITY_SCHEMA = "id int, version int, city string"
CITIES = ["Zürich", "a/b 100%", None]


def city_row(key, version=0, city=...):
    return {"id": key, "version": version, "city": CITIES[key % 3] if city is ... else city}


def one_file_each(keys):
    return [[city_row(key)] for key in keys]


def batches(disk):
    """Maps the version of each batch to its commitInfo."""
    infos = zip(commits(disk), actions(disk, "commitInfo"), strict=True)
    return {version: info for version, info in infos if info["operation"] == "STREAMING UPDATE"}


def test_spark_reads_every_version_of_a_table_of_upserts(alluvium, disk, spark):
    first = [city_row(key) for key in range(6)]
    changes = [[city_row(0, 1), city_row(1, 1, "Oslo"), city_row(6)], [city_row(2, 1, "gone"), city_row(3, 1)]]
    second = [*changes[0][:2], *first[2:], changes[0][2]]
    third = [*second[:2], changes[1][1], *second[4:]]

    load(alluvium, disk, CITY_SCHEMA, [first, *changes], {"partition_by": ["city"]}, **UPSERT)

    assert rows_in(table(spark, disk)) == third
    versions = list(batches(disk))
    assert rows_in(table(spark, disk, versionAsOf=versions[0])) == first
    history = spark.sql(f"describe history delta.`{disk.url('table')}`").selectExpr("version", "string(timestamp)")
    times = dict(history.collect())
    assert sorted(times) == commits(disk)
    assert rows_in(table(spark, disk, timestampAsOf=times[versions[1]])) == second


def test_spark_reads_a_table_after_compaction_log_cleanup_and_vacuum(alluvium, disk, spark):
    brief = dict.fromkeys(["delta.deletedFileRetentionDuration", "delta.logRetentionDuration"], "interval 1 seconds")
    sink = {"vacuum": True, "partition_by": ["city"], "properties": brief | {"delta.checkpointInterval": 1}}
    load(alluvium, disk, CITY_SCHEMA, one_file_each(range(27)), sink)

    def is_tidy():
        alluvium.run(define(disk, CITY_SCHEMA, sink))
        return data_files(disk) == live_files(disk) and commits(disk)[0] >= 20

    wait_for(is_tidy, "the vacuum")

    frame = table(spark, disk)
    assert len(frame.inputFiles()) == len(CITIES)
    assert rows_in(frame) == [city_row(key) for key in range(27)]
    assert ids_in(frame.where("id in (0, 26)")) == [0, 26]


def test_spark_reads_every_type_after_a_compaction_from_the_log_checkpoint(alluvium, disk, spark):
    sink = {"properties": {"delta.checkpointInterval": 1}}
    load(alluvium, disk, FLAT_SCHEMA, [[row] for row in FLAT_ROWS * 2], sink)
    assert len(live_files(disk)) == 1
    assert "table/_delta_log/_last_checkpoint" in disk.names()
    disk.files.delete_file(disk.url(f"table/_delta_log/{0:020}.json"))

    frame = table(spark, disk)

    assert rows_in(frame) == exact([row for row in FLAT_ROWS for _ in range(2)])
    assert [ids_in(frame.where(has_every_value_of(row))) for row in FLAT_ROWS[:2]] == [[0, 0], [1, 1]]


def test_spark_reads_null_in_a_column_that_came_later(alluvium, disk, spark):
    load(alluvium, disk, None, [[{"id": 0, "inner": {"a": 1}}], [{"id": 1, "inner": {"a": 2, "b": "x"}, "more": True}]])

    assert rows_in(table(spark, disk)) == [
        {"id": 0, "inner": {"a": 1, "b": None}, "more": None},
        {"id": 1, "inner": {"a": 2, "b": "x"}, "more": True},
    ]


def test_a_stream_in_spark_gets_each_row_once_across_a_compaction(alluvium, disk, spark):
    load(alluvium, disk, CITY_SCHEMA, one_file_each(range(3)))
    writer = spark.readStream.load(disk.url("table"), "delta").writeStream
    query = writer.start(format="memory", queryName="followed", checkpointLocation=disk.url("progress"))
    try:
        query.processAllAvailable()
        assert ids_in(spark.table("followed")) == [0, 1, 2]
        for keys in [range(3, 9), [9]]:
            for key in keys:
                deliver(disk, f"{key:02}", [city_row(key)])
            alluvium.run(define(disk, CITY_SCHEMA))
        query.processAllAvailable()
    finally:
        query.stop()

    assert actions(disk, "commitInfo")[-2]["operation"] == "OPTIMIZE"
    assert rows_in(spark.table("followed")) == [city_row(key) for key in range(10)]


def test_the_change_feed_has_one_insert_for_each_appended_row(alluvium, disk, spark):
    load(alluvium, disk, CITY_SCHEMA, one_file_each(range(9)), {"properties": {"delta.enableChangeDataFeed": "true"}})
    assert actions(disk, "commitInfo")[-1]["operation"] == "OPTIMIZE"

    changes = table(spark, disk, readChangeFeed=True, startingVersion=0).drop("_commit_timestamp")

    assert rows_in(changes) == [
        city_row(key) | {"_change_type": "insert", "_commit_version": version}
        for key, version in enumerate(batches(disk))
    ]


def test_spark_reads_the_quarantine(alluvium, disk, spark):
    disk.write("in/a.csv", "id,city\n1,Oslo\nzwölf,Bern\n3,\n")
    steps = [{"check": {"rules": [{"rule": "not_null", "columns": ["city"]}]}}]

    alluvium.run(stream(disk.url("in"), disk.url("table"), schema="id int, city string", steps=steps))

    name = "table/_alluvium/test/quarantine"
    rows = table(spark, disk, name).toArrow().sort_by("line").to_pylist()
    assert [(row["source"], row["line"], row["record"], row["reason"]) for row in rows] == [
        ("a.csv", 3, "zwölf,Bern", "malformed"),
        ("a.csv", 4, "3,", "check"),
    ]
    assert rows == sorted(disk.dicts(name), key=lambda row: row["line"])
    assert rows_in(table(spark, disk)) == [{"id": 1, "city": "Oslo", "_errors": None, "_warnings": None}]


@pytest.mark.parametrize("codec", ENCODERS)
def test_spark_does_not_doubt_the_calendar_of_old_dates(alluvium, disk, spark, codec):
    """EXCEPTION is the default of Spark 3. It applies to a file that does not say which Spark could have written it."""
    rows = [{"id": 0, "day": date(1500, 3, 1), "at": datetime(1500, 3, 1, 12, tzinfo=UTC)}]
    load(alluvium, disk, "id int, day date, at timestamp", [rows], {"compression": codec})
    for setting in ["datetimeRebaseModeInRead", "int96RebaseModeInRead"]:
        spark.conf.set(f"spark.sql.parquet.{setting}", "EXCEPTION")

    assert rows_in(table(spark, disk)) == rows


@pytest.mark.parametrize("codec", ENCODERS)
def test_appended_compacted_and_rewritten_files_name_a_spark_with_the_modern_calendar(alluvium, disk, codec):
    sink = {"compression": codec}
    load(alluvium, disk, CITY_SCHEMA, one_file_each(range(9)), sink, **UPSERT)
    deliver(disk, "later", [city_row(0, 1)])
    alluvium.run(define(disk, CITY_SCHEMA, sink, **UPSERT))
    assert Counter(remove["dataChange"] for remove in actions(disk, "remove")) == {False: 9, True: 1}

    for name in data_files(disk):
        footer = parquet.read_metadata(io.BytesIO(disk.read(f"table/{name}"))).metadata or {}
        version = footer.get(b"org.apache.spark.version", b"0").decode()
        assert tuple(map(int, version.split("."))) >= (3, 1), name
        # Spark compares the versions as text.
        assert version >= "3.1.0"
        assert not [key for key in footer if key.startswith(b"org.apache.spark.legacy")]


@pytest.mark.parametrize("command", ["check", "run"])
def test_only_lz4_brings_a_warning_that_trino_cannot_read_it(alluvium, disk, command):
    deliver(disk, "a", [city_row(0)])

    def names_trino(codec):
        result = alluvium(command, alluvium.save(define(disk, CITY_SCHEMA, {"compression": codec})))
        assert result.returncode == 0, result.stderr
        return "Trino" in result.stderr + result.stdout

    assert [names_trino(codec) for codec in ["lz4", "zstd"]] == [True, False]


def test_appends_are_marked_blind_and_a_compaction_is_not(alluvium, disk):
    """Under Databricks' default isolation, only a blind append lets a merge that is under way commit."""
    load(alluvium, disk, CITY_SCHEMA, one_file_each(range(9)))

    appends, compaction = batches(disk).values(), actions(disk, "commitInfo")[-1]

    assert [info.get("isBlindAppend") for info in appends] == [True] * 9
    assert (compaction["operation"], compaction.get("isBlindAppend", False)) == ("OPTIMIZE", False)


def test_upserts_are_marked_as_not_blind(alluvium, disk):
    """An upsert of a new key removes no file, but it has read the table to learn that."""
    load(alluvium, disk, CITY_SCHEMA, [[city_row(0)], [city_row(0, 1)], [city_row(1)]], **UPSERT)

    assert [info.get("isBlindAppend") for info in batches(disk).values()][1:] == [False, False]
