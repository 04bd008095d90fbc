"""Other tools doing the same job. Neither keeps a checkpoint or a quarantine.

usage: peers.py PEER append|clean|json SOURCE TABLE
"""

import sys

from trips import IS_VALID, PARTITION_BY, column_types

# Each peer imports its libraries itself, so that it pays for no others.


def with_polars(workload: str, source: str, table: str) -> None:
    import polars

    types = {"string": polars.String(), "timestamp": polars.Datetime("us"), "double": polars.Float64()}
    schema = {name: types[kind] for name, kind in column_types(workload != "append").items()}
    if workload == "json":
        # Its JSON reader parses times many times slower than this does.
        times = {name: polars.String() for name, kind in schema.items() if kind == types["timestamp"]}
        rows = polars.scan_ndjson(f"{source}/*.json", schema=schema | times)
        rows = rows.with_columns(polars.col(*times).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us"))
    else:
        rows = polars.scan_csv(f"{source}/*.csv", schema=schema)
    if workload == "clean":
        rows = rows.filter(polars.sql_expr(IS_VALID)).unique("ride_id", keep="first")
    rows.sink_delta(table, delta_write_options={"partition_by": PARTITION_BY})


def with_duckdb(workload: str, source: str, table: str) -> None:
    import duckdb
    from deltalake import write_deltalake

    columns = column_types(workload != "append")
    csv = f"read_csv('{source}/*.csv', header=true, auto_detect=false, columns={columns})"
    queries = {
        "append": f"select * from {csv}",
        "clean": f"select distinct on (ride_id) * from {csv} where {IS_VALID}",
        "json": f"select * from read_json('{source}/*.json', format='newline_delimited', columns={columns})",
    }
    rows = duckdb.sql(queries[workload])
    assert rows is not None
    write_deltalake(table, rows.to_arrow_reader(65536), partition_by=PARTITION_BY)


PEERS = {"Polars": with_polars, "DuckDB with delta-rs": with_duckdb}

if __name__ == "__main__":
    peer, workload, source, table = sys.argv[1:]
    PEERS[peer](workload, source, table)
