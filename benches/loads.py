"""Workloads that load a folder and exit, with no peer."""

import os
from pathlib import Path

import inputs
from bench import Bench, Definition, Result, median_rss, median_time, rate, stream, trip_stream
from comparison import ENDS_AFTER_START, HAS_END, KNOWN_RIDER, ours, race
from measure import Usage, Variables, measure, warm
from shapes import SALES
from tables import expect_rows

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


def rules(bench: Bench) -> list[Result]:
    """The trips typed, with ten rules and with none."""
    trips = bench.trips()
    contenders = {
        "no rules": ours(bench, "clean"),
        "ten rules": ours(bench, "clean", steps=[{"check": {"rules": TEN_RULES}}]),
    }
    bare, checked = race(bench, contenders, trips.folder, trips.rows)
    ratio = median_time(checked.usages) / median_time(bare.usages)
    return [bare, Result(checked.contender, checked.usages, f"{ratio:.2f} times as long")]


def scaling(bench: Bench) -> list[Result]:
    """`append` on one core and on two, and with ten times the files on two."""
    trips, cores = bench.trips(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("this needs two cores")

    def load(source: Path, rows: int, core_count: int) -> Usage:
        with bench.scratch() as folder:
            pinned = ["taskset", "--cpu-list", ",".join(map(str, cores[:core_count]))]
            usage = measure([*pinned, *bench.command(trip_stream(source, folder / "table"), folder)])
            expect_rows([folder / "table"], rows)
        return usage

    warm(trips.folder)
    turns = [[load(trips.folder, trips.rows, count) for count in (1, 2)] for _ in range(bench.runs)]
    one, two = map(list, zip(*turns, strict=True))
    with bench.scratch() as links:
        for copy in range(10):
            for file in trips.folder.iterdir():
                (links / f"{copy}-{file.name}").hardlink_to(file)
        tenfold = [load(links, trips.rows * 10, 2)]
    return [
        Result("one core", one, rate(trips.rows, one)),
        Result("two cores", two, f"{median_time(one) / median_time(two):.2f} times as fast as one"),
        Result("ten times the rows", tenfold, f"{median_time(tenfold) / median_time(two):.1f} times as long"),
    ]


def huge_file(bench: Bench) -> list[Result]:
    """One file of 1 GB and one of 10 GB, each loaded once."""
    results: list[Result] = []
    for times in (6, 60):
        trips = inputs.cached(bench.cache, inputs.write_repeated_trips, bench.scaled(1_000_000) * times, times)
        with bench.scratch() as folder:
            usages = [measure(bench.command(trip_stream(trips.folder, folder / "table"), folder))]
            expect_rows([folder / "table"], trips.rows)
        note = f"{median_rss(usages) / median_rss(results[0].usages):.2f} times the memory" if results else ""
        results.append(Result(f"{(trips.folder / '0000.csv').stat().st_size / 1e9:.2f} GB", usages, note))
    return results


def partitions(bench: Bench) -> list[Result]:
    """A million rows, partitioned by a column whose 10,000 values are spread all through them. Run once."""
    sales = inputs.cached(bench.cache, inputs.write_sales, bench.scaled(1_000_000), 10)
    with bench.scratch() as folder:
        table = folder / "table"
        usage = measure(bench.command(stream(sales.folder, table, SALES, ["shop"]), folder))
        files = expect_rows([table], sales.rows)
        return [Result("Alluvium", [usage], f"{files:,} files in {len(list(table.glob('shop=*'))):,} partitions")]


def keys(bench: Bench) -> list[Result]:
    """50 million distinct keys deduplicated in ten batches, then a restart that loads one more small file."""
    return load_keys(bench, 50_000_000)


def load_keys(bench: Bench, count: int, variables: Variables | None = None) -> list[Result]:
    distinct = inputs.keys(bench.cache, bench.scaled(count), files=50)
    loads, restarts = [], []
    for _ in range(bench.runs):
        with bench.scratch() as folder:
            source, table = folder / "in", folder / "table"
            source.mkdir()
            for file in distinct.folder.iterdir():
                (source / file.name).hardlink_to(file)
            command = bench.command(key_stream(source, table), folder)
            loads.append(measure(command, variables))
            expect_rows([table], distinct.rows)

            # The header and ten known keys, which only restored state can drop.
            with (source / "0000.csv").open() as known:
                lines = [next(known) for _ in range(11)]
            (source / "more.csv").write_text("".join(lines + [f"new{number},0\n" for number in range(1000)]))
            restarts.append(measure(command, variables))
            expect_rows([table], distinct.rows + 1000)
    return [Result("first load", loads, rate(distinct.rows, loads)), Result("restart", restarts, "1,010 more rows")]


def key_stream(source: Path | str, table: Path | str) -> Definition:
    return {
        "name": "keys",
        "source": {"files": {"path": str(source), "max_files_per_trigger": 5}},
        "schema": "id string, amount int",
        "steps": [{"dedup": {"keys": ["id"]}}],
        "sinks": [{"delta": {"path": str(table)}}],
        "trigger": "available_now",
    }
