import base64
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pyarrow import fs

from aws import Moto
from brokers import Broker, SecuredNode, running_cluster
from processes import free_address, server
from product import Alluvium
from s3 import Minio
from spark_server import running_spark
from stores import Store

# The readers in this process get their keys from the tests alone.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each worker of pytest-xdist starts its own servers, so the tests that share one go to the same worker."""
    for item in items:
        shares_a_jvm = {"kafka_server", "spark_server"} & set(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group("jvm" if shares_a_jvm else item.path.stem))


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
def minio_server(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture(scope="session")
def minio(minio_server):
    """The AWS_* variables that reach a MinIO of our own."""
    return minio_server.variables


@pytest.fixture
def bucket(minio_server, alluvium):
    """An empty bucket. The binary is given its keys."""
    alluvium.variables.update(minio_server.variables)
    return minio_server.new_bucket()


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as running:
        yield running


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """The AZURE_* variables that reach an Azurite of our own."""
    folder, address = tmp_path_factory.mktemp("azurite"), free_address()
    account, key = f"account{secrets.token_hex(4)}", base64.b64encode(secrets.token_bytes(64)).decode()
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "AZURITE_ACCOUNTS": f"{account}:{key}"}
    host, port = address.split(":")
    command = ["azurite-blob", "--blobHost", host, "--blobPort", port, "--inMemoryPersistence", "--disableTelemetry"]
    # pyarrow's client may be newer than Azurite.
    command.append("--skipApiVersionCheck")
    log = folder / "log"
    with server(command, log, lambda: "successfully listens" in log.read_text(), cwd=folder, env=environment):
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": account,
            "AZURE_STORAGE_ACCOUNT_KEY": key,
            "AZURE_STORAGE_ENDPOINT": f"http://{address}/{account}",
        }


@pytest.fixture
def new_container(azurite, alluvium):
    """Makes empty containers. The binary is given their key."""
    address = urlsplit(azurite["AZURE_STORAGE_ENDPOINT"]).netloc
    client = fs.AzureFileSystem(
        azurite["AZURE_STORAGE_ACCOUNT_NAME"],
        account_key=azurite["AZURE_STORAGE_ACCOUNT_KEY"],
        blob_storage_authority=address,
        dfs_storage_authority=address,
        blob_storage_scheme="http",
        dfs_storage_scheme="http",
    )
    alluvium.variables.update(azurite)

    def create():
        name = f"container-{secrets.token_hex(6)}"
        client.create_dir(name)
        return Store(name, client, "az://", {**azurite, "AZURE_ALLOW_HTTP": "true"})

    return create


@pytest.fixture
def container(new_container):
    return new_container()


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "store").mkdir()
    return Store(str(tmp_path / "store"), fs.LocalFileSystem())


@pytest.fixture(params=["disk", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


def jars(variable, what):
    if variable not in os.environ:
        pytest.skip(f"{what} is not installed; run scripts/service-tests")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def kafka_jars():
    return jars("ALLUVIUM_KAFKA_JARS", "Apache Kafka")


@pytest.fixture(scope="session")
def kafka_server(kafka_jars, tmp_path_factory):
    node = SecuredNode(kafka_jars, tmp_path_factory.mktemp("kafka") / "node")
    with running_cluster([node]):
        yield node


@pytest.fixture
def broker(kafka_server):
    with Broker(kafka_server.address) as connection:
        yield connection


@pytest.fixture(scope="session")
def spark_server(tmp_path_factory):
    """The one Spark of all tests. Change settings only in a `newSession()` of it."""
    delta = jars("ALLUVIUM_DELTA_JARS", "Spark's Delta connector")
    others = jars("ALLUVIUM_SPARK_JARS", "Spark's Kafka connector")
    with running_spark(tmp_path_factory.mktemp("spark"), delta, others) as session:
        yield session


@pytest.fixture
def spark(spark_server):
    return spark_server.newSession()
