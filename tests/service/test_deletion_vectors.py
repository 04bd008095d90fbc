"""On a table that enables deletion vectors, an upsert marks the rows that it replaces, and Spark agrees."""

import json
from collections import Counter

import pytest

import spark_tables
from delta_log import actions, commits, data_files, live_adds, live_files, set_properties
from processes import wait_for
from product import PROTOCOL_STEPS
from spark_tables import LATEST, assert_verifies, define, deliver, tuples, was_compacted

table = spark_tables.table

COLUMNS = "id, version, city"
SCHEMA = "id long, version int, city string"
VECTORS = {"delta.enableDeletionVectors": "true"}
GONE = 99
UPSERT = {"steps": [{"dedup": LATEST | {"delete_when": f"version = {GONE}"}}], "output_mode": "update"}
CITIES = ["São Paulo", "a+b/c=d 12:00 100%", None]


def upserting(store, properties=VECTORS, **sink):
    return define(store, SCHEMA, sink={"properties": properties, **sink}, **UPSERT)


def rows(keys, version=1):
    return [(key, version, "Oslo") for key in keys]


def marked(store):
    """How many rows each live vector deletes, in rising order."""
    return sorted(
        add["deletionVector"]["cardinality"] for add in live_adds(store).values() if add.get("deletionVector")
    )


def vector_files(store):
    return {name for name in data_files(store) if "deletion_vector_" in name}


def assert_spark_reads(table, expected):
    """Spark answers the aggregates from the log's statistics whenever it believes that they are exact."""
    assert table.rows(COLUMNS) == sorted(expected)
    keys = [key for key, *_ in expected]
    assert tuples(table.sql("select count(*) from $table")) == [(len(keys),)]
    assert tuples(table.sql("select min(id), max(id) from $table")) == [(min(keys), max(keys))]


def optimize_and_vacuum(table):
    table.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    # Spark would otherwise list the table's folder in 10,000 tasks.
    table.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", "1")
    table.sql("optimize $table", "vacuum $table retain 0 hours")


def test_spark_reads_and_then_changes_a_table_with_our_vectors(alluvium, disk, table):
    """The vector has a dense and a sparse block of 65,536 rows, and it deletes the least and the greatest key."""
    definition, count = upserting(disk, compact=False), 70_000
    deliver(disk, COLUMNS, *rows(range(count)))
    alluvium.run(definition)
    first = live_files(disk)
    deleted, updated = {*range(0, 60_000, 7), count - 1}, {1, 66_000}
    deliver(disk, COLUMNS, *rows(deleted, GONE))
    deliver(disk, COLUMNS, *rows(updated, 2))

    alluvium.run(definition)

    assert first <= live_files(disk)
    assert sum(marked(disk)) == len(deleted | updated)
    for add in live_adds(disk).values():
        assert not add.get("deletionVector") or json.loads(add["stats"])["tightBounds"] is False
    expected = {key: (key, 2 if key in updated else 1, "Oslo") for key in set(range(count)) - deleted}
    assert_spark_reads(table, expected.values())
    assert_verifies(alluvium, definition)

    table.sql("update $table set version = 3 where id in (2, 7)", "delete from $table where id = 3")
    # Our next vector has to keep the rows that Spark has added to the last one.
    deliver(disk, COLUMNS, *rows([2, 4], 4))
    alluvium.run(definition)
    optimize_and_vacuum(table)

    del expected[3]
    assert table.rows() == sorted((expected | {key: (key, 4, "Oslo") for key in [2, 4]}).values())
    assert vector_files(disk) == set()


FEATURES = {
    "odd partitions": {},
    "column mapping": {"delta.columnMapping.mode": "name"},
}


@pytest.mark.parametrize("properties", FEATURES.values(), ids=FEATURES)
def test_vectors_on_sparks_files_keep_the_feed_row_ids_and_identities(alluvium, disk, table, properties):
    """Spark wrote rows 0 to 29 in three partitions, and marked row 3 in a vector of its own."""
    cities = ", ".join("null" if city is None else f"'{city}'" for city in CITIES)
    table.create(
        f"{SCHEMA}, serial long generated always as identity",
        f"insert into $table ({COLUMNS}) select id, 1, array({cities})[id % 3] from range(30)",
        "delete from $table where id = 3",
        properties=VECTORS | {"delta.enableChangeDataFeed": "true", "delta.enableRowTracking": "true"} | properties,
        layout="partitioned by (city)",
    )

    def identities():
        found = table.rows("id, serial, _metadata.row_id, _metadata.row_commit_version")
        assert len({row[1] for row in found}) == len({row[2] for row in found}) == len(found)
        return {key: rest for key, *rest in found}

    before, sparks, version = identities(), live_files(disk), commits(disk)[-1] + 1
    old = {key: (key, 1, CITIES[key % 3]) for key in range(30) if key != 3}
    changed = {1: (1, 2, CITIES[1]), 2: (2, 2, CITIES[0]), 6: (6, 2, CITIES[0])}
    added = {key: (key, 1, CITIES[1]) for key in range(30, 36)}
    definition = define(disk, SCHEMA, sink={"compact": False}, **UPSERT)
    deliver(disk, COLUMNS, (0, GONE, None), *changed.values(), *added.values())
    deliver(disk, COLUMNS, (35, GONE, None), (31, 2, None), (4, GONE, None))

    alluvium.run(definition)

    assert sparks <= live_files(disk)
    assert marked(disk) == [1, 2, 2, 3]
    expected = {key: row for key, row in (old | changed | added | {31: (31, 2, None)}).items() if key not in (0, 4, 35)}
    assert_spark_reads(table, expected.values())
    after = identities()
    for key in before.keys() & after.keys():
        assert after[key] == [*before[key][:2], version if key in changed else before[key][2]], key
    feed = table.sql(f"select _change_type, {COLUMNS} from table_changes('$table', {version})")
    assert Counter(tuples(feed)) == Counter(
        [
            *(("insert", *row) for row in added.values()),
            *(("update_preimage", *row) for row in [old[1], old[2], old[6], added[31]]),
            *(("update_postimage", *row) for row in [*changed.values(), expected[31]]),
            *(("delete", *row) for row in [old[0], old[4], added[35]]),
        ]
    )
    assert_verifies(alluvium, definition)

    # A quarter of our own file is deleted, so compaction rewrites it, and the rows that it moves must keep their ids.
    deliver(disk, COLUMNS, (40, 1, None))
    alluvium.run(define(disk, SCHEMA, **UPSERT))
    assert was_compacted(disk)
    assert marked(disk) == [1, 2, 3]
    assert_verifies(alluvium, definition)
    table.sql("delete from $table where id = 40", "update $table set version = 3 where id = 7")
    optimize_and_vacuum(table)
    assert table.rows(COLUMNS) == sorted((expected | {7: (7, 3, CITIES[1])}).values())
    assert {key: ids[:2] for key, ids in identities().items()} == {key: ids[:2] for key, ids in after.items()}


