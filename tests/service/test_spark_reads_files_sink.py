"""Real Spark reads what the `files` sink writes."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from product import stream

SCHEMA = "id long, text string, price decimal(8,2), day date, at timestamp, kind string"
TEXTS = ['a,"b"\nc', "é😀", "back\\slash", None]
# Enough to fill several of Hadoop's 256 KiB blocks in each file.
ROWS = [
    {
        "id": number,
        "text": TEXTS[number % 4] if number < 8 else f"{number:0500}",
        "price": Decimal(number) / 100,
        "day": date(2024, 2, 29),
        "at": datetime(2024, 2, 29, 1, 2, 3, number, tzinfo=UTC),
        "kind": ["x y", "z/1"][number % 2],
    }
    for number in range(3000)
]
CODECS = ["none", "bzip2", "gzip", "lz4", "snappy", "deflate"]
CASES = [(kind, codec) for kind in ["csv", "json"] for codec in CODECS]
CASES += [("parquet", codec) for codec in ["none", "gzip", "lz4", "snappy", "zstd"]]


@pytest.mark.parametrize(("kind", "codec"), CASES)
def test_spark_reads_every_row(alluvium, disk, spark, kind, codec):
    disk.write("in/a.json", "".join(json.dumps(row, default=str) + "\n" for row in ROWS))
    sinks = [{"files": {"path": disk.url("out"), "format": kind, "compression": codec, "partition_by": ["kind"]}}]
    settings = {"format": {"json": {}}, "schema": SCHEMA, "sinks": sinks, "checkpoint": disk.url("progress")}

    alluvium.run(stream(disk.url("in"), None, **settings))

    options = {"header": True, "escape": '"', "multiLine": True} if kind == "csv" else {}
    frame = spark.read.load(disk.url("out"), kind, None if kind == "parquet" else SCHEMA, mode="FAILFAST", **options)
    assert frame.toArrow().sort_by("id").to_pylist() == ROWS


def test_spark_reads_a_partition_value_outside_ascii(alluvium, disk, spark):
    disk.write("in/a.csv", "id,city\n1,Zürich\n")
    sinks = [{"files": {"path": disk.url("out"), "partition_by": ["city"]}}]

    alluvium.run(stream(disk.url("in"), None, sinks=sinks, checkpoint=disk.url("progress")))

    assert spark.read.parquet(disk.url("out")).toArrow().to_pylist() == [{"id": 1, "city": "Zürich"}]
