"""The search box, superseded faults, and each fault's URL and downloads."""

import json

from playwright.sync_api import Page, expect

from .fault_page import TWO_CAUSES, drain_input, get_job_banner, get_rows, list_fault_keys, open_cause, send_keyed
from .locators import expect_text, get_button, get_region


def search_faults(page: Page, text: str, mode: str = "Text or id") -> None:
    page.get_by_label("Search by").select_option(label=mode)
    page.get_by_role("searchbox", name="Search faults").fill(text)
    page.get_by_role("searchbox", name="Search faults").press("Enter")


def expect_keys(page: Page, *keys: str) -> None:
    expect(get_rows(page).locator("code")).to_have_text(keys)


def test_one_box_searches_all_causes(job, open_console):
    job.write_topology(TWO_CAUSES)
    others = [{"key": f"k{index}", "n": "x"} for index in range(40)]
    customer = [{"key": "a", "n": "x", "name": "Zoë & co/#1"}, {"key": "ab", "n": -7, "name": "ZOË & CO/#1"}]
    send_keyed(job, [*customer, *others])
    drain_input(job)
    page = open_console(job.start_node())

    search_faults(page, "a", "Exact key")
    expect_keys(page, "a")
    search_faults(page, job.expand("double/T.in/0/5/1"))
    expect_keys(page, "k3")
    search_faults(page, "this.n < -5", "Bloblang condition")
    expect_keys(page, "ab")
    expect_text(page, "41 faults could not be tested")
    search_faults(page, 'env("HOME") != ""', "Bloblang condition")
    expect(page.get_by_role("alert")).to_contain_text("condition:1")
    search_faults(page, "")
    expect_text(page, "42 faults match")
    for first_row in (11, 21, 31, 41):
        page.get_by_role("link", name="Next").click()
        expect_text(page, f"{first_row} to ")
    expect_keys(page, "a", "ab")

    search_faults(page, "zoë & co/#1")
    expect_text(page, "2 faults match")
    page.reload()
    cause = get_region(page, "Matches by cause").get_by_role("listitem").filter(has_text="this.n")
    get_button(cause, "Discard matches…").click()
    expect(page.get_by_role("dialog")).to_contain_text("Discard 1 fault?")
    get_button(page, "Discard").click()
    expect(get_job_banner(page)).to_contain_text("Discarded 1 fault.The matches of a search")
    expect_keys(page, "ab")
    assert list_fault_keys(job, "discarded") == ["a"]


def test_a_search_shows_its_progress_and_is_cancelled(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": "a", "n": "x"}])
    page = open_console(job.start_node())
    # A real search of any size could end between two polls.
    progress = {"phase": "reading", "stage": "double", "done": 250_000, "total": 1_000_000}
    page.route("**/api/search", lambda route: route.fulfill(json={"progress": progress}))
    search_faults(page, "a")
    expect_text(page, "Searching double: reading the faults… 250,000 of 1,000,000")
    with page.expect_response("**/api/search/cancel") as response:
        page.get_by_role("link", name="Cancel").click()
    assert response.value.ok


def test_superseded_faults_are_marked_and_filtered(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": "ann", "n": "x"}, {"key": "bob", "n": "x"}, {"key": "bob", "n": 1}])
    drain_input(job)
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    expect(get_rows(page).filter(has_text="superseded").locator("code")).to_have_text(["bob"])
    expect(get_region(page, "Fault")).to_contain_text("the source has a later record with this key")
    page.get_by_role("link", name="Not superseded").click()
    expect_keys(page, "ann")
    page.get_by_role("link", name="Superseded", exact=True).click()
    expect_keys(page, "bob")


def test_a_fault_has_a_url_and_downloads(job, open_console):
    value = '{ "n":"x", "big":123456789012345678901234567890, "cost":1.10 }'
    job.environment["CATCHMENT_TOKEN"] = "correct-horse-battery"
    job.write_topology(TWO_CAUSES)
    job.send_values("T.in", [value, {"n": "y"}])
    drain_input(job)
    node = job.start_node()
    page = open_console(node)
    open_cause(page, "this.n")
    get_rows(page).last.click()
    expect(get_region(page, "Original record")).to_contain_text("1.10")
    link = page.get_by_role("link", name="Link to this fault").get_attribute("href")

    job.send_values("T.in", [{"n": "z"}] * 20)
    page = open_console(node, link)
    expect(get_region(page, "Original record")).to_contain_text("1.10")
    contents = []
    for name in ("Download the exact value", "Download as JSON"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        contents.append(download.value.path().read_text())
    exported = json.loads(contents[1])
    assert (contents[0], exported["value"], exported["error"]["stage"]) == (value, value, "double")

    for other_link in (link.replace("fault=double/0/0", "fault=double/0/1"), link.replace("/0/0&", "/0/9999&")):
        expect_text(open_console(node, other_link), "This fault no longer exists")
