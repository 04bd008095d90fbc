"""Under `dialect: spark` an expression gives what real Spark gives, and without it the differences are pointed out."""

import json
import math
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.logger import PySparkLogger
from pyspark.sql import Column
from pyspark.sql.types import StructType

from product import stream, summary
from spark_expressions import ALWAYS_FAILS, APPROXIMATE, DECLINED, INPUT, REFUSED, SCHEMA, TOPICS, Expression

IDS = INPUT["id"].to_pylist()
INTERNALS = ["ParserError", "parser error", "Expected:", "Ident {", "Span(", "Utf8", "Int64", "Line: 1", "panicked"]


@dataclass(frozen=True)
class Failure:
    """What a row has in place of a value if the expression failed on it."""

    detail: str = ""

    def __repr__(self):
        return f"error({self.detail})" if self.detail else "error"


@dataclass
class Values:
    type: str
    rows: list

    def has_failures(self):
        return any(isinstance(value, Failure) for value in self.rows)

    def always_fails(self):
        return self.has_failures() and all(value is None or isinstance(value, Failure) for value in self.rows)


@dataclass
class Refusal:
    message: str


@dataclass
class Crash:
    message: str


@dataclass(frozen=True)
class Time:
    """A date or a timestamp as a count since 1970, since Python's own types end at the years 1 and 9999."""

    count: int
    type: pa.DataType

    def __repr__(self):
        return pa.scalar(self.count, self.type).cast(pa.string()).as_py()


def plain(scalar):
    if not scalar.is_valid:
        return None
    if pa.types.is_date(scalar.type):
        return Time(scalar.value, pa.date32())
    if pa.types.is_timestamp(scalar.type):
        return Time(scalar.value, pa.timestamp(scalar.type.unit))
    if pa.types.is_struct(scalar.type):
        return [plain(field) for field in scalar.values()]
    if pa.types.is_nested(scalar.type):
        return [plain(element) for element in scalar.values]
    return scalar.as_py()


def same(sparks, ours, ulps):
    if type(sparks) is not type(ours):
        return False
    if isinstance(sparks, list):
        return len(sparks) == len(ours) and all(same(*pair, ulps) for pair in zip(sparks, ours, strict=True))
    if isinstance(sparks, float):
        # The text of a float tells the two zeros apart, and is the same for every NaN.
        is_near = math.isfinite(sparks) and 0 < abs(sparks - ours) <= ulps * math.ulp(sparks)
        return repr(sparks) == repr(ours) or is_near
    return isinstance(sparks, Failure) or sparks == ours


def one_line(text):
    return " ".join(text.split())[:200]


