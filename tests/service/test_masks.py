"""A masked value is in the source and the quarantine, and nowhere else."""

import hmac
import io
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from commands import json_line, verify
from processes import PATIENCE, http, wait_for
from product import stream, summary

KEY = "a key of more than sixteen bytes"
MASK = {"mask": {"email": "hash", "phone": "redact"}}
SCHEMA = "id long, email string, phone long"
# Every raw value holds one of these.
SECRETS = ["hushhush", "7700900"]
RECORDS = """id,email,phone
1,hushhush1@example.org,7700900001
2,hushhush2@example.org,7700900002,one too many
3,hushhush3@example.org,tel 7700900003
4,hushhush4 without an at sign,7700900004
five,hushhush5@example.org,7700900005
6,hushhush1@example.org,7700900006
"""
RULE = {"rule": "regex", "columns": ["email"], "pattern": "@"}


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def define(store, *steps, **settings):
    settings = {"schema": SCHEMA, "steps": list(steps or [MASK]), "quarantine": store.url("private")} | settings
    return stream(store.url("in"), store.url("table"), **settings)


def assert_hidden(text):
    assert [line for line in text.splitlines() if any(secret in line for secret in SECRETS)] == []


def readable(name, content):
    """A stored file as text, with any compression undone."""
    if name.endswith(".parquet"):
        file = parquet.ParquetFile(io.BytesIO(content))
        return f"{file.read().to_pylist()}\n{file.metadata.to_dict()}"
    if name.endswith(".zst"):
        content = pyarrow.input_stream(io.BytesIO(content), compression="zstd").read()
    return content.decode(errors="replace")


def assert_stored_nowhere(store):
    names = [name for name in store.names() if not name.startswith(("in/", "private/"))]
    assert names
    for name in names:
        assert_hidden(f"{name}: {readable(name, store.read(name))}")


@pytest.fixture(autouse=True)
def _key(alluvium):
    alluvium.variables["ALLUVIUM_MASK_KEY"] = KEY


def test_hash_is_an_hmac_of_the_text_and_null_stays_null(alluvium, disk):
    disk.write("in/a.csv", "id,email,phone\n1,Zoë@example.org,7700900001\n2,,\n")

    alluvium.run(define(disk, {"mask": {"id": "hash", "EMAIL": "hash", "phone": "redact"}}))

    assert disk.rows() == {(hashed("1"), hashed("Zoë@example.org"), "***"): 1, (hashed("2"), None, None): 1}
    assert set(disk.types().values()) == {"string"}


def test_no_command_prints_a_raw_value_and_only_the_quarantine_stores_one(alluvium, store):
    steps = [{"check": {"rules": [RULE]}}, {"dedup": {"keys": ["email"]}}, MASK]
    definition = define(store, *steps)
    definition["sinks"] += [{"files": {"path": store.url("export"), "format": "csv"}}, {"console": {}}]
    store.write("in/a.csv", RECORDS)
    path = alluvium.save(definition)

    for command in [["check"], ["check", "--json"], ["run", "--json", "--strict"], ["replay"], ["verify"]]:
        result = alluvium(command[0], path, *command[1:], ALLUVIUM_LOG="debug")
        assert result.returncode == (3 if "--strict" in command else 0), result.stderr
        assert_hidden(result.stdout + result.stderr)

    assert store.rows(columns=["id", "email", "phone"]) == {(1, hashed("hushhush1@example.org"), "***"): 1}
    assert sorted(store.rows("private", ["record"])) == [(line,) for line in RECORDS.splitlines()[2:6]]
    assert_stored_nowhere(store)


@pytest.mark.parametrize(
    ("settings", "content"),
    [
        ({"steps": [{"check": {"on_error": "fail", "rules": [RULE]}}, MASK]}, RECORDS),
        ({"steps": [{"check": {"max_error_rate": 0.1, "rules": [RULE]}}, MASK]}, RECORDS),
        ({"steps": [{"derive": {"id": "cast(email as int)"}}, MASK]}, RECORDS),
        ({"format": {"csv": {"mode": "fail_fast"}}}, RECORDS.replace(",one too many", "")),
        ({"files": {"snapshot": True}}, RECORDS.replace("6,hush", "six,hush")),
        ({"files": {"row_count": {"from": "trailer", "pattern": r"rows=(\d+)"}}}, RECORDS),
        ({}, RECORDS.partition("\n")[2]),
        ({"format": {"json": {}}}, '{"id": 1, "phone": "tel 7700900001"}\n{"email": hushhush}\n{"id": 2}\n'),
    ],
    ids=["halt", "error rate", "expression", "fail fast", "snapshot", "no trailer", "no header", "json"],
)
def test_no_error_quotes_a_raw_value(alluvium, disk, settings, content):
    disk.write("in/a", content)
    path = alluvium.save(define(disk, **settings))

    results = [alluvium(command, path, "--json", "--strict") for command in ["check", "run"]]

    for result in results:
        assert result.returncode in (1, 3), result.stderr
        assert_hidden(result.stdout + result.stderr)
    for name in disk.names():
        if name.startswith("table/"):
            assert_hidden(readable(name, disk.read(name)))


def test_a_lookup_with_two_matches_does_not_name_the_key(alluvium, disk):
    disk.write("in/a.csv", RECORDS)
    disk.append(pyarrow.table({"email": ["hushhush1@example.org"] * 2, "tier": [1, 2]}), "tiers")
    lookup = {"table": disk.url("tiers"), "keys": {"email": "email"}, "columns": ["tier"]}

    result = alluvium.attempt(define(disk, {"lookup": lookup}, MASK))

    assert "several rows" in json_line(result, status=1)["error"]
    assert_hidden(result.stdout + result.stderr)


