"""Measures a counter for each key, with few keys and with more than fit in memory, and the time to restart.

benches/run state [--keys 200000 20000000] [--updates 2000000]

For each number of keys, `insert` gives every key its first record, and `update` gives records to keys at random.
`restart` and `restore` are the times from the start of a process until each partition has settled a record, with the
local store intact and with none. Every count of the updates is verified.
"""

import argparse
import contextlib
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from confluent_kafka import Producer
from local_kafka import Cluster
from processes import get_cpu_seconds, get_peak_mib, start_process
from stateless.kafka_client import PARTITION_COUNT, KafkaClient

TIMEOUT_SECONDS = 1800
# A key's first record is not written, so that the verifier reads only the updates.
COUNTER = """
meta state = (@state | 0) + 1
root = if @state > 1 { {"count": @state} } else { deleted() }
"""


def encode_key(number: int) -> bytes:
    """16 bytes that do not arrive in sorted order."""
    return b"%016x" % (number * 0x9E3779B97F4A7C15 % 2**64)


@dataclass
class Benchmark:
    binary: Path
    kafka: KafkaClient
    name: str
    directory: Path
    input_count: int = 0
    peak_mib: float = 0
    update_counts: Counter[bytes] = field(default_factory=Counter)

    def produce_records(self, numbers: Iterable[int]) -> None:
        settings = {"bootstrap.servers": self.kafka.brokers, "enable.idempotence": True, "linger.ms": 50}
        producer, topic = Producer({"log_level": 2, **settings}), f"{self.name}.input"
        for number in numbers:
            producer.produce(topic, b"{}", encode_key(number), number % PARTITION_COUNT)
            self.input_count += 1
            if self.input_count % 50_000 == 0:
                producer.flush()
        producer.flush()

    def produce_updates(self, numbers: list[int]) -> None:
        self.update_counts.update(map(encode_key, numbers))
        self.produce_records(numbers)

    @contextlib.contextmanager
    def start_node(self) -> Iterator[psutil.Popen]:
        step = {"with_state": {"ttl": "forever", "processors": [{"mapping": COUNTER}]}}
        stage = {"from": f"{self.name}.input", "processors": [step], "to": f"{self.name}.output"}
        (file := self.directory / "topology.yaml").write_text(
            json.dumps({"name": self.name, "stages": {"count": stage}})
        )
        options = [
            "--brokers",
            self.kafka.brokers,
            "--listen",
            "127.0.0.1:0",
            "--state-dir",
            str(self.directory / "state"),
        ]
        with start_process([str(self.binary), "run", str(file), *options], self.directory / "node.log") as node:
            yield node
            self.peak_mib = max(self.peak_mib, get_peak_mib(node))
            node.terminate()
            node.wait()

    def wait_until_settled(self) -> None:
        self.kafka.wait_until_committed(f"{self.name}.count", f"{self.name}.input", self.input_count, TIMEOUT_SECONDS)

    def measure_rate(self, node: psutil.Popen, record_count: int) -> dict[str, int]:
        """The rates include the start of the node."""
        started_at = time.monotonic()
        self.wait_until_settled()
        return {
            "per_second": round(record_count / (time.monotonic() - started_at)),
            "per_cpu_second": round(record_count / get_cpu_seconds(node)),
        }

    def measure_start(self) -> float:
        self.produce_updates(list(range(PARTITION_COUNT)))
        started_at = time.monotonic()
        with self.start_node():
            self.wait_until_settled()
            return round(time.monotonic() - started_at, 1)

    def count_wrong_keys(self) -> int:
        counts: Counter[bytes] = Counter()
        wrong_count = 0
        for message in self.kafka.read_all(f"{self.name}.output"):
            counts[key := message.key() or b""] += 1
            wrong_count += json.loads(message.value() or b"")["count"] != counts[key] + 1
        return wrong_count + (counts - self.update_counts).total() + (self.update_counts - counts).total()

    def run(self, key_count: int, update_count: int) -> dict[str, object]:
        self.produce_records(range(key_count))
        with self.start_node() as node:
            insert = self.measure_rate(node, key_count)
        self.produce_updates(random.Random(1).choices(range(key_count), k=update_count))
        with self.start_node() as node:
            update = self.measure_rate(node, update_count)
        restart_seconds = self.measure_start()
        disk_mib = sum(file.stat().st_size for file in (self.directory / "state").rglob("*")) >> 20
        shutil.rmtree(self.directory / "state")
        return {
            "keys": key_count,
            "insert": insert,
            "update": update,
            "restart_seconds": restart_seconds,
            "restore_seconds": self.measure_start(),
            "peak_mib": round(self.peak_mib),
            "disk_mib": disk_mib,
            "wrong_counts": self.count_wrong_keys(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--keys", nargs="+", type=int, default=[200_000, 20_000_000])
    parser.add_argument("--updates", type=int, default=2_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        cluster = Cluster(Path(directory, "kafka"))
        cleanup.callback(cluster.stop)
        kafka = KafkaClient(cluster.start())
        for key_count in arguments.keys:
            benchmark = Benchmark(
                arguments.binary.resolve(), kafka, f"keys{key_count}", Path(directory, str(key_count))
            )
            benchmark.directory.mkdir()
            with kafka.create_temporary_topics(f"{benchmark.name}.input"):
                result = benchmark.run(key_count, arguments.updates)
            print(json.dumps(result), flush=True)
            if result["wrong_counts"]:
                raise SystemExit("the counts differ from the model's")


if __name__ == "__main__":
    main()
