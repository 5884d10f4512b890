"""Compares the CPU time of a query with that of the same stage in YAML, on Nexmark's events and the embedded log.

benches/run sql_cost [--cases projection window] [--rounds 6] [--scale 1]

`sql` declares no columns, as `yaml` has no schema. `sql_declared` declares every column, so it also checks their types.
Each round runs the three in a rotating order. Each case prints one JSON line with the median CPU time for each record,
and the median and range of each round's ratio to `yaml`. The rows of the first round are compared with DuckDB's.
"""

import argparse
import json
import resource
import shutil
import statistics
import tempfile
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nexmark.events import COLUMNS, Events, declare_stream, generate_events
from nexmark.queries import Query, format_window_start
from nexmark.topology import PARTITION_COUNT, EmbeddedTopology
from nexmark.verifier import Verifier

EVENT_COUNT = 400_000


@dataclass(frozen=True)
class Case:
    # `{time}` stands for the column of event time.
    query: Query
    steps: list[dict[str, Any]]
    sql_annotation: str = ""


TABLE_JOIN = "SELECT b.auction, b.price, p.name, p.city FROM bid b JOIN people p ON p.id = b.bidder"
CASES = {
    "projection": Case(
        Query("SELECT auction, bidder, price * 2 AS doubled, UPPER(channel) AS channel FROM bid WHERE price > 1000"),
        [
            {
                "mapping": """root = if this.price > 1000 {
                    {
                        "auction": this.auction, "bidder": this.bidder, "doubled": this.price * 2,
                        "channel": this.channel.uppercase()
                    }
                } else { deleted() }"""
            }
        ],
    ),
    "window": Case(
        Query(
            """SELECT auction, window_start, window_end, COUNT(*) AS bids, SUM(price) AS total, MAX(price) AS highest
            FROM TUMBLE(TABLE bid, DESCRIPTOR({time}), INTERVAL '10' SECOND)
            GROUP BY auction, window_start, window_end""",
            expected_sql=f"""SELECT auction, epoch_ms({format_window_start(10_000)}) AS window_start,
                epoch_ms({format_window_start(10_000)} + 10000) AS window_end,
                count(*) AS bids, sum(price) AS total, max(price) AS highest
            FROM bid GROUP BY ALL""",
        ),
        [
            {
                "aggregate": {
                    "by": {"auction": "this.auction"},
                    "window": {"tumbling": "10s"},
                    "values": {"bids": "count", "total": {"sum": "this.price"}, "highest": {"max": "this.price"}},
                }
            }
        ],
    ),
    "dedupe": Case(
        Query(
            """SELECT auction, bidder, price, channel, url, date_time, extra FROM bid
            QUALIFY ROW_NUMBER() OVER (PARTITION BY auction, bidder ORDER BY {time}) = 1""",
            # The order between partitions decides which record of a key passes.
            expected_sql="SELECT * EXCLUDE (event_time) FROM bid",
            unique_columns=("auction", "bidder"),
        ),
        [{"dedupe": {"key": "${! this.auction }-${! this.bidder }", "within": "1h"}}],
        sql_annotation="@info(ttl = '1h')",
    ),
    "table_join": Case(
        Query(TABLE_JOIN, expected_sql=TABLE_JOIN.replace("people", "person")),
        [
            {"lookup": {"table": "people", "key": "this.bidder", "into": "p", "missing": "drop"}},
            {
                "mapping": """root = {
                    "auction": this.auction, "price": this.price, "name": this.p.name, "city": this.p.city
                }"""
            },
        ],
    ),
    "interval_join": Case(
        Query(
            """SELECT b.auction, b.price, a.seller FROM bid b JOIN auction a ON a.id = b.auction
            AND a.{time} BETWEEN b.{time} - INTERVAL '1' SECOND AND b.{time}""",
            streams=("auction", "bid"),
        ),
        [
            {
                "join": {
                    "with": "auction",
                    "on": {"left": "this.auction", "right": "this.id"},
                    "within": {"before": "1s", "after": "0s"},
                    "into": "a",
                }
            },
            {"mapping": 'root = {"auction": this.auction, "price": this.price, "seller": this.a.seller}'},
        ],
    ),
}


