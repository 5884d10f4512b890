"""Each action names its target, and acts on that alone."""

import re

from playwright.sync_api import expect

from .fault_page import (
    TWO_CAUSES,
    confirm_action,
    drain_input,
    get_job_banner,
    get_rows,
    list_fault_keys,
    open_cause,
    open_overview,
    send_keyed,
)
from .locators import expect_text, get_button, get_region


def test_the_selection_outlives_changes_of_the_list(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": key, "n": "x"} for key in ("ann", "bob")])
    drain_input(job)
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    expect(get_rows(page)).to_have_count(2)
    expect(get_region(page, "Original record")).to_contain_text("bob")

    # These push the selected fault off the page, and the discard makes the list load again.
    send_keyed(job, [{"key": f"new{index}", "n": "x"} for index in range(12)])
    expect_text(page, "Open 14")
    job.run_command("faults discard", "--key", "ann", "--yes")
    expect(get_region(page, "Faults")).to_contain_text("1 to 10 of 13")
    get_button(page, "Discard this…").click()
    for text in ("Discard this fault?", "Keybob", job.expand("double/T.in/0/1/1")):
        expect(page.get_by_role("dialog")).to_contain_text(text)
    get_button(page, "Discard").click()
    expect(get_job_banner(page)).to_contain_text(job.expand("Discarded 1 fault.Fault double/T.in/0/1/1"))
    expect(get_region(page, "Fault")).to_contain_text("This fault has been discarded")
    expect(get_region(page, "Original record")).to_contain_text("bob")
    expect(get_button(page, "Discard this…")).to_be_disabled()
    assert list_fault_keys(job, "discarded") == ["ann", "bob"]


def test_a_job_is_shown_with_its_cause_and_not_with_another(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": "ann", "n": -1}, {"key": "ann", "n": 1}, {"key": "bob", "n": "x"}])
    page = open_console(job.start_node())
    open_cause(page, "negative")
    confirm_action(page, "Replay…")
    expect(get_job_banner(page)).to_contain_text("of stage double, with the cause negative")
    expect(get_button(page, "Replay those too")).to_be_visible()

    open_overview(page)
    expect(get_job_banner(page)).to_contain_text("with the cause negative")
    open_cause(page, "this.n")
    expect(get_job_banner(page)).to_have_count(0)
    open_overview(page)
    get_button(page, "Replay those too").click()
    expect(get_job_banner(page)).to_contain_text("Replayed 1 fault: 0 passed, 1 failed again")
    assert [value for value in job.read_values("!double") if '"attempt":2' in value and "bob" in value] == []


def test_a_fault_that_fails_again_leads_to_its_next_attempt(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": "ann", "n": "x"}])
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    confirm_action(page, "Replay this…")
    expect(get_region(page, "Fault")).to_contain_text("This was attempt 1. The record has failed again since.")
    expect(get_button(page, "Replay this…")).to_be_disabled()
    expect(get_rows(page)).to_contain_text(["attempt 2"])

    page.get_by_role("link", name="Open the latest attempt").click()
    expect(get_region(page, "Fault")).to_contain_text(job.expand("double/T.in/0/0/2"))
    confirm_action(page, "Discard this…")
    expect_text(page, "Discarded 1 fault.")
    assert list_fault_keys(job, "open") == []


def test_an_action_that_finds_no_open_fault_is_a_warning(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": key, "n": "x"} for key in ("ann", "bob")])
    drain_input(job)
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    get_button(page, "Replay this…").click()
    job.run_command("faults discard", "--key", "bob", "--yes")
    get_button(page, "Replay").click()
    expect(get_job_banner(page)).to_contain_text(re.compile(r"Nothing was replayed\..*That fault is no longer open"))
    expect(get_job_banner(page)).to_contain_class("warn")
    assert list_fault_keys(job, "open") == ["ann"]


def test_closing_the_last_row_of_a_page_shows_the_page_before(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": f"k{index}", "n": "x"} for index in range(11)])
    drain_input(job)
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    page.get_by_role("link", name="Next").click()
    expect(get_region(page, "Original record")).to_contain_text('"k0"')
    confirm_action(page, "Discard this…")
    expect(get_region(page, "Faults")).to_contain_text("1 to 10 of 10")
    expect(get_region(page, "Original record")).to_contain_text('"k0"')
