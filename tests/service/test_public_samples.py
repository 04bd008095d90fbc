"""csv-spectrum, Companies House addresses, and five generations of Citi Bike files."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

import pytest

from product import stream
from stores import records

SPECTRUM = [
    "comma_in_quotes",
    "empty",
    "empty_crlf",
    "escaped_quotes",
    "json",
    "newlines",
    "newlines_crlf",
    "quotes_and_newlines",
    "simple",
    "simple_crlf",
    "utf8",
]


@pytest.mark.parametrize("name", SPECTRUM)
def test_csv_spectrum_gives_its_expected_values(alluvium, disk, shared, name):
    expected = json.loads((shared / f"data/csv-spectrum/json/{name}.json").read_text())
    disk.copy([shared / f"data/csv-spectrum/csvs/{name}.csv"])
    schema = ", ".join(f"{column} string" for column in expected[0])

    alluvium.run(stream(disk.url("in"), disk.url("table"), schema=schema, format={"csv": {"keep_empty_strings": True}}))

    assert disk.rows() == Counter(tuple(row.values()) for row in expected)


def test_the_postcode_rule_passes_every_real_postcode(alluvium, disk, shared):
    folder = shared / "data/companies"
    header, *companies = records(folder / "BasicCompanyData-sample.csv")
    events = "".join(path.read_text() for path in folder.glob("*.jsonl"))
    real = {company[header.index("RegAddress.PostCode")] for company in companies} - {""}
    real |= set(re.findall(r'"postal_code":"([^"]+)"', events))
    assert len(real) > 50
    disk.write("in/postcodes.csv", "\n".join(["postcode", *sorted(real), "LONDON W1T 3BL", ""]))
    steps = [{"check": {"rules": [{"rule": "postcode", "columns": ["postcode"]}]}}]

    totals = alluvium.run(stream(disk.url("in"), disk.url("table"), steps=steps))

    assert disk.rows(columns=["postcode"]) == Counter((postcode,) for postcode in real)
    assert totals["checks"] == {"check_postcode(postcode)": 1}


START_TIMES = {
    "201510-mdY-dates.csv": "%m/%d/%Y %H:%M:%S",
    "JC-201601-title-case.csv": "%Y-%m-%d %H:%M:%S",
    "JC-201801.csv": "%Y-%m-%d %H:%M:%S.%f",
    "JC-201901-excel-resaved.csv": "%m/%d/%y %I:%M %p",
    "JC-202012.csv": "%Y-%m-%d %H:%M:%S.%f",
}


@pytest.mark.parametrize("files_per_batch", [1, 5])
def test_five_generations_of_trips_share_a_table_with_every_start_time_right(alluvium, disk, shared, files_per_batch):
    folder = shared / "data/bikes-old"
    disk.copy(folder / name for name in START_TIMES)
    patterns = ["yyyy-MM-dd HH:mm:ss[.SSSS]", "M/d/yyyy HH:mm:ss", "M/d/yy h:mm a"]
    definition = stream(
        disk.url("in"),
        disk.url("table"),
        files={"max_files_per_trigger": files_per_batch},
        format={"csv": {"timestamp_format": patterns}},
    )

    totals = alluvium.run(definition)

    assert (totals["rows_written"], len(disk.types())) == (1299, 15)
    assert disk.rows(columns=["tripduration", "starttime", "bikeid"]) == Counter(
        (int(trip[0]), datetime.strptime(trip[1], pattern).replace(tzinfo=UTC), int(trip[11]))
        for name, pattern in START_TIMES.items()
        for trip in records(folder / name)[1:]
    )
