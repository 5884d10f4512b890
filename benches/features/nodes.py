"""The start-up time of a node, its resource usage when idle, and the throughput of its `http` source."""

import contextlib
import json
import re
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil
from local_kafka import find_free_ports

from .broker import Broker
from .runner import Runner, check_equal, print_result
from .topologies import MUTATION, build_single_stage

IDLE_SECONDS = 10
LOAD_SECONDS = 5


@contextlib.contextmanager
def start_node(runner: Runner, file: Path, log_flags: list[str]) -> Iterator[psutil.Popen]:
    """A node that has joined its groups."""
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    command = [runner.binary, "run", file, "--listen", address, *log_flags]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as node:
        try:
            while not is_ready(address):
                check_equal("the node's exit status", node.poll(), None)
                time.sleep(0.05)
            yield node
        finally:
            node.terminate()


def is_ready(address: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{address}/readyz"):
        return True
    return False


def measure_idle_node(runner: Runner, log_name: str, log_flags: list[str]) -> None:
    stage = build_single_stage("NAME.in", MUTATION)["stages"]["work"]
    file = runner.write_topology(
        {"streams": {"NAME.in": {"partitions": 4}}, "stages": {f"s{n}": stage for n in range(10)}}
    )
    with start_node(runner, file, log_flags) as node:
        time.sleep(3)
        node.cpu_percent()
        time.sleep(IDLE_SECONDS)
        measurements = {"percent_of_a_core": node.cpu_percent(), "mib": node.memory_info().rss / 2**20}
        print_result(f"10 idle stages on {log_name}", **measurements, threads=node.num_threads())


def measure_http_source(runner: Runner, log_name: str, log_flags: list[str], connections: int) -> None:
    address, script = f"127.0.0.1:{find_free_ports(1)[0]}", runner.work_directory / "post.lua"
    script.write_text(f'wrk.method = "POST"\nwrk.body = [==[{runner.views[0].decode()}]==]\n')
    stage = {"from": {"http": {"listen": address}}, "processors": [MUTATION], "to": "NAME.out"}
    with start_node(runner, runner.write_topology({"stages": {"take": stage}}), log_flags):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{LOAD_SECONDS}s", "-s", str(script), f"http://{address}/"]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    check_equal("failed requests", re.findall(r"(?:Non-2xx|Socket errors).*", output), [])
    rate = float(re.findall(r"Requests/sec: *(\S+)", output)[0])
    print_result(
        f"the http source on {log_name}", connections=connections, per_second=rate, mean_ms=connections / rate * 1000
    )


def measure_first_record(runner: Runner) -> None:
    """From the start of the process to its end, with a new log each time."""
    input_file = runner.work_directory / "one.jsonl"
    input_file.write_text(json.dumps({"method": "get", "status": 200, "ms": 5}))
    file = runner.write_topology(build_single_stage("in", MUTATION))
    runs = [
        runner.drain_topology(file, runner.create_embedded_log_flags(), {"work": (1, 0)}, "--input", f"in={input_file}")
        for _ in range(9)
    ]
    print_result("the first record on the embedded log", ms=statistics.median(run.seconds for run in runs) * 1000)


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    measure_first_record(runner)
    for log_name, log_flags in (
        ("Kafka", broker.direct_flags),
        ("the embedded log", runner.create_embedded_log_flags()),
    ):
        measure_idle_node(runner, log_name, log_flags)
        for connections in (1, 200):
            measure_http_source(runner, log_name, log_flags, connections)
