"""Our commits, checkpoints and cleanup keep the rules that a table's features set for its log."""

import json
import os
import time
from itertools import pairwise

import pytest

import spark_tables
from delta_log import actions, commit, commits, names_in, set_properties
from spark_tables import (
    UPSERT,
    assert_refused,
    assert_verifies,
    commit_at,
    define,
    deliver,
    fields_in,
    keep_only_our_checkpoint,
    physical_name,
    schema_of,
    tuples,
    was_compacted,
)

table = spark_tables.table

WIDE = "id long, point struct<x: int, y: int>, " + ", ".join(f"c{number} int" for number in range(40))


def create_clustered(table, mode):
    """Spark clusters only by columns that have statistics, so a property must name the one beyond the 32nd."""
    properties = {"delta.dataSkippingStatsColumns": "point.y,c39", "delta.columnMapping.mode": mode}
    table.create(WIDE, properties=properties, layout="cluster by (point.y, c39)")


@pytest.mark.parametrize("mode", ["none", "name"])
def test_a_clustered_table_stays_clustered_and_has_statistics_for_its_columns(alluvium, disk, table, mode):
    create_clustered(table, mode)
    definition = define(disk, WIDE)
    for key in range(11):
        deliver(disk, "id, point, c39", (key, {"x": 0, "y": 100 + key}, 200 + key))

    alluvium.run(definition)

    assert_verifies(alluvium, definition)
    assert was_compacted(disk)
    point, y, last = (physical_name(fields_in(schema_of(disk))[name]) for name in ["point", "point.y", "c39"])
    statistics = [json.loads(add["stats"]) for add in actions(disk, "add")]
    for kind, compacted in [("minValues", 0), ("maxValues", 10)]:
        bounds = [(found[kind][point][y], found[kind][last]) for found in statistics]
        assert bounds == [(100 + key, 200 + key) for key in [*range(11), compacted]]
    keep_only_our_checkpoint(disk, after=0)
    assert tuples(table.sql("describe detail $table").select("clusteringColumns")) == [(["point.y", "c39"],)]
    assert table.rows("id", where="point.y = 103 and c39 = 203") == [(3,)]


def test_partition_by_is_refused_for_a_clustered_table(alluvium, disk, table):
    create_clustered(table, "none")
    deliver(disk, "id, c0", (1, 1))

    assert_refused(alluvium, disk, define(disk, WIDE, sink={"partition_by": ["c0"]}), "partition_by")


@pytest.mark.parametrize("lead", [0, 3_600_000], ids=["now", "after a writer whose clock is ahead"])
def test_every_commit_starts_with_a_timestamp_that_is_later_than_the_last(alluvium, disk, table, lead):
    table.create("id long, version int", properties={"delta.enableInCommitTimestamps": "true"})
    started = time.time_ns() // 1_000_000
    commit(disk, {"commitInfo": {"inCommitTimestamp": started + lead}})
    definition = define(disk, "id long, version int", **UPSERT)
    for key in range(9):
        deliver(disk, "id, version", (key, 1))
    alluvium.run(definition)
    deliver(disk, "id, version", (1, 2))

    alluvium.run(definition)

    assert was_compacted(disk)
    times = [commit_at(disk, version)[0]["commitInfo"]["inCommitTimestamp"] for version in commits(disk)]
    assert all(earlier < later for earlier, later in pairwise(times)), times
    assert len(actions(disk, "commitInfo")) == len(times)
    assert times[-1] <= max(time.time() * 1000, started + lead) + len(times)
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("is_protected", [True, False], ids=["protected", "unprotected"])
def test_an_expired_log_is_cleaned_unless_its_checkpoints_are_protected(alluvium, disk, table, is_protected):
    table.create("id long", properties={"delta.feature.checkpointProtection": "supported"} if is_protected else {})
    if is_protected:
        set_properties(disk, {"delta.requireCheckpointProtectionBeforeVersion": "100"})
    definition = define(disk, "id long", sink={"compact": False})
    for key in range(21):
        deliver(disk, "id", [key])
    alluvium.run(definition)
    expired = names_in(disk, "table/_delta_log")
    for name in expired:
        os.utime(disk.url(f"table/_delta_log/{name}"), (1, 1))
    deliver(disk, "id", [21])

    alluvium.run(definition)

    assert (set(expired) <= set(names_in(disk, "table/_delta_log"))) == is_protected
    assert_verifies(alluvium, definition)
