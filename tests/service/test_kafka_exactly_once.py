"""`delivery: exactly_once`, as a consumer with `read_committed` sees it."""

import json
import random
import shutil
import signal
from itertools import count

import pytest

from brokers import PARTITIONS, SOAK_ROUNDS, loaded_ids, run_with_kills, running, soak
from kafka_gateway import END_TRANSACTION, gateway
from processes import PATIENCE, wait_for
from product import stream

ROUNDS = SOAK_ROUNDS or 1


def sink(address, topic, **settings):
    return {"kafka": {"bootstrap_servers": address, "topic": topic, "delivery": "exactly_once", **settings}}


def from_files(disk, *sinks, checkpoint="progress"):
    settings = {"sinks": list(sinks), "checkpoint": disk.url(checkpoint), "schema": "id long, text string"}
    return stream(disk.url("in"), None, files={"max_files_per_trigger": 1}, **settings)


def deliver(disk, ids, text="x"):
    disk.write(f"in/{ids[0]:06}.csv", "id,text\n" + "".join(f"{number},{text}\n" for number in ids))


def from_topic(broker, disk, source, target, **settings):
    sinks = [sink(broker.address, target, key="id")]
    return broker.stream(source, None, sinks=sinks, checkpoint=disk.url("progress"), schema="id long", **settings)


def await_ids(broker, topic, expected):
    """The broker writes a commit's markers after it has answered."""
    wait_for(lambda: set(broker.consume_ids(topic)) >= set(expected), "the commit to show")
    assert broker.consume_ids(topic) == sorted(expected)


def test_kills_at_each_step_double_no_row_in_any_sink(alluvium, broker, disk):
    shared, other = broker.create_topic("shared"), broker.create_topic("other")
    for first in range(0, 50, 10):
        deliver(disk, range(first, first + 10))
    sinks = [
        sink(broker.address, shared, key="id", where="id % 2 = 0"),
        sink(broker.address, shared, key="id", where="id % 2 = 1"),
        # Some batches have no rows for this one.
        sink(broker.address, other, where="id between 15 and 25 or id = 49"),
        {"delta": {"path": disk.url("table")}},
    ]

    run_with_kills(alluvium, from_files(disk, *sinks))

    await_ids(broker, shared, range(50))
    await_ids(broker, other, [*range(15, 26), 49])
    assert loaded_ids(disk) == list(range(50))


def test_a_kill_in_the_middle_of_a_large_batch_doubles_no_row(alluvium, broker, disk):
    topic, commits = broker.create_topic("large"), count()
    deliver(disk, range(300), "x" * 10_000)

    with gateway(broker.address) as front:
        front.drops = lambda api: api == END_TRANSACTION and next(commits) > 0
        definition = from_files(disk, sink(front.address, topic))
        with running(alluvium, definition) as run:
            run.wait_for(lambda: len(broker.consume(topic, "read_uncommitted")) > 150, "a second transaction")
        assert 0 < len(broker.consume(topic)) < 150
        front.drops = lambda api: False
        alluvium.run(definition)

    await_ids(broker, topic, range(300))
    assert len(broker.consume(topic, "read_uncommitted")) > 300


@pytest.mark.parametrize("is_killed", [False, True], ids=["waits", "killed"])
@pytest.mark.parametrize("lost", ["drops", "drops_reply"], ids=["request", "reply"])
def test_a_commit_whose_outcome_is_unknown_doubles_no_row(alluvium, broker, disk, lost, is_killed):
    topic, commits = broker.create_topic("unsure"), []
    deliver(disk, range(10))

    def loses(api):
        return api == END_TRANSACTION and not commits.append(api)

    with gateway(broker.address) as front:
        setattr(front, lost, loses)
        definition = from_files(disk, sink(front.address, topic, options={"transaction.timeout.ms": "10000"}))
        with running(alluvium, definition) as run:
            run.wait_for(lambda: len(commits) > 1, "two tries to commit")
            if is_killed:
                run.process.kill()
            setattr(front, lost, lambda api: False)
            assert run.process.wait(PATIENCE) == (-signal.SIGKILL if is_killed else 0), run.log.read_text()
        deliver(disk, range(10, 20))
        alluvium.run(definition)

    await_ids(broker, topic, range(20))


def test_a_process_that_wakes_in_mid_transaction_after_another_took_over_doubles_no_row(alluvium, broker, disk):
    topic = broker.create_topic("fenced")
    deliver(disk, range(10))

    with gateway(broker.address) as front:
        front.drops = lambda api: api == END_TRANSACTION
        definition = from_files(disk, sink(front.address, topic))
        with running(alluvium, definition) as sleeper:
            sleeper.wait_for(lambda: len(broker.consume(topic, "read_uncommitted")) == 10, "the open transaction")
            sleeper.process.send_signal(signal.SIGSTOP)
            front.drops = lambda api: False
            deliver(disk, range(10, 20))
            alluvium.run(definition)
            deliver(disk, range(20, 30))
            sleeper.process.send_signal(signal.SIGCONT)
            assert sleeper.process.wait(PATIENCE) == 0, sleeper.log.read_text()
        alluvium.run(definition)

    await_ids(broker, topic, range(30))


