"""A partner's feed: find a file, back it out, and notice a column that widened or a delivery that did not come."""

from playwright.sync_api import expect


def test_a_file_is_found_by_any_part_of_its_path(console):
    console.deliver("shop-1777.csv", "id\n1\n", folder="landing/2024/17")
    console.deliver("shop-1800.csv", "id\n2\n", folder="landing/2024/18")
    console.create("shops", rows_read=2)
    console.open("shops", "files")
    expect(console.rows("Files")).to_have_count(2)
    console.page.get_by_label("Path contains").fill("Shop-1777")
    expect(console.rows("Files").locator("code")).to_have_text(["2024/17/shop-1777.csv"])
    console.page.reload()
    expect(console.page.get_by_label("Path contains")).to_have_value("Shop-1777")
    expect(console.rows("Files").locator("code")).to_have_text(["2024/17/shop-1777.csv"])


def test_a_file_is_unloaded_and_loaded_again(console):
    console.deliver("a.csv", "id,n\n1,10\n2,10\n3\n")
    console.deliver("b.csv", "id,n\n2,20\n4,20\n")
    console.create("ids", rows_read=5, schema="id int, n int", steps=[{"dedup": {"keys": ["id"]}}])
    console.open("ids", "files")
    console.button("Unload a.csv").click()
    dialog = console.dialog()
    expect(dialog).to_contain_text("The file gave 3 rows: 2 written, 1 quarantined.")
    dialog.get_by_role("button", name="Unload").click()
    console.says("Unloaded a.csv")
    console.says("It took a rebuild: ")
    expect(console.rows("Files").locator(".badge")).to_have_text(["unloaded", "loaded"])
    assert (console.table("id"), console.table("n")) == ([2, 4], [20, 20])

    console.button("Retry a.csv").click()
    console.says("a.csv is loaded, with 3 rows: 1 written, 1 duplicate, 1 quarantined.")
    assert console.table("id") == [1, 2, 4]


def test_unloading_dismisses_a_failed_file_and_a_refusal_is_shown(console):
    for name, content in [("a.csv", "id,n\n1,1\n"), ("b.csv", "id,n\n2,1\n"), ("bad.csv", "x,y\n1,1\n")]:
        console.deliver(name, content)
    console.create("ids", rows_read=2, schema="id int, n int")
    console.open("ids", "files")
    console.confirm("Unload", "bad.csv")
    expect(console.rows("Files").locator(".badge")).to_have_text(["loaded", "loaded", "unloaded"])

    (console.daemon.home / "landing/b.csv").unlink()
    console.confirm("Unload", "a.csv")
    console.says("cannot unload, and nothing was changed")
    assert console.table("id") == [1, 2]
    console.link("Overview").click()
    expect(console.page.get_by_text("none failed")).to_be_visible()


def test_a_column_that_widened_is_listed(console):
    console.deliver("a.csv", "id,amount\n1,10\n")
    console.create("sales", rows_read=1)
    console.open("sales")
    console.deliver("b.csv", "id,amount\n2,12.5\n")
    expect(console.rows("Widened columns").get_by_role("cell")).to_have_text(["amount", "long", "double", "1"])


def test_an_overdue_stream_comes_first_in_the_list(console):
    names = console.rows("Streams").locator(".name")
    for name, every in [("daily", "1d"), ("rapid", "1s")]:
        console.deliver("a.csv", "id\n1\n", folder=name)
        places = {"source": {"files": {"path": name}}, "sinks": [{"delta": {"path": f"{name}-lake"}}]}
        console.create(name, rows_read=1, expect={"every": every}, **places)
    console.open()
    expect(names).to_have_text(["rapid", "daily"])
    expect(console.rows("Streams").locator(".badge")).to_have_text(["running", "overdue", "running"])
    expect(console.rows("Streams").first).to_contain_text("delivery due")
    console.page.get_by_label("Filter").fill("overdue")
    expect(names).to_have_text(["rapid"])

    for name, verdict in [("rapid", "overdue"), ("daily", "on time")]:
        console.open(name)
        expect(console.figure("Next delivery").locator("b")).to_have_text(verdict)
