"""Generates a seeded sequence of failures, and injects it into three nodes under load."""

import random
import time
from collections import Counter
from collections.abc import Sequence

from .call_order import Interval
from .cluster import RunConfig, TestCluster
from .injectors import INJECTORS, Injector
from .polling import InjectionMissed

NODE_COUNT = 3
MAX_INJECTION_ATTEMPTS = 4
FAILURES_PER_BACKLOG_CHECK = 20
QUIET_PHASE_SECONDS = 6
# Each burst causes several transactions in each of nine workers. Shorter intervals saturate three brokers on two cores.
RECORD_BURST_INTERVAL_SECONDS, EVENT_BURST_INTERVAL_SECONDS = 1.1, 2.5


def generate_schedule(seed: int, count: int, names: Sequence[str]) -> list[str]:
    """Selects each name once before any is selected twice, and the rest by weight. The result is shuffled."""
    rng = random.Random(seed)
    schedule = rng.sample(names, min(count, len(names)))
    schedule += rng.choices(names, [INJECTORS[name].weight for name in names], k=count - len(schedule))
    return rng.sample(schedule, count)


def inject_failure(cluster: TestCluster, injector: Injector) -> None:
    for _ in range(MAX_INJECTION_ATTEMPTS):
        try:
            return injector.inject(cluster)
        except InjectionMissed as error:
            print(f"    injection missed: {error}", flush=True)
    raise AssertionError(f"the injection missed {MAX_INJECTION_ATTEMPTS} times")


def run_quiet_phase(cluster: TestCluster) -> None:
    """Runs with a stable assignment and no failure. No successful call may be repeated in this period."""
    cluster.wait_for_balance()
    cluster.wait_for_backlog(["first", "second"])
    cluster.wait_for_stateful_progress()
    start_time = time.time()
    time.sleep(QUIET_PHASE_SECONDS)
    cluster.wait_for_progress()
    cluster.history.quiet_phases.append(Interval(start_time, time.time()))


def run_schedule(config: RunConfig, seed: int, schedule: Sequence[str], rate: int, counts: Counter[str]) -> None:
    with TestCluster(config, f"seed{seed}", seed, is_stateful=True) as cluster:
        cluster.producer.start(rate, RECORD_BURST_INTERVAL_SECONDS)
        cluster.stateful.producer.start(rate, EVENT_BURST_INTERVAL_SECONDS)
        for _ in range(NODE_COUNT):
            cluster.start_node()
        run_quiet_phase(cluster)
        for number, name in enumerate(schedule, 1):
            start_time = time.monotonic()
            cluster.wait_for_progress()
            print(f"  {number}/{len(schedule)} {time.strftime('%T')} {name}", end=" ", flush=True)
            inject_failure(cluster, INJECTORS[name])
            counts[name] += 1
            if number % FAILURES_PER_BACKLOG_CHECK == 0:
                cluster.wait_for_backlog()
                cluster.wait_for_stateful_progress()
            print(f"({time.monotonic() - start_time:.1f} s)", flush=True)
        cluster.verify()
        record_count, call_count = len(cluster.producer.sent_ids), len(cluster.service.calls)
        print(f"  {record_count} records settled once each, with {call_count} calls in order", flush=True)
        print(f"  {cluster.stateful.format_summary()}", flush=True)
