import os
import re
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from deltalake import DeltaTable
from playwright.sync_api import Page, expect, sync_playwright

from processes import PATIENCE, http, wait_for
from product import Alluvium, Daemon

SOURCES = Path(__file__).resolve().parents[2] / "src/api/console"
POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
# Without these, Chromium calls Google as it starts.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAGE_PATIENCE_MS = 30_000

expect.set_options(timeout=PAGE_PATIENCE_MS)


def pytest_addoption(parser):
    parser.addoption("--from-disk", action="store_true", help="test src/api/console, not the files in the binary")


@dataclass
class Console:
    """A daemon, and a browser's tab for it."""

    page: Page
    daemon: Daemon
    token: str | None

    def open(self, stream=None, tab="overview"):
        self.page.goto(self.daemon.url + (f"/#/streams/{quote(stream, safe='')}/{tab}" if stream else "/"))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_role("textbox", name=name, exact=True)

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def figure(self, name):
        return self.page.locator(".figures > div").filter(has_text=name)

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def says(self, text):
        expect(self.page.get_by_role("status").filter(has_text=text)).to_be_visible()

    def confirm(self, verb, subject=None):
        self.button(f"{verb} {subject}" if subject else f"{verb}…").click()
        self.dialog().get_by_role("button", name=verb).click()

    def dialog(self):
        return self.page.get_by_role("dialog")

    def edit(self, old, new):
        editor = self.field("Definition")
        expect(editor).not_to_have_value("")
        assert old in editor.input_value()
        editor.fill(editor.input_value().replace(old, new))

    def shows_rows(self, outcome, count):
        line = self.card("Where the rows went").get_by_role("listitem").filter(has_text=outcome)
        expect(line.locator("b")).to_have_text(str(count))

    def wait_for_poll(self):
        """A poll has been drawn once the next one starts."""
        for _ in range(2):
            self.page.wait_for_event("request", is_poll)

    def sign_in(self, token):
        expect(self.page.get_by_label("Token")).to_be_focused()
        self.page.keyboard.type(token)
        self.page.keyboard.press("Enter")

    def has_state(self, state):
        expect(self.page.locator(".title .badge").first).to_have_text(state)

    def api(self, method, stream, route="", **options):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        url = f"{self.daemon.url}/v1/streams/{quote(stream, safe='')}{route}"
        reply = http.request(method, url, headers=headers, timeout=PATIENCE, **options)
        assert reply.ok, reply.text
        return reply.json()

    def deliver(self, name, content, folder="landing"):
        draft = self.daemon.home / "draft"
        draft.write_text(content)
        (self.daemon.home / folder).mkdir(parents=True, exist_ok=True)
        draft.replace(self.daemon.home / folder / name)

    def define(self, name, options="", **settings):
        """Makes a stream from `landing` to `lake`."""
        definition = {"source": {"files": {"path": "landing"}}, "sinks": [{"delta": {"path": "lake"}}], **settings}
        return self.api("PUT", name, options, json=definition)

    def create(self, name, *, rows_read, **settings):
        """Makes a stream, and waits for its first rows."""
        self.define(name, **settings)
        wait_for(lambda: self.api("GET", name)["totals"]["rows_read"] == rows_read, f"{rows_read} rows")

    def table(self, column, folder="lake"):
        """A column's values in order, as delta-rs reads them."""
        return sorted(DeltaTable(self.daemon.home / folder).to_pyarrow_table(engine="datafusion")[column].to_pylist())


def is_poll(request):
    return request.method == "GET" and re.fullmatch(".*/v1/streams(/[^/]+)?", urlsplit(request.url).path) is not None


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("ALLUVIUM_CHROMIUM", "chromium"))
    if not program or "ALLUVIUM_BIN" not in os.environ:
        pytest.exit("Chromium or ALLUVIUM_BIN is missing; run scripts/console-checks", returncode=2)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as chromium:
        yield chromium


def serve_from_disk(route):
    name = urlsplit(route.request.url).path.rpartition("/")[2] or "index.html"
    route.fulfill(path=SOURCES / name, headers={"Content-Security-Policy": POLICY})


@contextmanager
def watched_page(browser, url, is_from_disk):
    """Fails its test on a script's error, a breach of the policy, or a request to another origin."""
    faults = []

    def on_request(request):
        if not request.url.removeprefix("blob:").startswith(f"{url}/"):
            faults.append(f"a request for {request.url}")

    def on_message(message):
        # Chromium logs every refusal by the API in these words.
        is_refusal = message.text.startswith("Failed to load resource") and "/console/" not in message.location["url"]
        if message.type == "error" and not is_refusal:
            faults.append(message.text)

    with browser.new_context() as context:
        context.set_default_timeout(PAGE_PATIENCE_MS)
        if is_from_disk:
            context.route(f"{url}/", serve_from_disk)
            context.route(f"{url}/console/*", serve_from_disk)
        page = context.new_page()
        page.on("request", on_request)
        page.on("console", on_message)
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
    assert faults == []


@pytest.fixture
def alluvium(tmp_path):
    return Alluvium(Path(os.environ["ALLUVIUM_BIN"]), tmp_path, {})


@pytest.fixture
def console_of(browser, pytestconfig):
    """Opens a browser's tab for a daemon that the test has started."""

    @contextmanager
    def opened(daemon, token=None):
        with watched_page(browser, daemon.url, pytestconfig.getoption("from_disk")) as page:
            yield Console(page, daemon, token)

    return opened


@pytest.fixture
def start_console(alluvium, console_of):
    with ExitStack() as stack:

        def start(**variables):
            alluvium.variables.update(variables)
            daemon = stack.enter_context(alluvium.serve())
            return stack.enter_context(console_of(daemon, variables.get("ALLUVIUM_TOKEN")))

        yield start


@pytest.fixture
def console(start_console):
    return start_console()
