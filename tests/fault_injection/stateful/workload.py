"""The input producer and the live reader of the stateful stages."""

import contextlib
import functools
import json

from confluent_kafka import IsolationLevel

from ..brokers import Brokers, Offsets
from ..clients import InputProducer, TopicReader
from ..polling import wait_until
from ..verifier import Topics, compare_readers
from . import model, verifier

SKIPPED_ID_COUNT = 6000  # Ten minutes of event time, which is more than any delay, window or join interval.


class EventProducer(InputProducer):
    """Its `topic` is the prefix of the input topics."""

    def _produce(self, record_id: int) -> None:
        event, on_delivery = model.generate_event(record_id), functools.partial(self._record_position, record_id)
        topic, value = self._topic + event.topic, json.dumps(event.to_value()).encode()
        self._producer.produce(topic, value, partition=event.partition, on_delivery=on_delivery)

    def advance_watermarks(self) -> None:
        """Sends each partition an event so far ahead that all earlier windows and join intervals close."""
        self.next_id += SKIPPED_ID_COUNT
        self.send(model.CYCLE_LENGTH)
        self.flush()


class StatefulWorkload:
    def __init__(self, brokers: Brokers, topology_name: str) -> None:
        self._brokers, self._topology_name, self._prefix = brokers, topology_name, f"{topology_name}."
        # A row has the timestamp of its window, which is older than the default retention.
        topics = [self._prefix + topic for topic in (*model.INPUT_TOPICS, *model.OUTPUT_TOPICS)]
        brokers.create_topics(topics, model.PARTITION_COUNT, config={"retention.ms": "-1"})
        self.producer = EventProducer(brokers.client_settings, self._prefix)
        self.live_reader = self._start_reader()

    def _start_reader(self) -> TopicReader:
        return TopicReader(
            self._brokers.client_settings, self._topology_name, model.OUTPUT_TOPICS, model.PARTITION_COUNT
        )

    def stop(self) -> None:
        self.producer.stop()
        self.live_reader.stop()

    def list_changelogs(self) -> list[str]:
        topics = wait_until("the topics", self._brokers.list_topics)
        return [topic for topic in topics if topic.startswith(self._prefix) and topic.endswith(".changelog")]

    def has_output_since(self, min_id: int) -> bool:
        """Whether each stage has written a result that needs an event with an id of at least `min_id`."""
        records, min_end = self.live_reader.records, model.format_time(model.get_undelayed_time_ms(min_id))
        return any(json.loads(each.value)["window_end"] > min_end for each in records["totals"][-50:]) and all(
            any(each.record_id >= min_id for each in records[topic][-50:]) for topic in ("unique", "pairs")
        )

    def compute_results(self) -> model.Results:
        return model.compute_results([model.generate_event(each) for each in self.producer.sent_ids])

    def wait_for_late_faults(self) -> None:
        """Waits until `window` has faulted the late events that have been sent so far."""
        expected_ids, faults = {each.id for each in self.compute_results().late["window"]}, self.live_reader.records
        wait_until("the late faults", lambda: expected_ids <= {each.record_id for each in faults["window.faults"]})

    def wait_for_results(self) -> None:
        """Waits until the live reader has exactly the expected results. The input must have ended."""
        results = self.compute_results()

        def find_violations() -> list[str]:
            return verifier.find_violations(results, self.live_reader.records, is_replayed=True)

        try:
            wait_until("the expected results of the stateful stages", lambda: not find_violations())
        except TimeoutError as error:
            error.add_note("\n".join(find_violations()))
            raise

    def _get_stable_end_offsets(self, topics: list[str]) -> Offsets | None:
        """Returns None while a transaction is open."""
        end_offsets = self._brokers.get_end_offsets(topics)
        stable_offsets = self._brokers.get_end_offsets(topics, IsolationLevel.READ_COMMITTED)
        return end_offsets if end_offsets == stable_offsets else None

    def _read_final_topics(self) -> Topics:
        outputs, changelogs = [self._prefix + topic for topic in model.OUTPUT_TOPICS], self.list_changelogs()
        wait_until("every transaction in a changelog to end", lambda: self._get_stable_end_offsets(changelogs))
        end_offsets = wait_until("every transaction to end", lambda: self._get_stable_end_offsets(outputs))
        with contextlib.ExitStack() as stack:
            final_reader = self._start_reader()
            stack.callback(final_reader.stop)
            for reader in (final_reader, self.live_reader):
                reader.wait_for_offsets(end_offsets)
        return final_reader.records

    def find_violations(self, is_replayed: bool) -> list[str]:
        """No node may be running."""
        topics = self._read_final_topics()
        violations = verifier.find_violations(self.compute_results(), topics, is_replayed)
        return violations + compare_readers(self.live_reader.records, topics, model.OUTPUT_TOPICS)

    def format_summary(self) -> str:
        records = self.live_reader.records
        correction_count = sum(each.correction_number is not None for each in records["totals"])
        fault_count = sum(len(records[f"{stage}.faults"]) for stage in model.STAGE_OUTPUTS)
        return (
            f"{len(self.producer.sent_ids)} events gave {len(records['unique'])} unique records, "
            f"{len(records['totals'])} rows of which {correction_count} are corrections, "
            f"{len(records['pairs'])} pairs and {fault_count} late faults, as in the model"
        )
