"""In an incident the console shows the right figures, leads to the right rows, and says what became of each action."""

import re

from deltalake import DeltaTable, write_deltalake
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


def test_a_rules_count_leads_to_its_own_rows_and_only_those_that_still_wait(console):
    rule = console.card("Failures by rule").get_by_role("listitem")
    prices(console)
    console.open("prices")
    expect(rule).to_have_text(["price_too_high2 waiting", "price1 waiting"])

    # The first rule becomes a warning and the second goes, but their rows are still in the quarantine.
    lenient = {"rule": "sql", "code": "price", "expr": "price > 0", "level": "warning"}
    console.define("prices", steps=[{"check": {"rules": [lenient]}}])
    expect(rule).to_have_text(["price_too_high2 waiting", "pricewarning1 waiting"])
    console.link("Show 1 quarantined row of price").click()
    expect(console.rows("Quarantine")).to_have_text([re.compile("2,-1")])
    console.confirm("Replay")
    console.says("Replayed 1 row: 1 written.")
    assert console.table("id") == [1, 2]

    console.link("Overview").click()
    expect(rule.get_by_role("link")).to_have_text(["2 waiting"])
    expect(rule.nth(1).locator("rect.quarantined")).to_have_attribute("width", "0.000%")
    console.link("Show 2 quarantined rows of price_too_high").click()
    expect(console.rows("Quarantine")).to_contain_text(["3,900", "4,901"])


def test_rows_that_an_earlier_release_quarantined_are_found_by_their_rule(console):
    prices(console)
    console.api("POST", "prices", "/stop")
    quarantine = console.daemon.home / "lake/_alluvium/prices/quarantine"
    rows = DeltaTable(quarantine).to_pyarrow_table(engine="datafusion")
    write_deltalake(quarantine, rows.drop_columns("codes"), mode="overwrite", schema_mode="overwrite")
    console.open("prices")
    console.link("Show 1 quarantined row of price").click()
    expect(console.rows("Quarantine")).to_have_text([re.compile("2,-1")])


def test_a_halted_stream_names_the_file_the_rule_and_the_next_step(console):
    console.deliver("a.csv", "id,price\n1,5\n")
    rule = {"rule": "sql", "code": "positive", "expr": "price > 0"}
    console.create("prices", rows_read=1, steps=[{"check": {"on_error": "fail", "rules": [rule]}}])
    console.open("prices")
    console.deliver("b.csv", PRICES)
    console.says("Mend or remove b.csv and press Start, or set on_error: quarantine")
    expect(console.card("Failures by rule")).to_have_text("Failures by rulepositivestops the stream")
    console.link("Files").click()
    console.says("b.csv waits to load: its line 3 stops the stream.")

    console.link("the definition").click()
    console.edit("on_error: fail", "on_error: quarantine")
    console.button("Save").click()
    console.link("Overview").click()
    console.shows_rows("quarantined", 1)
    expect(console.page.get_by_text("stops the stream").filter(visible=True)).to_have_count(0)


def test_a_rebuild_says_what_it_would_remove_and_the_figures_follow_it(console):
    console.deliver("a.csv", "id,price,note\n1,1.5,a\n2,2.5,b\n3,3.5,c\n4,4,d\n")
    console.create("prices", rows_read=4, schema="id int, price double, note string")
    console.open("prices")
    console.shows_rows("written", 4)
    console.button("Stop").click()
    console.has_state("stopped")
    console.link("Definition").click()
    console.edit("price double", "price int")
    console.edit("sinks:", "steps: [{select: [id, price]}]\nsinks:")
    console.button("Dry run").click()
    expect(console.rows("Output")).to_have_text(["44"])
    expect(console.page.get_by_text("Saving this would be refused")).to_be_visible()

    console.button("Rebuild…").click()
    expect(console.dialog().get_by_role("listitem")).to_have_text(
        [
            "The table's 4 rows would be replaced.",
            "A sample had 4 rows: 1 written, 3 quarantined.",
            "At that rate the table would lose about 3 rows.",
            "These columns would go: note.",
            "These would change their type: price from double to int.",
        ]
    )
    assert console.table("id") == [1, 2, 3, 4]
    console.dialog().get_by_role("button", name="Rebuild").click()
    expect(console.page.locator(".notice.warning", has_text="Rebuilt from 4 rows: 1 written")).to_be_in_viewport()
    assert console.table("id") == [4]

    console.link("Overview").click()
    console.shows_rows("written", 1)
    console.has_state("stopped")
    console.link("Streams").click()
    expect(console.rows("Streams").get_by_role("cell").nth(5)).to_have_text("3")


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


def test_a_proxys_timeout_is_not_taken_for_a_refusal(console):
    def time_out(request):
        request.fetch()
        request.fulfill(status=504, body="<h1>Gateway Timeout</h1>")

    def time_out_on(method):
        console.page.route(
            "**/v1/streams/prices*",
            lambda route: time_out(route) if route.request.method == method else route.fallback(),
        )

    prices(console)
    console.open("prices", "definition")
    console.edit("price > 0", "price > 1")
    time_out_on("PUT")
    console.button("Save").click()
    console.says("The answer was lost, but the request took effect. Saved.")
    time_out_on("DELETE")
    console.confirm("Delete")
    expect(console.page.get_by_text("There are no streams yet.")).to_be_visible()


def test_a_replay_that_loses_its_connection_says_whether_it_took_effect(console):
    prices(console)
    console.define("prices", steps=rules(price="price > 0"))
    console.open("prices", "quarantine")
    for arrives, news, ids in [(False, "did not take effect", [1]), (True, "Replayed 3 rows: 2 written", [1, 3, 4])]:
        lose_next(console, "replay", arrives=arrives)
        console.confirm("Replay")
        reconnect(console)
        console.says(news)
        assert console.table("id") == ids
    expect(console.rows("Quarantine")).to_have_count(1)
    expect(console.page.get_by_text("did not")).to_have_count(0)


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
