"""The panel on state and event time."""

from playwright.sync_api import expect

from .locators import get_region

COUNT = """
streams: {T.in: {partitions: 1, time: this.at, max_delay: 0s, idle: 1h}}
stages:
  count:
    from: T.in
    processors: [{aggregate: {by: {user: this.user}, window: {tumbling: 1h}, values: {n: count}}}]
    to: T.out
    tombstones: drop
"""


def test_the_watermark_and_its_partition_are_shown(job, open_console):
    job.write_topology(COUNT)
    job.send_values("T.in", [{"user": "ann", "at": f"2026-01-01T00:00:0{second}Z"} for second in (1, 2, 3)])
    job.run_command("run", "--drain", "--listen", "127.0.0.1:0")
    page = open_console(job.start_node())
    for text in ("2026-01-01T00:00:03Z", job.expand("held back by partition 0 of T.in"), " B"):
        expect(get_region(page, "State and event time")).to_contain_text(text)
    expect(get_region(page, "Topology")).not_to_contain_text("repartition")
