"""Two daemons run the same streams while they are killed and paused, and their storage fails.

ALLUVIUM_TORTURE_KILLS is the number of kills over all the tests; 1000 is the full run. ALLUVIUM_TORTURE_SEED repeats a
run's input and choices, though not its timing. Use `-s` to see the figures of a run that passes.
"""

import json
import os
import re
import secrets
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

import pytest
from pyarrow import dataset, fs

from delta_log import actions, names_in, orphans
from processes import PATIENCE, http, wait_for
from product import stream
from s3 import Fault, Minio, faulty_proxy
from stores import Store

KILLS = int(os.environ.get("ALLUVIUM_TORTURE_KILLS", 30))
SEED = int(os.environ.get("ALLUVIUM_TORTURE_SEED", secrets.randbits(32)))

STREAMS = {
    "append": {},
    # Which copy of a key comes first depends on when a writer sees each file, so only what they share is kept.
    "dedup": {"steps": [{"dedup": {"keys": ["id"]}}, {"select": ["id", "side"]}]},
    "upsert": {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"},
}
COLUMNS = ["id", "version", "side"]
BACKLOG = 3


class Feed:
    """One stream's input, and the plain model of what must become of it."""

    def __init__(self, name, source, lake):
        self.name, self.source, self.lake, self.random = name, source, lake, Random(f"{SEED} {name}")
        self.files, self.loaded, self.rows, self.malformed = 0, 0, [], []
        self.definition = stream(
            source.url(f"{name}/in"),
            lake.url(f"{name}/table"),
            files={"max_files_per_trigger": 1, "poll_interval": "100ms"},
            sink={"partition_by": ["side"]},
            name=name,
            schema="id long, version long, side string",
            checkpoint=lake.url(f"{name}/checkpoint"),
            quarantine=lake.url(f"{name}/bad"),
            **STREAMS[name],
        )
        if name == "append":
            self.definition["sinks"].append({"files": {"path": lake.url("append/files")}})

    def deliver(self):
        """Keys recur in nearby files. Versions are distinct, and arrive out of order."""
        name, lines = f"{self.files:05}.csv", [",".join(COLUMNS)]
        for _ in range(self.random.randint(1, 30)):
            key = 5 * self.files + self.random.randrange(40)
            row = (key, self.random.randrange(1000) * 10**7 + len(self.rows), ["left", "right"][key % 2])
            if self.random.random() < 0.05:
                lines.append(f"bad{key},0,left")
                self.malformed.append((name, len(lines), lines[-1]))
            else:
                lines.append(",".join(map(str, row)))
                self.rows.append(row)
        self.source.write(f"{self.name}/draft", "\n".join([*lines, ""]))
        self.source.files.move(f"{self.source.root}/{self.name}/draft", f"{self.source.root}/{self.name}/in/{name}")
        self.files += 1

    def expected(self):
        if self.name == "dedup":
            return Counter({(key, side) for key, _, side in self.rows})
        return Counter({row[0]: row for row in sorted(self.rows)}.values() if self.name == "upsert" else self.rows)

    def assert_exact(self):
        lake, name = self.lake, self.name
        assert lake.rows(f"{name}/table") == self.expected()
        assert lake.rows(f"{name}/bad", ["source", "line", "record"]) == Counter(self.malformed)
        if name == "append":
            rows = dataset.dataset(f"{lake.root}/append/files", filesystem=lake.files).to_table().to_pylist()
            assert Counter(tuple(row.values()) for row in rows) == self.expected()

    def litter(self):
        lake, name = self.lake, self.name
        hidden = [path for path in names_in(lake, name) if "/." in path]
        checkpoint = names_in(lake, f"{name}/checkpoint")
        last = lake.read(f"{name}/checkpoint/{max(path for path in checkpoint if path.startswith('log/'))}").decode()
        unnamed = [path for path in checkpoint if path.startswith(("state/", "staged/")) and path not in last]
        return [*orphans(lake, f"{name}/table"), *orphans(lake, f"{name}/bad"), *hidden, *unnamed]


class Writer:
    def __init__(self, alluvium, name):
        self.alluvium, self.data, self.log = alluvium, alluvium.folder / name, alluvium.folder / f"{name}.log"
        self.start()

    def start(self):
        self.url, self.paused_for, self.log_start = None, 0, self.log.stat().st_size if self.log.exists() else 0
        options = ["--listen", "127.0.0.1:0", "--data-dir", self.data, "--streams", self.alluvium.folder / "streams"]
        with self.log.open("a") as log:
            command, environment = [self.alluvium.binary, "serve", *options], self.alluvium.environment()
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.alluvium.folder, env=environment)

    def output(self):
        with self.log.open(errors="replace") as log:
            log.seek(self.log_start)
            return log.read()

    def statuses(self):
        """None of these faults may end the process, or fail a stream for good."""
        assert self.process.poll() is None, self.output()
        if not self.url and (listening := re.search(r"listening on (http://[\d.]+:\d+)\D", self.output())):
            self.url = listening[1]
        if self.paused_for or not self.url:
            return []
        statuses = http.get(f"{self.url}/v1/streams", timeout=PATIENCE).json()["streams"]
        assert [(status["name"], status["error"]) for status in statuses if status["state"] == "failed"] == []
        return statuses

    def pause(self, rounds):
        self.paused_for = rounds
        self.process.send_signal(signal.SIGSTOP if rounds else signal.SIGCONT)

    def kill(self):
        self.process.kill()
        return self.process.wait()


