"""Kafka as source and sink, with kcat at the other end."""

import json
import re
from collections import Counter
from copy import deepcopy

import pytest
from confluent_kafka import Producer

from brokers import PARTITIONS
from processes import PATIENCE, server, wait_for
from product import summary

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


def test_company_events_leave_as_flat_checked_addresses(alluvium, broker, shared, events, tmp_path):
    source, sink = broker.create_topic("companies"), broker.create_topic("ch-address")
    text = (shared / "streams/companies.yaml").read_text()
    definition = tmp_path / "companies.yaml"
    definition.write_text(text.replace("[companies]", f"[{source}]").replace("topic: ch-address", f"topic: {sink}"))
    alluvium.variables.update(BROKERS=broker.address, CHECKPOINT=str(tmp_path / "checkpoint"))
    broker.produce(source, [*keyed(events + flawed(events[0])), (None, events[0])])
    sent = [message for message in broker.consume(source) if message["key"] is not None]
    expected = {message["key"]: address_row(json.loads(message["payload"])) | metadata_row(message) for message in sent}
    codes = Counter(code for row in expected.values() for code in row.get("_errors", []) + row.get("_warnings", []))
    assert (len(expected), len(codes)) == (len(events) + len(FLAWS), 5)

    first = alluvium("run", definition, "--trigger", "once", "--json")
    second = alluvium("run", definition, "--trigger", "once", "--json")

    assert (summary(first)["rows_written"], summary(second)["rows_read"]) == (len(expected) + 1, 0)
    received = broker.consume(sink)
    rows = {message["key"]: without_nulls(json.loads(message["payload"])) for message in received}
    assert all(row.pop("_timestamp") and row.pop("_timestamp_type") is not None for row in rows.values())
    assert (rows, len(received)) == (expected, len(expected))
    assert summary(first)["checks"] == codes
    logged = re.findall(r"(check_\w+\(\w+\))\W+(\d+)", first.stderr)
    assert {code: int(count) for code, count in logged} == codes, first.stderr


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


def test_partitions_added_while_a_stream_runs_are_read_from_their_start(alluvium, real_broker, disk, tmp_path):
    topic, log = real_broker.create_topic("growing"), tmp_path / "run.log"
    real_broker.produce(topic, [(None, {"id": 0})], "-p", "0")
    definition = real_broker.stream(topic, disk.url("table"), kafka={"metadata": True}, trigger="asap")
    command = [alluvium.binary, "run", alluvium.save(definition)]

    with server(command, log, lambda: re.search(r"batch \d+: ", log.read_text()), env=alluvium.environment()):
        real_broker.grow(topic, PARTITIONS + 1)
        real_broker.produce(topic, [(None, {"id": 1}), (None, {"id": 2})], "-p", str(PARTITIONS))
        wait_for(lambda: disk.rows(columns=["id"]).total() >= 3, "the new partition's rows")

    expected = [(0, 0, 0), (1, PARTITIONS, 0), (2, PARTITIONS, 1)]
    assert disk.rows(columns=["id", "_partition", "_offset"]) == Counter(expected)


@pytest.mark.parametrize("limit", [1, 1000])
def test_only_committed_transactions_load_and_their_gaps_are_no_loss(alluvium, real_broker, disk, limit):
    topic = real_broker.create_topic("transactions")
    producer = Producer({"bootstrap.servers": real_broker.address, "transactional.id": topic})
    producer.init_transactions(PATIENCE)
    definition = real_broker.stream(topic, disk.url("table"), kafka={"max_offsets_per_trigger": limit})

    def begin_with(*ids):
        producer.begin_transaction()
        for number in ids:
            producer.produce(topic, json.dumps({"id": number}), partition=0)
        # An abort would drop unsent messages, and leave no gap.
        assert producer.flush(PATIENCE) == 0

    for ids, is_committed in [([1], False), ([2, 3], True), ([4, 5], False), ([6], True), ([7], False)]:
        begin_with(*ids)
        (producer.commit_transaction if is_committed else producer.abort_transaction)(PATIENCE)
    begin_with(8)

    assert alluvium.run(definition)["rows_read"] == 3
    assert disk.rows() == Counter([(2,), (3,), (6,)])

    producer.commit_transaction(PATIENCE)
    # The broker writes the commit's marker after it has answered.
    wait_for(lambda: len(real_broker.consume(topic)) == 4, "the commit to show")

    assert alluvium.run(definition)["rows_read"] == 1
    assert disk.rows() == Counter([(2,), (3,), (6,), (8,)])
