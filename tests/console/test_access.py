"""Who can use the console, and with what: tokens, the keyboard, a small or dark screen, a poor connection."""

import pytest
from playwright.sync_api import expect

FULL, READ = "full-token-0123456789abcdef", "read-token-0123456789abcdef"
TABS = ["Overview", "Files", "Quarantine", "SQL", "Definition"]


def cities(console, name="cities"):
    console.deliver("a.csv", "id,city\n1,Oslo\n2\n")
    console.create(name, rows_read=2, schema="id int, city string")


@pytest.fixture
def guarded(start_console):
    console = start_console(ALLUVIUM_TOKEN=FULL, ALLUVIUM_READ_TOKEN=READ)
    cities(console)
    return console


def tab_to(console, control):
    expect(control).to_be_visible()
    for _ in range(40):
        console.page.keyboard.press("Tab")
        if control.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {control}")


def press(console, control):
    tab_to(console, control)
    console.page.keyboard.press("Enter")


def test_the_full_token_may_change_things_until_it_signs_out(guarded):
    guarded.open("cities")
    guarded.sign_in("wrong €")
    guarded.says("does not know this token")
    guarded.sign_in(FULL)
    guarded.shows_rows("written", 1)
    guarded.page.reload()
    guarded.button("Stop").click()
    guarded.has_state("stopped")
    expect(guarded.page.get_by_text("Read-only")).to_be_hidden()

    guarded.button("Sign out").click()
    guarded.page.reload()
    expect(guarded.page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert FULL not in guarded.page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")


def test_revert_and_signing_out_ask_before_they_discard_an_edit(guarded):
    dialog = guarded.dialog()
    guarded.open("cities", "definition")
    guarded.sign_in(FULL)
    guarded.edit("id int", "id long")
    typed = guarded.field("Definition").input_value()
    for name in ["Revert…", "Sign out"]:
        guarded.button(name).click()
        dialog.get_by_role("button", name="Cancel").click()
        expect(dialog).to_have_count(0)
        expect(guarded.field("Definition")).to_have_value(typed)

    guarded.button("Sign out").click()
    dialog.get_by_role("button", name="Sign out").click()
    guarded.sign_in(FULL)
    expect(guarded.field("Definition")).to_have_value(typed.replace("id long", "id int"))


def test_the_read_token_may_only_look_and_query(guarded):
    guarded.open()
    guarded.sign_in(READ)
    expect(guarded.page.get_by_text("Read-only")).to_be_visible()
    expect(guarded.link("cities")).to_be_visible()
    expect(guarded.link("New stream")).to_have_count(0)
    guarded.link("cities").click()
    barred = {
        "Files": ["Start", "Stop", "Retry all failed", "Unload a.csv"],
        "Quarantine": ["Replay…"],
        "Definition": ["Dry run", "Save", "Rebuild…", "Delete…"],
    }
    for tab, names in barred.items():
        guarded.link(tab).click()
        for name in names:
            expect(guarded.button(name)).to_be_disabled()
    expect(guarded.field("Definition")).not_to_be_editable()

    guarded.link("SQL").click()
    guarded.button("Run").click()
    expect(guarded.rows("Result")).to_have_text(["1Oslo"])
    guarded.button("Verify").click()
    guarded.says("The tables agree with the checkpoint.")


def test_the_keyboard_is_enough_and_polls_leave_it_alone(console):
    page, keys = console.page, console.page.keyboard
    cities(console)
    console.open()
    tab_to(console, console.link("cities"))
    console.deliver("b.csv", "id\n1\n", folder="other")
    other = {"source": {"files": {"path": "other"}}, "sinks": [{"delta": {"path": "other-lake"}}]}
    console.create("before", rows_read=1, **other)
    expect(console.rows("Streams")).to_contain_text(["before", "cities"])
    keys.press("Enter")
    expect(page.get_by_role("heading", name="cities")).to_be_focused()

    press(console, console.button("Stop"))
    console.has_state("stopped")
    expect(console.button("Stop")).to_be_focused()
    press(console, console.link("SQL"))
    tab_to(console, console.field("Query"))
    keys.press("Control+A")
    keys.type("select city")
    console.wait_for_poll()
    keys.type("\nfrom output")
    keys.press("Control+Enter")
    expect(console.rows("Result")).to_have_text(["Oslo"])

    press(console, console.link("Definition"))
    press(console, console.button("Delete…"))
    expect(console.button("Cancel")).to_be_focused()
    keys.press("Escape")
    expect(console.button("Delete…")).to_be_focused()
    assert console.api("GET", "cities")["state"] == "stopped"


def test_every_tab_fits_a_phone_in_either_theme(console):
    page, name = console.page, "long" * 30
    cities(console, name)
    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme="dark")
    console.open(name)
    contents = [console.rows("Last batches"), console.rows("Files"), console.rows("Quarantine")]
    for tab, content in zip(TABS, [*contents, console.field("Query"), console.field("Definition")], strict=True):
        console.link(tab).click()
        expect(content).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, tab

    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 20, 23)")
    page.get_by_label("Theme").select_option("Light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 247)")


def test_a_lost_connection_and_a_missing_stream_are_reported(console):
    console.open("cities")
    console.says("there is no stream `cities`")
    console.page.context.set_offline(True)
    expect(console.page.get_by_role("alert")).to_contain_text("The daemon did not answer.")
    cities(console)
    console.page.context.set_offline(False)
    console.shows_rows("written", 1)
    expect(console.page.get_by_role("alert")).to_be_empty()