def format_yaml(case: Case, events: Events) -> str:
    stream = {"partitions": PARTITION_COUNT, "time": "this.date_time", "max_delay": "4s"}
    topology: dict[str, Any] = {
        "name": "cost",
        "streams": dict.fromkeys(case.query.streams, stream),
        "stages": {"stage": {"from": "bid", "processors": case.steps, "to": "results", "tombstones": "drop"}},
    }
    if "people" in case.query.sql:
        topology["tables"] = {"people": {"file": str(events.files["person"]), "key": "this.id"}}
    return json.dumps(topology)


def format_sql(case: Case, events: Events, declares_columns: bool) -> str:
    statements = []
    for stream in case.query.streams:
        if declares_columns:
            statements.append(declare_stream(stream, {"connector": "kafka", "topic": stream}))
        else:
            statements.append(f"CREATE STREAM {stream} WITH (time = 'date_time', max_delay = '4s')")
    if "people" in case.query.sql:
        # A table's PRIMARY KEY needs declared columns, so both variants have them.
        options = f"'connector' = 'filesystem', 'path' = '{events.files['person']}'"
        statements.append(f"CREATE TABLE people ({COLUMNS['person']}, PRIMARY KEY (id)) WITH ({options})")
    query = case.query.sql.format(time="event_time" if declares_columns else "date_time")
    statements.append(f"{case.sql_annotation} INSERT INTO results {query}")
    return "".join(f"{statement};\n" for statement in statements)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Benchmark:
    binary: Path
    directory: Path
    events: Events
    verifier: Verifier

    def write_topology(self, file_name: str, text: str, data_name: str = "data") -> EmbeddedTopology:
        (file := self.directory / file_name).write_text(text)
        return EmbeddedTopology(self.binary, file, self.directory / data_name)

    def load_input(self) -> None:
        streams = ("auction", "bid")
        topology = self.write_topology("input.yaml", format_yaml(CASES["interval_join"], self.events), "input")
        topology.send_events(replace(self.events, files={stream: self.events.files[stream] for stream in streams}))

    def measure_cpu_seconds(self, topology: EmbeddedTopology) -> float:
        """Runs `topology` on a copy of the input log. The time includes the start of the process."""
        shutil.rmtree(topology.data_directory, ignore_errors=True)
        shutil.copytree(self.directory / "input", topology.data_directory)
        cpu_seconds_before = get_child_cpu_seconds()
        topology.drain_input()
        return get_child_cpu_seconds() - cpu_seconds_before

    def run_case(self, case: Case, round_count: int) -> dict[str, Any]:
        topologies = {
            "yaml": self.write_topology("cost.yaml", format_yaml(case, self.events)),
            "sql": self.write_topology("cost.sql", format_sql(case, self.events, False)),
            "sql_declared": self.write_topology("cost_declared.sql", format_sql(case, self.events, True)),
        }
        query = replace(case.query, sql=case.query.sql.format(time="event_time"))
        cpu_seconds: dict[str, list[float]] = {variant: [] for variant in topologies}
        variants = deque(topologies)
        for round_index in range(round_count):
            for variant in variants:
                cpu_seconds[variant].append(self.measure_cpu_seconds(topologies[variant]))
                if round_index == 0:
                    comparison = self.verifier.compare_rows(query, topologies[variant].read_records("results"))
                    if not comparison.is_correct:
                        raise SystemExit(f"the rows of {topologies[variant].file} differ from DuckDB's: {comparison}")
            variants.rotate()
        record_count = sum(self.events.count_records(stream) for stream in query.streams)
        result: dict[str, Any] = {"records": record_count}
        for variant, samples in cpu_seconds.items():
            result[variant] = {"ns_per_record": round(statistics.median(samples) / record_count * 1e9)}
            if variant != "yaml":
                ratios = [round(each / yaml, 3) for each, yaml in zip(samples, cpu_seconds["yaml"], strict=True)]
                result[variant] |= {"ratio": round(statistics.median(ratios), 3), "range": [min(ratios), max(ratios)]}
        return result


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run sql_cost", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--scale", type=float, default=1, help=f"multiplies the {EVENT_COUNT:,} events")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        events = generate_events(Path(directory, "events"), int(EVENT_COUNT * arguments.scale))
        benchmark = Benchmark(arguments.binary.resolve(), Path(directory), events, Verifier(events))
        benchmark.load_input()
        for name in arguments.cases:
            print(json.dumps({"case": name, **benchmark.run_case(CASES[name], arguments.rounds)}), flush=True)


if __name__ == "__main__":
    main()