class SparkEvaluator:
    def __init__(self, session, source):
        self.parser = session._jsparkSession.sessionState().sqlParser()
        self.try_eval = session._jvm.org.apache.spark.sql.catalyst.expressions.TryEval
        self.to_column = session._jvm.org.apache.spark.sql.classic.ExpressionUtils.column
        # Spark would otherwise evaluate a shared part of an expression outside of the guard below.
        session.conf.set("spark.sql.alwaysInlineCommonExpr", "true")
        session.conf.set("spark.sql.subexpressionElimination.enabled", "false")
        # Java's older date classes would move the days that October 1582 lacks.
        session.conf.set("spark.sql.datetime.java8API.enabled", "true")
        # Over rows that the driver holds, Spark evaluates expressions as they are written, and compiles nothing.
        from_file = session.read.parquet(str(source))
        local = session._jsparkSession.createDataFrame(from_file._jdf.collectAsList(), from_file._jdf.schema())
        self.input = type(from_file)(local, session)

    def refusal(self, sql):
        try:
            self.input.selectExpr(f"({sql})")
        except CapturedException as error:
            return Refusal(one_line(str(error)))
        return None

    def guarded(self, sql):
        """An array that holds the value, or null where the expression fails. `TryEval` is what `try_add` is made of."""
        # After the bare keyword `array`, Spark would read `>>` as the end of a type.
        parsed = self.parser.parseExpression(f"`array`(({sql}))")
        return Column(self.to_column(self.try_eval(parsed)))

    def values(self, expressions, parts):
        """Runs one query, which evaluates the expressions afresh on each part of the input."""
        if not expressions:
            return {}
        results = [
            part.select([self.guarded(each.sql).alias(f"v{index}") for index, each in enumerate(expressions)])
            for part in parts
        ]
        result = reduce(lambda first, second: first.union(second), results)
        return {
            each: Values(
                # A table cannot hold the type of a bare null, so Alluvium stores it as text.
                field.dataType.elementType.simpleString().replace("void", "string"),
                [plain(cell[0]) if cell.is_valid else Failure() for cell in column],
            )
            for each, field, column in zip(expressions, result.schema, result.toArrow().columns, strict=True)
        }

    def evaluate(self, expressions):
        refusals = {
            each: refusal for each in expressions if each.mark == REFUSED and (refusal := self.refusal(each.sql))
        }
        rest = [each for each in expressions if each not in refusals]
        # When Spark fails to build a map, the entries so far stay behind and spoil the next row's map.
        maps = [each for each in rest if re.match(r"(map|map_from_arrays|str_to_map)\(", each.sql)]
        single_rows = (self.input.where(f"id = {number}") for number in IDS)
        others = [each for each in rest if each not in maps]
        outcomes = refusals | self.values(maps, single_rows) | self.values(others, [self.input])
        return {each: outcomes[each] for each in expressions}


def stored_rows(table):
    """The rows of a Delta table, as Arrow scalars by column name."""
    parts = [pq.read_table(uri) for uri in table.file_uris()]
    return [{name: part[name][row] for name in part.column_names} for part in parts for row in range(len(part))]


class AlluviumEvaluator:
    def __init__(self, alluvium, source, **settings):
        self.alluvium, self.source, self.settings = alluvium, source, settings

    def run(self, expressions):
        """Derives all expressions in one stream, and gives an outcome for each."""
        folder = Path(tempfile.mkdtemp(dir=self.alluvium.folder))
        derived = {f"v{index}": each.sql for index, each in enumerate(expressions)}
        definition = stream(
            self.source,
            folder / "table",
            format={"parquet": {}},
            schema=SCHEMA,
            steps=[{"derive": derived}, {"select": ["id", *derived]}],
            quarantine=str(folder / "quarantine"),
            **self.settings,
        )
        result = replace(self.alluvium, folder=folder).attempt(definition)
        if result.returncode == 2:
            return [Refusal(result.stderr)] * len(derived)
        if result.returncode != 0 or "panicked" in result.stderr:
            return [Crash(f"status {result.returncode}: {result.stderr}")] * len(derived)

        totals, rows, types = summary(result), {}, {}
        if totals["rows_quarantined"]:
            for row in stored_rows(DeltaTable(folder / "quarantine")):
                rows[row["line"].as_py()] = dict.fromkeys(derived, Failure(one_line(row["detail"].as_py())))
        if totals["rows_written"]:
            table = DeltaTable(folder / "table")
            schema = StructType.fromJson(json.loads(table.schema().to_json()))
            types = {field.name: field.dataType.simpleString() for field in schema}
            for row in stored_rows(table):
                rows[row["id"].as_py()] = {name: plain(row[name]) for name in derived}
        assert sorted(rows) == IDS, derived
        return [Values(types.get(name), [rows[number][name] for number in IDS]) for name in derived]

    def run_apart(self, expressions):
        """Halves a group until no expression's refusal or failed row can hide the values of another."""
        outcomes = self.run(expressions)
        if len(expressions) == 1 or (isinstance(outcomes[0], Values) and not outcomes[0].has_failures()):
            return dict(zip(expressions, outcomes, strict=True))
        middle = len(expressions) // 2
        return self.run_apart(expressions[:middle]) | self.run_apart(expressions[middle:])

    def evaluate(self, expected):
        """Expressions that should succeed on every row share a stream, and each of the others has its own."""
        succeeding = [each for each, it in expected.items() if isinstance(it, Values) and not it.has_failures()]
        together = [each for each in succeeding if each.mark != DECLINED]
        groups = [together, *([each] for each in expected if each not in together)]
        with ThreadPoolExecutor(2) as pool:
            return {each: it for group in pool.map(self.run_apart, filter(None, groups)) for each, it in group.items()}


