"""Reads the corpus in spark_expressions.txt, and holds the table that its expressions are evaluated over."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from math import inf, nan
from pathlib import Path

import pyarrow as pa

REFUSED, ALWAYS_FAILS, APPROXIMATE, DECLINED = "refused", "always fails", "approximate", "declined"


@dataclass(frozen=True)
class Expression:
    sql: str
    mark: str = ""


def read_topics():
    topics = {}
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            expressions = topics[heading[1]] = []
        elif line and not line.startswith("--"):
            sql, _, mark = line.partition("  -- ")
            assert mark in ("", REFUSED, ALWAYS_FAILS, APPROXIMATE, DECLINED), line
            expressions.append(Expression(sql, mark))
    return topics


def decimals(*texts):
    return [text and Decimal(text) for text in texts]


def times(*texts, zone=None):
    return [text and datetime.fromisoformat(text).replace(tzinfo=zone) for text in texts]


def dates(*texts):
    return [time and time.date() for time in times(*texts)]


WIDEST = "9" * 28 + "." + "9" * 10

# Each column has its type in Spark, its type in Arrow, and twelve values. The rows begin with ordinary values, nulls,
# zeros, negative values, the greatest values and the least values.
# fmt: off
COLUMNS = {
    "id": ("int", pa.int32(), list(range(1, 13))),
    "ti": ("tinyint", pa.int8(), [7, None, 0, -7, 127, -128, 1, -1, 2, 100, None, 15]),
    "si": ("smallint", pa.int16(), [300, None, 0, -300, 32767, -32768, 1, -1, 25, None, 128, 255]),
    "i": ("int", pa.int32(), [7, None, 0, -7, 2**31 - 1, -(2**31), 1, -1, 25, 16777217, 1250, None]),
    "l": ("bigint", pa.int64(), [
        1700000000, None, 0, -15, 2**63 - 1, -(2**63), 1, -1, 2**53 + 1, 2**31, None, 86399,
    ]),
    # This column is small enough to be a position, a length or a count.
    "n": ("int", pa.int32(), [2, None, 0, -2, 1, -1, 3, 5, -3, 20, 4, 2]),
    "f": ("float", pa.float32(), [
        1.5, None, 0.0, -2.5, 3.4028234663852886e38, -3.4028234663852886e38, nan, inf, -inf, -0.0, 0.1, 16777216.0,
    ]),
    "x": ("double", pa.float64(), [
        2.5, None, 0.0, -3.5, 1.7976931348623157e308, -1.7976931348623157e308, nan, inf, -inf, -0.0, 0.1, 12345678.905,
    ]),
    # This column is finite, and has values that lie on or near a tie when they are rounded.
    "y": ("double", pa.float64(), [0.5, None, 0.0, -0.5, 1.0, -1.0, 2.675, 1.005, 1e-5, 1234.5, -0.125, 100.0]),
    "p": ("decimal(8,2)", pa.decimal128(8, 2), decimals(
        "1.40", None, "0", "-2.50", "999999.99", "-999999.99", "0.01", "-0.05", "2.5", "125", "1234.55", "3.5",
    )),
    "big": ("decimal(38,10)", pa.decimal128(38, 10), decimals(
        "3.1415926536", None, "0", "-0.5", WIDEST, "-" + WIDEST, "0.0000000001", "1", "12345678901234567890.123456789",
        "-7", None, "0.0000005",
    )),
    "b": ("boolean", pa.bool_(), [True, None, False, False, True, False, True, None, True, False, True, False]),
    "s": ("string", pa.string(), [
        "Spark SQL", None, "", "  padded  ", "Stra\u00dfe \u00e9t\u00e9", "a\U0001f600b\U0001f44d\U0001f3fd",
        "\u65e5\u672c\u8a9e \u0661\u0662", "banana", "100%_a.b\\c", "\tone\ntwo 22\n", "o'neil mcDONALD-smith",
        "\u0130stanbul \u039f\u0394\u039f\u03a3\u00a0",
    ]),
    "csv": ("string", pa.string(), [
        "a,b,c", None, "", ",", "a", "a,,b,,", ",a", "k:1,j:2", "\u00e9,\U0001f600", "a, b ,c", "1,22,333", None,
    ]),
    "num": ("string", pa.string(), [
        "7", None, "", "-7", "2147483648", " 12 ", "NaN", "1.5", "1e3", "+007", "abc", "-Infinity",
    ]),
    "dt": ("string", pa.string(), [
        "2024-03-15", None, "", "1969-12-31 23:59:59.5", "2024-02-29T12:34:56.789123Z", "2023-02-29", "2024-1-5",
        " 2024-03-10 02:30:00 ", "2024-06-01 12:00:00+05:30", "2024", "15/03/2024", "2024-03-15 10:20:30",
    ]),
    "js": ("string", pa.string(), [
        '{"a": 1, "b": "x", "c": {"d": [1, 2, 3]}}', None, "", "[1, 2, null]", '{"a": 2147483648, "b": 1.50}',
        '{"a": null, "b": null}', "{}", '{"a": 1, "b"', '[{"a": 1}, {"a": 2, "b": "y"}]',
        r'{"b": "\u00e9\n\"q\"", "A": 3, "k y": true}', '{"a": "7", "b": {"z": [1e2, "s"]}}', "null",
    ]),
    "d": ("date", pa.date32(), dates(
        "2024-03-15", None, "1970-01-01", "1969-12-31", "9999-12-31", "0001-01-01", "2024-02-29", "2023-01-31",
        "2021-01-03", "2024-12-30", "1582-10-10", "1900-02-28",
    )),
    # The clocks change in New York on 2024-03-10 and 2024-11-03, and in London on 2024-03-31 and 2024-10-27.
    "ts": ("timestamp", pa.timestamp("us", "UTC"), times(
        "2024-03-15 10:20:30.123456", None, "1970-01-01", "1969-12-31 23:59:59.5", "9999-12-31 23:59:59.999999",
        "0001-01-01", "2024-02-29 12:00", "2024-03-10 07:00", "2024-03-10 02:30", "2024-11-03 01:30",
        "2024-11-03 06:30", "1900-01-31 00:00:00.001", zone=UTC,
    )),
    "ntz": ("timestamp_ntz", pa.timestamp("us"), times(
        "2024-03-15 10:20:30.123456", None, "1970-01-01", "1969-12-31 23:59:59.999999", "2099-07-01 23:59:59",
        "1900-01-01", "2024-02-29", "2024-03-31 01:30", "2024-10-27 01:30", "2024-03-10 02:30", None,
        "2023-12-31 12:00:00.1",
    )),
    "tz": ("string", pa.string(), [
        "Europe/London", None, "UTC", "-08:00", "Z", "+05:30", "Asia/Kathmandu", "America/New_York", "PST", "GMT+1",
        "Mars/Olympus", "Asia/Tokyo",
    ]),
    "raw": ("binary", pa.binary(), [
        b"Spark", None, b"", b"\x00", b"a" * 70, b" a ", "\u00e9\U0001f600".encode(), b"12", b"abc", b"abcd", None,
        b"\x7f\x01",
    ]),
    "a": ("array<int>", pa.list_(pa.int32()), [
        [1, 2, 3], None, [], [-2, -7], [2**31 - 1, 1], [-(2**31)], [None], [3, None, 1, 3, None], [2, 2, 2], [0, 7],
        [5, 4, 3, 2, 1], [None, 2],
    ]),
    "tags": ("array<string>", pa.list_(pa.string()), [
        ["a", "b"], None, [], [""], ["b", "B", "a", "\u00e9", "z"], [None], ["a", None, "a"], ["banana"],
        ["\U0001f600", "\uff5e"], ["1", "2"], ["x,y", " "], None,
    ]),
    "st": ("struct<a: int, b: string>", pa.struct({"a": pa.int32(), "b": pa.string()}), [
        (1, "x"), None, (0, ""), (-1, "y"), (2**31 - 1, "z"), (None, None), (1, None), (None, "x"), (2, "\u00e9"),
        (1, "x"), (3, 'q"'), None,
    ]),
    "m": ("map<string, int>", pa.map_(pa.string(), pa.int32()), [
        {"k": 1, "j": 2}, None, {}, {"k": -1}, {"K": 5}, {"k": None}, {"": 0}, {"banana": 3, "a": 1}, {"\u00e9": 1},
        {"z": 1, "k": 0, "a": None}, {"1": 1}, None,
    ]),
    "unit price": ("int", pa.int32(), [10, None, 0, -10, 5, 4, 3, 2, 1, 99, 100, 12]),
}
# fmt: on

SCHEMA = ", ".join(f"`{name}` {in_spark}" for name, (in_spark, _, _) in COLUMNS.items())
INPUT = pa.table({name: pa.array(values, in_arrow) for name, (_, in_arrow, values) in COLUMNS.items()})
TOPICS = read_topics()
