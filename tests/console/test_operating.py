"""An operator's day: watch a stream, find what went wrong, and mend it. Names and values are full of markup."""

import re

from playwright.sync_api import expect

NAME = """<b id=x>a/b</b> 100% "é" \\ #?&'"""
FILE = "<img id=x src=y onerror=alert(1)>'.csv"
VALUE = "<script id=x>alert(1)</script>"
ORDERS = f"id,country,<i id=x>\n1,DE,{VALUE}\n2,NO,{VALUE}\n3,SE,c\n"
STEPS = [{"check": {"rules": [{"rule": "allowed_values", "columns": ["country"], "values": ["DE"]}]}}]
CODE = "check_allowed_values(country)"


def has_no_markup(console):
    expect(console.page.locator("#x")).to_have_count(0)


def orders(console):
    console.deliver(FILE, ORDERS)
    console.create(NAME, rows_read=3, steps=STEPS)


def test_a_stream_is_previewed_created_watched_stopped_and_deleted(console):
    page = console.page
    console.deliver(FILE, ORDERS)
    console.open()
    expect(page.get_by_text("There are no streams yet.")).to_be_visible()
    console.link("New stream").click()
    console.field("Name").fill(NAME)
    console.edit("landing/orders", "landing")
    console.edit("sinks:", f"steps: {STEPS}\nsinks:")
    console.button("Dry run").click()
    expect(console.rows("Output")).to_contain_text([VALUE])
    expect(console.rows("Rules")).to_contain_text([f"{CODE}{FILE}, line 3: 2,NO,{VALUE}"])
    expect(console.rows("Rejected")).to_have_count(2)
    has_no_markup(console)
    assert not (console.daemon.home / "lake").exists()

    console.button("Create").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
    console.shows_rows("written", 1)
    console.deliver("more.csv", "id,country\n4,DE\n5,DE\n")
    console.shows_rows("written", 3)
    console.shows_rows("quarantined", 2)
    expect(console.rows("Last batches")).to_have_count(2)
    expect(console.card("Rows over time").locator("rect.quarantined")).to_have_count(1)
    expect(console.card("Failures by rule")).to_contain_text(f"{CODE}2 waiting")

    console.button("Stop").click()
    console.has_state("stopped")
    console.link("Streams").click()
    cells = [re.compile(re.escape(NAME)), "stopped", re.compile("ago|just now"), "0.0167", "5", "2", "0"]
    expect(console.rows("Streams").get_by_role("cell")).to_have_text(cells)
    has_no_markup(console)

    console.link(NAME).click()
    console.button("Start").click()
    console.has_state("running")
    console.link("Definition").click()
    console.confirm("Delete")
    expect(page.get_by_text("There are no streams yet.")).to_be_visible()


def test_a_rule_is_fixed_and_its_records_replayed(console):
    orders(console)
    console.open(NAME)
    console.link(f"Show 2 quarantined rows of {CODE}").click()
    expect(console.rows("Quarantine")).to_contain_text([f"{FILE}3check{CODE}2,NO,{VALUE}", "3,SE,c"])
    has_no_markup(console)

    console.link("Definition").click()
    console.edit("values: [DE]", "values: [DE, NO, SE]")
    console.button("Save").click()
    console.says("Saved.")
    console.link("Quarantine").click()
    # Typed and not applied: the replay must still keep to it.
    console.field("Where").fill("line = 3")
    console.confirm("Replay")
    console.says("Replayed 1 row: 1 written.")
    console.field("Where").fill("")
    console.button("Apply").click()
    expect(console.rows("Quarantine")).to_contain_text(["3,SE,c"])
    expect(console.rows("Quarantine")).to_have_count(1)
    console.confirm("Replay")
    expect(console.page.get_by_text("The quarantine is empty.")).to_be_visible()
    loaded = console.api("POST", NAME, "/query", json={"sql": "select id from output order by id"})
    assert loaded["rows"] == [{"id": 1}, {"id": 2}, {"id": 3}]
    console.link("Overview").click()
    console.shows_rows("written", 3)
    console.shows_rows("quarantined", 0)


