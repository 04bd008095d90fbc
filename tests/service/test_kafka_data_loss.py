"""Topics that no longer hold what the stream read from them: made anew, cut, compacted or past their retention."""

import signal

import pytest

from brokers import PARTITIONS, loaded_ids, run_with_kills, running
from kafka_gateway import gateway
from processes import PATIENCE, wait_for
from product import summary

GO_ON = {"fail_on_data_loss": False}
# Every write starts a segment, and all but the last segment are compacted as soon as the policy allows.
EAGER_TO_COMPACT = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0"}


def joined(*groups):
    return [number for ids in groups for number in ids]


def warns(result, words):
    return any("WARN" in line and words in line for line in result.stderr.splitlines())


def assert_stopped_as_made_anew(status, log):
    assert status == 1, log
    assert "made anew" in log
    assert "fail_on_data_loss" in log


@pytest.mark.parametrize("count", [2, 3, 5], ids=["shorter", "as_long", "longer"])
def test_a_topic_made_anew_stops_the_stream(alluvium, broker, disk, count):
    topic = broker.create_topic("remade")
    definition = broker.stream(topic, disk.url("table"))
    broker.produce_ids(topic, range(3))
    alluvium.run(definition)
    broker.make_anew(topic)
    broker.produce_ids(topic, range(100, 100 + count))

    for result in [alluvium.attempt(definition), alluvium.attempt(definition)]:
        assert_stopped_as_made_anew(result.returncode, result.stderr)
    assert loaded_ids(disk) == joined(range(3))


@pytest.mark.parametrize("count", [0, 2, 3, 5], ids=["empty", "shorter", "as_long", "longer"])
def test_a_topic_made_anew_is_read_from_its_start_if_loss_is_allowed(alluvium, broker, disk, count):
    topic = broker.create_topic("remade")
    definition = broker.stream(topic, disk.url("table"), kafka=GO_ON)
    broker.produce_ids(topic, range(3))
    alluvium.run(definition)
    broker.make_anew(topic)
    broker.produce_ids(topic, range(100, 100 + count))

    first = alluvium.attempt(definition)
    broker.produce_ids(topic, range(200, 204))
    second = alluvium.attempt(definition)

    assert (summary(first)["rows_read"], summary(second)["rows_read"]) == (count, 4)
    assert loaded_ids(disk) == joined(range(3), range(100, 100 + count), range(200, 204))
    assert (warns(first, "made anew"), warns(second, "made anew")) == (True, False)


@pytest.mark.parametrize("trigger", ["asap", {"continuous": "200ms"}], ids=["asap", "continuous"])
def test_a_topic_made_anew_under_a_running_stream_stops_it(alluvium, broker, disk, trigger):
    topic = broker.create_topic("remade")
    broker.produce_ids(topic, range(3))

    with running(alluvium, broker.stream(topic, disk.url("table"), trigger=trigger)) as run:
        run.wait_for(lambda: loaded_ids(disk) == joined(range(3)), "3 rows")
        # Paused, it sees the topic neither missing nor short.
        run.process.send_signal(signal.SIGSTOP)
        broker.make_anew(topic)
        broker.produce_ids(topic, range(100, 105))
        run.process.send_signal(signal.SIGCONT)
        wait_for(lambda: run.process.poll() is not None or len(loaded_ids(disk)) > 3, "a stop, or more rows")

        assert loaded_ids(disk) == joined(range(3))
        assert_stopped_as_made_anew(run.process.returncode, run.log.read_text())


def test_a_stream_waits_while_its_topic_is_gone_and_goes_on_if_loss_is_allowed(alluvium, broker, disk):
    topic = broker.create_topic("remade")
    broker.produce_ids(topic, range(3))

    with running(alluvium, broker.stream(topic, disk.url("table"), kafka=GO_ON, trigger="asap")) as run:
        run.wait_for(lambda: loaded_ids(disk), "the first rows")
        broker.delete(topic)
        run.wait_for(run.complaints, "a complaint")
        broker.create_exactly(topic)
        broker.produce_ids(topic, range(100, 105))
        run.wait_for(lambda: 104 in loaded_ids(disk), "the new topic's rows")

    assert loaded_ids(disk) == joined(range(3), range(100, 105))


