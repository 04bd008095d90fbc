"""A source that learns of its files from SQS, on moto. With the default `poll_interval`, no listing helps it."""

import json
import secrets
import signal
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import quote_plus

import pytest

from aws import operation, signer
from commands import metric, status_of
from processes import PATIENCE, wait_for
from product import PROTOCOL_STEPS, stream
from queues import Queue, created
from s3 import REGION, Reply, tapped

AWKWARD_NAMES = ["a b.csv", "c+d.csv", "e%20f.csv", "Zürich & Genève/100%.csv"]


@pytest.fixture
def queue(moto, alluvium, bucket):
    with tapped(moto) as tap:
        alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{bucket.url('')},{tap.url}"
        yield Queue(moto, tap)


@pytest.fixture
def s3(minio_server, alluvium, bucket):
    with tapped(minio_server) as tap:
        alluvium.variables["AWS_ENDPOINT_URL"] = tap.url
        yield tap


def define(bucket, queue, trigger="asap", **files):
    files = {"notifications": {"sqs": queue.url}, **files}
    return stream(bucket.url("in"), bucket.url("table"), files=files, schema="id int", trigger=trigger)


def listings(s3):
    return sum(request.query.get("prefix", "").startswith("in") for request in s3.requests)


def deliver(bucket, queue, name, key):
    bucket.write(f"in/{name}", f"id\n{key}\n")
    queue.send(created(bucket, f"in/{name}"))


def wait_for_rows(daemon, count):
    def has_them():
        status = status_of(daemon)
        assert status["state"] != "failed", status["error"]
        return status["totals"]["rows_written"] >= count

    wait_for(has_them, f"{count} row(s)")


def wait_until_empty(queue):
    wait_for(lambda: queue.size() == 0, "the messages to be deleted")


def keys(bucket):
    wait_for(lambda: bucket.table().version() > 0, "a commit")
    return sorted(key for (key,) in bucket.rows(columns=["id"]).elements())


def outcomes(daemon):
    series = 'alluvium_notifications_total{{outcome="{}",stream="test"}}'
    return {outcome: metric(daemon, series.format(outcome)) for outcome in ["file", "irrelevant", "unreadable"]}


@contextmanager
def listening(alluvium, bucket, queue, **files):
    """A daemon whose first listing is over. That listing has found the key 0."""
    bucket.write("in/0.csv", "id\n0\n")
    with alluvium.serve() as daemon:
        daemon.create(define(bucket, queue, **files))
        wait_for_rows(daemon, 1)
        yield daemon


def test_a_new_file_loads_with_no_listing_and_its_message_is_deleted(alluvium, bucket, minio_server, queue, s3):
    with listening(alluvium, bucket, queue) as daemon:
        listed = listings(s3)
        bucket.write("in/unannounced.csv", "id\n9\n")

        for key in [1, 2]:
            deliver(bucket, queue, f"{key}.csv", key)
            wait_until_empty(queue)
            assert keys(bucket) == list(range(key + 1))

        assert listings(s3) == listed
        assert outcomes(daemon) == {"file": 2, "irrelevant": 0, "unreadable": 0}
    assert set(map(signer, queue.tap.requests)) == {(minio_server.key, REGION, "sqs")}


def notify_directly(moto, queue):
    return {"QueueConfigurations": [{"QueueArn": queue.arn, "Events": ["s3:ObjectCreated:*"]}]}


def notify_through_sns(moto, queue):
    sns = moto.client("sns")
    topic = sns.create_topic(Name=f"events-{secrets.token_hex(6)}")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue.arn)
    return {"TopicConfigurations": [{"TopicArn": topic, "Events": ["s3:ObjectCreated:*"]}]}


def notify_through_eventbridge(moto, queue):
    events, rule = moto.client("events"), f"events-{secrets.token_hex(6)}"
    events.put_rule(Name=rule, EventPattern=json.dumps({"source": ["aws.s3"], "detail-type": ["Object Created"]}))
    events.put_targets(Rule=rule, Targets=[{"Id": "queue", "Arn": queue.arn}])
    return {"EventBridgeConfiguration": {}}


