"""Other tools doing the same job. Neither keeps a checkpoint or a quarantine.

usage: peers.py PEER append|clean SOURCE TABLE
"""

import sys

from trips import IS_VALID, PARTITION_BY, column_types

# Each peer imports its libraries itself, so that it pays for no others.


def with_polars(clean: bool, source: str, table: str) -> None:
    import polars

    types = {"string": polars.String(), "timestamp": polars.Datetime("us"), "double": polars.Float64()}
    rows = polars.scan_csv(f"{source}/*.csv", schema={name: types[kind] for name, kind in column_types(clean).items()})
    if clean:
        rows = rows.filter(polars.sql_expr(IS_VALID)).unique("ride_id", keep="first")
    rows.sink_delta(table, delta_write_options={"partition_by": PARTITION_BY})


def with_duckdb(clean: bool, source: str, table: str) -> None:
    import duckdb
    from deltalake import write_deltalake

    scan = f"read_csv('{source}/*.csv', header=true, auto_detect=false, columns={column_types(clean)})"
    query = f"select distinct on (ride_id) * from {scan} where {IS_VALID}" if clean else f"select * from {scan}"
    rows = duckdb.sql(query)
    assert rows is not None
    write_deltalake(table, rows.to_arrow_reader(65536), partition_by=PARTITION_BY)


PEERS = {"Polars": with_polars, "DuckDB with delta-rs": with_duckdb}

if __name__ == "__main__":
    peer, workload, source, table = sys.argv[1:]
    PEERS[peer](workload == "clean", source, table)
