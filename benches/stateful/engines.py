"""Builds the command line of each engine for one stateful workload."""

import json
from dataclasses import dataclass
from pathlib import Path

from stateless.engines import PEERS_DIRECTORY, build_java_command

from .workloads import Job

STREAMS = ("input", "other", "output")
BID_COLUMNS = "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING"
TIME_COLUMN = "ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
PAYMENT_COLUMNS = "`order` BIGINT, cents BIGINT, card STRING"
# For each workload, the columns of each stream and the query. With its state on the heap, Flink cannot finish `dedupe`.
FLINK_JOBS = {
    "window": (
        {
            "input": f"{BID_COLUMNS}, {TIME_COLUMN}",
            "output": "auction BIGINT, window_start TIMESTAMP(3), window_end TIMESTAMP(3), bids BIGINT, total BIGINT,"
            " top BIGINT",
        },
        """SELECT auction, window_start, window_end, COUNT(*), SUM(price), MAX(price)
        FROM TUMBLE(TABLE `input`, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY auction, window_start, window_end""",
    ),
    "join": (
        {
            "input": f"id BIGINT, {BID_COLUMNS}, {TIME_COLUMN}",
            "other": f"{PAYMENT_COLUMNS}, {TIME_COLUMN}",
            "output": f"id BIGINT, {BID_COLUMNS}, payment ROW<{PAYMENT_COLUMNS}>",
        },
        """SELECT o.id, auction, bidder, price, channel, url, ROW(p.`order`, p.cents, p.card)
        FROM `input` o JOIN `other` p ON o.id = p.`order`
        AND p.ts BETWEEN o.ts - INTERVAL '10' SECOND AND o.ts + INTERVAL '10' SECOND""",
    ),
}
FLINK_JAVA_OPTIONS = [
    "-Xmx2g",
    "-Dflink.execution.checkpointing.interval=1s",
    "-Dflink.table.exec.mini-batch.enabled=false",
]


@dataclass(frozen=True)
class RunConfig:
    brokers: str
    name: str
    workload: str
    job: Job
    work_directory: Path

    def get_topic(self, stream: str) -> str:
        return f"{self.name}.{stream}"


def build_catchment_command(binary: Path, config: RunConfig) -> list[str]:
    """Catchment as shipped, but uncompressed like the others."""
    streams = {stream: {"topic": config.get_topic(stream)} for stream in STREAMS}
    for stream in ("input", "other"):
        streams[stream]["max_delay"] = "5s"
    topology = {
        "name": config.name,
        "kafka": {"properties": {"compression.type": "none"}},
        "streams": streams,
        "stages": {"stage": {"from": "input", "processors": [config.job.step], "to": "output"}},
        **({"tables": {"people": {"from": "other"}}} if config.job.table else {}),
    }
    (file := config.work_directory / "topology.yaml").write_text(json.dumps(topology, indent=2))
    flags = ["--brokers", config.brokers, "--listen", "127.0.0.1:0", "--state-dir", str(file.with_name("state"))]
    return [str(binary), "run", str(file), *flags]


def build_streams_command(config: RunConfig, *settings: str) -> list[str]:
    command = build_java_command(PEERS_DIRECTORY / "streams/StatePeer.java", config.work_directory)
    return [*command, config.brokers, config.name, config.workload, *settings]


def declare_flink_table(config: RunConfig, stream: str, columns: str) -> str:
    source_options = {
        "properties.group.id": config.name,
        "scan.startup.mode": "earliest-offset",
        "properties.isolation.level": "read_committed",
        "properties.max.poll.records": "5000",
    }
    sink_options = {
        "sink.delivery-guarantee": "exactly-once",
        "sink.transactional-id-prefix": config.name,
        "properties.transaction.timeout.ms": "60000",
        "properties.batch.size": "262144",
        "value.json.timestamp-format.standard": "ISO-8601",
    }
    options = {"connector": "kafka", "value.format": "json", "properties.bootstrap.servers": config.brokers}
    options |= {"topic": config.get_topic(stream), **(sink_options if stream == "output" else source_options)}
    option_list = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE `{stream}` ({columns}) WITH ({option_list})"


def build_flink_command(config: RunConfig) -> list[str]:
    tables, query = FLINK_JOBS[config.workload]
    statements = [declare_flink_table(config, stream, columns) for stream, columns in tables.items()]
    (script := config.work_directory / "job.sql").write_text(";\n".join([*statements, f"INSERT INTO `output` {query}"]))
    command = build_java_command(PEERS_DIRECTORY / "flink/FlinkPeer.java", config.work_directory, FLINK_JAVA_OPTIONS)
    return [*command, config.brokers, config.get_topic("output"), str(script)]
