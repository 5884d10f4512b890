"""What the page shows when its node, or the node's log, does not respond, and how it counts records."""

import re
import signal

from playwright.sync_api import Locator, Page, expect

from .interception import rewrite_overviews
from .job import DOUBLE
from .locators import get_button

GENERATING = "stages:\n  make: {from: {generate: {mapping: root.n = 1, interval: 100ms}}, to: T.out}"
# The page is taller than this window.
SHORT_WINDOW = {"viewport": {"width": 1200, "height": 300}}


def get_alert(page: Page, text: str) -> Locator:
    return page.get_by_role("status").filter(has_text=text)


def scroll_to_bottom(page: Page) -> None:
    assert page.evaluate("() => { scrollTo(0, document.body.scrollHeight); return scrollY }") > 200


def expect_live(page: Page) -> None:
    expect(page.locator(".edge.flowing")).to_have_count(2)
    expect(page.locator(".stage.running")).to_have_count(1)
    expect(get_alert(page, "not live")).to_have_count(0)


def expect_stale(page: Page, cause: str) -> None:
    expect(get_alert(page, "This page is not live.")).to_contain_text(cause)
    expect(get_alert(page, "This page is not live.")).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".edge.flowing, .running")).to_have_count(0)
    expect(page.get_by_role("link", name="stage make: unknown, per second –")).to_be_attached()
    expect(get_button(page, "Pause make")).to_be_disabled()
    expect(page).to_have_title(re.compile("^Not live"))


def test_a_frozen_node_is_not_shown_as_live(job, open_console):
    job.write_topology(GENERATING)
    node = job.start_node()
    page = open_console(node, allow_failed_requests=True, **SHORT_WINDOW)
    expect_live(page)
    scroll_to_bottom(page)
    node.process.send_signal(signal.SIGSTOP)
    expect_stale(page, f"The node at {node.address} did not respond within 10 s.")
    node.process.send_signal(signal.SIGCONT)
    expect_live(page)


def test_a_stopped_node_and_a_failed_action_are_shown_on_screen(job, open_console):
    job.write_topology(GENERATING)
    node = job.start_node()
    page = open_console(node, allow_failed_requests=True, **SHORT_WINDOW)
    expect_live(page)
    get_button(page, "Pause make").click()
    scroll_to_bottom(page)
    job.kill_processes()
    expect_stale(page, "cannot be reached")

    get_button(page.get_by_role("dialog"), "Pause").click()
    failure = get_alert(page, "The request may still take effect")
    expect(failure).to_be_in_viewport(ratio=0.99)
    get_button(failure, "Close").click()
    expect(failure).to_have_count(0)

    job.start_node(address=node.address)
    expect_live(page)


def test_an_old_cluster_status_is_not_shown_as_live(job, open_console):
    job.write_topology(DOUBLE + "streams: {T.in: {}}")
    page = open_console(job.start_node())
    expect(page.get_by_role("link", name="stage double: running")).to_be_visible()

    def add_ten_minutes(overview: dict) -> None:
        if overview["nodes"] is not None:
            overview["cluster_age_ms"] += 600_000

    rewrite_overviews(page, add_ten_minutes)
    expect(get_alert(page, "The node cannot read the log")).to_contain_text("10 min old")
    expect(page.get_by_role("link", name="stage double: unknown")).to_be_visible()
    page.unroute_all(behavior="wait")
    expect(page.get_by_role("link", name="stage double: running")).to_be_visible()


def test_a_record_is_counted_once_however_many_stages_read_it(job, open_console):
    job.write_topology("""
streams: {T.orders: {}, T.payments: {}}
stages:
  clean: {from: T.orders, to: T.clean}
  audit: {from: T.orders, to: T.audited}
  ship: {from: T.clean, to: T.shipped}
  merge: {from: [T.shipped, T.payments], to: T.archive.merged}
  store: {from: {pattern: 'T.archive.*'}, to: T.stored}
collectors:
  errors: {from: '!clean', to: T.errors}
""")
    # Each second has 100 orders, of which 10 fail, and 30 payments.
    rates = {"clean": (90, 10), "audit": (100, 0), "ship": (90, 0), "merge": (120, 0), "errors": (10, 0)}
    # The pattern matches the output of `merge`, and 5 records from outside.
    rates["store"] = (125, 0)

    def set_counters(overview: dict) -> None:
        for stage in overview["stages"]:
            written, faulted = (rate * overview["now_ms"] / 1000 for rate in rates[stage["name"]])
            stage["local"] |= {"settled": written + faulted, "faulted": faulted, "outputs": [written]}

    page = open_console(job.start_node())
    rewrite_overviews(page, set_counters)
    tile = page.locator(".tile", has_text="Records a second")
    expect(tile.locator("dd")).to_have_text(["135", "entering on this node; 10 faults a second"])
    page.unroute_all(behavior="wait")
