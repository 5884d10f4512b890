"""Sets up faults, and finds the parts of their pages."""

import json
from collections.abc import Iterable

from playwright.sync_api import Locator, Page, expect

from .job import Job
from .locators import get_button, get_region

# One stage, `double`, with two causes: a text in `n`, and a negative `n`.
TWO_CAUSES = """
streams: {T.in: {partitions: 1}}
stages:
  double:
    from: T.in
    processors:
      - mutation: root.twice = this.n * 2
      - switch: [{check: this.twice < 0, processors: [{fail: {message: negative}}]}]
    to: T.out
"""


def send_keyed(job: Job, values: Iterable[dict[str, object]]) -> None:
    """The field `key` of each value is also its record's key."""
    job.run_command("send", "T.in", "--key", "key", stdin="".join(f"{json.dumps(value)}\n" for value in values))


def drain_input(job: Job) -> None:
    """Settles all input, so that a page's first list has every fault."""
    job.run_command("run", "--drain", "--listen", "127.0.0.1:0")


def list_fault_keys(job: Job, state: str) -> list[str]:
    lines = job.run_command("faults show", "--json", "--state", state).splitlines()
    return sorted(json.loads(line)["key"] for line in lines)


def open_cause(page: Page, text: str) -> None:
    """Goes from the overview to the cause whose message has `text`, and waits for its selected fault."""
    get_region(page, "Faults by cause").get_by_role("link", name=text).click()
    expect(get_region(page, "Fault")).to_be_visible()


def open_overview(page: Page) -> None:
    page.get_by_role("link", name="Catchment", exact=True).click()


def get_rows(page: Page) -> Locator:
    return get_region(page, "Faults").locator(".fault-row")


def get_job_banner(page: Page) -> Locator:
    return page.locator(".banner.job")


def confirm_action(page: Page, button_name: str) -> None:
    """Presses a button such as `Replay this…`, and confirms its dialog."""
    get_button(page, button_name).click()
    get_button(page.get_by_role("dialog"), button_name.split(maxsplit=1)[0].removesuffix("…")).click()
