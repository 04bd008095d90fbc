"""What a scheduler or CI sees: exit statuses, the JSON line, and `alluvium test`."""

import csv
import select
import socket

import pytest

from commands import json_line
from delta_log import contents
from product import stream, summary

SCHEMA = "id long, note string"


def define(store, **settings):
    return stream(store.url("in"), store.url("table"), **{"schema": SCHEMA} | settings)


@pytest.mark.parametrize("command", ["run", "ingest", "check"])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.csv", "1,a\n", None), ("a.csv", "1,a\nbad\n", "quarantined"), ("a.txt", "1,a\n", "no file")],
    ids=["clean", "quarantined", "no match"],
)
def test_strict_exits_with_3_and_says_why(alluvium, disk, command, name, content, cause):
    disk.write(f"in/{name}", f"id,note\n{content}")
    if command == "ingest":
        arguments = [disk.url("in"), disk.url("table"), "--glob", "*.csv", "--schema", SCHEMA]
    else:
        arguments = [alluvium.save(define(disk, files={"glob": "*.csv"}))]

    result = alluvium(command, *arguments, "--strict", "--json")

    assert json_line(result, status=3 if cause else 0)
    assert not cause or cause in result.stderr.splitlines()[-1].lower()
    if command != "check" and name == "a.csv":
        assert disk.rows() == {(1, "a"): 1}


def test_strict_does_not_hold_the_rows_of_an_earlier_run_against_this_one(alluvium, disk):
    disk.write("in/a.csv", "id,note\n1,a\nbad\n")
    alluvium.run(define(disk))

    assert alluvium("run", alluvium.save(define(disk)), "--strict").returncode == 0


@pytest.mark.parametrize(
    ("records", "steps"),
    [("bad\nworse\n", []), ("1,a\n", [{"filter": "id > 1"}])],
    ids=["quarantined", "filtered"],
)
def test_check_exits_with_3_if_no_row_would_load(alluvium, disk, records, steps):
    disk.write("in/a.csv", f"id,note\n{records}")

    result = alluvium("check", alluvium.save(define(disk, steps=steps)))

    assert result.returncode == 3, result.stdout + result.stderr


def test_check_passes_rows_that_wait_in_an_open_window(alluvium, disk):
    disk.write("in/a.csv", "at\n2024-05-01T10:00:00Z\n")
    steps = [{"aggregate": {"window": "1h", "columns": {"n": "count(*)"}}}]
    definition = define(disk, schema="at timestamp", watermark={"column": "at", "delay": "1m"}, steps=steps)

    assert alluvium("check", alluvium.save(definition)).returncode == 0


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("source", [{"glob": "*.cvs"}, {"prefix": "inn"}], ids=["glob", "prefix"])
def test_a_glob_or_prefix_that_matches_nothing_is_a_warning(alluvium, bucket, command, source):
    bucket.write("in/a.csv", "id,note\n1,a\n")
    files = {"glob": source.get("glob", "*.csv"), "path": bucket.url(source.get("prefix", "in"))}

    result = alluvium(command, alluvium.save(define(bucket, files=files)))

    assert result.returncode == 0, result.stderr
    warnings = [line for line in (result.stdout + result.stderr).splitlines() if "no file" in line.lower()]
    assert any(word in line for line in warnings for word in source.values()), result.stdout + result.stderr


@pytest.mark.parametrize("command", ["run", "check", "verify", "replay", "rebuild"])
def test_the_json_line_places_a_fault_in_the_definition(alluvium, tmp_path, command):
    path = tmp_path / "typo.yaml"
    path.write_text("name: test\nsource:\n  files:\n    path: in\n    globb: x\nsinks: [{delta: {path: table}}]\n")

    result = alluvium(command, path, "--json")

    line = json_line(result, status=2)
    assert len(result.stdout.splitlines()) == 1
    assert "globb" in line["error"]
    assert (line["field"].startswith("source.files"), line["line"], line["column"]) == (True, 5, 5)


def test_the_json_line_of_a_run_that_stops_has_the_error_and_what_was_loaded(alluvium, disk):
    steps = [{"check": {"on_error": "fail", "rules": [{"rule": "not_null", "columns": ["note"]}]}}]
    disk.write("in/a.csv", "id,note\n1,a\n")
    disk.write("in/b.csv", "id,note\n2,\n")

    line = summary(alluvium.attempt(define(disk, files={"max_files_per_trigger": 1}, steps=steps)), status=1)

    assert "b.csv" in line["error"]
    assert line["rows_written"] == 1


class Case:
    """A definition with fixtures. Its real locations are in `real`, which no run of `alluvium test` may touch."""

    def __init__(self, alluvium, real):
        self.alluvium, self.real = alluvium, real
        self.fixtures, self.expected = alluvium.folder / "fixtures", alluvium.folder / "expected.csv"

    def fixture(self, name, content):
        (self.fixtures / name).parent.mkdir(parents=True, exist_ok=True)
        (self.fixtures / name).write_text(content)

    def run(self, definition, *options, expected=None):
        if expected is not None:
            self.expected.write_text(expected)
        before = contents(self.real), sorted(self.fixtures.rglob("*"))
        arguments = ["--input", self.fixtures, "--expect", self.expected, *options]
        result = self.alluvium("test", self.alluvium.save(definition), *arguments)
        assert (contents(self.real), sorted(self.fixtures.rglob("*"))) == before
        return result

    def passes(self, definition, *options, expected=None):
        result = self.run(definition, *options, expected=expected)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def case(alluvium, disk):
    return Case(alluvium, disk)


