"""The definition editor never loses or alters what it was given."""

import re

import yaml
from playwright.sync_api import expect

from processes import free_address

AWKWARD = [
    *["", " a", "a ", "a, b", "a: b", "a:", "a:b", "a #b", "- a", "[a]", "{a}", "*a", "&a", "!a", "|", "%", "@", "~"],
    *["null", "NULL", "true", "no", "007", "1.50", "1e3", "0x1f", "0b1", ".inf", "10m", "2024-01-01", "<<", "---"],
    *["it's", '"', "\\N", "a\nb", "\t", "\x7f\x85\u2028\ufeff", "é😀", "${HOME}", "s3://a/b"],
]
FILES = {"files": {"path": "landing"}}


def stopped(console, name, **settings):
    definition = {"source": FILES, "sinks": [{"delta": {"path": "lake"}}], **settings}
    return console.api("PUT", name, "?start=false", data=yaml.safe_dump(definition))["definition"]


def test_saving_an_untouched_definition_changes_nothing(console):
    rule = {"rule": "allowed_values", "columns": ["a"], "values": AWKWARD, "level": "warning"}
    short_lists = {f"c{at}": [text, "b"] for at, text in enumerate(AWKWARD)}
    before = stopped(
        console,
        "a: b",
        source={"files": {"path": "landing", "recursive": False, "max_files_per_trigger": 2**53 + 1}},
        format={"csv": {"sep": "\t", "quote": "", "aliases": short_lists}},
        steps=[{"check": {"rules": [rule]}}],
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


def test_a_hidden_secret_is_not_saved_back(start_console):
    # The stream is never started, so nothing is sent there.
    url = f"http://{free_address()}"
    console = start_console(ALLUVIUM_ALLOWED_LOCATIONS=f".,{url}")
    hook = {"http": {"url": url, "headers": {"X-Key": "hunter2"}}}
    stopped(console, "hook", sinks=[hook], checkpoint="progress")
    console.open("hook", "definition")
    console.says("in place of _redacted_ on line 9")
    assert "hunter2" not in console.field("Definition").input_value()
    console.button("Save").click()
    console.says("put the secret back")

    console.edit("_redacted_", "hunter3")
    console.button("Save").click()
    console.says("Saved.")
    expect(console.field("Definition")).to_have_value(re.compile("X-Key: _redacted_"))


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
    console.says("on line 5; did you mean `trigger`?")
    assert editor.evaluate("area => area.value.slice(0, area.selectionStart)").endswith("triger: once")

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
