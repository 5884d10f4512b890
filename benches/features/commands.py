"""The embedded log compared with Kafka, and the commands `send`, `read`, `eval` and `test`."""

import csv
import itertools
import json

from stateless.shapes import VIEWS
from stateless.workloads import WORKLOADS

from .broker import Broker
from .runner import Runner, check_equal
from .topologies import MUTATION, SMALL_RECORD_COUNT, build_single_stage


def count_lines(runner: Runner) -> int:
    with (runner.work_directory / "output").open("rb") as output:
        return sum(1 for _ in output)


def measure_logs(runner: Runner, broker: Broker) -> None:
    """The flights of 2013, three times over."""
    workload = WORKLOADS["flights"]
    flights, file = workload.generate_values(), runner.work_directory / "flights.jsonl"
    file.write_bytes(b"".join(flight + b"\n" for flight in flights) * 3)
    record_count, fault_count = (
        3 * len(flights),
        3 * sum(workload.compute_expected(flight) is None for flight in flights),
    )
    stage = build_single_stage("NAME.in", {"mutation": workload.mapping_file.read_text()})
    for log_name, log_flags in (
        ("Kafka", broker.direct_flags),
        ("the embedded log", runner.create_embedded_log_flags()),
    ):
        topology = runner.write_topology({"streams": {"NAME.in": {"partitions": 4}}, **stage})
        runner.run_command("send", topology, f"{topology.stem}.in", file, *log_flags).print_result(
            f"send to {log_name}", record_count
        )
        runner.drain_topology(topology, log_flags, {"work": (record_count - fault_count, fault_count)}).print_result(
            f"flights on {log_name}", record_count
        )
        result = runner.run_command("read", topology, f"{topology.stem}.out", *log_flags)
        check_equal("records read", count_lines(runner), record_count - fault_count)
        result.print_result(f"read from {log_name}", record_count - fault_count)


def measure_send_csv(runner: Runner, record_count: int) -> None:
    file, topology = runner.work_directory / "views.csv", runner.write_topology(build_single_stage("in", MUTATION))
    with file.open("w", newline="") as output:
        writer = csv.DictWriter(output, ["id", "at", "method", "page", "status", "ms", "agent"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(itertools.islice(itertools.cycle(map(json.loads, runner.views)), record_count))
    log_flags = runner.create_embedded_log_flags()
    runner.run_command("send", topology, "in", file, *log_flags).print_result(
        "send CSV to the embedded log", record_count
    )
    runner.run_command("read", topology, "in", "--json", *log_flags).print_result(
        "read --json from the embedded log", record_count
    )
    check_equal("records read", count_lines(runner), record_count)


def measure_unit_tests(runner: Runner, count: int) -> None:
    def build_test_case(number: int, view: bytes) -> dict[str, object]:
        output = VIEWS.compute_expected(view)
        condition = {"fault": {"stage": "work"}} if output is None else {"json_equals": output}
        return {"name": f"view {number}", "input_batch": [{"content": view.decode()}], "output_batches": [[condition]]}

    tests = list(itertools.starmap(build_test_case, enumerate(runner.views[:count])))
    runner.run_command(
        "test", runner.write_topology({**build_single_stage("in", MUTATION), "tests": tests})
    ).print_result("test", count)


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    measure_logs(runner, broker)
    for record_count in (SMALL_RECORD_COUNT, runner.record_count):
        measure_send_csv(runner, record_count)
        result = runner.run_command(
            "eval", VIEWS.mapping_file, "--mutation", stdin_file=runner.get_input_file(record_count), expected_status=1
        )
        check_equal("records mapped", count_lines(runner), record_count - runner.count_invalid_views(record_count))
        result.print_result("eval", record_count)
    for count in (10, 1000):
        measure_unit_tests(runner, count)
