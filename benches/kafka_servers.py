"""Apache Kafka and a schema registry on loopback. The broker shares the cores with the contenders."""

import base64
import json
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import measure, running

PARTITIONS = 4


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def kafka(folder: Path) -> Iterator[str]:
    """Yields the broker's address. It makes a topic when a producer asks about it."""
    jars = os.environ.get("ALLUVIUM_KAFKA_JARS")
    if not jars or not Path(jars).is_dir():
        raise SystemExit("Apache Kafka is missing; run `source scripts/tools.sh && need_kafka` first")
    address, controller, properties = free_address(), free_address(), folder / "server.properties"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{address}",
        "log.dirs": folder / "data",
        "num.partitions": PARTITIONS,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
    }
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    java = ["java", "-Xmx1g", "-cp", f"{jars}/*", "-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={folder}"]
    cluster = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
    measure([*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "--config", properties])
    with running([*java, "kafka.Kafka", properties]) as broker:
        broker.wait_for(lambda: b"Kafka Server started" in os.pread(broker.output.fileno(), 1 << 24, 0), pause=0.1)
        yield address


@contextmanager
def registry(schema: str) -> Iterator[str]:
    """Yields the URL of a registry that answers every id with this schema."""
    body = json.dumps({"schema": schema}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
