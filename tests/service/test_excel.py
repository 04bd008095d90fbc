"""Workbooks as openpyxl writes them, and as LibreOffice saves the same ones again in each of its three formats."""

import io
import os
import shutil
import subprocess
import zipfile
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from time import monotonic

import pytest
import yaml
from openpyxl import Workbook
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from processes import PATIENCE
from product import stream, summary
from spark_tables import assert_verifies, query
from stores import Store

EXTENSIONS = ["xlsx", "xls", "ods"]
SOME_FILE_FAILED = 3


def workbook(*rows, hidden=(), **sheets):
    """Makes one sheet of the rows, or a sheet of each keyword."""
    book = Workbook()
    book.remove(book.active)
    for name, cells in (sheets or {"Data": rows}).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in cells:
            sheet.append(row)
    book.active = next(at for at, name in enumerate(book.sheetnames) if name not in hidden)
    return book


def in_1904(book):
    book.epoch = CALENDAR_MAC_1904
    return book


def formatted(book, **formats):
    """Gives each named column a number format."""
    for column, pattern in formats.items():
        for cell in book.active[column][1:]:
            cell.number_format = pattern
    return book


def merged(book, cells):
    book.active.merge_cells(cells)
    return book


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


# Each column has its type, its cells, and the values that they become if those differ.
CELLS = {
    "id": ("long", [1, 2, 3]),
    "zip": ("string", ["00501", "10001", "99950"]),
    "code": ("string", ["501", "7", "12"]),
    "word": ("string", ["true", "false", "true"]),
    "note": ("string", ['São "Paulo", 東京', "two\nlines", "<a & b>"]),
    "whole": ("long", [999_999_999_999_999, -1, None]),
    "fraction": ("double", [0.1, -1234567.89012345, 1.234]),
    "extreme": ("double", [1e-7, 1.5e300, 2.0]),
    "day": ("date", [date(2024, 2, 29), date(1904, 1, 3), date(9999, 12, 31)]),
    "moment": (
        "timestamp",
        [datetime(2024, 3, 4, 23, 59, 59), datetime(1969, 12, 31, 8, 30, 0, 250_000), datetime(2024, 3, 5)],
        [utc(2024, 3, 4, 23, 59, 59), utc(1969, 12, 31, 8, 30, 0, 250_000), utc(2024, 3, 5)],
    ),
    "opens": ("string", [time(8, 30), time(0, 0), time(23, 59, 59)], ["08:30:00", "00:00:00", "23:59:59"]),
    "took": (
        "string",
        [timedelta(minutes=90), timedelta(hours=36, seconds=5), timedelta(days=10)],
        ["01:30:00", "36:00:05", "240:00:00"],
    ),
}
CELL_ROWS = [list(CELLS), *zip(*(column[1] for column in CELLS.values()), strict=True)]
FLAGS = [["id", "paid"], [1, True], [2, False], [3, None]]
ORDERS = [["id", "amount"], [1, 10], [2, 20]]
REPORT = [
    [None, None, "Sales by shop"],
    [None, None, "Printed on 4 March"],
    [],
    [None, None, "Shop name", "Units", "Price (net)"],
    [None, None, "North", 10, 1.5],
    [None, None, "South", 20, 2.5],
    [],
    [None, None, "East", 30, 3.5],
    [None, None, "West", 40, 4.5],
    [None, None, "Total", 100, 12],
]
SHOPS = [("North", 10, 1.5), ("South", 20, 2.5), ("East", 30, 3.5), ("West", 40, 4.5)]

