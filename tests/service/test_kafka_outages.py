"""Brokers that die, alone or as one of three."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from brokers import PARTITIONS, Broker, Node, loaded_ids, running, running_cluster, soak
from kafka_gateway import gateway
from processes import wait_for


@contextmanager
def own_cluster(jars, folder, size):
    nodes = [Node(jars, folder / f"node-{number}", number) for number in range(size)]
    for node in nodes:
        node.configure(nodes)
    with running_cluster(nodes):
        yield nodes


@pytest.fixture
def nodes(kafka_jars, tmp_path):
    with own_cluster(kafka_jars, tmp_path, 3) as nodes:
        yield nodes


@pytest.fixture
def other_cluster(kafka_jars, tmp_path):
    with own_cluster(kafka_jars, tmp_path, 1) as (node,):
        yield Broker(node.address)


def spread(broker, topic, ids):
    broker.produce_raw(topic, [{"value": json.dumps({"id": n}), "partition": n % PARTITIONS} for n in ids])


def relay(broker, disk):
    """A stream from a new topic into a table and two more topics, one for each kind of delivery."""
    source, at_least, exactly = (broker.create_topic(name) for name in ["in", "at-least", "exactly"])
    definition = broker.stream(source, disk.url("table"), kafka={"max_offsets_per_trigger": 20}, trigger="asap")
    for topic, delivery in [(at_least, "at_least_once"), (exactly, "exactly_once")]:
        definition["sinks"].append(
            {"kafka": {"bootstrap_servers": broker.address, "topic": topic, "key": "id", "delivery": delivery}}
        )
    return definition, source, at_least, exactly


def has_relayed(broker, disk, at_least, exactly, count):
    everywhere = [loaded_ids(disk), broker.consume_ids(at_least), broker.consume_ids(exactly)]
    return all(set(ids) >= set(range(count)) for ids in everywhere)


def assert_relayed(broker, disk, at_least, exactly, count):
    assert loaded_ids(disk) == list(range(count))
    assert set(broker.consume_ids(at_least)) == set(range(count))
    assert broker.consume_ids(exactly) == list(range(count))


def test_a_daemon_retries_while_its_broker_is_down_and_may_be_killed_meanwhile(alluvium, kafka_server, broker, disk):
    definition, source, at_least, exactly = relay(broker, disk)
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{disk.root},{broker.address}"
    spread(broker, source, range(200))

    def is_retrying(daemon):
        status = daemon.get("/v1/streams/test").json()
        assert status["state"] != "failed", status["error"]
        return status["state"] == "retrying" and broker.address in status["error"]

    with ExitStack() as first_daemon, ExitStack() as outage:
        daemon = first_daemon.enter_context(alluvium.serve())
        daemon.create(definition)
        wait_for(lambda: loaded_ids(disk), "the first rows")
        outage.enter_context(kafka_server.down())
        wait_for(lambda: is_retrying(daemon), "the outage to show")
        first_daemon.close()
        with alluvium.serve() as daemon:
            wait_for(lambda: is_retrying(daemon), "the outage to show after the restart")
            outage.close()
            spread(broker, source, range(200, 220))
            wait_for(
                lambda: not is_retrying(daemon) and has_relayed(broker, disk, at_least, exactly, 220), "the last rows"
            )

    assert_relayed(broker, disk, at_least, exactly, 220)


@soak
def test_a_stream_carries_on_when_one_broker_of_three_dies(alluvium, nodes, disk):
    cluster = Broker(",".join(node.address for node in nodes))
    definition, source, at_least, exactly = relay(cluster, disk)
    spread(cluster, source, range(200))

    with ExitStack() as outage:
        with running(alluvium, definition) as run:
            run.wait_for(lambda: cluster.consume(exactly), "the first rows")
            # Each broker leads a partition of each topic, and this one coordinates the transactions too.
            coordinator = nodes[cluster.partitions("__transaction_state")[0].leader]
            outage.enter_context(coordinator.down())
            spread(cluster, source, range(200, 300))
            run.wait_for(lambda: 210 in loaded_ids(disk), "rows that came after the death")
        with running(alluvium, definition) as run:
            spread(cluster, source, range(300, 320))
            run.wait_for(lambda: 319 in loaded_ids(disk), "rows after a start without the broker")
            outage.close()
            spread(cluster, source, range(320, 340))
            run.wait_for(lambda: has_relayed(cluster, disk, at_least, exactly, 340), "the last rows")

    assert_relayed(cluster, disk, at_least, exactly, 340)


def test_another_cluster_at_the_same_address_counts_as_a_topic_made_anew(alluvium, broker, other_cluster, disk):
    topic = other_cluster.create_exactly(broker.create_topic("events"))
    broker.produce_ids(topic, range(3))
    other_cluster.produce_ids(topic, range(100, 105))
    with gateway(broker.address) as front:
        client = {"bootstrap_servers": front.address}
        definition = broker.stream(topic, disk.url("table"), kafka=client)
        alluvium.run(definition)
        front.lead_to(other_cluster.address)

        stopped = alluvium.attempt(definition)

        assert (stopped.returncode, loaded_ids(disk)) == (1, [0, 1, 2])
        assert "made anew" in stopped.stderr

        allowed = alluvium.attempt(broker.stream(topic, disk.url("table"), kafka=client | {"fail_on_data_loss": False}))

    assert "made anew" in allowed.stderr
    assert loaded_ids(disk) == [0, 1, 2, *range(100, 105)]
