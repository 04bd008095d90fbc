"""The history of a feed of changes, or of daily snapshots, agrees with a plain model and with Spark's MERGE recipe."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby
from random import Random
from typing import NamedTuple

import pyarrow
import pytest

import spark_tables
from delta_log import actions, data_files, live_files
from product import PROTOCOL_STEPS, stream, summary
from spark_tables import SparkTable, assert_verifies, tuples
from stores import Store

table = spark_tables.table

CITIES = ["Oslo", "São Paulo", None]
TIERS = ["gold", "plain"]
TRACK = ["city", "tier"]
VALIDITY = ["_valid_from", "_valid_to"]
FEATURES = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}


def csv_lines(rows):
    return "".join(",".join("" if value is None else str(value) for value in row) + "\n" for row in rows)


def assert_feed_adds_up(table, columns):
    """A reader who applies the whole change data feed must end with the table's rows."""
    net = Counter()
    for change, *row in tuples(table.sql(f"select _change_type, {columns} from table_changes('$table', 0)")):
        net[tuple(row)] += 1 if change in ("insert", "update_postimage") else -1
    assert net == Counter(table.rows(columns))


class Change(NamedTuple):
    id: int
    at: int
    city: str | None
    tier: str = "plain"
    note: str | None = None
    op: str = "U"


CHANGE_SCHEMA = "id long, at long, city string, tier string, note string, op string"


def versions_of(changes, track=TRACK):
    """The model of a feed. It takes the records in the order of their arrival, and gives the table's rows."""

    def tracked(change):
        return None if change.op == "D" else [getattr(change, name) for name in track]

    winners, rows = {(change.id, change.at): change for change in changes}, Counter()
    for _, of_key in groupby((winners[place] for place in sorted(winners)), lambda change: change.id):
        runs = [list(run) for _, run in groupby(of_key, tracked)]
        ends = [run[0].at for run in runs[1:]] + [None]
        rows.update((*run[-1], run[0].at, end) for run, end in zip(runs, ends, strict=True) if run[0].op != "D")
    return rows


def random_change(random, key, at):
    city, tier = random.choice(CITIES), random.choices(TIERS, [1, 5])[0]
    return Change(key, at, city, tier, f"note {random.randrange(1000)}", random.choices("IUD", [2, 3, 1])[0])


