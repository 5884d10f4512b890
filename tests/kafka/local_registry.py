#!/usr/bin/env python3
"""A real schema registry on loopback: Apicurio, in memory, with Confluent's API. Needs Java 25 and Maven.

local_registry.py start DIR   prints the registry's URL, which is also in DIR/url
local_registry.py stop DIR    SIGKILL; a later `start` has the same URL and no schemas
"""

import argparse
import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

from local_kafka import CACHE_DIRECTORY, find_free_ports

VERSION = "3.3.3"
COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy"
API_PATH = "/apis/ccompat/v7"
START_TIMEOUT_SECONDS = 180


def download_jar() -> Path:
    install_directory = CACHE_DIRECTORY / f"registry-{VERSION}"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(CACHE_DIRECTORY / "registry.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not install_directory.exists():
            with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
                artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
                maven = ["mvn", "-q", "-B", COPY_GOAL, artifact, f"-DoutputDirectory={directory}"]
                subprocess.run(maven, cwd=directory, check=True, stdout=sys.stderr)
                with tarfile.open(next(Path(directory).glob("*.tar.gz"))) as archive:
                    archive.extractall(Path(directory, "unpacked"), filter="data")
                Path(directory, "unpacked").rename(install_directory)
    return install_directory / "quarkus-run.jar"


def build_registry_command(*options: str) -> list[str]:
    """The JVM's options favor a quick start."""
    return ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *options, "-jar", str(download_jar())]


class Registry:
    """One registry, with its URL, process id and log under one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._marker_option = f"-Dcatchment.directory={self.directory}"

    @property
    def url(self) -> str:
        return (self.directory / "url").read_text()

    def start(self) -> Registry:
        if self.get_pid():
            raise SystemExit(f"the registry in {self.directory} is already running")
        self.directory.mkdir(parents=True, exist_ok=True)
        api_port, management_port = find_free_ports(2)
        if not (self.directory / "url").exists():
            (self.directory / "url").write_text(f"http://127.0.0.1:{api_port}{API_PATH}")
        command = build_registry_command(
            self._marker_option,
            "-Dquarkus.http.host=127.0.0.1",
            f"-Dquarkus.http.port={urllib.parse.urlsplit(self.url).port}",
            "-Dquarkus.management.host=127.0.0.1",
            f"-Dquarkus.management.port={management_port}",
            # Confluent's default. Apicurio's is NONE.
            "-Dapicurio.rules.global.compatibility=BACKWARD",
        )
        log_path = self.directory / "registry.log"
        with open(log_path, "a") as log:
            server = subprocess.Popen(
                command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        (self.directory / "pid").write_text(str(server.pid))
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_responding():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                raise SystemExit(f"the schema registry did not start: see {log_path}")
            time.sleep(0.2)
        return self

    def get_pid(self) -> int | None:
        """The registry's process id, if that process is still this registry."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pid = int((self.directory / "pid").read_text())
            if self._marker_option in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                return pid
        return None

    def stop(self) -> None:
        if pid := self.get_pid():
            os.kill(pid, signal.SIGKILL)
        while self.get_pid():
            time.sleep(0.02)

    def _is_responding(self) -> bool:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), opener.open(f"{self.url}/subjects", timeout=5):
            return True
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("dir", type=Path)
    args = parser.parse_args()
    if args.action == "start":
        print(Registry(args.dir).start().url)
    else:
        Registry(args.dir).stop()


if __name__ == "__main__":
    main()
