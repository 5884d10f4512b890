"""Builds each engine. Each function returns the command line for one benchmark run."""

import functools
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from local_kafka import CACHE_DIRECTORY, resolve_class_path

from .workloads import Record, Workload

PEERS_DIRECTORY = Path(__file__).resolve().parents[1] / "peers"


@dataclass(frozen=True)
class RunConfig:
    """One engine's run: its own consumer group and output topics over a shared input topic."""

    brokers: str
    name: str
    input: str
    workload: Workload
    work_directory: Path

    @property
    def group(self) -> str:
        return f"{self.name}.stage"

    @property
    def output(self) -> str:
        return f"{self.name}.output"

    @property
    def faults(self) -> str:
        return f"{self.group}.faults"


@functools.cache
def run_build(directory: Path, *command: str) -> None:
    subprocess.run(command, cwd=directory, check=True, stdout=sys.stderr)


def build_catchment_command(binary: Path, config: RunConfig) -> list[str]:
    """Catchment as shipped: every setting at its default, but uncompressed like the others."""
    stage = {
        "from": config.input,
        "processors": [{config.workload.processor: config.workload.mapping_file.read_text()}],
        "to": config.output,
    }
    topology: Record = {
        "name": config.name,
        "kafka": {"properties": {"compression.type": "none"}},
        "stages": {"stage": stage},
    }
    if schemas := config.workload.schemas:
        output = {"format": schemas.format, "subject": schemas.output_subject}
        if schemas.format == "protobuf":
            output["message"] = "Output"
        topology["streams"] = {config.input: {"format": schemas.format}, config.output: output}
        topology["schema_registry"] = {"url": schemas.registry_url}
    file = config.work_directory / f"{config.name}.yaml"
    file.write_text(json.dumps(topology, indent=2))
    return [str(binary), "run", str(file), "--brokers", config.brokers, "--listen", "127.0.0.1:0"]


def build_java_command(source: Path, work_directory: Path, java_options: Sequence[str] = ("-Xmx512m",)) -> list[str]:
    """Compiles the classes in the directory of `source` against its POM."""
    jars = resolve_class_path(source.with_name("pom.xml"), source.parent.name)
    classes = CACHE_DIRECTORY / source.parent.name / "classes"
    sources = sorted(file.name for file in source.parent.glob("*.java"))
    run_build(source.parent, "javac", "--release", "25", "-proc:none", "-cp", jars, "-d", str(classes), *sources)
    options = ["-XX:+UseParallelGC", *java_options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return ["java", *options, f"-Djava.io.tmpdir={work_directory}", "-cp", f"{classes}:{jars}", source.stem]


def build_streams_command(config: RunConfig, *settings: str) -> list[str]:
    arguments = [config.brokers, config.group, config.input, config.output, config.faults, config.workload.mapping]
    if schemas := config.workload.schemas:
        arguments += [f"avro.input.schema={schemas.input_text}", f"avro.output.schema={schemas.output_text}"]
        arguments += [f"avro.output.id={schemas.output_id}"]
    return [
        *build_java_command(PEERS_DIRECTORY / "streams/StreamsPeer.java", config.work_directory),
        *arguments,
        *settings,
    ]


def build_benthos_command(config: RunConfig) -> list[str]:
    binary = CACHE_DIRECTORY / "benthos-peer"
    run_build(PEERS_DIRECTORY / "benthos", "go", "build", "-buildvcs=false", "-o", str(binary), ".")
    mapping = [config.workload.processor, str(config.workload.mapping_file)]
    topics = [config.input, config.output, config.faults]
    return ["env", "GOGC=400", str(binary), config.brokers, config.group, *topics, *mapping]


def build_floor_command(config: RunConfig, commit_ms: int = 100) -> list[str]:
    root = PEERS_DIRECTORY.parents[1]
    run_build(root, "cargo", "build", "--quiet", "--release", "--locked", "--package", "floor")
    return [
        str(root / "target/release/floor"),
        config.brokers,
        config.group,
        config.input,
        config.output,
        str(commit_ms),
    ]