BOOKS = {
    "cells_1900": workbook(*CELL_ROWS),
    "cells_1904": in_1904(workbook(*CELL_ROWS)),
    "flags": workbook(*FLAGS),
    "formatted_flags": formatted(workbook(*FLAGS), B="BOOLEAN"),
    "early_1900": workbook(["day"], [date(1850, 6, 1)], [date(1950, 2, 28)]),
    "early_1904": in_1904(workbook(["day"], [date(1850, 6, 1)], [date(1950, 2, 28)])),
    "formats": formatted(
        workbook(["share", "price", "padded", "day", "units"], [0.125, 1234.567, 501, date(2024, 3, 4), 3]),
        A="0%",
        B="[$€-407] #,##0.00;[Red]-#,##0.00",
        C="00000",
        D="mmm yy",
        E='0 "days"',
    ),
    "formulas": workbook(
        ["id", "twice", "label", "is_big", "day", "ratio"],
        [1, "=A2*2", '="00"&A2', "=A2>1", "=DATE(2024,3,A2)", "=1/(A2-1)"],
        [3, "=A3*2", '="00"&A3', "=A3>1", "=DATE(2024,3,A3)", "=1/(A3-1)"],
    ),
    "errors": workbook(["id", "amount", "name"], [1, "#DIV/0!", "Ann"], [2, 20, "#N/A"], [3, "#REF!", "#VALUE!"]),
    "report": merged(workbook(*REPORT), "C1:E1"),
    "breaks": workbook(
        [], ["id", "note", "amount"], [1, "a\nb\nc", 10], [2, 'd,\n"e"', "ten"], [], [3, "f\ng", 30], [4, None, "?!"]
    ),
    "two_sheets": workbook(
        North=ORDERS, Blank=[], Süd=[["id", "amount"], [3, 30]], Rates=[["x"], [1]], hidden=["Rates"]
    ),
    "one_sheet": workbook(Blank=[], Rates=[["x"], [1]], Orders=ORDERS, hidden=["Rates"]),
    "monday": workbook(["id", "amount", "day", "note"], [1, 10, date(2024, 3, 4)], [2, 20, date(2024, 3, 4)]),
    "tuesday": workbook(
        ["Tuesday's orders"], [], ["Amount", "id", "note", "day", "city"], [12.5, 3, 7, datetime(2024, 3, 5, 8), "Oslo"]
    ),
}
formatted(BOOKS["formulas"], E="yyyy-mm-dd")


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


@pytest.fixture(scope="module")
def from_openpyxl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openpyxl")
    for name, book in BOOKS.items():
        book.save(folder / f"{name}.xlsx")
    return folder


@pytest.fixture(scope="module")
def from_libreoffice(tmp_path_factory, from_openpyxl):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    folder, home = tmp_path_factory.mktemp("libreoffice"), tmp_path_factory.mktemp("home")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LC_ALL": "C.UTF-8"}
    for extension in EXTENSIONS:
        command = ["soffice", f"-env:UserInstallation={home.as_uri()}", "--headless", "--convert-to", extension]
        command += ["--outdir", folder, *from_openpyxl.iterdir()]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3 * PATIENCE)
        assert len(list(folder.glob(f"*.{extension}"))) == len(BOOKS), result.stdout + result.stderr
    return folder


@dataclass
class Books:
    """The workbooks of BOOKS as one program has saved them."""

    folder: Path
    extension: str
    store: Store

    def read(self, name):
        return (self.folder / f"{name}.{self.extension}").read_bytes()

    def deliver(self, name):
        self.store.write(f"in/{name}.{self.extension}", self.read(name))


@pytest.fixture(params=["openpyxl.xlsx", *(f"libreoffice.{extension}" for extension in EXTENSIONS)])
def books(request, disk):
    program, extension = request.param.split(".")
    return Books(request.getfixturevalue(f"from_{program}"), extension, disk)


def define(store, options=None, **settings):
    return stream(store.url("in"), store.url("table"), format={"excel": options or {}}, **settings)


def quarantined(alluvium, definition, columns):
    rows = query(alluvium, definition, f"select {columns} from quarantine order by line")
    return [tuple(row.values()) for row in rows]


def failures(alluvium, definition):
    """Runs a stream in which some file fails, and maps each such file to its cause."""
    summary(alluvium.attempt(definition), SOME_FILE_FAILED)
    files = query(alluvium, definition, "select path, error from files where status = 'failed'")
    return {file["path"]: file["error"] for file in files}