class Torture:
    def __init__(self, alluvium, source, lake):
        print(f"\nALLUVIUM_TORTURE_SEED={SEED}")
        self.alluvium, self.lake, self.random, self.figures = alluvium, lake, Random(SEED), Counter()
        self.feeds = {name: Feed(name, source, lake) for name in STREAMS}
        self.batch_seconds = 0.05
        (alluvium.folder / "streams").mkdir()
        for name, feed in self.feeds.items():
            source.files.create_dir(f"{source.root}/{name}/in")
            (alluvium.folder / f"streams/{name}.yaml").write_text(json.dumps(feed.definition | {"trigger": "asap"}))

    def look(self):
        """Keeps each stream's input ahead of it, so that a writer is never idle."""
        statuses = [status for writer in self.writers for status in writer.statuses()]
        for status in statuses:
            feed = self.feeds[status["name"]]
            if status["totals"]["files"] > feed.loaded and status["last_progress"]:
                self.batch_seconds += (status["last_progress"]["batchDuration"] / 1000 - self.batch_seconds) / 8
            feed.loaded = max(feed.loaded, status["totals"]["files"])
        for feed in self.feeds.values():
            while feed.files < feed.loaded + BACKLOG:
                feed.deliver()
        return statuses

    def loaded(self):
        self.look()
        return sum(feed.loaded for feed in self.feeds.values())

    def kill_one(self):
        """Mostly somewhere in a batch, and otherwise while the victim recovers."""
        victim = self.random.choice([writer for writer in self.writers if not writer.paused_for])
        wait_for(victim.statuses, "a writer to start")
        wait_for(lambda: self.loaded() >= self.figures["kills"] // 2, "work between the kills")
        if self.random.random() < 0.75:
            # Both writers may be backing off, which a kill also has to interrupt.
            before, deadline = self.loaded(), time.monotonic() + 1
            wait_for(lambda: self.loaded() > before or time.monotonic() > deadline, "a batch")
        time.sleep(self.random.random() * min(self.batch_seconds, 0.2))
        assert victim.kill() == -signal.SIGKILL, victim.output()
        self.figures["kills"] += 1
        victim.start()

    def pause_or_wake(self):
        """A few pauses last long enough for the other writer to store a snapshot, and delete what it covers."""
        if sleeper := next((writer for writer in self.writers if writer.paused_for), None):
            sleeper.pause(sleeper.paused_for - 1)
        elif self.random.random() < 0.4:
            long_pause = KILLS // 8 if self.random.random() < 0.02 else 0
            self.random.choice(self.writers).pause(self.random.randint(1, 3) + long_pause)
            self.figures["pauses"] += 1

    def run(self, share, calamity=None):
        kills, started = round(KILLS * share), time.monotonic()
        with ExitStack() as stack:
            self.writers = []
            for name in ["first", "second"]:
                self.writers.append(Writer(self.alluvium, name))
                stack.callback(self.writers[-1].kill)
            for number in range(kills):
                if calamity and number % 25 == min(kills, 25) // 2:
                    calamity()
                self.kill_one()
                self.pause_or_wake()
            self.figures.update(batches=self.loaded(), seconds=round(time.monotonic() - started))

    def finish(self):
        """One undisturbed run must leave each stream exact, and clear up after all the others."""
        for name, feed in self.feeds.items():
            # What a batch left behind is litter only once that batch is settled.
            feed.deliver()
            self.alluvium.run(feed.definition)
            feed.assert_exact()
            operations = [commit["operation"] for commit in actions(self.lake, "commitInfo", f"{name}/table")]
            self.figures.update(rows=len(feed.rows), quarantined=len(feed.malformed))
            self.figures.update(compactions=operations.count("OPTIMIZE"))
        print(dict(self.figures))
        for feed in self.feeds.values():
            assert feed.litter() == []
            audit = self.alluvium("verify", self.alluvium.save(feed.definition))
            assert audit.returncode == 0, audit.stdout + audit.stderr


def test_kills_and_pauses_on_a_disk_lose_and_double_nothing(alluvium, disk):
    torture = Torture(alluvium, disk, disk)

    torture.run(share=0.5)

    torture.finish()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={16 + KILLS // 4}m", "tmpfs", folder]
    mounted = subprocess.run(command, capture_output=True, text=True)
    if mounted.returncode:
        pytest.skip(f"a full disk needs a tmpfs, and mounting one is not allowed: {mounted.stderr.strip()}")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_disk_that_fills_up_loses_and_doubles_nothing(alluvium, disk, small_disk):
    torture = Torture(alluvium, disk, Store(str(small_disk), fs.LocalFileSystem()))

    def fill_the_disk():
        with (small_disk / "ballast").open("wb", buffering=0) as ballast:

            def is_felt():
                # A few pages are left, so that any write of a batch may be the one that fails.
                with suppress(OSError):
                    space = os.statvfs(small_disk)
                    spare = torture.random.randrange(8)
                    os.posix_fallocate(ballast.fileno(), ballast.seek(0, 2), (space.f_bavail - spare) * space.f_frsize)
                return any("No space left" in (status["error"] or "") for status in torture.look())

            wait_for(is_felt, "a stream to say that the disk is full")
        (small_disk / "ballast").unlink()
        torture.figures["full disks"] += 1

    torture.run(share=0.2, calamity=fill_the_disk)

    torture.finish()


def test_a_bucket_that_restarts_refuses_and_drops_replies_loses_and_doubles_nothing(alluvium, tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as minio:
        bucket, random, faults = minio.new_bucket(), Random(SEED), []
        torture = Torture(alluvium, bucket, bucket)

        def choose_fault(method, _target):
            if random.random() < (0.01 if method in ("GET", "HEAD") else 0.06):
                faults.append(random.choice([fault for fault in Fault if fault != Fault.IGNORE_CONDITION]))
                return faults[-1]
            return None

        def restart():
            minio.restart()
            torture.figures["restarts"] += 1

        with faulty_proxy(minio, choose_fault) as endpoint:
            alluvium.variables |= minio.variables | {"AWS_ENDPOINT_URL": endpoint}
            torture.run(share=0.3, calamity=restart)
        torture.figures.update(fault.name.lower() for fault in faults)
        alluvium.variables |= minio.variables

        torture.finish()
