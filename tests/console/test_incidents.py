"""In an incident the console shows the right figures, leads to the right rows, and says what became of each action."""

import re

from playwright.sync_api import expect

from processes import wait_for

PRICES = "id,price\n1,5\n2,-1\n3,900\n4,901\n"


def rules(**conditions):
    return [{"check": {"rules": [{"rule": "sql", "code": code, "expr": expr} for code, expr in conditions.items()]}}]


def prices(console):
    console.deliver("a.csv", PRICES)
    console.create("prices", rows_read=4, steps=rules(price="price > 0", price_too_high="price < 100"))


def lose_next(console, route, *, arrives):
    """The network goes down during the next request for `route`, and comes back once the console has noticed."""

    def lose(request):
        if arrives:
            request.fetch()
        console.page.context.set_offline(True)
        request.abort()

    console.page.route(f"**/{route}", lose, times=1)


def reconnect(console):
    expect(console.page.get_by_role("alert")).to_contain_text("The daemon did not answer.")
    console.page.context.set_offline(False)
    expect(console.page.get_by_role("alert")).to_be_empty()


def test_a_cause_leads_to_as_many_records_as_it_counts(console):
    console.deliver("a.csv", "id,n\n1\n2\nx,1\n")
    console.deliver("b.csv", "id,n\n3\n4\n5\n")
    console.deliver("c.csv", "id,n\n6\n")
    console.create("ids", rows_read=7, schema="id int, n int")
    console.open("ids", "quarantine")
    console.field("Where").fill("source = 'a.csv' or source = 'c.csv'")
    console.button("Apply").click()
    console.button("malformed · 3").click()
    sources = ["a.csv", "a.csv", "c.csv"]
    expect(console.rows("Quarantine").locator("td:first-child")).to_have_text(sources)

    # The condition is in the address, and a visit to another tab keeps it.
    console.page.reload()
    console.link("SQL").click()
    console.link("Quarantine").click()
    console.wait_for_poll()
    expect(console.rows("Quarantine").locator("td:first-child")).to_have_text(sources)


def test_a_second_click_on_stop_does_not_start_the_stream(console):
    prices(console)
    console.open("prices")
    console.has_state("running")
    box = console.button("Stop").bounding_box()
    console.button("Stop").dblclick()
    console.has_state("stopped")
    console.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    console.wait_for_poll()
    assert console.api("GET", "prices")["state"] == "stopped"


def test_a_tables_button_overtakes_a_slow_query_and_the_query_can_be_had_back(console):
    page, held, typed = console.page, [], "select 'slow' as speed"
    prices(console)
    console.open("prices", "sql")
    page.route("**/query", lambda request: held.append(request), times=1)
    console.field("Query").fill(typed)
    console.button("Run").click()
    console.button("files").click()
    expect(console.rows("Result")).to_contain_text(["a.csv"])
    with page.expect_request_finished(lambda request: request.url.endswith("/query")):
        held[0].continue_()
    console.wait_for_poll()
    expect(console.rows("Result")).to_contain_text(["a.csv"])

    console.button("batches").click()
    console.button("Back to my query").click()
    expect(console.field("Query")).to_have_value(typed)


def test_the_quarantine_recovers_from_a_lost_connection(console):
    prices(console)
    lose_next(console, "query", arrives=True)
    console.open("prices", "quarantine")
    console.says("The daemon did not answer.")
    reconnect(console)
    expect(console.rows("Quarantine")).to_have_count(3)
    expect(console.page.get_by_text("did not answer")).to_have_count(0)


def test_a_stop_that_loses_its_connection_says_whether_it_took_effect(console):
    prices(console)
    console.open("prices")
    for arrives, news, state in [(False, "did not take effect", "running"), (True, "stream was stopped", "stopped")]:
        lose_next(console, "stop", arrives=arrives)
        console.button("Stop").click()
        reconnect(console)
        console.says(news)
        console.has_state(state)


def test_a_retry_reports_its_outcome(console):
    console.deliver("bad.csv", "x,y\n1,1\n")
    console.deliver("good.csv", "id,n\n1,1\n")
    console.create("ids", rows_read=1, schema="id int, n int")
    console.open("ids", "files")
    console.button("Retry all failed").click()
    console.says("Tried 1 file: 1 failed again.")

    console.button("Stop").click()
    console.has_state("stopped")
    console.button("Retry bad.csv").click()
    console.says("1 file will be tried again once the stream runs.")
    console.deliver("bad.csv", "id,n\n2,1\n")
    console.button("Start").click()
    console.says("bad.csv is loaded, with 1 row: 1 written.")
    assert console.table("id") == [1, 2]


def test_the_list_puts_trouble_first_and_keeps_its_filter_in_the_address(console):
    page, names = console.page, console.rows("Streams").locator(".name")

    def define(name, content=None, **settings):
        if content:
            console.deliver("a.csv", content, folder=name)
        places = {"source": {"files": {"path": name}}, "sinks": [{"delta": {"path": f"{name}-lake"}}]}
        console.define(name, "" if content else "?start=false", schema="id int, n int", **places, **settings)

    for number in range(28):
        define(f"calm-{number:02}")
    define("with-a-bad-file", "x,y\n1,1\n")
    define("zealous")
    console.deliver("a.csv", "id,n\n1\n", folder="zealous")
    define("zealous", format={"csv": {"mode": "fail_fast"}})
    console.api("POST", "zealous", "/start")
    wait_for(lambda: console.api("GET", "zealous")["state"] == "failed", "the stream to fail")
    console.open()
    expect(names.nth(0)).to_have_text("zealous")
    expect(names.nth(1)).to_have_text("with-a-bad-file")
    expect(names.nth(1)).to_be_in_viewport()
    expect(page.get_by_text("1 failed · 1 with failed files · 1 running · 28 stopped")).to_be_visible()

    page.get_by_label("Filter").fill("fail")
    expect(names).to_have_text(["zealous", "with-a-bad-file"])
    console.link("1 failed file").click()
    expect(page).to_have_url(re.compile(r"/files\?status=failed$"))
    page.reload()
    expect(page.get_by_label("Status")).to_have_value("failed")
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("fail")
    expect(names).to_have_text(["zealous", "with-a-bad-file"])
