"""az:// and abfss:// against Azurite, Microsoft's emulator of Blob Storage."""

import base64
import hmac
import json
import secrets
import time
from collections import Counter
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from delta_log import actions
from processes import PATIENCE, http, wait_for
from product import stream, summary
from s3 import Reply, proxy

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


def hadoop_url(container, name, scheme="abfss", account=None):
    account = account or container.options["AZURE_STORAGE_ACCOUNT_NAME"]
    service = "blob" if scheme.startswith("wasb") else "dfs"
    return f"{scheme}://{container.root}@{account}.{service}.core.windows.net/{name}"


def test_the_addresses_that_spark_uses_name_the_account_and_the_same_place(alluvium, container):
    del alluvium.variables["AZURE_STORAGE_ACCOUNT_NAME"]

    for key, scheme in enumerate(["abfss", "abfs", "wasbs"]):
        container.write(f"in/{key}.csv", f"id\n{key}\n")
        definition = stream(hadoop_url(container, "in", scheme), hadoop_url(container, "table", scheme))
        alluvium.crash(definition, "committed", key)
        alluvium.run(definition)

    assert container.rows() == Counter([(0,), (1,), (2,)])
    assert alluvium("verify", hadoop_url(container, "table")).returncode == 0


def test_a_container_of_another_account_is_not_taken_for_this_accounts(alluvium, container):
    container.write("in/a.csv", "id\n1\n")

    result = alluvium.attempt(stream(hadoop_url(container, "in", account="other"), container.url("table")))

    assert result.returncode in (1, 2)
    assert "other" in result.stderr
    assert container.names() == ["in/a.csv"]


def test_the_account_of_an_address_counts_for_the_allowed_locations(alluvium, container):
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = hadoop_url(container, "")
    container.write("in/a.csv", "id\n1\n")
    with alluvium.serve() as daemon:
        reply = daemon.put(stream(hadoop_url(container, "in", account="other"), hadoop_url(container, "table")))
        assert reply.status_code == 403, reply.text

        daemon.create(stream(hadoop_url(container, "in"), hadoop_url(container, "table")))

        assert daemon.final_status("test")["state"] == "finished"


def test_a_loaded_blob_is_cleaned(alluvium, container):
    container.write("in/a.csv", "id\n1\n")

    alluvium.run(stream(container.url("in"), container.url("table"), files={"clean_source": "delete"}))

    assert container.rows() == Counter([(1,)])
    assert "in/a.csv" not in container.names()


def test_a_store_may_refuse_to_overwrite_with_412_in_place_of_409(alluvium, azurite, container):
    endpoint, refusals = urlsplit(azurite["AZURE_STORAGE_ENDPOINT"]), []

    def respond(request, forward):
        reply = forward(request)
        if reply.status != 409:
            return reply
        refusals.append(request)
        return Reply.error(412, "ConditionNotMet")

    container.write("in/a.csv", "id\n1\n")
    with proxy(SimpleNamespace(address=endpoint.netloc), respond) as url:
        alluvium.run(stream(container.url("in"), container.url("table")), AZURE_STORAGE_ENDPOINT=url + endpoint.path)

    assert refusals
    assert container.rows() == Counter([(1,)])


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


def put(container, name, headers, content="", comp=None):
    """A request that pyarrow cannot make, signed with the account's key."""
    account, key = (container.options[f"AZURE_STORAGE_ACCOUNT_{part}"] for part in ["NAME", "KEY"])
    url = f"{container.options['AZURE_STORAGE_ENDPOINT']}/{container.root}/{name}"
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03", **headers}
    lines = ["PUT", "", "", str(len(content) or ""), *[""] * 8, *map(":".join, sorted(headers.items()))]
    lines += [f"/{account}{urlsplit(url).path}", *([f"comp:{comp}"] if comp else [])]
    proof = base64.b64encode(hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")).decode()
    headers["authorization"] = f"SharedKey {account}:{proof}"
    reply = http.put(url, content, params={"comp": comp}, headers=headers, timeout=PATIENCE)
    assert reply.ok, reply.text


def test_half_a_record_of_a_growing_blob_never_loads(alluvium, container):
    put(container, "in/a.csv", {"x-ms-blob-type": "AppendBlob"})
    put(container, "in/a.csv", {}, "id,amount\n1,100\n2,2", comp="appendblock")
    container.write("in/b.csv", "id,amount\n3,300\n")
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = container.url("")
    files = {"settle": "1h", "poll_interval": "100ms"}

    def rows_once_it_has(key):
        def if_loaded():
            rows = container.rows() if f"table/_delta_log/{0:020}.json" in container.names() else []
            return any(row[0] == key for row in rows) and rows

        return wait_for(if_loaded, f"row {key}")

    with alluvium.serve() as daemon:
        daemon.create(stream(container.url("in"), container.url("table"), files=files, trigger="asap"))
        assert set(rows_once_it_has(3)) <= {(1, 100), (3, 300)}

        put(container, "in/a.csv", {}, "00\n", comp="appendblock")

        assert rows_once_it_has(2) == Counter([(1, 100), (2, 200), (3, 300)])


def test_a_blob_without_a_last_line_break_loads_once_it_has_settled(alluvium, container):
    start = time.time()
    container.write("in/a.csv", "id,amount\n1,100\n2,200")

    alluvium.run(stream(container.url("in"), container.url("table"), files={"settle": "4s"}))

    assert container.rows() == Counter([(1, 100), (2, 200)])
    # A blob's time is given in whole seconds.
    assert actions(container, "commitInfo")[-1]["timestamp"] / 1000 >= int(start) + 4


def test_an_archived_blob_fails_alone(alluvium, container):
    for key, name in enumerate("abc"):
        container.write(f"in/{name}.csv", f"id\n{key}\n")
    put(container, "in/b.csv", {"x-ms-access-tier": "Archive"}, comp="tier")

    result = alluvium.attempt(stream(container.url("in"), container.url("table")))

    assert summary(result, status=3)["files_failed"] == 1
    assert any("b.csv" in line and "archived" in line.lower() for line in result.stderr.splitlines()), result.stderr
    assert container.rows() == Counter([(0,), (2,)])


def test_a_blob_name_that_the_store_cannot_list_past_is_named(alluvium, container):
    """Azurite ignores `startFrom`, by which a listing goes on after such a name."""
    for key, name in enumerate(["a.csv", "b//odd.csv", "c.csv"]):
        put(container, f"in/{name}", {"x-ms-blob-type": "BlockBlob"}, f"id\n{key}\n")

    result = alluvium.attempt(stream(container.url("in"), container.url("table")))

    assert "`in/b//odd.csv`; rename" in only_message(result)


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