def test_a_file_is_rewritten_once_over_half_of_its_rows_would_be_deleted(alluvium, disk):
    definition = upserting(disk, compact=False)
    deliver(disk, COLUMNS, *rows(range(100)))
    deliver(disk, COLUMNS, *rows(range(50), GONE))
    alluvium.run(definition)
    assert marked(disk) == [50]
    deliver(disk, COLUMNS, *rows([50], GONE))

    alluvium.run(definition)

    assert marked(disk) == []
    assert disk.rows() == Counter(rows(range(51, 100)))
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("has_the_feature", [False, True], ids=["never enabled", "turned off"])
def test_no_vector_is_written_without_the_property(alluvium, disk, has_the_feature):
    deliver(disk, COLUMNS, *rows(range(100)))
    alluvium.run(upserting(disk, VECTORS if has_the_feature else {}))
    if has_the_feature:
        set_properties(disk, {"delta.enableDeletionVectors": "false"})
    deliver(disk, COLUMNS, *rows([0], GONE), *rows([1], 2))

    alluvium.run(upserting(disk, {}))

    assert vector_files(disk) == set()
    assert not any(add.get("deletionVector") for add in actions(disk, "add"))
    assert disk.rows() == Counter(rows([1], 2) + rows(range(2, 100)))


@pytest.mark.parametrize(("files", "deleted"), [(10, 1), (1, 20)], ids=["small files", "a fifth of a lone file"])
def test_compaction_purges_vectors_and_later_upserts_find_the_moved_rows(alluvium, disk, files, deleted):
    for file in range(files):
        deliver(disk, COLUMNS, *rows(range(file, 100 * files, files)))
    deliver(disk, COLUMNS, *rows(range(deleted * files), GONE))
    alluvium.run(upserting(disk, compact=False))
    assert marked(disk) == [deleted] * files
    last = 100 * files - 1
    deliver(disk, COLUMNS, *rows([last + 1]))

    alluvium.run(upserting(disk))

    assert marked(disk) == []
    assert [remove["dataChange"] for remove in actions(disk, "remove") if remove.get("deletionVector")] == [
        False
    ] * files
    deliver(disk, COLUMNS, *rows([last], 2))
    alluvium.run(upserting(disk))
    assert disk.rows() == Counter(rows([*range(deleted * files, last), last + 1]) + rows([last], 2))
    assert_verifies(alluvium, upserting(disk))


def test_vacuum_removes_a_vector_only_once_nothing_needs_it(alluvium, store):
    """Batch 2 may store its two vectors in one file, which stays in use when batch 4 replaces one of them."""
    definition = upserting(store, compact=False, vacuum=True)
    deliver(store, COLUMNS, *rows(range(50)))
    deliver(store, COLUMNS, *rows(range(50, 100)))
    deliver(store, COLUMNS, *rows([0, 50], GONE))
    alluvium.run(definition)
    earlier, version = vector_files(store), commits(store)[-1]
    deliver(store, COLUMNS, *rows([1], GONE))
    alluvium.run(definition)
    (replaced,) = vector_files(store) - earlier
    deliver(store, COLUMNS, *rows([2], GONE))
    alluvium.run(definition)
    old = store.table()
    old.load_as_version(version + 1)
    assert old.to_pyarrow_table(engine="datafusion").num_rows == 97
    brief = VECTORS | {"delta.deletedFileRetentionDuration": "interval 1 seconds"}
    set_properties(store, brief)
    definition = upserting(store, brief, compact=False, vacuum=True)

    wait_for(lambda: alluvium.run(definition) and replaced not in vector_files(store), "the replaced vector to go")

    assert len(vector_files(store)) == 2
    assert store.rows() == Counter(rows(set(range(100)) - {0, 1, 2, 50}))
    assert_verifies(alluvium, definition)


def test_a_kill_at_each_step_marks_each_row_once(alluvium, store):
    definition = upserting(store, compact=False)
    deliver(store, COLUMNS, *rows(range(100)))
    for batch, step in enumerate(PROTOCOL_STEPS, start=1):
        deliver(store, COLUMNS, *rows([batch], GONE), *rows([10 + batch], 2))
        alluvium.crash(definition, step, batch)

    alluvium.run(definition)

    assert marked(store) == [8]
    assert store.rows() == Counter(rows([0, *range(5, 11), *range(15, 100)]) + rows(range(11, 15), 2))
    assert_verifies(alluvium, definition)
