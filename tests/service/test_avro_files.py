"""Avro files that fastavro and Spark wrote, loaded by us and read back by delta-rs or Spark."""

import io
from collections import Counter
from decimal import Decimal

import fastavro
import pytest
import yaml

from avro_samples import EVERY_TYPE, RECORDS, array, assert_holds_every_type, logical, record
from product import stream, summary

QUARANTINE = "table/_alluvium/test/quarantine"
NUMBERED = record("Row", id="long")
FROM_SPARK = """
    select id, id % 2 = 0 as flag, int(id) as small, float(id / 2) as half, nullif(concat('é', id), 'é1') as text,
        unhex('00ff') as raw, cast(id / 4 as decimal(8,2)) as price, cast(-id as decimal(38,10)) as wide,
        date_add(date '2024-02-28', int(id)) as day, timestamp '1931-05-06 07:08:09.123456' as moment,
        array(id, null) as list, map('k', array(named_struct('x', id))) as lookup,
        if(id = 1, null, named_struct('at', date '2024-02-29', 'inner', named_struct('n', id))) as nested
    from range(3)
"""


def container(schema, records, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, **options)
    return file.getvalue()


def numbered(ids, **options):
    return container(NUMBERED, [{"id": number} for number in ids], **options)


def loading(store, **settings):
    return stream(store.url("in"), store.url("table"), format={"avro": {}}, **settings)


def test_every_type_loads(alluvium, store):
    store.write("in/a.avro", container(EVERY_TYPE, RECORDS))

    alluvium.run(loading(store))

    assert_holds_every_type(store)


def test_ingest_knows_avro_by_its_extension_and_infer_gives_a_schema_that_loads_the_same(alluvium, disk):
    disk.write("in/a.avro", container(EVERY_TYPE, RECORDS))

    summary(alluvium("ingest", disk.url("in"), disk.url("ingested"), "--json"))
    inferred = alluvium("infer", disk.url("in"))
    definition = yaml.safe_load(inferred.stdout)
    alluvium.run(loading(disk, schema=definition["schema"]))

    assert definition["format"] == {"avro": {}}
    assert disk.dicts("ingested") == disk.dicts()
    assert_holds_every_type(disk)


def test_sparks_files_load_as_spark_reads_them_in_each_codec(alluvium, spark, disk):
    codecs = ["uncompressed", "deflate", "snappy", "bzip2", "xz", "zstandard"]
    for codec in codecs:
        spark.sql(FROM_SPARK).write.save(disk.url(f"in/codec={codec}"), "avro", compression=codec)

    assert alluvium.run(loading(disk))["files"] == len(codecs)

    theirs, ours = spark.read.load(disk.url("in"), "avro"), spark.read.load(disk.url("table"), "delta")
    assert ours.dtypes == theirs.dtypes
    assert ours.sort("codec", "id").collect() == theirs.sort("codec", "id").collect()


def test_blocks_of_any_size_load_with_each_records_number(alluvium, disk):
    disk.write("in/many.avro", numbered(range(20_000), sync_interval=100, codec="deflate"))
    disk.write("in/none.avro", numbered([]))
    disk.write("in/one.avro", numbered(range(20_000, 220_000), sync_interval=1 << 30))

    totals = alluvium.run(loading(disk, files={"metadata": True}))

    assert (totals["files"], totals["files_failed"]) == (3, 0)
    lines = [*enumerate(range(1, 20_001)), *enumerate(range(1, 200_001), 20_000)]
    assert disk.rows(columns=["id", "_line"]) == Counter(lines)


def test_later_files_add_lose_reorder_and_widen_columns(alluvium, disk):
    disk.write("in/a.avro", container(record("Row", id="int", gone="string"), [{"id": 1, "gone": "a"}]))
    alluvium.run(loading(disk))
    disk.write("in/b.avro", container(record("Row", new="double", id="long"), [{"new": 0.5, "id": 2**40}]))

    alluvium.run(loading(disk))

    assert disk.types() == {"id": "long", "gone": "string", "new": "double"}
    assert disk.rows() == Counter([(1, "a", None), (2**40, None, 0.5)])


