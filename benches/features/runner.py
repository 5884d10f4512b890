"""Calls the binary as a user does, times the whole process, and checks the counts that it reports."""

import itertools
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stateless.shapes import VIEWS

type Definition = dict[str, Any]
RECORDS_PER_SEND = 1_000_000


@dataclass(frozen=True)
class RunResult:
    output: Path
    seconds: float
    cpu_seconds: float
    peak_mib: float

    @property
    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.output.read_text().splitlines()]

    def print_result(self, case: str, record_count: int, **extra: float) -> None:
        rates = {
            "per_second": record_count / self.seconds,
            "per_cpu_second": record_count / max(self.cpu_seconds, 0.01),
        }
        print_result(case, records=record_count, seconds=self.seconds, **rates, peak_mib=self.peak_mib, **extra)


def print_result(case: str, **measurements: float) -> None:
    rounded = {name: round(value) if value >= 1000 else round(value, 3) for name, value in measurements.items()}
    print(json.dumps({"case": case, **rounded}), flush=True)


def check_equal(description: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"{description}: expected {expected}, found {actual}")


@dataclass
class Runner:
    binary: Path
    work_directory: Path
    record_count: int  # The size of the large input.
    views: list[bytes] = field(default_factory=VIEWS.generate_values)
    name_counter: itertools.count[int] = field(default_factory=itertools.count)

    def generate_name(self) -> str:
        return f"b{next(self.name_counter)}"

    def get_input_file(self, record_count: int) -> Path:
        """Page views as JSON Lines."""
        file = self.work_directory / f"{record_count}.jsonl"
        if not file.exists():
            with file.open("wb") as output:
                output.writelines(view + b"\n" for view in itertools.islice(itertools.cycle(self.views), record_count))
        return file

    def count_invalid_views(self, record_count: int) -> int:
        """How many of the first page views have no duration."""
        return sum(b'"ms":null' in view for view in itertools.islice(itertools.cycle(self.views), record_count))

    def write_topology(self, definition: Definition | str, name: str | None = None) -> Path:
        """A topology with a unique name. A string is SQL."""
        name = name or self.generate_name()
        file = self.work_directory / f"{name}.{'sql' if isinstance(definition, str) else 'yaml'}"
        text = definition if isinstance(definition, str) else json.dumps({"name": name, **definition})
        file.write_text(text.replace("NAME", name))
        return file

    def run_command(
        self, *arguments: str | Path, stdin_file: Path = Path("/dev/null"), expected_status: int = 0
    ) -> RunResult:
        """Uses GNU time, because the peak RSS of a direct child process includes that of this process."""
        output, usage_file = self.work_directory / "output", self.work_directory / "usage"
        command = ["/usr/bin/time", "-q", "-f", "%U %S %M", "-o", usage_file, self.binary, *arguments]
        with stdin_file.open("rb") as stdin, output.open("wb") as stdout:
            start_time = time.monotonic()
            process = subprocess.run(command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
            seconds = time.monotonic() - start_time
        if process.returncode != expected_status:
            sys.exit(f"{arguments} failed:\n{process.stderr.decode()[-2000:]}")
        user, system, peak_kib = map(float, usage_file.read_text().split())
        return RunResult(output, seconds, user + system, peak_kib / 1024)

    def load_topic(self, log_flags: list[str], record_count: int, partitions: int = 4, keyed: bool = True) -> str:
        """Sends page views to a new topic, and returns its name."""
        topic = f"{self.generate_name()}.views"
        stages = {"copy": {"from": topic, "to": "NAME.out"}}
        file = self.write_topology({"streams": {topic: {"partitions": partitions}}, "stages": stages})
        flags = ["--key", "id", *log_flags] if keyed else log_flags
        for sent_count in range(0, record_count, RECORDS_PER_SEND):
            self.run_command(
                "send", file, topic, self.get_input_file(min(RECORDS_PER_SEND, record_count - sent_count)), *flags
            )
        return topic

    def drain_topology(
        self, file: Path, log_flags: list[str], expected: dict[str, tuple[int, int]], *flags: str
    ) -> RunResult:
        """`expected` is how many records each named stage must have written and faulted."""
        result = self.run_command("run", file, "--drain", "--json", "--listen", "127.0.0.1:0", *log_flags, *flags)
        counts = {stage["name"]: (stage["written"], stage["faulted"]) for stage in result.lines[0]["stages"]}
        check_equal("written and faulted", {stage: counts[stage] for stage in expected}, expected)
        return result

    def create_embedded_log_flags(self) -> list[str]:
        return ["--data", str(self.work_directory / self.generate_name())]
