"""Upserts agree with a plain model, whatever other programs do to the table between batches."""

import io
import json
import re
from collections import Counter
from hashlib import sha256
from random import Random

import pyarrow
import pytest
from pyarrow import compute, parquet

import spark_tables
from delta_log import commits, live_adds, live_files
from product import stream
from spark_tables import LATEST, assert_verifies, query

table = spark_tables.table

SCHEMA = "id long, version long, note string, side string"
ARROW_SCHEMA = pyarrow.schema({"id": "int64", "version": "int64", "note": "string", "side": "string"})
UPSERT = {"steps": [{"dedup": LATEST | {"delete_when": "note = 'gone'"}}], "output_mode": "update"}
CHANGES = ["inserted", "updated", "deleted"]
VECTORS = {"delta.enableDeletionVectors": "true"}


def define(store, **sink):
    files = {"max_files_per_trigger": 1, "order": "name"}
    return stream(store.url("in"), store.url("table"), files=files, sink=sink, schema=SCHEMA, **UPSERT)


def deliver(store, number, rows):
    lines = (f"{key},{version},{note or ''},{side}\n" for key, version, note, side in rows)
    store.write(f"in/{number:04}.csv", "id,version,note,side\n" + "".join(lines))


def assert_exact_statistics(store):
    """Statistics describe the rows that a file stores, including those that a vector deletes."""
    for path, add in live_adds(store).items():
        if not re.search(r"part-\w+-s[0-9a-f]+-", path):
            continue
        stored, stats = parquet.read_table(io.BytesIO(store.read(f"table/{path}"))), json.loads(add["stats"])
        assert stats["numRecords"] == stored.num_rows, path
        for name in ["id", "version", "note"]:
            assert stats["nullCount"][name] == stored[name].null_count, (path, name)
            bounds = [stats["minValues"].get(name), stats["maxValues"].get(name)]
            extremes = compute.min_max(stored[name]).as_py().values()
            # The bounds of a long text keep only its beginning.
            assert [str(bound)[:32] for bound in bounds] == [str(value)[:32] for value in extremes], (path, name)


class Model:
    """Feeds random batches to the stream, and keeps what the table must then hold."""

    def __init__(self, alluvium, store, seed, **sink):
        self.alluvium, self.store, self.random = alluvium, store, Random(seed)
        self.definition = define(store, **sink)
        # The stream remembers versions whatever becomes of the table, where another program may repeat a key.
        self.versions, self.rows, self.batches, self.records = {}, [], 0, 0

    def record(self, key, is_newer=False):
        """Versions are distinct. Unless `is_newer`, the record may be older than its key's row, or delete it."""
        self.records += 1
        age = 0 if is_newer else self.random.randrange(1, 6)
        note = self.random.choice([f"note {self.records}"] * 3 + [None] + ([] if is_newer else ["gone"]))
        return key, (self.batches + 10 - age) * 10**6 + self.records, note, self.random.choice(["left", "right"])

    def send(self, records):
        """Delivers a batch, and returns how many rows it must insert, update and delete."""
        deliver(self.store, self.batches, records)
        self.batches += 1
        winners = {row[0]: row for row in sorted(records) if row[1] > self.versions.get(row[0], 0)}
        self.versions |= {key: row[1] for key, row in winners.items()}
        had, has = (
            {row[0] for row in self.rows} & set(winners),
            {row[0] for row in winners.values() if row[2] != "gone"},
        )
        self.rows = [row for row in self.rows if row[0] not in winners] + [winners[key] for key in has]
        return {"rows_inserted": len(has - had), "rows_updated": len(has & had), "rows_deleted": len(had - has)}

    def send_random(self):
        keys = self.random.choices(range(60 + 10 * self.batches), k=self.random.choice([1, 5, 40]))
        return self.send([self.record(key) for key in keys])

    def send_newer(self, keys):
        return self.send([self.record(key, is_newer=True) for key in keys])

    def load(self, batches=2):
        for _ in range(batches):
            self.send_random()
        self.alluvium.run(self.definition)
        assert self.store.rows() == Counter(self.rows)

    def some_keys(self):
        return self.random.sample(sorted({row[0] for row in self.rows}), 3)


