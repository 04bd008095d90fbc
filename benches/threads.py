"""How evenly a load spreads over its threads, which lets two cores tell how many it could use."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import Bench, Result, at_most, median_cpu
from comparison import LOADS, Load, table_in
from measure import apart, measure, warm
from tables import contents

THREADS = 16
PAUSE = 0.002
PERCENT_LIMIT = 10


@dataclass(frozen=True)
class Thread:
    name: str
    cpu_seconds: float
    # The numbers of the first and the last sample in which it was alive.
    first: int
    last: int


def sample(threads: dict[str, Thread], pid: int) -> None:
    """Samples until the process exits. Linux forgets a thread's CPU time when it ends, so the last sample must do."""
    tasks, number, exited = Path(f"/proc/{pid}/task"), 0, False
    while not exited:
        # The main thread stays until the exit status is collected, so one more sample sees all of its time.
        exited = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        for task in tasks.iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                seconds, known = int((task / "schedstat").read_bytes().split()[0]) / 1e9, threads.get(task.name)
                # A new thread has its parent's name until it has run for long enough to set its own.
                is_named = known and known.cpu_seconds > PAUSE
                name = known.name if known and is_named else (task / "comm").read_text().strip()
                threads[task.name] = Thread(name, seconds, known.first if known else number, number)
        number += 1
        time.sleep(PAUSE)


def cpu_seconds(threads: Iterable[Thread]) -> float:
    return sum(thread.cpu_seconds for thread in threads)


def busiest_succession(threads: list[Thread]) -> list[Thread]:
    """Finds the threads that lived one after another, and took the most CPU time together.

    They count as one thread. Otherwise a lone reader that is started anew for each of ten batches would pass for ten.
    """
    successions: list[list[Thread]] = []
    for thread in sorted(threads, key=lambda thread: thread.last):
        ended = (earlier for earlier in successions if earlier[-1].last < thread.first)
        successions.append([*max(ended, key=cpu_seconds, default=[]), thread])
    return max(successions, key=cpu_seconds)


def describe(threads: list[Thread], total: float) -> str:
    by_name: dict[str, list[Thread]] = {}
    for thread in threads:
        by_name.setdefault(thread.name, []).append(thread)
    busiest = max(map(busiest_succession, by_name.values()), key=cpu_seconds)
    share = at_most("{:.1f}%", 100 * cpu_seconds(busiest) / total, PERCENT_LIMIT)
    notes = [f"{share} on `{busiest[0].name}`"]
    if len(busiest) > 1:
        alone = max(threads, key=lambda thread: thread.cpu_seconds)
        notes[0] += f", as {len(busiest)} threads in succession"
        notes.append(f"{alone.cpu_seconds / total:.1%} on a single `{alone.name}`")
    groups = sorted(by_name.items(), key=lambda group: -cpu_seconds(group[1]))
    shares = ", ".join(f"{len(group)} `{name}` {cpu_seconds(group) / total:.0%}" for name, group in groups)
    return "; ".join([*notes, shares, f"{max(1 - cpu_seconds(threads) / total, 0):.1%} unseen"])


def spread(bench: Bench, name: str, load: Load) -> Result:
    seen: dict[str, Thread] = {}
    with load.source(bench) as (source, rows, bucket), bench.scratch() as folder:
        if isinstance(source, Path):
            warm(source)
        table, variables = table_in(folder, bucket), {**(bucket or {}), "ALLUVIUM_THREADS": str(THREADS)}
        usages = [measure(load.own(bench)(str(source), table, folder), variables, partial(sample, seen))]
        if (found := apart(contents, table, bucket).rows) != rows:
            raise SystemExit(f"{name} wrote {found:,} rows, not {rows:,}")
    return Result(name, usages, describe(list(seen.values()), median_cpu(usages)))


def threads(bench: Bench) -> list[Result]:
    """The busiest thread's share of the CPU time of each load of `compare`, with 16 threads. Run once."""
    return [spread(bench, name, load) for name, load in LOADS.items()]
