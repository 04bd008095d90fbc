"""A table that Spark changes in mid-stream gets every batch, even one that was committed before the change."""

import pytest

import spark_tables
from delta_log import actions, commits, names_in
from processes import wait_for
from spark_tables import UPSERT, assert_verifies, commit_at, define, deliver, query, surplus

table = spark_tables.table

COLUMNS = "id, version, amount, note"
SCHEMA = "id long, version int, amount int, note string"
MODES = {"append": {}, "upsert": UPSERT}
PUBLISHED = [(1, 1, 10, "a"), (2, 1, 20, "b"), (3, 1, 30, "c")]
COMMITTED = [(1, 2, 11, "d"), (2, 2, -1, "e"), (4, 1, 40, "f"), (5, 1, None, "g")]


def enable(*names):
    return f"alter table $table set tblproperties ({', '.join(f'{name!r} = true' for name in names)})"


RENAME = [
    "alter table $table set tblproperties ('delta.columnMapping.mode' = 'name')",
    "alter table $table rename column note to remark",
]
CONSTRAIN = "alter table $table add constraint is_paid check (amount > 0)"
TRACK = enable("delta.enableRowTracking", "delta.enableInCommitTimestamps", "delta.enableDeletionVectors")
WIDEN = [enable("delta.enableTypeWidening"), "alter table $table alter column version type long"]


def crash_with_a_committed_batch(alluvium, store, mode):
    """The table has PUBLISHED. The batch that it lacks holds COMMITTED and one malformed record."""
    definition = define(store, SCHEMA, **MODES[mode])
    deliver(store, COLUMNS, *PUBLISHED)
    deliver(store, COLUMNS, *COMMITTED, ("bad", 1, 1, "h"))
    alluvium.crash(definition, "committed", 1)
    return definition


def loaded(mode, second_batch=COMMITTED):
    rows = PUBLISHED + second_batch
    return sorted({row[0]: row for row in rows}.values() if mode == "upsert" else rows)


def assert_timestamps_rise(store, since):
    versions = [version for version in commits(store) if version >= since]
    times = [commit_at(store, version)[0]["commitInfo"]["inCommitTimestamp"] for version in versions]
    assert times == sorted(set(times))


@pytest.mark.parametrize("mode", MODES)
def test_a_committed_batch_follows_a_renamed_column(alluvium, disk, table, mode):
    definition = crash_with_a_committed_batch(alluvium, disk, mode)
    table.sql(*RENAME)

    alluvium.run(definition)

    assert sorted(table.rows("id, version, amount, remark")) == loaded(mode)
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize(("mode", "is_killed_again"), [("append", False), ("append", True), ("upsert", True)])
def test_committed_rows_that_break_a_new_constraint_are_quarantined_once(alluvium, disk, table, mode, is_killed_again):
    definition = crash_with_a_committed_batch(alluvium, disk, mode)
    table.sql(CONSTRAIN)
    if is_killed_again:
        alluvium.crash(definition, "published_first", 1)

    alluvium.run(definition)

    assert_verifies(alluvium, definition)
    deliver(disk, COLUMNS, (6, 1, 60, "i"))
    alluvium.run(definition)
    assert sorted(table.rows()) == loaded(mode, [(1, 2, 11, "d"), (4, 1, 40, "f"), (6, 1, 60, "i")])
    details = query(alluvium, definition, "select detail from quarantine")
    assert sorted("is_paid" in row["detail"] for row in details) == [False, True, True]
    assert_verifies(alluvium, definition)


def test_a_committed_batch_does_not_reuse_identity_values_that_spark_has_taken(alluvium, disk, table):
    table.create(f"{SCHEMA}, serial long generated always as identity")
    definition = crash_with_a_committed_batch(alluvium, disk, "append")
    table.sql(f"insert into $table ({COLUMNS}) values (8, 1, 80, 'x'), (9, 1, 90, 'y')")

    alluvium.run(definition)

    table.sql(f"insert into $table ({COLUMNS}) values (10, 1, 100, 'z')")
    rows = sorted(table.rows())
    assert [row[:-1] for row in rows] == [*loaded("append"), (8, 1, 80, "x"), (9, 1, 90, "y"), (10, 1, 100, "z")]
    assert len({row[-1] for row in rows} - {None}) == len(rows)
    assert surplus(alluvium, definition) == 3