def random_changes(random, count):
    """Keys, times and values are few, so that many records tie, repeat a value, or split a version."""
    return [random_change(random, random.randrange(count // 15), random.randrange(25)) for _ in range(count)]


def split(random, items, parts):
    cuts = [0, *sorted(random.sample(range(1, len(items)), parts - 1)), len(items)]
    return [items[cuts[part] : cuts[part + 1]] for part in range(parts)]


class Feed:
    def __init__(self, store, track=TRACK, **sink):
        self.store, self.sink, self.changes, self.files = store, sink, [], 0
        self.step = {"keys": ["id"], "by": "at", "delete_when": "op = 'D'"} | ({"track": track} if track else {})
        self.track = track or ["city", "tier", "note", "op"]

    def define(self, files_per_batch=1):
        return stream(
            self.store.url("in"),
            self.store.url("table"),
            files={"order": "name", "max_files_per_trigger": files_per_batch},
            sink=self.sink,
            schema=CHANGE_SCHEMA,
            steps=[{"history": self.step}],
            output_mode="update",
        )

    def deliver(self, changes):
        name = f"in/{self.files:04}.csv"
        self.store.write(name, csv_lines([Change._fields, *changes]))
        self.changes, self.files = self.changes + changes, self.files + 1
        return self.store.url(name)

    def load_at_random(self, alluvium, random, changes):
        """Cuts the records into files, batches and runs, and compares the table with the model after each run."""
        net = 0
        for files in split(random, split(random, changes, 9), 3):
            for file in files:
                self.deliver(file)
            totals = alluvium.run(self.define(files_per_batch=random.randint(1, 3)))
            net += totals["rows_inserted"] - totals["rows_deleted"]
            self.assert_matches_model()
            assert net == self.store.rows().total()
        assert_verifies(alluvium, self.define())

    def assert_matches_model(self):
        assert list(self.store.types()) == [*Change._fields, *VALIDITY]
        assert self.store.rows() == versions_of(self.changes, self.track)


def test_late_records_split_and_close_versions(alluvium, disk):
    """These versions were worked out by hand, so they vouch for the model too. A value of None is a deletion."""
    cases = [
        ([("A", 1), ("C", 6), ("B", 5)], [("A", 1, 5), ("B", 5, 6), ("C", 6, None)]),
        ([(None, 6), ("A", 1), ("B", 5)], [("A", 1, 5), ("B", 5, 6)]),
        ([("A", 1), ("A", 5)], [("A", 1, None)]),
        ([("A", 1), ("A", 5), ("B", 3)], [("A", 1, 3), ("B", 3, 5), ("A", 5, None)]),
        ([("A", 1), ("B", 3), ("A", 3)], [("A", 1, None)]),
    ]
    feed = Feed(disk)
    for key, (records, _) in enumerate(cases):
        for city, at in records:
            feed.deliver([Change(key, at, city, op="U" if city else "D")])

    alluvium.run(feed.define())

    expected = Counter((key, *version) for key, (_, versions) in enumerate(cases) for version in versions)
    assert disk.rows(columns=["id", "city", *VALIDITY]) == expected
    feed.assert_matches_model()


@pytest.mark.parametrize(
    ("store", "seed", "settings"),
    [
        ("disk", 1, {}),
        ("disk", 2, {"track": None}),
        ("disk", 3, {"track": ["tier"], "partition_by": ["city"]}),
        ("bucket", 4, {"partition_by": ["tier"]}),
    ],
    ids=["plain", "every column tracked", "partitioned by an untracked column", "partitioned in a bucket"],
    indirect=["store"],
)
def test_random_changes_give_the_versions_of_the_model(alluvium, store, seed, settings):
    random = Random(seed)

    Feed(store, **settings).load_at_random(alluvium, random, random_changes(random, 600))


def test_without_ties_the_order_of_arrival_makes_no_difference(alluvium, disk):
    random = Random(5)
    changes = list({(change.id, change.at): change for change in random_changes(random, 300)}.values())
    in_order = sorted(changes, key=lambda change: change.at)
    orders = {"rising": in_order, "falling": in_order[::-1], "shuffled": changes}
    stores = {name: Store(disk.url(name), disk.files) for name in orders}

    for name, arrivals in orders.items():
        Feed(stores[name]).load_at_random(alluvium, random, arrivals)

    assert stores["rising"].rows() == stores["falling"].rows() == stores["shuffled"].rows()


def test_spark_reads_a_history_with_vectors_and_its_change_feed(alluvium, disk, table):
    feed, random = Feed(disk, properties=FEATURES), Random(6)

    feed.load_at_random(alluvium, random, random_changes(random, 900))

    assert any(add.get("deletionVector") for add in actions(disk, "add"))
    assert Counter(table.rows()) == versions_of(feed.changes)
    assert_feed_adds_up(table, ", ".join([*Change._fields, *VALIDITY]))


@pytest.mark.parametrize(
    ("store", "sink"), [("disk", {"properties": FEATURES}), ("bucket", {"partition_by": ["tier"]})], indirect=["store"]
)
def test_a_kill_in_every_batch_loses_and_doubles_no_version(alluvium, store, sink):
    feed, random = Feed(store, **sink), Random(7)
    steps = ["published", *PROTOCOL_STEPS]
    for file in split(random, random_changes(random, 300), len(steps)):
        feed.deliver(file)
    for batch, step in enumerate(steps):
        alluvium.crash(feed.define(), step, batch)

    alluvium.run(feed.define())

    feed.assert_matches_model()
    assert_verifies(alluvium, feed.define())


class Customer(NamedTuple):
    id: int
    city: str | None
    tier: str
    visits: int | str


CUSTOMER_SCHEMA = "id long, city string, tier string, visits int"
SNAPSHOT_COLUMNS = [*Customer._fields, "day", *VALIDITY]
FIRST_DAY = date(2024, 2, 25)
NOT_A_NUMBER = "many"
KEYLESS_LINES = ["seven,Oslo,gold,1\n", "7,Oslo\n"]


@dataclass
class Snapshot:
    day: date
    customers: list
    keyless_line: str = ""


def versions_in(snapshots, known_tiers):
    """The model of snapshots. A customer is quarantined if its tier is unknown or its visits are not a number."""
    closed, current = [], {}
    for snapshot in snapshots:
        absent = set() if snapshot.keyless_line else current.keys() - {row.id for row in snapshot.customers}
        closed += [(*current.pop(key), snapshot.day) for key in absent]
        for row in snapshot.customers:
            old, _, since = current.get(row.id, (None, None, snapshot.day))
            if row == old or row.tier not in known_tiers or row.visits == NOT_A_NUMBER:
                continue
            if old and (old.city, old.tier) != (row.city, row.tier):
                closed.append((*current[row.id], snapshot.day))
                since = snapshot.day
            current[row.id] = (row, snapshot.day, since)
    return Counter((*row, *days) for row, *days in closed + [(*version, None) for version in current.values()])


@dataclass
class Partner:
    """Sends a snapshot a day. `gate` is the step that quarantines unknown tiers, if there is one."""

    store: Store
    random: Random
    gate: str | None = None
    sink: dict = field(default_factory=dict)

    def __post_init__(self):
        self.customers = {key: Customer(key, self.random.choice(CITIES), "plain", 0) for key in range(40)}
        self.snapshots, self.known_tiers, self.new_tiers = [], [], []
        self.admit(TIERS)

    def admit(self, tiers):
        self.known_tiers += tiers
        if self.gate == "lookup":
            self.store.append(pyarrow.table({"name": tiers}), "tiers")

    def define(self, **files):
        gates = {
            "check": {"rules": [{"rule": "allowed_values", "columns": ["tier"], "values": self.known_tiers}]},
            "lookup": {"table": self.store.url("tiers"), "keys": {"tier": "name"}, "missing": "quarantine"},
        }
        history = {"history": {"keys": ["id"], "by": "day", "track": TRACK}}
        return stream(
            self.store.url("in"),
            self.store.url("table"),
            files={"snapshot": True, "path_columns": r"customers_(?<day>\d{8})", **files},
            sink=self.sink,
            schema=f"{CUSTOMER_SCHEMA}, day date",
            steps=[{self.gate: gates[self.gate]}, history] if self.gate else [history],
            output_mode="update",
        )

    def deliver(self, customers, keyless_line=""):
        snapshot = Snapshot(FIRST_DAY + timedelta(days=len(self.snapshots)), customers, keyless_line)
        self.snapshots.append(snapshot)
        name = f"in/customers_{snapshot.day:%Y%m%d}.csv"
        # A short line at the very end of a file would pass for a note.
        self.store.write(name, csv_lines([Customer._fields, *customers[:9]]) + keyless_line + csv_lines(customers[9:]))
        return self.store.url(name)

    def change_some(self, count, column, new_value):
        for key in self.random.sample(sorted(self.customers), count):
            self.customers[key] = self.customers[key]._replace(**{column: new_value()})

    def send(self, keyless_line=""):
        """Delivers the next day's snapshot. The customers whom it leaves out mostly return the day after."""
        random = self.random
        self.change_some(6, "city", lambda: random.choice(CITIES))
        self.change_some(10, "tier", lambda: random.choice(TIERS))
        self.change_some(6, "visits", lambda: random.randrange(3))
        del self.customers[random.choice(sorted(self.customers))]
        newcomer = 100 + len(self.snapshots)
        self.customers[newcomer] = Customer(newcomer, "Oslo", "plain", 0)
        if self.gate:
            self.new_tiers.append(f"tier {len(self.snapshots)}")
            self.change_some(2, "tier", lambda: self.new_tiers[-1])
        rows = random.sample(list(self.customers.values()), len(self.customers) - 4)
        if self.gate:
            # These rows are wrong for a day only, so the next snapshot has the row from before them again.
            rows[20:23] = [
                rows[20]._replace(visits=NOT_A_NUMBER),
                *(row._replace(tier=self.new_tiers[-1]) for row in rows[21:23]),
            ]
        return self.deliver(rows, keyless_line)

    def assert_matches_model(self):
        assert self.store.rows(columns=SNAPSHOT_COLUMNS) == versions_in(self.snapshots, self.known_tiers)


def repair(alluvium, command, definition):
    return summary(alluvium(command, alluvium.save(definition), "--json"))


@pytest.mark.parametrize(
    ("store", "seed", "gate", "sink"),
    [
        ("disk", 2, "lookup", {"partition_by": ["city"]}),
        ("disk", 3, "check", {"properties": FEATURES}),
        ("bucket", 4, "lookup", {}),
    ],
    ids=["lookup, partitioned", "check, with vectors", "lookup in a bucket"],
    indirect=["store"],
)
def test_snapshots_replays_and_a_rebuild_give_the_versions_of_the_model(alluvium, store, seed, gate, sink):
    random = Random(seed)
    partner = Partner(store, random, gate, sink)
    keyless_lines = dict(zip(random.sample(range(1, 12), 2), KEYLESS_LINES, strict=True))
    for days in split(random, range(12), 4):
        for day in days:
            partner.send(keyless_lines.get(day, ""))
        alluvium.run(partner.define())
        partner.assert_matches_model()

        partner.admit([partner.new_tiers.pop(random.randrange(len(partner.new_tiers)))])
        totals = repair(alluvium, "replay", partner.define())

        assert totals["rows_quarantined"] < totals["rows_read"]
        partner.assert_matches_model()
    assert_verifies(alluvium, partner.define())

    partner.admit(partner.new_tiers[::2])
    repair(alluvium, "rebuild", partner.define())
    partner.assert_matches_model()

    # The state that the rebuild leaves has to serve later snapshots and replays.
    partner.send()
    alluvium.run(partner.define())
    partner.admit([tier for tier in partner.new_tiers if tier not in partner.known_tiers])
    repair(alluvium, "replay", partner.define())
    partner.assert_matches_model()
    assert_verifies(alluvium, partner.define())


def test_a_kill_in_every_snapshot_loses_and_doubles_no_version(alluvium, disk):
    partner = Partner(disk, Random(5), "check")
    definition = partner.define(max_files_per_trigger=1)
    for batch, step in enumerate(["published", *PROTOCOL_STEPS]):
        partner.send()
        alluvium.crash(definition, step, batch)

    alluvium.run(definition)

    partner.assert_matches_model()
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("metadata", [False, True], ids=["plain", "with metadata"])
def test_an_unchanged_snapshot_adds_no_data_file(alluvium, disk, metadata):
    partner = Partner(disk, Random(6))
    definition = partner.define(metadata=metadata)
    partner.send()
    partner.send()
    alluvium.run(definition)
    before, customers = (data_files(disk), live_files(disk)), partner.snapshots[-1].customers
    partner.deliver(customers[::-1])

    totals = alluvium.run(definition)

    assert totals["rows_read"] == len(customers)
    assert (totals["rows_inserted"], totals["rows_updated"], totals["rows_deleted"]) == (0, 0, 0)
    assert (data_files(disk), live_files(disk)) == before
    partner.assert_matches_model()
    assert_verifies(alluvium, definition)


SAME_VERSION = "target.city <=> source.city and target.tier <=> source.tier"

# The usual recipe offers a changed row twice: under its key to close the old version, and under none to be inserted.
RECIPE = f"""
    merge into $table target
    using (
        select id as merge_key, * from arrivals
        union all
        select null, source.* from arrivals source
        join $table target on target.id = source.id and target._valid_to is null
        where not ({SAME_VERSION})
    ) source
    on target.id = source.merge_key and target._valid_to is null
"""

MERGE_CHANGES = f"""{RECIPE}
    when matched and (source.op = 'D' or not ({SAME_VERSION})) then update set _valid_to = source.at
    when matched then update set at = source.at, note = source.note, op = source.op
    when not matched and source.op <> 'D' then
        insert (id, at, city, tier, note, op, _valid_from) values (id, at, city, tier, note, op, at)
"""

MERGE_SNAPSHOT = f"""{RECIPE}
    when matched and not ({SAME_VERSION}) then update set _valid_to = source.day
    when matched and target.visits <> source.visits then update set visits = source.visits, day = source.day
    when not matched then insert (id, city, tier, visits, day, _valid_from) values (id, city, tier, visits, day, day)
    when not matched by source and target._valid_to is null then update set _valid_to = date '$day'
"""


@pytest.fixture
def sparks_table(table, disk):
    return SparkTable(table.spark, Store(disk.url("spark"), disk.files))


def test_changes_in_order_give_the_table_of_sparks_merge_recipe(alluvium, disk, sparks_table):
    feed, random = Feed(disk), Random(8)
    sparks_table.create(f"{CHANGE_SCHEMA}, _valid_from long, _valid_to long")
    for at in range(3):
        file = feed.deliver([random_change(random, key, at) for key in random.sample(range(80), 60)])
        sparks_table.spark.read.csv(file, CHANGE_SCHEMA, header=True).createOrReplaceTempView("arrivals")
        sparks_table.sql(MERGE_CHANGES)

    alluvium.run(feed.define())

    assert disk.types() == sparks_table.store.types()
    assert disk.rows() == Counter(sparks_table.rows())
    feed.assert_matches_model()


def test_snapshots_give_the_table_of_sparks_merge_recipe(alluvium, disk, sparks_table):
    partner = Partner(disk, Random(9))
    sparks_table.create(f"{CUSTOMER_SCHEMA}, day date, _valid_from date, _valid_to date")
    for _ in range(3):
        rows = sparks_table.spark.read.csv(partner.send(), CUSTOMER_SCHEMA, header=True)
        day = partner.snapshots[-1].day
        rows.selectExpr("*", f"date '{day}' as day").createOrReplaceTempView("arrivals")
        sparks_table.sql(MERGE_SNAPSHOT.replace("$day", str(day)))

    alluvium.run(partner.define())

    assert disk.types() == sparks_table.store.types()
    assert disk.rows() == Counter(sparks_table.rows())
    partner.assert_matches_model()