def inputs(sql, row):
    words = re.findall(r"\w+", re.sub(r"'[^']*'", "", sql).lower())
    return " ".join(f"{name}={plain(INPUT[name][row])!r}" for name in INPUT.column_names if name in words)


def difference(expression, sparks, ours):
    """Says in one line how the outcomes differ, or gives None."""
    if isinstance(ours, Crash):
        return f"we crash with {one_line(ours.message)}"
    if isinstance(ours, Refusal):
        # A mistake such as `1 / 0` or a broken pattern may be reported before any row is read.
        if isinstance(sparks, Values) and not sparks.always_fails() and expression.mark != DECLINED:
            return f"Spark gives {sparks.type}, we refuse: {one_line(ours.message)}"
        leaks = any(word in ours.message for word in INTERNALS)
        return f"our refusal shows internals: {one_line(ours.message)}" if leaks else None
    if isinstance(sparks, Refusal):
        return f"we give {ours.type or 'errors'}, Spark refuses: {sparks.message}"

    found = [f"type: Spark {sparks.type}, ours {ours.type}"] if ours.type not in (sparks.type, None) else []
    ulps = 4 if expression.mark == APPROXIMATE else 0
    rows = [
        f"[{inputs(expression.sql, row)}] Spark {theirs!r}, ours {mine!r}"
        for row, (theirs, mine) in enumerate(zip(sparks.rows, ours.rows, strict=True))
        if not same(theirs, mine, ulps) and not (expression.mark == DECLINED and isinstance(mine, Failure))
    ]
    rows = list(dict.fromkeys(rows))
    found += rows[:3] + ([f"and {len(rows) - 3} more rows"] if len(rows) > 3 else [])
    return "; ".join(found) or None


def assert_same_outcomes(expected, actual):
    lines = [f"{each.sql}  =>  {how}" for each in expected if (how := difference(each, expected[each], actual[each]))]
    if lines:
        pytest.fail("\n".join([f"{len(lines)} of {len(expected)} expressions differ:", *lines]), pytrace=False)


def mark_of(outcome):
    if isinstance(outcome, Refusal):
        return REFUSED
    return ALWAYS_FAILS if outcome.always_fails() else ""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expressions")
    pq.write_table(INPUT, folder / "input.parquet")
    return folder


@pytest.fixture(scope="module")
def in_spark(spark_server, source):
    # PySpark logs a stack trace for each refusal, which would bury the report of a failed test.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PySparkLogger.getLogger("SQLQueryContextLogger"), "disabled", True)
        yield SparkEvaluator(spark_server.newSession(), source)


def test_the_input_reaches_both_engines_unchanged(alluvium, in_spark, source):
    columns = {Expression(f"`{name}`"): [plain(cell) for cell in INPUT[name]] for name in INPUT.column_names}

    expected = in_spark.evaluate(list(columns))

    assert [each.sql for each, rows in columns.items() if not same(rows, expected[each].rows, 0)] == []
    assert_same_outcomes(expected, AlluviumEvaluator(alluvium, source).evaluate(expected))


def test_plain_expressions_give_sparks_values_without_a_dialect(alluvium, in_spark, source):
    texts = ["n + n", "i + i", "l % n", "-x", "s || csv", "s is null", "cast(l as int)", "st.b", "missing"]
    expected = in_spark.evaluate([Expression(sql, REFUSED if sql == "missing" else "") for sql in texts])

    assert_same_outcomes(expected, AlluviumEvaluator(alluvium, source).evaluate(expected))