@pytest.mark.parametrize("properties", [{}, VECTORS], ids=["rewrites", "vectors"])
def test_random_batches_give_the_rows_and_counts_of_the_model(alluvium, disk, properties):
    model = Model(alluvium, disk, seed=1, properties=properties, partition_by=["side"])
    expected = []
    for batches in [1, 20, 5]:
        counts = [model.send_random() for _ in range(batches)]
        expected += counts

        totals = alluvium.run(model.definition)

        assert disk.rows() == Counter(model.rows)
        assert {name: totals[name] for name in counts[0]} == {name: sum(c[name] for c in counts) for name in counts[0]}
        assert_exact_statistics(disk)
        assert_verifies(alluvium, model.definition)
    columns = ", ".join(f"rows_{change}" for change in CHANGES)
    assert query(alluvium, model.definition, f"select {columns} from batches order by batch") == expected


def test_the_status_and_the_metrics_count_changed_rows(alluvium, disk):
    deliver(disk, 0, [(key, 1, "first", "left") for key in range(5)])
    deliver(disk, 1, [(0, 2, "gone", "left"), (1, 2, "new", "left"), (2, 2, "new", "left"), (3, 0, "old", "left")])
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.root

    with alluvium.serve() as daemon:
        daemon.create(define(disk))
        totals, metrics = daemon.final_status("test")["totals"], daemon.get("/metrics").text

    assert [totals[f"rows_{change}"] for change in CHANGES] == [5, 2, 1]
    samples = re.findall(r'^alluvium_row_changes_total\{change="(\w+)",stream="test"\} (\d+)', metrics, re.MULTILINE)
    assert dict(samples) == {"inserted": "5", "updated": "2", "deleted": "1"}


class DeltaRs:
    def __init__(self, store):
        self.store = store

    def optimize(self):
        self.store.table().optimize.compact()

    def insert(self, rows):
        records = [dict(zip(ARROW_SCHEMA.names, row, strict=True)) for row in rows]
        self.store.append(pyarrow.Table.from_pylist(records, ARROW_SCHEMA))

    def delete(self, key):
        self.store.table().delete(f"id = {key}")

    def restore(self, version):
        self.store.table().restore(version)


class Spark:
    def __init__(self, table):
        self.table = table

    def optimize(self):
        self.table.sql("optimize $table")

    def insert(self, rows):
        self.table.sql(f"insert into $table values {', '.join(map(str, rows))}")

    def delete(self, key):
        self.table.sql(f"delete from $table where id = {key}")

    def restore(self, version):
        self.table.sql(f"restore table $table to version as of {version}")


def interleave(model, other):
    """After each of the other program's changes, the stream changes the very keys that it touched."""
    model.send_newer(range(60))
    model.load(batches=4)

    # The restored files are the stream's own, and hold keys that it has since moved to other files or deleted.
    version, rows = commits(model.store)[-1], model.rows
    moved, deleted, _ = model.some_keys()
    model.send([model.record(moved, is_newer=True), (*model.record(deleted, is_newer=True)[:2], "gone", "left")])
    model.send_newer([1000])
    model.load()
    other.restore(version)
    model.rows = rows
    model.send_newer([deleted])
    model.load(batches=0)
    model.send_newer([moved, 1000])
    model.load(batches=8)

    known, *_ = model.some_keys()
    inserted = [(key, 1, "theirs", "left") for key in [known, 2000, 2001, 2002]]
    other.insert(inserted)
    model.rows = model.rows + inserted
    model.send([(2001, 2, "gone", "left")])
    model.send_newer([known, 2000])
    # Key 2002 is unknown to the stream, which has by now copied its row while it replaced the others.
    model.send_newer([2002])
    model.load()

    deleted, *_ = model.some_keys()
    other.delete(deleted)
    model.rows = [row for row in model.rows if row[0] != deleted]
    model.load()
    model.send_newer([deleted])
    model.load()

    other.optimize()
    model.send_newer(model.some_keys())
    model.load(batches=8)
    model.send_newer(sorted(model.versions))
    model.load(batches=0)
    assert_exact_statistics(model.store)


@pytest.mark.parametrize(
    ("seed", "sink"), [(1, {"partition_by": ["side"]}), (2, {"compact": False})], ids=["partitioned", "not compacted"]
)
def test_upserts_follow_what_delta_rs_does_to_the_table(alluvium, disk, seed, sink):
    interleave(Model(alluvium, disk, seed, **sink), DeltaRs(disk))


def test_upserts_with_vectors_follow_what_spark_does_to_the_table(alluvium, disk, table):
    model = Model(alluvium, disk, seed=4, properties=VECTORS)

    interleave(model, Spark(table))

    assert table.rows() == sorted(model.rows)


