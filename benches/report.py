"""Keeps results as JSON, and sets them beside their targets in Markdown."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import OURS, Result, at_least, at_most, median_cpu, median_rss, median_time
from measure import MIB, Usage

TABLE_SIZE_LIMIT = 1.1


@dataclass(frozen=True)
class Target:
    title: str
    speedup: float
    mib: int | None = None


TARGETS = {
    "append": Target("5 million rows, 50 files", 2.5, 300),
    "one_file": Target("The same in one file", 2.2, 300),
    "gzip": Target("The same in 50 gzip files", 1.8, 300),
    "clean": Target("Types, rules and dedup", 3, 350),
    "small_files": Target("10,000 files of 50 rows", 6, 200),
    "bucket": Target("Bucket to bucket", 2.2, 500),
    "wide": Target("100 numeric columns", 1),
    "quoted": Target("Quoted text", 1),
    "json": Target("JSON Lines", 1),
    "nested_json": Target("Nested JSON", 2),
    "latency": Target("Arrival to commit; idle", 8, 80),
}


@dataclass(frozen=True)
class Outcome:
    # The binary, machine and libraries, since workloads may be rerun singly.
    setting: str
    results: list[Result]


def read(path: Path) -> dict[str, Outcome]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    for outcome in saved.values():
        outcome["results"] = [
            Result(**result | {"usages": [Usage(**usage) for usage in result["usages"]]})
            for result in outcome["results"]
        ]
    return {name: Outcome(**outcome) for name, outcome in saved.items()}


def save(path: Path, name: str, outcome: Outcome | None) -> None:
    """None forgets a workload that failed, so that its earlier figures do not pass for new ones."""
    outcomes = read(path) | {name: outcome}
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps({name: asdict(outcome) for name, outcome in outcomes.items() if outcome}))
    draft.replace(path)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.5 else f"{seconds * 1000:.3g} ms"


def mebibytes(size: float) -> str:
    return f"{size / MIB:,.0f} MiB" if size >= 10 * MIB else f"{size / MIB:.2f} MiB"


def speedup(results: list[Result]) -> float:
    times = {result.contender: median_time(result.usages) for result in results}
    ours = times.pop(OURS)
    return min(times.values()) / ours


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def figures(name: str, results: list[Result]) -> list[str]:
    return [
        row(
            f"`{name}`",
            result.contender,
            str(len(result.usages)),
            duration(median_time(result.usages)),
            duration(cpu) if (cpu := median_cpu(result.usages)) else "",
            mebibytes(median_rss(result.usages)),
            f"{mebibytes(result.table_size)}, {result.codec}" if result.table_size else "",
            result.note,
        )
        for result in results
    ]


def verdict(name: str, results: list[Result]) -> str:
    target, (ours, *peers), ratio = TARGETS[name], results, speedup(results)
    speed = at_least("{:.2f} times", ratio, target.speedup)
    rss = median_rss(ours.usages)
    memory = at_most("{:.0f} MiB", rss / MIB, target.mib) if target.mib else mebibytes(rss)
    sizes = [
        at_most(f"{{:.2f}} of {peer.contender} with {peer.codec}", ours.table_size / peer.table_size, TABLE_SIZE_LIMIT)
        for peer in peers
        if ours.table_size and peer.table_size
    ]
    return row(f"`{name}`", speed, memory, "; ".join(sizes))


def markdown(outcomes: dict[str, Outcome]) -> str:
    settings: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        settings.setdefault(outcome.setting, []).append(name)
    lines = [f"- {setting}: {', '.join(names)}" for setting, names in settings.items()]
    lines += [
        "",
        row("Workload", "Contender", "Samples", "Time", "CPU", "Memory", "Table", "Notes"),
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    lines += [line for name, outcome in outcomes.items() for line in figures(name, outcome.results)]
    if verdicts := [verdict(name, outcomes[name].results) for name in TARGETS if name in outcomes]:
        lines += ["", row("Workload", "Speed over the fastest peer", "Memory", "Table size"), "|---|---|---|---|"]
    return "\n".join(lines + verdicts)
