"""Topics that no longer hold what the stream read from them: made anew, cut or compacted."""

import json
import signal
from collections import Counter

import pytest
from confluent_kafka import Producer
from deltalake import DeltaTable

from brokers import PARTITIONS, mock_cluster, running
from kafka_gateway import gateway
from processes import PATIENCE, wait_for
from product import summary

GO_ON = {"fail_on_data_loss": False}
# Every write starts a segment, and all but the last segment are compacted as soon as the policy allows.
EAGER_TO_COMPACT = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0"}


def send(broker, topic, ids, key=None):
    broker.produce(topic, [(key, {"id": number}) for number in ids], "-p", "0")


def rows(*groups):
    return Counter((number,) for ids in groups for number in ids)


def warns(result, words):
    return any("WARN" in line and words in line for line in result.stderr.splitlines())


def assert_stopped_as_made_anew(status, log):
    assert status == 1, log
    assert "made anew" in log
    assert "fail_on_data_loss" in log


@pytest.mark.parametrize("count", [2, 3, 5], ids=["shorter", "as_long", "longer"])
def test_a_topic_made_anew_stops_the_stream(alluvium, real_broker, disk, count):
    topic = real_broker.create_topic("remade")
    definition = real_broker.stream(topic, disk.url("table"))
    send(real_broker, topic, range(3))
    alluvium.run(definition)
    real_broker.make_anew(topic)
    send(real_broker, topic, range(100, 100 + count))

    for result in [alluvium.attempt(definition), alluvium.attempt(definition)]:
        assert_stopped_as_made_anew(result.returncode, result.stderr)
    assert disk.rows() == rows(range(3))


@pytest.mark.parametrize("count", [0, 2, 3, 5], ids=["empty", "shorter", "as_long", "longer"])
def test_a_topic_made_anew_is_read_from_its_start_if_loss_is_allowed(alluvium, real_broker, disk, count):
    topic = real_broker.create_topic("remade")
    definition = real_broker.stream(topic, disk.url("table"), kafka=GO_ON)
    send(real_broker, topic, range(3))
    alluvium.run(definition)
    real_broker.make_anew(topic)
    send(real_broker, topic, range(100, 100 + count))

    first = alluvium.attempt(definition)
    send(real_broker, topic, range(200, 204))
    second = alluvium.attempt(definition)

    assert (summary(first)["rows_read"], summary(second)["rows_read"]) == (count, 4)
    assert disk.rows() == rows(range(3), range(100, 100 + count), range(200, 204))
    assert (warns(first, "made anew"), warns(second, "made anew")) == (True, False)


@pytest.mark.parametrize("trigger", ["asap", {"continuous": "200ms"}], ids=["asap", "continuous"])
def test_a_topic_made_anew_under_a_running_stream_stops_it(alluvium, real_broker, disk, trigger):
    topic = real_broker.create_topic("remade")
    send(real_broker, topic, range(3))

    with running(alluvium, real_broker.stream(topic, disk.url("table"), trigger=trigger)) as run:
        run.wait_for(lambda: DeltaTable.is_deltatable(disk.url("table")) and disk.rows() == rows(range(3)), "3 rows")
        # Paused, it sees the topic neither missing nor short.
        run.process.send_signal(signal.SIGSTOP)
        real_broker.make_anew(topic)
        send(real_broker, topic, range(100, 105))
        run.process.send_signal(signal.SIGCONT)
        wait_for(lambda: run.process.poll() is not None or disk.rows().total() > 3, "a stop, or more rows")

        assert disk.rows() == rows(range(3))
        assert_stopped_as_made_anew(run.process.returncode, run.log.read_text())


