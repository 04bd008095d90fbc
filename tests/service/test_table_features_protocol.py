"""A table's protocol is the lowest that will do, and has a feature as soon as a property or a type needs it."""

from datetime import datetime

import pyarrow
import pytest

import spark_tables
from delta_log import actions, commit, commits
from spark_tables import assert_refused, assert_verifies, commit_at, define, deliver

table = spark_tables.table

PROPERTIES = {
    "appendOnly": ("delta.appendOnly", "true"),
    "changeDataFeed": ("delta.enableChangeDataFeed", "true"),
    "deletionVectors": ("delta.enableDeletionVectors", "true"),
    "inCommitTimestamp": ("delta.enableInCommitTimestamps", "true"),
    "typeWidening": ("delta.enableTypeWidening", "true"),
    "v2Checkpoint": ("delta.checkpointPolicy", "v2"),
}
READER_FEATURES = {"deletionVectors", "typeWidening", "v2Checkpoint"}
# Below writer version 7, a table has each feature from this version on.
LEGACY = {"appendOnly": 2, "invariants": 2, "checkConstraints": 3, "changeDataFeed": 4, "generatedColumns": 4}
# Setting one of these takes more than a commit of metadata, so that is left to Spark.
SPARKS_PROPERTIES = {
    "delta.enableRowTracking": "true",
    "delta.columnMapping.mode": "name",
    "delta.constraints.positive": "id > 0",
}
MOMENT = datetime(2024, 2, 29, 1, 2, 3)
NESTED = {
    "struct<at: timestamp_ntz>": {"at": MOMENT},
    "array<struct<at: timestamp_ntz>>": [{"at": MOMENT}],
    "map<string, timestamp_ntz>": {"at": MOMENT},
}


@pytest.fixture(params=["new", "legacy", "writer 7"])
def old_rows(request, disk):
    """Makes the table that the stream finds, if there is one, and gives its rows."""
    if request.param == "new":
        return []
    disk.append(pyarrow.table({"id": [0]}))
    if request.param == "writer 7":
        commit(disk, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["invariants"]}})
    return [(0,)]


def writer_features(protocol):
    if protocol["minWriterVersion"] == 7:
        return set(protocol["writerFeatures"])
    return {name for name, version in LEGACY.items() if version <= protocol["minWriterVersion"]}


def first_state_with(store, key):
    """Returns the version that set the property, and the newest action of each kind as of that version."""
    state = {}
    for version in commits(store):
        for action in commit_at(store, version):
            state |= action
        if key in state["metaData"]["configuration"]:
            return version, state
    pytest.fail(f"{key} was never set")


@pytest.mark.parametrize("properties", [{}, {"delta.checkpointInterval": "5", "delta.enableDeletionVectors": "false"}])
def test_a_table_that_needs_no_feature_has_the_lowest_protocol(alluvium, disk, properties):
    deliver(disk, "id, at", (1, {"utc": MOMENT}))

    alluvium.run(define(disk, "id long, at struct<utc: timestamp>", sink={"properties": properties}))

    assert actions(disk, "protocol") == [{"minReaderVersion": 1, "minWriterVersion": 2}]


@pytest.mark.parametrize("feature", PROPERTIES)
def test_a_property_brings_its_feature_in_the_same_commit(alluvium, disk, old_rows, feature):
    key, value = PROPERTIES[feature]
    had = writer_features(actions(disk, "protocol")[-1]) if old_rows else set()
    deliver(disk, "id", [1])

    alluvium.run(define(disk, "id long", sink={"properties": {key: value}}))

    version, state = first_state_with(disk, key)
    protocol, configuration = state["protocol"], state["metaData"]["configuration"]
    assert configuration[key] == value
    assert writer_features(protocol) >= had | {feature}
    readers = (3, [feature]) if feature in READER_FEATURES else (1, None)
    assert (protocol["minReaderVersion"], protocol.get("readerFeatures")) == readers
    if feature == "inCommitTimestamp":
        timestamp = commit_at(disk, version)[0]["commitInfo"]["inCommitTimestamp"]
        if old_rows:
            assert configuration["delta.inCommitTimestampEnablementVersion"] == str(version)
            assert configuration["delta.inCommitTimestampEnablementTimestamp"] == str(timestamp)


def test_spark_reads_and_writes_a_table_that_our_properties_upgraded(alluvium, disk, table, old_rows):
    definition = define(disk, "id long", sink={"properties": dict(PROPERTIES.values())})
    deliver(disk, "id", [1])
    deliver(disk, "id", [2])

    alluvium.run(definition)

    assert_verifies(alluvium, definition)
    assert writer_features(actions(disk, "protocol")[-1]) >= set(PROPERTIES)
    table.sql("insert into $table values (3)")
    assert table.rows() == [*old_rows, (1,), (2,), (3,)]


@pytest.mark.parametrize("key", SPARKS_PROPERTIES)
def test_a_property_that_we_cannot_bring_about_is_refused(alluvium, disk, old_rows, key):
    deliver(disk, "id", [1])

    assert_refused(alluvium, disk, define(disk, "id long", sink={"properties": {key: SPARKS_PROPERTIES[key]}}), key)


def test_such_a_property_is_accepted_only_with_the_value_that_the_table_has(alluvium, disk, table):
    table.create("id long", properties=SPARKS_PROPERTIES)
    deliver(disk, "id", [1])
    for key, other in {"delta.columnMapping.mode": "id", "delta.constraints.positive": "id > 5"}.items():
        assert_refused(alluvium, disk, define(disk, "id long", sink={"properties": {key: other}}), key)
    definition = define(disk, "id long", sink={"properties": SPARKS_PROPERTIES})

    alluvium.run(definition)

    assert table.rows() == [(1,)]
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("kind", NESTED)
def test_a_nested_timestamp_ntz_gives_a_new_table_its_feature_and_keeps_its_type(alluvium, disk, table, kind):
    definition = define(disk, f"id long, nested {kind}")

    for key in (1, 2):
        deliver(disk, "id, nested", (key, NESTED[kind]))
        alluvium.run(definition)

    (protocol,) = actions(disk, "protocol")
    assert "timestampNtz" in set(protocol["readerFeatures"]) & set(protocol["writerFeatures"])
    frame = table.sql("select nested from $table")
    assert frame.dtypes == [("nested", kind.replace(" ", ""))]
    assert frame.toArrow()["nested"].to_pylist(maps_as_pydicts="strict") == [NESTED[kind]] * 2
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("column", [*(f"nested {kind}" for kind in NESTED), "point struct<x: long, at: timestamp_ntz>"])
def test_a_nested_timestamp_ntz_is_refused_for_a_table_without_the_feature(alluvium, disk, column):
    disk.append(pyarrow.table({"id": [0], "point": [{"x": 1}]}))
    deliver(disk, "id", [1])

    assert_refused(alluvium, disk, define(disk, f"id long, {column}"), "timestamp_ntz")
