"""Wrong buckets and keys, and the daemon's storage profiles."""

from collections import Counter

import pytest

from product import stream


def only_line(result):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("missing", ["source", "table"])
def test_a_missing_bucket_is_named_in_one_line(alluvium, bucket, missing):
    bucket.write("in/a.csv", "id,note\n1,x\n")
    places = {"source": bucket.url("in"), "table": bucket.url("table"), missing: "s3://no-such-bucket/data"}

    line = only_line(alluvium("ingest", places["source"], places["table"]))

    assert "the bucket s3://no-such-bucket does not exist" in line
    assert bucket.names() == ["in/a.csv"]


@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"])
def test_refused_credentials_give_one_line_without_a_secret(alluvium, bucket, minio, wrong):
    bucket.write("in/a.csv", "id,note\n1,x\n")

    line = only_line(alluvium("ingest", bucket.url("in"), bucket.url("table"), **{wrong: "mistyped-value"}))

    assert "credentials" in line
    assert bucket.root in line
    assert "mistyped-value" not in line
    assert minio["AWS_SECRET_ACCESS_KEY"] not in line


@pytest.fixture
def daemon(alluvium, bucket, minio):
    """Its environment holds wrong keys, so only the profile `lake` opens the bucket."""
    alluvium.variables["AWS_SECRET_ACCESS_KEY"] = "mistyped-value"
    settings = alluvium.folder / "settings.toml"
    settings.write_text(f"""
        allowed_locations = ["s3://{bucket.root}"]

        [storage.lake]
        endpoint = "{minio["AWS_ENDPOINT_URL"]}"
        region = "{minio["AWS_REGION"]}"
        access_key_id = "{minio["AWS_ACCESS_KEY_ID"]}"
        secret_access_key = "{minio["AWS_SECRET_ACCESS_KEY"]}"
    """)
    bucket.write("in/a.csv", "id,note\n1,x\n")
    with alluvium.serve("--config", settings) as daemon:
        yield daemon


def test_a_storage_profile_opens_a_bucket_and_its_secret_shows_nowhere(daemon, bucket, minio, tmp_path):
    daemon.create(stream(bucket.url("in"), bucket.url("table"), storage="lake"))

    status = daemon.final_status("test")

    assert (status["state"], status["error"]) == ("finished", None)
    assert bucket.rows() == Counter([(1, "x")])
    assert daemon.query("test", "select * from output") == [{"id": 1, "note": "x"}]
    routes = ["/v1/streams", "/v1/streams/test/progress", "/v1/streams/test/files", "/metrics"]
    exposed = {route: daemon.get(route).content for route in routes}
    exposed |= {name: bucket.read(name) for name in bucket.names()}
    exposed |= {path: path.read_bytes() for path in [daemon.log, *tmp_path.glob("daemon-data/*")] if path.is_file()}
    assert [place for place, content in exposed.items() if minio["AWS_SECRET_ACCESS_KEY"].encode() in content] == []


def test_refused_credentials_fail_the_stream_and_not_the_daemon(daemon, bucket):
    daemon.create(stream(bucket.url("in"), bucket.url("table")))

    status = daemon.final_status("test")

    assert status["state"] == "failed"
    assert "credentials" in status["error"]
    assert "mistyped-value" not in status["error"] + daemon.log.read_text()
    daemon.get("/readyz")


def test_an_unknown_profile_is_refused_with_the_nearest_name(daemon, bucket):
    reply = daemon.put(stream(bucket.url("in"), bucket.url("table"), storage="lakes"))

    assert reply.status_code in (400, 422)
    assert "`lake`" in reply.json()["detail"]
    assert daemon.get("/v1/streams").json() == {"streams": []}