@pytest.mark.parametrize("topic", TOPICS)
def test_the_spark_dialect_gives_sparks_types_values_and_errors(alluvium, in_spark, source, topic):
    expected = in_spark.evaluate(TOPICS[topic])
    wrongly_marked = [each for each, it in expected.items() if each.mark not in (mark_of(it), APPROXIMATE, DECLINED)]
    assert wrongly_marked == []

    assert_same_outcomes(expected, AlluviumEvaluator(alluvium, source, dialect="spark").evaluate(expected))


FREE_NAMES = [
    "year(d)",
    "month(ts)",
    "dayofmonth(d)",
    "dayofweek(d)",
    "weekofyear(d)",
    "hour(ts)",
    "datediff(d, date '2024-01-01')",
    "date_add(d, 1)",
    "date_sub(d, n)",
    "add_months(d, 1)",
    "last_day(d)",
    "unix_timestamp(ts)",
    "from_utc_timestamp(ts, 'Asia/Tokyo')",
    "sha1(s)",
    "sha2(s, 256)",
    "crc32(s)",
    "xxhash64(s)",
    "regexp_extract(s, '([a-z]+)', 1)",
    "split(csv, ',')",
    "size(a)",
    "pmod(l, 7)",
    "try_divide(i, n)",
    "base64(raw)",
    "get_json_object(js, '$.a')",
]


def test_sparks_functions_whose_names_are_free_need_no_dialect(alluvium, in_spark, source):
    expected = in_spark.evaluate([Expression(sql) for sql in FREE_NAMES])

    assert_same_outcomes(expected, AlluviumEvaluator(alluvium, source).evaluate(expected))


# The remaining tests need no Spark. Their stream reads these two records.
SMALL_SCHEMA = "id int, i int, x double, s string, nothing string, d date, ts timestamp"
SMALL_FILE = """id,i,x,s,nothing,d,ts
1,7,100,banana,,2024-03-15,2024-03-15 10:20:30
2,6,100,banana,,2024-03-15,2024-03-15 10:20:30
"""


@pytest.fixture
def small(disk):
    """Makes a definition in a dialect, where None leaves the key out."""
    disk.write("in/small.csv", SMALL_FILE)

    def define(dialect, **settings):
        definition = stream(disk.url("in"), disk.url("table"), schema=SMALL_SCHEMA, **settings)
        return {"dialect": dialect, **definition} if dialect else definition

    return define


def deriving(*texts):
    return [{"derive": {f"v{index}": sql for index, sql in enumerate(texts)}}]


def check(alluvium, definition):
    return alluvium("check", alluvium.save(definition))


def assert_plain_refusal(result, named):
    assert result.returncode == 2, result.stderr
    assert named in result.stderr.lower(), result.stderr
    assert [word for word in INTERNALS if word in result.stderr] == [], result.stderr
    assert "did you mean" not in result.stderr, result.stderr


