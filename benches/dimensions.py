"""Workloads that keep the history of a large table, and that look rows up in one."""

from pathlib import Path

import spark
from bench import OURS, Bench, Definition, Result, stream
from comparison import CLEAN, with_sail, with_spark
from measure import Command, Usage, apart, measure, warm
from tables import expect_rows
from trips import COLUMNS, PARTITION_BY, column_types
from upserts import new_store, noted, race_to_change, read_trips, slowdown, speedup

HISTORY: Definition = {"steps": [{"history": {"keys": ["ride_id"], "by": "day"}}], "output_mode": "update"}

# The trips repeat some ids, so each gets a new one of the same shape, which is distinct by its second half.
FIRST_DAY = "select * replace (printf('%08X%08X', hash(rowid) % 4294967296, rowid) as ride_id) from trips"

# Of a thousand rides, eight end an hour later, one is gone and one is new. A hash picks them from all over the table.
NEXT_DAY = f"""
    select * replace (
        if(hash(ride_id) % 1000 < 8, (ended_at::timestamp + interval 1 hour)::varchar, ended_at) as ended_at,
        if(hash(ride_id) % 1000 = 8, 'N' || ride_id[2:], ride_id) as ride_id
    ) from ({FIRST_DAY})
"""

RIDER_COLUMNS = ["rider_name", "plan"]
RIDERS = """
    select i as rider_id, 'Rider ' || upper(md5(i::varchar)[:8]) as rider_name,
           ['annual', 'monthly', 'daily'][(hash(i) % 3)::int + 1] as plan
    from range({count}) numbers(i) order by hash(i)
"""


def write_snapshots(trips: Path, first: Path, second: Path) -> int:
    """Returns how many versions the history of both days has."""
    import duckdb

    duckdb.execute(f"set enable_progress_bar = false; create table trips as from {read_trips(trips)}")
    duckdb.execute(f"copy ({FIRST_DAY}) to '{first}'; copy ({NEXT_DAY}) to '{second}'")
    versions = f"select ride_id, ended_at from ({FIRST_DAY}) union select ride_id, ended_at from ({NEXT_DAY})"
    return int(duckdb.execute(f"select count(*) from ({versions})").fetchall()[0][0])


def history(bench: Bench) -> list[Result]:
    """A new process applies a snapshot of 5 million trips, 1% of them changed, to their history. Peers use MERGE."""

    def own(source: str, table: str, folder: Path) -> Command:
        columns = column_types(typed=False) | {"day": "date"}
        definition = stream(source, table, columns, snapshot=True, path_columns=spark.DAY_IN_PATH)
        return bench.command(definition | HISTORY, folder)

    with new_store(bench, in_bucket=False) as store:
        first, second = store.folder / "first/trips_2024-03-01.csv", store.folder / "trips_2024-03-02.csv"
        first.parent.mkdir()
        versions = apart(write_snapshots, bench.trips().folder, first, second)
        contenders = with_spark(with_sail(bench, {OURS: own}, "history"), "history")
        ours, *merges = race_to_change(bench, store, contenders, first.parent, second, versions)
    return [noted(ours, *(speedup(ours, merge, 3) for merge in merges)), *merges]


def write_riders(trips: Path, count: int, source: Path, table: Path) -> None:
    """Writes a table of riders, and the trips with a rider each. One in 21 of those is not in the table."""
    import duckdb
    from deltalake import write_deltalake

    duckdb.execute("set enable_progress_bar = false")
    riders = duckdb.sql(RIDERS.format(count=count))
    assert riders is not None
    write_deltalake(table, riders.to_arrow_reader())
    source.mkdir()
    for file in sorted(trips.iterdir()):
        rows = f"select *, hash(ride_id) % {count + count // 20} as rider_id from read_csv('{file}', all_varchar=true)"
        duckdb.execute(f"copy ({rows}) to '{source / file.name}'")


def matched_share(table: Path, riders: Path) -> float:
    """Compares the columns that were looked up with a plain join, and returns the share of rows that have a match."""
    import polars

    found = polars.scan_delta(str(table)).select("rider_id", *RIDER_COLUMNS)
    both = found.join(polars.scan_delta(str(riders)), on="rider_id", how="left", suffix="_joined")
    differs = polars.any_horizontal(polars.col(name).ne_missing(polars.col(f"{name}_joined")) for name in RIDER_COLUMNS)
    wrong, share = both.select(wrong=differs.sum(), share=polars.col("plan").is_not_null().mean()).collect().row(0)
    if wrong:
        raise SystemExit(f"the lookup and a join differ in {wrong:,} rows")
    return float(share)


def lookup(bench: Bench) -> list[Result]:
    """`clean` of trips that each name a rider: alone, and with a lookup of two columns among a million riders."""
    trips = bench.trips()
    with bench.scratch() as shared:
        source, riders = shared / "in", shared / "riders"
        apart(write_riders, trips.folder, bench.scaled(1_000_000), source, riders)
        warm(source)
        step = {"lookup": {"table": str(riders), "keys": {"rider_id": "rider_id"}, "columns": RIDER_COLUMNS}}
        contenders = {"no lookup": CLEAN, "lookup": [*CLEAN, step]}
        usages: dict[str, list[Usage]] = {name: [] for name in contenders}
        for run in range(bench.runs):
            for name, steps in contenders.items():
                with bench.scratch() as folder:
                    table = folder / "table"
                    definition = stream(source, table, COLUMNS | {"rider_id": "long"}, PARTITION_BY) | {"steps": steps}
                    usages[name].append(measure(bench.command(definition, folder)))
                    expect_rows([table], trips.clean_rows)
                    if run == 0 and name == "lookup":
                        share = apart(matched_share, table, riders)
    alone, looked_up = (Result(name, measured) for name, measured in usages.items())
    return [alone, noted(looked_up, slowdown(looked_up, alone, 1.5), f"{share:.0%} of the trips match")]
