#!/usr/bin/env python3
"""Runs a release build of Alluvium beside its peers, and prints medians as Markdown. Linux only.

Results are saved after each workload. Without --binary, the saved ones are printed and drawn again.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import chart
import comparison
import daemon
import dimensions
import growth
import latency
import loads
import report
import threads
import topics
import traffic
import upserts
from bench import Bench

GROUPS = {
    "compare": [
        *[comparison.append, comparison.one_file, comparison.gzip, comparison.clean, comparison.small_files],
        *[comparison.bucket, comparison.wide, comparison.quoted, comparison.json, comparison.nested_json],
    ],
    "spark": [comparison.append_spark, comparison.clean_spark, latency.latency],
    "costs": [threads.threads, loads.scaling, traffic.requests],
    "growth": [growth.batches, growth.long_run, growth.ledger, loads.partitions, loads.huge_file],
    "features": [loads.rules, loads.keys, topics.continuous, daemon.idle, daemon.busy],
    "kafka": [topics.kafka_json, topics.kafka_avro],
    "upserts": [
        *[upserts.first_upsert, upserts.upsert, upserts.upsert_vectors, upserts.upsert_bucket],
        *[upserts.cold_state, upserts.key_shards],
    ],
    "dimensions": [dimensions.history, dimensions.lookup],
    "large": [upserts.many_keys],
}
# `large` takes many minutes and many gigabytes of disk, so it runs only when it is named.
DEFAULT_GROUPS = [name for name in GROUPS if name != "large"]
WORKLOADS = {workload.__name__: workload for group in GROUPS.values() for workload in group}
CHART = Path(__file__).resolve().parent.parent / "docs/benchmarks.svg"


def parse() -> argparse.Namespace:
    listing = "\n".join(
        f"{name}:\n" + "".join(f"  {workload.__name__:16}{workload.__doc__}\n" for workload in group)
        for name, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a workload or a group (default: all but large)")
    parser.add_argument("--binary", type=Path, help="the alluvium binary")
    parser.add_argument("--sail", type=Path, help="a virtual environment with Sail (default: leave Sail out)")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="share of the full input (default: %(default)s)")
    parser.add_argument(
        "--cache", type=Path, default="/var/tmp/alluvium-bench", help="for input and tables (default: %(default)s)"
    )
    parser.add_argument("--results", type=Path, help="default: results-SCALE.json in the cache")
    parser.add_argument("--chart", type=Path, help="default: docs/benchmarks.svg, or beside the results if scaled")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORKLOADS | GROUPS]:
        parser.error(f"unknown workload {unknown[0]}; choose from {', '.join(GROUPS | WORKLOADS)}")
    if arguments.binary and not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file; build it with `cargo build --release`")
    if arguments.sail and not (arguments.sail / "bin/sail").is_file():
        parser.error(f"{arguments.sail} has no Sail; install benches/requirements-sail.txt into it")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    arguments.results = arguments.results or arguments.cache / f"results-{arguments.scale:g}.json"
    arguments.chart = arguments.chart or (CHART if arguments.scale == 1 else arguments.results.with_suffix(".svg"))
    if not arguments.binary and not arguments.results.exists():
        parser.error(f"give --binary; there are no results in {arguments.results} to print")
    return arguments


def setting(bench: Bench) -> str:
    with bench.binary.open("rb") as file:
        build = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    libraries = ", ".join(f"{name} {version(name)}" for name in ["polars", "duckdb", "deltalake", "pyarrow", "pyspark"])
    if bench.sail:
        ask = "from importlib.metadata import version; print(version('pysail'))"
        libraries += f", pysail {subprocess.check_output([bench.sail, '-c', ask], text=True).strip()}"
    return (
        f"binary {build}, scale {bench.scale:g}, --runs {bench.runs}, {len(os.sched_getaffinity(0))} cores, {libraries}"
    )


def run(bench: Bench, names: list[str], results: Path) -> list[str]:
    """Returns the workloads that failed. They do not stop the others."""
    bench.cache.mkdir(parents=True, exist_ok=True)
    failed, described = [], setting(bench)
    for name in names:
        start = time.monotonic()
        try:
            outcome = report.Outcome(described, WORKLOADS[name](bench))
            print(*report.figures(name, outcome.results), sep="\n", file=sys.stderr)
        except (SystemExit, Exception) as error:
            print(f"{name} failed: {type(error).__name__}: {error}", file=sys.stderr)
            outcome = None
            failed.append(name)
        report.save(results, name, outcome)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return failed


def main() -> None:
    arguments = parse()
    chosen = [GROUPS.get(name) or [WORKLOADS[name]] for name in arguments.names or DEFAULT_GROUPS]
    names, failed = [workload.__name__ for group in chosen for workload in group], []
    if arguments.binary:
        sail = arguments.sail and arguments.sail.resolve() / "bin/python"
        bench = Bench(arguments.binary.resolve(), arguments.cache.resolve(), arguments.runs, arguments.scale, sail)
        failed = run(bench, names, arguments.results)
    outcomes = report.read(arguments.results)
    shown = {name: outcomes[name] for name in names if name in outcomes}
    print(report.markdown(shown))
    if shown.keys() & report.TARGETS.keys():
        arguments.chart.write_text(chart.draw(outcomes))
        print(f"drew {arguments.chart}", file=sys.stderr)
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
