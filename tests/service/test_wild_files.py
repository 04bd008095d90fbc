"""Files as their publishers saved them. Each must give the cells that Python's csv module reads, sensibly typed."""

import csv
import io
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest

from product import summary


@dataclass
class Wild:
    # A letter per column; see TYPES. A column with no values is text; a trailing separator makes no column.
    types: str
    dates: str = "%Y-%m-%d"
    decimal_mark: str = "."
    # What the file needs, in the order in which the messages ask for it.
    options: dict = field(default_factory=dict)
    quarantined: int = 0


TYPES = {"s": "string", "l": "long", "f": "double", "b": "boolean", "d": "date", "t": "timestamp"}

FILES = {
    "allstar-null.csv": Wild("sllsslffflfffff"),
    "canada-weather-header-punctuation.csv": Wild("tffllffs", "%Y-%m-%d %H:%M:%S"),
    "digitised-duplicate-headers.csv": Wild("ffff"),
    "dwp-card-spend-multiline-title.csv": Wild("ldlsss", "%d/%m/%Y"),
    "fips-leading-zeros.csv": Wild("sf"),
    "london-toilets-total-footer.csv": Wild("sb" + "l" * 6 + "s" * 10, quarantined=1),
    "montreal-bikes-latin1.csv": Wild("dlslllllls", "%d/%m/%Y", options={"encoding": "cp1252", "short_rows": "pad"}),
    "nasa-temperature-cr.csv": Wild("l" * 19),
    "nasdaq-listed-pipe-footer.txt": Wild("ssssslss", quarantined=1),
    "nasdaq-omx-sep-line.csv": Wild("dffffffflfl", decimal_mark=","),
    "nhs-admissions-utf16.csv": Wild("ssss" + "l" * 15),
    # One date is the typo 08//01/2019, so only text loses nothing.
    "nhs-spend-day-first.csv": Wild("sssssssf"),
    "oecd-unemployment-bom.csv": Wild("ssssssfs"),
    "openflights-backslash-n.csv": Wild("lsssssss", options={"header": "false"}),
    "population-projections-bom-semicolon.csv": Wild("lss" + "l" * 20 + "flllllsl"),
    "seattle-weather-padded.csv": Wild("ssdflsfffsllllffllllslsllllls"),
    "special-elections-currency.csv": Wild("dssssss", "%m/%d/%y"),
    "uci-air-quality-semicolon.csv": Wild("dsfllfllllllfff", "%d/%m/%Y", decimal_mark=","),
    "va-education-empty-header.csv": Wild("sssllllll"),
    "worldbank-population.csv": Wild("ssss" + "l" * 42 + "f" * 14 + "ls"),
}


@pytest.fixture(scope="module")
def facts(shared):
    facts = {entry["file"]: entry for entry in json.loads((shared / "data/wild/expected.json").read_text())}
    assert facts.keys() == FILES.keys()
    return facts


def ingest(alluvium, disk, options):
    flags = [f"--option={key}={value}" for key, value in options]
    return alluvium("ingest", disk.url("in"), disk.url("table"), "--json", *flags)


def expected_rows(path, facts, wild):
    lines = io.StringIO(path.read_bytes().decode(facts["encoding"]), newline="").readlines()
    records = csv.reader(lines[(facts["header_line"] or 1) - 1 :], delimiter=facts["delimiter"])
    records = [record for record in records if any(record)][facts["header_line"] is not None :][: facts["rows"]]
    padded = (record + [""] * len(wild.types) for record in records)
    return Counter(tuple(typed(cell, kind, wild) for cell, kind in zip(r, wild.types, strict=False)) for r in padded)


def typed(cell, kind, wild):
    if cell in ("", r"\N") or (kind != "s" and re.fullmatch(r"NULL|\*+", cell)):
        return None
    if kind == "b":
        return {"yes": True, "no": False}[cell]
    if kind in "lf":
        number = cell.replace(",", "." if wild.decimal_mark == "," else "")
        return int(number) if kind == "l" else float(number)
    if kind in "dt":
        moment = datetime.strptime(cell, wild.dates).replace(tzinfo=UTC)
        return moment.date() if kind == "d" else moment
    return cell.strip()


@pytest.mark.parametrize("name", FILES)
def test_a_wild_file_gives_its_rows_with_sensible_types(alluvium, disk, shared, facts, name):
    wild, path = FILES[name], shared / "data/wild" / name
    disk.copy([path])

    totals = summary(ingest(alluvium, disk, wild.options.items()))

    assert (totals["rows_written"], totals["rows_quarantined"]) == (facts[name]["rows"], wild.quarantined)
    assert list(disk.types().values()) == [TYPES[letter] for letter in wild.types]
    # A stray space around text may be kept; padding is tested below.
    rows = (tuple(c.strip() if isinstance(c, str) else c for c in row) for row in disk.rows().elements())
    assert Counter(rows) == expected_rows(path, facts[name], wild)


@pytest.mark.parametrize(("name", "option"), [(name, option) for name in FILES for option in FILES[name].options])
def test_the_message_names_the_option_that_a_file_needs_next(alluvium, disk, shared, name, option):
    options = list(FILES[name].options.items())
    disk.copy([shared / "data/wild" / name])

    result = ingest(alluvium, disk, options[: list(FILES[name].options).index(option)])

    assert re.search(rf"`{option}\b", result.stderr), result.stderr


def test_a_row_of_totals_is_quarantined_with_the_option_that_skips_it(alluvium, disk, shared):
    disk.copy([shared / "data/wild/london-toilets-total-footer.csv"])

    result = ingest(alluvium, disk, [])

    assert "`skip_footer: 1`" in result.stderr
    quarantined = disk.rows("table/_alluvium/default/quarantine", ["line", "record"])
    assert quarantined == Counter([(35, "Total,,847,401,3,60,358,25,,,,,,,,,,")])


def test_padding_is_removed_from_text(alluvium, disk, shared):
    disk.copy([shared / "data/wild/nhs-admissions-utf16.csv"])

    summary(ingest(alluvium, disk, []))

    assert set(disk.rows(columns=["Organisation_classification"])) == {("NHS Facilities",), ("Independent Hospitals",)}
