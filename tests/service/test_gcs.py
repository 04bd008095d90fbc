"""gs:// against MinIO, behind a proxy that translates Google's XML API, which is S3's with other headers.

The emulator fake-gcs-server takes no uploads through that API, so it can only be a source."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

import pytest
from pyarrow import dataset

from processes import answers, free_address, server
from product import PROTOCOL_STEPS, stream
from s3 import Reply, tapped

ACCOUNT = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}


@pytest.fixture
def google(alluvium, minio_server, bucket):
    def respond(request, forward):
        headers = {name: request.headers[name] for name in ["range", "if-match"] if name in request.headers}
        amazons = {}
        if source := request.headers.get("x-goog-copy-source"):
            amazons["x-amz-copy-source"] = quote(unquote(source))
        if request.headers.get("x-goog-if-generation-match") == "0":
            headers["if-none-match"] = "*"
            # MinIO ignores the condition on a copy.
            if source and minio_server.etag(bucket, quote(request.path.split("/", 2)[2])):
                return Reply.error(412, "PreconditionFailed")
        target = f"{quote(request.path)}?{urlencode(sorted(request.query.items()), quote_via=quote)}"
        headers |= minio_server.sign(request.method, target, amazons)
        return forward(replace(request, target=target, headers=headers))

    with tapped(minio_server) as tap, tap.answering(respond):
        alluvium.variables = {"GOOGLE_BASE_URL": tap.url, "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(ACCOUNT)}
        yield tap


@pytest.fixture
def gs(bucket, google):
    """The bucket as the binary names it. Tests read it back as `bucket`."""
    return replace(bucket, scheme="gs://")


def test_kills_lose_and_repeat_nothing(alluvium, bucket, gs):
    for number in range(4):
        bucket.write(f"in/{number} é+.csv", f"id,city\n{number},New York\n")
    files = {"max_files_per_trigger": 1, "clean_source": "delete"}
    definition = stream(gs.url("in"), gs.url("table"), files=files, sink={"partition_by": ["city"]})
    for batch, step in enumerate(PROTOCOL_STEPS):
        alluvium.crash(definition, step, batch)

    alluvium.run(definition)

    assert bucket.rows() == Counter((number, "New York") for number in range(4))
    assert [name for name in bucket.names() if name.startswith("in/")] == []


def test_a_files_sink_goes_on_after_a_rename_that_was_cut_short(alluvium, bucket, gs, google):
    translate = google.respond

    def refuse_deletes(request, forward):
        return Reply.error(403, "AccessDenied") if request.method == "DELETE" else translate(request, forward)

    bucket.write("in/a.csv", "id\n1\n")
    definition = stream(gs.url("in"), None, sinks=[{"files": {"path": gs.url("out")}}], checkpoint=gs.url("progress"))
    google.respond = refuse_deletes
    assert alluvium.attempt(definition).returncode == 1
    assert len([name for name in bucket.names() if name.startswith("out/") and "part-" in name]) == 2
    google.respond = translate

    alluvium.run(definition)

    assert len([name for name in bucket.names() if name.startswith("out/") and "part-" in name]) == 1
    assert dataset.dataset(f"{bucket.root}/out", filesystem=bucket.files).to_table().to_pylist() == [{"id": 1}]


def test_a_storage_profile_gives_the_account_and_the_endpoint(alluvium, bucket, gs, google):
    # If `endpoint` were ignored, requests would go to the account's address, which is on loopback too.
    account = json.dumps(ACCOUNT | {"gcs_base_url": f"{google.url}/unused"})
    settings = alluvium.folder / "settings.toml"
    settings.write_text(f"""
        [storage.google]
        endpoint = "{google.url}"
        options = {{ google_service_account_key = '{account}' }}
    """)
    alluvium.variables = {}
    bucket.write("in/a.csv", "id\n1\n")

    result = alluvium(
        "run", alluvium.save(stream(gs.url("in"), gs.url("table"), storage="google")), "--config", settings
    )

    assert result.returncode == 0, result.stderr
    assert bucket.rows() == Counter([(1,)])


def test_a_missing_bucket_is_named(alluvium, gs):
    result = alluvium("ingest", "gs://no-such-bucket/in", gs.url("table"))

    assert result.returncode == 1
    assert "gs://no-such-bucket does not exist" in result.stderr


@pytest.mark.skipif(not shutil.which("fake-gcs-server"), reason="fake-gcs-server is not installed")
def test_a_source_on_the_emulator_loads_once(alluvium, disk, tmp_path):
    disk.write("seed/raw/in/a.csv", "id\n1\n")
    disk.write("seed/raw/in/monday/b é+.csv", "id\n2\n")
    address = free_address()
    host, port = address.split(":")
    command = f"fake-gcs-server -scheme http -backend memory -host {host} -port {port} -public-host {address}".split()
    alluvium.variables = {"GOOGLE_BASE_URL": f"http://{address}", "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(ACCOUNT)}
    definition = stream("gs://raw/in", disk.url("table"))

    with server([*command, "-data", disk.url("seed")], tmp_path / "log", lambda: answers(f"http://{address}/raw")):
        alluvium.run(definition)
        assert alluvium.run(definition)["rows_read"] == 0

    assert disk.rows() == Counter([(1,), (2,)])
