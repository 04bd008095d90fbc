"""One folder holds several feeds: `infer --split` writes their definitions, and `run DIR` runs them."""

import json
from urllib.parse import parse_qs, urlsplit

import yaml

from commands import ledger
from processes import server, wait_for
from product import stream
from s3 import proxy

FEEDS = {
    "orders_20240501.csv": "order_id,price\n1,2.50\n",
    "orders_20240502.csv": "order_id,price\n2,3.75\n",
    # This name starts like the last, and must not end up in the same table.
    "orders_returned_20240501.csv": "order_id,cause\n1,broken\n",
    "customers-2024-05-01.csv": "id;name\n7;Ada\n",
    "events_001.json": '{"kind": "click"}\n',
}


def split(alluvium, store):
    return alluvium("infer", store.url("in"), "--split", "streams", "--tables", store.url("lake"))


def lines_by_stream(result, status=0):
    assert result.returncode == status, result.stderr
    return {line["stream"]: line for line in map(json.loads, result.stdout.splitlines())}


def save_all(folder, definitions):
    folder.mkdir(exist_ok=True)
    for name, definition in definitions.items():
        (folder / name).write_text(json.dumps(definition))
    return folder


def test_each_family_gets_a_definition_that_loads_its_own_files_and_later_ones(alluvium, store, tmp_path):
    for name, content in (FEEDS | {"README.txt": "These are the feeds.\n"}).items():
        store.write(f"in/{name}", content)

    result = split(alluvium, store)

    assert result.returncode == 0, result.stderr
    families = ["customers", "events", "orders", "orders_returned"]
    assert sorted(path.name for path in (tmp_path / "streams").iterdir()) == [f"{name}.yaml" for name in families]
    store.write("in/orders_20250101.csv", "order_id,price\n3,1.25\n")
    lines = lines_by_stream(alluvium("run", "streams", "--json"))
    assert {name: line["rows_read"] for name, line in lines.items()} == dict.fromkeys(families, 1) | {"orders": 3}
    assert store.rows("lake/orders", ["order_id", "_file"]) == {
        (key, f"orders_{day}.csv"): 1 for key, day in [(1, 20240501), (2, 20240502), (3, 20250101)]
    }
    assert store.rows("lake/orders_returned", ["cause"]) == {("broken",): 1}
    assert store.rows("lake/customers", ["id", "name"]) == {(7, "Ada"): 1}
    assert store.rows("lake/events", ["kind"]) == {("click",): 1}


def test_files_that_differ_only_in_a_number_and_their_headers_are_two_families(alluvium, disk):
    disk.write("in/export_1_20240501.csv", "order_id,price\n1,2.50\n")
    disk.write("in/export_1_20240502.csv", "order_id,price\n2,2.50\n")
    disk.write("in/export_2_20240501.csv", "city,country\nOslo,NO\n")

    assert split(alluvium, disk).returncode == 0

    lines = lines_by_stream(alluvium("run", "streams", "--json"))
    assert sorted((line["files"], line["rows_written"]) for line in lines.values()) == [(1, 1), (2, 2)]


def test_a_definition_is_never_overwritten(alluvium, disk, tmp_path):
    disk.write("in/orders_1.csv", "id\n1\n")
    split(alluvium, disk)
    edited = tmp_path / "streams/orders.yaml"
    edited.write_text(text := edited.read_text() + "# Edited by hand.\n")
    disk.write("in/cities_1.csv", "city\nOslo\n")

    result = split(alluvium, disk)

    assert edited.read_text() == text
    assert "orders.yaml" in result.stdout + result.stderr
    assert (tmp_path / "streams/cities.yaml").exists()


def test_infer_prints_metadata(alluvium, disk):
    disk.write("in/a.csv", "id\n1\n")

    assert yaml.safe_load(alluvium("infer", disk.url("in")).stdout)["source"]["files"]["metadata"] is True


def test_the_hash_of_a_file_is_that_of_xxhsum(alluvium, disk):
    definition = stream(disk.url("in"), disk.url("table"))
    disk.write("in/a.csv", "id\n" + "1\n" * 400_000)
    alluvium.run(definition)

    # This is what `xxhsum -H2` 0.8.1 prints for the file.
    assert ledger(alluvium, definition)["a.csv"]["hash"] == "35a5c169e259f732c96ce0acfb8f6748"


def test_one_stream_that_fails_does_not_stop_the_others(alluvium, disk, tmp_path):
    disk.write("in/a.csv", "id,note\n1,\n")
    halt = [{"check": {"on_error": "fail", "rules": [{"rule": "not_null", "columns": ["note"]}]}}]
    definitions = {
        "a.yaml": stream(disk.url("in"), disk.url("a"), name="a", steps=halt),
        "b.yml": stream(disk.url("in"), disk.url("b"), name="b"),
        "c.json": stream(disk.url("in"), disk.url("c"), name="c"),
        "notes.txt": "This is no definition.",
    }
    folder = save_all(tmp_path / "streams", definitions)

    lines = lines_by_stream(alluvium("run", folder, "--json"), status=1)

    assert {name: bool(line.get("error")) for name, line in lines.items()} == {"a": True, "b": False, "c": False}
    assert disk.rows("b", ["id"]) == disk.rows("c", ["id"]) == {(1,): 1}

    (folder / "a.yaml").write_text("name: [")
    disk.write("in/b.csv", "id,note\n2,\n")
    result = alluvium("run", folder)
    assert (result.returncode, "a.yaml" in result.stderr) == (2, True)
    assert disk.rows("b", ["id"]) == {(1,): 1, (2,): 1}


def test_a_folder_without_definitions_is_an_error(alluvium, tmp_path):
    assert alluvium("run", save_all(tmp_path / "streams", {})).returncode == 2


def test_streams_that_watch_one_prefix_share_its_listing(alluvium, bucket, minio_server, tmp_path):
    names, listings = [f"feed{number}" for number in range(6)], []

    def count(request, forward):
        query = parse_qs(urlsplit(request.target).query)
        if "list-type" in query and query.get("prefix", [""])[0].rstrip("/") in ("in", "alone"):
            listings.append(query["prefix"][0].rstrip("/"))
        return forward(request)

    def watching(name, folder):
        files = {"glob": f"{name}_*.csv", "poll_interval": "200ms"}
        return stream(bucket.url(folder), bucket.url(name), files=files, name=name, schema="id long", trigger="asap")

    def have_loaded():
        return (tmp_path / "log").read_text().count("1 written") == len(names)

    definitions = {f"{name}.yaml": watching(name, "in") for name in names} | {"clock.yaml": watching("clock", "alone")}
    command = [alluvium.binary, "run", save_all(tmp_path / "streams", definitions)]
    with (
        proxy(minio_server, count) as endpoint,
        server(
            command, tmp_path / "log", lambda: "in" in listings, env=alluvium.environment(AWS_ENDPOINT_URL=endpoint)
        ),
    ):
        for key, name in enumerate(names):
            bucket.write(f"in/{name}_1.csv", f"id\n{key}\n")
        wait_for(have_loaded, "every stream to load its file")
        listings.clear()
        # The stream that has a prefix to itself is the clock, so the speed of the machine does not matter.
        wait_for(lambda: listings.count("alone") >= 10, "ten rounds")

    assert 0 < listings.count("in") <= 1.5 * listings.count("alone")
    assert [bucket.rows(name) for name in names] == [{(key,): 1} for key in range(len(names))]
