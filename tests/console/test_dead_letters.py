"""The console of another tool's dead-letter topic."""

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect

from .job import TIMEOUT_SECONDS, get_kafka_bootstrap
from .locators import expect_text, get_button, get_region


def test_dead_letters_are_shown_with_their_stack_trace_and_replayed(job, open_console):
    source_topic, dead_letter_topic = job.expand("T.in"), job.expand("T.dlq")
    config = {"bootstrap.servers": get_kafka_bootstrap()}
    admin, producer = AdminClient(config), Producer(config)
    for creation in admin.create_topics([NewTopic(name, 1) for name in (source_topic, dead_letter_topic)]).values():
        creation.result()
    for offset in range(2):
        fields = {
            "topic": source_topic,
            "partition": "0",
            "offset": str(offset),
            "exception.class.name": "shop.BadOrder",
            "exception.message": f"order {offset} is invalid",
            "exception.stacktrace": "shop.BadOrder\n\tat shop.Sink.put(Sink.java:7)\n\tat shop.Main.run(Main.java:3)\n",
        }
        headers = {f"__connect.errors.{name}": value for name, value in fields.items()}
        producer.produce(dead_letter_topic, f'{{"id":{offset}}}', headers=headers)
    assert producer.flush(TIMEOUT_SECONDS) == 0

    node = job.start_server("console", "--topic", dead_letter_topic, "--brokers", get_kafka_bootstrap())
    page = open_console(node)
    expect_text(page, f"recorded in {dead_letter_topic}.triage")
    expect(page.locator(".tile dd:not(.note)")).to_have_text(["2", "1", dead_letter_topic])
    expect(get_region(page, "Topology")).to_have_count(0)
    expect(page.locator(".banner")).to_have_count(0)
    page.get_by_role("link", name="shop.BadOrder: order … is invalid").click()
    expect(get_region(page, "Stack trace")).to_contain_text("shop.Main.run(Main.java:3)")
    expect(get_button(page, "Dry run")).to_have_count(0)

    get_button(page, "Replay…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Every consumer of the destination topic will see the replayed records")
    get_button(dialog, "Replay").click()
    expect_text(page, "No open faults")
    expect(page.get_by_role("alert")).to_have_count(0)