@pytest.mark.parametrize("notify", [notify_directly, notify_through_sns, notify_through_eventbridge])
def test_the_events_that_a_bucket_sends_by_itself_are_understood(alluvium, moto, queue, notify):
    """The table is in the same bucket, so the queue also gets an event for each of the stream's writes."""
    bucket, client = moto.new_bucket(), moto.client("s3")
    alluvium.variables.update(moto.variables, ALLUVIUM_ALLOWED_LOCATIONS=f"{bucket.url('')},{queue.url}")
    with listening(alluvium, bucket, queue) as daemon:
        client.put_bucket_notification_configuration(Bucket=bucket.root, NotificationConfiguration=notify(moto, queue))

        for key, name in enumerate(AWKWARD_NAMES, 1):
            client.put_object(Bucket=bucket.root, Key=f"in/{name}", Body=f"id\n{key}\n")

        wait_until_empty(queue)
        assert outcomes(daemon)["unreadable"] == 0
    assert keys(bucket) == list(range(len(AWKWARD_NAMES) + 1))


def test_the_keys_of_a_message_with_several_records_and_of_eventbridge_are_decoded(alluvium, bucket, queue):
    names = [f"in/{route}/{name}" for route in ["s3", "eventbridge"] for name in AWKWARD_NAMES]
    with listening(alluvium, bucket, queue):
        for key, name in enumerate(names, 1):
            bucket.write(name, f"id\n{key}\n")

        queue.send(created(bucket, *names[:4], "other/a.csv"))
        for name in names[4:]:
            detail = {"bucket": {"name": bucket.root}, "object": {"key": quote_plus(name, safe="/")}}
            queue.send({"version": "0", "source": "aws.s3", "detail-type": "Object Created", "detail": detail})

        wait_until_empty(queue)
    assert keys(bucket) == list(range(len(names) + 1))


def test_repeated_late_and_reordered_events_change_nothing(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue):
        for key in [1, 2]:
            bucket.write(f"in/{key}.csv", f"id\n{key}\n")
        removed = created(bucket, "in/1.csv", name="ObjectRemoved:Delete")
        events = [removed, *(created(bucket, f"in/{key}.csv") for key in [2, 1, 1, 2, 0]), removed]
        queue.send(*events)
        wait_until_empty(queue)
        version = bucket.table().version()

        queue.send(*events)
        wait_until_empty(queue)

    assert (keys(bucket), bucket.table().version()) == ([0, 1, 2], version)
    assert alluvium.run(define(bucket, queue, "available_now"))["rows_read"] == 0


def test_an_event_makes_a_rewritten_file_load_again(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue, on_change="reload"):
        deliver(bucket, queue, "0.csv", 1)

        wait_until_empty(queue)

    assert keys(bucket) == [0, 1]


def test_irrelevant_and_unreadable_messages_are_counted_and_dropped(alluvium, bucket, minio_server, queue):
    strays = ["in2/a.csv", "a.csv", "in/a.txt", "in/_hidden.csv", "in/.staging/a.csv"]
    test_event = {"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": bucket.root}
    unreadable = ["not JSON", "[]", '{"Records": 1}', '{"Type": "Notification", "Message": "hello"}', "[" * 10000]
    with listening(alluvium, bucket, queue, glob="*.csv") as daemon:
        for name in [*strays, "in/unannounced.csv"]:
            bucket.write(name, "id\n9\n")
        irrelevant = [
            *(created(bucket, name) for name in [*strays, "in/folder/"]),
            created(minio_server.new_bucket(), "in/unannounced.csv"),
            test_event,
            {"Type": "Notification", "Message": json.dumps(test_event)},
        ]

        queue.send(*irrelevant, *unreadable)
        wait_until_empty(queue)
        expected = {"file": 0, "irrelevant": len(irrelevant), "unreadable": len(unreadable)}
        wait_for(lambda: outcomes(daemon) == expected, f"the counts {expected}")

        queue.send(created(bucket, "in/gone.csv"))
        deliver(bucket, queue, "1.csv", 1)
        wait_until_empty(queue)
    assert keys(bucket) == [0, 1]


def test_a_key_with_dots_does_not_lead_out_of_the_source(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue):
        bucket.write("outside.csv", "id\n9\n")
        queue.send(created(bucket, "in/../outside.csv"))
        deliver(bucket, queue, "1.csv", 1)

        wait_until_empty(queue)

    assert keys(bucket) == [0, 1]


