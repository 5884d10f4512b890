"""Compares Catchment with other engines on one real Kafka broker, and verifies the output of each.

benches/run stateless [--workloads flights,orders,storm] [--peers streams,benthos,floor] [--rounds 3]
benches/run stateless --latency
benches/run stateless --workloads shapes --peers benthos,floor
benches/run stateless --workloads formats --peers streams,floor
benches/run stateless --workloads flights --round-trip 20 --scale 0.5
"""

import argparse
import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from delay_proxy import start_delay_proxy
from local_kafka import Cluster, find_free_ports
from local_registry import Registry

from . import engines
from .engines import RunConfig
from .formats import FORMAT_WORKLOADS, build_format_workload
from .kafka_client import KafkaClient
from .measurements import Latency, Throughput, measure_latency, measure_throughput, print_results
from .shapes import SHAPES
from .verifier import verify_outputs
from .workloads import WORKLOADS, Workload

type CommandBuilder = Callable[[RunConfig], list[str]]

WORKLOAD_GROUPS = {"shapes": list(SHAPES), "formats": list(FORMAT_WORKLOADS)}
# The engines that implement each format other than JSON.
FORMAT_ENGINES = {"avro": ("catchment", "floor", "streams"), "protobuf": ("catchment", "floor")}


def select_commands(commands: dict[str, CommandBuilder], workload: Workload) -> dict[str, CommandBuilder]:
    if not workload.schemas:
        return commands
    selected = {name: it for name, it in commands.items() if name.startswith(FORMAT_ENGINES[workload.schemas.format])}
    for name in commands.keys() - selected.keys():
        print(f"skipping {name}: it has no {workload.schemas.format} workload", file=sys.stderr)
    return selected


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run stateless", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    group_help = "; ".join(f"{group}, or any of {', '.join(names)}" for group, names in WORKLOAD_GROUPS.items())
    parser.add_argument("--workloads", default=",".join(WORKLOADS), help=f"also: {group_help}")
    parser.add_argument("--peers", default="streams", help="also: benthos, floor, streams-eager, floor-eager")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of records")
    parser.add_argument("--latency", action="store_true")
    parser.add_argument("--round-trip", type=float, metavar="MS", help="adds this round-trip time to the broker")
    args = parser.parse_args()
    peers: dict[str, CommandBuilder] = {
        "streams": engines.build_streams_command,
        "streams-eager": lambda config: engines.build_streams_command(config, "commit.interval.ms=10", "poll.ms=10"),
        "benthos": engines.build_benthos_command,
        "floor": engines.build_floor_command,
        "floor-eager": lambda config: engines.build_floor_command(config, commit_ms=10),
    }
    commands = {name: peers[name] for name in args.peers.split(",") if name}
    commands["catchment"] = functools.partial(engines.build_catchment_command, args.binary.resolve())

    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        settings, (proxy_port,) = {"log.segment.delete.delay.ms": "0"}, find_free_ports(1)
        if args.round_trip:
            settings["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{proxy_port}"
        cluster = Cluster(Path(directory, "kafka"))
        cleanup.callback(cluster.stop)
        cluster.start(overrides=settings)
        if args.round_trip:
            broker_port = int(cluster.bootstrap.split(":")[1])
            cleanup.enter_context(start_delay_proxy(proxy_port, broker_port, args.round_trip, Path(directory)))
        workload_names = WORKLOAD_GROUPS.get(args.workloads) or args.workloads.split(",")
        registry = Registry(Path(directory, "registry"))
        if FORMAT_WORKLOADS.keys() & workload_names:
            cleanup.callback(registry.stop)
            registry.start()
        kafka = KafkaClient(cluster)
        for workload_name in ["flights"] if args.latency else workload_names:
            if workload_name in FORMAT_WORKLOADS:
                workload = build_format_workload(workload_name, registry.url)
            else:
                workload = (WORKLOADS | SHAPES)[workload_name]
            selected_commands = select_commands(commands, workload)
            values, record_count = workload.generate_values(), int(workload.record_count * args.scale)
            results: dict[str, list[Throughput | Latency]] = {name: [] for name in selected_commands}
            with kafka.create_temporary_topics(workload_name):
                if not args.latency:
                    kafka.load_records(
                        workload_name, values, record_count, workload.input_compression, workload.headers
                    )
                for round_number in range(args.rounds):
                    for name, build_command in selected_commands.items():
                        label = f"{workload_name}-{name}-{round_number}"
                        config = RunConfig(
                            kafka.brokers, label, label if args.latency else workload_name, workload, Path(directory)
                        )
                        with kafka.create_temporary_topics(label, config.output, config.faults):
                            if args.latency:
                                results[name].append(measure_latency(kafka, config, build_command(config), values))
                            else:
                                results[name].append(
                                    measure_throughput(kafka, config, build_command(config), record_count)
                                )
                            verify_outputs(kafka, config, values, name)
            print_results("latency" if args.latency else workload_name, results)


main()
