"""Drains a Kafka topic into PostgreSQL, beside COPY of the same rows, and prints one JSON line for each case.

benches/run postgres_sink [--records 1000000]

The table has a primary key, and the server syncs each commit. Times include start-up. Each case that writes must leave
the table as COPY does.
"""

import argparse
import csv
import datetime
import json
import random
import tempfile
import time
from pathlib import Path

from features.broker import Broker
from features.runner import Definition, Runner, check_equal, print_result
from local_postgres import Server, start_server

COLUMNS = ["id", "customer", "status", "total", "placed_at"]
CREATE_TABLE = """CREATE TABLE orders (
    id bigint PRIMARY KEY, customer text, status text, total numeric(10, 2), placed_at timestamptz)"""
SELECT_CHECKSUM = "SELECT count(*), sum(hashtext(orders::text)) FROM orders"
UPSERT = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(f"{column} = excluded.{column}" for column in COLUMNS[1:])
# The cases with a call for each record run on this share of the records.
UNBATCHED_DIVISOR = 20


class Dataset:
    """The same orders as a CSV file and as a topic."""

    def __init__(self, runner: Runner, server: Server, log_flags: list[str], record_count: int) -> None:
        self._runner, self._server, self._log_flags, self._record_count = runner, server, log_flags, record_count
        self._topic, self._checksum = f"{runner.generate_name()}.orders", ""
        self._csv_file, json_file = (runner.work_directory / f"{self._topic}.{suffix}" for suffix in ("csv", "jsonl"))
        generator, start_time = random.Random(1), datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC)
        with self._csv_file.open("w") as csv_output, json_file.open("w") as json_output:
            writer = csv.writer(csv_output)
            for index in range(record_count):
                customer, status = f"customer-{generator.randrange(100_000)}", generator.choice(["new", "paid", "sent"])
                placed_at = (start_time + datetime.timedelta(seconds=index)).isoformat()
                row = [index, customer, status, generator.randrange(100_000) / 100, placed_at]
                writer.writerow(row)
                print(json.dumps(dict(zip(COLUMNS, row, strict=True))), file=json_output)
        stages = {"copy": {"from": self._topic, "to": "NAME.out"}}
        file = runner.write_topology({"streams": {self._topic: {"partitions": 4}}, "stages": stages})
        runner.run_command("send", file, self._topic, json_file, "--key", "id", *log_flags)

    def truncate_table(self) -> None:
        self._server.run_sql("TRUNCATE orders")
        self._server.run_sql("CHECKPOINT")

    def measure_copy(self) -> None:
        self.truncate_table()
        start_time = time.monotonic()
        self._server.run_sql(f"\\copy orders FROM '{self._csv_file}' CSV")
        seconds = time.monotonic() - start_time
        self._checksum = self._server.run_sql(SELECT_CHECKSUM)
        print_result("COPY", records=self._record_count, seconds=seconds, per_second=self._record_count / seconds)

    def measure_step(self, case: str, processor: str, keys: Definition, worker_count: int = 1) -> None:
        connection = {"driver": "postgres", "dsn": f"{self._server.dsn}?sslmode=disable", "table": "orders"}
        step = {processor: {**connection, "columns": COLUMNS, **keys}}
        stage = {"from": self._topic, "processors": [step], "to": [], "workers": worker_count}
        file = self._runner.write_topology({"stages": {"store": stage}})
        result = self._runner.drain_topology(file, self._log_flags, {"store": (self._record_count, 0)})
        check_equal("the table's row count and checksum", self._server.run_sql(SELECT_CHECKSUM), self._checksum)
        result.print_result(case, self._record_count)

    def measure_insert(self, case: str, worker_count: int = 1, **keys: object) -> None:
        mapping = f"root = [{', '.join(f'this.{column}' for column in COLUMNS)}]"
        self.measure_step(case, "sql_insert", {"args_mapping": mapping, **keys}, worker_count)


def run_benchmarks(runner: Runner, server: Server, log_flags: list[str]) -> None:
    server.run_sql(CREATE_TABLE)
    large = Dataset(runner, server, log_flags, runner.record_count)
    large.measure_copy()
    for case, suffix, worker_count in [("insert", "", 1), ("upsert", UPSERT, 1), ("upsert, 2 workers", UPSERT, 2)]:
        large.truncate_table()
        large.measure_insert(case, worker_count, suffix=suffix)
    large.measure_insert("upsert of existing rows", suffix=UPSERT)

    small = Dataset(runner, server, log_flags, runner.record_count // UNBATCHED_DIVISOR)
    small.measure_copy()
    small.truncate_table()
    small.measure_insert("upsert, unbatched", suffix=UPSERT, batching={"count": 1})
    small.measure_step("select by primary key", "sql_select", {"where": "id = ?", "args_mapping": "root = [this.id]"})


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run postgres_sink", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("--records", type=int, default=1_000_000)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Broker(Path(directory, "kafka")).start_with_proxy() as broker,
        start_server(is_durable=True) as server,
    ):
        run_benchmarks(Runner(args.binary.resolve(), Path(directory), args.records), server, broker.direct_flags)


main()
