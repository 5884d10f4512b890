"""Reports the peak RSS and the CPU time of `run --drain` on large records and on many stages.

benches/run memory [--cases large-responses stage-chain] [--scale 0.1]

Each case prints one JSON line. Its `result` is "settled" if the output topics have every record exactly once. A process
is killed above the RSS limit. The exit status is 1 if any case has another result.
"""

import argparse
import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil
from echo_service import EchoService
from local_kafka import Cluster
from processes import start_process
from stateless.kafka_client import MAX_RECORD_BYTES, KafkaClient, decode_key
from stateless.shapes import VIEWS

SETTLED = "settled"
TIMEOUT_SECONDS = 900
POLL_INTERVAL_SECONDS = 0.02
SMALL_VALUE = b'{"hops":0}'
LARGE_RECORD_BYTES = 100_000

type Definition = dict[str, Any]


@dataclass
class Measurement:
    result: str
    peak_mib: int
    cpu_seconds: float
    seconds: float
    details: dict[str, float] = field(default_factory=dict)


@dataclass
class Benchmark:
    binary: Path
    work_directory: Path
    scale: float
    max_rss_mib: int
    cleanup: contextlib.ExitStack

    @functools.cached_property
    def kafka(self) -> KafkaClient:
        """The broker starts when a case first needs it."""
        cluster = Cluster(self.work_directory / "kafka")
        self.cleanup.callback(cluster.stop)
        settings = {"message.max.bytes": str(MAX_RECORD_BYTES), "log.segment.delete.delay.ms": "0"}
        return KafkaClient(cluster.start(overrides=settings))

    def scale_count(self, record_count: int) -> int:
        return max(1, round(record_count * self.scale))

    def write_topology(self, name: str, stages: Definition) -> str:
        file = self.work_directory / f"{name}.yaml"
        file.write_text(json.dumps({"name": name, "stages": stages}))
        return str(file)

    def measure_drain(self, *arguments: str) -> Measurement:
        """Uses GNU time, because the peak RSS of a direct child process includes that of this process."""
        usage_file, log_file = self.work_directory / "usage", self.work_directory / "node.log"
        command = ["/usr/bin/time", "-q", "-f", "%U %S %M %e", "-o", str(usage_file), str(self.binary), "run"]
        result, deadline = SETTLED, time.monotonic() + TIMEOUT_SECONDS
        with start_process([*command, *arguments, "--drain", "--listen", "127.0.0.1:0"], log_file) as timer:
            nodes: list[psutil.Process] = []
            try:
                while timer.poll() is None and result == SETTLED:
                    time.sleep(POLL_INTERVAL_SECONDS)
                    with contextlib.suppress(psutil.NoSuchProcess):
                        nodes = nodes or timer.children()
                        if any(node.memory_info().rss > self.max_rss_mib << 20 for node in nodes):
                            result = f"killed: RSS above {self.max_rss_mib} MiB"
                    if time.monotonic() > deadline:
                        result = f"killed: timeout of {TIMEOUT_SECONDS} s"
            finally:
                for node in nodes:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        node.kill()
            if (status := timer.wait()) and result == SETTLED:
                result = f"exit status {status}: {log_file.read_text()[-500:]}"
        user, system, peak_kib, seconds = map(float, usage_file.read_text().split())
        return Measurement(result, round(peak_kib / 1024), round(user + system, 2), seconds)

    def measure_on_kafka(
        self,
        name: str,
        values: list[bytes],
        unscaled_count: int,
        processors: list[Definition],
        output_bytes: int | None = None,
        compression: str = "none",
        stage_count: int = 1,
    ) -> Measurement:
        """Each stage reads the whole input. Each output has `output_bytes` bytes, by default as many as its input."""
        record_count, input_topic = self.scale_count(unscaled_count), f"{name}.input"
        outputs = {f"s{index}": f"{name}.output{index}" for index in range(stage_count)}
        stages = {
            stage: {"from": input_topic, "processors": processors, "to": topic} for stage, topic in outputs.items()
        }
        with self.kafka.create_temporary_topics(input_topic, *outputs.values()):
            self.kafka.load_records(input_topic, values, record_count, compression)
            measurement = self.measure_drain(self.write_topology(name, stages), "--brokers", self.kafka.brokers)
            expected_sizes = [output_bytes or len(values[index % len(values)]) for index in range(record_count)]
            for topic in outputs.values():
                if measurement.result == SETTLED:
                    measurement.result = self.verify_topic(topic, expected_sizes)
        measurement.details["records"] = record_count * stage_count
        return measurement

    def verify_topic(self, topic: str, expected_sizes: list[int]) -> str:
        # Large outputs compress very well, so the reader takes one batch for each fetch to bound its own memory.
        is_large = expected_sizes[0] > LARGE_RECORD_BYTES
        options: dict[str, Any] = {"batch_size": 4, "max.partition.fetch.bytes": 1} if is_large else {}
        actual = Counter((decode_key(message), len(message)) for message in self.kafka.read_all(topic, **options))
        expected = Counter(enumerate(expected_sizes))
        if actual == expected:
            return SETTLED
        return f"{topic}: {(expected - actual).total()} records missing, {(actual - expected).total()} unexpected"

    def measure_http(
        self, name: str, value: bytes, record_count: int, latency_seconds: float, response: bytes | None = None
    ) -> Measurement:
        service = EchoService(latency_seconds, response)
        # The service has one thread, so it can need more than the default timeout for many large bodies at once.
        processors = [{"http": {"url": service.url, "timeout": "60s"}}]
        measurement = self.measure_on_kafka(name, [value], record_count, processors, len(response or value))
        measurement.details["max_concurrent_calls"] = service.max_concurrent_calls
        return measurement

    def measure_chain(self, name: str, stage_count: int) -> Measurement:
        record_count, input_file = self.scale_count(1000), self.work_directory / "chain.jsonl"
        input_file.write_text("".join(f'{{"id":{index},"hops":0}}\n' for index in range(record_count)))
        processors = [{"mutation": "root.hops = this.hops + 1"}]
        stages = {
            f"s{index}": {"from": f"t{index}", "processors": processors, "to": f"t{index + 1}"}
            for index in range(stage_count)
        }
        target = [self.write_topology(name, stages), "--data", str(self.work_directory / name)]
        measurement = self.measure_drain(*target, "--input", f"t0={input_file}")
        if measurement.result == SETTLED:
            command = [str(self.binary), "read", *target, f"t{stage_count}"]
            lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
            actual = sorted((value["id"], value["hops"]) for value in map(json.loads, lines))
            if actual != [(index, stage_count) for index in range(record_count)]:
                measurement.result = f"the {len(actual)} outputs differ from the {record_count} expected"
        measurement.details["records"] = record_count
        return measurement