@pytest.mark.parametrize("epoch", [1900, 1904])
def test_cells_keep_their_types_and_values(alluvium, disk, books, epoch):
    books.deliver(f"cells_{epoch}")

    alluvium.run(define(disk))

    rows = sorted(disk.dicts(), key=lambda row: row["id"])
    found = {name: (kind, [row[name] for row in rows]) for name, kind in disk.types().items()}
    assert found == {name: (column[0], column[-1]) for name, column in CELLS.items()}


def test_a_boolean_cell_is_a_boolean(alluvium, disk, books):
    # LibreOffice saves these cells as numbers in .ods unless they have the format, and in the others if they have it.
    books.deliver("formatted_flags" if books.extension == "ods" else "flags")

    alluvium.run(define(disk))

    assert disk.types()["paid"] == "boolean"
    assert disk.rows() == Counter(map(tuple, FLAGS[1:]))


@pytest.mark.parametrize("epoch", [1900, 1904])
def test_a_date_before_the_epoch_is_a_date(alluvium, disk, books, epoch):
    """Such a date is stored as a negative number, which LibreOffice shows as the date."""
    books.deliver(f"early_{epoch}")

    alluvium.run(define(disk))

    assert disk.rows() == Counter([(date(1850, 6, 1),), (date(1950, 2, 28),)])


def test_a_number_of_sixteen_digits_keeps_them_in_a_text_column(alluvium, disk):
    disk.write("in/book.xlsx", saved(workbook(["account"], [1234567890123450])))

    alluvium.run(define(disk, schema="account string"))

    assert disk.rows() == Counter([("1234567890123450",)])


def test_a_number_format_does_not_change_the_value(alluvium, disk, books):
    books.deliver("formats")

    alluvium.run(define(disk))

    assert disk.rows() == Counter([(0.125, 1234.567, 501, date(2024, 3, 4), 3)])


def test_a_formula_gives_its_stored_value(alluvium, disk, books, from_openpyxl):
    books.deliver("formulas")

    alluvium.run(define(disk))

    computed = [(1, 2, "001", False, date(2024, 3, 1), None), (3, 6, "003", True, date(2024, 3, 3), 0.5)]
    # openpyxl computes nothing, so it stores no values.
    assert disk.rows() == Counter([(key, *[None] * 5) for key in (1, 3)] if books.folder == from_openpyxl else computed)


def test_an_error_cell_is_null(alluvium, disk, books):
    books.deliver("errors")

    alluvium.run(define(disk))

    assert disk.rows() == Counter([(1, None, "Ann"), (2, 20, None), (3, None, None)])


def test_titles_blank_rows_and_margins_are_passed_over_and_totals_are_quarantined(alluvium, disk, books):
    books.deliver("report")

    alluvium.run(define(disk))

    assert list(disk.types().values()) == ["string", "long", "double"]
    assert next(iter(disk.types())) == "Shop_name"
    assert disk.rows() == Counter(SHOPS)
    ((line, detail),) = quarantined(alluvium, define(disk), "line, detail")
    assert line == len(REPORT)
    assert "skip_footer" in detail


def test_a_quarantined_row_has_the_sheets_row_as_its_line_and_can_be_replayed(alluvium, disk, books):
    books.deliver("breaks")
    strict = define(disk, schema="id long, note string, amount long")
    alluvium.run(strict)
    source = f"breaks.{books.extension}"
    assert quarantined(alluvium, strict, 'source, line, "column"') == [(source, 4, "amount"), (source, 7, "amount")]
    disk.files.delete_file(disk.url(f"in/{source}"))
    lenient = define(disk, {"null_values": ["ten"]}, schema=strict["schema"])

    summary(alluvium("replay", alluvium.save(lenient), "--json"))

    assert disk.rows() == Counter([(1, "a\nb\nc", 10), (2, 'd,\n"e"', None), (3, "f\ng", 30)])
    assert quarantined(alluvium, lenient, "source, line") == [(source, 7)]
    assert_verifies(alluvium, lenient)


