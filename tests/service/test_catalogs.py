"""Tables that are registered in Glue, on moto, and in Unity Catalog's own server. Trino reads Glue's by name."""

import json
import os
import threading
from collections import Counter
from pathlib import Path

import pytest

from aws import signer
from catalogs import Glue, Unity, running_unity
from commands import metric, status_of
from processes import PATIENCE, wait_for
from product import stream, summary
from s3 import REGION, Reply, tapped
from trino_server import running_trino

UNREGISTERED = 'alluvium_unregistered_tables{stream="test"}'
# Each column's type in a definition, its value in a file, and its type in Glue.
TYPES = {
    "tiny": ("byte", 1, "tinyint"),
    "small": ("short", 2, "smallint"),
    "medium": ("int", 3, "int"),
    "large": ("long", 4, "bigint"),
    "single": ("float", 0.5, "float"),
    "wide": ("double", 1.5, "double"),
    "price": ("decimal(8,2)", 9.99, "decimal(8,2)"),
    "paid": ("boolean", True, "boolean"),
    "city": ("string", "Zürich", "string"),
    "at": ("timestamp", "2024-05-01T12:00:00Z", "timestamp"),
    "tags": ("array<string>", ["a"], "array<string>"),
    "counts": ("map<string,long>", {"a": 1}, "map<string,bigint>"),
    "place": ("struct<x:long,ys:array<double>>", {"x": 1, "ys": [2.5]}, "struct<x:bigint,ys:array<double>>"),
    "day": ("date", "2024-05-01", "date"),
}


def installed(variable, what):
    if variable not in os.environ:
        pytest.skip(f"{what} is not installed; run scripts/service-tests")
    return Path(os.environ[variable])


@pytest.fixture(scope="module")
def unity_server(tmp_path_factory):
    with running_unity(installed("ALLUVIUM_UNITY_JARS", "Unity Catalog"), tmp_path_factory.mktemp("unity")) as running:
        yield running


@pytest.fixture(scope="module")
def trino(tmp_path_factory, moto, minio_server):
    prefix = installed("ALLUVIUM_TRINO", "Trino")
    with running_trino(prefix, tmp_path_factory.mktemp("trino"), moto, minio_server) as running:
        yield running


@pytest.fixture
def glue(moto, alluvium, bucket):
    with tapped(moto) as tap:
        alluvium.variables.update(
            AWS_ENDPOINT_URL_GLUE=tap.url, ALLUVIUM_ALLOWED_LOCATIONS=f"{bucket.url('')},{tap.url}"
        )
        yield Glue(moto, tap)


@pytest.fixture
def unity(unity_server, alluvium, bucket):
    with tapped(unity_server) as tap:
        alluvium.variables.update(ALLUVIUM_ALLOWED_LOCATIONS=f"{bucket.url('')},{tap.url}")
        yield Unity(unity_server, tap)


@pytest.fixture(params=["glue", "unity"])
def catalog(request):
    return request.getfixturevalue(request.param)


def define(store, catalog, sink=None, **settings):
    sink = {"catalog": catalog.setting(), **(sink or {})}
    return stream(store.url("in"), store.url("table"), sink=sink, **settings)


def running(store, catalog, **settings):
    return define(store, catalog, trigger="asap", files={"poll_interval": "100ms"}, **settings)


def without_path(definition):
    del definition["sinks"][0]["delta"]["path"]
    return definition


def with_every_type(bucket, catalog):
    bucket.write("in/a.json", json.dumps({name: value for name, (_, value, _) in TYPES.items()}) + "\n")
    schema = ", ".join(f"{name} {kind}" for name, (kind, _, _) in TYPES.items())
    return define(bucket, catalog, {"partition_by": ["day"]}, format={"json": {}}, schema=schema)


def registration(daemon, state):
    def if_reached():
        # The list is empty until the stream's task has started.
        if not (catalogs := status_of(daemon)["catalogs"]):
            return None
        [found] = catalogs
        return found["state"] == state and (state == "registered" or found["error"]) and found

    return wait_for(if_reached, f"the registration to be {state}")


def wait_for_rows(daemon, count):
    wait_for(lambda: status_of(daemon)["totals"]["rows_written"] == count, f"{count} row(s)")


