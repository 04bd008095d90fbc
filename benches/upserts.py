"""Workloads that show whether the cost of keyed state follows the change, or the size of the table."""

import random
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import buckets
import inputs
from bench import OURS, Bench, Definition, Result, at_least, at_most, median_cpu, median_rss, median_time, stream
from comparison import Contender, expect_same, ours, peer, race, standings, turns, with_sail, with_spark
from loads import key_stream, load_keys
from measure import MIB, Usage, Variables, apart, measure, warm
from tables import Contents, contents
from trips import column_types

FIRST_WINS: Definition = {"steps": [{"dedup": {"keys": ["ride_id"]}}]}
KEEP_LATEST: Definition = {
    "steps": [{"dedup": {"keys": ["ride_id"], "keep": "latest", "by": "ended_at"}}],
    "output_mode": "update",
}
SHARDS = 4
MERGE = "delta-rs"

# Each change is the newest row of a ride, made to end an hour later. A hash picks the rides from all over the table.
CHANGES = """
    select * replace ((ended_at::timestamp + interval 1 hour)::varchar as ended_at)
    from trips where ride_id in (select ride_id from trips group by ride_id order by hash(ride_id) limit {count})
    qualify row_number() over (partition by ride_id order by ended_at desc, started_at desc) = 1
    order by hash(ride_id)
"""


@dataclass(frozen=True)
class Store:
    """A source and a table, in a scratch folder or in the bucket of a MinIO."""

    folder: Path
    bucket: Variables | None

    @property
    def source(self) -> str:
        return self.url("in")

    @property
    def table(self) -> str:
        return self.url("table")

    def url(self, name: str) -> str:
        return f"s3://{buckets.BUCKET}/{name}" if self.bucket else str(self.folder / name)

    def deliver(self, files: Sequence[Path]) -> None:
        if self.bucket:
            apart(buckets.fill, self.bucket, files)
        else:
            Path(self.source).mkdir(exist_ok=True)
            for file in files:
                Path(self.source, file.name).hardlink_to(file)

    def mirror(self, source: str, target: str) -> None:
        if self.bucket:
            apart(buckets.mirror, self.bucket, source, target)
        else:
            shutil.rmtree(self.url(target), ignore_errors=True)
            shutil.copytree(self.url(source), self.url(target))

    def run(self, contender: Contender, source: str) -> Usage:
        return measure(contender(source, self.table, self.folder), self.bucket)

    def contents(self) -> Contents:
        return apart(contents, self.table, self.bucket)


@contextmanager
def new_store(bench: Bench, in_bucket: bool) -> Iterator[Store]:
    with bench.scratch() as folder:
        if in_bucket:
            with buckets.minio(folder) as variables:
                yield Store(folder, variables)
        else:
            yield Store(folder, None)


def race_to_change(
    bench: Bench, store: Store, contenders: dict[str, Contender], loaded: Path, changes: Path, rows: int
) -> list[Result]:
    """We load a folder, untimed. Then contenders take turns to apply one more file, each to a copy of that table."""
    store.deliver(sorted(loaded.iterdir()))
    store.run(contenders[OURS], store.source)
    before = store.contents()
    store.mirror("table", "saved")
    store.deliver([changes])
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    found: dict[str, Contents] = {}
    for name in turns(bench, usages):
        # The checkpoint records where its table is, so every copy goes to the same place.
        store.mirror("saved", "table")
        # Our checkpoint knows which file is new, and a peer has to be told.
        usages[name].append(store.run(contenders[name], store.source + ("" if name == OURS else f"/{changes.name}")))
        if name not in found:
            found[name] = store.contents()
            expect_same(found, name, rows, keys_only=False)
            if found[name].row_digest == before.row_digest:
                raise SystemExit(f"{name} changed no row")
    return standings(usages, found)


def noted(result: Result, *notes: str) -> Result:
    return replace(result, note="; ".join(notes))


def memory(result: Result, limit: int) -> str:
    return at_most("{:.0f} MiB", median_rss(result.usages) / MIB, limit)


def slowdown(result: Result, reference: Result, limit: float) -> str:
    return at_most("{:.2f} times as long", median_time(result.usages) / median_time(reference.usages), limit)


def speedup(result: Result, rival: Result, goal: float) -> str:
    ratio = median_time(rival.usages) / median_time(result.usages)
    return at_least(f"{{:.2f}} times as fast as {rival.contender}", ratio, goal)


def read_trips(folder: Path) -> str:
    return f"read_csv('{folder}/*.csv', all_varchar=true)"


def count_rides(folder: Path) -> int:
    import duckdb

    duckdb.execute("set enable_progress_bar = false")
    return int(duckdb.execute(f"select count(distinct ride_id) from {read_trips(folder)}").fetchall()[0][0])


def write_changes(folder: Path, count: int, path: Path) -> None:
    import duckdb

    duckdb.execute(f"set enable_progress_bar = false; create view trips as from {read_trips(folder)}")
    duckdb.execute(f"copy ({CHANGES.format(count=count)}) to '{path}'")


def latest(bench: Bench, properties: dict[str, str] | None = None, **files: object) -> Contender:
    def definition(source: str, table: str) -> Definition:
        sinks = [{"delta": {"path": table, "properties": properties or {}}}]
        return stream(source, table, column_types(typed=False), [], **files) | KEEP_LATEST | {"sinks": sinks}

    return lambda source, table, folder: bench.command(definition(source, table), folder)


