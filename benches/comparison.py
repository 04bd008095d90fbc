"""Workloads that Alluvium and its peers all do, in turns."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import buckets
import inputs
import peers
import sail
import spark
from bench import OURS, Bench, Definition, Result, stream
from measure import Command, Usage, Variables, apart, measure, warm
from tables import Contents, contents

# Gives the command that loads a source into a table. It may keep files in the folder.
Contender = Callable[[str, str, Path], Command]

# A peer runs only once if its first run takes this many times as long as the best peer's.
SLOW = 3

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


def with_sail(bench: Bench, contenders: dict[str, Contender], job: str) -> dict[str, Contender]:
    if not (python := bench.sail):
        return contenders
    return contenders | {"Sail": lambda source, table, _folder: [python, sail.__file__, job, source, table]}


def with_spark(contenders: dict[str, Contender], job: str) -> dict[str, Contender]:
    return contenders | {"Spark": lambda source, table, folder: spark.command(job, source, table, folder)}


def runs_again(name: str, usages: dict[str, list[Usage]]) -> bool:
    """Spark takes a minute or more, so it always runs once. Variants of our own stream are no peers, and all repeat."""
    if name == OURS or OURS not in usages:
        return True
    best = min(runs[0].seconds for peer_name, runs in usages.items() if peer_name != OURS)
    return name != "Spark" and usages[name][0].seconds <= SLOW * best


def turns(bench: Bench, usages: dict[str, list[Usage]]) -> Iterator[str]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them. The caller fills `usages`."""
    yield from usages
    for _ in range(1, bench.runs):
        yield from (name for name in usages if runs_again(name, usages))


def standings(usages: dict[str, list[Usage]], found: dict[str, Contents]) -> list[Result]:
    return [Result(name, runs, table_size=found[name].size, codec=found[name].codec) for name, runs in usages.items()]


def table_in(folder: Path, bucket: Variables | None) -> str:
    return f"s3://{buckets.BUCKET}/{folder.name}" if bucket else str(folder / "table")


def race(
    bench: Bench,
    contenders: dict[str, Contender],
    source: Path | str,
    rows: int,
    bucket: Variables | None = None,
    keep_any_duplicate: Sequence[str] = (),
) -> list[Result]:
    """Each contender's first table is read, and compared with the first contender's."""
    if isinstance(source, Path):
        warm(source)
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    found: dict[str, Contents] = {}
    for name in turns(bench, usages):
        with bench.scratch() as folder:
            table = table_in(folder, bucket)
            usages[name].append(measure(contenders[name](str(source), table, folder), bucket))
            if name not in found:
                found[name] = apart(contents, table, bucket)
                expect_same(found, name, rows, keys_only=name in keep_any_duplicate)
    return standings(usages, found)


def expect_same(found: dict[str, Contents], name: str, rows: int, keys_only: bool) -> None:
    first, reference = next(iter(found.items()))
    if found[name].rows != rows:
        raise SystemExit(f"{name} wrote {found[name].rows:,} rows, not {rows:,}")
    if found[name].key_digest != reference.key_digest:
        raise SystemExit(f"{name} and {first} wrote different keys")
    if not keys_only and found[name].row_digest != reference.row_digest:
        raise SystemExit(f"{name} and {first} wrote different rows")


@dataclass(frozen=True)
class Load:
    """One of the peers' jobs, with its input and what our stream needs to do it."""

    job: str
    make_input: Callable[[Bench], inputs.Input]
    settings: Definition = field(default_factory=dict)
    in_bucket: bool = False

    def own(self, bench: Bench) -> Contender:
        return ours(bench, self.job, **self.settings)

    @contextmanager
    def source(self, bench: Bench) -> Iterator[tuple[Path | str, int, Variables | None]]:
        """Yields where the input is, how many rows its table must have, and the variables that reach the bucket."""
        files = self.make_input(bench)
        rows = files.clean_rows if self.job == "clean" else files.rows
        if self.in_bucket:
            with bench.scratch() as folder, buckets.minio(folder) as variables:
                apart(buckets.fill, variables, sorted(files.folder.iterdir()))
                yield f"s3://{buckets.BUCKET}/in", rows, variables
        else:
            yield files.folder, rows, None

    def beside(self, bench: Bench, rivals: dict[str, Contender]) -> list[Result]:
        # Polars keeps the first of each id, as we do, and so vouches for every column.
        keep_any = ["DuckDB", "Sail", "Spark"] if self.job == "clean" else []
        with self.source(bench) as (source, rows, bucket):
            return race(bench, {OURS: self.own(bench)} | rivals, source, rows, bucket, keep_any)


