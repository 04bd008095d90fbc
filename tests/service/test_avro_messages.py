"""Messages in Confluent's framing, whose schemas are in a registry."""

import json
import secrets
from collections import Counter
from urllib.parse import quote

import pytest

from avro_samples import EVERY_TYPE, RECORDS, array, assert_holds_every_type, record
from brokers import loaded_ids, run_with_kills, running
from kafka_services import SchemaRegistry, serving
from processes import PATIENCE, http
from product import summary
from test_avro_files import FROM_SPARK, HUGE, NUMBERED, QUARANTINE


@pytest.fixture
def registry():
    with serving(SchemaRegistry()) as server:
        yield server


@pytest.fixture
def topic(broker):
    return broker.create_topic("avro")


@pytest.fixture
def loading(broker, topic, registry, disk):
    def definition(avro=None, **settings):
        format = {"avro": {"registry": registry.url} | (avro or {})}
        return broker.stream(topic, disk.url("table"), format=format, **settings)

    return definition


def numbered(registry, ids):
    serialize = registry.serializer(NUMBERED)
    return [serialize({"id": number}) for number in ids]


def test_every_type_loads(alluvium, broker, topic, registry, loading, disk):
    broker.produce_raw(topic, map(registry.serializer(EVERY_TYPE), RECORDS))

    alluvium.run(loading())

    assert_holds_every_type(disk)


def test_what_sparks_to_avro_wrote_loads_as_it_was(alluvium, spark, broker, topic, registry, loading, disk):
    from pyspark.sql.avro.functions import to_avro
    from pyspark.sql.functions import concat, lit, struct

    rows = spark.sql(FROM_SPARK)
    converters = spark._jvm.org.apache.spark.sql.avro.SchemaConverters
    schema = converters.toAvroType(rows._jdf.schema(), False, "Row", "").toString()
    values = rows.select(concat(lit(registry.register(schema)), to_avro(struct("*"), schema)).alias("value"))
    values.write.save(format="kafka", topic=topic, **{"kafka.bootstrap.servers": broker.address})

    alluvium.run(loading())

    ours = spark.read.load(disk.url("table"), "delta")
    assert (ours.dtypes, ours.sort("id").collect()) == (rows.dtypes, rows.sort("id").collect())


def test_schemas_evolve_between_batches_and_within_them_through_kills(alluvium, broker, topic, registry, loading, disk):
    first = registry.serializer(record("Row", id="int", gone="string", place=record("Place", city="string")))
    place = record("Place", zip=["null", "string"], city="string")
    second = registry.serializer(record("Renamed", place=place, added="double", id="long"))
    old = [first({"id": n, "gone": "g", "place": {"city": "Oslo"}}) for n in range(6)]
    new = [second({"id": 2**40 + n, "added": 0.5, "place": {"city": "Bern", "zip": "3000"}}) for n in range(4)]
    broker.produce_raw(topic, [*old[:3], new[0], old[3], *new[1:3], old[4], new[3], old[5]])

    run_with_kills(alluvium, loading(kafka={"max_offsets_per_trigger": 2}))

    assert sorted(disk.dicts(), key=lambda row: row["id"]) == [
        *({"id": n, "gone": "g", "place": {"city": "Oslo", "zip": None}, "added": None} for n in range(6)),
        *({"id": 2**40 + n, "gone": None, "place": {"city": "Bern", "zip": "3000"}, "added": 0.5} for n in range(4)),
    ]


