"""Our own Parquet encoder, on seeded random columns, against three readers that share no code with it."""

import csv
import io
import json
import math
import os
import random
import subprocess
from datetime import UTC, date, datetime, timedelta

import duckdb
import polars
import pyarrow.parquet
import pytest

from product import stream

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LETTERS = 'ab,"\n é€😀'
MAKERS = {
    "string": lambda dice: "same start " * dice.randrange(8) + "x" + "".join(dice.choices(LETTERS, k=9)) + "x",
    "int": lambda dice: dice.randint(-(2**31), 2**31 - 1),
    "long": lambda dice: dice.randint(-(2**63), 2**63 - 1),
    "float": lambda dice: dice.randint(-(2**20), 2**20) / 8,
    "double": lambda dice: dice.choice([0.0, -0.0, math.inf, dice.uniform(-1e9, 1e9), dice.random(), dice.random()]),
    "date": lambda dice: date(1900, 1, 1) + timedelta(days=dice.randrange(80_000)),
    "timestamp": lambda dice: EPOCH + timedelta(microseconds=dice.randint(-(2**50), 2**51)),
}


def column(dice, make, rows):
    """Pools of these sizes keep a dictionary, overflow it, or drop it at once."""
    pool = [make(dice) for _ in range(min(rows, dice.choice([1, 2, 5, 300, 30_000, rows])))]
    nulls, longest_run, values = dice.choice([0, 0, 0.001, 0.5, 1]), dice.choice([1, 1, 40]), []
    while len(values) < rows:
        value = pool[len(values) % len(pool)] if len(pool) == rows else dice.choice(pool)
        values += [None if dice.random() < nulls else value] * dice.randint(1, longest_run)
    return values[:rows]


@pytest.mark.parametrize("seed", range(12))
def test_values_and_bounds_are_those_that_were_loaded(alluvium, disk, seed):
    dice = random.Random(seed)
    rows = [1, 7, 9, 600, 16_385, 60_000][seed % 6]
    kinds = {f"c{at}": kind for at, kind in enumerate([*MAKERS, "string", "string"])}
    columns = {"id": list(range(rows))} | {name: column(dice, MAKERS[kind], rows) for name, kind in kinds.items()}
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    disk.write("in/a.csv", text.getvalue())
    schema = "id long, " + ", ".join(f"{name} {kind}" for name, kind in kinds.items())
    sink = {"compression": "zstd" if seed in (3, 10) else "snappy"}

    assert alluvium.run(stream(disk.url("in"), disk.url("table"), sink=sink, schema=schema))["rows_written"] == rows

    files = [str(path) for path in (alluvium.folder / disk.url("table")).glob("*.parquet")]
    by_duckdb = duckdb.read_parquet(files).to_arrow_table()
    for table in [pyarrow.parquet.read_table(files), by_duckdb, polars.read_parquet(files).to_arrow()]:
        assert table.sort_by("id").to_pydict() == columns
    for file in map(pyarrow.parquet.ParquetFile, files):
        for group in range(file.num_row_groups):
            for at, values in enumerate(file.read_row_group(group).to_pydict().values()):
                bounds = file.metadata.row_group(group).column(at).statistics
                present = [value for value in values if value is not None]
                assert bounds.null_count == len(values) - len(present)
                assert not present or (bounds.min <= min(present) and bounds.max >= max(present))


@pytest.mark.parametrize(("seed", "rows"), [(0, 1), (1, 9), (2, 20_000)])
def test_nested_values_are_those_that_were_loaded(alluvium, disk, seed, rows):
    dice = random.Random(seed)

    def maybe(value):
        return None if dice.random() < 0.15 else value

    def some(make):
        return maybe([maybe(make()) for _ in range(dice.randrange(4))])

    def stop():
        return {"name": maybe(dice.choice("abc")), "waits": some(lambda: dice.randrange(10**9))}

    records = [{"id": row, "start": maybe(stop()), "stops": some(stop)} for row in range(rows)]
    disk.write("in/a.json", "".join(json.dumps(record) + "\n" for record in records))
    kind = "struct<name: string, waits: array<long>>"
    schema = f"id long, start {kind}, stops array<{kind}>"

    alluvium.run(stream(disk.url("in"), disk.url("table"), schema=schema, format={"json": {}}))

    files = [str(path) for path in (alluvium.folder / disk.url("table")).glob("*.parquet")]
    by_duckdb = duckdb.read_parquet(files).to_arrow_table()
    for table in [pyarrow.parquet.read_table(files), by_duckdb, polars.read_parquet(files).to_arrow()]:
        assert sorted(table.to_pylist(), key=lambda record: record["id"]) == records
    footer = pyarrow.parquet.read_metadata(files[0])
    chunks = [footer.row_group(0).column(at) for at in range(footer.num_columns)]
    assert all(chunk.has_column_index and chunk.has_offset_index for chunk in chunks)


def test_ten_thousand_partitions_take_no_buffer_each(alluvium, disk):
    """Hard case 29."""
    disk.write("in/a.csv", "id,part\n" + "".join(f"{row},{row % 10_000}\n" for row in range(30_000)))
    definition = stream(disk.url("in"), disk.url("table"), schema="id long, part int", sink={"partition_by": ["part"]})
    command = [alluvium.binary, "run", alluvium.save(definition)]

    _, status, usage = os.wait4(subprocess.Popen(command, env=alluvium.environment()).pid, 0)

    assert status == 0
    assert usage.ru_maxrss < 768 << 10, "over the default memory_budget"
    assert sorted(disk.rows()) == [(row, row % 10_000) for row in range(30_000)]
