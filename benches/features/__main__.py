"""Times each feature through the command line, start-up included, and prints one JSON line for each case.

benches/run features [--only topologies scale] [--records 1000000]
"""

import argparse
import tempfile
from pathlib import Path

from . import calls, commands, nodes, scale, topologies, triage
from .broker import Broker
from .runner import Runner

GROUPS = {
    group.__name__.removeprefix("features."): group for group in (topologies, calls, commands, nodes, triage, scale)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run features", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--records", type=int, default=1_000_000, help="the size of the large input")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory, "kafka")).start_with_proxy() as broker:
        runner = Runner(args.binary.resolve(), Path(directory), args.records)
        for name in args.only:
            GROUPS[name].run_benchmarks(runner, broker)
            broker.delete_topics()


main()
