"""Workloads that load a folder and exit."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import inputs
import peers
from bench import Bench, Definition, Result, median_time, trip_stream
from measure import Command, Usage, expect_rows, measure

# Gives the command that fills a table.
Contender = Callable[[Path], Command]

ENDS_AFTER_START = {"rule": "sql", "expr": "ended_at > started_at", "code": "ends_after_start"}
HAS_END = {"rule": "not_null", "columns": ["end_station_id"]}
KNOWN_RIDER = {"rule": "allowed_values", "columns": ["member_casual"], "values": ["member", "casual"]}
CLEAN = [{"check": {"rules": [HAS_END, ENDS_AFTER_START, KNOWN_RIDER]}}, {"dedup": {"keys": ["ride_id"]}}]

# The two that some rows fail are warnings, so that both sides write the same rows.
TEN_RULES = [
    {**HAS_END, "level": "warning"},
    {**ENDS_AFTER_START, "level": "warning"},
    KNOWN_RIDER,
    {"rule": "not_blank", "columns": ["start_station_name"]},
    {"rule": "length", "columns": ["ride_id"], "min": 16, "max": 16},
    {"rule": "regex", "columns": ["start_station_id"], "pattern": "^[A-Z]{2}[0-9]{3}$"},
    {"rule": "specific_values", "columns": ["end_station_name"], "values": ["unknown", "n/a"]},
    {"rule": "range", "columns": ["start_lng"], "min": -75, "max": -73},
    {"rule": "positive_number", "columns": ["start_lat"]},
    {"rule": "date_range", "columns": ["started_at"], "min": "2020-01-01", "max": "2030-01-01"},
]


def ours(bench: Bench, source: Path, typed: bool = False, steps: Sequence[object] = ()) -> Contender:
    return lambda table: bench.command(trip_stream(source, table, typed, steps), table.parent)


def peer(name: str, workload: str, source: Path) -> Contender:
    return lambda table: [sys.executable, peers.__file__, name, workload, source, table]


def race(bench: Bench, contenders: dict[str, Contender], rows: int) -> dict[str, list[Usage]]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    for _ in range(bench.runs):
        for name, contender in contenders.items():
            with bench.scratch() as folder:
                usages[name].append(measure(contender(folder / "table")))
                expect_rows([folder / "table"], rows)
    return usages


def compare(usages: dict[str, list[Usage]], rows_read: int) -> list[Result]:
    (first, baseline), *others = usages.items()
    return [Result(first, baseline, rate(rows_read, baseline))] + [
        Result(name, runs, f"{median_time(runs) / median_time(baseline):.2f} times as long") for name, runs in others
    ]


def rate(rows: int, usages: list[Usage]) -> str:
    return f"{rows:,} rows, {rows / median_time(usages) / 1e6:.2f} million a second"


def append(bench: Bench) -> list[Result]:
    """5 million trips in 50 files, as text, into a partitioned table."""
    trips = bench.trips()
    rivals = {name: peer(name, "append", trips.folder) for name in peers.PEERS}
    return compare(race(bench, {"Alluvium": ours(bench, trips.folder), **rivals}, trips.rows), trips.rows)


def one_file(bench: Bench) -> list[Result]:
    """The same trips in one file."""
    trips = bench.trips(files=1)
    return compare(race(bench, {"Alluvium": ours(bench, trips.folder)}, trips.rows), trips.rows)


def clean(bench: Bench) -> list[Result]:
    """The same trips typed, checked by three rules and deduplicated."""
    trips = bench.trips()
    rivals = {name: peer(name, "clean", trips.folder) for name in peers.PEERS}
    contenders = {"Alluvium": ours(bench, trips.folder, typed=True, steps=CLEAN), **rivals}
    return compare(race(bench, contenders, trips.clean_rows), trips.rows)


def json(bench: Bench) -> list[Result]:
    """The same trips typed, from JSON Lines."""
    trips = inputs.json_trips(bench.cache, bench.scaled(5_000_000), files=50)

    def from_json(table: Path) -> Command:
        return bench.command({**trip_stream(trips.folder, table, typed=True), "format": {"json": {}}}, table.parent)

    rivals = {name: peer(name, "json", trips.folder) for name in peers.PEERS}
    return compare(race(bench, {"Alluvium": from_json, **rivals}, trips.rows), trips.rows)


def rules(bench: Bench) -> list[Result]:
    """The same trips typed, with ten rules and with none."""
    trips = bench.trips()
    contenders = {
        "no rules": ours(bench, trips.folder, typed=True),
        "ten rules": ours(bench, trips.folder, typed=True, steps=[{"check": {"rules": TEN_RULES}}]),
    }
    return compare(race(bench, contenders, trips.rows), trips.rows)


def keys(bench: Bench) -> list[Result]:
    """50 million distinct keys deduplicated in ten batches, then a restart that loads one more small file."""
    distinct = inputs.keys(bench.cache, bench.scaled(50_000_000), files=50)
    loads, restarts = [], []
    for _ in range(bench.runs):
        with bench.scratch() as folder:
            source, table = folder / "in", folder / "table"
            source.mkdir()
            for file in distinct.folder.iterdir():
                (source / file.name).hardlink_to(file)
            command = bench.command(key_stream(source, table), folder)
            loads.append(measure(command))
            expect_rows([table], distinct.rows)

            # The header and ten known keys, which only restored state can drop.
            with (source / "0000.csv").open() as known:
                lines = [next(known) for _ in range(11)]
            (source / "more.csv").write_text("".join(lines + [f"new{number},0\n" for number in range(1000)]))
            restarts.append(measure(command))
            expect_rows([table], distinct.rows + 1000)
    return [Result("first load", loads, rate(distinct.rows, loads)), Result("restart", restarts, "1,010 more rows")]


def key_stream(source: Path, table: Path) -> Definition:
    return {
        "name": "keys",
        "source": {"files": {"path": str(source), "max_files_per_trigger": 5}},
        "schema": "id string, amount int",
        "steps": [{"dedup": {"keys": ["id"]}}],
        "sinks": [{"delta": {"path": str(table)}}],
        "trigger": "available_now",
    }
