"""Short ways to ask the binary and the daemon about a stream."""

import json
import re

from processes import PATIENCE, http


def sql(alluvium, definition, query):
    result = alluvium("sql", alluvium.save(definition), query, "--format", "json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def ledger(alluvium, definition):
    """The rows of the `files` table, by path."""
    return {row["path"]: row for row in sql(alluvium, definition, "select * from files")}


def statuses(alluvium, definition):
    return {path: row["status"] for path, row in ledger(alluvium, definition).items()}


def json_line(result, status=0):
    assert result.returncode == status, (result.stdout, result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def verify(alluvium, definition):
    result = alluvium("verify", alluvium.save(definition))
    assert result.returncode == 0, result.stdout + result.stderr


def post(daemon, route, body=None):
    return http.post(daemon.url + route, json=body, timeout=PATIENCE)


def status_of(daemon, name="test"):
    return daemon.get(f"/v1/streams/{name}").json()


def metric(daemon, series):
    found = re.search(rf"^{re.escape(series)} (\S+)$", daemon.get("/metrics").text, re.MULTILINE)
    return found and float(found[1])