# Each expression is followed by what its refusal must name.
UNSUPPORTED_FUNCTIONS = {
    "parse_url(s, 'HOST')": "parse_url",
    "aes_encrypt(s, '0000111122223333')": "aes_encrypt",
    "explode(array(1, 2))": "explode",
    "json_tuple(s, 'a')": "json_tuple",
    "parse_json(s)": "parse_json",
    "from_csv(s, 'a int')": "from_csv",
    "xpath_string(s, 'a/b')": "xpath_string",
    "sentences(s)": "sentences",
    "conv(s, 16, 10)": "conv",
    "luhn_check(s)": "luhn_check",
    "to_number(s, '999')": "to_number",
    "reflect('java.lang.Math', 'abs', i)": "reflect",
    "input_file_name()": "input_file_name",
    "monotonically_increasing_id()": "monotonically_increasing_id",
}
UNSUPPORTED_IN_SPARK_DIALECT = {
    **UNSUPPORTED_FUNCTIONS,
    # DataFusion has functions of these names, which must not stand in for Spark's.
    "sinh(x)": "sinh",
    "cot(x)": "cot",
    "to_char(x, '999')": "to_char",
    "arrays_zip(array(1), array(2))": "arrays_zip",
    "map_entries(map('a', 1))": "map_entries",
    "upper(string(sinh(x)))": "sinh",
    "aggregate(array(1, 2), 0, (total, v) -> total + v)": "aggregate",
    "(select 1)": "subquer",
    "i in (select 1)": "subquer",
    "exists (select 1)": "subquer",
    "row_number() over (order by i)": "window",
    "sum(i) over ()": "window",
    "sum(i)": "sum",
    "s collate utf8_lcase": "collate",
    "cast(s as variant)": "variant",
    # Only DataFusion has these functions.
    "strpos(s, 'a')": "strpos",
    "arrow_typeof(s)": "arrow_typeof",
}
SYNTAX_ERRORS = ["i +", "(i + 1", "i + 1)", "upper(s", "'open", "case when i > 1 then 2", "cast(i as)", "i in ()"]
SYNTAX_ERRORS += ["i between 1", "i * * 2", "i, s", "s s s", "i; i"]
WRONG_ARGUMENTS = {
    "sqrt(ts)": "sqrt",
    "abs(d)": "abs",
    "round(d, 1)": "round",
    "year(x)": "year",
    "upper()": "upper",
    "upper(s, s)": "upper",
    "substring_index(s)": "substring_index",
    "sha2(s)": "sha2",
    "array_distinct(s)": "array_distinct",
    "ts * 2": "*",
    "d and true": "and",
    "coalesce(d, true)": "coalesce",
}


@pytest.mark.parametrize(("sql", "named"), UNSUPPORTED_IN_SPARK_DIALECT.items(), ids=UNSUPPORTED_IN_SPARK_DIALECT)
def test_what_the_spark_dialect_lacks_is_refused_by_name(alluvium, small, sql, named):
    assert_plain_refusal(check(alluvium, small("spark", steps=deriving(sql))), named)


@pytest.mark.parametrize(("sql", "named"), UNSUPPORTED_FUNCTIONS.items(), ids=UNSUPPORTED_FUNCTIONS)
def test_an_unsupported_function_of_sparks_is_refused_by_name_without_a_dialect(alluvium, small, sql, named):
    assert_plain_refusal(check(alluvium, small(None, steps=deriving(sql))), named)


@pytest.mark.parametrize("dialect", [None, "spark"])
@pytest.mark.parametrize("sql", SYNTAX_ERRORS)
def test_a_syntax_error_quotes_the_expression_and_shows_no_internals(alluvium, small, sql, dialect):
    assert_plain_refusal(check(alluvium, small(dialect, steps=deriving(sql))), sql)


@pytest.mark.parametrize("dialect", [None, "spark"])
@pytest.mark.parametrize(("sql", "named"), WRONG_ARGUMENTS.items(), ids=WRONG_ARGUMENTS)
def test_wrong_arguments_are_refused_without_internals(alluvium, small, sql, named, dialect):
    assert_plain_refusal(check(alluvium, small(dialect, steps=deriving(sql))), named)


@pytest.mark.parametrize("dialect", [None, "spark"])
@pytest.mark.parametrize(("sql", "meant"), [("uppper(s)", "upper"), ("datedif(d, d)", "datediff")])
def test_a_typo_gets_a_suggestion(alluvium, small, sql, meant, dialect):
    result = check(alluvium, small(dialect, steps=deriving(sql)))

    assert result.returncode == 2
    assert f"did you mean `{meant}`" in result.stderr


def test_an_unknown_dialect_is_refused_with_the_known_ones(alluvium, small):
    result = check(alluvium, small("hive"))

    assert result.returncode == 2
    assert all(word in result.stderr for word in ["hive", "spark", "datafusion"]), result.stderr