def first_upsert(bench: Bench) -> list[Result]:
    """The trips as text into an empty table, keeping the first row of each ride, and the latest."""
    trips = bench.trips()
    contenders = {"first wins": ours(bench, "upsert", **FIRST_WINS), "latest wins": latest(bench)}
    rides = apart(count_rides, trips.folder)
    first, last = race(bench, contenders, trips.folder, rides, keep_any_duplicate=["latest wins"])
    return [first, noted(last, slowdown(last, first, 2), memory(last, 500))]


def change_trips(bench: Bench, in_bucket: bool = False, properties: dict[str, str] | None = None) -> list[Result]:
    trips = bench.trips()
    contenders = {OURS: latest(bench, properties), MERGE: peer(MERGE, "upsert")}
    contenders = with_spark(with_sail(bench, contenders, "upsert"), "upsert")
    with new_store(bench, in_bucket) as store:
        changes = store.folder / "changes.csv"
        apart(write_changes, trips.folder, bench.scaled(5000, least=10), changes)
        return race_to_change(bench, store, contenders, trips.folder, changes, apart(count_rides, trips.folder))


def upsert(bench: Bench) -> list[Result]:
    """A new process applies 5,000 changes to random rides of the loaded table. The peers use MERGE."""
    own, merge, *others = change_trips(bench)
    return [noted(own, speedup(own, merge, 2.5), memory(own, 400)), merge, *others]


def upsert_vectors(bench: Bench) -> list[Result]:
    """`upsert` on a table that enables deletion vectors."""
    own, merge, *others = change_trips(bench, properties={"delta.enableDeletionVectors": "true"})
    return [noted(own, speedup(own, merge, 10)), merge, *others]


def upsert_bucket(bench: Bench) -> list[Result]:
    """`upsert` from bucket to bucket, on a MinIO that shares the cores."""
    return change_trips(bench, in_bucket=True)


def write_some_keys(known: inputs.Input, path: Path) -> int:
    """Writes the first row of each file, and as many new keys of the same shape. Returns how many are new."""
    draw, lines = random.Random(inputs.SEED), ["id,amount\n"]
    files = sorted(known.folder.iterdir())
    for number, file in enumerate(files, start=known.rows):
        with file.open() as rows:
            next(rows)
            lines += [next(rows), f"{draw.getrandbits(32):08X}{number:08X},0\n"]
    path.write_text("".join(lines))
    return len(files)


def cold_state(bench: Bench) -> list[Result]:
    """A new process loads 100 rows, half of them new, beside 200,000 keys and 20 million, on the disk and on MinIO."""
    contenders: dict[str, Contender] = {
        OURS: lambda source, table, folder: bench.command(key_stream(source, table), folder)
    }

    def restart(count: int, in_bucket: bool) -> Result:
        known = inputs.keys(bench.cache, bench.scaled(count), files=50)
        with new_store(bench, in_bucket) as store:
            more = store.folder / "more.csv"
            rows = known.rows + write_some_keys(known, more)
            [result] = race_to_change(bench, store, contenders, known.folder, more, rows)
        return Result(f"{known.rows:,} keys{', on MinIO' if in_bucket else ''}", result.usages)

    results = []
    for in_bucket in (False, True):
        small, large = restart(200_000, in_bucket), restart(20_000_000, in_bucket)
        results += [small, noted(large, slowdown(large, small, 3), memory(large, 150))]
    return results


def key_shards(bench: Bench) -> list[Result]:
    """`first_upsert` as one stream, and as four shards by key that run one after another into one table."""
    trips = bench.trips()
    shards = {
        f"shard {index}": latest(bench, shard={"index": index, "count": SHARDS, "by": ["ride_id"]})
        for index in range(SHARDS)
    }
    teams = {"one stream": {"one stream": latest(bench)}, "the shards": shards}
    rides = apart(count_rides, trips.folder)
    warm(trips.folder)
    usages: dict[str, list[Usage]] = {}
    found: dict[str, Contents] = {}
    for _ in range(bench.runs):
        for team, members in teams.items():
            with new_store(bench, in_bucket=False) as store:
                for name, member in members.items():
                    usages.setdefault(name, []).append(store.run(member, str(trips.folder)))
                if team not in found:
                    found[team] = store.contents()
                    expect_same(found, team, rides, keys_only=False)
    whole, *parts = (Result(name, measured) for name, measured in usages.items())

    def shares(part: Result) -> Result:
        cpu, rss = (figure(part.usages) / figure(whole.usages) for figure in (median_cpu, median_rss))
        return noted(part, f"{cpu:.0%} of the CPU time of one stream, and {rss:.0%} of its memory")

    return [whole, *map(shares, parts)]


def many_keys(bench: Bench) -> list[Result]:
    """`keys` with 200 million keys and a memory budget of 1 GiB. Run once."""
    budget = 1024
    results = load_keys(replace(bench, runs=1), 200_000_000, {"ALLUVIUM_MEMORY_BUDGET": f"{budget}MiB"})
    return [noted(result, result.note, memory(result, budget)) for result in results]