@pytest.mark.parametrize("mode", MODES)
def test_a_committed_batch_gets_row_ids_and_a_timestamp_once_the_table_needs_them(alluvium, disk, table, mode):
    definition = crash_with_a_committed_batch(alluvium, disk, mode)
    table.sql(TRACK)
    enabled_at = commits(disk)[-1]

    alluvium.run(definition)

    rows = sorted(table.rows(f"{COLUMNS}, _metadata.row_id"))
    assert [row[:-1] for row in rows] == loaded(mode)
    assert len({row[-1] for row in rows} - {None}) == len(rows)
    assert_timestamps_rise(disk, enabled_at)
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("mode", MODES)
def test_a_committed_batch_loads_into_a_column_that_was_widened(alluvium, disk, table, mode):
    definition = crash_with_a_committed_batch(alluvium, disk, mode)
    table.sql(*WIDEN)

    alluvium.run(definition)

    assert sorted(table.rows()) == loaded(mode)
    assert dict(table.sql("select * from $table").dtypes)["version"] == "bigint"
    assert_verifies(alluvium, definition)


def test_a_running_stream_follows_each_change_between_two_batches(alluvium, disk, table):
    """Columns are matched by name, so after Spark has renamed `note`, the stream adds a new column of that name."""
    table.create(f"{SCHEMA}, serial long generated always as identity")
    definition = define(disk, SCHEMA, **UPSERT)
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = disk.url("")

    def has_every_file():
        status = daemon.get("/v1/streams/test").json()
        assert status["state"] != "failed", status["error"]
        files = len(names_in(disk, "in/test"))
        marks = [(txn["appId"], txn["version"]) for txn in actions(disk, "txn")]
        return status["totals"]["files"] == files and ("alluvium:test", files - 1) in marks

    def load(*rows):
        deliver(disk, COLUMNS, *rows)
        wait_for(has_every_file, "the batch to be published")

    deliver(disk, COLUMNS, *PUBLISHED)
    with alluvium.serve() as daemon:
        daemon.create(definition | {"trigger": "asap"})
        load((4, 1, 40, "d"))
        table.sql(CONSTRAIN)
        load((1, 2, -1, "e"), (5, 1, 50, "f"))
        table.sql(TRACK)
        enabled_at = commits(disk)[-1]
        load((2, 2, 21, "g"), (6, 1, 60, "h"))
        table.sql(*WIDEN)
        load((3, 2, 31, "i"))
        table.sql(*RENAME)
        load((5, 2, 51, "j"))
        assert_verifies(alluvium, definition)
        table.sql("insert into $table (id, version, amount) values (7, 1, 70)")
        load((8, 1, 80, "k"))

    rows = table.rows("id, version, amount, coalesce(note, remark), serial, _metadata.row_id")
    assert [row[:4] for row in rows] == [
        (1, 1, 10, "a"),
        (2, 2, 21, "g"),
        (3, 2, 31, "i"),
        (4, 1, 40, "d"),
        (5, 2, 51, "j"),
        (6, 1, 60, "h"),
        (7, 1, 70, None),
        (8, 1, 80, "k"),
    ]
    for position in (4, 5):
        assert len({row[position] for row in rows} - {None}) == len(rows)
    (quarantined,) = query(alluvium, definition, "select detail from quarantine")
    assert "is_paid" in quarantined["detail"]
    assert_timestamps_rise(disk, enabled_at)
    assert surplus(alluvium, definition) == 1


def test_a_committed_batch_keeps_a_dropped_column_whose_name_another_has_taken(alluvium, disk, table):
    table.create("id long, version int, amount int, note string", properties={"delta.columnMapping.mode": "name"})
    definition = crash_with_a_committed_batch(alluvium, disk, "append")
    table.sql("alter table $table drop column amount", "alter table $table rename column version to amount")

    alluvium.run(definition)

    assert sorted(table.rows("id, amount, amount_2", where="note >= 'd'")) == [row[:3] for row in COMMITTED]