def test_a_table_is_registered_after_its_first_commit_and_its_columns_follow(alluvium, bucket, catalog):
    definition = define(bucket, catalog)
    bucket.write("in/_ignored", "")
    alluvium.run(definition)
    assert catalog.entry() is None

    bucket.write("in/a.csv", "id,amount\n1,10\n")
    assert alluvium("check", alluvium.save(definition)).returncode == 0
    assert catalog.entry() is None
    alluvium.run(definition)
    first = catalog.entry()
    assert (first.location, first.columns) == (bucket.url("table"), {"id": "bigint", "amount": "bigint"})

    bucket.write("in/b.csv", "id,amount\n2,20\n")
    alluvium.run(definition)
    assert catalog.entry() == first

    bucket.write("in/c.csv", "id,amount,note\n3,2.5,x\n")
    alluvium.run(definition)
    assert catalog.entry().columns == {"id": "bigint", "amount": "double", "note": "string"}


def test_a_running_stream_asks_the_catalog_again_only_when_its_columns_change(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id\n1\n")
    with alluvium.serve() as daemon:
        daemon.create(running(bucket, catalog))
        assert registration(daemon, "registered") == {"name": catalog.name(), "state": "registered", "error": None}
        asked = len(catalog.tap.requests)
        for count, name in enumerate("bc", 2):
            bucket.write(f"in/{name}.csv", "id\n2\n")
            wait_for_rows(daemon, count)
        assert len(catalog.tap.requests) == asked

        bucket.write("in/d.csv", "id,note\n3,x\n")

        wait_for(lambda: "note" in catalog.entry().columns, "the new column")


def test_the_columns_follow_a_rebuild(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id,note\n1,x\n")
    alluvium.run(define(bucket, catalog, schema="id long, note string"))

    result = alluvium("rebuild", alluvium.save(define(bucket, catalog, schema="id string")))

    assert result.returncode == 0, result.stderr
    assert catalog.entry().columns == {"id": "string"}


def test_a_catalog_can_be_added_to_a_stream_that_has_nothing_new_to_load(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id\n1\n")
    alluvium.run(stream(bucket.url("in"), bucket.url("table")))

    assert alluvium.run(define(bucket, catalog))["rows_read"] == 0

    assert catalog.entry().location == bucket.url("table")


def test_a_table_is_registered_though_its_first_writer_was_killed(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id\n1\n")
    alluvium.crash(define(bucket, catalog), "committed", 0)

    alluvium.run(define(bucket, catalog))

    assert catalog.entry().columns == {"id": "bigint"}


def test_without_a_path_the_entry_gives_the_location(alluvium, bucket, catalog):
    definition = without_path(define(bucket, catalog))
    bucket.write("in/a.csv", "id,note\n1,x\n")
    result = alluvium.attempt(definition)
    assert result.returncode == 2, result.stderr
    assert f"{catalog.database}.orders" in result.stderr
    assert "`path`" in result.stderr

    catalog.add(bucket.url("chosen"))
    alluvium.run(definition)

    assert bucket.rows("chosen") == Counter([(1, "x")])
    assert catalog.entry().columns == {"id": "bigint", "note": "string"}
    assert alluvium("verify", alluvium.save(definition)).returncode == 0


@pytest.mark.parametrize("place", ["table2", "table/inner"])
def test_an_entry_that_points_elsewhere_refuses_the_start(alluvium, bucket, catalog, place):
    bucket.write("in/a.csv", "id,note\n1,x\n")
    catalog.add(bucket.url(place))
    theirs = catalog.entry()

    result = alluvium.attempt(define(bucket, catalog))

    assert result.returncode == 2, result.stderr
    assert bucket.url(place) in result.stderr
    assert catalog.entry() == theirs
    assert bucket.names() == ["in/a.csv"]


def test_an_entry_of_another_format_is_not_made_a_delta_table(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id,note\n1,x\n")
    catalog.add_parquet(bucket.url("table"))
    theirs = catalog.entry()

    result = alluvium.attempt(define(bucket, catalog))

    assert result.returncode == 2, result.stderr
    assert "Delta" in result.stderr
    assert catalog.entry() == theirs


def test_an_entry_that_another_program_makes_at_the_last_moment_is_kept(alluvium, bucket, catalog):
    def respond(request, forward):
        if catalog.is_write(request) and not catalog.entry():
            catalog.add(bucket.url("theirs"))
        return forward(request)

    bucket.write("in/a.csv", "id,note\n1,x\n")
    with catalog.tap.answering(respond), alluvium.serve() as daemon:
        daemon.create(running(bucket, catalog))

        assert bucket.url("theirs") in registration(daemon, "refused")["error"]
        assert metric(daemon, UNREGISTERED) == 1
        bucket.write("in/b.csv", "id,note\n2,y\n")
        wait_for_rows(daemon, 2)

    assert (catalog.entry().location, catalog.entry().columns) == (bucket.url("theirs"), {"id": "bigint"})


def test_a_catalog_that_is_down_delays_the_registration_and_not_the_data(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id\n1\n")
    with alluvium.serve() as daemon:
        with catalog.tap.down():
            daemon.create(running(bucket, catalog))
            wait_for_rows(daemon, 1)
            registration(daemon, "pending")
            assert metric(daemon, UNREGISTERED) == 1
            bucket.write("in/b.csv", "id,note\n2,x\n")
            wait_for(lambda: bucket.rows().total() == 2, "the second file")
            assert status_of(daemon)["error"] is None

        assert registration(daemon, "registered")["error"] is None
        assert metric(daemon, UNREGISTERED) == 0
        wait_for(lambda: list(catalog.entry().columns) == ["id", "note"], "the newer columns")


def test_batches_go_on_while_a_call_to_the_catalog_hangs(alluvium, bucket, catalog):
    is_hanging, is_released = threading.Event(), threading.Event()

    def respond(request, forward):
        if catalog.is_write(request):
            is_hanging.set()
            is_released.wait(PATIENCE)
        return forward(request)

    bucket.write("in/a.csv", "id\n1\n")
    with catalog.tap.answering(respond), alluvium.serve() as daemon:
        daemon.create(running(bucket, catalog))
        assert is_hanging.wait(PATIENCE)
        bucket.write("in/b.csv", "id,note\n2,x\n")
        wait_for_rows(daemon, 2)
        # The call has not timed out yet.
        assert status_of(daemon)["catalogs"] == [{"name": catalog.name(), "state": "pending", "error": None}]
        is_released.set()

        wait_for(lambda: (entry := catalog.entry()) and "note" in entry.columns, "the newer columns")


def test_a_run_that_cannot_register_warns_and_the_next_run_registers(alluvium, bucket, catalog):
    path = alluvium.save(define(bucket, catalog))
    bucket.write("in/a.csv", "id\n1\n")
    with catalog.tap.answering(lambda request, forward: Reply(503, b"<html>Unavailable</html>")):
        plain, strict = alluvium.attempt(path), alluvium("run", path, "--strict")

    assert summary(plain)["rows_written"] == 1
    assert any("WARN" in line and catalog.name() in line for line in plain.stderr.splitlines()), plain.stderr
    assert strict.returncode == 3, strict.stderr
    assert alluvium("run", path, "--strict").returncode == 0
    assert catalog.entry().columns == {"id": "bigint"}


def test_a_missing_database_is_named_and_waited_for(alluvium, bucket, catalog):
    catalog.database += "_later"
    bucket.write("in/a.csv", "id\n1\n")
    with alluvium.serve() as daemon:
        daemon.create(running(bucket, catalog))
        wait_for_rows(daemon, 1)
        assert catalog.database in registration(daemon, "pending")["error"]

        catalog.create_database()

        registration(daemon, "registered")


def test_the_quarantine_can_be_registered(alluvium, bucket, catalog):
    bucket.write("in/a.csv", "id\n1\nx\n")
    quarantine = {"path": bucket.url("bad"), "catalog": catalog.setting("bad")}

    alluvium.run(define(bucket, catalog, schema="id int", quarantine=quarantine))

    entry = catalog.entry("bad")
    assert (entry.location, list(entry.columns)) == (bucket.url("bad"), list(bucket.types("bad")))


def test_the_api_refuses_a_catalog_outside_the_allowed_locations_without_asking_it(alluvium, bucket, catalog):
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = bucket.url("")
    with alluvium.serve() as daemon:
        replies = [daemon.put(define(bucket, catalog)), daemon.put(without_path(define(bucket, catalog)))]

    assert [reply.status_code for reply in replies] == [403, 403]
    assert all("allowed_locations" in reply.json()["detail"] for reply in replies)
    assert catalog.tap.requests == []


def test_the_api_holds_an_entrys_location_to_the_allowed_ones(alluvium, bucket, minio_server, catalog):
    other = minio_server.new_bucket()
    catalog.add(other.url("table"))
    bucket.write("in/a.csv", "id\n1\n")
    with alluvium.serve() as daemon:
        assert daemon.put(without_path(define(bucket, catalog))).status_code == 403
        assert daemon.put(define(bucket, catalog)).status_code == 409

    assert other.names() == []


def test_trino_finds_and_reads_a_table_and_its_quarantine_by_name(alluvium, bucket, glue, trino):
    quarantine = {"path": bucket.url("bad"), "catalog": glue.setting("bad")}
    definition = define(bucket, glue, {"partition_by": ["city"]}, quarantine=quarantine)
    orders = f"lake.{glue.database}.orders"
    bucket.write("in/a.csv", "id,city\n1,Zürich\n2,New York\n3,x,y\n")
    alluvium.run(definition)

    assert trino.query(f"show tables from lake.{glue.database}") == [["bad"], ["orders"]]
    assert trino.query(f"select id, city from {orders} order by id") == [[1, "Zürich"], [2, "New York"]]
    assert trino.query(f"select record from lake.{glue.database}.bad") == [["3,x,y"]]

    bucket.write("in/b.csv", "id,city,note\n4,Oslo,new\n")
    alluvium.run(definition)

    assert trino.query(f"select id, note from {orders} order by id") == [[1, None], [2, None], [4, "new"]]


def test_trino_reads_every_type(alluvium, bucket, glue, trino):
    alluvium.run(with_every_type(bucket, glue))

    [row] = trino.query(f"select {', '.join(TYPES)} from lake.{glue.database}.orders")

    spelled_by_trino = {"price": "9.99", "at": "2024-05-01 12:00:00.000 UTC", "place": [1, [2.5]]}
    assert (
        dict(zip(TYPES, row, strict=True)) == {name: value for name, (_, value, _) in TYPES.items()} | spelled_by_trino
    )


def test_a_glue_entry_has_what_athena_and_spark_look_for(alluvium, bucket, minio_server, glue):
    alluvium.run(with_every_type(bucket, glue))

    document = glue.document()
    assert document["TableType"] == "EXTERNAL_TABLE"
    assert document["Parameters"].items() >= {"table_type": "DELTA", "spark.sql.sources.provider": "delta"}.items()
    assert document["StorageDescriptor"]["Location"] == glue.entry().location == bucket.url("table")
    assert glue.entry().columns == {name: kind for name, (_, _, kind) in TYPES.items()}
    assert set(map(signer, glue.tap.requests)) == {(minio_server.key, REGION, "glue")}


def test_a_glue_entry_that_spark_made_is_recognised_and_keeps_its_notes(alluvium, bucket, glue):
    storage = {
        "Location": bucket.url("warehouse/orders-__PLACEHOLDER__"),
        "Columns": [{"Name": "id", "Type": "bigint", "Comment": "The number of the order."}],
    }
    notes = {"Description": "All orders.", "Owner": "sales"}
    parameters = {"spark.sql.sources.provider": "DELTA", "team": "sales"}
    glue.add(bucket.url("table/").replace("s3:", "s3a:"), storage, Parameters=parameters, **notes)
    bucket.write("in/a.csv", "id,note\n1,x\n")

    alluvium.run(define(bucket, glue))

    document = glue.document()
    assert document["StorageDescriptor"]["Columns"] == [*storage["Columns"], {"Name": "note", "Type": "string"}]
    assert document.items() >= notes.items()
    assert document["Parameters"]["team"] == "sales"


def test_a_glue_entry_is_not_written_again_because_glue_keeps_names_in_lower_case(alluvium, bucket, glue):
    def respond(request, forward):
        reply = forward(request)
        reply.content = reply.content.replace(b"OrderId", b"orderid")
        return reply

    bucket.write("in/a.csv", "OrderId\n1\n")
    with glue.tap.answering(respond):
        alluvium.run(define(bucket, glue))
        alluvium.run(define(bucket, glue))

    assert sum(map(glue.is_write, glue.tap.requests)) == 1


def test_a_unity_entry_describes_every_type_when_it_is_made_and_when_it_is_changed(alluvium, bucket, unity):
    alluvium.run(with_every_type(bucket, unity))
    made = unity.document()
    unity.database += "_other"
    unity.create_database()
    unity.add(bucket.url("table"))
    alluvium.run(with_every_type(bucket, unity))

    fields = json.loads(bucket.table().schema().to_json())["fields"]
    for document in [made, unity.document()]:
        columns = document["columns"]
        assert (document["table_type"], document["data_source_format"]) == ("EXTERNAL", "DELTA")
        assert [json.loads(column["type_json"]) for column in columns] == fields
        assert [column["position"] for column in columns] == list(range(len(fields)))
        assert {column["name"]: column["partition_index"] for column in columns} == dict.fromkeys(TYPES) | {"day": 0}
    assert [column["type_name"] for column in made["columns"]] == [
        column["type_name"] for column in unity.document()["columns"]
    ]


def test_a_unity_entry_keeps_its_id_and_notes_when_its_columns_change(alluvium, bucket, unity):
    unity.add(bucket.url("table"), comment="All orders.", properties={"team": "sales"})
    before = unity.document()
    bucket.write("in/a.csv", "id,note\n1,x\n")

    alluvium.run(define(bucket, unity))

    after = unity.document()
    assert list(unity.entry().columns) == ["id", "note"]
    assert all(after[key] == before[key] for key in ["table_id", "comment", "properties"])


def test_a_quarantine_inside_the_tables_folder_cannot_go_into_unity(alluvium, bucket, unity):
    bucket.write("in/a.csv", "id\n1\n")
    quarantine = {"path": bucket.url("table/_bad"), "catalog": unity.setting("bad")}

    result = alluvium.attempt(define(bucket, unity, quarantine=quarantine))

    assert result.returncode == 2, result.stderr
    assert all(word in result.stderr for word in ["Unity", "inside", "quarantine"]), result.stderr
    assert bucket.names() == ["in/a.csv"]


def test_a_local_path_with_a_space_goes_into_unity_and_comes_back(alluvium, disk, unity):
    disk.write("in/a.csv", "id\n1\n")
    alluvium.run(define(disk, unity, {"path": disk.url("my table")}))
    assert unity.entry().location == Path(disk.url("my table")).as_uri()
    disk.write("in/b.csv", "id\n2\n")

    alluvium.run(without_path(define(disk, unity)))

    assert disk.rows("my table") == Counter([(1,), (2,)])


def test_an_azure_table_goes_into_unity_only_as_abfss(alluvium, azurite, container, unity):
    """Unity knows no az://."""
    location = f"abfss://{container.root}@{azurite['AZURE_STORAGE_ACCOUNT_NAME']}.dfs.core.windows.net/table"
    container.write("in/a.csv", "id\n1\n")
    refused = alluvium.attempt(define(container, unity))

    alluvium.run(define(container, unity, {"path": location}))

    assert unity.entry().location == location
    assert refused.returncode == 2, refused.stderr
    assert "abfss://" in refused.stderr


def tokens_sent(unity):
    return {request.headers.get("authorization") for request in unity.tap.requests}


@pytest.mark.parametrize("variable", ["UNITY_CATALOG_TOKEN", "DATABRICKS_TOKEN"])
def test_a_token_goes_to_unity_and_a_refusal_does_not_show_it(alluvium, bucket, unity, variable):
    refusal = json.dumps({"error_code": "UNAUTHENTICATED", "message": "Invalid access token."})
    bucket.write("in/a.csv", "id\n1\n")

    with unity.tap.answering(lambda request, forward: Reply(401, refusal.encode())):
        result = alluvium.attempt(define(bucket, unity), **{variable: "private-token"})

    assert summary(result)["rows_written"] == 1
    assert tokens_sent(unity) == {"Bearer private-token"}
    assert "UNITY_CATALOG_TOKEN" in result.stderr
    assert "private-token" not in result.stdout + result.stderr
    assert [name for name in bucket.names() if b"private-token" in bucket.read(name)] == []


def test_a_storage_profile_gives_the_keys_and_the_token_in_place_of_the_environment(
    alluvium, bucket, minio_server, glue, unity
):
    alluvium.variables.update(AWS_ACCESS_KEY_ID="of-the-process", UNITY_CATALOG_TOKEN="of-the-process")
    settings = alluvium.folder / "settings.toml"
    settings.write_text(f"""
        [storage.lake]
        endpoint = "{minio_server.url}"
        region = "{REGION}"
        access_key_id = "{minio_server.key}"
        secret_access_key = "{minio_server.secret}"
        unity_token = "of-the-profile"
    """)
    bucket.write("in/a.csv", "id\n1\n")
    quarantine = {"path": bucket.url("bad"), "catalog": unity.setting("bad")}
    definition = define(bucket, glue, storage="lake", quarantine=quarantine)

    result = alluvium("run", alluvium.save(definition), "--config", settings, "--strict")

    assert result.returncode == 0, result.stderr
    assert set(map(signer, glue.tap.requests)) == {(minio_server.key, REGION, "glue")}
    assert tokens_sent(unity) == {"Bearer of-the-profile"}
