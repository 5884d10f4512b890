"""From a failing topology to a fixed one, by keyboard alone."""

import json

from playwright.sync_api import expect

from .job import DOUBLE, TIMEOUT_SECONDS
from .locators import expect_text, get_button, get_region, press_enter

DIGITS = "123456789012345678901234567890"
MARKUP = "<script>document.title='ran'</script><img src=x>"
WITH_MARKUP = f'{{"id":3,"n":"{MARKUP}","big":{DIGITS}}}'
BROKEN, FIXED = "root.twice = this.n * 2", "root.twice = (this.n * 2).catch(0)"
TOPOLOGY = (
    DOUBLE
    + """
  sort: {from: T.out, tombstones: drop, to: [{stream: 'T.by.${! this.n.type() }', allow: 'T.by.*'}]}
  count: {from: T.by.number, to: T.counted}
streams: {T.by.number: {}, T.by.string: {}}
collectors:
  errors: {from: '!double', to: T.errors}
"""
)


def test_a_failing_topology_is_fixed_and_replayed(job, open_console):
    job.environment["CATCHMENT_TOKEN"] = "correct-horse-battery"
    job.write_topology(TOPOLOGY)
    job.send_values("T.in", [{"id": 1, "n": 1}, {"id": 2, "n": "x"}, WITH_MARKUP])
    node = job.start_node()
    page = open_console(node)

    expect(page.get_by_role("link", name="stage double: running")).to_contain_text("2open faults")
    # One edge leads to the computed route, and one from it to the stream that a stage reads.
    expect(page.locator(".stream.computed text")).to_contain_text(".by.*")
    expect(page.locator(".edge")).to_have_count(10)
    press_enter(get_region(page, "Faults by cause").get_by_role("link", name="this.n"))
    expect(get_region(page, "Original record")).to_contain_text(f'"n": "{MARKUP}"')
    expect(get_region(page, "Original record")).to_contain_text(f'"big": {DIGITS}')
    expect(get_region(page, "Failing expression")).to_contain_text(BROKEN)

    page.get_by_role("textbox", name="Step in YAML").fill(f"mutation: {FIXED}")
    page.keyboard.press("Control+Enter")
    for part in (MARKUP, DIGITS, '"twice": 0'):
        expect(get_region(page, "Output record")).to_contain_text(part)
    expect(page.locator("main script, main img")).to_have_count(0)

    press_enter(get_button(page, "Dry run"))
    expect_text(page, "0 would pass, 2 would fail")
    job.write_topology(TOPOLOGY.replace(BROKEN, FIXED))
    expect_text(page, "job.yaml has changed")
    press_enter(get_button(page, "Dry run"))
    expect_text(page, "2 would pass, 0 would fail")
    press_enter(get_button(page, "Reload this node"))
    expect_text(page, "This node now runs the topology as the file has it")

    press_enter(get_button(page, "Replay…"))
    expect(page.get_by_role("dialog")).to_contain_text("Replay 2 faults?")
    press_enter(get_button(page, "Replay"))
    expect_text(page, "Replayed 2 faults: 2 passed, 0 failed again")
    expect_text(page, "No open faults")
    expect_text(page, "This fault has been replayed")
    press_enter(page.get_by_role("link", name="Catchment", exact=True))
    expect_text(page, "nothing to fix")

    node.process.terminate()
    assert node.process.wait(TIMEOUT_SECONDS) == 0
    written = job.read_values("T.out")
    assert [json.loads(value)["id"] for value in written] == [1, 2, 3]
    assert written[2] == WITH_MARKUP.replace("}", ',"twice":0}')