EPOCH = datetime.fromtimestamp(0, UTC)
# Each expression is followed by its value for the first record in DataFusion, and then in Spark.
DIFFERENCES = {
    "7/2": (3, 3.5),
    "i / 2": (3, 3.5),
    "concat(s, nothing)": ("banana", None),
    "regexp_replace(s, 'a', 'o')": ("bonana", "bonono"),
    "substring(s, 0, 2)": ("b", "ba"),
    "substring(s, -2)": ("banana", "na"),
    r"'a\tb'": (r"a\tb", "a\tb"),
    '"s"': ("banana", "s"),
    "log(x)": (2.0, 4.605170185988092),
    "trim('ab', s)": ("", "nan"),
    "extract(dow from d)": (5, 6),
    "date_part('dow', d)": (5, 6),
    "cast(ts as bigint)": (1710498030000000, 1710498030),
    "cast(ts as double)": (1710498030000000.0, 1710498030.0),
    "cast(x as timestamp)": (EPOCH + timedelta(microseconds=100), EPOCH + timedelta(seconds=100)),
    "cast(ts as string)": ("2024-03-15T10:20:30Z", "2024-03-15 10:20:30"),
    "cast(x * 1e6 as string)": ("100000000.0", "1.0E8"),
}
ALIKE = ["i + 1", "x / 2", "upper(s)", "s || 'x'", "substring(s, 1, 2)", "trim(s)", "abs(x)", "i > 1 and s like 'b%'"]
ALIKE += ["coalesce(nothing, 'none')", "cast(ts as date)", "cast(i as bigint)", "extract(year from d)", "year(d)"]


def warnings(result):
    """`run` logs its warnings, and `check` ends its report with them."""
    return result.stderr + result.stdout.partition("\nWarnings\n")[2]


def warned_of(result, texts):
    """Those of the expressions that a warning about the dialect quotes."""
    assert result.returncode == 0, result.stderr
    return [sql for sql in texts if f"`{sql}`" in warnings(result) and "dialect" in warnings(result)]


@pytest.mark.parametrize("dialect", [None, "datafusion", "spark"])
def test_only_the_spark_dialect_changes_the_meaning_of_an_expression(alluvium, disk, small, dialect):
    alluvium.run(small(dialect, steps=[{"filter": "id = 1"}, *deriving(*DIFFERENCES)]))

    (row,) = disk.dicts()
    values = {sql: row[f"v{index}"] for index, sql in enumerate(DIFFERENCES)}
    assert values == {sql: sparks if dialect == "spark" else other for sql, (other, sparks) in DIFFERENCES.items()}


@pytest.mark.parametrize("command", ["check", "run"])
def test_each_expression_that_spark_would_read_otherwise_is_quoted_in_a_warning(alluvium, small, command):
    texts = [*DIFFERENCES, *ALIKE]

    result = alluvium(command, alluvium.save(small(None, steps=deriving(*texts))))

    assert warned_of(result, texts) == list(DIFFERENCES)


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("dialect", "texts"),
    [(None, ALIKE), ("datafusion", DIFFERENCES), ("spark", DIFFERENCES)],
    ids=["plain", "datafusion", "spark"],
)
def test_there_is_no_warning_for_plain_expressions_or_a_stated_dialect(alluvium, small, dialect, texts, command):
    result = alluvium(command, alluvium.save(small(dialect, steps=deriving(*texts))))

    assert result.returncode == 0, result.stderr
    assert "dialect" not in warnings(result)
    assert [sql for sql in texts if f"`{sql}`" in warnings(result)] == []


@dataclass
class Place:
    """Settings that divide `i` by 2, and what a column of the table then holds in each dialect."""

    settings: dict
    column: str
    in_datafusion: list
    in_spark: list


