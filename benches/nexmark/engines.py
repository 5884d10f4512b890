"""Prepares one engine's run of one query on Kafka."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from stateless.engines import PEERS_DIRECTORY, build_java_command

from .events import Events, declare_stream
from .queries import QUERIES, Query
from .topology import RUN_OPTIONS, format_topology

# The heap is paged in before the warm-up. The compiler's threads never exit, so their CPU time stays readable.
FLINK_JAVA_OPTIONS = ["-Xms4g", "-Xmx4g", "-XX:+AlwaysPreTouch", "-XX:-UseDynamicNumberOfCompilerThreads"]


@dataclass(frozen=True)
class RunConfig:
    brokers: str
    query_name: str
    events: Events
    topic_prefix: str
    work_directory: Path


@dataclass(frozen=True)
class Job:
    command: list[str]
    query: Query
    output_topic: str
    # The consumer groups whose offsets on the input topics show the progress.
    groups: list[str]


def prepare_catchment_job(binary: Path, config: RunConfig) -> Job:
    """Every setting has its default, except that the output is uncompressed, as Flink's is."""
    query, file = QUERIES[config.query_name], config.work_directory / f"catchment-{config.query_name}.sql"
    file.write_text(format_topology({config.query_name: query.sql}, config.events, config.topic_prefix))
    groups = json.loads(subprocess.check_output([binary, "topics", file, "--json"]))["groups"]
    options = ["--brokers", config.brokers, "--state-dir", str(config.work_directory / "state"), *RUN_OPTIONS]
    return Job([str(binary), "run", str(file), *options], query, config.query_name, groups)


def adapt_query_to_flink(query: Query) -> Query:
    # Flink's AVG of integers truncates.
    query = replace(query, sql=query.sql.replace("AVG(price)", "AVG(CAST(price AS DOUBLE))"))
    # Flink's window top-N has no RANK, so it writes one of a window's tied rows.
    if "RANK()" in query.sql:
        return replace(query, sql=query.sql.replace("RANK()", "ROW_NUMBER()"), unique_columns=("window_end",))
    return query


def prepare_flink_job(config: RunConfig) -> Job:
    query, name = adapt_query_to_flink(QUERIES[config.query_name]), f"flink-{config.query_name}"
    options = {
        "connector": "kafka",
        "format": "json",
        "scan.startup.mode": "earliest-offset",
        "scan.bounded.mode": "latest-offset",
        "properties.bootstrap.servers": config.brokers,
        "properties.group.id": name,
        "properties.isolation.level": "read_committed",
        "properties.max.poll.records": "2000",
        # Flink restores from its checkpoints and never reads these offsets. They show the progress between checkpoints.
        "properties.commit.offsets.on.checkpoint": "false",
        "properties.enable.auto.commit": "true",
        "properties.auto.commit.interval.ms": "250",
    }
    statements = [declare_stream(stream, options | {"topic": config.topic_prefix + stream}) for stream in query.streams]
    (script := config.work_directory / "query.sql").write_text(";\n".join([*statements, query.sql]))
    command = build_java_command(PEERS_DIRECTORY / "flink/FlinkPeer.java", config.work_directory, FLINK_JAVA_OPTIONS)
    key_columns = query.unique_columns if query.is_updating else ()
    return Job([*command, config.brokers, name, str(script), *key_columns], query, name, [name])