def test_a_stream_killed_after_its_topic_was_made_anew_loads_both_topics_once(alluvium, broker, disk):
    topic = broker.create_topic("remade")
    definition = broker.stream(topic, disk.url("table"), kafka=GO_ON | {"max_offsets_per_trigger": 2})
    broker.produce_ids(topic, range(2))
    alluvium.crash(definition, "committed", 0)
    broker.make_anew(topic)
    broker.produce_ids(topic, range(100, 110))

    run_with_kills(alluvium, definition, first_batch=2)

    assert loaded_ids(disk) == joined(range(2), range(100, 110))


def expire(broker, topic):
    """Lets retention delete all that the topic holds."""
    broker.configure(topic, "retention.ms", "1")
    wait_for(lambda: not broker.consume(topic), "retention")
    broker.configure(topic, "retention.ms", "-1")


def test_retention_of_what_was_loaded_is_no_loss(alluvium, broker, disk):
    topic = broker.create_topic("short")
    definition = broker.stream(topic, disk.url("table"))
    broker.produce_ids(topic, range(3))
    alluvium.crash(definition, "committed", 0)
    expire(broker, topic)
    broker.produce_ids(topic, range(3, 5))

    result = alluvium.attempt(definition)

    assert (result.returncode, loaded_ids(disk)) == (0, joined(range(5)))
    assert "WARN" not in result.stderr


def test_retention_that_overtakes_a_killed_stream_stops_it_unless_loss_is_allowed(alluvium, broker, disk):
    topic = broker.create_topic("short")
    definition = broker.stream(topic, disk.url("table"), kafka={"max_offsets_per_trigger": 3})
    broker.produce_ids(topic, range(8))
    alluvium.crash(definition, "processed", 1)
    expire(broker, topic)
    broker.produce_ids(topic, range(8, 10))

    stopped = alluvium.attempt(definition)

    assert (stopped.returncode, loaded_ids(disk)) == (1, joined(range(3)))
    assert "3 to 7" in stopped.stderr
    assert "fail_on_data_loss" in stopped.stderr

    allowed = alluvium.attempt(broker.stream(topic, disk.url("table"), kafka=GO_ON))

    assert warns(allowed, "3 to 7"), allowed.stderr
    assert loaded_ids(disk) == joined(range(3), range(8, 10))


@pytest.mark.parametrize("allows_loss", [False, True], ids=["stops", "goes_on"])
def test_retention_that_overtakes_a_running_stream_is_noticed(alluvium, broker, disk, allows_loss):
    topic = broker.create_topic("short")
    broker.produce_ids(topic, range(3))
    with gateway(broker.address) as front:
        kafka = {"bootstrap_servers": front.address, "fail_on_data_loss": not allows_loss}
        with running(alluvium, broker.stream(topic, disk.url("table"), kafka=kafka, trigger="asap")) as run:
            run.wait_for(lambda: loaded_ids(disk), "the first rows")
            # Pausing the process would not do, since a fetch in flight would still bring it the messages.
            front.drops_reply = lambda api: True
            broker.produce_ids(topic, range(3, 8))
            expire(broker, topic)
            broker.produce_ids(topic, range(8, 10))
            front.drops_reply = lambda api: False
            wait_for(lambda: run.process.poll() is not None or 9 in loaded_ids(disk), "a stop, or more rows")

            assert run.process.poll() == (None if allows_loss else 1), run.log.read_text()

    assert "3 to 7" in run.log.read_text()
    assert loaded_ids(disk) == joined(range(3), range(8, 10) if allows_loss else [])