def test_a_value_that_the_schema_cannot_hold_is_quarantined_and_replays(alluvium, disk):
    prices = [{"id": 1, "price": "1.50"}, {"id": 2, "price": "free"}, {"id": 3, "price": "-2"}]
    disk.write("in/a.avro", container(record("Row", id="long", price="string"), prices))
    rule = {"check": {"rules": [{"rule": "positive_number", "columns": ["price"]}]}}
    definition = loading(disk, schema="id long, price decimal(4,2)")

    alluvium.run(definition | {"steps": [rule]})
    assert disk.rows(QUARANTINE, ["line", "reason"]) == Counter([(2, "malformed"), (3, "check")])
    without_limit = {"check": {"rules": [{"rule": "not_null", "columns": ["price"]}]}}
    summary(alluvium("replay", alluvium.save(definition | {"steps": [without_limit]}), "--json"))

    assert disk.rows(columns=["id", "price"]) == Counter([(1, Decimal("1.50")), (3, Decimal("-2"))])


WHOLE = numbered(range(1000), sync_interval=500)
HEADER = numbered([], sync_marker=b"s" * 16)
HUGE = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x3f"
UNREADABLE = {
    "csv": b"id\n1\n",
    "cut_in_the_header": WHOLE[:30],
    "cut_in_a_block": WHOLE[:-100],
    "cut_in_the_last_marker": WHOLE[:-1],
    "another_marker": WHOLE[:-16] + b"x" * 16,
    "unknown_codec": WHOLE.replace(b"\x08null", b"\x08nope"),
    "block_of_absurd_size": HEADER + b"\x02" + HUGE + b"\x02",
    "block_of_absurd_count": HEADER + HUGE + b"\x02\x02" + b"s" * 16,
    "block_with_bytes_to_spare": HEADER + b"\x02\x04\x02\x04" + b"s" * 16,
    "array_of_absurd_length": container(record("Row", nulls=array("null")), [], sync_marker=b"s" * 16)
    + b"".join([b"\x02\x14", HUGE, b"\x00", b"s" * 16]),
    "recursive": container(record("Row", id="long", next=["null", "Row"]), [{"id": 1, "next": None}]),
    "decimal_too_wide": container(
        record("Row", id="long", n=logical("bytes", "decimal", precision=90, scale=0)), [{"id": 1, "n": Decimal(1)}]
    ),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_fails_whole_and_alone(alluvium, disk, name):
    disk.write(f"in/{name}.avro", UNREADABLE[name])
    disk.write("in/sound.avro", numbered([-1]))

    result = alluvium.attempt(loading(disk))

    assert (summary(result, status=3)["files_failed"], disk.rows(columns=["id"])) == (1, Counter([(-1,)]))
    assert f"{name}.avro" in result.stderr
    assert "panicked" not in result.stderr


@pytest.mark.parametrize("arrival", ["before", "together", "after"])
def test_a_file_that_fails_at_its_first_row_gives_the_table_no_column_and_no_type(alluvium, disk, arrival):
    cut = {"cut": container(record("Row", id="double", extra="string"), [{"id": 0.5, "extra": "x"}])[:-1]}
    first, second = (
        {"first": numbered([1])},
        {"second": container(record("Row", id="long", n="long"), [{"id": 2, "n": 2}])},
    )
    runs = {"before": [cut, first | second], "together": [cut | first | second], "after": [first, cut | second]}

    for files in runs[arrival]:
        for name, data in files.items():
            disk.write(f"in/{name}.avro", data)
        result = alluvium.attempt(loading(disk))

    assert result.returncode == 3, result.stderr
    assert disk.types() == {"id": "long", "n": "long"}
    assert disk.rows() == Counter([(1, None), (2, 2)])