def test_several_sheets_of_data_fail_the_file_until_one_is_named(alluvium, disk, books):
    books.deliver("two_sheets")

    (cause,) = failures(alluvium, define(disk)).values()
    assert [name for name in ["North", "Blank", "Süd", "Rates", "sheet"] if f"`{name}`" in cause] == [
        "North",
        "Süd",
        "sheet",
    ]
    (cause,) = failures(alluvium, define(disk, {"sheet": "West"})).values()
    assert all(f"`{name}`" in cause for name in ["West", "North", "Süd"]), cause

    alluvium.run(define(disk, {"sheet": "Süd"}))

    assert disk.rows() == Counter([(3, 30)])


@pytest.mark.parametrize(
    ("options", "rows"), [({}, [(1, 10), (2, 20)]), ({"sheet": "Rates"}, [(1,)])], ids=["unnamed", "named"]
)
def test_hidden_and_empty_sheets_are_ignored_unless_named(alluvium, disk, books, options, rows):
    books.deliver("one_sheet")

    alluvium.run(define(disk, options))

    assert disk.rows() == Counter(rows)


def test_columns_move_appear_and_widen_between_workbooks(alluvium, disk, books):
    books.deliver("monday")
    alluvium.run(define(disk))
    books.deliver("tuesday")

    alluvium.run(define(disk))

    assert disk.types() == {"id": "long", "amount": "double", "day": "timestamp", "note": "long", "city": "string"}
    monday = [(key, key * 10, utc(2024, 3, 4), None, None) for key in (1, 2)]
    assert disk.rows() == Counter([*monday, (3, 12.5, utc(2024, 3, 5, 8), 7, "Oslo")])
    assert_verifies(alluvium, define(disk))


