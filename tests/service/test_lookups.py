"""A lookup agrees with a plain join, whoever writes the table and however it changes between batches."""

import json
from collections import Counter
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import pyarrow
import pytest

import spark_tables
from delta_log import commits, live_adds, live_files, names_in
from processes import PATIENCE, http, wait_for
from product import stream, summary
from s3 import proxy
from spark_tables import assert_verifies, query

table = spark_tables.table

CUSTOMERS = pyarrow.schema({"id": "int64", "name": "string", "region": "string"})
REGIONS = ["São Paulo", "a+b/c=d 12:00 100%", None]
KEYS = [*range(70), None]
MISSING = "lookup_missing(customer_id)"


def customers(keys):
    rows = [{"id": key, "name": f"customer {key}", "region": REGIONS[(key or 0) % 3]} for key in keys]
    return pyarrow.Table.from_pylist(rows, CUSTOMERS)


def joined(orders, rows, missing="keep"):
    """The plain join of orders, as (order_id, customer_id), to customers, as (id, name, region)."""
    found = {key: rest for key, *rest in rows if key is not None}
    return Counter(
        (order, key, *found.get(key, [None, None])) for order, key in orders if key in found or missing == "keep"
    )


class Orders:
    """A stream that looks its orders up in the store's `table`, and writes them to `orders`."""

    def __init__(self, store, name="test", **lookup):
        self.store, self.name, self.files = store, name, []
        step = {"table": store.url("table"), "keys": {"customer_id": "id"}}
        step |= {"columns": ["name as customer_name", "region"], **lookup}
        self.definition = stream(
            store.url("in"),
            store.url("orders"),
            files={"poll_interval": "100ms"},
            name=name,
            schema="order_id long, customer_id long",
            steps=[{"lookup": step}],
        )

    def deliver(self):
        """Delivers an order for each key, and returns those orders."""
        orders = list(enumerate(KEYS, start=len(self.files) * len(KEYS)))
        lines = (f"{order},{'' if key is None else key}\n" for order, key in orders)
        self.store.write(f"in/{len(self.files):04}.csv", "order_id,customer_id\n" + "".join(lines))
        self.files.append(orders)
        return orders


class Running:
    """Orders in a daemon, which keeps what it has read of the lookup table from one batch to the next."""

    def __init__(self, daemon, orders):
        self.daemon, self.orders, self.expected, self.versions = daemon, orders, Counter(), []
        # A stream fails at its start if its local source folder does not exist.
        orders.store.write("in/.keep", "")
        daemon.create(orders.definition | {"trigger": "asap"})

    def assert_next_batch_joins(self, rows):
        store = self.orders.store
        self.versions.append(commits(store)[-1])
        self.expected += joined(self.orders.deliver(), rows)

        def has_loaded():
            status = self.daemon.get(f"/v1/streams/{self.orders.name}").json()
            assert not status.get("error"), status["error"]
            return status["totals"]["rows_read"] == self.expected.total()

        wait_for(has_loaded, "the batch")
        assert store.rows("orders") == self.expected

    def assert_versions_were_recorded(self):
        batches = self.daemon.query(self.orders.name, "select lookups from batches order by batch")
        location = self.orders.store.url("table")
        assert [json.loads(batch["lookups"]) for batch in batches] == [{location: seen} for seen in self.versions]


@contextmanager
def running(alluvium, *streams):
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = ",".join(orders.store.url("") for orders in streams)
    with alluvium.serve() as daemon:
        yield [Running(daemon, orders) for orders in streams]


@pytest.mark.parametrize(
    ("store", "partition_by"),
    [("disk", ["region"]), ("bucket", None)],
    ids=["partitioned", "in a bucket"],
    indirect=["store"],
)
def test_a_lookup_follows_what_delta_rs_does_to_the_table(alluvium, store, partition_by):
    store.append(customers([*range(30), None]), partition_by=partition_by)
    changes = [
        lambda: store.append(customers(range(30, 50))),
        lambda: store.table().update({"name": "'renamed'", "region": "'moved'"}, predicate="id % 7 = 0"),
        lambda: store.table().delete("id % 5 = 0"),
        # This batch meets several new versions at once, and a file that came and went between them.
        lambda: [store.append(customers([5, 60])), store.table().delete("id = 60"), store.append(customers([61]))],
        lambda: store.table().optimize.compact(),
        lambda: store.table().update({"id": "id + 60"}, predicate="id in (2, 3)"),
        lambda: store.table().restore(1),
        lambda: store.table().delete(),
        lambda: store.append(customers([1])),
    ]

    with running(alluvium, Orders(store)) as [live]:
        live.assert_next_batch_joins(store.rows())
        for change in changes:
            change()
            live.assert_next_batch_joins(store.rows())
        live.assert_versions_were_recorded()

    assert_verifies(alluvium, live.orders.definition)