# Each case returns its measurements by name.
type Case = Callable[[Benchmark, str], dict[str, Measurement]]


def measure_large_requests(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """256 records of 4 MiB through `http`, at 0.3 s for each call."""
    return {name: benchmark.measure_http(name, b"x" * (4 << 20), 256, 0.3)}


def measure_large_responses(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """400 small records through `http`, with responses of 8 MB."""
    return {name: benchmark.measure_http(name, SMALL_VALUE, 400, 0.02, b"x" * 8_000_000)}


def measure_large_mapping_outputs(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """256 small records that a mapping grows to 20 MB before a `sleep`."""
    size = 20_000_000
    processors: list[Definition] = [{"mapping": f'root = "x".repeat({size})'}, {"sleep": {"duration": "100ms"}}]
    return {name: benchmark.measure_on_kafka(name, [SMALL_VALUE], 256, processors, size)}


def measure_compressed_input(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """3,000 records of 900 kB that zstd compresses to less than 1 MB in total."""
    return {name: benchmark.measure_on_kafka(name, [b"x" * 900_000], 3000, [], compression="zstd")}


def measure_stage_chain(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """Chains of 50 and 500 stages on the embedded log. Linear scaling gives a `cpu_ratio` of 10."""
    short_chain, long_chain = (benchmark.measure_chain(f"{name}-{count}", count) for count in (50, 500))
    if short_chain.result == long_chain.result == SETTLED:
        long_chain.details["cpu_ratio"] = round(long_chain.cpu_seconds / max(short_chain.cpu_seconds, 0.01), 1)
    return {f"{name}-50": short_chain, f"{name}-500": long_chain}


def measure_backlogged_stages(benchmark: Benchmark, name: str) -> dict[str, Measurement]:
    """50 stages on Kafka, each with a backlog of 100,000 page views."""
    values, processors = VIEWS.generate_values(), [{"mutation": "root.method = this.method.uppercase()"}]
    return {name: benchmark.measure_on_kafka(name, values, 100_000, processors, compression="lz4", stage_count=50)}


CASES: dict[str, Case] = {
    "large-requests": measure_large_requests,
    "large-responses": measure_large_responses,
    "large-mapping-outputs": measure_large_mapping_outputs,
    "compressed-input": measure_compressed_input,
    "stage-chain": measure_stage_chain,
    "backlogged-stages": measure_backlogged_stages,
}


def main() -> int:
    epilog = "\n".join(f"{name:23}{case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    parser.add_argument("--max-rss-mib", type=int, default=4096, help="the RSS limit (default: %(default)s)")
    args = parser.parse_args()
    all_settled = True
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        benchmark = Benchmark(args.binary.resolve(), Path(directory), args.scale, args.max_rss_mib, cleanup)
        for case_name in args.cases:
            for name, measurement in CASES[case_name](benchmark, case_name).items():
                fields = asdict(measurement)
                details = fields.pop("details")
                print(json.dumps({"case": name, **fields, **details}), flush=True)
                all_settled &= measurement.result == SETTLED
    return 0 if all_settled else 1


if __name__ == "__main__":
    sys.exit(main())
