"""Times the recovery of all partitions after one of two nodes exits, with default timeouts.

benches/run recovery [--rounds 3] [--peers streams]

The time starts at the signal. It ends when, for each partition, a `read_committed` consumer has the output of a
record that was sent after the node exited.
"""

import argparse
import contextlib
import functools
import json
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from fault_injection.brokers import Brokers
from fault_injection.polling import TIMEOUT_SECONDS, wait_until
from fault_injection.proxy import Proxy
from local_kafka import Cluster
from processes import start_process
from stateless.engines import RunConfig, build_catchment_command, build_streams_command
from stateless.workloads import WORKLOADS

PARTITION_COUNT = 6
SEND_INTERVAL_SECONDS = 0.02  # For each partition. A transaction is then nearly always open.
WARMUP_SECONDS = 5
FLIGHT = json.dumps(
    {"carrier": "UA", "origin": "EWR", "dest": "IAH", "distance": 1400, "air_time": 227, "arr_delay": 11}
).encode()
SIGNALS = [signal.SIGKILL, signal.SIGTERM]

# Returns the command line of the node with the given id.
type NodeCommandBuilder = Callable[[RunConfig, str], list[str]]


class LoadGenerator:
    """Produces to each partition, and tracks the send time of the newest record that each has output."""

    def __init__(self, brokers: Brokers, config: RunConfig) -> None:
        self.input_topic = config.input
        self.producer = Producer({**brokers.client_settings, "linger.ms": 0})
        self.consumer = Consumer(
            {**brokers.client_settings, "group.id": "verifier", "isolation.level": "read_committed"}
        )
        self.consumer.assign([TopicPartition(config.output, partition, 0) for partition in range(PARTITION_COUNT)])
        self.newest_send_times = [0.0] * PARTITION_COUNT

    def run_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if (now := time.monotonic()) > deadline:
                raise SystemExit(f"a partition of {self.input_topic} had no output for {TIMEOUT_SECONDS:.0f} s")
            for partition in range(PARTITION_COUNT):
                self.producer.produce(self.input_topic, FLIGHT, f"{partition} {now}".encode(), partition)
            for message in self.consumer.consume(10_000, SEND_INTERVAL_SECONDS):
                if not message.error():
                    index, send_time = (message.key() or b"").split()
                    self.newest_send_times[int(index)] = max(self.newest_send_times[int(index)], float(send_time))

    def run_until_output(self, min_send_time: float) -> None:
        self.run_until(lambda: min(self.newest_send_times) > min_send_time)


def measure_recovery(
    brokers: Brokers, config: RunConfig, build_command: NodeCommandBuilder, stop_signal: signal.Signals
) -> float:
    brokers.create_topics([config.input, config.output, config.faults], PARTITION_COUNT)
    commands = {node_id: build_command(config, node_id) for node_id in ("n0", "n1")}
    with contextlib.ExitStack() as cleanup:
        nodes = [
            cleanup.enter_context(start_process(command, config.work_directory / f"{node_id}.log"))
            for node_id, command in commands.items()
        ]

        def is_balanced() -> bool:
            return [size for _, size in brokers.describe_group(config.group).members] == [PARTITION_COUNT // 2] * 2

        wait_until("each node to be assigned half of the partitions", is_balanced)
        load = LoadGenerator(brokers, config)
        cleanup.callback(load.consumer.close)
        load.run_until_output(time.monotonic() + WARMUP_SECONDS)

        signal_time = time.monotonic()
        nodes[0].send_signal(stop_signal)
        load.run_until(lambda: nodes[0].poll() is not None)
        load.run_until_output(time.monotonic())
        return time.monotonic() - signal_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", choices=["streams", "none"], default="streams")
    args = parser.parse_args()
    build_catchment = functools.partial(build_catchment_command, args.binary.resolve())
    engines: dict[str, NodeCommandBuilder] = {
        "catchment": lambda config, node_id: [*build_catchment(config), "--node-id", node_id]
    }
    if args.peers == "streams":
        engines["streams"] = lambda config, node_id: build_streams_command(config, f"client.id={node_id}")
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        cluster = Cluster(Path(directory, "kafka"))
        cleanup.callback(cluster.stop)
        brokers = Brokers(cluster.start(), Proxy(0))
        for engine, build_command in engines.items():
            for stop_signal in SIGNALS:
                seconds = []
                for round_number in range(args.rounds):
                    name = f"{engine}-{stop_signal.name}-{round_number}"
                    config = RunConfig(cluster.bootstrap, name, f"{name}.input", WORKLOADS["flights"], Path(directory))
                    seconds.append(round(measure_recovery(brokers, config, build_command, stop_signal), 2))
                result = {"median_s": statistics.median(seconds), "all_s": seconds}
                print(json.dumps({"engine": engine, "signal": stop_signal.name, **result}), flush=True)


if __name__ == "__main__":
    main()
