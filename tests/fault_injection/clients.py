"""The suite's own Kafka clients: a producer of input records, and a consumer of committed results."""

import contextlib
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from . import model
from .polling import TIMEOUT_SECONDS, wait_until
from .verifier import ConsumedRecord

BURST_INTERVAL_SECONDS = 0.4  # Bursts put several records in a transaction, which reduces the load on the brokers.


class InputProducer:
    """Produces records with increasing ids, each exactly once, also while brokers fail."""

    def __init__(self, settings: dict[str, Any], topic: str) -> None:
        self._settings, self._topic = {**settings, "partitioner": "murmur2_random"}, topic
        self.reconnect()
        self.next_id = 0
        self.sent_ids: list[int] = []
        self.positions: dict[int, tuple[int, int]] = {}  # The partition and offset of each delivered record.
        self.skips_poison = False
        self._stop_event = threading.Event()
        self._is_paused, self._burst_lock = False, threading.Lock()
        self._thread: threading.Thread | None = None

    def reconnect(self) -> None:
        """Takes a new producer id, because the sequence numbers of a recreated or truncated topic are invalid."""
        self._producer = Producer({**self._settings, "enable.idempotence": True, "message.timeout.ms": 0})

    def send(self, count: int) -> None:
        ids = (each for each in itertools.count(self.next_id) if not (self.skips_poison and model.is_poison(each)))
        for record_id in itertools.islice(ids, count):
            self._produce(record_id)
            self.sent_ids.append(record_id)
            self.next_id = record_id + 1
        self._producer.poll(0)

    def _produce(self, record_id: int) -> None:
        on_delivery = functools.partial(self._record_position, record_id)
        key, value = model.get_key(record_id), model.encode_value(record_id)
        self._producer.produce(self._topic, value, key, on_delivery=on_delivery)

    def _record_position(self, record_id: int, error: KafkaError | None, message: Message) -> None:
        if not error:
            self.positions[record_id] = (message.partition() or 0, message.offset() or 0)

    def start(self, records_per_second: int, burst_interval_seconds: float = BURST_INTERVAL_SECONDS) -> None:
        """Has no effect if the producer is already running."""

        def send_bursts() -> None:
            while not self._stop_event.wait(burst_interval_seconds):
                with self._burst_lock:
                    if not self._is_paused:
                        self.send(round(records_per_second * burst_interval_seconds))

        if not self._thread:
            self._thread = threading.Thread(target=send_bursts, daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        if self._thread:
            self._thread.join()

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Delivers all records, and sends no burst during the `with` block."""
        with self._burst_lock:
            self._is_paused = True
        self.flush()
        yield
        self._is_paused = False

    def flush(self) -> None:
        """Waits for the delivery of every record that was sent before this call."""
        record_ids = list(self.sent_ids)

        def is_delivered() -> bool:
            self._producer.poll(0)
            return all(record_id in self.positions for record_id in record_ids)

        wait_until("the delivery of all input records", is_delivered)

    def send_aborted(self, count: int) -> None:
        producer = Producer({**self._settings, "transactional.id": f"{self._topic}.aborted"})
        producer.init_transactions(TIMEOUT_SECONDS)
        producer.begin_transaction()
        for record_id in range(-count, 0):
            producer.produce(self._topic, model.encode_value(record_id), model.get_key(record_id))
        assert producer.flush(TIMEOUT_SECONDS) == 0, "the records of the aborted transaction were not delivered"
        producer.abort_transaction(TIMEOUT_SECONDS)


def parse_correction_number(message: Message) -> int | None:
    text = dict(message.headers() or ()).get("catchment-correction")
    return None if text is None else int(text)


def parse_retry_count(message: Message) -> int:
    text = dict(message.headers() or ()).get("catchment-return")
    return 0 if text is None else int(text.split()[6])


class TopicReader:
    """Consumes topics of one topology from the beginning, with `read_committed`. They need not exist yet."""

    def __init__(
        self,
        settings: dict[str, Any],
        topology_name: str,
        topics: Iterable[str],
        partition_count: int = model.PARTITION_COUNT,
    ) -> None:
        self.records: dict[str, list[ConsumedRecord]] = defaultdict(list)
        self._prefix, self._partition_count = f"{topology_name}.", partition_count
        self._positions: dict[tuple[str, int], int] = {}
        own_settings = {
            "group.id": "verifier",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "topic.metadata.refresh.interval.ms": 2000,
        }
        self._settings = {**settings, **own_settings}
        self.start(topics)

    def start(self, new_topics: Iterable[str]) -> None:
        """Reads `new_topics` from offset 0, and all others from where `stop` left them. It keeps `records`."""
        for topic, partition in itertools.product(new_topics, range(self._partition_count)):
            self._positions[self._prefix + topic, partition] = 0
        self._consumer = Consumer(self._settings)
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in self._positions.items()])
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._consume, daemon=True)
        self._thread.start()

    def _consume(self) -> None:
        while not self._stop_event.is_set():
            for message in self._consumer.consume(5000, 0.1):
                topic, partition, offset = message.topic() or "", message.partition() or 0, message.offset() or 0
                if error := message.error():
                    if error.code() == KafkaError._PARTITION_EOF:
                        self._positions[topic, partition] = offset
                    continue
                key, value, name = message.key() or b"", message.value() or b"", topic.removeprefix(self._prefix)
                is_checkpoint = name in model.REDELIVERY_TOPICS and not key and not value
                if not is_checkpoint:
                    metadata = message.timestamp()[1], parse_correction_number(message), parse_retry_count(message)
                    self.records[name].append(ConsumedRecord(partition, offset, key, value, *metadata))
                self._positions[topic, partition] = offset + 1
        self._consumer.close()

    def wait_for_offsets(self, offsets: dict[tuple[str, int], int]) -> None:
        def has_reached_offsets() -> bool:
            return all(self._positions.get(partition, 0) >= offset for partition, offset in offsets.items())

        wait_until("the reader to reach the end offsets", has_reached_offsets)

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()
