"""What Spark's Kafka source has too: patterns, a start from a time, headers. Also replay, and reports to a group."""

import json
import secrets
from collections import Counter
from datetime import UTC, datetime

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from brokers import PARTITIONS, loaded_ids, running
from processes import PATIENCE
from product import summary

QUARANTINE = "table/_alluvium/test/quarantine"
MAY = datetime(2024, 5, 1, tzinfo=UTC)
MAY_MILLIS = int(MAY.timestamp()) * 1000
HEADERS = [("trace", b"\xff\x00"), ("trace", b"again"), ("empty", b""), ("null", None), ("clé", b"x")]


def matching(broker, disk, pattern, **settings):
    kafka = {"topics": None, "topic_pattern": pattern} | settings.pop("kafka", {})
    return broker.stream(None, disk.url("table"), kafka=kafka, **settings)


def test_a_pattern_matches_whole_names(alluvium, broker, disk):
    prefix = secrets.token_hex(6)
    names = [f"{prefix}.eu", f"{prefix}.us", f"{prefix}.eu.retry", f"old.{prefix}.us"]
    for number, name in enumerate(names):
        broker.produce_ids(broker.create_exactly(name), [number])
    kafka = {"topic_pattern": None, "subscribePattern": rf"{prefix}\.eu|{prefix}\.us", "metadata": True}

    alluvium.run(matching(broker, disk, None, kafka=kafka))

    assert disk.rows(columns=["id", "_topic"]) == Counter([(0, names[0]), (1, names[1])])


def test_a_pattern_leaves_out_kafkas_own_topics(alluvium, broker, disk):
    producer, begin_with = broker.transactional_producer(broker.create_topic("only"))
    begin_with(1)
    producer.commit_transaction(PATIENCE)

    totals = alluvium.run(matching(broker, disk, f"_.*|{broker.topics[0]}", schema="id long"))

    assert (totals["rows_read"], loaded_ids(disk)) == (1, [1])


def test_topics_that_match_later_are_read_from_their_start_and_may_go(alluvium, broker, disk):
    prefix = secrets.token_hex(6)
    first = broker.create_exactly(f"{prefix}-first")
    broker.produce_ids(first, [-1])
    definition = matching(broker, disk, f"{prefix}-.*", kafka={"starting_offsets": "latest"})
    alluvium.run(definition)
    broker.produce_ids(broker.create_exactly(f"{prefix}-while-stopped"), [0, 1])

    with running(alluvium, definition | {"trigger": "asap"}) as run:
        run.wait_for(lambda: loaded_ids(disk), "the first rows")
        broker.produce_ids(broker.create_exactly(f"{prefix}-while-running"), [2, 3])
        run.wait_for(lambda: 3 in loaded_ids(disk), "the new topic's rows")
        broker.delete(f"{prefix}-while-stopped")
        broker.produce_ids(first, [4])
        run.wait_for(lambda: 4 in loaded_ids(disk), "rows after a topic has gone")

    assert loaded_ids(disk) == [0, 1, 2, 3, 4]


def test_a_pattern_waits_for_its_first_topic(alluvium, broker, disk):
    prefix = secrets.token_hex(6)
    definition = matching(broker, disk, f"{prefix}-.*", kafka={"starting_offsets": "latest"})

    early = alluvium.attempt(definition)
    broker.produce_ids(broker.create_exactly(f"{prefix}-first"), [0])
    alluvium.run(definition)

    assert (summary(early)["rows_read"], loaded_ids(disk)) == (0, [0])


def test_a_matching_topic_that_is_made_anew_while_the_stream_goes_on_is_noticed(alluvium, broker, disk):
    prefix = secrets.token_hex(6)
    stays, goes = (broker.create_exactly(f"{prefix}-{name}") for name in ["stays", "goes"])
    definition = matching(broker, disk, f"{prefix}-.*", kafka={"fail_on_data_loss": False})
    broker.produce_ids(goes, [0, 1])
    alluvium.run(definition)
    broker.delete(goes)
    broker.produce_ids(stays, [2])
    alluvium.run(definition)
    broker.produce_ids(broker.create_exactly(goes), [3, 4, 5])

    alluvium.run(definition)

    assert loaded_ids(disk) == list(range(6))


def test_a_list_of_topics_may_become_a_pattern(alluvium, broker, disk):
    topic = broker.create_topic("events")
    broker.produce_ids(topic, [0])
    alluvium.run(broker.stream(topic, disk.url("table")))
    broker.produce_ids(topic, [1])
    broker.produce_ids(broker.create_exactly(f"{topic}-more"), [2])

    alluvium.run(matching(broker, disk, f"{topic}.*"))

    assert loaded_ids(disk) == [0, 1, 2]


@pytest.mark.parametrize(
    ("kafka", "field"),
    [
        ({"topic_pattern": "a.*"}, "topic_pattern"),
        ({"topics": None}, "topics"),
        ({"topics": None, "topic_pattern": "a("}, "topic_pattern"),
        ({"starting_offsets": None, "starting_timestamp": "yesterday"}, "starting_timestamp"),
        ({"starting_timestamp": 1}, "starting_timestamp"),
    ],
    ids=["both", "neither", "no pattern", "no time", "two starts"],
)
def test_a_source_that_makes_no_sense_is_refused(alluvium, broker, disk, kafka, field):
    result = alluvium.attempt(broker.stream("events", disk.url("table"), kafka=kafka))

    assert result.returncode == 2, result.stderr
    assert field in result.stderr


def dated(number, millis, partition=0):
    return {"value": json.dumps({"id": number}), "timestamp": MAY_MILLIS + millis, "partition": partition}


