"""Writes Catchment's topology for a set of queries, and runs a topology on the embedded log."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .events import Events, declare_stream
from .queries import list_declarations
from .verifier import OutputRecord

PARTITION_COUNT = 4
RUN_OPTIONS = ["--drain", "--close-windows", "--json", "--listen", "127.0.0.1:0"]


def format_topology(queries: Mapping[str, str], events: Events, topic_prefix: str = "") -> str:
    """Each query writes to the stream that has its name."""
    statements = ["SET kafka.properties.\"compression.type\" = 'none'"]
    for stream in events.files:
        options = {"connector": "kafka", "topic": topic_prefix + stream, "partitions": str(PARTITION_COUNT)}
        statements.append(declare_stream(stream, options))
    statements += list_declarations(" ".join(queries.values()), events)
    statements += [f"INSERT INTO {name} {sql}" for name, sql in queries.items()]
    return "".join(f"{statement};\n" for statement in statements)


def list_fault_causes(run_summary: str | bytes) -> list[dict[str, Any]]:
    """`run_summary` is the output of `run --json`."""
    return [
        {"stage": stage["name"], **cause} for stage in json.loads(run_summary)["stages"] for cause in stage["causes"]
    ]


@dataclass(frozen=True)
class EmbeddedTopology:
    binary: Path
    file: Path
    data_directory: Path

    def run_command(self, command: str, *arguments: str) -> bytes:
        command_line = [str(self.binary), command, str(self.file), "--data", str(self.data_directory), *arguments]
        result = subprocess.run(command_line, stdin=subprocess.DEVNULL, capture_output=True, timeout=600)
        if result.returncode != 0:
            raise RuntimeError(f"{command} {self.file} exited with {result.returncode}: {result.stderr.decode()}")
        return result.stdout

    def send_events(self, events: Events) -> None:
        """The key spreads the records over the partitions, independently of any key of a query."""
        for stream, file in events.files.items():
            self.run_command("send", stream, str(file), "--key", "date_time")

    def drain_input(self) -> None:
        if causes := list_fault_causes(self.run_command("run", *RUN_OPTIONS)):
            raise RuntimeError(f"{self.file} has faults: {causes}")

    def read_records(self, stream: str) -> Iterator[OutputRecord]:
        for record in map(json.loads, self.run_command("read", stream, "--json").splitlines()):
            key, value = record["key"], record["value"]
            yield key and key.encode(), value and value.encode()
