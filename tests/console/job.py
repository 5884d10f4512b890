"""One test's topology, and the processes that run it."""

import json
import os
import re
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# It only turns a hang into a failure.
TIMEOUT_SECONDS = 90

# One stage, `double`, that fails a record whose `n` is not a number.
DOUBLE = """
stages:
  double:
    from: T.in
    processors: [{mutation: root.twice = this.n * 2}]
    to: T.out
"""


def wait_for[T](description: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` returns a true value. In a page, use Playwright's `expect` instead."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)
    return result


def get_kafka_bootstrap() -> str:
    """The address of the broker that `tests/run` started."""
    return (Path(os.environ["CATCHMENT_TEST_KAFKA"]) / "bootstrap").read_text().strip()


@dataclass
class Node:
    process: subprocess.Popen[bytes]
    log_path: Path
    # Such as `127.0.0.1:9464`.
    address: str


@dataclass
class Job:
    """In a topology's text and in arguments, `T.` stands for the job's name and a dot."""

    binary: Path
    directory: Path
    is_on_kafka: bool = False
    name: str = field(default_factory=lambda: f"t{uuid.uuid4().hex[:6]}")
    # The whole environment of the binary, so that it can know of no other cluster.
    environment: dict[str, str] = field(default_factory=dict)
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def expand(self, text: str) -> str:
        return text.replace("T.", f"{self.name}.")

    def write_topology(self, text: str) -> None:
        """`text` is the whole file except `name`. The file is replaced atomically, since a node polls it."""
        temporary_path = self.directory / "job.yaml.new"
        temporary_path.write_text(f"name: {self.name}\n{self.expand(text)}")
        temporary_path.replace(self.directory / "job.yaml")

    def build_arguments(self, verb: str, *arguments: str) -> list[str]:
        brokers = ["--brokers", get_kafka_bootstrap()] if self.is_on_kafka else []
        return [*verb.split(), "job.yaml", *map(self.expand, arguments), *brokers]

    def run_command(self, verb: str, *arguments: str, stdin: str = "") -> str:
        """Runs `catchment VERB job.yaml ARGUMENTS`, which must succeed, and returns its standard output."""
        command = [self.binary, *self.build_arguments(verb, *arguments)]
        options = {"cwd": self.directory, "env": self.environment, "timeout": TIMEOUT_SECONDS}
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def send_values(self, stream: str, values: Iterable[object]) -> None:
        """A string is sent as it is, and any other value as JSON."""
        lines = (value if isinstance(value, str) else json.dumps(value) for value in values)
        self.run_command("send", stream, stdin="".join(f"{line}\n" for line in lines))

    def read_values(self, stream: str) -> list[str]:
        return self.run_command("read", stream).splitlines()

    def start_node(self, *arguments: str, address: str = "127.0.0.1:0") -> Node:
        return self.start_server(*self.build_arguments("run", *arguments), address=address)

    def start_server(self, *arguments: str, address: str = "127.0.0.1:0") -> Node:
        """Starts `catchment ARGUMENTS --listen ADDRESS`, and waits until it listens."""
        log_path = self.directory / f"node{len(self.processes)}.log"
        with log_path.open("w") as log:
            command = [self.binary, *arguments, "--listen", address]
            process = subprocess.Popen(command, cwd=self.directory, env=self.environment, stdout=log, stderr=log)
        self.processes.append(process)

        def find_address() -> re.Match[str] | None:
            assert process.poll() is None, log_path.read_text()
            return re.search(r"listening on http://([\d.]+:\d+)\D", log_path.read_text())

        return Node(process, log_path, wait_for("the node to listen", find_address)[1])

    def kill_processes(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
