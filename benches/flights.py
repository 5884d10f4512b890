"""Compares windows, joins and lookups on all 336,776 flights of 2013 with DuckDB's results.

benches/run flights [--modes backlog live] [--nodes 1 3]

A backlog is in Kafka before the nodes start. Live traffic arrives while they run, with pauses in which every partition
of the streams becomes idle. The table does not, since a lookup does not wait for an idle table, and so has no fixed
result. Each run prints one JSON line for each stage. The exit status is 1 if any row differs.
"""

import argparse
import contextlib
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from confluent_kafka import Producer
from local_kafka import Cluster
from processes import start_process
from stateless.kafka_client import PARTITION_COUNT, KafkaClient
from stateless.workloads import get_flights_archive, read_flights

IDLE_SECONDS = 2
TABLE_IDLE_SECONDS = 15
LIVE_SECONDS_PER_DAY = 0.05
DAYS_BETWEEN_PAUSES = 90
TIMEOUT_SECONDS = 600

type Row = dict[str, Any]


@dataclass(frozen=True)
class Check:
    steps: list[Row]
    query: str
    # Whether a later row with the same key replaces an earlier one.
    is_keyed: bool = True


def format_bounds(start: str, end: str) -> str:
    return ", ".join(
        f"strftime(({bound}) AT TIME ZONE 'UTC', '%Y-%m-%dT%H:%M:%SZ') AS {name}"
        for name, bound in [("window_start", start), ("window_end", end)]
    )


LOCAL_DAY = "date_trunc('day', time AT TIME ZONE 'America/New_York')"
DAILY_BOUNDS = format_bounds(
    f"{LOCAL_DAY} AT TIME ZONE 'America/New_York'", f"({LOCAL_DAY} + INTERVAL 1 DAY) AT TIME ZONE 'America/New_York'"
)
DAILY = {"tumbling": "1d", "zone": "America/New_York"}
BY_ORIGIN = {"left": "this.origin", "right": "this.origin"}
PAIR = {"mapping": 'root = {"id": this.id, "reading": this.weather.id}'}
CHECKS = {
    "daily": Check(
        [
            {
                "aggregate": {
                    "by": {"carrier": "this.carrier"},
                    "window": DAILY,
                    "values": {
                        "flights": "count",
                        "arrived": {"count": "this.arr_delay"},
                        "miles": {"sum": "this.distance"},
                        "best": {"min": "this.arr_delay"},
                        "worst": {"max": "this.arr_delay"},
                        "mean": {"avg": "this.arr_delay"},
                        "p90": {"percentile": "this.arr_delay", "p": 90},
                    },
                }
            }
        ],
        f"""SELECT carrier, {DAILY_BOUNDS}, count(*) AS flights, count(arr_delay) AS arrived, sum(distance) AS miles,
            min(arr_delay) AS best, max(arr_delay) AS worst, avg(arr_delay) AS mean,
            quantile_cont(arr_delay, 0.9) AS p90 FROM flights GROUP BY ALL""",
    ),
    "hopping": Check(
        [
            {
                "aggregate": {
                    "by": {"origin": "this.origin"},
                    "window": {"hopping": "3h", "every": "1h"},
                    "values": {"flights": "count", "cities": {"count_distinct": "this.dest"}},
                }
            }
        ],
        f"""SELECT origin, {format_bounds("time - to_hours(n)", "time + to_hours(3 - n)")}, count(*) AS flights,
            count(DISTINCT dest) AS cities FROM flights, range(3) AS steps(n) GROUP BY ALL""",
    ),
    "sessions": Check(
        [{"aggregate": {"by": {"tailnum": "this.tailnum"}, "window": {"session": "6h"}, "values": {"legs": "count"}}}],
        f"""WITH marked AS (SELECT *, time - lag(time) OVER (PARTITION BY tailnum ORDER BY time) > to_hours(6)
                AS is_first FROM flights),
            numbered AS (SELECT *, count_if(coalesce(is_first, true)) OVER (PARTITION BY tailnum ORDER BY time)
                AS session FROM marked)
            SELECT tailnum, {format_bounds("min(time)", "max(time) + to_hours(6)")}, count(*) AS legs
            FROM numbered GROUP BY tailnum, session""",
    ),
    "deduplicated": Check(
        [
            {"dedupe": {"key": "${! this.origin }-${! this.dest }-${! this.time_hour }", "within": "2d"}},
            {"aggregate": {"by": {"origin": "this.origin"}, "window": DAILY, "values": {"routes": "count"}}},
        ],
        f"SELECT origin, {DAILY_BOUNDS}, count(DISTINCT (dest, time)) AS routes FROM flights GROUP BY ALL",
    ),
    "joined": Check(
        [
            {
                "join": {
                    "with": "weather",
                    "within": {"before": "1h"},
                    "on": BY_ORIGIN,
                    "type": "left",
                    "into": "weather",
                }
            },
            PAIR,
        ],
        """SELECT f.id, w.id AS reading FROM flights f
           LEFT JOIN weather w ON f.origin = w.origin AND w.time BETWEEN f.time - to_hours(1) AND f.time""",
        is_keyed=False,
    ),
    "as_of": Check(
        [
            {
                "lookup": {
                    "table": "readings",
                    "key": "this.origin",
                    "into": "weather",
                    "as_of": True,
                    "missing": "keep",
                }
            },
            PAIR,
        ],
        """SELECT f.id, w.id AS reading FROM flights f
           ASOF LEFT JOIN weather w ON f.origin = w.origin AND f.time >= w.time""",
        is_keyed=False,
    ),
}