@pytest.mark.parametrize("trigger", ["asap", pytest.param({"continuous": "100ms"}, id="continuous", marks=soak)])
def test_two_processes_that_are_killed_at_random_send_each_row_once_and_in_order(alluvium, broker, disk, trigger):
    source, target = broker.create_topic("in"), broker.create_topic("out")
    definition = from_topic(broker, disk, source, target, trigger=trigger, kafka={"max_offsets_per_trigger": 20})
    definition["sinks"][0]["kafka"]["key"] = "lane"
    definition["steps"] = [{"derive": {"lane": f"id % {PARTITIONS}"}}]
    total = 200 * ROUNDS
    broker.produce_raw(source, [{"value": json.dumps({"id": n}), "partition": n % PARTITIONS} for n in range(total)])
    path = alluvium.save(definition)

    def has_sent(rows):
        assert first.process.poll() is None, first.log.read_text()
        assert second.process.poll() is None, second.log.read_text()
        return len(broker.consume(target)) >= rows

    for rows in [*sorted(random.sample(range(1, total), ROUNDS)), total]:
        with running(alluvium, path, "first") as first, running(alluvium, path, "second") as second:
            wait_for(lambda rows=rows: has_sent(rows), f"{rows} rows")
    alluvium.run(definition | {"trigger": "available_now"})

    await_ids(broker, target, range(total))
    sent = [json.loads(message["payload"])["id"] for message in broker.consume(target)]
    for lane in range(PARTITIONS):
        assert [number for number in sent if number % PARTITIONS == lane] == list(range(lane, total, PARTITIONS))


def test_a_continuous_stream_sends_nothing_ahead_of_its_commit(alluvium, broker, disk):
    source, target = broker.create_topic("in"), broker.create_topic("out")
    definition = from_topic(broker, disk, source, target, trigger={"continuous": "300ms"})
    definition["sinks"].append({"console": {}})
    broker.produce_ids(source, [0])
    first_batches = alluvium.run(definition | {"trigger": "once"})["batches"]
    broker.produce_ids(source, [1])

    alluvium.crash(definition, "processed", first_batches)

    assert broker.consume_ids(target, "read_uncommitted") == [0]


def test_a_new_checkpoint_under_the_same_name_sends_its_rows_too(alluvium, broker, disk):
    topic = broker.create_topic("again")
    deliver(disk, range(3))

    for checkpoint in ["old", "new"]:
        alluvium.run(from_files(disk, sink(broker.address, topic), checkpoint=checkpoint))

    wait_for(lambda: len(broker.consume(topic)) >= 6, "both streams' rows")
    assert broker.consume_ids(topic) == [0, 0, 1, 1, 2, 2]


def test_a_checkpoint_that_is_restored_from_a_backup_loses_no_row(alluvium, broker, disk):
    topic = broker.create_topic("restored")
    definition = from_files(disk, sink(broker.address, topic))
    deliver(disk, [0])
    alluvium.run(definition)
    shutil.copytree(disk.url("progress"), disk.url("backup"))
    for number in [1, 2]:
        deliver(disk, [number])
    alluvium.run(definition)
    for name in ["progress", "in"]:
        shutil.rmtree(disk.url(name))
    shutil.move(disk.url("backup"), disk.url("progress"))
    deliver(disk, [3])

    alluvium.run(definition)

    assert broker.consume_ids(topic, "read_uncommitted") == [0, 1, 2, 3]


def test_delivery_may_change_and_sinks_may_change_places_while_rows_wait(alluvium, broker, disk):
    topic, other = broker.create_topic("changing"), broker.create_topic("other")
    exactly, at_least = sink(broker.address, topic), sink(broker.address, topic, delivery="at_least_once")
    deliver(disk, range(3))
    alluvium.crash(from_files(disk, at_least), "committed", 0)
    deliver(disk, range(3, 6))
    alluvium.crash(from_files(disk, exactly), "published_first", 1)
    deliver(disk, range(6, 9))

    alluvium.run(from_files(disk, sink(broker.address, other), exactly))

    await_ids(broker, topic, range(9))
    await_ids(broker, other, range(6, 9))


def test_a_row_over_the_sinks_limit_is_quarantined(alluvium, broker, disk):
    topic = broker.create_topic("narrow")
    disk.write("in/a.csv", f"id,text\n1,x\n2,{'x' * 5000}\n3,x\n")

    totals = alluvium.run(from_files(disk, sink(broker.address, topic, options={"message.max.bytes": "2000"})))

    assert (totals["rows_written"], totals["rows_quarantined"]) == (2, 1)
    await_ids(broker, topic, [1, 3])


def test_a_row_that_only_the_broker_finds_too_large_stops_the_stream_with_advice_that_works(alluvium, broker, disk):
    topic = broker.create_topic("narrow", {"max.message.bytes": "2000"})
    disk.write("in/a.csv", "id,text\n" + "".join(f"{n},{'x' * (5000 if n == 7 else 500)}\n" for n in range(40)))

    stopped = alluvium.attempt(from_files(disk, sink(broker.address, topic)))

    assert (stopped.returncode, broker.consume(topic)) == (1, []), stopped.stderr
    assert "message.max.bytes" in stopped.stderr

    advised = from_files(disk, sink(broker.address, topic, options={"message.max.bytes": "2000"}))
    alluvium.crash(advised, "published_first", 0)
    alluvium.run(advised)

    await_ids(broker, topic, set(range(40)) - {7})
    assert [json.loads(record)["id"] for (record,) in disk.rows("progress/quarantine", ["record"]).elements()] == [7]
