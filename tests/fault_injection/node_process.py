"""One `catchment run` process."""

import re
import subprocess
import urllib.error
import urllib.request
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import psutil
from local_kafka import find_free_ports

from . import messages
from .call_order import Rewind
from .polling import wait_until


class NodeProcess:
    def __init__(
        self,
        command: list[str],
        node_id: str,
        log_file: Path,
        environment: Mapping[str, str],
        state_directory: Path | None = None,
    ) -> None:
        self.node_id, self.log_file, self.state_directory = node_id, log_file, state_directory
        state_options = ["--state-dir", str(state_directory)] if state_directory else []
        self.client_id = log_file.stem  # Kafka's `client.id`. Unlike `node_id`, it is unique to this process.
        self._address = f"127.0.0.1:{find_free_ports(1)[0]}"
        with open(log_file, "w") as output:
            self.process = psutil.Popen(
                [*command, *state_options, "--node-id", node_id, "--listen", self._address],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**environment, "CLIENT_ID": self.client_id, "CATCHMENT_LOG_LEVEL": "debug"},
                # Python ignores SIGXFSZ. A node that inherits this gets a write error at RLIMIT_FSIZE.
                restore_signals=False,
            )

    def get_state_directory(self) -> Path:
        assert self.state_directory, f"{self.client_id} runs no stateful stage"
        return self.state_directory

    def has_logged(self, pattern: str) -> bool:
        """Whether a line above the debug level matches `pattern`."""
        return any(re.search(pattern, line) for line in self.log_file.read_text().splitlines() if " DEBUG " not in line)

    def wait_for_logged_assignment(self, stage: str) -> None:
        """A group describes a static member by the client id of its first process, so only the log shows this."""

        def is_assigned() -> bool:
            self.assert_alive()
            return f'assigned a partition stage="{stage}"' in self.log_file.read_text()

        wait_until(f"{self.client_id} to be assigned partitions of {stage}", is_assigned)

    def read_rewinds(self) -> list[Rewind]:
        lines = re.findall(rf"(?m)^(\S+) DEBUG {messages.REWIND}", self.log_file.read_text())
        return [
            Rewind(datetime.fromisoformat(time).timestamp(), int(partition) if partition else None)
            for time, partition in lines
        ]

    def fetch(self, path: str) -> str:
        """Returns the response body, as soon as the node responds with a success status."""

        def try_fetch() -> list[str] | None:
            self.assert_alive()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                with opener.open(f"http://{self._address}{path}", timeout=60) as response:
                    return [response.read().decode()]
            except urllib.error.URLError:
                return None

        return wait_until(f"{self.client_id} to serve {path}", try_fetch)[0]

    def wait_until_listening(self) -> None:
        self.fetch("/healthz")

    def has_health(self, *patterns: str) -> bool:
        """Whether one line of /healthz matches all the patterns."""
        lines = self.fetch("/healthz").splitlines()
        return any(all(re.search(pattern, line) for pattern in patterns) for line in lines)

    def wait_for_health(self, *patterns: str) -> None:
        try:
            wait_until(f"/healthz of {self.client_id} to match {patterns}", lambda: self.has_health(*patterns))
        except TimeoutError as error:
            error.add_note(self.fetch("/healthz"))
            raise

    def assert_alive(self) -> None:
        assert self.process.poll() is None, f"{self.client_id} exited unexpectedly: {self.log_file.read_text()[-600:]}"

    def wait_for_exit(self) -> int:
        wait_until(f"{self.client_id} to exit", lambda: self.process.poll() is not None)
        return int(self.process.returncode)

    def kill(self) -> None:
        self.assert_alive()
        self.process.kill()
        self.wait_for_exit()

    def terminate(self) -> None:
        self.wait_until_listening()  # Its signal handlers are installed by then.
        self.process.terminate()
        status = self.wait_for_exit()
        assert status == 0, f"{self.client_id} exited with status {status}: {self.log_file.read_text()[-600:]}"

    def kill_if_running(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()
