#!/usr/bin/env python3
"""A real PostgreSQL server on loopback, with TLS and passwords. Needs openssl too.

It prints one line of JSON with `port`, `psql` and `directory`, and runs until its standard input ends. Each input line,
`stop` or `start`, is echoed once it has taken effect. `stop` is a crash: there is no checkpoint.

The superuser is `app`. The user `client` signs in with `client.pem` and `client.key` of the directory, which also has
`ca.pem`, the authority of the server's certificate for 127.0.0.1, and `untrusted.pem`.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "kafka"))

from local_kafka import find_free_ports
from secured_kafka import PASSWORD, create_certificate

AUTHENTICATION_RULES = "hostssl all client 127.0.0.1/32 cert\nhost all all 127.0.0.1/32 scram-sha-256\n"


def find_program_directory() -> Path:
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    program = programs[-1] if programs else shutil.which("initdb")
    if not program:
        sys.exit("error: PostgreSQL is not installed\nhelp: run tests/run, which installs it")
    return Path(program).resolve().parent


class Server:
    def __init__(self, directory: Path) -> None:
        self.directory, self.port = directory, find_free_ports(1)[0]
        self.program_directory = find_program_directory()
        self.dsn = f"postgres://app:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None

    def initialize(self, is_durable: bool) -> None:
        for name, signer in [("ca", None), ("untrusted", None), ("server", "ca"), ("client", "ca")]:
            create_certificate(self.directory, name, signer)
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "hba.conf").write_text(AUTHENTICATION_RULES)
        if self._user:
            for path in [self.directory, *self.directory.iterdir()]:
                shutil.chown(path, self._user)
        options = ["--username=app", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        self._run_program("initdb", *options, "--no-sync")
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "hba_file": self.directory / "hba.conf",
            "ssl": "on",
            "ssl_ca_file": "../ca.pem",
            "ssl_cert_file": "../server.pem",
            "ssl_key_file": "../server.key",
            "timezone": "UTC",
            "fsync": "on" if is_durable else "off",
        }
        with (self.directory / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{key} = '{value}'\n" for key, value in settings.items())

    def start(self) -> None:
        self._run_program("pg_ctl", "start", "--wait", "--log=server.log")

    def stop(self) -> None:
        if (self.directory / "data/postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def run_sql(self, sql: str) -> str:
        command = [self.program_directory / "psql", "-XAtq", "--dbname", f"{self.dsn}?sslmode=disable", "-c", sql]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def _run_program(self, name: str, *arguments: str) -> None:
        command = [self.program_directory / name, "--pgdata", self.directory / "data", *arguments]
        result = subprocess.run(command, cwd=self.directory, user=self._user, env={}, capture_output=True, text=True)
        if result.returncode != 0:
            log_file = self.directory / "server.log"
            sys.exit(f"error: {name} failed:\n{result.stderr}{log_file.read_text() if log_file.exists() else ''}")


@contextlib.contextmanager
def start_server(is_durable: bool = False) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="catchment-postgres-") as directory:
        server = Server(Path(directory))
        server.initialize(is_durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def main() -> None:
    with start_server() as server:
        psql = str(server.program_directory / "psql")
        print(json.dumps({"port": server.port, "psql": psql, "directory": str(server.directory)}), flush=True)
        for action in map(str.strip, sys.stdin):
            {"start": server.start, "stop": server.stop}[action]()
            print(action, flush=True)


if __name__ == "__main__":
    main()
