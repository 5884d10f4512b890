"""One topology under test: its nodes, its input producer, its HTTP service and its live reader."""

import contextlib
import json
import math
import random
import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from confluent_kafka import IsolationLevel

from . import call_order, model, verifier
from .brokers import PASSWORD, USER, Brokers, Offsets
from .clients import InputProducer, TopicReader
from .node_process import NodeProcess
from .polling import TIMEOUT_SECONDS, wait_until
from .protocol import Request, TransactionStep
from .proxy import FramePredicate, Interceptor
from .service import HttpService
from .stateful.workload import StatefulWorkload

TOPOLOGY_FILE = Path(__file__).with_name("topology.yaml")
STATEFUL_TOPOLOGY_FILE = Path(__file__).with_name("stateful") / "topology.yaml"
# About half the defaults, so that a run fits more failures and also has more unplanned timeouts.
SESSION_TIMEOUT_SECONDS, TRANSACTION_TIMEOUT_SECONDS = 4, 5
DRAIN_RECORDS_PER_SECOND = 100


@dataclass(frozen=True)
class RunConfig:
    """What all the test clusters of a run share."""

    brokers: Brokers
    directory: Path
    binary: Path
    fault_injection_binary: Path
    group_protocol: str = "classic"
    denial_seconds: float = 35  # How long writes are denied or throttled. The longest timeout in a node is 30 s.


def build_environment(name: str, service: HttpService, first_retry_delay: str = "1s") -> dict[str, str]:
    """The variables that `topology.yaml` needs on any log."""
    return {"NAME": name, "SERVICE_URL": service.url, "FIRST_RETRY_DELAY": first_retry_delay}


