"""Workloads on Kafka. The broker is librdkafka's mock, which runs in a process of ours and shares the cores."""

import json
import multiprocessing
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median, quantiles

import inputs
from bench import Bench, Definition, Result, rate, trip_stream
from measure import Usage, apart, measure, peak_rss
from tables import expect_rows

# The mock makes each topic with four partitions, and keeps 5 MiB of each.
PARTITIONS = 4
MESSAGES_PER_PARTITION = 10_000
MESSAGES_PER_SECOND = 200


def serve(pipe: Connection) -> None:
    from confluent_kafka import Producer

    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (only,) = owner.list_topics().brokers.values()
    pipe.send(f"{only.host}:{only.port}")
    pipe.recv()


@contextmanager
def broker() -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()


def fill(address: str, folder: Path) -> list[str]:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": address})
    lines = (line for file in sorted(folder.iterdir()) for line in file.read_bytes().splitlines())
    topics: list[str] = []
    for number, line in enumerate(lines):
        place, within = divmod(number, MESSAGES_PER_PARTITION)
        if within == 0 and place % PARTITIONS == 0:
            producer.flush()
            topics.append(f"trips-{len(topics)}")
        producer.produce(topics[-1], line, partition=place % PARTITIONS)
    producer.flush()
    return topics


def source(address: str, topics: list[str]) -> Definition:
    kafka = {"bootstrap_servers": address, "topics": topics, "starting_offsets": "earliest"}
    return {"source": {"kafka": kafka}, "format": {"json": {}}}


def kafka(bench: Bench) -> list[Result]:
    """2 million trips as JSON in 200 partitions, typed, into a partitioned table."""
    trips = inputs.json_trips(bench.cache, bench.scaled(2_000_000), files=20)
    usages = []
    with broker() as address:
        topics = apart(fill, address, trips.folder)
        for _ in range(bench.runs):
            with bench.scratch() as folder:
                stream = {**trip_stream(folder, folder / "table", typed=True), **source(address, topics)}
                usages.append(measure(bench.command(stream, folder)))
                expect_rows([folder / "table"], trips.rows)
    return [Result("Alluvium", usages, rate(trips.rows, usages))]


def continuous(bench: Bench) -> list[Result]:
    """Kafka to Kafka through a rule, at 200 messages a second: the delay from producer to consumer."""
    count = max(round(10 * MESSAGES_PER_SECOND * bench.scale), 100)
    usages, delays = [], []
    for _ in range(bench.runs):
        with broker() as address, bench.scratch() as folder:
            stream: Definition = {
                "name": "relay",
                **source(address, ["in"]),
                "schema": "sent double",
                "steps": [{"check": {"rules": [{"rule": "positive_number", "columns": ["sent"]}]}}],
                "sinks": [{"kafka": {"bootstrap_servers": address, "topic": "out"}}],
                "checkpoint": str(folder / "checkpoint"),
                "trigger": {"continuous": "1s"},
            }
            usage, found = apart(relay, address, list(map(str, bench.command(stream, folder))), count)
            usages.append(usage)
            delays += found
    return [Result("Alluvium", usages, f"median {median(delays):.1f} ms, p99 {quantiles(delays, n=100)[-1]:.1f} ms")]


def relay(address: str, command: list[str], count: int) -> tuple[Usage, list[float]]:
    from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

    producer = Producer({"bootstrap.servers": address, "linger.ms": 0})
    for topic in ["in", "out"]:
        producer.list_topics(topic)
    consumer = Consumer({"bootstrap.servers": address, "group.id": "bench", "fetch.wait.max.ms": 1})
    consumer.assign([TopicPartition("out", partition, OFFSET_BEGINNING) for partition in range(PARTITIONS)])
    process, start, delays = subprocess.Popen(command, stderr=subprocess.DEVNULL), time.perf_counter(), []
    try:
        # The first waits for the stream to start, and is not counted.
        for _ in range(1 + count):
            producer.produce("in", json.dumps({"sent": time.perf_counter()}))
            message = consumer.poll(30)
            if message is None or (value := message.value()) is None:
                raise SystemExit("a message did not arrive")
            delays.append((time.perf_counter() - json.loads(value)["sent"]) * 1000)
            time.sleep(max(1 / MESSAGES_PER_SECOND - delays[-1] / 1000, 0))
        peak = peak_rss(process.pid)
        producer.flush()
    finally:
        process.kill()
    return Usage(time.perf_counter() - start, peak), delays[1:]