def test_a_damaged_workbook_fails_alone(alluvium, disk, books):
    whole = books.read("cells_1900")
    damaged = {
        "cut_in_half": whole[: len(whole) // 2],
        "cut_early": whole[:8],
        "zeroed": whole[:600] + bytes(len(whole) - 1200) + whole[-600:],
        "web_page": b"<html><table><tr><td>id</td></tr></table></html>\n",
    }
    for name, content in damaged.items():
        disk.write(f"in/{name}.{books.extension}", content)
    books.deliver("one_sheet")

    causes = failures(alluvium, define(disk))

    assert causes.keys() == {f"{name}.{books.extension}" for name in damaged}
    assert disk.rows() == Counter([(1, 10), (2, 20)])
    assert_verifies(alluvium, define(disk))


def test_a_workbook_that_unpacks_to_over_a_gibibyte_is_refused_quickly(alluvium, disk):
    file, sheet = io.BytesIO(), "xl/worksheets/sheet1.xml"
    with (
        zipfile.ZipFile(io.BytesIO(saved(workbook(*ORDERS)))) as small,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
    ):
        for name in small.namelist():
            with large.open(name, "w") as member:
                member.write(small.read(name))
                member.writelines([b" " * 2**20] * (1025 if name == sheet else 0))
    disk.write("in/large.xlsx", file.getvalue())
    disk.write("in/small.xlsx", saved(workbook(*ORDERS)))
    start = monotonic()

    causes = failures(alluvium, define(disk))

    assert monotonic() - start < 20
    assert list(causes) == ["large.xlsx"]
    assert "1 GiB" in causes["large.xlsx"]
    assert disk.rows() == Counter([(1, 10), (2, 20)])


# Each case has the format's options, the sheet's rows, the schema, and the table's rows.
OPTIONS = {
    "header": ({"header": False}, [["a", 1], ["b", 2]], None, [("a", 1), ("b", 2)]),
    "skip_rows": ({"skip_rows": 3}, [["a\nb", "c"], [], ["d", "e"], *ORDERS], None, [(1, 10), (2, 20)]),
    "skip_footer": ({"skip_footer": 1}, [*ORDERS, [3, 30]], None, [(1, 10), (2, 20)]),
    "null_values": (
        {"null_values": ["none", "-99"]},
        [["a", "b"], [1, "none"], [-99, 2]],
        None,
        [(1, None), (None, 2)],
    ),
    "date_format": (
        {"date_format": "dd/MM/yyyy"},
        [["id", "day"], [1, "04/03/2024"], [2, date(2024, 3, 5)]],
        "id long, day date",
        [(1, date(2024, 3, 4)), (2, date(2024, 3, 5))],
    ),
    "date_format, inferred": (
        {"date_format": "dd/MM/yyyy"},
        [["id", "day"], [1, "04/03/2024"], [2, date(2024, 3, 5)]],
        None,
        [(1, date(2024, 3, 4)), (2, date(2024, 3, 5))],
    ),
    "timestamp_format": (
        {"timestamp_format": "dd/MM/yyyy HH.mm"},
        [["id", "at"], [1, "04/03/2024 08.30"], [2, datetime(2024, 3, 5, 9)]],
        "id long, at timestamp",
        [(1, utc(2024, 3, 4, 8, 30)), (2, utc(2024, 3, 5, 9))],
    ),
    "time_zone": (
        {"time_zone": "Europe/Oslo"},
        [["id", "at"], [1, datetime(2024, 7, 1, 8, 30)], [2, datetime(2024, 1, 2)]],
        None,
        [(1, utc(2024, 7, 1, 6, 30)), (2, utc(2024, 1, 1, 23))],
    ),
    "enforce_schema": ({"enforce_schema": True}, ORDERS, "amount long, id long", [(1, 10), (2, 20)]),
    "aliases": ({"aliases": {"total": ["amount"]}}, ORDERS, "total long, id long", [(10, 1), (20, 2)]),
    "infer_schema": (
        {"infer_schema": False},
        [["a", "b", "c", "d"], [1, 0.5, True, date(2024, 3, 4)]],
        None,
        [("1", "0.5", "true", "2024-03-04")],
    ),
    "permissive": ({"mode": "permissive"}, [*ORDERS, [3, "x"]], "id long, amount long", [(1, 10), (2, 20), (3, None)]),
    "drop_malformed": ({"mode": "drop_malformed"}, [*ORDERS, [3, "x"]], "id long, amount long", [(1, 10), (2, 20)]),
    "declared types": ({}, [["a", "b"], ["501", 501]], "a long, b string", [(501, "501")]),
}


@pytest.mark.parametrize(("options", "cells", "schema", "rows"), OPTIONS.values(), ids=OPTIONS)
def test_each_option_does_what_it_does_for_csv(alluvium, disk, options, cells, schema, rows):
    disk.write("in/book.xlsx", saved(workbook(*cells)))

    totals = alluvium.run(define(disk, options, schema=schema))

    assert totals["rows_quarantined"] == 0
    assert disk.rows() == Counter(rows)


@pytest.mark.parametrize("source", ["in", "in/one_sheet.{}"], ids=["folder", "file"])
def test_ingest_and_infer_take_the_format_from_the_extension(alluvium, disk, books, source):
    books.deliver("one_sheet")
    source = disk.url(source.format(books.extension))

    summary(alluvium("ingest", source, disk.url("table"), "--json"))
    inferred = alluvium("infer", source)

    assert disk.rows() == Counter([(1, 10), (2, 20)])
    assert inferred.returncode == 0, inferred.stderr
    definition = yaml.safe_load(inferred.stdout)
    assert "excel" in definition["format"]
    assert definition["schema"] == "id long, amount long"
    assert alluvium.run(definition)["rows_written"] == 2


def test_the_flag_names_the_format_of_a_file_with_another_extension(alluvium, disk, books):
    disk.write("in/export.dat", books.read("two_sheets"))

    summary(alluvium("ingest", disk.url("in"), disk.url("table"), "--json", "--format=excel", "--option=sheet=Süd"))

    assert disk.rows() == Counter([(3, 30)])


def test_a_folder_may_mix_the_three_formats(alluvium, disk, from_libreoffice):
    for name, extension in zip(["monday", "tuesday", "one_sheet"], EXTENSIONS, strict=True):
        Books(from_libreoffice, extension, disk).deliver(name)

    summary(alluvium("ingest", disk.url("in"), disk.url("table"), "--json"))

    assert disk.rows(columns=["id", "amount"]) == Counter([(1, 10), (2, 20)] * 2 + [(3, 12.5)])
