"""Records what a released binary leaves in each log, for tests/e2e/upgrade.rs.

    record_fixture.py BINARY BOOTSTRAP OUTPUT_DIRECTORY

The broker at BOOTSTRAP must have no topic that starts with `upgrade.`.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import closing
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

TOPOLOGY = Path(__file__).with_name("topology.yaml")
GROUPS = ["upgrade.sort", "upgrade.sort.returns"]
YEAR_2200_MS = 7_258_118_400_000


def run_scenario(binary: str, log_arguments: list[str]) -> None:
    """Each range of ten ids ends in another state. `tests/e2e/upgrade.rs` lists them."""

    def build_command(verb: str, *arguments: str) -> list[str]:
        return [binary, *verb.split(), str(TOPOLOGY), *arguments, *log_arguments]

    def send_records(kind: str, first_id: int) -> None:
        lines = [json.dumps({"id": index, "kind": kind}) for index in range(first_id, first_id + 10)]
        subprocess.run(build_command("send", "upgrade.in", "--key", "id"), input="\n".join(lines).encode(), check=True)

    def close_faults(verb: str, first_id: int) -> None:
        keys = [argument for index in range(first_id, first_id + 10) for argument in ("--key", str(index))]
        subprocess.run(build_command(f"faults {verb}", "--yes", *keys), check=True)

    send_records("valid", 0)
    for first_id in (10, 20, 30, 40):
        send_records("invalid", first_id)
    subprocess.run(build_command("run", "--drain", "--listen", "127.0.0.1:0"), check=True)
    close_faults("discard", 10)
    close_faults("replay", 20)
    send_records("retry", 50)
    with subprocess.Popen(build_command("run", "--listen", "127.0.0.1:0")) as node:
        time.sleep(10)
        node.terminate()
    close_faults("replay", 30)
    send_records("valid", 60)


def describe_message(message: Message) -> dict[str, Any]:
    """Has the fields of `catchment read --json`."""

    def encode_bytes(name: str, data: str | bytes | None) -> dict[str, str]:
        if not isinstance(data, bytes):
            return {}
        return {name: data.decode()} if data.isascii() else {f"{name}_base64": b64encode(data).decode()}

    headers = [{"name": name, **encode_bytes("value", value)} for name, value in dict(message.headers() or []).items()]
    position = {"partition": message.partition(), "offset": message.offset(), "timestamp": message.timestamp()[1]}
    return position | encode_bytes("key", message.key()) | encode_bytes("value", message.value()) | {"headers": headers}


def dump_topic(bootstrap: str, topic: str, partition_count: int) -> dict[str, Any]:
    partitions = [TopicPartition(topic, index, 0) for index in range(partition_count)]
    settings: dict[str, Any] = {"bootstrap.servers": bootstrap, "enable.auto.commit": False}
    committed, records = {}, []
    for group in GROUPS:
        with closing(Consumer(settings | {"group.id": group})) as consumer:
            committed[group] = {
                each.partition: each.offset for each in consumer.committed(partitions) if each.offset >= 0
            }
    with closing(Consumer(settings | {"group.id": "reader", "enable.partition.eof": True})) as consumer:
        offsets = [consumer.get_watermark_offsets(partition) for partition in partitions]
        consumer.assign([TopicPartition(topic, index, start) for index, (start, _) in enumerate(offsets)])
        finished_count = 0
        while finished_count < partition_count:
            message = consumer.poll(30)
            if message is None:
                raise TimeoutError(f"no record of {topic} arrived in 30 s")
            if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                finished_count += 1
            else:
                records.append(describe_message(message))
    return {"name": topic, "end_offsets": [end for _, end in offsets], "committed": committed, "records": records}


def main() -> None:
    binary, bootstrap, output_directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    output_directory.mkdir(exist_ok=True)
    run_scenario(binary, ["--brokers", bootstrap])
    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": "reader"})) as consumer:
        topics = {name: topic for name, topic in consumer.list_topics().topics.items() if name.startswith("upgrade.")}
    dumps = [dump_topic(bootstrap, name, len(topic.partitions)) for name, topic in sorted(topics.items())]
    (output_directory / "kafka.jsonl").write_text("".join(json.dumps(dump) + "\n" for dump in dumps))

    with tempfile.TemporaryDirectory() as data_directory:
        run_scenario(binary, ["--data", data_directory])
        [database] = Path(data_directory).glob("log.sqlite")
        with closing(sqlite3.connect(database, autocommit=True)) as connection:
            # Retention counts from this column, and must never remove the fixture's records.
            connection.execute("UPDATE blocks SET appended_at = ?", [YEAR_2200_MS])
            connection.execute("VACUUM")
        database.copy_into(output_directory)


if __name__ == "__main__":
    main()
