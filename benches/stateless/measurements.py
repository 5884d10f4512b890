"""Measures the throughput and the latency of one engine."""

import contextlib
import json
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from confluent_kafka import Producer
from processes import get_cpu_seconds, get_peak_mib, start_process

from .engines import RunConfig
from .kafka_client import PARTITION_COUNT, KafkaClient, decode_key, encode_key

WARMUP_FRACTION = 0.4  # Of the input, so that the JVM is measured after JIT compilation.
MAX_MEASURE_SECONDS = 20  # Maximum measurement time after warm-up.
LATENCY_RATE = 2_000  # Records per second.


@dataclass(frozen=True)
class Throughput:
    per_cpu_second: float
    per_second: float
    broker_us_per_record: float
    peak_mib: float


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float
    cpu_share: float
    broker_cpu_share: float


def print_results(workload: str, results: Mapping[str, Sequence[Throughput | Latency]]) -> None:
    """Prints each engine's medians as one JSON line."""
    for name, rounds in results.items():
        medians = {
            field: round(statistics.median(asdict(each)[field] for each in rounds), 2) for field in asdict(rounds[0])
        }
        print(json.dumps({"workload": workload, "engine": name, **medians}), flush=True)


def measure_throughput(kafka: KafkaClient, config: RunConfig, command: list[str], record_count: int) -> Throughput:
    """Takes the slope between two commits: the first after the warm-up, and the last."""
    samples: list[tuple[int, float, float, float]] = []
    with start_process(command, config.work_directory / "engine.log") as process:
        committed_count, start_time = 0, time.monotonic()
        last_progress = start_time
        while committed_count < record_count and not (samples and last_progress - samples[0][1] > MAX_MEASURE_SECONDS):
            time.sleep(0.02)
            if process.poll() is not None or time.monotonic() - last_progress > 90:
                raise SystemExit(f"{config.name} stopped at {committed_count} of {record_count} records")
            if (offset_sum := sum(kafka.get_committed_offsets(config.group, config.input))) > committed_count:
                committed_count, last_progress = offset_sum, time.monotonic()
                if (
                    committed_count >= record_count * WARMUP_FRACTION
                    or last_progress - start_time > MAX_MEASURE_SECONDS
                ):
                    samples.append(
                        (committed_count, last_progress, get_cpu_seconds(process), get_cpu_seconds(kafka.broker))
                    )
        memory = get_peak_mib(process)
    if len(samples) < 3:
        raise SystemExit(f"{config.name} committed too few times to be timed: raise --scale")
    count, wall, cpu, broker = (last - first for first, last in zip(samples[0], samples[-1]))
    return Throughput(count / cpu, count / wall, broker / count * 1e6, memory)


def measure_latency(kafka: KafkaClient, config: RunConfig, command: list[str], values: list[bytes]) -> Latency:
    """From sending a record to reading its committed result, at a steady low rate, after 10 s of warm-up."""
    warmup_count, total_count = 10 * LATENCY_RATE, 25 * LATENCY_RATE
    producer = Producer({"bootstrap.servers": kafka.brokers, "enable.idempotence": True, "linger.ms": 1})
    send_times: list[float] = []
    latencies_ms: dict[int, float] = {}
    reader = kafka.create_consumer([config.output, config.faults], **{"fetch.wait.max.ms": 100})
    with start_process(command, config.work_directory / "engine.log") as process, contextlib.closing(reader):
        start, before = time.monotonic(), None
        while len(latencies_ms) < total_count:
            while len(send_times) < min(total_count, (time.monotonic() - start) * LATENCY_RATE):
                producer.produce(
                    config.input,
                    values[len(send_times)],
                    encode_key(len(send_times)),
                    len(send_times) % PARTITION_COUNT,
                )
                send_times.append(time.monotonic())
            producer.poll(0)
            for message in reader.consume(1000, 0.001):
                number = decode_key(message)
                latencies_ms[number] = (time.monotonic() - send_times[number]) * 1000
            if before is None and len(send_times) >= warmup_count:
                before = (time.monotonic(), get_cpu_seconds(process), get_cpu_seconds(kafka.broker))
            if time.monotonic() - start > 90:
                raise SystemExit(f"{config.name} delivered {len(latencies_ms)} of {total_count} records")
        assert before
        after = (time.monotonic(), get_cpu_seconds(process), get_cpu_seconds(kafka.broker))
    wall, cpu, broker = (last - first for first, last in zip(before, after))
    percentiles = statistics.quantiles((latencies_ms[number] for number in range(warmup_count, total_count)), n=100)
    return Latency(percentiles[49], percentiles[98], cpu / wall, broker / wall)
