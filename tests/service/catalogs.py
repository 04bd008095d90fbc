"""Glue on moto, and Unity Catalog's own server, with the same methods. The binary reaches each through a tap."""

import json
import os
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aws import operation
from processes import PATIENCE, answers, free_address, http, server


@dataclass
class Entry:
    location: str
    columns: dict
    # This changes with every write to the entry.
    revision: object


class Glue:
    def __init__(self, moto, tap):
        self.client, self.tap, self.database = moto.client("glue"), tap, f"sales_{secrets.token_hex(4)}"
        self.create_database()

    def create_database(self):
        self.client.create_database(DatabaseInput={"Name": self.database})

    def setting(self, table="orders"):
        return {"glue": {"database": self.database, "table": table}}

    def name(self, table="orders"):
        return f"glue:{self.database}.{table}"

    def document(self, table="orders"):
        try:
            return self.client.get_table(DatabaseName=self.database, Name=table)["Table"]
        except self.client.exceptions.EntityNotFoundException:
            return None

    def entry(self, table="orders"):
        if not (document := self.document(table)):
            return None
        storage = document["StorageDescriptor"]
        columns = [*storage["Columns"], *document.get("PartitionKeys", [])]
        types = {column["Name"]: column["Type"] for column in columns}
        assert len(types) == len(columns)
        return Entry(storage["SerdeInfo"]["Parameters"]["path"], types, document["VersionId"])

    def add(self, location, storage=None, **changes):
        """Makes the entry `orders`, as another program would."""
        storage = {
            "Location": location,
            "Columns": [{"Name": "id", "Type": "bigint"}],
            "SerdeInfo": {"Parameters": {"path": location}},
        } | (storage or {})
        table = {"Name": "orders", "TableType": "EXTERNAL_TABLE", "StorageDescriptor": storage}
        table["Parameters"] = {"spark.sql.sources.provider": "delta"}
        self.client.create_table(DatabaseName=self.database, TableInput=table | changes)

    def add_parquet(self, location):
        self.add(location, Parameters={"classification": "parquet"})

    def is_write(self, request):
        return not operation(request).startswith("Get")


@dataclass
class UnityServer:
    address: str

    def request(self, method, route, body=None):
        url = f"http://{self.address}/api/2.1/unity-catalog/{route}"
        return http.request(method, url, json=body, timeout=PATIENCE)

    def create(self, route, **body):
        reply = self.request("POST", route, body)
        assert reply.ok, reply.text


@contextmanager
def running_unity(jars, folder):
    unity, launcher = UnityServer(free_address()), Path(__file__).with_name("UnityOnLoopback.java")
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars / "*"]
    command = [*java, launcher, unity.address.split(":")[1]]
    environment = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true"}
    with server(command, folder / "log", lambda: answers(f"http://{unity.address}/"), cwd=folder, env=environment):
        unity.create("catalogs", name="main")
        yield unity


class Unity:
    def __init__(self, unity_server, tap):
        self.server, self.tap, self.database = unity_server, tap, f"sales_{secrets.token_hex(4)}"
        self.create_database()

    def create_database(self):
        self.server.create("schemas", name=self.database, catalog_name="main")

    def setting(self, table="orders"):
        return {"unity": {"url": self.tap.url, "name": f"main.{self.database}.{table}"}}

    def name(self, table="orders"):
        return f"unity:main.{self.database}.{table}"

    def document(self, table="orders"):
        reply = self.server.request("GET", f"tables/main.{self.database}.{table}")
        assert reply.status_code in (200, 404), reply.text
        return reply.json() if reply.ok else None

    def entry(self, table="orders"):
        if not (document := self.document(table)):
            return None
        types = {column["name"]: column["type_text"] for column in document["columns"]}
        return Entry(document["storage_location"], types, (document["table_id"], document["updated_at"]))

    def add(self, location, **changes):
        """Makes the entry `orders`, as another program would."""
        field = json.dumps({"name": "id", "type": "long", "nullable": True, "metadata": {}})
        table = {
            "name": "orders",
            "catalog_name": "main",
            "schema_name": self.database,
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "storage_location": location,
            "columns": [{"name": "id", "type_text": "bigint", "type_name": "LONG", "type_json": field, "position": 0}],
        }
        self.server.create("tables", **table | changes)

    def add_parquet(self, location):
        self.add(location, data_source_format="PARQUET")

    def is_write(self, request):
        return request.method != "GET"