def made_by(write: Callable[[Path, int, int], int], rows: int, files: int) -> Callable[[Bench], inputs.Input]:
    return lambda bench: inputs.cached(bench.cache, write, bench.scaled(rows), files)


def small_trips(bench: Bench) -> inputs.Input:
    files = bench.scaled(10_000, least=1)
    return inputs.trips(bench.cache, 50 * files, files)


JSON: Definition = {"format": {"json": {}}}
LOADS = {
    "append": Load("append", Bench.trips),
    "one_file": Load("append", lambda bench: bench.trips(files=1)),
    "gzip": Load("gzip", made_by(inputs.write_gzip_trips, 5_000_000, 50)),
    "clean": Load("clean", Bench.trips, {"steps": CLEAN}),
    "small_files": Load("append", small_trips),
    "bucket": Load("append", Bench.trips, in_bucket=True),
    "wide": Load("wide", made_by(inputs.write_wide, 450_000, 1)),
    "quoted": Load("quoted", made_by(inputs.write_quoted, 480_000, 1)),
    "json": Load("json", made_by(inputs.write_json_trips, 5_000_000, 50), JSON),
    "nested_json": Load("nested_json", made_by(inputs.write_nested_trips, 5_000_000, 50), JSON),
}


def beside_peers(bench: Bench, workload: str) -> list[Result]:
    load = LOADS[workload]
    rivals = {name: peer(name, load.job) for name in ["Polars", "PyArrow" if load.in_bucket else "DuckDB"]}
    return load.beside(bench, with_sail(bench, rivals, load.job))


def append(bench: Bench) -> list[Result]:
    """5 million trips in 50 files, as text, into a partitioned table."""
    return beside_peers(bench, "append")


def one_file(bench: Bench) -> list[Result]:
    """The same trips in one file."""
    return beside_peers(bench, "one_file")


def gzip(bench: Bench) -> list[Result]:
    """The same trips in 50 gzip files."""
    return beside_peers(bench, "gzip")


def clean(bench: Bench) -> list[Result]:
    """The same trips typed, checked by three rules and deduplicated."""
    return beside_peers(bench, "clean")


def small_files(bench: Bench) -> list[Result]:
    """10,000 files of 50 trips."""
    return beside_peers(bench, "small_files")


def bucket(bench: Bench) -> list[Result]:
    """`append` from bucket to bucket, on a MinIO that shares the cores."""
    return beside_peers(bench, "bucket")


def wide(bench: Bench) -> list[Result]:
    """One file of 100 numeric columns, typed."""
    return beside_peers(bench, "wide")


def quoted(bench: Bench) -> list[Result]:
    """One file of quoted prose, with commas, quotes and line breaks in it."""
    return beside_peers(bench, "quoted")


def json(bench: Bench) -> list[Result]:
    """The trips of `append` typed, from JSON Lines."""
    return beside_peers(bench, "json")


def nested_json(bench: Bench) -> list[Result]:
    """`json` with each station as a struct, and an array of tags."""
    return beside_peers(bench, "nested_json")


def append_spark(bench: Bench) -> list[Result]:
    """`append` beside Spark's streaming job."""
    return LOADS["append"].beside(bench, with_spark({}, "append"))


def clean_spark(bench: Bench) -> list[Result]:
    """`clean` beside Spark's streaming job."""
    return LOADS["clean"].beside(bench, with_spark({}, "clean"))