def mirror(disk, bucket):
    """Copies what is new in a table. The log goes last, so that no commit names a file that is not there yet."""
    new = set(names_in(disk, "table")) - set(names_in(bucket, "table"))
    for name in sorted(new, key=lambda name: (name.startswith("_delta_log"), name)):
        bucket.write(f"table/{name}", disk.read(f"table/{name}"))


def test_a_lookup_follows_what_spark_does_to_the_table(alluvium, disk, bucket, table):
    """This Spark cannot reach S3, so a second stream reads a copy of its table in a bucket."""
    regions = ", ".join("null" if region is None else f"'{region}'" for region in REGIONS)
    insert = f"insert into $table select id, concat('customer ', id), array({regions})[id % 3] from range"
    columns = "id long, name string, region string"
    properties = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name"}
    table.create(columns, f"{insert}(50)", properties=properties, layout="partitioned by (region)")
    changes = [
        "update $table set name = 'renamed' where id % 7 = 0",
        # This replaces the vectors of the update, and the restore then brings deleted rows back to life.
        "delete from $table where id % 5 = 0",
        "restore table $table to version as of 2",
        "optimize $table",
        "update $table set region = 'moved', id = id + 60 where id < 4",
    ]
    mirror(disk, bucket)

    with running(alluvium, Orders(disk, "disk"), Orders(bucket, "bucket")) as streams:
        for change in [None, *changes]:
            if change:
                table.sql(change)
                mirror(disk, bucket)
            rows = table.rows()
            for live in streams:
                live.assert_next_batch_joins(rows)
        for live in streams:
            live.assert_versions_were_recorded()

    # A new process has to read the whole table, with the vectors that it has by now.
    assert any(add.get("deletionVector") for add in live_adds(disk).values())
    orders = streams[0].orders
    expected = streams[0].expected + joined(orders.deliver(), rows)
    alluvium.run(orders.definition)
    assert disk.rows("orders") == expected


def test_a_changed_table_is_read_again_by_its_changes_only(alluvium, minio_server, bucket):
    """The keys of all files are interleaved, so their statistics rule none of them out."""
    for first in range(4):
        bucket.append(customers(range(first, 60, 5)))
    read = set()

    def respond(request, forward):
        name = unquote(urlsplit(request.target).path).removeprefix(f"/{bucket.root}/table/")
        if request.method == "GET" and name.startswith("part-"):
            read.add(name)
        return forward(request)

    def files_read(live):
        read.clear()
        live.assert_next_batch_joins(bucket.rows())
        return read

    with proxy(minio_server, respond) as endpoint:
        alluvium.variables["AWS_ENDPOINT_URL"] = endpoint
        with running(alluvium, Orders(bucket)) as [live]:
            live.assert_next_batch_joins(bucket.rows())
            assert read == live_files(bucket)
            assert files_read(live) == set()

            for change in [lambda: bucket.append(customers(range(4, 60, 5))), lambda: bucket.table().delete("id = 31")]:
                before = live_files(bucket)
                change()
                (added,) = live_files(bucket) - before
                assert files_read(live) == {added}


@pytest.mark.parametrize("missing", ["keep", "drop", "quarantine"])
def test_a_row_without_a_match_is_counted_and_goes_where_missing_says(alluvium, disk, missing):
    disk.append(customers([*range(40), None]))
    orders = Orders(disk, missing=missing)
    sent = orders.deliver()

    totals = alluvium.run(orders.definition)

    unmatched = len(sent) - joined(sent, disk.rows(), "drop").total()
    assert list(disk.types("orders")) == ["order_id", "customer_id", "customer_name", "region"]
    assert disk.rows("orders") == joined(sent, disk.rows(), missing)
    assert totals["checks"] == {MISSING: unmatched}
    assert totals["rows_filtered"] == (unmatched if missing == "drop" else 0)
    assert totals["rows_quarantined"] == (unmatched if missing == "quarantine" else 0)


def test_an_order_that_came_before_its_customer_loads_by_replay(alluvium, store):
    store.append(customers(range(40)))
    orders = Orders(store, missing="quarantine")
    sent = orders.deliver()
    alluvium.run(orders.definition)
    store.append(customers(range(40, 50)))

    totals = summary(alluvium("replay", alluvium.save(orders.definition), "--json"))

    assert totals["rows_written"] == 10
    assert store.rows("orders") == joined(sent, store.rows(), "quarantine")
    left = query(alluvium, orders.definition, "select count(*) as n from quarantine")
    assert left == [{"n": len(sent) - 50}]
    assert_verifies(alluvium, orders.definition)


