"""A row that Spark would not let into a table is quarantined, with the name of what it broke."""

import pytest

import spark_tables
from spark_tables import UPSERT, assert_refused, assert_verifies, define, deliver, query

table = spark_tables.table


def details_by_line(alluvium, definition):
    found = query(alluvium, definition, "select line, detail from quarantine")
    details = {row["line"]: row["detail"] for row in found}
    assert len(details) == len(found), found
    return details


def test_a_row_that_breaks_a_constraint_is_quarantined_under_its_name(alluvium, disk, table):
    table.create(
        "id long, amount int, point struct<latitude: int not null, label: varchar(2)>, postcode varchar(3), "
        "twice long generated always as (id * 2)",
        properties={"delta.constraints.is_paid": "amount > 0", "delta.constraints.in_range": "point.latitude <= 90"},
    )
    schema = "id long, amount int, point struct<latitude: int, label: string>, postcode string, twice long"
    good = {"id": 1, "amount": 5, "point": {"latitude": 60, "label": "ab"}, "postcode": "abc", "twice": 2}
    # A length counts characters and not bytes, and a null equals the null that an expression gives.
    passing = [good, good | {"postcode": "åß😀"}, good | {"id": None, "postcode": None, "twice": None}]
    breaking = [
        ("is_paid", {"amount": 0}),
        ("is_paid", {"amount": None}),
        ("in_range", {"point": {"latitude": 91, "label": None}}),
        ("point", {"point": {"latitude": 60, "label": "abc"}}),
        ("postcode", {"postcode": "abcd"}),
        ("twice", {"twice": 3}),
        ("twice", {"twice": None}),
    ]
    rows = [good | change for _, change in breaking] + passing
    deliver(disk, ", ".join(good), *(row.values() for row in rows))
    definition = define(disk, schema)

    totals = alluvium.run(definition)

    assert (totals["rows_written"], totals["rows_quarantined"]) == (len(passing), len(breaking))
    details = details_by_line(alluvium, definition)
    for line, (name, _) in enumerate(breaking, start=1):
        assert name in details[line]
    assert table.rows("coalesce(postcode, ''), id, twice") == [("", None, None), ("abc", 1, 2), ("åß😀", 1, 2)]
    assert_verifies(alluvium, definition)


def test_a_null_in_a_not_null_field_of_a_struct_is_quarantined(alluvium, disk, table):
    """Spark also refuses a row in which the whole struct is null, although the struct itself is nullable."""
    table.create("id long, point struct<latitude: int not null, label: string>")
    definition = define(disk, "id long, point struct<latitude: int, label: string>")
    deliver(disk, "id, point", (1, {"latitude": None, "label": "a"}), (2, None), (3, {"latitude": 60}))

    alluvium.run(definition)

    details = details_by_line(alluvium, definition)
    assert {line: "latitude" in detail for line, detail in details.items()} == {1: True, 2: True}
    assert table.rows() == [(3, {"latitude": 60, "label": None})]
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize("dialect", [None, "datafusion", "spark"])
def test_a_constraint_is_spark_sql_whatever_the_dialect(alluvium, disk, table, dialect):
    """DataFusion divides 7 by 2 into 3, skips a null in `concat`, and takes "void" for a column."""
    constraints = {"halves": "amount / 2 > 3", "joins": "concat(kind, note) is not null", "quotes": 'kind <> "void"'}
    table.create(
        "id long, amount int, kind string, note string",
        "insert into $table values (0, 7, 'a', 'b')",
        properties={f"delta.constraints.{name}": sql for name, sql in constraints.items()},
    )
    definition = define(disk, "id long, amount int, kind string, note string")
    definition |= {"dialect": dialect} if dialect else {}
    rows = [(1, 6, "a", "b"), (2, 8, "a", None), (3, 8, "void", "b"), (4, 7, "a", "b")]
    deliver(disk, "id, amount, kind, note", *rows)

    alluvium.run(definition)

    details = details_by_line(alluvium, definition)
    for line, name in enumerate(constraints, start=1):
        assert name in details[line]
    assert sorted(disk.rows(columns=["id"]).elements()) == [(0,), (4,)]


def test_a_key_whose_new_row_breaks_a_constraint_keeps_its_old_row(alluvium, disk, table):
    table.create(
        "id long, version int, amount int",
        "insert into $table values (1, 1, 10), (2, 1, 20)",
        properties={"delta.constraints.is_paid": "amount > 0"},
    )
    definition = define(disk, "id long, version int, amount int", **UPSERT)
    deliver(disk, "id, version, amount", (1, 2, -1), (2, 2, 21), (3, 1, 30), (4, 1, -4))
    deliver(disk, "id, version, amount", (3, 2, None))

    alluvium.run(definition)

    assert table.rows() == [(1, 1, 10), (2, 2, 21), (3, 1, 30)]
    details = query(alluvium, definition, "select detail from quarantine")
    assert ["is_paid" in row["detail"] for row in details] == [True] * 3
    assert_verifies(alluvium, definition)


@pytest.mark.parametrize(
    ("columns", "properties"),
    [
        ("id long, url string", {"delta.constraints.has_host": "parse_url(url, 'HOST') is not null"}),
        ("id long, url string, host string generated always as (parse_url(url, 'HOST'))", {}),
    ],
    ids=["constraint", "generated"],
)
def test_an_expression_with_a_function_that_we_lack_is_refused_by_name(alluvium, disk, table, columns, properties):
    table.create(columns, properties=properties)
    deliver(disk, "id, url", (1, "https://example.com/"))

    assert_refused(alluvium, disk, define(disk, "id long, url string"), "parse_url")