def read_streams() -> dict[str, list[Row]]:
    """Each stream by day. Within a day the flights keep the file's order, which is up to 19 hours out of order."""
    with open(get_flights_archive().with_name("weather.csv"), encoding="utf-8") as file:
        weather = [
            {"month": int(row["month"]), "day": int(row["day"]), "origin": row["origin"], "time_hour": row["time_hour"]}
            for row in sorted(csv.DictReader(file), key=lambda row: row["time_hour"])
        ]
    flights = sorted(map(json.loads, read_flights()), key=lambda row: (row["month"], row["day"]))
    return {
        name: [{"id": number, **row} for number, row in enumerate(rows)]
        for name, rows in [("weather", weather), ("flights", flights)]
    }


def normalize_row(row: Row) -> tuple[Any, ...]:
    """The two engines may round a quotient differently in its last digit."""
    return tuple((name, round(value, 9) if isinstance(value, float) else value) for name, value in row.items())


def compute_expected_rows(streams: dict[str, list[Row]], directory: Path) -> dict[str, Counter[Any]]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'UTC'")
        for name, rows in streams.items():
            (file := directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            database.execute(
                f"CREATE TABLE {name} AS SELECT *, time_hour::TIMESTAMPTZ AS time FROM read_json(?)", [str(file)]
            )
        results = {name: database.sql(check.query) for name, check in CHECKS.items()}
        return {
            name: Counter(normalize_row(dict(zip(result.columns, row, strict=True))) for row in result.fetchall())
            for name, result in results.items()
        }


def iterate_days(streams: dict[str, list[Row]]) -> Iterator[list[tuple[str, Row]]]:
    days: dict[tuple[int, int], list[tuple[str, Row]]] = {}
    for name, rows in streams.items():
        for row in rows:
            days.setdefault((row["month"], row["day"]), []).append((name, row))
    return (days[day] for day in sorted(days))


@dataclass
class Run:
    binary: Path
    kafka: KafkaClient
    name: str
    directory: Path

    def build_command(self, node: int, *flags: str) -> list[str]:
        options = ["--brokers", self.kafka.brokers, "--listen", "127.0.0.1:0", "--node-id", f"node{node}"]
        state_directory = str(self.directory / f"state{node}")
        return [
            str(self.binary),
            "run",
            str(self.directory / "topology.yaml"),
            *options,
            "--state-dir",
            state_directory,
            *flags,
        ]

    def write_topology(self) -> None:
        time_keys = {"time": "this.time_hour", "max_delay": "1d", "idle": f"{IDLE_SECONDS}s"}
        streams = {name: {"topic": f"{self.name}.{name}", **time_keys} for name in ("flights", "weather", "versions")}
        streams["versions"]["idle"] = f"{TABLE_IDLE_SECONDS}s"
        topology = {
            "name": self.name,
            "streams": streams,
            "tables": {"readings": {"from": "versions", "key": "this.origin"}},
            "stages": {
                name: {"from": "flights", "processors": check.steps, "to": f"{self.name}.{name}.rows"}
                for name, check in CHECKS.items()
            },
        }
        self.directory.mkdir()
        (self.directory / "topology.yaml").write_text(json.dumps(topology))

    def produce_streams(self, streams: dict[str, list[Row]], is_live: bool) -> None:
        producer = Producer({"bootstrap.servers": self.kafka.brokers, "enable.idempotence": True, "log_level": 2})
        for number, records in enumerate(iterate_days(streams), 1):
            for name, row in records:
                producer.produce(f"{self.name}.{name}", json.dumps(row).encode(), partition=row["id"] % PARTITION_COUNT)
            producer.flush()
            if is_live:
                time.sleep(LIVE_SECONDS_PER_DAY if number % DAYS_BETWEEN_PAUSES else 2 * IDLE_SECONDS)

    def wait_until_read(self, flight_count: int) -> None:
        for stage in CHECKS:
            group = f"{self.name}.{stage}"
            self.kafka.wait_until_committed(group, f"{self.name}.flights", flight_count, TIMEOUT_SECONDS)

    def process_streams(self, streams: dict[str, list[Row]], is_live: bool, node_count: int) -> None:
        if not is_live:
            self.produce_streams(streams, is_live)
        with contextlib.ExitStack() as cleanup:
            nodes = [
                cleanup.enter_context(start_process(self.build_command(node), self.directory / f"node{node}.log"))
                for node in range(node_count)
            ]
            if is_live:
                self.produce_streams(streams, is_live)
            self.wait_until_read(len(streams["flights"]))
            for node in nodes:
                node.terminate()
            if any(node.wait() for node in nodes):
                raise SystemExit("a node failed")
        subprocess.run(self.build_command(0, "--drain", "--close-windows"), check=True, capture_output=True)

    def compare_rows(self, stage: str, expected: Counter[Any]) -> Row:
        rows: dict[Any, bytes | None] = {}
        correction_count = 0
        for number, message in enumerate(self.kafka.read_all(f"{self.name}.{stage}.rows")):
            rows[message.key() if CHECKS[stage].is_keyed else number] = message.value()
            correction_count += bool(message.headers())
        actual = Counter(normalize_row(json.loads(value)) for value in rows.values() if value is not None)
        missing, unexpected = expected - actual, actual - expected
        return {
            "rows": expected.total(),
            "corrections": correction_count,
            "faults": sum(1 for _ in self.kafka.read_all(f"{self.name}.{stage}.faults")),
            "wrong_rows": missing.total() + unexpected.total(),
        } | ({"missing": list(missing)[:2], "unexpected": list(unexpected)[:2]} if missing or unexpected else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--modes", nargs="+", choices=["backlog", "live"], default=["backlog", "live"])
    parser.add_argument("--nodes", nargs="+", type=int, default=[1, 3])
    arguments = parser.parse_args()
    streams, is_correct = read_streams(), True
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        expected = compute_expected_rows(streams, Path(directory))
        streams["versions"] = streams["weather"]
        cluster = Cluster(Path(directory, "kafka"))
        cleanup.callback(cluster.stop)
        kafka = KafkaClient(cluster.start())
        for mode in arguments.modes:
            for node_count in arguments.nodes:
                name = f"{mode}{node_count}"
                run = Run(arguments.binary.resolve(), kafka, name, Path(directory, name))
                run.write_topology()
                with kafka.create_temporary_topics(*(f"{name}.{stream}" for stream in streams)):
                    run.process_streams(streams, mode == "live", node_count)
                for stage in CHECKS:
                    result = run.compare_rows(stage, expected[stage])
                    print(json.dumps({"mode": mode, "nodes": node_count, "stage": stage, **result}), flush=True)
                    is_correct &= result["wrong_rows"] == result["faults"] == 0
    sys.exit(0 if is_correct else 1)


if __name__ == "__main__":
    main()