def test_the_state_of_a_fold_and_a_batch_that_was_cut_short_hold_no_raw_value(alluvium, disk):
    latest = {"dedup": {"keys": ["email"], "keep": "latest", "by": "id"}}
    definition = define(disk, MASK, latest, output_mode="complete")
    disk.write("in/a.csv", RECORDS)

    alluvium.crash(definition, "committed", 0)
    assert_stored_nowhere(disk)

    alluvium.run(definition)
    assert (6, hashed("hushhush1@example.org"), "***") in disk.rows()
    assert_stored_nowhere(disk)


def test_a_replayed_record_is_masked_once(alluvium, disk):
    disk.write("in/a.csv", RECORDS)
    alluvium.run(define(disk, MASK, {"check": {"rules": [{"rule": "range", "columns": ["id"], "max": 5}]}}))

    assert json_line(alluvium("replay", alluvium.save(define(disk)), "--json"))["rows_written"] == 1

    assert disk.rows(columns=["id", "email"])[6, hashed("hushhush1@example.org")] == 1
    assert_stored_nowhere(disk)
    verify(alluvium, define(disk))


def test_another_key_is_refused_until_a_rebuild(alluvium, disk):
    other = "another key that is long enough"
    disk.write("in/a.csv", "id,email,phone\n1,a@example.org,1\n")
    alluvium.run(define(disk))
    disk.write("in/b.csv", "id,email,phone\n2,a@example.org,1\n")

    error = json_line(alluvium.attempt(define(disk), ALLUVIUM_MASK_KEY=other), status=2)["error"]

    assert "rebuild" in error
    summary(alluvium("rebuild", alluvium.save(define(disk)), "--json", ALLUVIUM_MASK_KEY=other))
    assert disk.rows(columns=["email"]) == {(hashed("a@example.org", other),): 2}
    stored = "".join(readable(name, disk.read(name)) for name in disk.names())
    assert KEY not in stored
    assert other not in stored


@pytest.mark.parametrize("key", [None, "", "fifteen bytes.."])
def test_hash_needs_a_long_key_and_redact_needs_none(alluvium, disk, key):
    disk.write("in/a.csv", RECORDS)
    alluvium.variables = {} if key is None else {"ALLUVIUM_MASK_KEY": key}

    assert "ALLUVIUM_MASK_KEY" in json_line(alluvium.attempt(define(disk)), status=2)["error"]
    assert alluvium.run(define(disk, {"mask": {"email": "redact"}}))["rows_written"] == 3


@pytest.mark.parametrize("place", [None, "table/rejects", "private/../table/rejects", "export/rejects", "link/rejects"])
def test_the_quarantine_must_lie_outside_the_folders_of_the_sinks(alluvium, disk, place):
    disk.write("in/a.csv", RECORDS)
    Path(disk.url("table")).mkdir()
    Path(disk.url("link")).symlink_to("table")
    definition = define(disk, quarantine=place and disk.url(place))
    definition["sinks"].append({"files": {"path": disk.url("export")}})

    assert "quarantine" in json_line(alluvium.attempt(definition), status=2)["error"]


@pytest.mark.parametrize(
    ("steps", "word"),
    [
        ([{"mask": {"emial": "hash"}}], "emial"),
        ([{"mask": {"email": "scramble"}}], "scramble"),
        ([{"dedup": {"keys": ["id"], "keep": "latest", "by": "phone"}}, MASK], "mask"),
    ],
    ids=["column", "method", "after a fold"],
)
def test_a_mask_that_cannot_work_is_refused(alluvium, disk, steps, word):
    disk.write("in/a.csv", RECORDS)

    assert word in json_line(alluvium.attempt(define(disk, *steps, output_mode="update")), status=2)["error"]


def test_the_read_token_sees_no_raw_value_and_neither_do_the_log_and_the_metrics(alluvium, disk):
    admin, reader = "the-token-of-an-operator", "the-token-of-a-reader"
    alluvium.variables.update(ALLUVIUM_TOKEN=admin, ALLUVIUM_READ_TOKEN=reader, ALLUVIUM_ALLOWED_LOCATIONS=disk.root)
    definition = define(disk, {"check": {"rules": [RULE]}}, MASK)
    disk.write("in/a.csv", RECORDS)
    with alluvium.serve() as daemon:

        def ask(token, method, route, body=None):
            headers = {"Authorization": f"Bearer {token}"}
            reply = http.request(method, daemon.url + route, json=body, headers=headers, timeout=PATIENCE)
            assert reply.ok, reply.text
            return reply

        def query(token, sql):
            return ask(token, "POST", "/v1/streams/test/query", {"sql": sql})

        assert_hidden(ask(admin, "POST", "/v1/check", definition).text)
        ask(admin, "PUT", "/v1/streams/test", definition)
        wait_for(lambda: ask(reader, "GET", "/v1/streams/test").json()["state"] == "finished", "the stream to end")

        for route in ["/metrics", "/v1/streams", *(f"/v1/streams/test{end}" for end in ["", "/progress", "/files"])]:
            assert_hidden(ask(reader, "GET", route).text)
        for table in ["output", "quarantine", "files", "batches"]:
            assert_hidden(query(reader, f"select * from {table}").text)
        assert_hidden(ask(reader, "POST", "/v1/streams/test/verify").text)
        counts = "select count(*) as n, count(*) filter (where record like '%hush%') as raw from quarantine"
        assert query(reader, counts).json()["rows"] == [{"n": 4, "raw": 0}]
        assert query(admin, counts).json()["rows"] == [{"n": 4, "raw": 4}]
        assert_hidden(daemon.log.read_text())
