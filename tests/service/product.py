"""Drives the alluvium binary as a user would."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from processes import PATIENCE, http, server, wait_for

PROTOCOL_STEPS = ["processed", "committed", "published_first", "published"]
OUTCOMES = ["written", "duplicate", "filtered", "quarantined", "aggregated"]


def stream(source, table, *, files=None, sink=None, **settings):
    """A definition that loads what is in `source` and exits."""
    return {
        "name": "test",
        "source": {"files": {"path": str(source), **(files or {})}},
        "sinks": [{"delta": {"path": str(table), **(sink or {})}}],
        "trigger": "available_now",
        **settings,
    }


def summary(result, status=0):
    """The `--json` line of a run, which must account for every row."""
    assert result.returncode == status, result.stderr
    totals = json.loads(result.stdout.splitlines()[-1])
    assert totals["rows_read"] == sum(totals[f"rows_{outcome}"] for outcome in OUTCOMES)
    return totals


@dataclass
class Alluvium:
    binary: Path
    folder: Path
    variables: dict

    def environment(self, **extra):
        """Nothing is inherited, so no test can reach the developer's own buckets."""
        return {"TMPDIR": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true", **self.variables, **extra}

    def __call__(self, *arguments, **variables):
        return subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=self.environment(**variables),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def save(self, definition):
        if isinstance(definition, os.PathLike):
            return definition
        path = self.folder / "stream.yaml"
        path.write_text(yaml.safe_dump(definition, sort_keys=False))
        return path

    def attempt(self, definition, **variables):
        return self("run", self.save(definition), "--json", **variables)

    def run(self, definition, **variables):
        return summary(self.attempt(definition, **variables))

    def crash(self, definition, step, batch):
        result = self.attempt(definition, ALLUVIUM_CRASH_AT=f"{step}:{batch}")
        assert result.returncode == -signal.SIGKILL, f"not killed at {step}:{batch} (a debug build?)\n{result.stderr}"

    @contextmanager
    def serve(self, *arguments):
        """Runs the daemon in an empty working folder, and kills it at the end."""
        home, data, log = self.folder / "home", self.folder / "daemon-data", self.folder / "daemon.log"
        home.mkdir(exist_ok=True)
        command = [self.binary, "serve", "--listen", "127.0.0.1:0", "--data-dir", data, *arguments]

        def is_listening():
            return re.search(r"listening on (http://127\.0\.0\.1:\d+)\D", log.read_text())

        with server(command, log, is_listening, cwd=home, env=self.environment()) as listening:
            yield Daemon(listening[1], home, log)


@dataclass
class Daemon:
    url: str
    home: Path
    log: Path

    def get(self, route):
        reply = http.get(self.url + route, timeout=PATIENCE)
        assert reply.status_code == 200, reply.text
        return reply

    def put(self, definition):
        return http.put(f"{self.url}/v1/streams/{definition['name']}", json=definition, timeout=PATIENCE)

    def create(self, definition):
        reply = self.put(definition)
        assert reply.status_code == 201, reply.text

    def query(self, name, sql):
        reply = http.post(f"{self.url}/v1/streams/{name}/query", json={"sql": sql}, timeout=PATIENCE)
        assert reply.status_code == 200, reply.text
        return reply.json()["rows"]

    def final_status(self, name):
        def if_ended():
            status = self.get(f"/v1/streams/{name}").json()
            return status["state"] in ("finished", "failed") and status

        return wait_for(if_ended, f"stream {name} to end")
