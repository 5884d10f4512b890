"""Creates, loads and reads the topics of the benchmark."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic
from local_kafka import Cluster

PARTITION_COUNT = 4
MAX_RECORD_BYTES = 32 << 20


def encode_key(number: int) -> bytes:
    return number.to_bytes(8)


def decode_key(message: Message) -> int:
    return int.from_bytes(message.key() or b"")


class KafkaClient:
    """Admin, producer and consumer operations on the benchmark cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self.brokers = cluster.bootstrap
        self.broker = psutil.Process(cluster.get_pid(1))
        self.admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 2})
        self.offset_readers: dict[str, Consumer] = {}

    @contextlib.contextmanager
    def create_temporary_topics(self, *names: str) -> Iterator[None]:
        for future in self.admin.create_topics([NewTopic(name, PARTITION_COUNT) for name in names]).values():
            future.result()
        yield
        self.delete_topics(*names)

    def delete_topics(self, *names: str) -> None:
        for future in self.admin.delete_topics(list(names)).values() if names else ():
            future.result()

    def load_records(
        self, topic: str, values: list[bytes], record_count: int, compression: str, headers: Sequence[Any] = ()
    ) -> None:
        """Record N has the key N, and the values repeat in a cycle."""
        settings: dict[str, Any] = {"enable.idempotence": True, "linger.ms": 50, "message.max.bytes": MAX_RECORD_BYTES}
        producer = Producer(
            {"bootstrap.servers": self.brokers, "compression.type": compression, "log_level": 2, **settings}
        )
        flush_interval = min(50_000, 2**26 // len(values[0]))
        for number in range(record_count):
            value, partition = values[number % len(values)], number % PARTITION_COUNT
            producer.produce(topic, value, encode_key(number), partition, headers=list(headers) or None)
            if number % flush_interval == 0:
                producer.flush()
        producer.flush()

    def get_committed_offsets(self, group: str, topic: str) -> list[int]:
        """The offsets of `group` on `topic`, or zeros while its coordinator is loading or moving."""
        # librdkafka's admin client can segfault on ListConsumerGroupOffsets while the coordinator loads.
        if group not in self.offset_readers:
            settings = {"group.id": group, "isolation.level": "read_uncommitted", "log_level": 2}
            self.offset_readers[group] = Consumer({"bootstrap.servers": self.brokers, **settings})
        partitions = [TopicPartition(topic, partition) for partition in range(PARTITION_COUNT)]
        try:
            return [max(each.offset, 0) for each in self.offset_readers[group].committed(partitions, timeout=5)]
        except KafkaException:
            return [0] * PARTITION_COUNT

    def wait_until_committed(self, group: str, topic: str, record_count: int, timeout_seconds: float) -> None:
        partitions = [TopicPartition(topic, index) for index in range(PARTITION_COUNT)]
        deadline = time.monotonic() + timeout_seconds
        settings = {"bootstrap.servers": self.brokers, "group.id": group, "log_level": 2}
        with contextlib.closing(Consumer(settings)) as consumer:
            while time.monotonic() < deadline:
                # A new broker has no coordinator at first.
                with contextlib.suppress(KafkaException):
                    if sum(max(each.offset, 0) for each in consumer.committed(partitions, timeout=60)) >= record_count:
                        return
                time.sleep(0.05)
        raise SystemExit(f"group {group} did not commit {record_count} records of {topic} in {timeout_seconds} s")

    def get_end_offsets(self, topics: Sequence[str], level: IsolationLevel) -> list[int]:
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        partitions = {TopicPartition(topic, index): latest for topic in topics for index in range(PARTITION_COUNT)}
        replies = self.admin.list_offsets(partitions, isolation_level=level)
        return [replies[partition].result().offset for partition in partitions]

    def wait_for_transactions(self, *topics: str) -> None:
        """An open transaction hides the committed records behind it, so wait until none is left."""
        get_end_offsets, deadline = functools.partial(self.get_end_offsets, topics), time.monotonic() + 90
        while get_end_offsets(IsolationLevel.READ_COMMITTED) != get_end_offsets(IsolationLevel.READ_UNCOMMITTED):
            if time.monotonic() > deadline:
                raise SystemExit(f"a transaction is still open on {topics}")
            time.sleep(0.2)

    def create_consumer(self, topics: Sequence[str], **settings: object) -> Consumer:
        defaults = {"fetch.queue.backoff.ms": 5, "isolation.level": "read_committed", "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": "verifier", **defaults, **settings})
        consumer.assign(
            [TopicPartition(topic, partition, 0) for topic in topics for partition in range(PARTITION_COUNT)]
        )
        return consumer

    def read_all(self, *topics: str, batch_size: int = 10_000, **settings: object) -> Iterator[Message]:
        settings["enable.partition.eof"] = True
        with contextlib.closing(self.create_consumer(topics, **settings)) as consumer:
            finished_partitions: set[tuple[str | None, int | None]] = set()
            while len(finished_partitions) < len(topics) * PARTITION_COUNT:
                for message in consumer.consume(batch_size, 0.1):
                    if not (error := message.error()):
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        finished_partitions.add((message.topic(), message.partition()))
                    else:
                        raise SystemExit(f"cannot read {topics}: {error}")
