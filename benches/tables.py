"""Reads tables back with Polars and delta-rs. Rows come from the data files: statistics are the writer's own claim."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import buckets
from measure import Variables, apart


@dataclass(frozen=True)
class Contents:
    rows: int
    size: int
    codec: str
    # Sums of hashes, which no order changes: of whole rows, and of the first column alone.
    row_digest: int
    key_digest: int


def contents(table: str, variables: Variables | None = None) -> Contents:
    import polars
    from deltalake import DeltaTable

    delta = DeltaTable(table, storage_options=dict(variables or {}))
    sizes = polars.DataFrame(delta.get_add_actions())["size_bytes"]
    scan = polars.scan_delta(table, storage_options=dict(variables) if variables else None)
    # Only Alluvium's rules add these two columns, and only some writers give times a zone.
    scan = scan.drop("_errors", "_warnings", strict=False).with_columns(polars.selectors.datetime().dt.epoch("us"))
    columns = scan.collect_schema().names()
    hashes = {"row": polars.struct(sorted(columns)).hash(), "key": polars.col(columns[0]).hash()}
    sums = scan.select(polars.len(), **{name: value.cast(polars.Int128).sum() for name, value in hashes.items()})
    rows, row_digest, key_digest = sums.collect(engine="streaming").row(0)
    return Contents(rows, int(sizes.sum()), codecs(delta.file_uris(), variables), row_digest, key_digest)


def codecs(files: Sequence[str], variables: Variables | None) -> str:
    """Asks the footers, since a file's name need not tell. A table that two programs wrote may have two codecs."""
    from pyarrow import parquet  # type: ignore[import-untyped]

    store = buckets.client(variables) if variables else None
    footers = [parquet.read_metadata(file.removeprefix("s3://"), filesystem=store) for file in files]
    names = {footer.row_group(0).column(0).compression.lower() for footer in footers if footer.num_row_groups}
    return " and ".join(sorted(names))


def expect_rows(tables: Sequence[Path], expected: int) -> int:
    """Returns the number of live files."""
    counts = apart(count_rows_and_files, tables)
    for table, (found, _) in zip(tables, counts, strict=True):
        if found != expected:
            raise SystemExit(f"{table} has {found:,} rows, not {expected:,}")
    return sum(files for _, files in counts)


def count_rows_and_files(tables: Sequence[Path]) -> list[tuple[int, int]]:
    import polars
    from deltalake import DeltaTable

    listings = [DeltaTable(table).file_uris() for table in tables]
    return [(polars.scan_parquet(files).select(polars.len()).collect().item(), len(files)) for files in listings]
