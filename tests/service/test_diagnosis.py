"""What the daemon tells an operator: a rule's rows, why a stream halted, its columns, and what an edit would do."""

import json
from collections import Counter
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from processes import PATIENCE, http
from product import stream
from replicas import ids, running_replicas

QUARANTINE = "table/_alluvium/test/quarantine"
RULES = [
    {"rule": "sql", "expr": "price > 0", "code": "price"},
    {"rule": "sql", "expr": "price < 100", "code": "price_too_high"},
    {"rule": "not_null", "columns": ["note"]},
    {"rule": "sql", "expr": "id > 10", "code": "small_id", "level": "warning"},
]
PRICES = "id,price,note\n1,5,a\n2,-1,b\n3,500,price\n4,-2,\n5,6\n"


@pytest.fixture
def daemon(alluvium, disk):
    with running_replicas(alluvium, disk, {"daemon": None}) as [daemon]:
        yield daemon


def priced(disk, rules=RULES, **options):
    steps = [{"check": {"rules": rules, **options}}, {"select": ["id"]}]
    return stream(disk.url("in"), disk.url("table"), schema="id int, price int, note string", steps=steps)


def load(daemon, definition):
    reply = daemon.put(definition)
    assert reply.ok, reply.text
    return daemon.final_status("test")


def check(daemon, definition):
    return http.post(f"{daemon.url}/v1/check", json=definition, timeout=PATIENCE)


def codes(disk):
    return {row["line"]: row["codes"] or [] for row in disk.dicts(QUARANTINE)}


def test_the_quarantine_lists_the_errors_of_each_record_so_that_a_rule_finds_its_own(daemon, disk):
    disk.write("in/a.csv", PRICES)
    load(daemon, priced(disk))

    assert codes(disk) == {3: ["price"], 4: ["price_too_high"], 5: ["price", "check_not_null(note)"], 6: []}
    found = daemon.query("test", "select line from quarantine where array_contains(codes, 'price') order by line")
    assert found == [{"line": 3}, {"line": 5}]

    load(daemon, priced(disk, RULES[2:]))
    replayed = daemon.request("POST", "/test/replay", json={"where": "array_contains(codes, 'price')"})

    assert replayed.json()["rows_read"] == 2
    assert disk.rows() == ids([1, 2])
    assert codes(disk) == {4: ["price_too_high"], 5: ["check_not_null(note)"], 6: []}


def test_a_stream_that_halts_on_a_row_says_which_and_why_until_it_is_mended(daemon, disk):
    disk.write("in/a.csv", "id,price,note\n1,5,a\n4,-2,\n")

    status = load(daemon, priced(disk, on_error="fail"))

    assert status["state"] == "failed"
    assert status["halt"] == {"source": "a.csv", "line": 3, "codes": ["price", "check_not_null(note)"]}
    status = load(daemon, priced(disk))
    assert (status["state"], status["halt"]) == ("finished", None)


def test_the_status_has_the_inferred_columns_and_those_that_widened(daemon, disk):
    definition = stream(disk.url("in"), disk.url("table"), steps=[{"derive": {"twice": "id * 2"}}])
    disk.write("in/a.csv", "id,amount,day\n1,5,2024-05-01\n")
    before = load(daemon, definition)
    disk.write("in/b.csv", "id,amount,day\n2,5.5,2024-05-02\n")

    load(daemon, definition)
    daemon.restart()
    after = daemon.final_status("test")

    was, now = ({column["name"]: column["type"] for column in status["columns"]} for status in [before, after])
    assert list(now) == ["id", "amount", "day"]
    assert before["widened"] == []
    assert after["widened"] == [{"column": "amount", "from": was["amount"], "to": now["amount"], "batch": 1}]
    declared = definition | {"schema": ", ".join(f"{name} {type}" for name, type in now.items())}
    assert check(daemon, declared).json()["conflict"] is None
    assert load(daemon, declared)["state"] == "finished"


def test_a_dry_run_previews_an_edit_that_needs_a_rebuild_and_changes_nothing(daemon, disk):
    definition = stream(disk.url("in"), disk.url("table"), schema="id int, note string")
    disk.write("in/a.csv", "id,note\n1,a\n70000,b\n")
    fresh = check(daemon, definition).json()
    assert (fresh["conflict"], fresh["table"]) == (None, None)
    load(daemon, definition)
    assert check(daemon, definition).json()["conflict"] is None
    files = disk.names()
    edit = definition | {"schema": "id short, note string", "steps": [{"select": ["id"]}]}

    reply = check(daemon, edit)

    assert reply.status_code == 200, reply.text
    report = reply.json()
    assert (report["rows"], report["counts"]["rows_quarantined"]) == ([{"id": 1}], 1)
    assert report["table"] == {
        "rows": 2,
        "columns": [{"name": "id", "type": "int"}, {"name": "note", "type": "string"}],
    }
    assert report["conflict"] in daemon.put(edit).json()["detail"]
    assert disk.names() == files
    assert disk.rows() == Counter([(1, "a"), (70000, "b")])


def test_a_dry_run_never_answers_409(daemon, disk):
    disk.write("in/a.csv", PRICES)
    disk.write("moved/a.csv", PRICES)
    disk.write("file", "This is no folder.")
    disk.write("damaged/_delta_log/00000000000000000000.json", "{")
    definition = priced(disk)
    load(daemon, definition)
    lookup = {"lookup": {"table": disk.url("none"), "keys": {"id": "id"}}}

    def status(**edit):
        return check(daemon, definition | edit).status_code

    conflicts = [status(name="renamed"), status(source={"files": {"path": disk.url("moved")}})]
    assert conflicts == [200, 200]
    others = {
        "no lookup table": status(name="new", steps=[lookup], sinks=[{"console": {}}]),
        "a row that halts": status(steps=priced(disk, on_error="fail")["steps"]),
        "no source": status(source={"files": {"path": disk.url("none")}}),
        "a file for a table": status(sinks=[{"delta": {"path": disk.url("file")}}]),
        "a damaged table": status(sinks=[{"delta": {"path": disk.url("damaged")}}]),
    }
    assert others["no lookup table"] == 422
    assert set(others.values()) <= {200, 422}, others


@pytest.mark.parametrize("name", [".", "..", "a\x7fb", "a\nb"], ids=repr)
def test_a_name_that_no_url_or_terminal_can_carry_is_refused_everywhere(alluvium, daemon, disk, name):
    disk.write("in/a.csv", "id\n1\n")
    definition = stream(disk.url("in"), disk.url("table"), name=name)
    nameless = {key: value for key, value in definition.items() if key != "name"}

    for body in [definition, nameless]:
        # `requests` would take the dots out of the path.
        connection = HTTPConnection(daemon.url.removeprefix("http://"), timeout=PATIENCE)
        connection.request("PUT", f"/v1/streams/{quote(name)}", json.dumps(body), {"Content-Type": "application/json"})
        problem = json.load(connection.getresponse())
        connection.close()
        assert (problem.get("status"), problem.get("field")) == (422, "name"), problem

    problem = check(daemon, definition).json()
    assert (problem.get("status"), problem.get("field")) == (422, "name"), problem
    assert alluvium.attempt(definition).returncode == 2
    assert daemon.statuses() == {}
    assert disk.names() == ["in/a.csv"]
