"""Compares stateful steps with Kafka Streams and Flink on one real Kafka broker, and verifies every output row.

benches/run stateful [--workloads window,dedupe,lookup,join] [--peers streams,streams-buffered,flink-heap] [--rounds 3]
"""

import argparse
import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from local_kafka import Cluster
from stateless.kafka_client import KafkaClient
from stateless.measurements import Throughput, print_results

from . import engines
from .engines import RunConfig
from .measurements import count_wrong_rows, measure_throughput
from .workloads import JOBS

type CommandBuilder = Callable[[RunConfig], list[str]]

PEERS: dict[str, CommandBuilder] = {
    "streams": engines.build_streams_command,
    "streams-buffered": lambda config: engines.build_streams_command(config, "enable.transactional.statestores=true"),
    "flink-heap": engines.build_flink_command,
}


def run_round(kafka: KafkaClient, config: RunConfig, engine: str, build_command: CommandBuilder) -> Throughput:
    config.work_directory.mkdir()
    with kafka.create_temporary_topics(*map(config.get_topic, engines.STREAMS)):
        result = measure_throughput(kafka, config, build_command(config))
        if wrong_count := count_wrong_rows(kafka, config):
            message = f"{config.name} has {wrong_count} wrong, repeated or missing rows"
            if engine == "catchment":
                raise SystemExit(message)
            print(message, file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run stateful", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("--workloads", default=",".join(JOBS))
    parser.add_argument("--peers", default="streams-buffered,flink-heap", help="also: streams")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    arguments = parser.parse_args()
    commands = {name: PEERS[name] for name in arguments.peers.split(",") if name}
    commands["catchment"] = functools.partial(engines.build_catchment_command, arguments.binary.resolve())

    for workload in arguments.workloads.split(","):
        build_job, record_count = JOBS[workload]
        job = build_job(int(record_count * arguments.scale))
        names = [name for name in commands if name != "flink-heap" or workload in engines.FLINK_JOBS]
        results: dict[str, list[Throughput]] = {name: [] for name in names}
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
            cluster = Cluster(Path(directory, "kafka"))
            cleanup.callback(cluster.stop)
            kafka = KafkaClient(cluster.start(overrides={"log.segment.delete.delay.ms": "0"}))
            for round_number in range(arguments.rounds):
                for name in names:
                    label = f"{workload}-{name}-{round_number}"
                    config = RunConfig(kafka.brokers, label, workload, job, Path(directory, label))
                    results[name].append(run_round(kafka, config, name, commands[name]))
        print_results(workload, results)


main()
