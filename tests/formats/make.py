"""Stores what a release leaves on disk, for tests/service/test_stored_formats.py to open with every later one.

    python tests/formats/make.py BINARY

It writes <format>/stored.tar.xz beside itself. Run it once for each new format; a released archive is never made again.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
import urllib.request
from pathlib import Path

# Checkpoints hold absolute paths, so this one is stored in the archive.
HOME = Path("/tmp/alluvium-fixture")

STREAMS: dict[str, dict[str, object]] = {
    "orders": {"schema": "id long, city string", "steps": [{"dedup": {"keys": ["id"]}}]},
    "latest": {
        "schema": "id long, version long, city string",
        "steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}],
        "output_mode": "update",
    },
    "windows": {
        "schema": "at timestamp, city string, amount long",
        "watermark": {"column": "at", "delay": "5m"},
        "steps": [
            {"aggregate": {"window": "10m", "by": ["city"], "columns": {"total": "sum(amount)", "n": "count(*)"}}}
        ],
    },
}


def define(name: str) -> Path:
    definition = {
        "name": name,
        "source": {"files": {"path": f"{HOME}/{name}/in", "max_files_per_trigger": 1}},
        "sinks": [{"delta": {"path": f"{HOME}/{name}/table", "partition_by": ["city"]}}],
        "trigger": "available_now",
        **STREAMS[name],
    }
    path = HOME / f"{name}.yaml"
    path.write_text(json.dumps(definition))
    return path


def load(binary: Path, name: str, files: dict[str, str], status: int = 0) -> None:
    """Adds each text to its file, and runs the stream."""
    (HOME / name / "in").mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        with (HOME / name / "in" / file).open("a") as output:
            output.write(text)
        os.utime(output.name, (time.time() - 3600,) * 2)
    result = subprocess.run([binary, "run", define(name)], env={}, capture_output=True, text=True)
    assert result.returncode == status, result.stderr


def unpublish(table: Path) -> None:
    """As if the writer had died between its commit and this table's. A release build cannot be told to crash."""
    last = max(table.glob("_delta_log/*.json"))
    assert '"txn"' in last.read_text()
    last.unlink()


def make_streams(binary: Path) -> None:
    # Over 100 batches, for a snapshot. Most rows are duplicates, which keeps the archive small.
    orders = {f"{number:03}.csv": f"id,city\n{number // 10},Oslo\n" for number in range(103)}
    load(binary, "orders", {"000 cut.csv.gz": "not gzip", **orders, "001.csv": "id,city\nearly,Oslo\n"}, status=3)
    load(binary, "orders", {"000.csv": "50,São Paulo\n", "later 100%.csv": "id,city\n51,\nlate,Oslo\n"}, status=3)

    header = "id,version,city\n"
    load(binary, "latest", {"0.csv": f"{header}1,5,Oslo\n2,5,Oslo\n", "1.csv": f"{header}1,7,Lima\n3,5,Lima\n"})

    header, day = "at,city,amount\n", "2024-02-29T"
    first = f"{header}{day}10:01:00Z,Oslo,1\n{day}10:02:00Z,Oslo,2\n{day}10:11:00Z,Oslo,4\n"
    second = f"{header}{day}10:17:00Z,Lima,8\n{day}10:18:00Z,Oslo,lots\n"
    load(binary, "windows", {"0.csv": first, "1.csv": second})


def make_catalog(binary: Path) -> None:
    """`orders` is stopped. `shown` is meant to run, and has only a console, so it writes nowhere when it does."""
    shown = {"name": "shown", "source": {"files": {"path": f"{HOME}/latest/in"}}, "sinks": [{"console": {}}]}
    bodies = {"orders?start=false": define("orders").read_text(), "shown": json.dumps(shown)}
    command = [str(binary), "serve", "--listen", "127.0.0.1:0", "--data-dir", "daemon"]
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=HOME, env={}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as daemon:
        try:
            assert daemon.stderr
            url = next(found[1] for line in daemon.stderr if (found := re.search(r"listening on (\S+)", line.decode())))
            for route, body in bodies.items():
                headers = {"Content-Type": "application/json"}
                client.open(urllib.request.Request(f"{url}/v1/streams/{route}", body.encode(), headers, method="PUT"))
        finally:
            daemon.terminate()
            daemon.communicate()


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(binary: Path) -> None:
    HOME.mkdir()
    try:
        make_streams(binary)
        make_catalog(binary)
        unpublish(HOME / "windows/table")
        unpublish(HOME / "windows/table/_alluvium/windows/quarantine")
        record = json.loads(max(HOME.glob("orders/table/_alluvium/orders/log/*.json")).read_text())
        path = Path(__file__).parent / str(record["format"]) / "stored.tar.xz"
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(path, "x:xz") as archive:
            archive.add(HOME, ".", filter=anonymous)
        print(f"{path}: {path.stat().st_size} bytes")
    finally:
        shutil.rmtree(HOME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
