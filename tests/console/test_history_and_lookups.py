"""A stream that looks rows up and keeps their history is made and watched in the console."""

import pyarrow
from deltalake import write_deltalake
from playwright.sync_api import expect

STEPS = """schema: id long, at long, city string, op string
steps:
  - lookup: {table: cities, keys: {city: name}, columns: [country], missing: quarantine}
  - history: {keys: [id], by: at, delete_when: "op = 'D'"}
output_mode: update
"""
HEADER = "id,at,city,op\n"


def test_the_overview_counts_the_versions_that_were_inserted_updated_and_deleted(console):
    cities = pyarrow.table({"name": ["Oslo", "Lima"], "country": ["Norway", "Peru"]})
    write_deltalake(console.daemon.home / "cities", cities)
    console.deliver("1.csv", HEADER + "1,1,Oslo,U\n2,1,Oslo,U\n3,1,Oslo,U\n4,1,Lima,U\n5,1,Atlantis,U\n")
    console.open()
    console.link("New stream").click()
    console.field("Name").fill("customers")
    console.edit("landing/orders", "landing")
    console.edit("sinks:", f"{STEPS}sinks:")

    console.button("Dry run").click()
    expect(console.rows("Output")).to_have_count(4)
    expect(console.rows("Output").filter(has_text="Peru")).to_have_count(1)
    expect(console.card("Output").get_by_role("columnheader")).to_contain_text(["country", "_valid_from", "_valid_to"])
    expect(console.rows("Rejected")).to_contain_text(["Atlantis"])
    assert not (console.daemon.home / "lake").exists()

    console.button("Create").click()
    figure = console.figure("Rows inserted")
    expect(figure.locator("b")).to_have_text("4")
    expect(console.card("Failures by rule")).to_contain_text("lookup_missing(city)1 waiting")

    # Key 1 moves and key 2 leaves, which closes a version of each. The deletion of key 3 ties with its only record.
    console.deliver("2.csv", HEADER + "1,2,Lima,U\n2,2,Oslo,D\n3,1,Oslo,D\n")
    expect(figure.locator("b")).to_have_text("5")
    expect(figure.locator("small")).to_have_text("2 updated, 1 deleted")
    titles = console.card("Last batches").get_by_role("columnheader").all_text_contents()
    newest = dict(zip(titles, console.rows("Last batches").first.get_by_role("cell").all_text_contents(), strict=True))
    assert [newest[title] for title in ["Inserted", "Updated", "Deleted"]] == ["1", "2", "1"]
