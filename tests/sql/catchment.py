"""Runs the binary on a SQL topology and an embedded log."""

import json
import subprocess
from pathlib import Path

from .embedded_log import Record, create_log

ROOT = Path(__file__).parents[2]
TOPOLOGY_FILE = "topology.sql"
COMMAND_TIMEOUT_SECONDS = 600


class CommandError(Exception):
    def __init__(self, arguments, result):
        super().__init__(f"catchment {arguments[0]} exited with status {result.returncode}:\n{result.stderr}")
        self.status = result.returncode
        self.stderr = result.stderr


class Catchment:
    def __init__(self, binary, directory):
        self.binary = binary
        self.directory = directory

    def run_command(self, *arguments):
        """Returns the JSON lines that the command prints."""
        result = subprocess.run(
            [self.binary, *arguments, "--json"],
            cwd=self.directory,
            capture_output=True,
            encoding="utf-8",
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
        if result.returncode != 0:
            raise CommandError(arguments, result)
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    def run_on_log(self, *arguments):
        # `--data` overrides any broker address in the topology.
        return self.run_command(*arguments, "--data", "log")

    def write_topology(self, sql):
        (self.directory / TOPOLOGY_FILE).write_text(sql)

    def create_log(self, topics):
        create_log(self.directory / "log", topics)

    def drain_topology(self):
        """Runs the topology to the end of its input, closes its windows, and returns the summary of each stage."""
        [summary] = self.run_on_log("run", TOPOLOGY_FILE, "--drain", "--close-windows", "--listen", "127.0.0.1:0")
        return summary["stages"]

    def run_query(self, sql):
        return self.run_on_log("query", TOPOLOGY_FILE, sql)

    def list_topics(self):
        [listing] = self.run_command("topics", TOPOLOGY_FILE)
        return [topic["name"] for topic in listing["topics"]]

    def read_topic(self, topic):
        # A topology of one stage loads much faster than one of a hundred queries.
        reader = {"name": "reader", "stages": {"reader": {"from": topic, "to": "unused"}}}
        (self.directory / "reader.json").write_text(json.dumps(reader))
        lines = self.run_on_log("read", "reader.json", topic)
        return [Record(line["key"], line["value"], line["timestamp"]) for line in lines]


def compact_records(records):
    """Returns the last record of each key, unless it is a tombstone."""
    return [record for record in {record.key: record for record in records}.values() if record.value is not None]