DELETE_WHEN = {"keys": ["id"], "keep": "latest", "by": "ts", "delete_when": "i / 2 > 3"}
TOTAL = {"by": ["s"], "columns": {"total": "sum(i / 2)"}}
PLACES = {
    "filter": Place({"steps": [{"filter": "i / 2 = 3"}]}, "id", [1, 2], [2]),
    "select": Place({"steps": [{"select": ["i / 2 as half"]}]}, "half", [3, 3], [3, 3.5]),
    "derive": Place({"steps": [{"derive": {"half": "i / 2"}}]}, "half", [3, 3], [3, 3.5]),
    "rule": Place({"steps": [{"check": {"rules": [{"rule": "sql", "expr": "i / 2 = 3"}]}}]}, "id", [1, 2], [2]),
    "delete_when": Place({"steps": [{"dedup": DELETE_WHEN}], "output_mode": "update"}, "id", [1, 2], [2]),
    "aggregate": Place({"steps": [{"aggregate": TOTAL}], "output_mode": "complete"}, "total", [6], [6.5]),
    "where": Place({"sink": {"where": "i / 2 = 3"}}, "id", [1, 2], [2]),
}


@pytest.mark.parametrize("dialect", [None, "datafusion", "spark"])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_the_dialect_and_its_warning_apply_wherever_an_expression_stands(alluvium, disk, small, place, dialect):
    definition = small(dialect, **place.settings)

    results = [check(alluvium, definition), alluvium.attempt(definition)]

    assert [result.stderr for result in results if result.returncode != 0] == []
    values = sorted(row[place.column] for row in disk.dicts())
    assert values == (place.in_spark if dialect == "spark" else place.in_datafusion)
    for result in results:
        warns = re.search(r"`[^`]*i / 2[^`]*`", warnings(result)) and "dialect" in warnings(result)
        assert bool(warns) == (dialect is None), result.stderr


@pytest.mark.parametrize(("dialect", "replayed"), [(None, [1, 2]), ("datafusion", [1, 2]), ("spark", [1])])
def test_the_condition_of_a_replay_is_read_in_the_streams_dialect(alluvium, disk, small, dialect, replayed):
    rejecting = small(dialect, steps=[{"check": {"rules": [{"rule": "sql", "expr": "i < 0"}]}}])
    assert alluvium.run(rejecting)["rows_quarantined"] == 2
    accepting = small(dialect, steps=[{"check": {"rules": [{"rule": "sql", "expr": "i > 0"}]}}])

    # The records are on lines 2 and 3.
    summary(alluvium("replay", alluvium.save(accepting), "--json", "--where", "line / 2 = 1"))

    assert sorted(row["id"] for row in disk.dicts()) == replayed


def test_infer_prints_a_definition_in_the_spark_dialect(alluvium, disk):
    disk.write("in/small.csv", SMALL_FILE)

    result = alluvium("infer", disk.url("in"))

    assert result.returncode == 0, result.stderr
    definition = yaml.safe_load(result.stdout)
    assert definition.get("dialect") == "spark"
    assert alluvium.run(definition)["rows_written"] == 2


def test_aggregates_have_sparks_types_and_treat_nulls_as_spark_does(alluvium, disk, spark):
    schema = "price decimal(8,2), note string"
    disk.write("in/a.csv", "price,note\n1.00,\n1.00,x\n-4.00,\n")
    columns = {"mean": "avg(price)", "total": "sum(price)", "opening": "first(note)", "closing": "last(note)"}
    steps = [{"aggregate": {"columns": columns}}]

    alluvium.run(
        stream(disk.url("in"), disk.url("table"), dialect="spark", schema=schema, steps=steps, output_mode="complete")
    )

    rows = spark.read.csv(disk.url("in"), schema, header=True)
    expected = rows.selectExpr(*(f"{call} as {name}" for name, call in columns.items()))
    assert disk.dicts() == [row.asDict() for row in expected.collect()]
    assert disk.types() == {field.name: field.dataType.simpleString() for field in expected.schema}
