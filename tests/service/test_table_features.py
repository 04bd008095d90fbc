"""A table with Spark's features takes appends, upserts, compaction and a checkpoint, and Spark can still use it."""

from dataclasses import dataclass, field
from urllib.parse import unquote

import pytest
from pyarrow import parquet

import spark_tables
from delta_log import actions, commits
from spark_tables import (
    UPSERT,
    actions_since,
    assert_verifies,
    define,
    deliver,
    fields_in,
    keep_only_our_checkpoint,
    physical_name,
    schema_of,
    was_compacted,
)

table = spark_tables.table

COLUMNS = "id, version, city, amount"
TYPES = {"id": "long", "version": "int", "city": "string", "amount": "long"}
SCHEMA = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
LARGE = 5_000_000_000


@dataclass
class Feature:
    properties: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    layout: str = ""
    # Spark's first rows have these expressions in the feature's columns.
    values: dict = field(default_factory=dict)
    # Spark runs this statement after it has inserted those rows.
    statement: str = ""
    # This condition must be true for every row at the end.
    holds: str = "true"


def is_unique(column):
    return f"{column} is not null and count(*) over (partition by {column}) = 1"


FEATURES = {
    "allowColumnDefaults": Feature(
        {"delta.feature.allowColumnDefaults": "supported"},
        {"status": "string default 'new'"},
        holds="status = 'new'",
    ),
    "changeDataFeed": Feature({"delta.enableChangeDataFeed": "true"}),
    "checkConstraints": Feature({"delta.constraints.positive": "id > 0"}),
    "clustering": Feature(layout="cluster by (id)"),
    "columnMapping": Feature({"delta.columnMapping.mode": "name"}),
    "deletionVectors": Feature({"delta.enableDeletionVectors": "true"}, statement="delete from $table where id = 2"),
    "generatedColumns": Feature(
        columns={
            "twice": "int generated always as (version * 2)",
            "region": "string generated always as (upper(city))",
        },
        layout="partitioned by (region)",
        holds="twice = version * 2 and region = upper(city)",
    ),
    "identityColumns": Feature(columns={"serial": "long generated always as identity"}, holds=is_unique("serial")),
    "inCommitTimestamp": Feature({"delta.enableInCommitTimestamps": "true"}),
    "materializePartitionColumns": Feature(
        {"delta.feature.materializePartitionColumns": "supported"}, layout="partitioned by (city)"
    ),
    "rowTracking": Feature({"delta.enableRowTracking": "true"}, holds=is_unique("_metadata.row_id")),
    "typeWidening": Feature(
        {"delta.enableTypeWidening": "true"},
        {"amount": "int"},
        statement="alter table $table alter column amount type long",
    ),
    "v2Checkpoint": Feature({"delta.checkpointPolicy": "v2"}),
    "vacuumProtocolCheck": Feature({"delta.feature.vacuumProtocolCheck": "supported"}),
    "variantType": Feature(
        columns={"extra": "variant"},
        values={"extra": "parse_json('[1, true]')"},
        holds="case when id in (2, 3) then to_json(extra) = '[1,true]' else id = 1 or extra is null end",
    ),
}
# The first feature that has a layout decides it. A clustered table cannot be partitioned.
TABLES = {
    "columns": ["generatedColumns", "identityColumns", "allowColumnDefaults", "checkConstraints"],
    "files": ["clustering", "deletionVectors", "rowTracking", "typeWidening"],
    "log": ["materializePartitionColumns", "inCommitTimestamp", "v2Checkpoint", "vacuumProtocolCheck", "variantType"],
    "all": [name for name in FEATURES if name != "clustering"],
}


def create(table, features):
    types, properties, values = dict(TYPES), {}, {"id": "id", "version": "1", "city": "'Oslo'", "amount": "7"}
    for feature in features:
        types |= feature.columns
        properties |= feature.properties
        values |= feature.values
    table.create(
        ", ".join(f"{name} {kind}" for name, kind in types.items()),
        f"insert into $table ({', '.join(values)}) select {', '.join(values.values())} from range(1, 4)",
        *(feature.statement for feature in features if feature.statement),
        properties=properties,
        layout=next(feature.layout for feature in features if feature.layout),
    )


def assert_files_hold_their_partition_column(store, since):
    (column,) = actions(store, "metaData")[-1]["partitionColumns"]
    name = physical_name(fields_in(schema_of(store))[column])
    for add in actions_since(store, "add", since):
        stored = parquet.ParquetFile(store.url(f"table/{unquote(add['path'])}")).read()
        assert set(stored[name].to_pylist()) == {add["partitionValues"][name]}


@pytest.mark.parametrize("names", TABLES.values(), ids=TABLES)
def test_spark_reads_and_writes_a_table_that_we_appended_to_upserted_and_compacted(alluvium, disk, table, names):
    features = [FEATURES[name] for name in names]
    create(table, features)
    protocol, sparks_last = actions(disk, "protocol")[-1], commits(disk)[-1]
    assert set(names) <= set(protocol["writerFeatures"])
    appending = define(disk, SCHEMA)
    upserting = define(disk, SCHEMA, name="upsert", sink={"vacuum": True}, **UPSERT)

    deliver(disk, COLUMNS, (4, 1, "Oslo", LARGE), (5, 1, "Oslo", None), (6, 1, "New York", 6))
    alluvium.run(appending)
    assert_verifies(alluvium, appending)
    deliver(disk, COLUMNS, (1, 2, "Oslo", LARGE), (4, 2, "New York", 4), to="upsert")
    for key in range(10, 20):
        deliver(disk, COLUMNS, (key, 1, "Oslo", key), to="upsert")
    alluvium.run(upserting)

    assert_verifies(alluvium, upserting)
    assert was_compacted(disk)
    assert actions(disk, "protocol")[-1] == protocol
    if "materializePartitionColumns" in names:
        assert_files_hold_their_partition_column(disk, sparks_last + 1)
    keep_only_our_checkpoint(disk, after=sparks_last)
    table.sql(f"insert into $table ({COLUMNS}) values (99, 1, 'Oslo', 99)")
    expected = [(1, 2, "Oslo", LARGE), (2, 1, "Oslo", 7), (3, 1, "Oslo", 7), (4, 2, "New York", 4)]
    expected += [(5, 1, "Oslo", None), (6, 1, "New York", 6), *((key, 1, "Oslo", key) for key in [*range(10, 20), 99])]
    if "deletionVectors" in names:
        expected.remove((2, 1, "Oslo", 7))
    broken = ", ".join(f"if({FEATURES[name].holds}, null, '{name}')" for name in names)
    assert table.rows(f"{COLUMNS}, concat_ws(' ', {broken})") == [(*row, "") for row in expected]