def test_a_foreign_row_is_still_found_after_the_stream_has_copied_and_compacted_it(alluvium, disk):
    """Another program's OPTIMIZE mixes its row with ours. The stream then rewrites that file under its own name."""
    model, other = Model(alluvium, disk, seed=5), DeltaRs(disk)
    model.send_newer(range(10))
    model.load(batches=0)
    other.insert([(1000, 1, "theirs", "left")])
    model.rows.append((1000, 1, "theirs", "left"))
    other.optimize()
    for key in range(5, 25):
        model.send_newer([key])
    model.load(batches=0)
    assert len(live_files(disk)) < 8

    model.send_newer([1000])

    model.load(batches=0)


def test_a_restored_row_is_replaced_though_its_key_has_a_newer_row_elsewhere(alluvium, disk):
    """The restore brings back the first file, and the stream's next batch rewrites it for another key."""
    model = Model(alluvium, disk, seed=6, compact=False)
    model.send_newer(range(10))
    model.load(batches=0)
    version, rows = commits(disk)[-1], model.rows
    model.send([(1, 10**9, "gone", "left"), (2, 10**9, "moved", "left")])
    model.load(batches=0)
    DeltaRs(disk).restore(version)
    model.rows = rows
    model.send_newer([3])
    model.load(batches=0)

    model.send([(1, 10**9 + 1, "back", "left")])
    model.send([(2, 10**9 + 1, "again", "left")])

    model.load(batches=0)


LARGE = 60_000


def large_note(key):
    """Long notes fill several row groups. The first keys have the extreme ones, and the only null."""
    extremes = {0: "!least", 1: "~greatest", 2: None}
    return extremes.get(key, sha256(str(key).encode()).hexdigest() * 16)


def row_groups(store, path):
    """Maps the keys in each of a file's row groups to the bytes of its columns."""
    content = store.read(f"table/{path}")
    file, groups = parquet.ParquetFile(io.BytesIO(content)), {}
    for number in range(file.num_row_groups):
        chunks = [file.metadata.row_group(number).column(column) for column in range(file.metadata.num_columns)]
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        stored = [content[start:][: chunk.total_compressed_size] for start, chunk in zip(starts, chunks, strict=True)]
        groups[frozenset(file.read_row_group(number, ["id"])["id"].to_pylist())] = stored
    return groups


def test_a_large_file_is_changed_only_in_the_row_groups_that_hold_the_keys(alluvium, disk):
    expected = {key: (key, 1, large_note(key), "left") for key in range(LARGE)}
    deliver(disk, 0, expected.values())
    definition = define(disk, compression="none", compact=False)
    alluvium.run(definition)
    path, add = min(live_adds(disk).items(), key=lambda pair: json.loads(pair[1]["stats"])["minValues"]["id"])
    before = row_groups(disk, path)
    assert add["size"] >= 4 << 20
    assert len(before) >= 2
    untouched = next(keys for keys in before if keys.isdisjoint([0, 1, 2]))
    touched = sorted({0, 1, 2, *(bound(keys) for keys in before if keys != untouched for bound in (min, max))})
    deliver(disk, 1, [(key, 2, "gone", "left") for key in touched[:-1]] + [(touched[-1], 2, "changed", "left")])

    alluvium.run(definition)

    after = {keys: stored for path in live_files(disk) for keys, stored in row_groups(disk, path).items()}
    assert path not in live_files(disk)
    assert after.get(untouched) == before[untouched]
    # The footer, its statistics and the dictionaries could all keep a text that no row has any more.
    stored = b"".join(disk.read(f"table/{path}") for path in live_files(disk))
    assert large_note(min(untouched)).encode() in stored
    assert [key for key in touched if key != 2 and large_note(key)[:32].encode() in stored] == []
    assert_exact_statistics(disk)
    expected = {key: row for key, row in expected.items() if key not in touched}
    expected[touched[-1]] = (touched[-1], 2, "changed", "left")
    assert sorted(disk.scan().collect().rows()) == sorted(expected.values())

    # A vector counts rows from the start of the file, across the row groups that were copied and those that were not.
    marked = [max(keys) for keys in after if len(keys) > 1]
    deliver(disk, 2, [(key, 3, "gone", "left") for key in marked])
    definition = define(disk, compression="none", compact=False, properties=VECTORS)
    alluvium.run(definition)
    assert sum(add.get("deletionVector", {}).get("cardinality", 0) for add in live_adds(disk).values()) == len(marked)
    assert disk.rows() == Counter(row for key, row in expected.items() if key not in marked)
    assert_verifies(alluvium, definition)
