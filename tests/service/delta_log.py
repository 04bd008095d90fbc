"""A Delta table's log and files, looked at and written by hand."""

import json
import re
import time
from urllib.parse import unquote


def names_in(store, folder):
    return [name.removeprefix(f"{folder}/") for name in store.names() if name.startswith(f"{folder}/")]


def commits(store, table="table"):
    """The versions whose commits are still in the log."""
    return [int(name[:20]) for name in names_in(store, f"{table}/_delta_log") if re.fullmatch(r"\d{20}\.json", name)]


def actions(store, kind, table="table"):
    """Every action of one kind in those commits, oldest first."""
    texts = (store.read(f"{table}/_delta_log/{version:020}.json") for version in commits(store, table))
    return [action[kind] for text in texts for action in map(json.loads, text.splitlines()) if kind in action]


def write_commit(store, version, new_actions):
    lines = (json.dumps(action, ensure_ascii=False) for action in new_actions)
    store.write(f"table/_delta_log/{version:020}.json", "\n".join(lines))


def commit(store, *new_actions):
    """Only for a table that nobody else is writing."""
    write_commit(store, commits(store)[-1] + 1, new_actions)


def create_table(store, schema, files, partition_by=()):
    """Makes a table of Parquet files that are in place. `files` maps their paths in the log to partition values."""
    metadata = {
        "id": "5d1b3c1e-7f0a-4b52-9a63-0c2f6e8d4a17",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": list(partition_by),
        "configuration": {},
    }
    first = [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}]
    for path, partition in files.items():
        size, now = len(store.read(f"table/{unquote(path)}")), int(time.time() * 1000)
        add = {"path": path, "partitionValues": partition, "size": size, "modificationTime": now, "dataChange": True}
        first.append({"add": add})
    write_commit(store, 0, first)


def set_properties(store, properties):
    metadata = actions(store, "metaData")[-1]
    commit(store, {"metaData": metadata | {"configuration": metadata["configuration"] | properties}})


def mark_first_row_deleted(store):
    """Gives the table's only file a deletion vector, dated long ago. The table must have that feature."""
    (add,) = actions(store, "add")
    bitmap = "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000"
    vector = {"storageType": "i", "pathOrInlineDv": bitmap, "sizeInBytes": 34, "cardinality": 1}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1000}
    commit(store, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def clean_log(store, table="table"):
    """Leaves only the newest version, as cleanup does once the retention has passed."""
    newest = store.table(table)
    newest.create_checkpoint()
    for name in names_in(store, f"{table}/_delta_log"):
        if name[:20].isdigit() and int(name[:20]) < newest.version():
            store.files.delete_file(f"{store.root}/{table}/_delta_log/{name}")


def data_files(store, table="table"):
    return {name for name in names_in(store, table) if not name.startswith("_")}


def live_files(store, table="table"):
    return {unquote(path) for path in store.table(table).get_add_actions().column("path").to_pylist()}


def live_adds(store):
    """The add action of each file that is in the table, by its decoded path. The log must be whole."""
    newest = {unquote(add["path"]): add for add in actions(store, "add")}
    return {path: newest[path] for path in live_files(store)}


def orphans(store, table="table"):
    """Files that no version of the table ever had. The log must be whole."""
    return data_files(store, table) - {unquote(add["path"]) for add in actions(store, "add", table)}


def contents(store):
    return {name: store.read(name) for name in store.names()}