@pytest.mark.parametrize(
    "start",
    [{"startingTimestamp": MAY_MILLIS}, {"starting_timestamp": "2024-05-01"}, {"starting_timestamp": MAY.isoformat()}],
    ids=["millis", "date", "time"],
)
def test_each_partition_starts_at_its_first_message_of_that_time(alluvium, broker, disk, start):
    topic = broker.create_topic("dated")
    # Partition 1 has only older messages, and the last two have none.
    broker.produce_raw(topic, [dated(-1, -1), dated(0, 0), dated(1, -5), dated(2, 9), dated(-2, -1, partition=1)])
    definition = broker.stream(topic, disk.url("table"), kafka={"starting_offsets": None} | start)

    alluvium.crash(definition, "committed", 0)
    broker.produce_raw(topic, [dated(3, -7, partition=1), dated(4, -7, partition=2)])
    alluvium.run(definition)

    assert loaded_ids(disk) == [0, 1, 2, 3, 4]


def test_headers_load_as_spark_loads_them(alluvium, broker, disk):
    topic = broker.create_topic("headed")
    broker.produce_raw(topic, [{"value": b'{"id": 1}', "headers": HEADERS}, b'{"id": 2}'])

    alluvium.run(broker.stream(topic, disk.url("table"), kafka={"metadata": True}))

    headers = {row["id"]: row["_headers"] for row in disk.dicts()}
    assert headers == {1: [{"key": key, "value": value} for key, value in HEADERS], 2: None}


def replay(alluvium, definition):
    return summary(alluvium("replay", alluvium.save(definition), "--json"))


def test_a_replayed_message_keeps_its_key_time_and_headers(alluvium, broker, disk):
    topic = broker.create_topic("replayed")
    broker.produce_raw(topic, [dated(1, 0), dated(-1, 7) | {"key": b"\xff\x00k", "headers": HEADERS}])
    definition = broker.stream(topic, disk.url("table"), kafka={"metadata": True, "binary_keys": True})

    def with_rule(expr):
        return definition | {"steps": [{"check": {"rules": [{"rule": "sql", "expr": expr, "code": "wrong"}]}}]}

    alluvium.run(with_rule("id > 0"))
    (kept,) = disk.dicts(QUARANTINE)
    # A replay that fails again must keep all that it was given.
    assert replay(alluvium, with_rule("id > 0"))["rows_quarantined"] == 1
    assert replay(alluvium, with_rule("id > -5"))["rows_written"] == 1

    (row,) = [row for row in disk.dicts() if row["id"] == -1]
    envelope = (b"\xff\x00k", MAY.replace(microsecond=7000), 0, [{"key": k, "value": v} for k, v in HEADERS])
    names = ["key", "timestamp", "timestamp_type", "headers"]
    assert tuple(row[f"_{name}"] for name in names) == tuple(kept[name] for name in names) == envelope
    assert (row["_topic"], row["_offset"], kept["codes"], kept["bytes"]) == (topic, 1, ["wrong"], None)


def test_a_message_that_is_not_utf8_keeps_its_bytes_through_a_replay(alluvium, broker, disk):
    topic, message = broker.create_topic("latin"), '{"name": "Zoë"}'.encode("latin-1")
    broker.produce_raw(topic, [message])
    definition = broker.stream(topic, disk.url("table"), schema="name string")
    alluvium.run(definition)

    assert replay(alluvium, definition)["rows_quarantined"] == 1

    assert disk.rows(QUARANTINE, ["record", "bytes"]) == Counter([('{"name": "Zo\\xeb"}', message)])


def group_offsets(broker, group):
    answer = broker.client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result(PATIENCE)
    return {found.partition: found.offset for found in answer.topic_partitions}


def test_a_group_shows_what_is_committed_and_is_never_read_back(alluvium, broker, disk):
    topic = broker.create_topic("reported")
    definition = broker.stream(topic, disk.url("table"), kafka={"report_to_group": topic})
    idle = dict.fromkeys(range(1, PARTITIONS), 0)
    broker.produce_ids(topic, range(3))
    alluvium.run(definition)
    assert group_offsets(broker, topic) == {0: 3} | idle

    broker.produce_ids(topic, range(3, 8))
    alluvium.crash(definition, "processed", 1)
    assert group_offsets(broker, topic) == {0: 3} | idle

    skipping = ConsumerGroupTopicPartitions(topic, [TopicPartition(topic, 0, 7)])
    broker.client.alter_consumer_group_offsets([skipping])[topic].result(PATIENCE)
    with running(alluvium, definition | {"trigger": "asap"}) as run:
        run.wait_for(lambda: group_offsets(broker, topic) == {0: 8} | idle, "the report")

    alluvium.run(definition)
    assert loaded_ids(disk) == list(range(8))


def test_a_report_that_a_kill_prevented_is_made_at_the_next_start(alluvium, broker, disk):
    topic = broker.create_topic("reported")
    definition = broker.stream(topic, disk.url("table"), kafka={"report_to_group": topic})
    broker.produce_ids(topic, range(3))
    alluvium.crash(definition, "committed", 0)

    assert alluvium.run(definition)["rows_read"] == 0

    assert group_offsets(broker, topic)[0] == 3


def test_a_dry_run_reports_nothing(alluvium, broker, disk):
    topic = broker.create_topic("reported")
    broker.produce_ids(topic, range(3))

    result = alluvium("check", alluvium.save(broker.stream(topic, disk.url("table"), kafka={"report_to_group": topic})))

    assert (result.returncode, group_offsets(broker, topic)) == (0, {}), result.stderr
