"""How many requests a running stream makes, counted by a proxy before MinIO.

ALLUVIUM_SLOW_TESTS=1 adds those that take minutes, and ALLUVIUM_OLD_OBJECTS replaces their million."""

import os
import time
from bisect import bisect_right
from collections import Counter
from contextlib import contextmanager

import pytest

from commands import status_of
from processes import wait_for
from product import stream
from queues import Queue, created
from s3 import Reply, tapped

slow = pytest.mark.skipif("ALLUVIUM_SLOW_TESTS" not in os.environ, reason="ALLUVIUM_SLOW_TESTS is not set")


@pytest.fixture
def s3(minio_server, alluvium, bucket):
    with tapped(minio_server) as tap:
        alluvium.variables.update(AWS_ENDPOINT_URL=tap.url, ALLUVIUM_ALLOWED_LOCATIONS=bucket.url(""))
        yield tap


@pytest.fixture
def queue(moto, alluvium, s3):
    with tapped(moto) as tap:
        alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] += f",{tap.url}"
        yield Queue(moto, tap)


def is_listing(request):
    return request.query.get("prefix") == "in/"


def described(requests):
    return "\n".join(f"{request.method} {request.target}" for request in requests)


def wait_for_rows(daemon, count):
    wait_for(lambda: status_of(daemon)["totals"]["rows_written"] == count, f"{count} row(s)")


def wait_until_only_listing(s3):
    start = len(s3.requests)
    wait_for(lambda: len(s3.requests) > start + 5 and all(map(is_listing, s3.requests[-5:])), "the stream to be idle")


@contextmanager
def running(alluvium, bucket, **files):
    with alluvium.serve() as daemon:
        daemon.create(stream(bucket.url("in"), bucket.url("table"), files=files, trigger="asap"))
        yield daemon


def test_a_batch_of_one_file_takes_ten_requests(alluvium, bucket, s3):
    batches = []
    with running(alluvium, bucket, poll_interval="100ms") as daemon:
        for number in range(6):
            start = len(s3.requests)
            bucket.write(f"in/{number}.csv", f"id\n{number}\n")
            wait_for_rows(daemon, number + 1)
            wait_until_only_listing(s3)
            batches.append([request for request in s3.requests[start:] if not is_listing(request)])

    # The first batches also create the table and tidy up, and a look at an earlier commit may fall into any one.
    typical = sorted(batches[2:], key=len)[1]
    listing_that_found_the_file = 1
    assert listing_that_found_the_file + len(typical) <= 10, described(typical)
    assert bucket.rows().total() == 6


def test_a_stream_that_has_not_committed_lately_only_asks_its_queue(alluvium, bucket, s3, queue):
    bucket.write("in/a.csv", "id\n1\n")
    alluvium.run(stream(bucket.url("in"), bucket.url("table")))

    def wait_for_receives(count):
        wait_for(lambda: len(queue.receives()) >= count, "long polls")

    with queue.hurried(), running(alluvium, bucket, notifications={"sqs": queue.url}):

        def is_quiet():
            before = len(s3.requests)
            wait_for_receives(len(queue.receives()) + 3)
            return len(s3.requests) == before

        wait_for(is_quiet, "long polls with no request to the bucket between them")

    assert len(queue.receives()) == len(queue.tap.requests)
    assert {receive["WaitTimeSeconds"] for receive in queue.receives()[1:]} == {20}


@slow
@pytest.mark.parametrize(("has_queue", "most"), [(False, 12), (True, 3)], ids=["listing", "notifications"])
def test_an_idle_minute_takes_few_requests(alluvium, bucket, s3, queue, has_queue, most):
    bucket.write("in/a.csv", "id\n1\n")
    with running(alluvium, bucket, **({"notifications": {"sqs": queue.url}} if has_queue else {})) as daemon:
        wait_for_rows(daemon, 1)
        # A commit is watched for 30 s, in case Spark overwrites it.
        time.sleep(37)
        s3.requests.clear()
        queue.tap.requests.clear()

        time.sleep(60)

    requests = s3.requests + queue.tap.requests
    assert 0 < len(requests) <= most, described(requests)


def with_old_objects(keys):
    """Lists these sorted keys as the source, since MinIO would take hours to store a million."""
    details = '<Size>5</Size><ETag>"0"</ETag><LastModified>2024-05-01T00:00:00.000Z</LastModified>'

    def respond(request, forward):
        if not is_listing(request):
            return forward(request)
        start = bisect_right(keys, request.query.get("continuation-token") or request.query.get("start-after", ""))
        page = keys[start : start + 1000]
        contents = "".join(f"<Contents><Key>{key}</Key>{details}</Contents>" for key in page)
        more = f"<NextContinuationToken>{page[-1]}</NextContinuationToken>" if start + 1000 < len(keys) else ""
        return Reply(200, f"<ListBucketResult>{contents}{more}</ListBucketResult>".encode())

    return respond


@slow
def test_a_new_object_among_a_million_commits_with_no_listing(alluvium, bucket, s3, queue):
    """`modified_after` leaves the million out, which spares loading them. With `-s`, the test prints its times."""
    keys = [
        f"in/{number // 1000:04}/{number:07}.csv"
        for number in range(int(os.environ.get("ALLUVIUM_OLD_OBJECTS", 1_000_000)))
    ]
    files = {"notifications": {"sqs": queue.url}, "modified_after": "2024-06-01"}
    with s3.answering(with_old_objects(keys)), running(alluvium, bucket, **files) as daemon:
        for number in range(20):
            name = f"in/{number * 50:04}/new.csv"
            bucket.write(name, f"id\n{number}\n")
            start = time.monotonic()
            queue.send(created(bucket, name))
            wait_for_rows(daemon, number + 1)
            print(f"{name} had committed after {time.monotonic() - start:.2f} s")
            if number == 0:
                assert sum(map(is_listing, s3.requests)) >= len(keys) / 1000
                s3.requests.clear()

        wait_for(lambda: queue.size() == 0, "the messages to be deleted")
    assert [request for request in s3.requests if request.query.get("prefix", "").startswith("in")] == []
    assert bucket.rows() == Counter((number,) for number in range(20))
