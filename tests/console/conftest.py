"""Fixtures that run the binary and open its console in headless Chromium."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, Route, expect, sync_playwright

from .job import ROOT, TIMEOUT_SECONDS, Job, Node

# The browser must connect only to the node.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def pytest_addoption(parser):
    parser.addoption("--binary", type=Path, default=ROOT / "target/debug/catchment", help="the binary under test")
    parser.addoption("--assets-from-disk", action="store_true", help="serve crates/console/assets, with no rebuild")


@pytest.fixture(scope="session")
def browser():
    executable_path = shutil.which("chromium")
    assert executable_path, "chromium is not on PATH: run the tests through tests/run"
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)


@pytest.fixture
def job(request, tmp_path):
    """On the embedded log, unless the test sets `is_on_kafka`."""
    job = Job(request.config.getoption("--binary").resolve(), tmp_path)
    yield job
    job.kill_processes()
    for log_path in sorted(tmp_path.glob("node*.log")):
        print(f"--- {log_path.name}\n{log_path.read_text()[-8000:]}")


def serve_asset_from_disk(route: Route) -> None:
    name = urlsplit(route.request.url).path.removeprefix("/")
    # The document keeps the node's security headers.
    response = None if name else route.fetch()
    route.fulfill(response=response, path=ROOT / "crates/console/assets" / (name or "index.html"))


@pytest.fixture
def open_console(request, browser, job):
    """Returns a function that opens a node's console. The test fails if a page logs an error or calls another host."""
    pages: list[Page] = []
    problems: list[str] = []

    def open_page(node: Node, fragment: str = "", allow_failed_requests: bool = False, **options) -> Page:
        """`options` go to Playwright's `new_page`, such as `viewport` and `color_scheme`."""
        url = f"http://{node.address}/"
        if token := job.environment.get("CATCHMENT_TOKEN"):
            options["http_credentials"] = {"username": "ada", "password": token}
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)

        def check_message(message) -> None:
            is_allowed = allow_failed_requests and message.text.startswith("Failed to load resource")
            if message.type == "error" and not is_allowed:
                problems.append(message.text)

        page.on("console", check_message)
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("request", lambda sent: None if sent.url.startswith(url) else problems.append(sent.url))
        if request.config.getoption("--assets-from-disk"):
            page.route(lambda sent_url: not sent_url.startswith(f"{url}api/"), serve_asset_from_disk)
        page.goto(url + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems
