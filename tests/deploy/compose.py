"""Runs the services of docker-compose.yml as plain processes, with its own commands and config files.

Only what a container would provide is replaced: each service's host and ports become ports on loopback, and each volume
becomes a copy in a temporary directory.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from local_kafka import build_java_command, find_free_ports
from local_registry import build_registry_command

ROOT = Path(__file__).resolve().parents[2]
PORTS = {
    "kafka": (9092, 19092, 19093),
    "registry": (8081, 9000),
    "node-1": (9464,),
    "node-2": (9464,),
    "prometheus": (9090,),
}


class ComposeStack:
    def __init__(self, binary: Path, work_directory: Path) -> None:
        self.services: dict[str, Any] = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self.work_directory = work_directory
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.path = f"{binary.resolve().parent}:{os.environ['PATH']}"
        service_ports = [(service, port) for service, ports in PORTS.items() for port in ports]
        self.ports = dict(zip(service_ports, find_free_ports(len(service_ports)), strict=True))

    def replace_addresses(self, service: str, text: str) -> str:
        def replace_address(match: re.Match[str]) -> str:
            host = match[1] if match[1] in PORTS else service
            return f"127.0.0.1{match[2]}{self.ports[host, int(match[3])]}"

        hosts = "|".join([*PORTS, "localhost", r"0\.0\.0\.0", r"127\.0\.0\.1"])
        return re.sub(rf"\b({hosts})([:/])(\d+)", replace_address, text)

    def build_command(self, service: str, arguments: list[str]) -> list[str]:
        directories = {"/prometheus": self.work_directory / "samples"}
        for volume in self.services[service].get("volumes", []):
            if ":" not in volume:
                directories[volume] = self.work_directory / service / Path(volume).name
                continue
            source, target, _ = volume.split(":")
            directories[target] = copy = self.work_directory / service / Path(source).name
            if not copy.exists():
                shutil.copytree(ROOT / source, copy)
                for file in copy.glob("*.yml"):
                    file.write_text(self.replace_addresses(service, file.read_text()))
        mount_pattern = re.compile(rf"(?<![\w/])({'|'.join(directories)})(?=/|$)")
        return [
            mount_pattern.sub(lambda match: str(directories[match[1]]), self.replace_addresses(service, argument))
            for argument in arguments
        ]

    def prepare_kafka(self) -> list[str]:
        """The image turns each KAFKA_ variable into a property, and formats its storage."""
        variables = self.services["kafka"]["environment"].items()
        lines = [f"{key.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n" for key, value in variables]
        config = self.work_directory / "kafka.properties"
        config.write_text(
            self.replace_addresses("kafka", "".join(lines)) + f"log.dirs={self.work_directory / 'kafka'}\n"
        )
        format_storage = build_java_command(
            "kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c", str(config)
        )
        subprocess.run(format_storage, check=True, stdout=subprocess.DEVNULL)
        return build_java_command("kafka.Kafka", str(config))

    def prepare_registry(self) -> list[str]:
        """Quarkus reads each variable as the property of the same name."""
        options = []
        for key, value in self.services["registry"]["environment"].items():
            if key.endswith("_HOST"):
                replacement = "127.0.0.1"
            elif key.endswith("_PORT"):
                replacement = str(self.ports["registry", value])
            else:
                replacement = self.replace_addresses("registry", value)
            options.append(f"-D{key.lower().replace('_', '.')}={replacement}")
        return build_registry_command(*options)

    @contextlib.contextmanager
    def start_service(self, service: str, **variables: str) -> Iterator[None]:
        spec = self.services[service]
        if service == "kafka":
            command = self.prepare_kafka()
        elif service == "registry":
            command = self.prepare_registry()
        else:
            entrypoint = spec.get("entrypoint", ["catchment" if "build" in spec else service])
            command = self.build_command(service, entrypoint + spec["command"])
        with open(self.get_log_file(service), "w") as log:
            environment = {"PATH": self.path, **variables}
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
        self.processes[service] = process
        try:
            yield
        except BaseException:
            print(f"--- {service}\n{self.get_log_file(service).read_text()[-2000:]}")
            raise
        finally:
            self.stop_service(service)

    def stop_service(self, service: str) -> None:
        if process := self.processes.pop(service, None):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def get_log_file(self, service: str) -> Path:
        return self.work_directory / f"{service}.log"

    def is_healthy(self, service: str) -> bool:
        check = self.build_command(service, self.services[service]["healthcheck"]["test"][1:])
        return subprocess.run(check, env={"PATH": self.path}, capture_output=True, check=False).returncode == 0
