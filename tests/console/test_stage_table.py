"""The table of stages, and the banners of those that do not run."""

from playwright.sync_api import expect

from .locators import expect_text, get_button, press_enter
from .topologies import DESKTOP, PHONE

STAGES = """
stages:
  s1: {from: T.a, to: T.x}
  s2: {from: T.b, processors: [{mutation: root.twice = this.n * 2}], to: T.y}
  s10: {from: T.c, to: T.z}
  s11: {from: T.x, to: T.w}
streams: {T.a: {}, T.b: {}, T.c: {}}
"""


def test_the_table_sorts_and_filters(job, open_console):
    job.write_topology(STAGES)
    job.send_values("T.b", [{"n": "x"}])
    job.run_command("run", "--drain", "--listen", "127.0.0.1:0")
    for stage, lag in [("s10", 2), ("s11", 10)]:
        job.run_command("pause", stage)
        job.send_values("T.c" if stage == "s10" else "T.x", [{}] * lag)
    page = open_console(job.start_node(), **DESKTOP)
    expect_text(page, "2 stages are paused.")
    expect(page.locator(".tiles")).to_contain_text("2 of 42 paused")
    press_enter(get_button(page, "Table"))
    table = page.get_by_role("table", name="Stages")
    names = table.get_by_role("link")
    expect(names).to_have_text(["s10", "s11", "s2", "s1"])
    for column, direction, expected in [
        ("Stage", "ascending", ["s1", "s2", "s10", "s11"]),
        ("Stage", "descending", ["s11", "s10", "s2", "s1"]),
        ("Open faults", "descending", ["s2", "s1", "s10", "s11"]),
        ("Lag", "descending", ["s11", "s10", "s1", "s2"]),
    ]:
        press_enter(get_button(table, column))
        expect(names).to_have_text(expected)
        expect(table.get_by_role("columnheader", name=column)).to_have_attribute("aria-sort", direction)

    # The rows keep their order while the pointer is over them.
    table.get_by_role("link", name="s1", exact=True).hover()
    job.send_values("T.c", [{}] * 97)
    expect(table.get_by_role("cell", name="99", exact=True)).to_be_visible()
    expect(names).to_have_text(["s11", "s10", "s1", "s2"])
    page.mouse.move(0, 0)
    expect(names).to_have_text(["s10", "s11", "s1", "s2"])

    for query, expected in [("paused", ["s10", "s11"]), (job.expand("T.x"), ["s11", "s1"]), ("S2", ["s2"])]:
        page.get_by_role("searchbox", name="Find a stage").fill(query)
        expect(names).to_have_text(expected)


def test_a_phone_starts_with_the_table_and_can_pause_a_stage(job, open_console):
    job.write_topology(STAGES)
    page = open_console(job.start_node(), **PHONE)
    row = page.locator(".stages tr", has_text="s10")
    expect(row).to_contain_text("running")
    for selector in ("html", ".stages"):
        assert page.locator(selector).evaluate("(it) => it.scrollWidth") <= PHONE["viewport"]["width"]
    get_button(row, "Pause s10").tap()
    get_button(page.get_by_role("dialog"), "Pause").tap()
    expect(row).to_contain_text("paused")
    expect_text(page, "Stage s10 is paused.")
