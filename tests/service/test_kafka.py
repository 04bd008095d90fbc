"""Kafka as source and sink, with kcat at the other end."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import yaml

from brokers import PARTITIONS, loaded_ids, run_with_kills, running
from processes import PATIENCE, wait_for
from product import PROTOCOL_STEPS, summary

SERVICE_FIELDS = ["address_line_1", "address_line_2", "country", "locality", "postal_code", "region"]
OFFICE_FIELDS = [*SERVICE_FIELDS, "care_of", "po_box"]
POSTCODE = r"(?i)\b[A-Z]{1,2}[0-9][A-Z0-9]? ?[0-9][A-Z]{2}\b"

# The real addresses break no rule, so copies of an event are given these.
FLAWS = [
    {"registered_office_address": {"address_line_1": "1 Rue de l'Église", "postal_code": "75008"}},
    {"registered_office_address": {"address_line_1": "2 High Street, ch1 1ng", "address_line_2": "CH11NG"}},
    {"registered_office_address": {"address_line_2": "Leeds LS1 4AP", "postal_code": "LS1 4AP UK"}},
    {"registered_office_address": None, "sic_codes": None},
    {"service_address": {"address_line_1": "PO Box 7", "postal_code": "unchecked"}, "sic_codes": []},
]


@pytest.fixture
def events(shared):
    paths = sorted((shared / "data/companies").glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def flawed(event):
    copies = [deepcopy(event) for _ in FLAWS]
    for number, (copy, flaw) in enumerate(zip(copies, FLAWS, strict=True)):
        copy["data"] |= flaw
        copy["resource_id"] = f"flawed-{number}"
    return copies


def keyed(events):
    return [(event["resource_id"], event) for event in events]


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def address_row(event):
    data = event["data"]
    office, service = data.get("registered_office_address") or {}, data.get("service_address") or {}
    is_wrong = "postal_code" in office and not re.fullmatch(POSTCODE, office["postal_code"])
    warnings = [f"check_not_null({name})" for name in ["address_line_1", "postal_code"] if name not in office]
    for name in ["address_line_1", "address_line_2"]:
        if re.search(POSTCODE, office.get(name, "")):
            warnings.append(f"check_postcode_in_address({name})")
    return without_nulls(
        {
            "company_number": data["company_number"],
            "company_name": data["company_name"],
            "sic_codes": ",".join(data.get("sic_codes") or []),
            **{name: office.get(name) for name in OFFICE_FIELDS},
            **{f"service_{name}": service.get(name) for name in SERVICE_FIELDS},
            **{f"event_{name}": event["event"][name] for name in ["published_at", "timepoint", "type"]},
            "_errors": ["check_postcode(postal_code)"] if is_wrong else None,
            "_warnings": warnings or None,
        }
    )


def metadata_row(message):
    return {f"_{name}": message[name] for name in ["topic", "partition", "offset", "key"]}


@pytest.fixture
def companies(alluvium, broker, shared, events, tmp_path):
    """The reference job's text, its sink's topic, and the row that each key must have there."""
    source, sink = broker.create_topic("companies"), broker.create_topic("ch-address")
    text = (shared / "streams/companies.yaml").read_text()
    text = text.replace("[companies]", f"[{source}]").replace("topic: ch-address", f"topic: {sink}")
    alluvium.variables.update(BROKERS=broker.address, CHECKPOINT=str(tmp_path / "checkpoint"))
    broker.produce(source, [*keyed(events + flawed(events[0])), (None, events[0])])
    sent = [message for message in broker.consume(source) if message["key"] is not None]
    expected = {message["key"]: address_row(json.loads(message["payload"])) | metadata_row(message) for message in sent}
    return text, sink, expected


def addresses(messages):
    rows = {message["key"]: without_nulls(json.loads(message["payload"])) for message in messages}
    for row in rows.values():
        assert (row.pop("_timestamp") > "2020", row.pop("_timestamp_type"), row.pop("_headers", [])) == (True, 0, [])
    return rows


def test_company_events_leave_as_flat_checked_addresses(alluvium, broker, companies, events, tmp_path):
    (text, sink, expected), definition = companies, tmp_path / "companies.yaml"
    definition.write_text(text)
    codes = Counter(code for row in expected.values() for code in row.get("_errors", []) + row.get("_warnings", []))
    assert (len(expected), len(codes)) == (len(events) + len(FLAWS), 5)

    first = alluvium("run", definition, "--trigger", "once", "--json")
    second = alluvium("run", definition, "--trigger", "once", "--json")

    assert (summary(first)["rows_written"], summary(second)["rows_read"]) == (len(expected) + 1, 0)
    received = broker.consume(sink)
    assert (addresses(received), len(received)) == (expected, len(expected))
    assert summary(first)["checks"] == codes
    logged = re.findall(r"(check_\w+\(\w+\))\W+(\d+)", first.stderr)
    assert {code: int(count) for code, count in logged} == codes, first.stderr


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_the_companies_job_is_killed_at_each_step_and_loses_no_event(alluvium, broker, companies, delivery):
    text, sink, expected = companies
    definition = yaml.safe_load(text) | {"trigger": "available_now"}
    definition["source"]["kafka"]["max_offsets_per_trigger"] = len(expected) // 5
    definition["sinks"][0]["kafka"]["delivery"] = delivery

    run_with_kills(alluvium, definition)

    received = broker.consume(sink)
    assert addresses(received) == expected
    assert len({tuple(message["headers"]) for message in received}) == len(expected)
    # The kill between the sending and its receipt is what makes the difference.
    assert (len(received) == len(expected)) == (delivery == "exactly_once")


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_nested_events_reach_delta_whole_with_no_schema(alluvium, broker, disk, events, codec):
    topic = broker.create_topic("companies")
    broker.produce(topic, keyed(events), "-X", f"compression.codec={codec}")

    alluvium.run(broker.stream(topic, disk.url("table")))

    def as_sent(moment):
        """Inference turns dates and times into their types."""
        return moment.isoformat().removesuffix("+00:00")

    rows = without_nulls(json.loads(json.dumps(disk.dicts(), default=as_sent)))
    assert (dict(keyed(rows)), len(rows)) == (dict(keyed(without_nulls(events))), len(events))


def test_partitions_added_while_a_stream_runs_or_is_dead_are_read_from_their_start(alluvium, broker, disk):
    topic = broker.create_topic("growing")
    broker.produce_ids(topic, [-1])
    definition = broker.stream(topic, disk.url("table"), kafka={"metadata": True, "starting_offsets": "latest"})
    alluvium.run(definition)

    with running(alluvium, definition | {"trigger": "asap"}) as run:
        broker.produce_ids(topic, [0])
        run.wait_for(lambda: loaded_ids(disk), "the first row")
        broker.grow(topic, PARTITIONS + 1)
        broker.produce_ids(topic, [1, 2], PARTITIONS)
        run.wait_for(lambda: len(loaded_ids(disk)) >= 3, "the new partition's rows")
    broker.grow(topic, PARTITIONS + 2)
    broker.produce_ids(topic, [3], PARTITIONS + 1)
    alluvium.run(definition)

    expected = [(0, 0, 1), (1, PARTITIONS, 0), (2, PARTITIONS, 1), (3, PARTITIONS + 1, 0)]
    assert disk.rows(columns=["id", "_partition", "_offset"]) == Counter(expected)


@pytest.mark.parametrize("limit", [1, 1000])
def test_only_committed_transactions_load_and_their_gaps_are_no_loss(alluvium, broker, disk, limit):
    topic = broker.create_topic("transactions")
    producer, begin_with = broker.transactional_producer(topic)
    definition = broker.stream(topic, disk.url("table"), kafka={"max_offsets_per_trigger": limit})
    for ids, is_committed in [([1], False), ([2, 3], True), ([4, 5], False), ([6], True), ([7], False)]:
        begin_with(*ids)
        (producer.commit_transaction if is_committed else producer.abort_transaction)(PATIENCE)
    begin_with(8)
    # This one is in no transaction, but lies behind the open one.
    broker.produce_ids(topic, [9])

    assert alluvium.run(definition)["rows_read"] == 3
    assert loaded_ids(disk) == [2, 3, 6]

    producer.commit_transaction(PATIENCE)
    # The broker writes the commit's marker after it has answered.
    wait_for(lambda: len(broker.consume(topic)) == 5, "the commit to show")

    assert alluvium.run(definition)["rows_read"] == 2
    assert loaded_ids(disk) == [2, 3, 6, 8, 9]


def test_a_stream_killed_among_transactions_loads_each_committed_message_once(alluvium, broker, disk):
    topic = broker.create_topic("transactions")
    producer, begin_with = broker.transactional_producer(topic)
    for first in range(0, 24, 4):
        begin_with(*range(first, first + 4))
        (producer.abort_transaction if first % 8 else producer.commit_transaction)(PATIENCE)
    begin_with(100)

    # Batches of seven offsets end inside transactions of both kinds.
    run_with_kills(alluvium, broker.stream(topic, disk.url("table"), kafka={"max_offsets_per_trigger": 7}))

    assert loaded_ids(disk) == [*range(4), *range(8, 12), *range(16, 20)]
    producer.abort_transaction(PATIENCE)


@pytest.mark.parametrize("trigger", ["asap", {"continuous": "200ms"}], ids=["asap", "continuous"])
def test_a_running_stream_waits_for_a_transaction_and_skips_that_of_a_dead_producer(alluvium, broker, disk, trigger):
    topic = broker.create_topic("transactions")
    broker.produce_ids(topic, [0])
    _dead, begin_with = broker.transactional_producer(topic)
    begin_with(1)
    broker.produce_ids(topic, [2])

    with running(alluvium, broker.stream(topic, disk.url("table"), trigger=trigger)) as run:
        assert run.wait_for(lambda: loaded_ids(disk), "the first row") == [0]
        successor, begin_with = broker.transactional_producer(topic)
        begin_with(3)
        successor.commit_transaction(PATIENCE)
        run.wait_for(lambda: 3 in loaded_ids(disk), "the successor's row")

    assert (loaded_ids(disk), run.complaints()) == ([0, 2, 3], [])


def test_killed_shards_load_each_partition_once_and_share_the_new_ones(alluvium, broker, disk):
    topic = broker.create_topic("sharded")
    broker.produce_raw(topic, [{"value": json.dumps({"id": n}), "partition": n % PARTITIONS} for n in range(40)])
    kafka = {"shard": {"index": "${INDEX}", "count": 2}, "max_offsets_per_trigger": 4}
    path = alluvium.save(broker.stream(topic, disk.url("table"), kafka=kafka, schema="id long"))
    path.write_text(path.read_text().replace("'${INDEX}'", "${INDEX}"))
    for number, step in enumerate(PROTOCOL_STEPS):
        alluvium.variables["INDEX"] = str(number % 2)
        alluvium.crash(path, step, number)
    broker.grow(topic, PARTITIONS + 2)
    for partition in [PARTITIONS, PARTITIONS + 1]:
        broker.produce_ids(topic, [100 + partition], partition)

    with ThreadPoolExecutor(2) as pool:
        shards = list(pool.map(lambda index: alluvium.run(path, INDEX=str(index)), range(2)))

    assert loaded_ids(disk) == [*range(40), 100 + PARTITIONS, 101 + PARTITIONS]
    assert all(shard["rows_read"] for shard in shards)
    verified = alluvium("verify", disk.url("table"))
    assert verified.returncode == 0, verified.stdout + verified.stderr
