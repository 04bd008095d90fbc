"""Other tools doing the same job. None keeps a checkpoint or a quarantine.

usage: peers.py PEER JOB SOURCE TABLE
"""

import os
import sys
from typing import Any, NamedTuple

from shapes import QUOTED, WIDE
from trips import COLUMNS, IS_VALID, NESTED_COLUMNS, PARTITION_BY, STATION, column_types

# These two conditions make a MERGE do what `dedup` does with `keep: latest`, where a tie goes to the later record.
SAME_RIDE = "source.ride_id = target.ride_id"
IS_NEWER = "source.ended_at >= target.ended_at"


class Job(NamedTuple):
    columns: dict[str, str]
    partition_by: list[str]
    pattern: str = "*.csv"

    @property
    def is_json(self) -> bool:
        return self.pattern == "*.json"


JOBS = {
    "append": Job(column_types(typed=False), PARTITION_BY),
    "gzip": Job(column_types(typed=False), PARTITION_BY, "*.csv.gz"),
    "clean": Job(COLUMNS, PARTITION_BY),
    "json": Job(COLUMNS, PARTITION_BY, "*.json"),
    "nested_json": Job(NESTED_COLUMNS, PARTITION_BY, "*.json"),
    "wide": Job(WIDE, []),
    "quoted": Job(QUOTED, []),
    "upsert": Job(column_types(typed=False), []),
}


def storage_options(location: str) -> dict[str, str] | None:
    keys = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    return keys if location.startswith("s3://") else None


# Each peer imports its libraries itself, so that it pays for no others.


def with_polars(name: str, source: str, table: str) -> None:
    import polars
    from deltalake import write_deltalake

    job, options = JOBS[name], storage_options(table)
    time = polars.Datetime("us", "UTC")
    text, double = polars.String(), polars.Float64()
    types = {"string": text, "timestamp": time, "double": double, "long": polars.Int64()}
    types["array<string>"] = polars.List(text)
    types[STATION] = polars.Struct({"name": text, "id": text, "lat": double, "lng": double})
    schema = {column: types[kind] for column, kind in job.columns.items()}
    if job.is_json:
        # Its JSON reader parses times many times slower than this does.
        times = {column: polars.String() for column, kind in schema.items() if kind == time}
        rows = polars.scan_ndjson(f"{source}/{job.pattern}", schema=schema | times)
        parsed = polars.col(*times).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", time_zone="UTC")
        rows = rows.with_columns(parsed)
    else:
        rows = polars.scan_csv(f"{source}/{job.pattern}", schema=schema, storage_options=options)
    if name == "clean":
        rows = rows.filter(polars.sql_expr(IS_VALID)).unique("ride_id", keep="first")
    if job.partition_by:
        # Asked to partition, Polars hands its rows to delta-rs. Its own writer, which is faster, needs the table first.
        write_deltalake(table, polars.DataFrame(schema=schema), partition_by=job.partition_by, storage_options=options)
    rows.sink_delta(table, mode="append", storage_options=options)


def with_duckdb(name: str, source: str, table: str) -> None:
    import duckdb
    from deltalake import write_deltalake

    # Keeping the order costs it much time over many small files.
    duckdb.execute("set preserve_insertion_order = false")
    job = JOBS[name]
    spellings = {"array<string>": "string[]", STATION: "struct(name string, id string, lat double, lng double)"}
    columns = {column: spellings.get(kind, kind) for column, kind in job.columns.items()}
    files = f"'{source}/{job.pattern}', columns={columns}"
    csv = f"""read_csv({files}, header=true, auto_detect=false, quote='"', escape='"')"""
    read = f"read_json({files}, format='newline_delimited')" if job.is_json else csv
    query = f"select distinct on (ride_id) * from {read} where {IS_VALID}" if name == "clean" else f"from {read}"
    rows = duckdb.sql(query)
    assert rows is not None
    write_deltalake(table, rows.to_arrow_reader(65536), partition_by=job.partition_by or None)


def read_text(job: Job, source: str) -> Any:
    import pyarrow  # type: ignore[import-untyped]
    from pyarrow import csv, dataset

    store = None
    if source.startswith("s3://"):
        from buckets import client

        store = client(os.environ)
    schema = pyarrow.schema(dict.fromkeys(job.columns, pyarrow.string()))
    nulls = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
    files = dataset.dataset(source.removeprefix("s3://"), schema, dataset.CsvFileFormat(convert_options=nulls), store)
    return files.scanner().to_reader()


def with_pyarrow(name: str, source: str, table: str) -> None:
    """Text from a bucket, in DuckDB's place: that reads S3 only with an extension which it would have to download."""
    from deltalake import write_deltalake

    job = JOBS[name]
    rows = read_text(job, source)
    write_deltalake(table, rows, partition_by=job.partition_by, storage_options=storage_options(table))


def with_merge(name: str, source: str, table: str) -> None:
    """Applies a file of changes, with at most one for each key, to a table that exists."""
    from deltalake import DeltaTable

    target = DeltaTable(table, storage_options=storage_options(table))
    merge = target.merge(read_text(JOBS[name], source), SAME_RIDE, source_alias="source", target_alias="target")
    merge.when_matched_update_all(IS_NEWER).when_not_matched_insert_all().execute()


PEERS = {"Polars": with_polars, "DuckDB": with_duckdb, "PyArrow": with_pyarrow, "delta-rs": with_merge}

if __name__ == "__main__":
    peer, job_name, source, table = sys.argv[1:]
    PEERS[peer](job_name, source, table)
