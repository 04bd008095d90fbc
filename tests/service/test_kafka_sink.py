"""What a reader of the Kafka sink's topic sees of each key."""

import json
from collections import defaultdict
from itertools import count

from brokers import running
from kafka_gateway import PRODUCE, gateway
from processes import PATIENCE
from product import stream

# Each of the producer's batches has ten rows, however fast they come.
IN_TENS = {"batch.num.messages": "10", "linger.ms": "100"}


def into_topic(disk, address, topic, options=None, **settings):
    sink = {"bootstrap_servers": address, "topic": topic, "key": "key", "options": options or {}}
    return stream(disk.url("in"), None, sinks=[{"kafka": sink}], checkpoint=disk.url("progress"), **settings)


def deliver(disk, name, rows):
    disk.write(f"in/{name}.csv", "key,version,text\n" + "".join("{},{},{}\n".format(*row) for row in rows))


def versions_by_key(broker, topic):
    """In the topic's order. A tombstone is None."""
    versions = defaultdict(list)
    for message in broker.consume(topic):
        payload = message["payload"]
        versions[message["key"]].append(None if payload is None else json.loads(payload)["version"])
    return dict(versions)


def send_past_a_refused_batch(alluvium, broker, disk):
    """Of the key `mixed`, the second ten rows are too large together, though each would fit alone."""
    topic = broker.create_topic("narrow", {"max.message.bytes": "3000"})
    rows = [("mixed", version, "x" * (600 if 10 <= version < 20 else 1)) for version in range(30)]
    deliver(disk, "a", rows + [("small", version, "x") for version in range(30)])
    assert alluvium.run(into_topic(disk, broker.address, topic, IN_TENS))["rows_written"] == 60
    return versions_by_key(broker, topic)


def test_a_key_ends_on_its_last_row_after_a_batch_is_refused_as_too_large(alluvium, broker, disk):
    versions = send_past_a_refused_batch(alluvium, broker, disk)

    assert versions["mixed"][-20:] == list(range(10, 30))
    assert [version for version in versions["mixed"] if version < 10] == list(range(10))
    assert versions["small"] == list(range(30))


def test_each_row_comes_once_and_in_order_after_a_batch_is_refused_as_too_large(alluvium, broker, disk):
    versions = send_past_a_refused_batch(alluvium, broker, disk)

    assert versions == {"mixed": list(range(30)), "small": list(range(30))}


def test_acknowledged_rows_are_not_sent_again_when_later_ones_time_out(alluvium, broker, disk):
    topic, writes = broker.create_topic("interrupted"), count()
    deliver(disk, "a", [("one", version, "x") for version in range(30)])

    with gateway(broker.address) as front:
        front.drops = lambda api: api == PRODUCE and next(writes) > 0
        definition = into_topic(disk, front.address, topic, IN_TENS | {"message.timeout.ms": "3000"})
        with running(alluvium, definition) as run:
            run.wait_for(run.complaints, "a complaint")
            assert 0 < len(broker.consume(topic)) < 30
            front.drops = lambda api: False
            assert run.process.wait(PATIENCE) == 0, run.log.read_text()

    assert versions_by_key(broker, topic) == {"one": list(range(30))}


def test_a_deleted_key_gets_a_tombstone(alluvium, broker, disk):
    topic = broker.create_topic("latest")
    latest = {"keys": ["key"], "keep": "latest", "by": "version", "delete_when": "text = 'gone'"}
    definition = into_topic(disk, broker.address, topic, output_mode="update", steps=[{"dedup": latest}])
    batches = {
        "a": [("deleted", 1, "x"), ("back", 1, "x"), ("kept", 1, "x")],
        "b": [("deleted", 5, "gone"), ("back", 5, "gone"), ("kept", 0, "gone")],
        "c": [("deleted", 4, "stale"), ("back", 6, "x")],
    }

    for name, rows in batches.items():
        deliver(disk, name, rows)
        alluvium.run(definition)

    assert versions_by_key(broker, topic) == {"deleted": [1, None], "back": [1, None, 6], "kept": [1]}
    assert all("alluvium-id" in message["headers"] for message in broker.consume(topic))
