"""What every workload is given, and what it reports."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import inputs
from measure import Command, Usage
from trips import PARTITION_BY, column_types

OURS = "Alluvium"
Definition = dict[str, object]


@dataclass(frozen=True)
class Bench:
    binary: Path
    cache: Path
    runs: int
    scale: float
    # The Python of the virtual environment that holds Sail. Without one, Sail is left out.
    sail: Path | None = None

    def scaled(self, count: int, least: int = 1000) -> int:
        return max(round(count * self.scale), least)

    def trips(self, files: int = 50) -> inputs.Input:
        return inputs.trips(self.cache, self.scaled(5_000_000), files)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.cache) as folder:
            yield Path(folder)

    def command(self, definition: Definition, folder: Path) -> Command:
        path = folder / "stream.yaml"
        path.write_text(json.dumps(definition))
        return [self.binary, "run", path]


def stream(
    source: Path | str, table: Path | str, columns: dict[str, str], partition_by: Sequence[str] = (), **files: object
) -> Definition:
    return {
        "name": "bench",
        "source": {"files": {"path": str(source), **files}},
        "schema": ", ".join(f"{name} {kind}" for name, kind in columns.items()),
        "sinks": [{"delta": {"path": str(table), "partition_by": partition_by}}],
        "trigger": "available_now",
    }


def trip_stream(source: Path, table: Path, typed: bool = False) -> Definition:
    return stream(source, table, column_types(typed), PARTITION_BY)


@dataclass(frozen=True)
class Result:
    contender: str
    usages: list[Usage]
    note: str = ""
    table_size: int | None = None
    codec: str = ""


def median_time(usages: list[Usage]) -> float:
    return median(usage.seconds for usage in usages)


def median_rss(usages: list[Usage]) -> float:
    return median(usage.rss for usage in usages)


def median_cpu(usages: list[Usage]) -> float:
    """Gives 0 where CPU time was not measured."""
    return median(usage.cpu_seconds or 0 for usage in usages)


def rate(rows: int, usages: list[Usage]) -> str:
    return f"{rows:,} rows, {rows / median_time(usages) / 1e6:.2f} million a second"


def at_most(figure: str, value: float, limit: float) -> str:
    """Words a value beside its target, as in `at_most("{:.0f} MiB", 90, 80)`."""
    return f"{figure.format(value)} ({'within' if value <= limit else '**over**'} {limit:g})"


def at_least(figure: str, value: float, goal: float) -> str:
    return f"{figure.format(value)} ({'reaches' if value >= goal else '**short of**'} {goal:g})"
