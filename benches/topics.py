"""Workloads on Apache Kafka."""

import io
import json
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import inputs
import kafka_servers
import spark
from bench import OURS, Bench, Definition, Result, at_least, at_most, median_rss, median_time, rate, trip_stream
from comparison import Contender, race
from kafka_servers import PARTITIONS
from measure import Command, Usage, apart, peak_rss
from messages import AVRO_FRAME, AVRO_SCHEMA, TOPIC
from trips import COLUMNS

MESSAGES_PER_TURN = 1000
MESSAGES_PER_SECOND = 200
SPEEDUP, SHARE_OF_MEMORY = 5, 0.25


def json_messages(folder: Path) -> Iterator[bytes]:
    return (line for file in sorted(folder.iterdir()) for line in file.read_bytes().splitlines())


def avro_messages(folder: Path) -> Iterator[bytes]:
    import fastavro

    schema = fastavro.parse_schema(json.loads(AVRO_SCHEMA))
    times = [name for name, kind in COLUMNS.items() if kind == "timestamp"]
    for line in json_messages(folder):
        trip, message = json.loads(line), io.BytesIO()
        trip |= {name: datetime.fromisoformat(trip[name]).replace(tzinfo=UTC) for name in times}
        fastavro.schemaless_writer(message, schema, trip)
        yield AVRO_FRAME + message.getvalue()


def fill(address: str, folder: Path, kind: str, times: int) -> None:
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": address, "linger.ms": 50})
    messages = avro_messages(folder) if kind == "avro" else json_messages(folder)
    for number, message in enumerate(list(messages) * times):
        producer.produce(TOPIC, message, partition=number // MESSAGES_PER_TURN % PARTITIONS)
        # The producer's queue holds 100,000 messages.
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def source(address: str, topic: str) -> Definition:
    kafka = {"bootstrap_servers": address, "topics": [topic], "starting_offsets": "earliest"}
    return {"source": {"kafka": kafka}, "format": {"json": {}}}


def beside_spark(bench: Bench, kind: str, options: dict[str, str]) -> list[Result]:
    # Python takes longer to encode a trip than either contender to load it, so each is sent several times.
    trips, times = inputs.json_trips(bench.cache, bench.scaled(500_000), files=5), 4
    rows = trips.rows * times

    def ours(address: str, table: str, folder: Path) -> Command:
        stream = trip_stream(folder, Path(table), typed=True) | source(address, TOPIC) | {"format": {kind: options}}
        return bench.command(stream, folder)

    contenders: dict[str, Contender] = {OURS: ours, "Spark": partial(spark.command, f"kafka_{kind}")}
    with bench.scratch() as folder, kafka_servers.kafka(folder) as address:
        apart(fill, address, trips.folder, kind, times)
        us, them = race(bench, contenders, address, rows)
    speed = at_least("{:.1f} times Spark's speed", median_time(them.usages) / median_time(us.usages), SPEEDUP)
    memory = at_most("{:.2f} of its memory", median_rss(us.usages) / median_rss(them.usages), SHARE_OF_MEMORY)
    return [
        replace(us, note=f"{rate(rows, us.usages)}; {speed}; {memory}"),
        replace(them, note=rate(rows, them.usages)),
    ]


def kafka_json(bench: Bench) -> list[Result]:
    """2 million trips as JSON in four partitions, typed, into a partitioned table."""
    return beside_spark(bench, "json", {})


def kafka_avro(bench: Bench) -> list[Result]:
    """The same trips as Avro in Confluent's framing."""
    with kafka_servers.registry(AVRO_SCHEMA) as url:
        return beside_spark(bench, "avro", {"registry": url})


def continuous(bench: Bench) -> list[Result]:
    """Kafka to Kafka through a rule, at 200 messages a second: the delay from producer to consumer."""
    count = max(round(10 * MESSAGES_PER_SECOND * bench.scale), 100)
    usages, delays = [], []
    for _ in range(bench.runs):
        with bench.scratch() as folder, kafka_servers.kafka(folder) as address:
            stream: Definition = {
                "name": "relay",
                **source(address, "in"),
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
        while len(producer.list_topics(topic).topics[topic].partitions) < PARTITIONS:
            time.sleep(0.05)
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
