"""A table that real Spark makes, changes and reads, and the stream that loads JSON into it."""

import json
import re
from dataclasses import dataclass

import pytest

from delta_log import actions, commits, names_in
from product import stream
from stores import Store

LATEST = {"keys": ["id"], "keep": "latest", "by": "version"}
UPSERT = {"steps": [{"dedup": LATEST}], "output_mode": "update"}

# Each statement costs Spark a second or more, so a table that was made before is copied from here.
MADE = {}


@dataclass
class SparkTable:
    spark: object
    store: Store

    def create(self, columns, *statements, properties=None, layout=""):
        """Makes the table, and then runs the statements on it."""
        pairs = ", ".join(f"{key!r} = {value!r}" for key, value in (properties or {}).items())
        script = (f"create table $table ({columns}) using delta {layout} {pairs and f'tblproperties ({pairs})'}",)
        script += statements
        if script in MADE:
            for name, content in MADE[script].items():
                self.store.write(f"table/{name}", content)
        else:
            self.sql(*script)
            MADE[script] = {name: self.store.read(f"table/{name}") for name in names_in(self.store, "table")}

    def sql(self, *statements):
        """Runs statements in which `$table` names the table, and returns the result of the last one."""
        # Spark must learn the table's state from the log, and not from what it remembers.
        self.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
        for statement in statements:
            result = self.spark.sql(statement.replace("$table", f"delta.`{self.store.url('table')}`"))
        return result

    def rows(self, columns="*", where="true"):
        """Returns the rows as tuples, in the order of their first column."""
        return sorted(tuples(self.sql(f"select {columns} from $table where {where}")), key=lambda row: row[0])


@pytest.fixture
def table(spark, disk):
    # Compiling a plan takes longer than interpreting it for a few rows.
    spark.conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    return SparkTable(spark, disk)


def tuples(frame):
    return list(zip(*(column.to_pylist() for column in frame.toArrow().columns), strict=True))


def define(store, schema, name="test", **settings):
    """Defines a stream that makes a batch of each file that is delivered under its name."""
    files = {"max_files_per_trigger": 1, "poll_interval": "100ms"}
    settings = {"name": name, "format": {"json": {}}, "schema": schema, **settings}
    return stream(store.url(f"in/{name}"), store.url("table"), files=files, **settings)


def deliver(store, columns, *rows, to="test"):
    """Delivers the rows as one JSON file. `columns` names their values, with commas between the names."""
    lines = (json.dumps(dict(zip(columns.split(", "), row, strict=True)), default=str) + "\n" for row in rows)
    store.write(f"in/{to}/{len(names_in(store, f'in/{to}')):04}.json", "".join(lines))


def query(alluvium, definition, sql):
    result = alluvium("sql", alluvium.save(definition), sql, "--format", "json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_verifies(alluvium, definition):
    result = alluvium("verify", alluvium.save(definition))
    assert result.returncode == 0, result.stdout + result.stderr


def surplus(alluvium, definition):
    """Counts the rows that `verify` does not expect. It fails if Spark has added rows since the stream began."""
    result = alluvium("verify", alluvium.save(definition), "--json")
    assert result.stdout, result.stderr
    return sum(found["rows_found"] - found["rows_expected"] for found in json.loads(result.stdout)["tables"])


def assert_refused(alluvium, store, definition, name):
    """Asserts that the stream is refused by that name, and that neither the table nor the checkpoint gets a commit."""
    before = commits(store)
    result = alluvium.attempt(definition)
    assert result.returncode == 2, result.stderr
    assert name in result.stderr.replace(str(alluvium.folder), ""), result.stderr
    assert commits(store) == before, "the table got a commit"
    assert not names_in(store, f"table/_alluvium/{definition['name']}/log"), "a batch was committed"


def commit_at(store, version):
    return [json.loads(line) for line in store.read(f"table/_delta_log/{version:020}.json").splitlines()]


def actions_since(store, kind, first):
    versions = [version for version in commits(store) if version >= first]
    return [action[kind] for version in versions for action in commit_at(store, version) if kind in action]


def schema_of(store):
    return json.loads(actions(store, "metaData")[-1]["schemaString"])


def fields_in(data_type, prefix=""):
    """Maps the dotted name of each field, at any depth of a Delta type, to that field."""
    if isinstance(data_type, str):
        return {}
    if data_type["type"] == "array":
        return fields_in(data_type["elementType"], prefix)
    found = {}
    for field in data_type["fields"]:
        name = prefix + field["name"]
        found |= {name: field} | fields_in(field["type"], f"{name}.")
    return found


def physical_name(field):
    return field["metadata"].get("delta.columnMapping.physicalName", field["name"])


def was_compacted(store):
    return "OPTIMIZE" in [info.get("operation") for info in actions(store, "commitInfo")]


def keep_only_our_checkpoint(store, after):
    """Deletes the log before its last checkpoint, so that a reader has to use that checkpoint.

    Spark must have made no commit since the version `after`, which proves that Alluvium wrote the checkpoint.
    """
    version = json.loads(store.read("table/_delta_log/_last_checkpoint"))["version"]
    assert version > after, f"the last checkpoint is at version {version}"
    for name in names_in(store, "table/_delta_log"):
        if (numbered := re.match(r"\.?(\d{20})\.", name)) and int(numbered[1]) < version:
            store.files.delete_file(store.url(f"table/_delta_log/{name}"))
    return version
