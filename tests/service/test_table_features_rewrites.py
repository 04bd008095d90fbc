"""A rewritten file keeps what Spark knew of its rows: deletions, row ids and values of a narrower type."""

from datetime import datetime
from decimal import Decimal

import pytest

import spark_tables
from delta_log import actions, commits, live_adds, set_properties
from spark_tables import UPSERT, assert_verifies, define, deliver, fields_in, schema_of, was_compacted

table = spark_tables.table

SCHEMA = "id long, version int"


@pytest.fixture
def vector(disk, table):
    """Spark wrote rows 0 to 19,999 in one file, and then marked 2 and 15,000 as deleted in this vector."""
    table.create(
        SCHEMA,
        "insert into $table select id, 5 from range(20000)",
        "delete from $table where id in (2, 15000)",
        properties={"delta.enableDeletionVectors": "true"},
    )
    return actions(disk, "add")[-1]["deletionVector"]


def test_deleted_rows_stay_deleted_when_an_upsert_rewrites_their_file(alluvium, disk, table, vector):
    """Row 2 comes back with an older version than it had, which a key that is still known would not allow."""
    set_properties(disk, {"delta.enableDeletionVectors": "false"})
    definition = define(disk, SCHEMA, **UPSERT)
    deliver(disk, "id, version", (1, 6), (2, 1), (3, 1))

    alluvium.run(definition)

    assert actions(disk, "remove")[-1]["deletionVector"] == vector
    assert not any(add.get("deletionVector") for add in live_adds(disk).values())
    assert table.rows() == [(key, {1: 6, 2: 1}.get(key, 5)) for key in range(20000) if key != 15000]
    assert_verifies(alluvium, definition)


def test_dedup_does_not_start_from_deleted_rows(alluvium, disk, table, vector):
    definition = define(disk, SCHEMA, steps=[{"dedup": {"keys": ["id"]}}])
    deliver(disk, "id, version", (1, 6), (2, 6), (15000, 6), (15001, 6))

    totals = alluvium.run(definition)

    assert (totals["rows_written"], totals["rows_duplicate"]) == (2, 2)
    assert table.rows(where="id in (1, 2, 15000, 15001)") == [(1, 5), (2, 6), (15000, 6), (15001, 5)]
    assert_verifies(alluvium, definition)


def test_a_row_keeps_its_id_and_only_an_update_changes_its_commit_version(alluvium, disk, table):
    """Spark's update stores the ids of its rows in hidden columns, whereas our first files leave them implied."""
    table.create(
        SCHEMA,
        "insert into $table values (1, 1), (2, 1), (3, 1)",
        "update $table set version = 2 where id = 3",
        properties={"delta.enableRowTracking": "true"},
    )
    definition = define(disk, SCHEMA, **UPSERT)

    def tracked():
        rows = table.rows("id, _metadata.row_id, _metadata.row_commit_version")
        assert len({row_id for _, row_id, _ in rows} - {None}) == len(rows), rows
        return {key: (row_id, version) for key, row_id, version in rows}

    deliver(disk, "id, version", (4, 1), (5, 1), (6, 1))
    for key in range(10, 15):
        deliver(disk, "id, version", (key, 1))
    alluvium.run(definition)
    before, next_version = tracked(), commits(disk)[-1] + 1
    assert [before[key][1] for key in range(1, 7)] == [1, 1, 2, 3, 3, 3]
    assert not was_compacted(disk)
    deliver(disk, "id, version", (1, 9), (5, 9), (7, 1))
    deliver(disk, "id, version", (6, 9))
    for key in range(15, 20):
        deliver(disk, "id, version", (key, 1))

    alluvium.run(definition)

    assert was_compacted(disk)
    assert_verifies(alluvium, definition)
    after, updated = tracked(), {1: next_version, 5: next_version, 6: next_version + 1}
    assert sorted(after) == [*range(1, 8), *range(10, 20)]
    assert after[7][1] == next_version
    for key, (row_id, version) in before.items():
        assert after[key] == (row_id, updated.get(key, version)), key


def test_an_upsert_widens_the_values_that_it_copies_from_an_old_file(alluvium, disk, table):
    table.create(
        "id int, version int, ratio float, price decimal(4,2), day date, size struct<width: short>",
        "insert into $table select id, 1, 1.5, 12.34, date'2024-02-29', struct(7) from range(1, 3)",
        "alter table $table alter column id type long, ratio type double, price type decimal(12,4), "
        "day type timestamp_ntz, size.width type int",
        properties={"delta.enableTypeWidening": "true", "delta.feature.timestampNtz": "supported"},
    )
    widened = fields_in(schema_of(disk))
    schema = "id long, version int, ratio double, price decimal(12,4), day timestamp_ntz, size struct<width: int>"
    definition = define(disk, f"{schema}, note string", **UPSERT)
    wide = (0.1, Decimal("12345678.9012"), datetime(2024, 3, 1, 12, 30), {"width": 100_000}, "new")
    deliver(disk, "id, version, ratio, price, day, size, note", (1, 2, *wide), (2**40, 1, *wide))

    alluvium.run(definition)

    copied = (2, 1, 1.5, Decimal("12.34"), datetime(2024, 2, 29), {"width": 7}, None)
    assert table.rows() == [(1, 2, *wide), copied, (2**40, 1, *wide)]
    # The commit that adds `note` must keep `delta.typeChanges` on the other fields.
    assert {name: field for name, field in fields_in(schema_of(disk)).items() if name != "note"} == widened
    assert_verifies(alluvium, definition)
