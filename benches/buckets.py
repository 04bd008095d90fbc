"""A MinIO of our own, on loopback."""

import secrets
import shutil
import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from measure import Variables, running

BUCKET = "bench"


@contextmanager
def minio(folder: Path) -> Iterator[Variables]:
    """Yields the variables that reach it."""
    if not shutil.which("minio"):
        raise SystemExit("minio is not on PATH; `source scripts/tools.sh; need_minio` fetches it")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    key, secret = f"key{secrets.token_hex(8)}", secrets.token_hex(20)
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with running(["minio", "server", "--address", address, folder / "data"], {**settings, "HOME": str(folder)}) as run:
        run.wait_for(lambda: is_ready(address), pause=0.05)
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }


def is_ready(address: str) -> bool:
    try:
        with closing(HTTPConnection(address, timeout=10)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
    except ConnectionError:
        return False


def client(variables: Variables) -> Any:
    from pyarrow import fs  # type: ignore[import-untyped]

    return fs.S3FileSystem(
        endpoint_override=variables["AWS_ENDPOINT_URL"],
        access_key=variables["AWS_ACCESS_KEY_ID"],
        secret_key=variables["AWS_SECRET_ACCESS_KEY"],
        region=variables["AWS_REGION"],
        allow_bucket_creation=True,
        allow_delayed_open=True,
    )


def put(store: Any, name: str, content: bytes) -> None:
    with store.open_output_stream(f"{BUCKET}/in/{name}") as file:
        file.write(content)


def fill(variables: Variables, files: Iterable[Path]) -> None:
    """Makes the bucket, with these files under in/."""
    store = client(variables)
    store.create_dir(BUCKET)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: put(store, path.name, path.read_bytes()), files))


def mirror(variables: Variables, source: str, target: str) -> None:
    """Replaces one folder of the bucket with a copy of another."""
    from pyarrow import fs

    store, source, target = client(variables), f"{BUCKET}/{source}", f"{BUCKET}/{target}"
    if store.get_file_info(target).type != fs.FileType.NotFound:
        store.delete_dir(target)
    for entry in store.get_file_info(fs.FileSelector(source, recursive=True)):
        if entry.is_file:
            store.copy_file(entry.path, target + entry.path.removeprefix(source))
