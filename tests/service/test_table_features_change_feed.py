"""Spark's change feed shows what an upsert changed, and nothing else."""

from collections import Counter

import pytest

import spark_tables
from delta_log import commits
from spark_tables import LATEST, assert_verifies, define, deliver, tuples, was_compacted

table = spark_tables.table

COLUMNS = "id, version, city, note"
SCHEMA = "id long, version int, city string, note string"
TABLES = {
    "plain": ({}, ""),
    "mapped": ({"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}, "partitioned by (city)"),
}


@pytest.mark.parametrize(("properties", "layout"), TABLES.values(), ids=TABLES)
def test_the_feed_has_each_change_once_and_no_unchanged_row(alluvium, disk, table, properties, layout):
    """Row 4 is only copied, row 5 is sent again with the same values, and Spark has deleted row 6."""
    table.create(
        SCHEMA,
        "insert into $table select id, 1, 'Oslo', null from range(1, 7)",
        "delete from $table where id = 6",
        properties={"delta.enableChangeDataFeed": "true", **properties},
        layout=layout,
    )
    first = commits(disk)[-1] + 1
    steps = [{"dedup": LATEST | {"delete_when": "note = 'gone'"}}]
    definition = define(disk, SCHEMA, steps=steps, output_mode="update")
    changed, moved, new = (1, 2, "Oslo", "changed"), (2, 2, "New York", None), (7, 1, "Lima", "new")
    deliver(disk, COLUMNS, changed, moved, (3, 2, "Oslo", "gone"), (5, 1, "Oslo", None), new, (8, 1, "Oslo", "gone"))
    deliver(disk, COLUMNS, changed)
    added = [(key, 1, "Oslo", None) for key in range(10, 19)]
    for row in added:
        deliver(disk, COLUMNS, row)

    alluvium.run(definition)

    assert_verifies(alluvium, definition)
    assert was_compacted(disk)
    feed = table.sql(f"select _change_type, {COLUMNS} from table_changes('$table', {first})")
    assert Counter(tuples(feed)) == Counter(
        [
            ("update_preimage", 1, 1, "Oslo", None),
            ("update_postimage", *changed),
            ("update_preimage", 2, 1, "Oslo", None),
            ("update_postimage", *moved),
            ("delete", 3, 1, "Oslo", None),
            *(("insert", *row) for row in [new, *added]),
        ]
    )
    assert table.rows() == [changed, moved, (4, 1, "Oslo", None), (5, 1, "Oslo", None), new, *added]