def test_a_file_that_fails_is_recorded_and_its_message_does_not_come_back(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue) as daemon:
        bucket.write("in/broken.csv.gz", b"\x1f\x8b is no gzip")
        queue.send(created(bucket, "in/broken.csv.gz"))

        wait_until_empty(queue)

        [failed] = daemon.get("/v1/streams/test/files?status=failed").json()["files"]
        assert failed["path"] == "broken.csv.gz"


def test_a_message_stays_until_its_file_has_committed(alluvium, bucket, queue, s3):
    is_committing, is_released = threading.Event(), threading.Event()

    def respond(request, forward):
        if request.method == "PUT" and "/_alluvium/test/log/" in request.path:
            is_committing.set()
            is_released.wait(PATIENCE)
        return forward(request)

    with listening(alluvium, bucket, queue), s3.answering(respond):
        deliver(bucket, queue, "1.csv", 1)
        assert is_committing.wait(PATIENCE)
        assert queue.size() == 1
        is_released.set()

        wait_until_empty(queue)
    assert keys(bucket) == [0, 1]


def test_messages_wait_for_the_later_batches_that_their_files_fall_into(alluvium, bucket, queue):
    early = []

    def respond(request, forward):
        if operation(request).startswith("Delete") and len(keys(bucket)) < 4:
            early.append(request)
        return forward(request)

    with queue.tap.answering(respond), listening(alluvium, bucket, queue, max_files_per_trigger=1):
        for key in [1, 2, 3]:
            bucket.write(f"in/{key}.csv", f"id\n{key}\n")
        queue.send(created(bucket, "in/1.csv", "in/2.csv", "in/3.csv"))

        wait_until_empty(queue)

    assert (keys(bucket), early) == ([0, 1, 2, 3], [])


def test_a_kill_at_any_step_loses_no_message_and_loads_no_file_twice(alluvium, bucket, queue):
    bucket.write("in/0.csv", "id\n0\n")
    alluvium.run(define(bucket, queue, "available_now"))
    path = alluvium.save(define(bucket, queue))

    with queue.hurried():
        for batch, step in enumerate(reversed(PROTOCOL_STEPS), 1):
            environment = alluvium.environment(ALLUVIUM_CRASH_AT=f"{step}:{batch}")
            asked = len(queue.receives())
            with subprocess.Popen([alluvium.binary, "run", path], env=environment) as process:
                try:
                    wait_for(lambda asked=asked: len(queue.receives()) > asked and queue.size() == 0, "an idle stream")
                    deliver(bucket, queue, f"{batch}.csv", batch)
                    assert process.wait(PATIENCE) == -signal.SIGKILL
                finally:
                    process.kill()
        # The last kill came before its commit.
        assert queue.size() == 1

        with alluvium.serve() as daemon:
            daemon.create(define(bucket, queue))
            wait_until_empty(queue)

    assert keys(bucket) == [0, 1, 2, 3, 4]


def test_a_listing_finds_what_no_event_told_of(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue, poll_interval="300ms") as daemon:
        bucket.write("in/!sorts first.csv", "id\n1\n")

        wait_for_rows(daemon, 2)


def test_the_event_of_a_marker_releases_its_file(alluvium, bucket, queue):
    bucket.write("in/0.csv.done", "")
    with listening(alluvium, bucket, queue, marker="{file}.done") as daemon:
        for key in [1, 2]:
            deliver(bucket, queue, f"{key}.csv", key)

        bucket.write("in/2.csv.done", "")
        queue.send(created(bucket, "in/2.csv.done"))
        wait_for(lambda: len(keys(bucket)) > 1, "the marked file")
        assert keys(bucket) == [0, 2]

        bucket.write("in/1.csv.done", "")
        queue.send(created(bucket, "in/1.csv.done"))
        wait_for_rows(daemon, 3)
        wait_until_empty(queue)