def test_another_cluster_at_the_same_address_counts_as_a_topic_made_anew(alluvium, disk):
    with mock_cluster() as old, mock_cluster() as new, gateway(old.address) as front:
        send(old, old.create_topic("events"), range(3))
        send(new, new.create_topic("events"), range(100, 105))
        client = {"bootstrap_servers": front.address}
        definition = old.stream("events", disk.url("table"), kafka=client)
        alluvium.run(definition)
        front.lead_to(new.address)

        stopped = alluvium.attempt(definition)

        assert_stopped_as_made_anew(stopped.returncode, stopped.stderr)
        assert disk.rows() == rows(range(3))

        allowed = alluvium.attempt(old.stream("events", disk.url("table"), kafka=client | GO_ON))

        assert warns(allowed, "made anew"), allowed.stderr
        assert disk.rows() == rows(range(3), range(100, 105))


def test_a_cut_partition_resumes_at_its_end_if_loss_is_allowed(alluvium, kafka_server, own_broker, disk):
    topic = own_broker.create_topic("cut")
    definition = own_broker.stream(topic, disk.url("table"))
    send(own_broker, topic, range(3))
    segment = kafka_server.segment(topic, 0)
    size = segment.stat().st_size
    send(own_broker, topic, range(3, 8))
    alluvium.run(definition)
    kafka_server.cut(segment, size)
    own_broker.await_partitions(topic, PARTITIONS)
    assert len(own_broker.consume(topic)) == 3

    stopped = alluvium.attempt(definition)

    assert stopped.returncode == 1, stopped.stderr
    assert "fail_on_data_loss" in stopped.stderr

    allowed = alluvium.attempt(own_broker.stream(topic, disk.url("table"), kafka=GO_ON))

    assert summary(allowed)["rows_read"] == 0, allowed.stderr
    assert warns(allowed, topic), allowed.stderr

    # These pass the old offset, so they all load only if the new one was stored.
    send(own_broker, topic, range(100, 107))
    alluvium.run(definition)

    assert disk.rows() == rows(range(8), range(100, 107))


@pytest.mark.parametrize("unread", [0, 10], ids=["caught_up", "behind"])
def test_a_rebuild_is_refused_once_compaction_has_removed_loaded_messages(alluvium, own_broker, disk, unread):
    topic = own_broker.create_topic("compacted", EAGER_TO_COMPACT)
    definition = own_broker.stream(topic, disk.url("table"))
    # With the first message left, nothing about the partition's start shows the loss.
    send(own_broker, topic, [0], key="once")
    send(own_broker, topic, range(1, 5), key="often")
    send(own_broker, topic, [5], key="last")
    alluvium.run(definition)
    version = disk.table().version()
    own_broker.produce(topic, [(f"new-{n}", {"id": 100 + n}) for n in range(unread)], "-p", "0")
    own_broker.configure(topic, "cleanup.policy", "compact")
    wait_for(lambda: len(own_broker.consume(topic)) == 3 + unread, "compaction")

    result = alluvium("rebuild", alluvium.save(definition))

    assert result.returncode != 0, result.stderr
    assert "cannot rebuild" in result.stderr
    assert (disk.table().version(), disk.rows()) == (version, rows(range(6)))
    assert alluvium.run(definition)["rows_read"] == unread
    assert disk.rows() == rows(range(6), range(100, 100 + unread))


def test_a_rebuild_accepts_gaps_that_were_there_at_the_first_reading(alluvium, own_broker, disk):
    topic = own_broker.create_topic("compacted", EAGER_TO_COMPACT | {"cleanup.policy": "compact"})
    definition = own_broker.stream(topic, disk.url("table"))
    send(own_broker, topic, range(5), key="often")
    send(own_broker, topic, [5], key="last")
    wait_for(lambda: len(own_broker.consume(topic)) == 2, "compaction")
    producer = Producer({"bootstrap.servers": own_broker.address, "transactional.id": topic})
    producer.init_transactions(PATIENCE)
    for number, end in [(6, producer.abort_transaction), (7, producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"id": number}), key=str(number), partition=1)
        assert producer.flush(PATIENCE) == 0
        end(PATIENCE)
    wait_for(lambda: len(own_broker.consume(topic)) == 3, "the commit to show")
    alluvium.run(definition)

    for _ in range(2):
        assert summary(alluvium("rebuild", alluvium.save(definition), "--json"))["rows_read"] == 3
    assert disk.rows() == rows([4, 5, 7])
