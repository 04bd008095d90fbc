"""az:// against Azurite, Microsoft's emulator of Blob Storage."""

import base64
import json
import secrets
from collections import Counter

import pytest

from product import stream

LATEST = {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"}


def test_one_container_loads_into_another_once(alluvium, new_container):
    raw, lake = new_container(), new_container()
    raw.write("in/a.csv", "id,city\n1,Zürich\n2,New York\n")
    raw.write("in/b c+é.csv", "id,city\n3,a/b\n")
    definition = stream(raw.url("in"), lake.url("table"), sink={"partition_by": ["city"]})
    expected = Counter([(1, "Zürich"), (2, "New York"), (3, "a/b")])

    assert alluvium.run(definition)["rows_written"] == 3
    version = lake.table().version()
    assert alluvium.run(definition)["rows_read"] == 0
    assert (lake.rows(columns=["id", "city"]), lake.table().version()) == (expected, version)

    raw.write("in/c.csv", "id,city\n4,Oslo\n")
    assert alluvium.run(definition)["rows_read"] == 1
    assert lake.rows(columns=["id", "city"]) == expected + Counter([(4, "Oslo")])
    assert raw.names() == ["in/a.csv", "in/b c+é.csv", "in/c.csv"]


def test_an_upsert_keeps_the_latest_row_per_key(alluvium, container):
    definition = stream(container.url("in"), container.url("table"), **LATEST)
    container.write("in/a.csv", "id,version,name\n1,1,old\n2,5,kept\n")
    alluvium.run(definition)
    container.write("in/b.csv", "id,version,name\n1,2,new\n2,4,stale\n3,1,added\n")

    alluvium.run(definition)

    assert container.rows() == Counter([(1, 2, "new"), (2, 5, "kept"), (3, 1, "added")])


def test_sql_reads_the_table_and_the_quarantine(alluvium, container):
    container.write("in/a.csv", "id\n1\ntwo\n3\n")
    alluvium.run(stream(container.url("in"), container.url("table"), schema="id int"))
    query = "select (select sum(id) from output) as total, record from quarantine"

    result = alluvium("sql", container.url("table"), query, "--format", "json")

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"total": 4, "record": "two"}


@pytest.mark.parametrize("step", ["committed", "published_first"])
def test_a_kill_loses_and_repeats_nothing(alluvium, container, step):
    for number in range(3):
        container.write(f"in/{number}.csv", f"id\n{number}\n")
    definition = stream(container.url("in"), container.url("table"), files={"max_files_per_trigger": 1})

    alluvium.crash(definition, step, 1)
    alluvium.run(definition)

    assert container.rows() == Counter([(0,), (1,), (2,)])


def only_message(result):
    assert result.returncode == 1, result.stderr
    (message,) = [line for line in result.stderr.splitlines() if " INFO " not in line]
    return message


@pytest.mark.parametrize("side", ["source", "table"])
def test_a_missing_container_is_named(alluvium, azurite, container, side):
    container.write("in/a.csv", "id\n1\n")
    places = {"source": container.url("in"), "table": container.url("table"), side: "az://absent/path"}

    result = alluvium.attempt(stream(**places))

    message = only_message(result)
    assert "absent" in message
    assert "does not exist" in message
    assert azurite["AZURE_STORAGE_ACCOUNT_KEY"] not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "key", [base64.b64encode(secrets.token_bytes(64)).decode(), "not base64!"], ids=["wrong", "bad"]
)
def test_a_wrong_key_is_reported_and_not_shown(alluvium, container, key):
    container.write("in/a.csv", "id\n1\n")

    result = alluvium.attempt(stream(container.url("in"), container.url("table")), AZURE_STORAGE_ACCOUNT_KEY=key)

    message = only_message(result)
    assert container.root in message
    assert "AZURE_STORAGE_ACCOUNT_KEY" in message
    assert key not in result.stdout + result.stderr
    assert container.names() == ["in/a.csv"]
