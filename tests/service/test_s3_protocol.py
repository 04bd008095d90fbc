"""Exactly once on a real S3 server: kills, rivals, and state with no local disk."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from product import PROTOCOL_STEPS, stream, summary


def deliver(bucket, files):
    """Each file has two good records and a malformed one."""
    for number in range(files):
        bucket.write(f"in/{number:02}.csv", f"id,side\n{number},left\nbad{number},left\n{number},right\n")
    definition = stream(
        bucket.url("in"),
        bucket.url("table"),
        files={"max_files_per_trigger": 1},
        sink={"partition_by": ["side"]},
        schema="id int, side string",
        quarantine=bucket.url("bad"),
    )
    definition["sinks"].append({"delta": {"path": bucket.url("copy")}})
    return definition


def assert_exact(bucket, files):
    rows = Counter((number, side) for number in range(files) for side in ("left", "right"))
    assert bucket.rows() == rows
    assert bucket.rows("copy") == rows
    assert bucket.rows("bad", ["source", "line", "reason", "record"]) == Counter(
        (f"{number:02}.csv", 3, "malformed", f"bad{number},left") for number in range(files)
    )


@pytest.mark.parametrize("step", PROTOCOL_STEPS)
def test_a_killed_writer_leaves_tables_and_quarantine_exact(alluvium, bucket, step):
    definition = deliver(bucket, files=3)
    for batch in range(3):
        alluvium.crash(definition, step, batch)

    alluvium.run(definition)

    assert_exact(bucket, files=3)


def test_a_committed_batch_is_published_though_its_input_is_gone(alluvium, bucket):
    definition = deliver(bucket, files=2)
    alluvium.crash(definition, "committed", 1)
    bucket.files.delete_file(f"{bucket.root}/in/01.csv")

    alluvium.run(definition)

    assert_exact(bucket, files=2)


def test_two_writers_at_once_load_each_file_once(alluvium, bucket):
    path = alluvium.save(deliver(bucket, files=12))

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(alluvium.attempt, [path, path]))

    assert sum(summary(result)["files"] for result in results) == 12
    assert_exact(bucket, files=12)


def test_dedup_remembers_its_keys_on_another_machine(alluvium, bucket, tmp_path_factory):
    definition = stream(bucket.url("in"), bucket.url("table"), steps=[{"dedup": {"keys": ["id"]}}])
    duplicates = []
    for run in range(3):
        bucket.write(f"in/{run}.csv", "id,run\n" + "".join(f"{key},{run}\n" for key in range(1000 * (run + 1))))
        elsewhere = replace(alluvium, folder=tmp_path_factory.mktemp("machine"))
        duplicates.append(elsewhere.run(definition)["rows_duplicate"])

    assert duplicates == [0, 1000, 2000]
    assert bucket.rows() == Counter((key, key // 1000) for key in range(3000))
