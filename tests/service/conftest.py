import os
import secrets
from pathlib import Path

import pytest
from pyarrow import fs

from processes import answers, free_address, server
from product import Alluvium
from stores import Store

# The readers in this process get their keys from the tests alone.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("ALLUVIUM_SHARED", Path(__file__).resolve().parents[3] / "shared")).resolve()
    if not (folder / "data").is_dir():
        pytest.skip(f"no public test data in {folder}")
    return folder


@pytest.fixture
def alluvium(tmp_path):
    if "ALLUVIUM_BIN" not in os.environ:
        pytest.exit("ALLUVIUM_BIN is not set; run scripts/service-tests", returncode=2)
    return Alluvium(Path(os.environ["ALLUVIUM_BIN"]), tmp_path, {})


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The AWS_* variables that reach a MinIO of our own."""
    folder, address = tmp_path_factory.mktemp("minio"), free_address()
    key, secret = f"key{secrets.token_hex(8)}", secrets.token_hex(20)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = ["minio", "server", "--address", address, folder / "data"]
    with server(command, folder / "log", lambda: answers(f"http://{address}/minio/health/cluster"), env=environment):
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": "us-east-1",
        }


@pytest.fixture
def bucket(minio, alluvium):
    """An empty bucket. The binary is given its keys."""
    client = fs.S3FileSystem(
        endpoint_override=minio["AWS_ENDPOINT_URL"],
        access_key=minio["AWS_ACCESS_KEY_ID"],
        secret_key=minio["AWS_SECRET_ACCESS_KEY"],
        region=minio["AWS_REGION"],
        allow_bucket_creation=True,
    )
    name = f"bucket-{secrets.token_hex(6)}"
    client.create_dir(name)
    alluvium.variables.update(minio)
    return Store(name, client, "s3://", {**minio, "AWS_ALLOW_HTTP": "true"})


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "store").mkdir()
    return Store(str(tmp_path / "store"), fs.LocalFileSystem())


@pytest.fixture(params=["disk", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)
