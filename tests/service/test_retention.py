"""A table's retentions mean what they mean to Spark, however they are spelled."""

import os
import time
from collections import Counter
from datetime import timedelta

import pyarrow
import pytest
from pyarrow import parquet

from delta_log import actions, commit, commits, data_files, names_in, set_properties
from product import stream

# Each as Delta Lake 4.4 for Spark reads it.
RETENTIONS = {
    "interval 10 days": timedelta(days=10),
    "interval 1 day 12 hours": timedelta(hours=36),
    "30 days": timedelta(days=30),
    "INTERVAL 2 Weeks": timedelta(weeks=2),
    "1 week 3 days": timedelta(days=10),
    "  interval   36 hour ": timedelta(hours=36),
    "2 days -12 hours": timedelta(hours=36),
}
HOUR = timedelta(hours=1)


def ago(age):
    return time.time() - age.total_seconds()


def append(disk, key):
    disk.append(pyarrow.table({"id": [key]}))


def load(alluvium, disk, **sink):
    disk.write("in/a.csv", "id\n100\n")
    alluvium.run(stream(disk.url("in"), disk.url("table"), sink=sink))


def table_with_removals(disk, retention, ages):
    """Gives the paths of the files, which another program removed so long ago."""
    for key in range(len(ages)):
        append(disk, key)
    set_properties(disk, {"delta.deletedFileRetentionDuration": retention, "delta.checkpointInterval": "1"})
    paths = [add["path"] for add in actions(disk, "add")]
    for path, age in zip(paths, ages, strict=True):
        os.utime(disk.url(f"table/{path}"), (1, 1))
        commit(disk, {"remove": {"path": path, "dataChange": True, "deletionTimestamp": int(ago(age) * 1000)}})
    return paths


@pytest.mark.parametrize("text", RETENTIONS)
def test_vacuum_deletes_a_removed_file_after_the_retention_and_not_before(alluvium, disk, text):
    recent, expired = table_with_removals(disk, text, [RETENTIONS[text] - HOUR, RETENTIONS[text] + HOUR])

    load(alluvium, disk, vacuum=True)

    assert (recent in data_files(disk), expired in data_files(disk)) == (True, False)
    assert disk.rows() == Counter([(100,)])


@pytest.mark.parametrize("text", ["interval 1 day and a half", "interval 1 month", "30"])
def test_vacuum_deletes_nothing_under_a_retention_that_spark_would_refuse(alluvium, disk, text):
    (path,) = table_with_removals(disk, text, [timedelta(days=400)])

    load(alluvium, disk, vacuum=True)

    assert path in data_files(disk)


@pytest.mark.parametrize("text", RETENTIONS)
def test_a_log_checkpoint_remembers_a_removal_for_the_whole_retention(alluvium, disk, text):
    """Another program's vacuum deletes an old file at once if the log does not name it."""
    (path,) = table_with_removals(disk, text, [RETENTIONS[text] - HOUR])

    load(alluvium, disk)

    checkpoint = max(name for name in names_in(disk, "table/_delta_log") if name.endswith(".checkpoint.parquet"))
    removes = parquet.read_table(disk.url(f"table/_delta_log/{checkpoint}"))["remove"].drop_null().to_pylist()
    assert [remove["path"] for remove in removes] == [path]
    assert actions(disk, "metaData")[-1]["configuration"]["delta.deletedFileRetentionDuration"] == text
    assert disk.table().metadata().configuration["delta.deletedFileRetentionDuration"] == text


@pytest.mark.parametrize("text", RETENTIONS)
def test_log_cleanup_deletes_a_commit_after_the_retention_and_not_before(alluvium, disk, text):
    """Spark rounds the cutoff down to midnight, so a commit may stay for a day longer."""
    for key in range(6):
        append(disk, key)
        disk.table().create_checkpoint()
    set_properties(disk, {"delta.logRetentionDuration": text})
    for name in names_in(disk, "table/_delta_log"):
        if name[:20].isdigit():
            age = RETENTIONS[text] + (25 * HOUR if int(name[:20]) < 3 else -HOUR)
            os.utime(disk.url(f"table/_delta_log/{name}"), (ago(age),) * 2)

    load(alluvium, disk)

    # The last expired version may stay, as the base of those that follow.
    assert commits(disk)[0] in (2, 3)
    assert disk.rows() == Counter((key,) for key in [*range(6), 100])
