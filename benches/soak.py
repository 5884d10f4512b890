"""Runs one node for a long time while its workers and a second node restart, and reports resource leaks.

benches/run soak [--minutes 30]
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from fault_injection.brokers import Brokers
from fault_injection.cluster import RunConfig, TestCluster
from fault_injection.injectors import INJECTORS, Injector, network
from fault_injection.node_process import NodeProcess
from fault_injection.protocol import TransactionStep
from fault_injection.schedule import inject_failure

SAMPLE_DELAY_SECONDS = 8
# Each metric, with the maximum relative growth of its median from the second quarter of the run to the last.
METRICS: dict[str, tuple[Callable[[NodeProcess], float], float]] = {
    "memory (MiB)": (lambda node: node.process.memory_info().rss / 2**20, 0.10),
    "threads": (lambda node: node.process.num_threads(), 0.05),
    "descriptors": (lambda node: node.process.num_fds(), 0.05),
}


def restart_second_node(cluster: TestCluster, stop_node: Callable[[NodeProcess], None]) -> None:
    stop_node(cluster.nodes[1])
    cluster.wait_for_assignment(cluster.replace_node(cluster.nodes[1]))


SCHEDULE = [
    Injector(lambda cluster: restart_second_node(cluster, NodeProcess.terminate)),
    Injector(lambda cluster: network.disconnect_at_step(cluster.random.choice(list(TransactionStep)), cluster)),
    INJECTORS["pause"],
    INJECTORS["stale-generation"],
    Injector(lambda cluster: restart_second_node(cluster, NodeProcess.kill)),
    INJECTORS["freeze"],
    INJECTORS["drop-response-end"],
]


def report_growth(samples: dict[str, list[float]]) -> bool:
    """Prints the median of each quarter, of which the first is warm-up. Returns whether every metric is stable."""
    all_stable = True
    for name, values in samples.items():
        boundaries = [len(values) * quarter // 4 for quarter in range(5)]
        medians = [statistics.median(values[start:end]) for start, end in itertools.pairwise(boundaries)]
        is_stable = medians[3] <= medians[1] * (1 + METRICS[name][1])
        print(f"{name:14}", *(f"{median:7.1f}" for median in medians), " stable" if is_stable else " GROWING")
        all_stable &= is_stable
    return all_stable


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=lambda text: Path(text).resolve())
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=int, default=100, help="input records per second")
    args = parser.parse_args()
    samples: dict[str, list[float]] = {name: [] for name in METRICS}
    with (
        tempfile.TemporaryDirectory() as directory,
        Brokers.start(Path(directory, "kafka"), 1) as brokers,
        TestCluster(RunConfig(brokers, Path(directory), args.binary, args.binary), "soak") as cluster,
    ):
        measured_node = cluster.start_node()
        cluster.start_node()
        cluster.producer.start(args.rate)
        start_time, injectors = time.monotonic(), itertools.cycle(SCHEDULE)
        while (minutes := (time.monotonic() - start_time) / 60) < args.minutes or len(samples["threads"]) < 4:
            cluster.wait_for_progress()
            inject_failure(cluster, next(injectors))
            time.sleep(SAMPLE_DELAY_SECONDS)
            for name, (read_metric, _) in METRICS.items():
                samples[name].append(read_metric(measured_node))
            print(f"{minutes:5.1f} min", *(f"{values[-1]:7.1f}" for values in samples.values()), file=sys.stderr)
        metrics = measured_node.fetch("/metrics").splitlines()
        restart_count = sum(int(line.split()[-1]) for line in metrics if line.startswith("catchment_actor_restarts"))
        is_stable = report_growth(samples)
        cluster.verify()
    print(f"{len(samples['threads'])} failures injected; {restart_count} workers failed and were restarted")
    print(f"{len(cluster.producer.sent_ids)} records settled once each")
    return 0 if is_stable else 1


if __name__ == "__main__":
    sys.exit(main())