def test_fixtures_load_in_name_order_and_rows_compare_by_value_in_any_order(alluvium, case, disk):
    files = {"clean_source": "archive", "archive_path": disk.url("archive"), "metadata": True}
    definition = define(disk, schema="id long, price decimal(8,2)", files=files, steps=[{"dedup": {"keys": ["id"]}}])
    disk.write("in/real.csv", "id,price\n1,99\n")
    alluvium.run(definition)
    disk.write("in/waiting.csv", "id,price\n5,99\n")
    case.fixture("b.csv", "id,price\n1,7\n2,\n")
    case.fixture("a.csv", "id,price\n1,1.50")

    case.passes(definition | {"trigger": "asap"}, expected="id,price,_file,_line\n2,,b.csv,3\n1,1.5,a.csv,2\n")


def test_a_difference_shows_only_the_rows_that_differ(case, disk):
    case.fixture("a.csv", "id,note\n1,same\n2,actual\n3,twice\n3,twice\n")

    result = case.run(define(disk), expected="id,note\n1,same\n2,wanted\n3,twice\n")

    assert result.returncode == 1, result.stderr
    marked = [(line[0], line[1:].strip()) for line in result.stdout.splitlines() if line.startswith(("-", "+"))]
    assert sorted(marked) == [("+", "2,actual"), ("+", "3,twice"), ("-", "2,wanted")]


def test_a_column_that_the_expected_file_lacks_is_a_difference(case, disk):
    case.fixture("a.csv", "id,note\n1,a\n")

    result = case.run(define(disk), expected="id\n1\n")

    assert result.returncode == 1
    assert "note" in result.stdout + result.stderr


def test_update_writes_a_file_that_passes_until_a_value_changes(case, disk):
    schema = "id long, note string, at timestamp, ratio double, tags array<string>"
    definition = define(disk, schema=schema, format={"json": {}})
    lines = [
        r'{"id": 1, "note": "a,\"b\"\nc ", "at": "2024-05-01T10:00:00.123456Z", "ratio": 0.1, "tags": ["x", null]}',
        '{"id": 2, "note": ""}',
        '{"id": 3, "note": "NULL"}',
    ]
    case.fixture("a.json", "\n".join(lines))
    assert case.run(definition).returncode == 2

    case.passes(definition, "--update")

    with case.expected.open(newline="") as file:
        assert [row["note"] for row in csv.DictReader(file)] == ['a,"b"\nc ', "", "NULL"]
    case.passes(definition)
    case.fixture("a.json", "\n".join(lines).replace('"NULL"}', "null}"))
    assert case.run(definition).returncode == 1


def test_a_lookup_reads_a_fixture_and_an_upsert_gives_its_final_rows(case, disk):
    steps = [
        {"lookup": {"table": disk.url("lake/customers"), "keys": {"id": "id"}, "columns": ["name"]}},
        {"dedup": {"keys": ["id"], "keep": "latest", "by": "note"}},
    ]
    case.fixture("_lookups/customers.csv", "id,name\n1,Ada\n")
    case.fixture("a.csv", "id,note\n1,a\n2,a\n")
    case.fixture("b.csv", "id,note\n1,b\n")

    case.passes(define(disk, steps=steps, output_mode="update"), expected="id,note,name\n1,b,Ada\n2,a,\n")


def test_a_kafka_stream_reads_the_fixtures_and_needs_no_broker_or_variables(case, disk):
    case.fixture("a.json", '{"id": 1, "note": "a"}\n{"id": 2, "note": "b"}\n')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        broker = {"bootstrap_servers": f"127.0.0.1:{listener.getsockname()[1]}"}
        definition = {
            "name": "test",
            "source": {"kafka": broker | {"topics": ["${TOPIC}"]}},
            "format": {"json": {}},
            "schema": SCHEMA,
            "sinks": [{"kafka": broker | {"topic": "out", "where": "id > 1"}}, {"files": {"path": disk.url("export")}}],
            "checkpoint": disk.url("${PLACE}/progress"),
        }

        case.passes(definition, expected="id,note\n2,b\n")

        callers, _, _ = select.select([listener], [], [], 0)
        assert callers == []


def test_a_fixture_that_cannot_be_read_fails_the_test(case, disk):
    case.fixture("a.csv", "id,note\n1,a\n")
    (case.fixtures / "b.csv.gz").write_bytes(b"\x1f\x8b\x08 not gzip")

    result = case.run(define(disk), expected="id,note\n1,a\n")

    assert result.returncode != 0
    assert "b.csv.gz" in result.stdout + result.stderr
