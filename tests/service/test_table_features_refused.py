"""A feature that Alluvium cannot honour is refused by name before anything commits."""

import time

import spark_tables
from delta_log import actions, commit
from spark_tables import assert_refused, define, deliver

table = spark_tables.table


def test_a_table_that_is_kept_compatible_with_iceberg_is_refused(alluvium, disk, table):
    table.create("id long", properties={"delta.enableIcebergCompatV2": "true"})
    deliver(disk, "id", [1])

    assert_refused(alluvium, disk, define(disk, "id long"), "icebergCompatV2")


def test_a_table_that_a_catalog_manages_is_refused(alluvium, disk, table):
    """Spark makes such a table only through a catalog server, so the feature is added by hand."""
    table.create("id long", properties={"delta.enableInCommitTimestamps": "true"})
    features = [*actions(disk, "protocol")[-1]["writerFeatures"], "catalogManaged"]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["catalogManaged"]}
    info = {"inCommitTimestamp": time.time_ns() // 1_000_000, "txnId": "5d1b3c1e-7f0a-4b52-9a63-0c2f6e8d4a17"}
    commit(disk, {"commitInfo": info}, {"protocol": protocol | {"writerFeatures": features}})
    deliver(disk, "id", [1])

    assert_refused(alluvium, disk, define(disk, "id long"), "catalogManaged")


def test_a_table_with_an_unknown_writer_feature_is_refused(alluvium, disk, table):
    table.create("id long")
    features = ["appendOnly", "invariants", "futureFeature"]
    commit(disk, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}})
    deliver(disk, "id", [1])

    assert_refused(alluvium, disk, define(disk, "id long"), "futureFeature")
