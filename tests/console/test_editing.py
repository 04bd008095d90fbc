"""The definition editor never loses or alters what it was given."""

import re

from endpoints import listening
from playwright.sync_api import expect

from processes import wait_for
from s3 import Reply

AWKWARD = [
    *["", " a", "a ", "a, b", "a: b", "a:", "a:b", "a #b", "- a", "[a]", "{a}", "*a", "&a", "!a", "|", "%", "@", "~"],
    *["null", "NULL", "true", "no", "007", "1.50", "1e3", "0x1f", "0b1", ".inf", "10m", "2024-01-01", "<<", "---"],
    *["it's", '"', "\\N", "a\nb", "\t", "\x7f\x85\u2028\ufeff", "é😀", "${HOME}", "s3://a/b"],
]
ORDERS = """\
# Orders, as the shop sends them.
source: {files: {path: landing}}  # Relative on purpose.
schema: id int, price double
steps:
  - derive:
      total: price * 2
      "2024": total + 1
  - check:
      rules:
{rules}
sinks:
  - delta: {path: lake}
""".replace(
    "{rules}", "\n".join(f"        - {{rule: range, columns: [id], max: {n}, code: c{n}}}" for n in range(10, 50))
)


def stopped(console, name, **settings):
    return console.define(name, "?start=false", **settings)["definition"]


def stopped_as_written(console, name, text):
    console.api("PUT", name, "?start=false", data=text.encode())


def test_saving_a_definition_that_came_as_json_changes_nothing(console):
    rule = {"rule": "allowed_values", "columns": ["a"], "values": AWKWARD, "level": "warning"}
    short_lists = {f"c{at}": [text, "b"] for at, text in enumerate(AWKWARD)}
    before = stopped(
        console,
        "a: b",
        source={"files": {"path": "landing", "recursive": False, "max_files_per_trigger": 2**53 + 1}},
        format={"csv": {"sep": "\t", "quote": "", "aliases": short_lists}},
        steps=[{"derive": {"total": "1", "2024": "total + 1"}}, {"check": {"rules": [rule]}}],
        sinks=[{"delta": {"path": "lake", "properties": {text: text for text in AWKWARD if text}}}, {"console": {}}],
        schema=", ".join(["a string", *(f" c{at} decimal(8, 2)"[at % 2 :] for at in range(len(AWKWARD)))]),
        trigger={"interval": "90s"},
    )
    console.open("a: b", "definition")
    expect(console.field("Definition")).to_have_value(re.compile("schema: >-"))
    assert "on_change" not in console.field("Definition").input_value()
    console.button("Save").click()
    console.says("Saved.")
    after = console.api("GET", "a: b")
    assert (after["definition"], after["state"]) == (before, "stopped")
    assert list(after["definition"]["steps"][0]["derive"]) == ["total", "2024"]


def test_the_editor_shows_the_text_as_it_was_written(console):
    editor = console.field("Definition")
    console.deliver("a.csv", "id,price\n1,10\n")
    stopped_as_written(console, "orders", ORDERS.replace("\n", "\r\n"))
    console.open("orders", "definition")
    expect(editor).to_have_value(ORDERS)
    console.wait_for_poll()
    expect(console.page.get_by_text("Not saved")).to_be_hidden()

    console.edit("the shop", "the shops")
    console.button("Save").click()
    console.says("Saved.")
    console.button("Start").click()
    console.link("Overview").click()
    console.shows_rows("written", 1)
    assert console.table("2024") == [21]
    console.page.reload()
    console.link("Definition").click()
    expect(editor).to_have_value(ORDERS.replace("the shop", "the shops"))


def test_what_infer_prints_is_pasted_and_kept(console, alluvium):
    console.deliver("a.csv", "id,price\n1,10\n", folder="orders")
    text = alluvium("infer", console.daemon.home / "orders").stdout
    console.open()
    console.link("New stream").click()
    console.field("Definition").fill(text)
    expect(console.field("Name")).to_have_value("orders")
    console.button("Create").click()
    console.shows_rows("written", 1)
    console.link("Definition").click()
    expect(console.field("Definition")).to_have_value(text)


def test_the_line_of_a_mistake_is_marked_and_in_view_with_its_message(console):
    editor, mark = console.field("Definition"), console.page.locator(".editor mark")
    console.deliver("a.csv", "id,price\n1,10\n")
    stopped_as_written(console, "orders", ORDERS)
    console.open("orders", "definition")
    expect(editor).to_have_value(ORDERS)
    mistakes = [("[id], max: 45", "[idd], max: 45", "idd"), ("double", "duoble", "duoble")]
    for right, wrong, word in [*mistakes, ("range, columns: [id], max: 40", "rnge, columns: [id], max: 40", "rnge")]:
        text = ORDERS.replace(right, wrong)
        line = text[: text.index(wrong)].count("\n") + 1
        editor.fill(text)
        expect(mark).to_have_count(0)
        editor.press("Control+Enter")
        expect(mark).to_have_text(str(line))
        expect(mark).to_be_in_viewport(ratio=1)
        expect(console.page.get_by_role("status").filter(has_text=word)).to_be_in_viewport(ratio=1)
        assert editor.evaluate("area => area.value.slice(0, area.selectionStart)").count("\n") + 1 == line


