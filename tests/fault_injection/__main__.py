"""Injects failures into three nodes on three local brokers, then verifies the topics and the order of HTTP calls.

tests/fault_injection/run                                     the short run
tests/fault_injection/run --failures 100 --seed 7             the long run
tests/fault_injection/run --failures 10 --only late-commit    selected failures or scenarios
tests/fault_injection/run --upgrade-from OLD_BINARY           a rolling upgrade to --binary, with no failures
"""

import argparse
import functools
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .brokers import Brokers
from .cluster import RunConfig
from .injectors import INJECTORS
from .scenarios import SCENARIOS
from .schedule import generate_schedule, run_schedule
from .upgrade import run_rolling_upgrade

SHORT_SCHEDULE = [
    *["truncate-state-down", "kill-after-produce", "drop-response-end", "late-commit", "stale-generation"],
    *["abort-input", "freeze", "flip-state", "service-outage", "stale-generation-dedupe", "duplicate-node-id"],
    *["kill-before-end", "terminate", "disconnect-commit-offsets", "delete-state", "panic-supervisor", "panic-root"],
    *["deny-output", "flip-state-down", "deny-faults", "stale-generation-join", "kill-transaction-coordinator"],
    *["panic-follower", "stale-generation-during-calls", "truncate-state", "seek-second", "stale-generation-window"],
    *["delete-state-down", "recreate-input-frozen", "kill-during-correction", "recreate-intermediate", "quota"],
    "unclean-election",
]
SHORT_DENIAL_SECONDS = 6  # Longer than the transaction timeout and the produce timeout.


def parse_executable(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/fault_injection/run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [*INJECTORS, *SCENARIOS]
    parser.add_argument("--binary", type=parse_executable, default="target/debug/catchment")
    parser.add_argument("--fault-injection-binary", type=Path, default="target/debug/examples/fault_injection")
    parser.add_argument("--failures", type=int, metavar="N", help="the number of failures to inject for each seed")
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", default=names, help="%(choices)s")
    parser.add_argument("--upgrade-from", type=parse_executable, metavar="OLD_BINARY")
    parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic", help="the group protocol")
    parser.add_argument("--rate", type=int, default=30, help="records per second, for each of the two workloads")
    parser.add_argument("--round-trip", type=float, default=0, metavar="MS", help="between the nodes and the brokers")
    return parser.parse_args()


def run_test(name: str, test: Callable[[], None]) -> bool:
    start_time = time.monotonic()
    try:
        test()
    except Exception:
        print(f"\n{name} ... FAILED\n{traceback.format_exc()}", flush=True)
        return False
    print(f"{name} ... ok ({time.monotonic() - start_time:.0f} s)", flush=True)
    return True


def run_failure_tests(config: RunConfig, args: argparse.Namespace) -> list[bool]:
    # Scenarios mostly wait and never stop a broker, so they run concurrently.
    with ThreadPoolExecutor(3) as pool:
        scenarios = [name for name in SCENARIOS if name in args.only]
        results = list(pool.map(lambda name: run_test(name, functools.partial(SCENARIOS[name], config)), scenarios))
    names = [name for name in INJECTORS if name in args.only]
    failure_counts: Counter[str] = Counter()
    for seed in args.seed if names else []:
        if all(results):
            config.brokers.delete_all_topics()  # Each partition slows the replication and the restart of a broker.
        if args.failures:
            schedule = generate_schedule(seed, args.failures, names)
        else:
            schedule = SHORT_SCHEDULE if len(names) == len(INJECTORS) else names
        test = functools.partial(run_schedule, config, seed, schedule, args.rate, failure_counts)
        results.append(run_test(f"seed {seed}", test))
    summary = ", ".join(f"{name} {count}" for name, count in sorted(failure_counts.items()))
    print(f"{failure_counts.total()} failures injected: {summary}")
    return results


def main() -> int:
    args, directory = parse_arguments(), Path(tempfile.mkdtemp(prefix="catchment-fault-injection-"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with Brokers.start(directory / "kafka", 1 if args.upgrade_from else 3) as brokers:
        brokers.proxy.round_trip_seconds = args.round_trip / 1000
        denial_seconds = RunConfig.denial_seconds if args.failures else SHORT_DENIAL_SECONDS
        binaries = args.binary, args.fault_injection_binary.resolve()
        config = RunConfig(brokers, directory, *binaries, args.protocol, denial_seconds)
        if args.upgrade_from:
            results = [run_test("rolling upgrade", lambda: run_rolling_upgrade(config, args.upgrade_from, args.rate))]
        else:
            results = run_failure_tests(config, args)
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    if all(results):
        shutil.rmtree(directory)
    else:
        print(f"The logs of the nodes, the brokers and the HTTP service are in {directory}")
    return 0 if all(results) else 1


sys.exit(main())
