"""Starts Trino with only its Delta Lake plugin, as the catalog `lake`: its tables are Glue's and its files MinIO's."""

import os
from contextlib import contextmanager
from dataclasses import dataclass

from processes import PATIENCE, free_address, http, server, wait_for
from s3 import REGION


@dataclass
class Trino:
    url: str

    def attempt(self, sql):
        """Gives the rows, and the message of the error if there is one."""
        headers, rows = {"X-Trino-User": "test", "X-Trino-Time-Zone": "UTC"}, []
        page = http.post(f"{self.url}/v1/statement", sql.encode(), headers=headers, timeout=PATIENCE).json()
        while True:
            rows += page.get("data", [])
            if "nextUri" not in page:
                return rows, page.get("error", {}).get("message")
            page = http.get(page["nextUri"], headers=headers, timeout=PATIENCE).json()

    def query(self, sql):
        rows, error = self.attempt(sql)
        assert error is None
        return rows


def write_properties(path, properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


@contextmanager
def running_trino(prefix, folder, glue, minio):
    home, address = prefix / "opt/trino-server", free_address()
    (folder / "plugin").mkdir()
    (folder / "plugin/delta-lake").symlink_to(home / "plugin/delta-lake")
    node = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": address.split(":")[1],
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://{address}",
        "web-ui.enabled": "false",
    }
    catalog = {
        "connector.name": "delta_lake",
        "hive.metastore": "glue",
        "hive.metastore.glue.endpoint-url": glue.url,
        "hive.metastore.glue.region": REGION,
        "hive.metastore.glue.aws-access-key": glue.key,
        "hive.metastore.glue.aws-secret-key": glue.secret,
        "hive.s3.endpoint": minio.url,
        "hive.s3.path-style-access": "true",
        "hive.s3.aws-access-key": minio.key,
        "hive.s3.aws-secret-key": minio.secret,
    }
    write_properties(folder / "etc/config.properties", node)
    write_properties(folder / "etc/catalog/lake.properties", catalog)
    java = [prefix / "bin/java", "-Xmx2g", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    command = [*java, "-cp", home / "lib/*", "-Dconfig=etc/config.properties", "io.trino.server.TrinoServer"]
    environment = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", "LC_ALL": "C.UTF-8"}
    log, trino = folder / "log", Trino(f"http://{address}")
    with server(command, log, lambda: "SERVER STARTED" in log.read_text(), cwd=folder, env=environment):
        # The node takes no work until it has announced itself.
        wait_for(lambda: trino.attempt("select 1 from system.runtime.nodes")[0], "Trino's node")
        yield trino
