"""Replays across nodes and across a crash."""

import json

from playwright.sync_api import expect

from .fault_page import TWO_CAUSES, confirm_action, drain_input, get_job_banner, open_cause, send_keyed
from .job import wait_for
from .locators import expect_text, get_button

FIXED = TWO_CAUSES.replace("this.n * 2", "(this.n * 2).catch(0)")


def read_output_keys(job) -> list[str]:
    return sorted(json.loads(value)["key"] for value in job.read_values("T.out"))


def start_slow_replay(page) -> None:
    get_button(page, "Replay…").click()
    page.get_by_label("Records a second").fill("1")
    get_button(page, "Replay").click()


def test_a_replay_that_a_crash_interrupts_is_reported_and_continued(job, open_console):
    keys = [f"k{index:03}" for index in range(300)]
    job.write_topology(TWO_CAUSES)
    send_keyed(job, [{"key": key, "n": "x"} for key in keys])
    drain_input(job)
    job.write_topology(FIXED)
    node = job.start_node()
    page = open_console(node, allow_failed_requests=True)
    open_cause(page, "this.n")
    start_slow_replay(page)
    wait_for("a replayed record", lambda: job.read_values("T.out"))
    node.process.kill()
    node.process.wait()

    page = open_console(job.start_node())
    expect(get_job_banner(page)).to_contain_text("A replay was interrupted.The open faults of stage double, with")
    get_button(page, "Continue…").click()
    expect(page.get_by_label("Records a second")).to_have_value("1")
    page.get_by_label("Records a second").clear()
    get_button(page, "Replay").click()
    expect(get_job_banner(page).filter(has_text="0 failed again")).to_be_visible()
    expect(get_job_banner(page)).to_have_count(1)
    wait_for("all outputs", lambda: len(read_output_keys(job)) >= len(keys))
    assert read_output_keys(job) == keys
    wait_for("the job's row to be removed", lambda: page.request.get(f"{page.url.split('#')[0]}api/jobs").json() == [])


def test_two_nodes_on_kafka_replay_each_fault_once(job, open_console):
    keys = [f"k{index:03}" for index in range(300)]
    job.is_on_kafka = True
    job.write_topology(TWO_CAUSES.replace("partitions: 1", "partitions: 2"))
    send_keyed(job, [{"key": key, "n": "x"} for key in keys])
    first, second = (open_console(job.start_node("--node-id", name)) for name in ("n1", "n2"))
    for page in (first, second):
        open_cause(page, "this.n")
        expect_text(page, "Open 300")
        expect(page.get_by_role("banner")).to_contain_text("2 nodes in all")

    job.write_topology(FIXED.replace("partitions: 1", "partitions: 2"))
    get_button(first, "Reload this node").click()
    expect_text(first, "This node now runs the topology as the file has it")
    confirm_action(first, "Replay…")
    expect(get_job_banner(first)).to_contain_text("Replay did not start")
    expect(get_job_banner(first)).to_contain_text("n2")
    get_button(second, "Reload this node").click()
    expect_text(second, "This node now runs the topology as the file has it")

    def has_one_revision() -> bool:
        nodes = json.loads(job.run_command("status", "--json"))["nodes"]
        return len({stage["revision"] for node in nodes for stage in node["stages"].values()}) == 1

    wait_for("the heartbeats of the new revision", has_one_revision)
    start_slow_replay(first)
    expect(get_job_banner(second)).to_contain_text("Replay on node n1")
    wait_for("a replayed record", lambda: job.read_values("T.out"))
    confirm_action(second, "Replay…")
    expect(get_job_banner(first).filter(has_text="has taken over")).to_be_visible()
    expect(get_job_banner(second).filter(has_text="0 failed again")).to_be_visible()
    for page in (first, second):
        expect_text(page, "Replayed 300")
    wait_for("all outputs", lambda: len(read_output_keys(job)) >= len(keys))
    assert read_output_keys(job) == keys
