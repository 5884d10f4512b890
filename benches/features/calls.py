"""A stage that sends every record to an HTTP service, in one request for each record and in batches."""

from echo_service import EchoService

from .broker import Broker
from .runner import Definition, Runner
from .topologies import SERVICE_LATENCY_SECONDS, build_single_stage


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    url = EchoService(SERVICE_LATENCY_SECONDS, response_body=b"{}").url
    # Unbatched calls are so much slower that they get a twentieth of the input.
    cases: dict[str, tuple[Definition, int]] = {
        "unbatched": ({}, runner.record_count // 20),
        "batches of 100": ({"batching": {"count": 100}}, runner.record_count),
        "batches of 1,000": ({"batching": {"count": 1000}}, runner.record_count),
    }
    for case, (keys, record_count) in cases.items():
        topic = runner.load_topic(broker.direct_flags, record_count)
        file = runner.write_topology(build_single_stage(topic, {"http": {"url": url, **keys}}))
        result = runner.drain_topology(file, broker.direct_flags, {"work": (record_count, 0)})
        result.print_result(f"http, to a service of 20 ms, {case}", record_count)
