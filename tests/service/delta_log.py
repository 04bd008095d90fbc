"""A Delta table's log and files, looked at and written by hand."""

import json
import re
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


def commit(store, *new_actions):
    """Only for a table that nobody else is writing."""
    store.write(f"table/_delta_log/{commits(store)[-1] + 1:020}.json", "\n".join(map(json.dumps, new_actions)))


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


def orphans(store, table="table"):
    """Files that no version of the table ever had. The log must be whole."""
    return data_files(store, table) - {unquote(add["path"]) for add in actions(store, "add", table)}


def contents(store):
    return {name: store.read(name) for name in store.names()}
