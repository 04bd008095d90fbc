"""Times whole processes, and reads their memory."""

import multiprocessing
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ParamSpec, TypeVar

import psutil

MIB = 1 << 20
PATIENCE = 300
Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")
Command = Sequence[str | Path]
Variables = Mapping[str, str]


@dataclass(frozen=True)
class Usage:
    seconds: float
    rss: int
    # Only a process that is measured from its start to its exit has this.
    cpu_seconds: float | None = None


def environment(variables: Variables | None) -> dict[str, str]:
    """Inherits no settings, keys or proxies: every contender runs with its defaults, and only against our servers."""
    inherited = {name: os.environ[name] for name in ["PATH", "JAVA_HOME", "TMPDIR"] if name in os.environ}
    return {**inherited, "AWS_EC2_METADATA_DISABLED": "true", **(variables or {})}


def failure(command: Command, what: str, output: IO[str]) -> SystemExit:
    output.seek(0)
    return SystemExit(f"{' '.join(map(str, command))} {what}:\n{output.read()[-4000:]}")


def measure(command: Command, variables: Variables | None = None, watch: Callable[[int], None] | None = None) -> Usage:
    """`watch` is given the process's id. It must leave the exit status for us to collect."""
    # Otherwise one contender pays for flushing the output of the one before.
    os.sync()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment(variables))
        if watch:
            watch(process.pid)
        _, status, resources = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise failure(command, f"exited with {process.returncode}", output)
    return Usage(seconds, resources.ru_maxrss * 1024, resources.ru_utime + resources.ru_stime)


@dataclass(frozen=True)
class Running:
    command: Command
    process: subprocess.Popen[bytes]
    output: IO[str]

    def wait_for(self, condition: Callable[[], bool], pause: float = 0.0005) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None:
                raise failure(self.command, f"exited with {self.process.returncode}", self.output)
            if time.monotonic() > deadline:
                raise failure(self.command, f"kept us waiting for {PATIENCE} s", self.output)
            time.sleep(pause)

    def rss(self) -> int:
        return psutil.Process(self.process.pid).memory_info().rss

    def rss_with_children(self) -> int:
        children = psutil.Process(self.process.pid).children(recursive=True)
        return self.rss() + sum(child.memory_info().rss for child in children)


@contextmanager
def running(command: Command, variables: Variables | None = None) -> Iterator[Running]:
    with (
        tempfile.TemporaryFile("a+") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment(variables), process_group=0) as process,
    ):
        try:
            yield Running(command, process, output)
            if process.poll() is not None:
                raise failure(command, f"exited with {process.returncode}", output)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def peak_rss(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def warm(folder: Path) -> None:
    """Reads input into the page cache, or the first contender alone would wait for the disk."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            while file.read(MIB):
                pass


def apart(function: Callable[Parameters, Value], *arguments: Parameters.args, **named: Parameters.kwargs) -> Value:
    """Calls a function in a process of its own. On Linux a child's peak RSS starts at ours, so we must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **named).result()
