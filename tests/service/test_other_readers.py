"""What delta-rs and Polars find in our tables: partition values, types and statistics."""

import json
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import polars
import pytest

from product import stream


def test_files_with_awkward_names_load_once(alluvium, store):
    names = ["a b.csv", "100%.csv", "a%20b.csv", "#1.csv", "a+b.csv", "café.csv", "sub folder/x [1].csv"]
    for number, name in enumerate(names):
        store.write(f"in/{name}", f"id,note\n{number},x\n")
    definition = stream(store.url("in"), store.url("table"))

    assert [alluvium.run(definition)["files"] for _ in range(2)] == [len(names), 0]

    assert store.rows() == Counter((number, "x") for number in range(len(names)))
    listing = alluvium("sql", store.url("table"), "select path from files", "--format", "json")
    assert sorted(json.loads(line)["path"] for line in listing.stdout.splitlines()) == sorted(names), listing.stderr


def test_awkward_partition_values_come_back_and_stay_inside_the_table(alluvium, store):
    rows = list(enumerate(["a/b", "a b", "%20", "13:00", "..", "../../out", "é", "a=b", "a+b#?", None]))
    store.write("in/a.csv", "id,part\n" + "".join(f"{number},{part or ''}\n" for number, part in rows))

    alluvium.run(stream(store.url("in"), store.url("table"), sink={"partition_by": ["part"]}))

    assert store.rows() == Counter(rows)
    assert Counter(store.scan().collect().rows()) == Counter(rows)
    assert store.scan().filter(part="%20").collect().rows() == [(2, "%20")]
    assert [name for name in store.names() if not name.startswith("table/")] == ["in/a.csv"]


# A Delta type, and two values in rising order.
VALUES = {
    "long": [-(2**63), 2**63 - 1],
    "int": [-7, 7],
    "double": [-0.1, 1e21],
    "decimal(8,2)": [Decimal("-0.05"), Decimal("123456.70")],
    "decimal(38,10)": [Decimal("1.0000000001"), Decimal("1234567890123456789012345678.0123456789")],
    "boolean": [False, True],
    "date": [date(1969, 12, 31), date(2024, 2, 29)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 999_500, UTC), datetime(2024, 2, 29, 1, 2, 3, 456_789, UTC)],
    "string": ["a" * 100, "é" * 100 + "z"],
}


@pytest.mark.parametrize("partition_by", [[], ["value"]], ids=["statistics", "partitions"])
@pytest.mark.parametrize("kind", VALUES)
def test_a_reader_that_skips_files_still_finds_every_value(alluvium, disk, kind, partition_by):
    low, high = VALUES[kind]
    disk.write("in/a.csv", f"id,value\n0,{low}\n1,{high}\n2,\n")
    schema = f"id int, value {kind}"

    alluvium.run(stream(disk.url("in"), disk.url("table"), schema=schema, sink={"partition_by": partition_by}))

    assert Counter(disk.scan().collect().rows()) == Counter([(0, low), (1, high), (2, None)])
    value = polars.col("value")
    for number, condition in enumerate([value == low, value == high, value.is_null()]):
        assert disk.scan().filter(condition).collect()["id"].to_list() == [number]


def test_each_file_carries_exact_statistics(alluvium, disk):
    disk.write("in/a.csv", "id,name,day\n3,pear,2024-01-02\n-1,,2023-05-06\n2,apple,\n")

    alluvium.run(stream(disk.url("in"), disk.url("table")))

    [file] = polars.DataFrame(disk.table().get_add_actions(flatten=True)).to_dicts()
    assert (file["num_records"], file["size_bytes"]) == (3, len(disk.read(f"table/{file['path']}")))
    assert {name: [file[f"{kind}.{name}"] for kind in ("min", "max", "null_count")] for name in disk.types()} == {
        "id": [-1, 3, 0],
        "name": ["apple", "pear", 1],
        "day": [date(2023, 5, 6), date(2024, 1, 2), 1],
    }


def test_a_table_reads_the_same_from_its_log_checkpoint(alluvium, store):
    for number in range(5):
        store.write(f"in/{number}.csv", f"id,note\n{number},x\n")
    sink = {"properties": {"delta.checkpointInterval": 2}}

    alluvium.run(stream(store.url("in"), store.url("table"), files={"max_files_per_trigger": 1}, sink=sink))

    assert "table/_delta_log/_last_checkpoint" in store.names()
    store.files.delete_file(f"{store.root}/table/_delta_log/{0:020}.json")
    assert store.rows() == Counter((number, "x") for number in range(5))


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "lz4", "none"])
def test_every_compression_is_readable(alluvium, disk, codec):
    disk.write("in/a.csv", "id,note\n1,x\n")

    alluvium.run(stream(disk.url("in"), disk.url("table"), sink={"compression": codec}))

    assert list(disk.rows().elements()) == disk.scan().collect().rows() == [(1, "x")]
