"""What every workload is given, and what it reports."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import inputs
from measure import MIB, Command, Usage
from trips import PARTITION_BY, column_types

Definition = dict[str, object]


@dataclass(frozen=True)
class Bench:
    binary: Path
    cache: Path
    runs: int
    scale: float

    def scaled(self, rows: int) -> int:
        return max(round(rows * self.scale), 1000)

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


def trip_stream(source: Path, table: Path, typed: bool = False, steps: Sequence[object] = ()) -> Definition:
    return {
        "name": "trips",
        "source": {"files": {"path": str(source)}},
        "schema": ", ".join(f"{name} {kind}" for name, kind in column_types(typed).items()),
        "steps": steps,
        "sinks": [{"delta": {"path": str(table), "partition_by": PARTITION_BY}}],
        "trigger": "available_now",
    }


@dataclass(frozen=True)
class Result:
    contender: str
    usages: list[Usage]
    note: str

    def markdown(self, workload: str) -> str:
        peak_rss = median(usage.peak_rss for usage in self.usages) / MIB
        return (
            f"| {workload} | {self.contender} | {median_time(self.usages):.2f} s | {peak_rss:.0f} MiB | {self.note} |"
        )


HEADER = "| Workload | Contender | Wall time | Peak RSS | Notes |\n|---|---|--:|--:|---|"


def median_time(usages: list[Usage]) -> float:
    return median(usage.seconds for usage in usages)
