"""How a fault's record and its failing line are shown."""

from playwright.sync_api import expect

from .fault_page import TWO_CAUSES, get_rows, open_cause, open_overview, send_keyed
from .locators import expect_text, get_button, get_region

LANGUAGES = """
stages:
  script:
    from: T.in
    processors:
      - javascript:
          code: |
            const order = benthos.v0_msg_as_structured();
            order.city = order.address.city;
    to: T.a
  schema:
    from: T.in
    processors:
      - json_schema:
          schema:
            type: object
            properties:
              n:
                type: integer
    to: T.b
  mapping:
    from: T.in
    processors:
      - mutation: |
          root.first = 1
          root.twice = this.n * 2
    to: T.c
"""
FAILING_LINES = {"script": "order.address.city", "schema": "type: integer", "mapping": "root.twice = this.n * 2"}


def test_the_failing_line_is_shown_in_each_language_and_after_a_reload(job, open_console):
    job.write_topology(LANGUAGES)
    job.send_values("T.in", [{"n": "x"}])
    node = job.start_node()
    page = open_console(node)
    for stage, line in FAILING_LINES.items():
        open_overview(page)
        causes = get_region(page, "Faults by cause")
        causes.locator(f'a[href^="#/{stage}/"]').click()
        expect(get_region(page, "Failing expression").locator(".marked")).to_contain_text(line)

    job.write_topology(LANGUAGES.replace("this.n * 2", "0"))
    get_button(page, "Reload this node").click()
    expect_text(page, "The stage has changed since this record failed. This is the line as it was.")
    expect(get_region(page, "Failing expression")).to_contain_text(FAILING_LINES["mapping"])

    fragment = page.url[page.url.index("#") :]
    page.goto("about:blank")
    node.process.kill()
    page = open_console(job.start_node(), fragment)
    expect_text(page, "This is what is now at the same path and line.")
    expect(get_region(page, "Failing expression")).to_contain_text("root.twice = 0")


def test_hidden_characters_are_escaped(job, open_console):
    job.write_topology(TWO_CAUSES)
    value = '{"key":"a\u200bb","n":"1\u200c\u200d\u2060\u00ad\u00a0\U000e0041 2"}'
    job.run_command("send", "T.in", "--key", "key", stdin=f"{value}\n")
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    expect(get_region(page, "Original record")).to_contain_text(r'"1\u200c\u200d\u2060\u00ad\u00a0\u{e0041} 2"')
    expect(get_rows(page)).to_contain_text([r"a\u200bb"])
    get_button(page, "Discard this…").click()
    expect(page.get_by_role("dialog")).to_contain_text(r"a\u200bb")


def test_a_record_with_thousands_of_items_takes_few_elements(job, open_console):
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": "large", "items": [{"n": index} for index in range(5000)], "n": "x"}])
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    expect(get_region(page, "Original record")).to_contain_text('"n": 4999')
    get_button(page, "Run").click()
    expect_text(page, "The stage fails at")
    # Each refresh builds and compares all elements, so their number bounds its cost.
    assert page.locator("main *").count() < 1000
