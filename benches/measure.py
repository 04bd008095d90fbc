"""Times whole processes."""

import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

MIB = 1 << 20
Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_rss: int


def measure(command: Command) -> Usage:
    # Otherwise one contender pays for flushing the output of the one before.
    os.sync()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, resources = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            output.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{output.read()}")
    return Usage(seconds, resources.ru_maxrss * 1024)


def apart(function: Callable[Parameters, Value], *arguments: Parameters.args, **named: Parameters.kwargs) -> Value:
    """Calls a function in a process of its own. On Linux a child's peak RSS starts at ours, so we must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **named).result()


def expect_rows(tables: Sequence[Path], expected: int) -> None:
    for table, found in zip(tables, apart(count_rows, tables), strict=True):
        if found != expected:
            raise SystemExit(f"{table} has {found:,} rows, not {expected:,}")


def count_rows(tables: Sequence[Path]) -> list[int]:
    """Counts in the data files, since the log's statistics are the writer's own claim."""
    import polars
    from deltalake import DeltaTable

    scans = [polars.scan_parquet(DeltaTable(table).file_uris()) for table in tables]
    return [scan.select(polars.len()).collect().item() for scan in scans]