def test_a_hidden_secret_need_not_be_typed_again(start_console):
    keys = []

    def receive(request):
        keys.append(request.headers["x-key"])
        return Reply(200)

    def sends(name):
        keys.clear()
        console.deliver(name, "id\n1\n")
        return wait_for(lambda: set(keys), "a request")

    with listening(receive) as url:
        console = start_console(ALLUVIUM_ALLOWED_LOCATIONS=f".,{url}")
        hook = f"{{http: {{url: '{url}', headers: {{X-Key: hunter2}}}}}}"
        text = f"source: {{files: {{path: landing}}}}\nschema: id int\ncheckpoint: progress\nsinks: [{hook}]\n"
        (console.daemon.home / "landing").mkdir()
        console.api("PUT", "hook", data=text)
        console.open("hook", "definition")
        expect(console.field("Definition")).to_have_value(re.compile("X-Key: .?_redacted_"))
        assert "hunter2" not in console.field("Definition").input_value()
        console.edit("id int", "id long")
        console.button("Dry run").click()
        expect(console.card("Dry run")).to_be_visible()
        console.button("Save").click()
        console.says("Saved.")
        assert sends("a.csv") == {"hunter2"}

        console.edit("_redacted_", "hunter3")
        console.button("Save").click()
        expect(console.field("Definition")).to_have_value(re.compile("X-Key: .?_redacted_"))
        expect(console.page.get_by_text("Not saved")).to_be_hidden()
        assert sends("b.csv") == {"hunter3"}


def test_an_inferred_schema_is_offered_for_editing(console):
    editor = console.field("Definition")
    console.deliver("a.csv", "id,unit price,2024\n1,10,a\n")
    console.create("orders", rows_read=1, source={"files": {"path": "landing", "metadata": True}})
    console.open("orders", "definition")
    console.edit("sinks:", "schema: id string\nsinks:")
    typed = editor.input_value()
    console.says("this one leaves out unit_price, 2024.")
    console.button("Edit the inferred schema").click()
    whole = "schema: >-\n  id long,\n  unit_price long,\n  `2024` string"
    expect(editor).to_have_value(typed.replace("schema: id string", whole))
    editor.press("Control+Z")
    expect(editor).to_have_value(typed)

    console.confirm("Revert")
    console.button("Edit the inferred schema").click()
    console.edit("id long", "id string")
    console.button("Save").click()
    console.says("Saved.")
    expect(console.button("Edit the inferred schema")).to_have_count(0)
    console.deliver("b.csv", "id,unit price,2024\nx,20,b\n")
    console.link("Overview").click()
    console.shows_rows("written", 2)
    assert [console.table(name) for name in ["id", "unit_price", "2024"]] == [["1", "x"], [10, 20], ["a", "b"]]


def test_an_edit_outlasts_polls_other_pages_and_another_editor(console):
    stopped(console, "orders")
    console.open("orders", "definition")
    editor = console.field("Definition")
    console.edit("sinks:", "triger: once\nsinks:")
    typed = editor.input_value()
    stopped(console, "orders", schema="id int")
    console.says("has changed since this edit began")
    expect(editor).to_be_focused()

    console.link("Streams").click()
    console.link("orders").click()
    console.link("Definition").click()
    console.says("has changed since this edit began")
    expect(editor).to_have_value(typed)
    console.button("Save").click()
    console.says("did you mean `trigger`?")
    assert editor.evaluate("area => area.value.slice(area.selectionStart)").startswith("triger: once")

    console.confirm("Revert")
    expect(editor).to_have_value(re.compile("schema: id int"))


def test_a_new_streams_form_outlasts_a_visit_to_the_list(console):
    start = console.page.get_by_label("Start it at once")
    console.open()
    console.link("New stream").click()
    console.field("Name").fill("orders")
    start.uncheck()
    console.link("Streams").click()
    console.link("New stream").click()
    expect(console.field("Name")).to_have_value("orders")
    expect(start).not_to_be_checked()
    console.edit("landing/orders", "landing")
    console.button("Create").click()
    console.has_state("stopped")

    console.link("Streams").click()
    console.link("New stream").click()
    expect(console.field("Name")).to_have_value("")
    expect(start).to_be_checked()


def test_a_pasted_definition_brings_its_name(console):
    console.open()
    console.link("New stream").click()
    for name, spelling in [("a b", "a b  # note"), ('say "hi"', r'"say \"hi\""'), ("it's #1", "'it''s #1' # note")]:
        console.field("Definition").fill(f"source:\n  name: other\nname: {spelling}\n")
        expect(console.field("Name")).to_have_value(name)


def test_a_new_stream_does_not_replace_one_of_its_name(console):
    before = stopped(console, "orders")
    console.open()
    console.link("New stream").click()
    console.edit("sinks:", "name: orders\nsinks:")
    expect(console.field("Name")).to_have_value("orders")
    console.button("Create").click()
    console.says("There is already a stream named orders.")
    assert console.api("GET", "orders")["definition"] == before
