"""Each kind of topology, drained on Kafka with default settings, on a small and a large input."""

from echo_service import EchoService
from stateless.shapes import VIEWS

from .broker import Broker
from .runner import Definition, Runner

SMALL_RECORD_COUNT = 1_000
SERVICE_LATENCY_SECONDS = 0.02
MUTATION = {"mutation": VIEWS.mapping_file.read_text()}
SMALL_STEPS = [
    "root.us = this.ms * 1000",
    "root.method = this.method.uppercase()",
    "root.failed = this.status >= 500",
    "root.agent = deleted()",
    'root.section = this.page.split("/").index(1)',
    'root.user.paying = this.user.plan != "free"',
    "root.day = this.at.slice(0, 10)",
    'root.referrer = this.referrer.or("none")',
    "root.tag_count = this.tags.length()",
    "meta plan = this.user.plan",
]
SCHEMA = """{"type": "object", "required": ["id", "user", "ms"], "properties": {
    "id": {"type": "integer"}, "ms": {"type": "integer", "minimum": 0}, "method": {"enum": ["get", "post"]},
    "user": {"type": "object", "properties": {"plan": {"type": "string"}}},
    "tags": {"type": "array", "items": {"type": "string"}}}}"""
SCRIPT = """
    const view = benthos.v0_msg_as_structured();
    if (view.ms === null) throw new Error("no duration");
    view.method = view.method.toUpperCase();
    view.us = view.ms * 1000;
    view.failed = view.status >= 500;
    delete view.agent;
    benthos.v0_msg_set_structured(view);"""
SQL = """
    CREATE STREAM {0} (method string, ms long NOT NULL, status long, agent string);
    @info(name = 'work')
    INSERT INTO NAME.out
    SELECT * EXCEPT (agent) REPLACE (UPPER(method) AS method), ms * 1000 AS us, status >= 500 AS failed FROM {0};"""


def build_single_stage(topic: str, *steps: Definition, **extra: object) -> Definition:
    return {"stages": {"work": {"from": topic, "processors": list(steps), "to": "NAME.out", **extra}}}


def build_chain(topic: str) -> Definition:
    names = ["work", "second", "third", "fourth", "fifth"]
    inputs = [topic, *(f"NAME.after-{name}" for name in names)]
    stages = {
        name: {"from": source, "processors": [{"mutation": step}], "to": f"NAME.after-{name}"}
        for name, source, step in zip(names, inputs, SMALL_STEPS)
    }
    return {"stages": stages, "collectors": {"errors": {"from": "!work", "to": "NAME.errors"}}}


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    http_step = {"http": {"url": EchoService(SERVICE_LATENCY_SECONDS).url, "verb": "POST"}}
    routes = [
        {"check": "this.failed", "stream": "NAME.failed"},
        {"check": 'this.user.plan == "business"', "stream": "NAME.business"},
        {"stream": "NAME.rest"},
    ]
    try_catch_step = {"try_catch": {"processors": [MUTATION], "catch": [{"mutation": "root.why = @error.what"}]}}
    for record_count in (SMALL_RECORD_COUNT, runner.record_count):
        topic, fault_count = (
            runner.load_topic(broker.direct_flags, record_count),
            runner.count_invalid_views(record_count),
        )
        cases: dict[str, tuple[Definition | str, int]] = {
            "one mutation": (build_single_stage(topic, MUTATION), fault_count),
            "ten processors": (build_single_stage(topic, *({"mutation": step} for step in SMALL_STEPS)), fault_count),
            "three routes": (build_single_stage(topic, MUTATION, to=routes, tombstones="drop"), fault_count),
            "try_catch": (build_single_stage(topic, try_catch_step), 0),
            "json_schema": (build_single_stage(topic, {"json_schema": {"schema": SCHEMA}}), fault_count),
            "sql": (SQL.format(topic), fault_count),
            "javascript": (build_single_stage(topic, {"javascript": {"code": SCRIPT}}), fault_count),
        }
        for case, (definition, expected_faults) in cases.items():
            result = runner.drain_topology(
                runner.write_topology(definition),
                broker.direct_flags,
                {"work": (record_count - expected_faults, expected_faults)},
            )
            result.print_result(case, record_count)
        expected = {
            "work": (record_count - fault_count, fault_count),
            "fifth": (record_count - fault_count, 0),
            "errors": (fault_count, 0),
        }
        runner.drain_topology(runner.write_topology(build_chain(topic)), broker.direct_flags, expected).print_result(
            "five stages and a collector", record_count
        )
    for record_count in (SMALL_RECORD_COUNT, runner.record_count // 20):
        file = runner.write_topology(
            build_single_stage(runner.load_topic(broker.direct_flags, record_count), http_step)
        )
        runner.drain_topology(file, broker.direct_flags, {"work": (record_count, 0)}).print_result(
            "http, to a service of 20 ms", record_count
        )