def load_history(alluvium, store, day, rows):
    """Applies a snapshot of customers to the history in `table`."""
    lines = (f"{key},{name},{region}\n" for key, name, region in rows)
    store.write(f"snapshots/{day}.csv", "id,name,region\n" + "".join(lines))
    definition = stream(
        store.url("snapshots"),
        store.url("table"),
        files={"snapshot": True, "path_columns": r"(?<day>\d{4}-\d\d-\d\d)\.csv"},
        name="customers",
        schema="id long, name string, region string, day date",
        steps=[{"history": {"keys": ["id"], "by": "day"}}],
        output_mode="update",
    )
    alluvium.run(definition)


def test_where_limits_a_history_to_its_current_versions(alluvium, disk):
    def snapshot(number):
        return [(key, f"name {number * (key % 2)}", "north") for key in range(60) if key % 5 != number]

    load_history(alluvium, disk, "2024-01-01", snapshot(1))

    with running(alluvium, Orders(disk, where="_valid_to is null")) as [live]:
        live.assert_next_batch_joins(snapshot(1))
        for number in [2, 3]:
            load_history(alluvium, disk, f"2024-01-0{number}", snapshot(number))
            live.assert_next_batch_joins(snapshot(number))


def test_two_matches_stop_the_stream_until_where_rules_one_out(alluvium, disk):
    """The table's second row for key 37 is in a partition of its own, and `where` names the partition column."""
    disk.append(customers(range(40)), partition_by=["region"])
    rows = disk.rows()
    disk.append(pyarrow.Table.from_pylist([{"id": 37, "name": "twin", "region": "old"}], CUSTOMERS))
    orders = Orders(disk)
    sent = orders.deliver()

    result = alluvium.attempt(orders.definition)

    assert result.returncode != 0
    assert "37" in result.stderr.splitlines()[-1].replace(str(alluvium.folder), ""), result.stderr
    alluvium.run(Orders(disk, where="region is null or region <> 'old'").definition)
    assert disk.rows("orders") == joined(sent, rows)


def test_the_daemon_looks_up_only_in_allowed_locations(alluvium, disk, bucket):
    """All of these tables exist and can be read, so only their locations can be the reason for a refusal."""
    for store, name in [(disk, "allowed/customers"), (disk, "private"), (bucket, "private")]:
        store.append(customers(range(40)), name)
    (alluvium.folder / "store/allowed/link").symlink_to(disk.url("private"))
    outside = [disk.url("private"), disk.url("allowed/../private"), disk.url("allowed/link"), bucket.url("private")]
    allowed = ",".join(disk.url(name) for name in ["in", "orders", "allowed"])
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = allowed
    orders = Orders(disk, table=disk.url("allowed/customers"))
    sent = orders.deliver()

    with alluvium.serve() as daemon:
        for location in outside:
            definition = Orders(disk, table=location).definition
            dry_run = http.post(f"{daemon.url}/v1/check", json=definition, timeout=PATIENCE)
            for reply in [dry_run, daemon.put(definition)]:
                assert 400 <= reply.status_code < 500, (location, reply.text)
                assert "allowed_locations" in reply.text
        daemon.create(orders.definition)
        assert daemon.final_status("test")["state"] == "finished"

    assert disk.rows("orders") == joined(sent, disk.rows("allowed/customers"))


def test_sql_joins_the_tables_that_it_is_given(alluvium, disk, bucket):
    disk.append(customers(range(40)), partition_by=["region"])
    disk.table().delete("id % 5 = 0")
    credits = {key: 10 * key for key in range(0, 70, 2)}
    bucket.append(pyarrow.table({"id": list(credits), "credit": list(credits.values())}))
    orders = Orders(disk)
    sent = orders.deliver()
    alluvium.run(orders.definition | {"steps": []})
    sql = """
        select order_id, customer_id, name, region, credit
        from output join customers on customers.id = customer_id left join credits on credits.id = customer_id
    """
    tables = ["--table", f"customers={disk.url('table')}", "--table", f"credits={bucket.url('table')}"]

    result = alluvium("sql", disk.url("orders"), sql, *tables, "--format", "json")

    assert result.returncode == 0, result.stderr
    names = ["order_id", "customer_id", "name", "region", "credit"]
    found = Counter(tuple(map(json.loads(line).get, names)) for line in result.stdout.splitlines())
    assert found == Counter((*row, credits.get(row[1])) for row in joined(sent, disk.rows(), "drop"))