class TestCluster:
    def __init__(
        self, config: RunConfig, name: str, seed: int = 0, first_retry_delay: str = "1s", is_stateful: bool = False
    ) -> None:
        self.config, self.name = config, name
        # These three apply to the processes that start from now on.
        self.binary, self.injected_faults, self.stages = config.binary, "", ""
        self.brokers, self.proxy, self.random = config.brokers, config.brokers.proxy, random.Random(seed)
        self.nodes: list[NodeProcess] = []
        self.replayed_stages: set[str] = set()
        self.seeks = verifier.Seeks()
        self._deleted_records: dict[str, list[verifier.ConsumedRecord]] = {}  # Of output topics that were recreated.
        self.history = call_order.History()
        self.service = HttpService(seed)
        self._started_nodes: list[NodeProcess] = []
        self._topology_file = config.directory / f"{name}.yaml"
        properties = f"kafka:\n  properties: {json.dumps(self._get_kafka_properties())}\n"
        topology = TOPOLOGY_FILE.read_text().replace("kafka:\n", properties)
        if is_stateful:
            topology = topology.replace("stages:\n", STATEFUL_TOPOLOGY_FILE.read_text())
        self._topology_file.write_text(topology)
        self._workload = StatefulWorkload(self.brokers, name) if is_stateful else None
        self._environment = build_environment(name, self.service, first_retry_delay)
        self._environment |= {"BROKERS": ",".join(self.proxy.addresses), "PASSWORD": PASSWORD}
        self.brokers.create_input_topic(self.qualify("raw"), model.PARTITION_COUNT)
        self.brokers.create_topics(self.qualify_all(model.OUTPUT_TOPICS), model.PARTITION_COUNT)
        self.producer = InputProducer(self.brokers.client_settings, self.qualify("raw"))
        self.live_reader = self.start_reader()
        self.service.start()

    def _get_kafka_properties(self) -> dict[str, object]:
        is_classic = self.config.group_protocol == "classic"
        return {
            "client.id": "${CLIENT_ID:operator}",
            "transaction.timeout.ms": TRANSACTION_TIMEOUT_SECONDS * 1000,
            "security.protocol": "sasl_plaintext",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": "${PASSWORD}",
            **(
                {"session.timeout.ms": SESSION_TIMEOUT_SECONDS * 1000} if is_classic else {"group.protocol": "consumer"}
            ),
        }

    @property
    def stateful(self) -> StatefulWorkload:
        assert self._workload, f"the cluster {self.name} was created without is_stateful"
        return self._workload

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.producer.stop()
        self.live_reader.stop()
        if self._workload:
            self._workload.stop()
        for node in self.nodes:
            node.kill_if_running()
        self.service.stop()
        with open(self.config.directory / f"{self.name}-calls.jsonl", "w") as file:
            for call in self.service.calls:
                print(json.dumps({"key": model.get_key(call.record_id).decode(), **vars(call)}), file=file)
        (self.config.directory / f"{self.name}-history.json").write_text(json.dumps(vars(self.history)))

    def qualify(self, topic_or_stage: str) -> str:
        """Returns the name in Kafka of a topic, or of a stage's consumer group."""
        return f"{self.name}.{topic_or_stage}"

    def qualify_all(self, topics: Collection[str]) -> list[str]:
        return [self.qualify(topic) for topic in topics]

    def start_reader(self) -> TopicReader:
        return TopicReader(self.brokers.client_settings, self.name, [*model.OUTPUT_TOPICS, *model.REDELIVERY_TOPICS])

    def recreate_output(self, topic: str) -> None:
        """The verifier takes the deleted records from the live reader, so no node may be writing."""
        self.sync_live_reader()
        self.live_reader.stop()
        self._deleted_records[topic] = list(self.live_reader.records[topic])
        self.brokers.delete_topic(self.qualify(topic))
        self.brokers.create_topics([self.qualify(topic)], model.PARTITION_COUNT)
        self.live_reader.start([topic])

    def start_node(
        self, node_id: str | None = None, injected_faults: str = "", state_directory: Path | None = None
    ) -> NodeProcess:
        """By default, the node gets an id and a state directory that have never been used."""
        client_id = f"{self.name}-{len(self._started_nodes) + 1}"
        injected_faults = injected_faults or self.injected_faults
        binary = self.config.fault_injection_binary if injected_faults else self.binary
        command = [str(binary), "run", str(self._topology_file), *(["--stages", self.stages] if self.stages else [])]
        environment = {**self._environment, "INJECTED_FAULTS": injected_faults}
        log_file = self.config.directory / f"{client_id}.log"
        if self._workload and not state_directory:
            state_directory = self.config.directory / f"{client_id}-state"
        node = NodeProcess(command, node_id or client_id, log_file, environment, state_directory)
        self.nodes.append(node)
        self._started_nodes.append(node)
        return node

    def replace_node(self, node: NodeProcess, keeps_id: bool = False) -> NodeProcess:
        """Replaces a node that has exited, and keeps its state directory.

        Without `keeps_id`, at random it keeps its id, like a server, or not, like a container.
        """
        self.nodes.remove(node)
        node_id = node.node_id if keeps_id else self.random.choice([node.node_id, None])
        return self.start_node(node_id, state_directory=node.state_directory)

    def remove_node(self, node: NodeProcess) -> None:
        node.terminate()
        self.nodes.remove(node)

    def start_command(self, subcommand: str, *arguments: str) -> subprocess.Popen[str]:
        command = [str(self.binary), *subcommand.split(), str(self._topology_file), *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=self._environment, stdout=pipe, stderr=pipe, text=True)

    def run_command(self, subcommand: str, *arguments: str) -> str:
        process = self.start_command(subcommand, *arguments)
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
        assert process.returncode == 0, f"`{subcommand}` exited with status {process.returncode}: {errors}"
        return output

    def replay_faults(self, stage: str, limit: int | None, *arguments: str) -> int:
        """Returns the number of replayed faults."""
        self.replayed_stages.add(stage)
        options = ["--stage", stage, "--superseded", "send", "--json", *(["--limit", str(limit)] if limit else [])]
        return int(json.loads(self.run_command("faults replay", *options, *arguments))["replayed"])

    def replay_late_faults(self, limit: int | None = None) -> int:
        """Replays faults of the stage `window`, oldest first, and returns their number."""
        options = ["--stage", "window", "--json", *(["--limit", str(limit)] if limit else [])]
        return int(json.loads(self.run_command("faults replay", *options))["replayed"])

    def get_sender(self, request: Request) -> NodeProcess:
        return next(node for node in self.nodes if node.client_id == request.client_id)

    def intercept_step(
        self, step: TransactionStep, on_response: bool = False, predicate: FramePredicate = lambda *_: True
    ) -> contextlib.AbstractContextManager[Interceptor]:
        """Intercepts the next transaction of any node at `step`."""
        client_ids = {node.client_id for node in self.nodes}

        def is_match(request: Request, frame: bytes) -> bool:
            is_step = request.api_key == step and self.qualify("control").encode() not in request.frame
            return is_step and request.client_id in client_ids and predicate(request, frame)

        return self.proxy.intercept(is_match, on_response)

    def wait_for_assignment(self, node: NodeProcess, stage: str = "first") -> None:
        def get_partition_count() -> int | None:
            node.assert_alive()
            return self.brokers.get_assignment_sizes(self.qualify(stage)).get(node.client_id)

        wait_until(f"{node.client_id} to be assigned partitions of {stage}", get_partition_count)

    def wait_for_startup(self) -> None:
        """A node that cannot reach the brokers or its input during start-up exits with an error, by design."""
        for node in self.nodes:
            node.wait_until_listening()

    def wait_for_balance(self) -> None:
        """Waits until every node has an equal number of the partitions of `first` and of `second`."""
        expected = {node.client_id: model.PARTITION_COUNT // len(self.nodes) for node in self.nodes}

        def is_balanced() -> bool:
            self.assert_nodes_alive()
            return all(
                self.brokers.get_assignment_sizes(self.qualify(stage)) == expected for stage in ("first", "second")
            )

        wait_until(f"the assignment {expected}", is_balanced)

    def wait_for_eviction(self, node: NodeProcess) -> None:
        def is_evicted() -> bool:
            return node.client_id not in self.brokers.get_assignment_sizes(self.qualify("first"))

        wait_until(f"the eviction of {node.client_id}", is_evicted)

    def assert_nodes_alive(self) -> None:
        for node in self.nodes:
            node.assert_alive()

    def wait_for_progress(self) -> None:
        """Waits until a record that is produced from now on has passed both stages."""
        min_id, outputs = self.producer.next_id, self.live_reader.records["out"]

        def has_new_output() -> bool:
            self.assert_nodes_alive()
            return any(record.record_id >= min_id for record in outputs[-50:])

        wait_until(f"an output with an id of at least {min_id}", has_new_output)

    def wait_for_stateful_progress(self) -> None:
        """Waits until each stateful stage has a result of an event that is produced from now on."""
        min_id = self.stateful.producer.next_id

        def has_new_output() -> bool:
            self.assert_nodes_alive()
            return self.stateful.has_output_since(min_id)

        wait_until(f"a result of each stateful stage from the event id {min_id} on", has_new_output)

    def wait_for_backlog(self, stages: Collection[str] = model.STAGE_INPUTS) -> None:
        """Waits until each stage in turn has committed the current end offsets of its inputs."""
        for stage in stages:
            topics = self.qualify_all(model.STAGE_INPUTS[stage])
            end_offsets = wait_until("the end offsets", lambda: self.brokers.get_end_offsets(topics))

            def has_committed() -> bool:
                committed = self.brokers.get_committed_offsets(self.qualify(stage), topics)
                return all(committed.get(partition, 0) >= end for partition, end in end_offsets.items())

            wait_until(f"{stage} to commit the offsets {end_offsets}", has_committed)

    def get_redelivered_ids(self, topic: str) -> list[int]:
        return [record.record_id for record in self.live_reader.records[topic]]

    def get_pending_ids(self) -> set[int]:
        """Returns the records in a retry or replay topic that have not settled yet."""
        pending_ids = set()
        retried_ids = [each for topic in model.RETRY_TOPICS for each in self.get_redelivered_ids(topic)]
        for stage, topics in {"first": ["first.faults"], "second": ["out", "second.faults"]}.items():
            replay_counts = Counter(self.get_redelivered_ids(model.REPLAY_TOPICS[stage]))
            settle_counts = Counter(each.record_id for topic in topics for each in self.live_reader.records[topic])
            candidates = [*replay_counts, *(retried_ids if stage == "second" else [])]
            repeat_counts = replay_counts + self.seeks.repeat_counts[stage]
            pending_ids |= {each for each in candidates if settle_counts[each] <= repeat_counts[each]}
        return pending_ids

    def sync_live_reader(self) -> None:
        # A replay topic may not exist before the first replay.
        replay_topics = [model.REPLAY_TOPICS[stage] for stage in self.replayed_stages]
        topics = self.qualify_all([*model.OUTPUT_TOPICS, *model.RETRY_TOPICS, *replay_topics])
        self.live_reader.wait_for_offsets(wait_until("the end offsets", lambda: self.brokers.get_end_offsets(topics)))

    def _wait_until_settled(self, is_awaited: Callable[[int], bool]) -> None:
        self.producer.flush()
        self.wait_for_backlog(["first", "second"])
        self.sync_live_reader()
        try:
            wait_until(
                "all retried and replayed records to settle", lambda: not any(map(is_awaited, self.get_pending_ids()))
            )
        except TimeoutError as error:
            error.add_note(f"pending record ids: {sorted(self.get_pending_ids())[:20]}")
            raise

    @contextlib.contextmanager
    def drain(self) -> Iterator[None]:
        """During the `with` block the input is paused, and every record has settled."""
        # The circuit breaker faults a poison record only after another call has succeeded, so valid input continues.
        self.producer.skips_poison, self.service.min_unavailable_id = True, math.inf
        self.producer.start(DRAIN_RECORDS_PER_SECOND)
        self.wait_for_progress()
        # A retry topic need not drain meanwhile, since a key's new records queue behind its last.
        self._wait_until_settled(model.is_poison)
        with self.producer.pause():
            self._wait_until_settled(lambda _: True)
            self.wait_for_backlog(["errors"])
            yield
            self.producer.skips_poison, self.service.min_unavailable_id = False, self.producer.next_id

    def _get_stable_end_offsets(self) -> Offsets | None:
        """Returns None while a transaction is open."""
        topics = self.qualify_all(model.OUTPUT_TOPICS)
        for stage, inputs in model.STAGE_INPUTS.items():
            self.brokers.get_committed_offsets(self.qualify(stage), self.qualify_all(inputs), require_stable=True)
        end_offsets = self.brokers.get_end_offsets(topics)
        return (
            end_offsets if end_offsets == self.brokers.get_end_offsets(topics, IsolationLevel.READ_COMMITTED) else None
        )

    def _drain_stateful_stages(self) -> None:
        """Ends their input, closes their windows, and corrects them with all remaining late events."""
        self.stateful.producer.stop()
        self.stateful.producer.advance_watermarks()
        self.stateful.wait_for_late_faults()
        self.replay_late_faults()
        self.stateful.wait_for_results()

    def find_violations(self, deleted_ids: Collection[int] = (), check_call_order: bool = True) -> list[str]:
        """Ends the input, drains the backlog, stops the nodes and returns the violations."""
        with self.drain():
            self.producer.stop()
        if self._workload:
            self._drain_stateful_stages()
        for node in self.nodes:
            node.terminate()
        end_offsets = wait_until("every transaction to end", self._get_stable_end_offsets)
        final_reader = self.start_reader()
        for reader in (final_reader, self.live_reader):
            try:
                reader.wait_for_offsets(end_offsets)
            finally:
                reader.stop()
        topics = {
            each: [*self._deleted_records.get(each, []), *final_reader.records[each]] for each in model.OUTPUT_TOPICS
        }
        retry_records = self.live_reader.records[model.RETRY_TOPIC]
        input_ids = [record_id for record_id in self.producer.sent_ids if record_id not in deleted_ids]
        retried_ids = {record.record_id for record in retry_records}
        violations = verifier.find_violations(input_ids, topics, retried_ids, self.replayed_stages, self.seeks)
        violations += verifier.compare_readers(self.live_reader.records, topics)
        violations += self._check_open_faults(input_ids)
        if self._workload:
            violations += self._workload.find_violations(is_replayed=True)
        if check_call_order:
            self.history.exempt_since = verifier.get_order_exemptions(topics, retry_records)
            self.history.rewinds = {node.client_id: node.read_rewinds() for node in self._started_nodes}
            self.history.partitions = {record.record_id: record.partition for record in topics["mid"]}
            called_ids = [record_id for record_id in input_ids if "mid" in model.get_expected_results(record_id)]
            found = call_order.find_violations(called_ids, model.get_key, self.service.calls, self.history)
            violations += call_order.format_violations(found)
        return violations

    def _check_open_faults(self, input_ids: list[int]) -> list[str]:
        violations = []
        for stage in model.REPLAY_TOPICS:
            lines = self.run_command("faults show", "--stage", stage, "--json").splitlines()
            open_ids = [json.loads(json.loads(line)["value"])["id"] for line in lines]
            violations += verifier.compare_open_faults(stage, input_ids, open_ids)
        return violations

    def verify(self, deleted_ids: Collection[int] = (), check_call_order: bool = True) -> None:
        violations = self.find_violations(deleted_ids, check_call_order)
        assert not violations, "\n".join(["the verifier found violations:", *violations])
