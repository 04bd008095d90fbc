"""A source in a bucket that has awkward objects, outages and uploads at the worst moment.

Where MinIO does not behave as S3 or Google Cloud Storage does, a proxy answers in its place."""

import gzip
from collections import Counter
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from delta_log import names_in
from product import stream, summary
from s3 import Reply, proxy


def deliver(bucket, names, folder="in"):
    for key, name in enumerate(names):
        bucket.write(f"{folder}/{name}", f"id\n{key}\n")


def define(bucket, **files):
    return stream(bucket.url("in"), bucket.url("table"), files=files)


def is_about(request, name):
    return urlsplit(request.target).path.endswith(f"/{name}")


def has_line(result, *words):
    return any(all(word in line for word in words) for line in result.stderr.splitlines())


@pytest.fixture
def attempt(alluvium, minio_server):
    """Runs a stream behind a proxy."""

    def run(definition, respond):
        with proxy(minio_server, respond) as endpoint:
            return alluvium.attempt(definition, AWS_ENDPOINT_URL=endpoint)

    return run


@pytest.mark.parametrize("key", ["b//odd.csv", "b/./odd.csv", "b/../odd.csv"])
@pytest.mark.parametrize("page_size", [1000, 1], ids=["one page", "a page per key"])
def test_a_key_that_cannot_be_named_fails_alone(attempt, minio_server, bucket, page_size, key):
    """S3 takes such keys and MinIO does not, so the listing shows one in place of an ordinary key."""
    deliver(bucket, ["a.csv", "b/odd.csv", "c.csv"])

    def respond(request, forward):
        path, _, query = request.target.partition("?")
        options = dict(parse_qsl(query))
        if not options.get("prefix", "").startswith("in"):
            return forward(request)
        if options.get("start-after") == f"in/{key}":
            options["start-after"] = "in/b/odd.csv"
        options["max-keys"] = min(page_size, int(options.get("max-keys", 1000)))
        request.target = f"{path}?{urlencode(sorted(options.items()), quote_via=quote)}"
        request.headers = minio_server.sign(request.method, request.target)
        reply = forward(request)
        reply.content = reply.content.replace(b"<Key>in/b/odd.csv<", f"<Key>in/{key}<".encode())
        return reply

    result = attempt(define(bucket), respond)

    assert summary(result, status=3)["files"] == 2
    assert has_line(result, "WARN", key), result.stderr
    assert bucket.rows() == Counter([(0,), (2,)])


def test_a_key_with_a_control_character_fails_alone(alluvium, bucket):
    deliver(bucket, ["a.csv", "b\todd.csv", "c.csv"])

    result = alluvium.attempt(define(bucket))

    assert summary(result, status=3)["files"] == 2
    assert has_line(result, "WARN", "odd.csv"), result.stderr
    assert bucket.rows() == Counter([(0,), (2,)])


def refusing(name, code):
    return lambda request, forward: Reply.error(403, code) if is_about(request, name) else forward(request)


@pytest.mark.parametrize(("code", "word"), [("AccessDenied", "denied"), ("InvalidObjectState", "archived")])
def test_an_object_that_is_forbidden_or_archived_fails_alone(attempt, bucket, code, word):
    deliver(bucket, ["a.csv", "b.csv", "c.csv"])

    result = attempt(define(bucket), refusing("in/b.csv", code))

    assert summary(result, status=3)["files_failed"] == 1
    assert has_line(result, "b.csv", word), result.stderr
    assert bucket.rows() == Counter([(0,), (2,)])


def test_a_forbidden_object_loads_at_the_next_run_once_access_is_back(alluvium, attempt, bucket):
    deliver(bucket, ["a.csv", "b.csv", "c.csv"])
    summary(attempt(define(bucket), refusing("in/b.csv", "AccessDenied")), status=3)

    assert [alluvium.run(define(bucket))["rows_written"] for _ in range(2)] == [1, 0]

    assert bucket.rows() == Counter([(0,), (1,), (2,)])


def test_an_object_that_the_store_unzips_whatever_range_is_asked_fails_alone(attempt, bucket):
    """Google Cloud Storage lists a gzip-encoded object at its stored size, and serves it unzipped and whole."""
    deliver(bucket, ["a.csv", "b.csv", "c.csv"])
    text = b"id\n" + b"1\n" * 1000
    bucket.write("in/b.csv", gzip.compress(text))

    def respond(request, forward):
        reply = forward(request)
        if request.method != "GET" or not is_about(request, "in/b.csv"):
            return reply
        headers = {"last-modified": reply.headers["last-modified"], "etag": f"W/{reply.headers['etag']}"}
        return Reply(200, text, headers | {"x-goog-stored-content-encoding": "gzip"})

    result = attempt(define(bucket), respond)

    assert summary(result, status=3)["files_failed"] == 1
    assert "b.csv" in result.stderr
    assert bucket.rows() == Counter([(0,), (2,)])


@pytest.mark.parametrize("folder", ["clicks", "redirects"])
def test_an_outage_is_retried_whatever_the_path_is_called(attempt, bucket, folder):
    deliver(bucket, ["a.csv"], folder)
    # The client sends a request six times before the stream sees an error.
    outage = iter(range(8))

    def respond(request, forward):
        is_down = is_about(request, f"{folder}/a.csv") and next(outage, None) is not None
        return None if is_down else forward(request)

    result = attempt(stream(bucket.url(folder), bucket.url("table")), respond)

    assert summary(result)["rows_written"] == 1
    assert has_line(result, "WARN", "cannot reach"), result.stderr
    assert bucket.rows() == Counter([(0,)])


def is_deleting(request, name):
    is_in_bulk = request.method == "POST" and f"<Key>{name}</Key>".encode() in request.body
    return is_in_bulk or (request.method == "DELETE" and is_about(request, name))


@pytest.mark.parametrize("action", ["delete", "archive"])
def test_an_upload_just_before_clean_source_deletes_survives(attempt, minio_server, bucket, action):
    """S3 honours If-Match on a DELETE, and MinIO ignores it."""
    deliver(bucket, ["a.csv", "b.csv"])
    archive = {"archive_path": bucket.url("archive")} if action == "archive" else {}
    definition, deletions = define(bucket, clean_source=action, **archive), []
    loaded = minio_server.etag(bucket, "in/a.csv")

    def respond(request, forward):
        if is_deleting(request, "in/a.csv"):
            condition = request.headers.get("if-match")
            deletions.append((request.method, condition))
            if len(deletions) == 1:
                bucket.write("in/a.csv", "id\n7\n")
            if condition not in (None, minio_server.etag(bucket, "in/a.csv")):
                return Reply.error(412, "PreconditionFailed")
        return forward(request)

    summary(attempt(definition, respond))
    summary(attempt(definition, respond))

    assert (7,) in bucket.rows()
    assert deletions[0] == ("DELETE", loaded)
    assert names_in(bucket, "in") == []
