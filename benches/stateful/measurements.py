"""Measures one engine on the events after a warm-up, and compares all its rows with the model's."""

import time

import psutil
from confluent_kafka import IsolationLevel, Producer
from processes import get_cpu_seconds, get_peak_mib, start_process
from stateless.kafka_client import KafkaClient
from stateless.measurements import WARMUP_FRACTION, Throughput

from .engines import RunConfig
from .workloads import Event

IDLE_SECONDS = 4  # A run is complete when the end offsets are unchanged for this long and CPU use is low.
STALL_TIMEOUT_SECONDS = 180


def produce_uncommitted(producer: Producer, config: RunConfig, events: list[Event]) -> None:
    """Writes events in a transaction that it leaves open, so that its commit shows them all at once."""
    producer.begin_transaction()
    for number, event in enumerate(events):
        producer.produce(config.get_topic(event.topic), event.value, event.key, timestamp=event.timestamp)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()


def wait_until_idle(kafka: KafkaClient, config: RunConfig, process: psutil.Popen) -> tuple[float, float]:
    """Waits until the end offsets advance and then stop. Returns wall time and CPU time at the last advance."""

    def sum_end_offsets() -> int:
        return sum(kafka.get_end_offsets([config.get_topic("output")], IsolationLevel.READ_COMMITTED))

    first_sum = last_sum = sum_end_offsets()
    last_progress = last_check = time.monotonic()
    cpu_seconds = cpu_seconds_at_check = get_cpu_seconds(process)
    while True:
        time.sleep(0.03)
        now = time.monotonic()
        if process.poll() is not None or now - last_progress > STALL_TIMEOUT_SECONDS:
            raise SystemExit(f"{config.name} stopped")
        if (current_sum := sum_end_offsets()) != last_sum:
            last_sum, last_progress, cpu_seconds = current_sum, now, get_cpu_seconds(process)
            last_check, cpu_seconds_at_check = now, cpu_seconds
        elif now - last_check > IDLE_SECONDS:
            if last_sum != first_sum and get_cpu_seconds(process) - cpu_seconds_at_check < 0.4 * IDLE_SECONDS:
                return last_progress, cpu_seconds
            last_check, cpu_seconds_at_check = now, get_cpu_seconds(process)


def count_wrong_rows(kafka: KafkaClient, config: RunConfig) -> int:
    """Counts rows that are wrong, repeated or missing."""
    missing, wrong_count = dict(config.job.expected), 0
    for message in kafka.read_all(config.get_topic("output")):
        identity, contents = config.job.parse_row(message.key(), message.value() or b"")
        wrong_count += missing.pop(identity, None) != contents
    return wrong_count + sum(not config.job.may_be_open(identity) for identity in missing)


def measure_throughput(kafka: KafkaClient, config: RunConfig, command: list[str]) -> Throughput:
    settings = {"transactional.id": f"feed-{config.name}", "transaction.timeout.ms": 600_000, "linger.ms": 50}
    producer = Producer({"bootstrap.servers": kafka.brokers, "partitioner": "murmur2", "log_level": 2, **settings})
    producer.init_transactions()
    warmup_count = int(len(config.job.events) * WARMUP_FRACTION)
    produce_uncommitted(producer, config, config.job.table + config.job.events[:warmup_count])
    producer.commit_transaction()
    with start_process(command, config.work_directory / "engine.log") as process:
        wait_until_idle(kafka, config, process)
        produce_uncommitted(producer, config, config.job.events[warmup_count:])
        start = time.monotonic(), get_cpu_seconds(process), get_cpu_seconds(kafka.broker)
        producer.commit_transaction()
        end = *wait_until_idle(kafka, config, process), get_cpu_seconds(kafka.broker)
        peak_mib = get_peak_mib(process)
    wall, cpu, broker = (last - first for first, last in zip(start, end))
    count = len(config.job.events) - warmup_count
    return Throughput(count / cpu, count / wall, broker / count * 1e6, peak_mib)