def test_compaction_ahead_of_a_killed_stream_is_no_loss(alluvium, broker, disk):
    topic = broker.create_topic("compacted", EAGER_TO_COMPACT)
    definition = broker.stream(topic, disk.url("table"), kafka={"max_offsets_per_trigger": 3})
    keys = ["often" if number % 3 else f"once-{number}" for number in range(18)]
    broker.produce(topic, [(key, {"id": number}) for number, key in enumerate(keys)], "-p", "0")
    broker.produce_ids(topic, [18], key="last")
    alluvium.crash(definition, "committed", 0)
    broker.configure(topic, "cleanup.policy", "compact")
    wait_for(lambda: len(broker.consume(topic)) == 8, "compaction")

    run_with_kills(alluvium, definition, first_batch=1)

    assert loaded_ids(disk) == [0, 1, 2, 3, 6, 9, 12, 15, 17, 18]


def test_a_cut_partition_resumes_at_its_end_if_loss_is_allowed(alluvium, kafka_server, broker, disk):
    topic = broker.create_topic("cut")
    definition = broker.stream(topic, disk.url("table"))
    broker.produce_ids(topic, range(3))
    segment = kafka_server.segment(topic, 0)
    size = segment.stat().st_size
    broker.produce_ids(topic, range(3, 8))
    alluvium.run(definition)
    kafka_server.cut(segment, size)
    broker.await_partitions(topic, PARTITIONS)
    assert len(broker.consume(topic)) == 3

    stopped = alluvium.attempt(definition)

    assert stopped.returncode == 1, stopped.stderr
    assert "fail_on_data_loss" in stopped.stderr

    allowed = alluvium.attempt(broker.stream(topic, disk.url("table"), kafka=GO_ON))

    assert summary(allowed)["rows_read"] == 0, allowed.stderr
    assert warns(allowed, topic), allowed.stderr

    # These pass the old offset, so they all load only if the new one was stored.
    broker.produce_ids(topic, range(100, 107))
    alluvium.run(definition)

    assert loaded_ids(disk) == joined(range(8), range(100, 107))


@pytest.mark.parametrize("unread", [0, 10], ids=["caught_up", "behind"])
def test_a_rebuild_is_refused_once_compaction_has_removed_loaded_messages(alluvium, broker, disk, unread):
    topic = broker.create_topic("compacted", EAGER_TO_COMPACT)
    definition = broker.stream(topic, disk.url("table"))
    # With the first message left, nothing about the partition's start shows the loss.
    broker.produce_ids(topic, [0], key="once")
    broker.produce_ids(topic, range(1, 5), key="often")
    broker.produce_ids(topic, [5], key="last")
    alluvium.run(definition)
    version = disk.table().version()
    broker.produce(topic, [(f"new-{n}", {"id": 100 + n}) for n in range(unread)], "-p", "0")
    broker.configure(topic, "cleanup.policy", "compact")
    wait_for(lambda: len(broker.consume(topic)) == 3 + unread, "compaction")

    result = alluvium("rebuild", alluvium.save(definition))

    assert result.returncode != 0, result.stderr
    assert "cannot rebuild" in result.stderr
    assert (disk.table().version(), loaded_ids(disk)) == (version, joined(range(6)))
    assert alluvium.run(definition)["rows_read"] == unread
    assert loaded_ids(disk) == joined(range(6), range(100, 100 + unread))


def test_a_rebuild_accepts_gaps_that_were_there_at_the_first_reading(alluvium, broker, disk):
    topic = broker.create_topic("compacted", EAGER_TO_COMPACT | {"cleanup.policy": "compact"})
    definition = broker.stream(topic, disk.url("table"))
    broker.produce_ids(topic, range(5), key="often")
    broker.produce_ids(topic, [5], key="last")
    wait_for(lambda: len(broker.consume(topic)) == 2, "compaction")
    producer, begin_with = broker.transactional_producer(topic)
    for number, end in [(6, producer.abort_transaction), (7, producer.commit_transaction)]:
        begin_with(number)
        end(PATIENCE)
    wait_for(lambda: len(broker.consume(topic)) == 3, "the commit to show")
    alluvium.run(definition)

    for _ in range(2):
        assert summary(alluvium("rebuild", alluvium.save(definition), "--json"))["rows_read"] == 3
    assert loaded_ids(disk) == joined([4, 5, 7])