def test_a_failed_file_is_found_and_retried(console):
    for number in range(51):
        console.deliver(f"good-{number:02}.csv", f"id,a,b\n{number},1,1\n")
    console.deliver(FILE, "id,x,y\n51,1,1\n")
    console.create(NAME, rows_read=51, schema="id int, a int, b int")
    console.open()
    console.link("1 failed file").click()
    expect(console.rows("Files")).to_have_count(1)
    console.page.get_by_label("Status").select_option("any")
    expect(console.rows("Files")).to_have_count(50)
    console.button("Next").click()
    expect(console.rows("Files")).to_contain_text(["good-49.csv", "good-50.csv"])
    console.page.get_by_label("Status").select_option("failed")
    expect(console.rows("Files")).to_contain_text([f"{FILE}"])
    expect(console.rows("Files")).to_have_count(1)
    expect(console.rows("Files")).to_contain_text("lacks")
    has_no_markup(console)

    # The file is unchanged, so only a retry makes another batch read it.
    batch = console.rows("Files").get_by_role("cell").nth(4)
    failed_in = int(batch.inner_text())
    console.button(f"Retry {FILE}").click()
    console.says(f"{FILE} failed again: ")
    expect(batch).to_have_text(str(failed_in + 1))
    expect(console.button(f"Retry {FILE}")).to_be_focused()

    console.deliver(FILE, "id,a,b\n51,1,1\n52\n")
    expect(console.page.get_by_text("No file matches.")).to_be_visible()
    console.page.get_by_label("Status").select_option("any")
    console.link(f"Show 1 quarantined row of {FILE}").click()
    expect(console.rows("Quarantine")).to_contain_text([f"{FILE}3malformed"])


def test_sql_shows_values_as_they_are(console):
    console.deliver(FILE, ORDERS)
    rule = {"rule": "sql", "expr": "id <> 2", "code": """isn't "<b id=x>" \\""", "level": "warning"}
    console.create(NAME, rows_read=3, steps=[{"check": {"rules": [rule]}}])
    console.open(NAME)
    console.button(f"Find the loaded rows of {rule['code']}").click()
    expect(console.rows("Result")).to_have_count(1)
    expect(console.rows("Result")).to_contain_text(f"2NO{VALUE}")
    has_no_markup(console)

    query = console.field("Query")
    query.fill("""select 9007199254740993 as "<b id=x>", null as n, [9007199254740993] as list, 0 as zero""")
    query.press("Control+Enter")
    cells = ["9007199254740993", "null", "[9007199254740993]", "0"]
    expect(console.rows("Result").get_by_role("cell")).to_have_text(cells)
    expect(console.page.get_by_role("columnheader").first).to_have_text("<b id=x>")

    query.fill("select id, country from output where id = 1")
    with console.page.expect_download() as download:
        console.button("Download CSV").click()
    assert download.value.path().read_text() == "id,country\n1,DE\n"

    query.fill('select "<b id=x>" from output')
    console.button("Run").click()
    console.says("unknown column `<b id=x>`")
    expect(console.rows("Result")).to_have_count(0)
    has_no_markup(console)


def test_a_decimal_keeps_its_last_zero(console):
    console.deliver("a.csv", "price\n10.50\n")
    console.create("prices", rows_read=1, schema="price decimal(8,2)")
    console.open("prices", "sql")
    console.button("Run").click()
    expect(console.rows("Result")).to_have_text(["10.50"])
    console.link("Definition").click()
    console.button("Dry run").click()
    expect(console.rows("Output")).to_have_text(["10.50"])


def test_verify_finds_damage_and_rebuild_mends_it(console):
    orders(console)
    console.open(NAME, "definition")
    console.button("Verify").click()
    console.says("The tables agree with the checkpoint.")
    next((console.daemon.home / "lake").glob("*.parquet")).unlink()
    console.button("Verify").click()
    console.says("The tables and the checkpoint disagree.")

    console.confirm("Rebuild")
    console.says("Rebuilt from 3 rows: 1 written, 2 quarantined.")
    console.button("Verify").click()
    console.says("The tables agree with the checkpoint.")


def test_an_edit_that_is_refused_goes_through_as_a_rebuild(console):
    console.deliver("a.csv", "id\n1\n2.5\n")
    console.create("ids", rows_read=2, schema="id int")
    console.open("ids", "definition")
    console.edit("id int", "id float")
    console.button("Save").click()
    console.says(re.compile("rebuild", re.IGNORECASE))
    console.confirm("Rebuild")
    console.says("Rebuilt from 2 rows: 2 written.")
    expect(console.page.get_by_text("Not saved")).to_be_hidden()
    assert console.api("GET", "ids")["definition"]["schema"] == "id float"