def test_mixed_schemas_keep_their_order_and_each_is_fetched_once(alluvium, broker, topic, registry, loading, disk):
    writers = [registry.serializer(record("Row", id="long", key="long", **extra)) for extra in [{}, {"x": "int"}]]
    broker.produce_raw(topic, [writers[n % 2]({"id": n, "key": (n + 1) // 2, "x": 0}) for n in range(1, 101)])
    kafka = {"metadata": True, "max_offsets_per_trigger": 30}

    alluvium.run(loading(kafka=kafka, steps=[{"dedup": {"keys": ["key"]}}]))

    assert disk.rows(columns=["id", "_offset"]) == Counter((n, n - 1) for n in range(1, 101, 2))
    assert len(registry.requests) == 2


@pytest.mark.parametrize(("policy", "extra"), [("ignore", {}), ("rescue", {"_rescued": {"added": "a"}})])
def test_on_new_columns_applies(alluvium, broker, topic, registry, loading, disk, policy, extra):
    broker.produce_raw(topic, [registry.serializer(record("Row", id="int", added="string"))({"id": 1, "added": "a"})])

    alluvium.run(loading(schema="id long", on_new_columns=policy))

    (row,) = disk.dicts()
    assert {name: json.loads(value) if name in extra else value for name, value in row.items()} == {"id": 1} | extra


def test_messages_that_cannot_be_read_are_quarantined_with_their_bytes(
    alluvium, broker, topic, registry, loading, disk
):
    (sound,) = numbered(registry, [1000])
    named = registry.serializer(record("Row", id="long", name="string"))({"id": 1, "name": "ab"})
    reference = {"name": "Other", "subject": "other", "version": 1}
    unreadable = {
        "plain JSON": b'{"id": 1}',
        "empty": b"",
        "short frame": sound[:3],
        "no body": sound[:5],
        "cut": sound[:-1],
        "bytes to spare": sound + b"\x02",
        "two records": sound + sound,
        "unknown id": b"\0" + (7).to_bytes(4) + b"\x02",
        "text that is not UTF-8": named[:-1] + b"\xff",
        "absurd length": named[:6] + HUGE,
        "absurd count": registry.register(record("Row", id=array("null"))) + HUGE + b"\0",
        "no such branch": registry.register(record("Row", id=["null", "long"])) + b"\x08",
        "no such symbol": registry.register(record("Row", id={"type": "enum", "name": "E", "symbols": ["A"]}))
        + b"\x08",
        "protobuf": registry.register('syntax = "proto3"; message Row {}', schemaType="PROTOBUF") + b"\0",
        "reference": registry.register(record("Row", id="Other"), references=[reference]) + b"\x02",
        "recursive": registry.register(record("Row", id="long", next=["null", "Row"])) + b"\x02\0",
    }
    others = numbered(registry, range(len(unreadable)))
    pairs = zip(unreadable.values(), others, strict=True)
    broker.produce_raw(topic, [*(message for pair in pairs for message in pair), {"key": b"tombstone"}])

    result = alluvium.attempt(loading(schema="id long", on_new_columns="ignore"))

    assert summary(result)["rows_filtered"] == 1
    assert "panicked" not in result.stderr
    kept = {list(unreadable)[row["line"] // 2]: row for row in disk.dicts(QUARANTINE)}
    assert {name: row["bytes"] or row["record"].encode() for name, row in kept.items()} == unreadable
    assert loaded_ids(disk) == list(range(len(unreadable)))
    for name, words in {"unknown id": "7", "protobuf": "protobuf", "reference": "reference"}.items():
        assert words in kept[name]["detail"].lower()


def test_fail_fast_stops_at_a_message_that_cannot_be_read(alluvium, broker, topic, registry, loading, disk):
    broker.produce_raw(topic, [*numbered(registry, [1]), b"plain"])

    result = alluvium.attempt(loading({"mode": "fail_fast"}))

    assert (result.returncode, loaded_ids(disk)) == (1, []), result.stderr
    assert f"{topic}/0" in result.stderr


def test_an_unknown_id_is_asked_for_once_and_replays_when_it_is_known(alluvium, broker, topic, registry, loading, disk):
    known, unknown = numbered(registry, [0]), numbered(registry, range(1, 500))
    number, entry = registry.entries.popitem()
    broker.produce_raw(topic, [*known, *unknown])
    assert alluvium.run(loading())["rows_quarantined"] == len(unknown)
    assert len(registry.requests) == 2
    registry.entries[number] = entry

    summary(alluvium("replay", alluvium.save(loading()), "--json"))

    assert (loaded_ids(disk), disk.dicts(QUARANTINE)) == (list(range(500)), [])


def test_a_message_that_failed_a_rule_is_readable_and_replays_exactly(alluvium, broker, topic, registry, loading, disk):
    broker.produce_raw(topic, map(registry.serializer(EVERY_TYPE), RECORDS))

    def with_rule(expr):
        return loading(steps=[{"check": {"rules": [{"rule": "sql", "expr": expr, "code": "wrong"}]}}])

    alluvium.run(with_rule("id = 0"))
    (kept,) = disk.dicts(QUARANTINE)
    summary(alluvium("replay", alluvium.save(with_rule("id >= 0")), "--json"))

    assert json.loads(kept["record"])["enum"] == "HEARTS"
    assert_holds_every_type(disk)


@pytest.mark.parametrize(
    "outage",
    [(500, {"error_code": 50001, "message": "Error in the backend data store"}), (429, {}), (502, "<html>")],
    ids=["error", "too many requests", "a proxy's page"],
)
def test_a_registry_that_is_down_holds_messages_back(alluvium, broker, topic, registry, loading, disk, outage):
    broker.produce_raw(topic, numbered(registry, [0]))

    with running(alluvium, loading(trigger="asap")) as run:
        run.wait_for(lambda: loaded_ids(disk), "the first row")
        registry.outage = outage
        broker.produce_raw(topic, numbered(registry, [1]))
        complaint = run.wait_for(run.complaints, "a complaint")[0]
        registry.outage = None
        run.wait_for(lambda: loaded_ids(disk) == [0, 1], "the second row")

    assert registry.url in complaint
    assert not [name for name in disk.names() if name.startswith(QUARANTINE) and name.endswith(".parquet")]


def test_a_registry_under_another_path_quarantines_nothing(alluvium, broker, topic, registry, loading, disk):
    registry.prefix = "/apis/ccompat/v7"
    broker.produce_raw(topic, numbered(registry, [0]))

    with running(alluvium, loading()) as run:
        assert registry.url in run.wait_for(run.complaints, "a complaint")[0]
    totals = alluvium.run(loading({"registry": f"{registry.url}{registry.prefix}/"}))

    assert (totals["rows_read"], loaded_ids(disk)) == (1, [0])


def credentials(registry, place, password):
    user = registry.login[0]
    if place == "url":
        return {"registry": registry.url.replace("//", f"//{user}:{quote(password, safe='')}@")}
    return {"username": user, "password": password}


@pytest.mark.parametrize("place", ["options", "url"])
def test_the_registrys_password_is_used_and_never_shown(alluvium, broker, topic, registry, loading, disk, place):
    secret = secrets.token_hex(12)
    registry.login = ("reader", f"{secret}/+:@")
    broker.produce_raw(topic, [*numbered(registry, [0]), b"\0\0\0\0\x07\x02"])
    definition = loading(credentials(registry, place, registry.login[1]))

    refused = alluvium.attempt(loading(credentials(registry, place, secret)))
    checked = alluvium("check", alluvium.save(definition))
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{disk.root},{broker.address},{registry.url}"
    with alluvium.serve() as daemon:
        daemon.create(definition)
        status = daemon.final_status("test")
        answers = [daemon.get(route).text for route in ["/v1/streams", "/v1/streams/test", "/metrics"]]

    assert (refused.returncode, status["state"], loaded_ids(disk)) == (1, "finished", [0]), refused.stderr
    assert "password" in refused.stderr
    shown = [refused.stdout, refused.stderr, checked.stdout, checked.stderr, daemon.log.read_text(), *answers]
    assert not [text for text in [*shown, str(disk.dicts(QUARANTINE))] if secret in text]
    assert not [name for name in disk.names() if secret.encode() in disk.read(name)]


def test_the_registry_may_move_and_its_password_change(alluvium, broker, topic, registry, loading, disk):
    broker.produce_raw(topic, numbered(registry, [0]))
    alluvium.run(loading())
    broker.produce_raw(topic, numbered(registry, [1]))

    with serving(SchemaRegistry()) as moved:
        moved.entries, moved.login = registry.entries, ("reader", "new")
        alluvium.run(loading({"registry": moved.url} | credentials(moved, "options", "new")))

    assert loaded_ids(disk) == [0, 1]


def test_the_daemon_asks_only_an_allowed_registry(alluvium, broker, topic, registry, loading, disk):
    broker.produce_raw(topic, numbered(registry, [0]))
    alluvium.variables["ALLUVIUM_ALLOWED_LOCATIONS"] = f"{disk.root},{broker.address}"

    with alluvium.serve() as daemon:
        refusals = [daemon.put(loading()), http.post(f"{daemon.url}/v1/check", json=loading(), timeout=PATIENCE)]

    assert [(refusal.ok, "allowed_locations" in refusal.text) for refusal in refusals] == [(False, True)] * 2
    assert registry.requests == []


def test_a_topic_of_avro_needs_a_registry(alluvium, loading):
    result = alluvium.attempt(loading() | {"format": {"avro": {}}})

    assert result.returncode == 2, result.stderr
    assert "registry" in result.stderr


def test_json_behind_the_framing_just_loads(alluvium, broker, topic, disk):
    # The id's bytes may look like a line break or like JSON, or be no UTF-8.
    frames = [b"", b"\0\0\0\0\1", b"\0\0\0\n{", b"\0\0\0\xff\xff"]
    broker.produce_raw(topic, [frame + json.dumps({"id": number}).encode() for number, frame in enumerate(frames)])

    alluvium.run(broker.stream(topic, disk.url("table")))

    assert disk.rows() == Counter([(0,), (1,), (2,), (3,)])


def test_avro_that_was_taken_for_json_replays_byte_for_byte(alluvium, broker, topic, registry, loading, disk):
    # The first is not UTF-8, and the second is.
    messages = [*numbered(registry, [-(2**40)]), b"\0\0\0\0\1\2"]
    registry.entries[1] = {"schema": json.dumps(NUMBERED)}
    broker.produce_raw(topic, messages)
    alluvium.run(loading(schema="id long") | {"format": {"json": {}}})
    assert any("avro" in row["detail"] for row in disk.dicts(QUARANTINE))

    summary(alluvium("replay", alluvium.save(loading(schema="id long")), "--json"))

    assert (loaded_ids(disk), disk.dicts(QUARANTINE)) == ([-(2**40), 1], [])
