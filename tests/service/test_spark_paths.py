"""Spark's log spells paths otherwise than ours, and Spark matches a remove to its add by their text."""

import io
import json
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pyarrow
import pytest
from deltalake import Field, Schema
from pyarrow import parquet

from delta_log import actions, clean_log, commits, create_table, data_files, live_files, set_properties, write_commit
from product import stream, summary

SCHEMA = Schema([Field("id", "long"), Field("version", "long"), Field("city", "string")]).to_json()
# As Delta Lake 4.4 for Spark spells each partition's folder in its log.
FOLDERS = {
    "Oslo": "city=Oslo",
    "Zürich": "city=Zürich",
    "São Paulo": "city=São%20Paulo",
    "東京": "city=東京",
    "a\u00a0b😀": "city=a%C2%A0b😀",
    "a+b,c&d(e)@!~$;": "city=a+b,c&d(e)@!~$;",
    "12:00 100%": "city=12%253A00%20100%2525",
}
NAME = "part-00000-fb8faaf0-d4e9-4d96-b5a5-b6f2364f77c6.c000.snappy.parquet"
UPSERT = {"steps": [{"dedup": {"keys": ["id"], "keep": "latest", "by": "version"}}], "output_mode": "update"}
UPDATED = [(2 * number, 1, city) for number, city in enumerate(FOLDERS)]
COPIED = [(2 * number + 1, 0, city) for number, city in enumerate(FOLDERS)]


def make_sparks_table(store, is_checkpointed=False):
    """Gives the paths in its log. Each partition has a file of two rows, and a newer first row waits in the source."""
    files = {f"{folder}/{NAME}": {"city": city} for city, folder in FOLDERS.items()}
    for number, path in enumerate(files):
        content = io.BytesIO()
        parquet.write_table(pyarrow.table({"id": [2 * number, 2 * number + 1], "version": [0, 0]}), content)
        store.write(f"table/{unquote(path)}", content.getvalue())
    create_table(store, SCHEMA, files, partition_by=["city"])
    if is_checkpointed:
        set_properties(store, {})
        clean_log(store)
    store.write("in/a.csv", "id,version,city\n" + "".join(f'{key},{new},"{city}"\n' for key, new, city in UPDATED))
    return sorted(files)


def removed(store):
    return sorted(remove["path"] for remove in actions(store, "remove"))


@pytest.mark.parametrize("is_checkpointed", [False, True], ids=["adds in a commit", "adds in a checkpoint"])
def test_an_upsert_removes_a_file_by_the_text_that_added_it(alluvium, store, is_checkpointed):
    paths = make_sparks_table(store, is_checkpointed)

    alluvium.run(stream(store.url("in"), store.url("table"), **UPSERT))

    assert removed(store) == paths
    assert store.rows() == Counter(UPDATED + COPIED)
    assert alluvium("verify", store.url("table")).returncode == 0


@pytest.mark.parametrize(
    ("command", "files"), [("run", {"snapshot": True}), ("rebuild", {})], ids=["snapshot", "rebuild"]
)
def test_an_overwrite_removes_a_file_by_the_text_that_added_it(alluvium, disk, command, files):
    paths = make_sparks_table(disk)

    summary(alluvium(command, alluvium.save(stream(disk.url("in"), disk.url("table"), files=files)), "--json"))

    assert removed(disk) == paths
    assert disk.rows() == Counter(UPDATED)


def test_a_log_checkpoint_and_a_vacuum_keep_sparks_files_under_their_text(alluvium, disk):
    paths = make_sparks_table(disk)
    set_properties(disk, {"delta.checkpointInterval": "1", "delta.deletedFileRetentionDuration": "interval 1 seconds"})

    alluvium.run(stream(disk.url("in"), disk.url("table"), sink={"vacuum": True}))

    checkpoint = parquet.read_table(disk.url(f"table/_delta_log/{commits(disk)[-1]:020}.checkpoint.parquet"))
    assert set(paths) <= {add["path"] for add in checkpoint["add"].drop_null().to_pylist()}
    assert data_files(disk) == live_files(disk)
    assert disk.rows().total() == 3 * len(FOLDERS)


def respell(disk, folder):
    """Moves the files of a table's only partition to `folder`, and names them so throughout the log."""
    (old,) = {add["path"].partition("/")[0] for add in actions(disk, "add")}
    shutil.move(disk.url(f"table/{unquote(old)}"), disk.url(f"table/{unquote(folder)}"))
    for version in commits(disk):
        text = Path(disk.url(f"table/_delta_log/{version:020}.json")).read_text().replace(old, folder)
        write_commit(disk, version, map(json.loads, text.splitlines()))


def test_a_compaction_removes_a_file_by_the_text_that_added_it(alluvium, disk):
    def load(keys, **sink):
        for key in keys:
            disk.write(f"in/{key}.csv", f"id,city\n{key},Zürich\n")
        sink |= {"partition_by": ["city"]}
        alluvium.run(stream(disk.url("in"), disk.url("table"), files={"max_files_per_trigger": 1}, sink=sink))

    load(range(7), compact=False)
    respell(disk, FOLDERS["Zürich"])

    load([7])

    assert removed(disk) == sorted(add["path"] for add in actions(disk, "add") if add["dataChange"])
    assert disk.rows() == Counter((key, "Zürich") for key in range(8))