def test_the_event_of_a_shared_marker_releases_the_files_beside_it(alluvium, bucket, queue):
    bucket.write("in/_SUCCESS", "")
    with listening(alluvium, bucket, queue, marker="_SUCCESS") as daemon:
        for key in [1, 2]:
            deliver(bucket, queue, f"monday/{key}.csv", key)
        deliver(bucket, queue, "3.csv", 3)
        wait_for(lambda: len(keys(bucket)) > 1, "the file beside the old marker")
        assert keys(bucket) == [0, 3]

        bucket.write("in/monday/_SUCCESS", "")
        queue.send(created(bucket, "in/monday/_SUCCESS"))

        wait_for_rows(daemon, 4)
        wait_until_empty(queue)


def test_a_file_that_an_event_named_is_cleaned(alluvium, bucket, queue):
    with listening(alluvium, bucket, queue, clean_source="delete"):
        deliver(bucket, queue, "1.csv", 1)

        wait_for(lambda: not any(name.startswith("in/") for name in bucket.names()), "an empty source")
        wait_until_empty(queue)

    assert keys(bucket) == [0, 1]


def test_an_outage_of_the_queue_is_told_of_and_outlasted(alluvium, bucket, queue):
    with alluvium.serve() as daemon:
        bucket.write("in/0.csv", "id\n0\n")
        with queue.tap.answering(lambda request, forward: Reply(503)):
            daemon.create(define(bucket, queue))
            wait_for_rows(daemon, 1)
            wait_for(lambda: "WARN" in daemon.log.read_text(), "a warning")
            deliver(bucket, queue, "1.csv", 1)

        wait_until_empty(queue)

    assert keys(bucket) == [0, 1]


def test_a_message_whose_deletion_fails_comes_back_and_changes_nothing(alluvium, bucket, queue):
    refused = []
    with queue.hurried():
        hurry = queue.tap.respond

        def respond(request, forward):
            if operation(request).startswith("Delete") and not refused:
                refused.append(request)
                return Reply(400, b'{"__type": "com.amazonaws.sqs#ReceiptHandleIsInvalid", "message": "expired"}')
            return hurry(request, forward)

        queue.tap.respond = respond
        with listening(alluvium, bucket, queue):
            deliver(bucket, queue, "1.csv", 1)

            wait_until_empty(queue)

    assert (keys(bucket), len(refused)) == ([0, 1], 1)


def test_a_queue_that_does_not_exist_shows_in_the_status(alluvium, bucket, queue):
    """Otherwise a mistyped URL would make files wait a day, with nothing to see."""
    queue.client.delete_queue(QueueUrl=queue.own_url)
    bucket.write("in/0.csv", "id\n0\n")
    with alluvium.serve() as daemon:
        daemon.create(define(bucket, queue))

        error = wait_for(lambda: status_of(daemon)["error"], "an error")

    assert "notifications" in error
    assert "does not exist" in error


def test_a_run_that_ends_lists_and_leaves_the_queue_alone(alluvium, bucket, queue):
    deliver(bucket, queue, "0.csv", 0)
    assert alluvium("check", alluvium.save(define(bucket, queue))).returncode == 0

    assert alluvium.run(define(bucket, queue, "available_now"))["rows_written"] == 1

    assert (queue.size(), queue.tap.requests) == (1, [])


def test_the_variable_for_the_endpoint_wins_over_the_host_of_the_url(alluvium, bucket, moto, queue):
    with tapped(moto) as endpoint:
        alluvium.variables["AWS_ENDPOINT_URL_SQS"] = endpoint.url
        with listening(alluvium, bucket, queue):
            deliver(bucket, queue, "1.csv", 1)

            wait_until_empty(queue)

    assert queue.tap.requests == []
    assert {json.loads(request.body)["QueueUrl"] for request in endpoint.requests} == {queue.url}


def test_the_api_refuses_a_queue_outside_the_allowed_locations(alluvium, bucket, queue):
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{bucket.url('')},{queue.url}-other"
    with alluvium.serve() as daemon:
        reply = daemon.put(define(bucket, queue))

    assert reply.status_code == 403, reply.text
    assert "allowed_locations" in reply.json()["detail"]
    assert queue.tap.requests == []


def test_notifications_are_refused_for_a_source_that_is_not_in_s3(alluvium, disk, queue):
    disk.write("in/0.csv", "id\n0\n")

    result = alluvium.attempt(define(disk, queue, "available_now"))

    assert result.returncode == 2, result.stderr
    assert "notifications: needs a `path` in S3" in result.stderr
