"""Workloads that Alluvium and its peers all do, in turns."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import buckets
import inputs
import peers
import spark
from bench import OURS, Bench, Result, stream
from measure import Command, Usage, Variables, apart, measure, warm
from tables import Contents, contents

# Gives the command that loads a source into a table. It may keep files in the folder.
Contender = Callable[[str, str, Path], Command]

ENDS_AFTER_START = {"rule": "sql", "expr": "ended_at > started_at", "code": "ends_after_start"}
HAS_END = {"rule": "not_null", "columns": ["end_station_id"]}
KNOWN_RIDER = {"rule": "allowed_values", "columns": ["member_casual"], "values": ["member", "casual"]}
CLEAN = [{"check": {"rules": [HAS_END, ENDS_AFTER_START, KNOWN_RIDER]}}, {"dedup": {"keys": ["ride_id"]}}]


def ours(bench: Bench, name: str, **settings: object) -> Contender:
    job = peers.JOBS[name]
    return lambda source, table, folder: bench.command(
        stream(source, table, job.columns, job.partition_by) | settings, folder
    )


def peer(name: str, job: str) -> Contender:
    return lambda source, table, _folder: [sys.executable, peers.__file__, name, job, source, table]


def everyone(bench: Bench, job: str, **settings: object) -> dict[str, Contender]:
    return {OURS: ours(bench, job, **settings), "Polars": peer("Polars", job), "DuckDB": peer("DuckDB", job)}


def with_spark(contenders: dict[str, Contender], job: str) -> dict[str, Contender]:
    return contenders | {"Spark": lambda source, table, folder: spark.command(job, source, table, folder)}


def race(
    bench: Bench,
    contenders: dict[str, Contender],
    source: Path | str,
    rows: int,
    bucket: Variables | None = None,
    keep_any_duplicate: Sequence[str] = (),
) -> list[Result]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them. Their first tables are read."""
    if isinstance(source, Path):
        warm(source)
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    found: dict[str, Contents] = {}
    for _ in range(bench.runs):
        for name, contender in contenders.items():
            with bench.scratch() as folder:
                table = f"s3://{buckets.BUCKET}/{folder.name}" if bucket else str(folder / "table")
                usages[name].append(measure(contender(str(source), table, folder), bucket))
                if name not in found:
                    found[name] = apart(contents, table, bucket)
                    expect_same(found, name, rows, keys_only=name in keep_any_duplicate)
    return [Result(name, usages[name], table_size=found[name].size) for name in contenders]


def expect_same(found: dict[str, Contents], name: str, rows: int, keys_only: bool) -> None:
    first, reference = next(iter(found.items()))
    if found[name].rows != rows:
        raise SystemExit(f"{name} wrote {found[name].rows:,} rows, not {rows:,}")
    if found[name].key_digest != reference.key_digest:
        raise SystemExit(f"{name} and {first} wrote different keys")
    if not keys_only and found[name].row_digest != reference.row_digest:
        raise SystemExit(f"{name} and {first} wrote different rows")


def load(bench: Bench, job: str, source: inputs.Input, **settings: object) -> list[Result]:
    return race(bench, everyone(bench, job, **settings), source.folder, source.rows)


def append(bench: Bench) -> list[Result]:
    """5 million trips in 50 files, as text, into a partitioned table."""
    trips = bench.trips()
    return race(bench, with_spark(everyone(bench, "append"), "append"), trips.folder, trips.rows)


def one_file(bench: Bench) -> list[Result]:
    """The same trips in one file."""
    return load(bench, "append", bench.trips(files=1))


def gzip(bench: Bench) -> list[Result]:
    """The same trips in 50 gzip files."""
    return load(bench, "gzip", inputs.cached(bench.cache, inputs.write_gzip_trips, bench.scaled(5_000_000), 50))


def clean(bench: Bench) -> list[Result]:
    """The same trips typed, checked by three rules and deduplicated."""
    trips, contenders = bench.trips(), with_spark(everyone(bench, "clean", steps=CLEAN), "clean")
    # Polars keeps the first of each id, as we do, and so vouches for every column.
    return race(bench, contenders, trips.folder, trips.clean_rows, keep_any_duplicate=["DuckDB", "Spark"])


def small_files(bench: Bench) -> list[Result]:
    """10,000 files of 50 trips."""
    files = bench.scaled(10_000, least=1)
    return load(bench, "append", inputs.trips(bench.cache, 50 * files, files))


def bucket(bench: Bench) -> list[Result]:
    """`append` from bucket to bucket, on a MinIO that shares the cores."""
    trips = bench.trips()
    contenders = {OURS: ours(bench, "append"), **{name: peer(name, "append") for name in ["Polars", "PyArrow"]}}
    with bench.scratch() as folder, buckets.minio(folder) as variables:
        apart(buckets.fill, variables, sorted(trips.folder.iterdir()))
        return race(bench, contenders, f"s3://{buckets.BUCKET}/in", trips.rows, variables)


def wide(bench: Bench) -> list[Result]:
    """One file of 100 numeric columns, typed."""
    return load(bench, "wide", inputs.cached(bench.cache, inputs.write_wide, bench.scaled(450_000), 1))


def quoted(bench: Bench) -> list[Result]:
    """One file of quoted prose, with commas, quotes and line breaks in it."""
    return load(bench, "quoted", inputs.cached(bench.cache, inputs.write_quoted, bench.scaled(480_000), 1))


def json(bench: Bench) -> list[Result]:
    """The trips of `append` typed, from JSON Lines."""
    return load(bench, "json", inputs.json_trips(bench.cache, bench.scaled(5_000_000), files=50), format={"json": {}})
