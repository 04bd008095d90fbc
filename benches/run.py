#!/usr/bin/env python3
"""Runs a release build of Alluvium beside its peers, and prints a Markdown table of medians. Linux only."""

import argparse
import os
from importlib.metadata import version
from pathlib import Path

import daemon
import loads
import topics
from bench import HEADER, Bench

WORKLOADS = {
    workload.__name__: workload
    for workload in [
        *[loads.append, loads.one_file, loads.clean, loads.rules, loads.json, loads.keys],
        *[topics.kafka, topics.continuous, daemon.idle, daemon.busy],
    ]
}


def main() -> None:
    listing = "\n".join(f"  {name:12}{workload.__doc__}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"workloads:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--binary", type=Path, required=True, help="the alluvium binary")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="share of the full input (default: %(default)s)")
    parser.add_argument(
        "--cache", type=Path, default="/var/tmp/alluvium-bench", help="for input and tables (default: %(default)s)"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file; build it with `cargo build --release`")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    bench = Bench(arguments.binary.resolve(), arguments.cache.resolve(), arguments.runs, arguments.scale)

    libraries = ", ".join(f"{name} {version(name)}" for name in ["polars", "duckdb", "deltalake"])
    print(f"{len(os.sched_getaffinity(0))} cores; median of {bench.runs}; {libraries}\n\n{HEADER}", flush=True)
    for name in arguments.workloads or WORKLOADS:
        for result in WORKLOADS[name](bench):
            print(result.markdown(name), flush=True)


if __name__ == "__main__":
    main()
