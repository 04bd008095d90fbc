"""Spark's own CSV test files, read by real Spark and by us under the same options."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

import pytest

from product import stream

# Spark's defaults, spelled out where ours differ. Most of the files have a header.
SPARK_DEFAULTS = {
    "sep": ",",
    "header": True,
    "escape": "\\",
    "multiLine": False,
    "enforceSchema": True,
    "mode": "PERMISSIVE",
    "inferSchema": False,
}
BARE = {"header": False}
INFER = {"inferSchema": True}
HUGE = "92233720368547758070"

# The file, and after a colon a label where a file is read in several ways. `schema` is the declared schema.
CASES = {
    "bool.csv": INFER,
    "cars-alternative.csv": {"sep": "|", "quote": "'"},
    "cars-blank-column-name.csv": {},
    "cars-crlf.csv": {"multiLine": True},
    "cars-empty-value.csv": {},
    "cars-malformed.csv": {"comment": "~"},
    "cars-multichar-delim-crazy.csv": {"sep": "_/-\\_", "quote": "'"},
    "cars-multichar-delim.csv": {"sep": ", ", "quote": "'"},
    "cars-null.csv": {"nullValue": "null"},
    "cars-unbalanced-quotes.csv": {},
    "cars.csv": {},
    "cars.csv:inferred": INFER,
    "cars.csv:dropped": {"mode": "DROPMALFORMED"},
    "cars.csv:no header": BARE,
    "cars.tsv": {"sep": "\t"},
    "cars.tsv:declared": {
        "sep": "\t",
        "schema": "year int, make string, model string, price decimal(10,2), comment string, blank string",
    },
    "cars_iso-8859-1.csv": {"sep": "þ", "encoding": "iso-8859-1"},
    "comments.csv": {**BARE, **INFER, "comment": "~"},
    "date-infer-schema.csv": INFER,
    "dates.csv": {**INFER, "timestampFormat": "dd/MM/yyyy HH:mm"},
    "decimal.csv": {**INFER, "comment": "~"},
    "decimal.csv:declared": {"comment": "~", "schema": "decimal decimal(20,0), long long, double double"},
    "disable_comments.csv": BARE,
    "empty.csv": {"schema": "column string"},
    "escape.csv": {"escape": "|"},
    "long-cols.csv": {},
    "malformedRow.csv": INFER,
    "malformedRow.csv:dropped": {"mode": "DROPMALFORMED"},
    "more-columns.csv": {**BARE, "schema": "a int, b double, c string"},
    "null-numbers.csv": INFER,
    "null_null_numbers.csv": {**INFER, "nullValue": "null"},
    "null_slashn_numbers.csv": {**INFER, "nullValue": "\\N"},
    "numbers.csv": {
        "schema": "int int, long long, float float, double double",
        "nullValue": "--",
        "nanValue": "NAN",
        "positiveInf": "INF",
        "negativeInf": "-INF",
    },
    "simple_sparse.csv": INFER,
    "unescaped-quotes.csv": BARE,
    "value-malformed.csv": {**BARE, "schema": "a int, b date"},
}


@dataclass
class Difference:
    only_spark: list = field(default_factory=list)
    only_ours: list = field(default_factory=list)
    our_types: dict = field(default_factory=dict)
    quarantined: int = 0


# Besides these, we infer `long` wherever Spark infers `integer`.
DIFFERENCES = {
    # A quote after a space still opens a quoted value.
    "cars-alternative.csv": Difference(
        only_spark=[("2012", "Tesla", "S", " 'No comment'", None)],
        only_ours=[("2012", "Tesla", "S", "No comment", None)],
    ),
    # A record whose quotes do not pair up is quarantined, even in permissive mode.
    "cars-unbalanced-quotes.csv": Difference(
        only_spark=[("2012,Tesla,S,No comment", None, None, None, None), ('"2015,"Chevy"', "Volt", None, None, None)],
        quarantined=2,
    ),
    # Inference keeps a column as text when `long` and `double` would both lose digits.
    "decimal.csv": Difference(
        only_spark=[(Decimal(1), 1, 0.1), (Decimal(1), 2**63 - 1, 1.0), (Decimal(HUGE), 1, float(HUGE))],
        only_ours=[("1", 1, "0.1"), ("1", 2**63 - 1, "1.0"), (HUGE, 1, HUGE)],
        our_types={"decimal": "string", "double": "string"},
    ),
}


def comparable(rows):
    """NaN is not equal to itself."""
    return Counter(tuple("NaN" if cell != cell else cell for cell in row) for row in rows)


def test_every_file_has_a_case(shared):
    assert {case.partition(":")[0] for case in CASES} == {path.name for path in (shared / "data/spark/csv").iterdir()}


@pytest.mark.parametrize("case", CASES)
def test_we_read_what_spark_reads_but_for_the_listed_differences(alluvium, disk, shared, spark, case):
    path = shared / "data/spark/csv" / case.partition(":")[0]
    options = SPARK_DEFAULTS | CASES[case]
    schema = options.pop("schema", None)
    # Spark takes a backslash in `sep` as the start of an escape.
    frame = spark.read.options(**options | {"sep": options["sep"].replace("\\", "\\\\")}).csv(str(path), schema)
    theirs = comparable(row.values() for row in frame.toArrow().to_pylist())
    their_types = {column.name: column.dataType.jsonValue() for column in frame.schema}
    if not schema:
        their_types = {name: kind.replace("integer", "long") for name, kind in their_types.items()}
    disk.copy([path])

    totals = alluvium.run(stream(disk.url("in"), disk.url("table"), schema=schema, format={"csv": options}))

    ours, known = comparable(disk.rows().elements()), DIFFERENCES.get(case, Difference())
    assert (theirs - ours, ours - theirs) == (Counter(known.only_spark), Counter(known.only_ours))
    assert list(disk.types().items()) == list((their_types | known.our_types).items())
    assert totals["rows_quarantined"] == known.quarantined
