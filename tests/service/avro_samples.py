"""A value of each of Avro's types, and what a Delta table must hold for it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

MICRO = datetime(2024, 2, 29, 23, 59, 58, 123456, tzinfo=UTC)
MILLI = MICRO.replace(microsecond=123000)
BEFORE_1970 = datetime(1931, 5, 6, 7, 8, 9, 250000, tzinfo=UTC)
WIDE_DECIMAL = Decimal("-" + "9" * 28 + "." + "9" * 10)
AN_ID = UUID("123e4567-e89b-12d3-a456-426614174000")


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, **details):
    return {"type": kind, "logicalType": name, **details}


def array(items):
    return {"type": "array", "items": items}


def fixed(name, size):
    return {"type": "fixed", "name": name, "size": size}


@dataclass
class Sample:
    avro: object
    delta: str
    written: list
    # This is given where the table's values differ from those that fastavro takes.
    loaded: list | None = None


POINT = {"x": 1, "tags": ["a"]}
SAMPLES = {
    "boolean": Sample("boolean", "boolean", [True, False]),
    "int": Sample("int", "integer", [-(2**31), 2**31 - 1]),
    "long": Sample("long", "long", [-(2**63), 2**63 - 1]),
    "float": Sample("float", "float", [1.5, float("inf")]),
    "double": Sample("double", "double", [0.1, -1e308]),
    "string": Sample("string", "string", ["", " é\n😀 "]),
    "text_like_a_date": Sample("string", "string", ["2024-02-29", "2024-03-01"]),
    "java_string": Sample({"type": "string", "avro.java.string": "String"}, "string", ["a", "b"]),
    "bytes": Sample("bytes", "binary", [b"", b"\x00\xff"]),
    "fixed": Sample(fixed("Pair", 2), "binary", [b"ab", b"\x00\xff"]),
    "enum": Sample({"type": "enum", "name": "Suit", "symbols": ["HEARTS", "CLUBS"]}, "string", ["CLUBS", "HEARTS"]),
    "decimal": Sample(
        logical("bytes", "decimal", precision=5, scale=2), "decimal(5,2)", [Decimal("-999.99"), Decimal("0.01")]
    ),
    "fixed_decimal": Sample(
        fixed("Wide", 16) | logical("fixed", "decimal", precision=38, scale=10),
        "decimal(38,10)",
        [WIDE_DECIMAL, Decimal("1e-10")],
    ),
    "uuid": Sample(logical("string", "uuid"), "string", [AN_ID, UUID(int=0)], [str(AN_ID), str(UUID(int=0))]),
    "date": Sample(logical("int", "date"), "date", [date(1900, 1, 1), date(9999, 12, 31)]),
    "time_millis": Sample(
        logical("int", "time-millis"), "string", [time(8, 30), time(0, 0, 1, 5000)], ["08:30:00", "00:00:01.005"]
    ),
    "time_micros": Sample(
        logical("long", "time-micros"), "string", [time(8, 30), time(0, 0, 1, 5)], ["08:30:00", "00:00:01.000005"]
    ),
    "millis": Sample(logical("long", "timestamp-millis"), "timestamp", [MILLI, BEFORE_1970]),
    "micros": Sample(logical("long", "timestamp-micros"), "timestamp", [MICRO, BEFORE_1970]),
    "nanos": Sample(
        logical("long", "timestamp-nanos"),
        "timestamp",
        [1709251198_123456_789, 0],
        [MICRO, datetime(1970, 1, 1, tzinfo=UTC)],
    ),
    # A time with no zone is taken as UTC, as it is in Parquet.
    "local_millis": Sample(logical("long", "local-timestamp-millis"), "timestamp", [MILLI, BEFORE_1970]),
    "local_micros": Sample(logical("long", "local-timestamp-micros"), "timestamp", [MICRO, BEFORE_1970]),
    "unknown_logical_type": Sample(logical("long", "furlongs"), "long", [1, 2]),
    "debezium_date": Sample({"type": "int", "connect.name": "io.debezium.time.Date"}, "integer", [19782, 0]),
    "null_first": Sample(["null", "string"], "string", [None, "a"]),
    "null_last": Sample([logical("long", "timestamp-micros"), "null"], "timestamp", [MICRO, None]),
    "union_of_one": Sample(["long"], "long", [1, 2]),
    "int_or_long": Sample(["int", "long"], "long", [1, 2**40]),
    "float_or_double": Sample(["null", "float", "double"], "double", [("float", 1.5), ("double", 0.1)], [1.5, 0.1]),
    "union": Sample(
        ["null", "long", "string"],
        "struct",
        [7, "a"],
        [{"member0": 7, "member1": None}, {"member0": None, "member1": "a"}],
    ),
    "record": Sample(
        record("Point", x=["null", "int"], tags=["null", array("string")]), "struct", [POINT, dict.fromkeys(POINT)]
    ),
    "named_again": Sample(["null", "Point"], "struct", [None, POINT]),
    "union_of_records": Sample(
        ["null", "Point", record("Label", text="string")],
        "struct",
        [("Label", {"text": "a"}), None],
        [{"member0": None, "member1": {"text": "a"}}, None],
    ),
    "array": Sample(array(["null", "long"]), "array", [[], [1, None]]),
    "array_of_records": Sample(array(array("Point")), "array", [[[POINT], []], []]),
    "array_of_enums": Sample(array("Suit"), "array", [["CLUBS", "CLUBS"], []]),
    "array_of_unions": Sample(
        array(["boolean", "Suit"]),
        "array",
        [[True, "CLUBS"], []],
        [[{"member0": True, "member1": None}, {"member0": None, "member1": "CLUBS"}], []],
    ),
    "map": Sample(
        {"type": "map", "values": ["null", "Point"]},
        "map",
        [{}, {"a": POINT, "b": None}],
        [[], [("a", POINT), ("b", None)]],
    ),
    "nested_logical_types": Sample(
        record("Stamp", at=array(logical("long", "timestamp-millis")), by=logical("string", "uuid")),
        "struct",
        [{"at": [MILLI], "by": AN_ID}, {"at": [], "by": AN_ID}],
        [{"at": [MILLI], "by": str(AN_ID)}, {"at": [], "by": str(AN_ID)}],
    ),
}
EVERY_TYPE = record("Everything", id="long", **{name: sample.avro for name, sample in SAMPLES.items()})
RECORDS = [{"id": row} | {name: sample.written[row] for name, sample in SAMPLES.items()} for row in range(2)]


def assert_holds_every_type(store):
    rows, types = sorted(store.dicts(), key=lambda row: row["id"]), store.types()
    found = {name: (types[name], [row[name] for row in rows]) for name in SAMPLES}
    assert found == {name: (sample.delta, sample.loaded or sample.written) for name, sample in SAMPLES.items()}
