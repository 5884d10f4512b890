"""Failures that destroy records or need a deliberately faulty build. Each scenario has its own topology."""

import dataclasses
import functools
import json
import math
import re
import resource
import select
import subprocess
from collections.abc import Callable

from confluent_kafka import Producer, TopicPartition

from . import messages, model, verifier
from .brokers import get_single_result
from .clients import TopicReader
from .cluster import TOPOLOGY_FILE, RunConfig, TestCluster, build_environment
from .injectors import INJECTORS
from .node_process import NodeProcess
from .polling import TIMEOUT_SECONDS, wait_until
from .protocol import CONSUMER_GROUP_HEARTBEAT, JOIN_GROUP, Request, TransactionStep
from .schedule import inject_failure
from .service import HttpService
from .stateful import model as stateful_model


def withhold_join_response(config: RunConfig) -> None:
    """A JoinGroup request gets no response on an open connection. The client's own timeout is five minutes."""
    with TestCluster(dataclasses.replace(config, group_protocol="classic"), "unanswered") as cluster:
        cluster.stages = "first"
        cluster.producer.send(300)
        cluster.producer.flush()

        def is_join(request: Request, _: bytes) -> bool:
            return request.api_key == JOIN_GROUP and cluster.qualify("first").encode() in request.frame

        with cluster.proxy.intercept(is_join, on_response=True) as interceptor:
            node = cluster.start_node()
            interceptor.wait_for_frame("a JoinGroup response")
            cluster.wait_for_backlog(["first"])
        assert node.has_logged(messages.JOIN_TIMED_OUT), f"no line of {node.log_file} reports the join timeout"


def withhold_revocation(config: RunConfig) -> None:
    """Under the `consumer` protocol, the one heartbeat response that revokes partitions arrives after its timeout."""
    with TestCluster(dataclasses.replace(config, group_protocol="consumer"), "unrevoked") as cluster:
        cluster.stages = "first"
        owner = cluster.start_node()
        cluster.producer.send(300)
        cluster.producer.flush()
        cluster.wait_for_backlog(["first"])

        def is_revocation(request: Request, response: bytes) -> bool:
            # The response ends with its assignment, which is the byte -1 if absent, and with no tagged fields.
            is_heartbeat = request.api_key == CONSUMER_GROUP_HEARTBEAT and request.client_id == owner.client_id
            return is_heartbeat and response[-2] != 0xFF

        with cluster.proxy.intercept(is_revocation, on_response=True) as interceptor:
            new_node = cluster.start_node()
            interceptor.wait_for_frame("a heartbeat response with an assignment")
            wait_until("the heartbeat's timeout", lambda: owner.has_logged(messages.HEARTBEAT_TIMED_OUT))
        cluster.wait_for_assignment(new_node)
        cluster.wait_for_assignment(owner)


def delete_output_topic(config: RunConfig) -> None:
    with TestCluster(config, "deleted") as cluster:
        node, topic = cluster.start_node(), cluster.qualify("out")
        cluster.wait_for_assignment(node, "second")
        cluster.live_reader.stop()
        cluster.brokers.delete_topic(topic)
        cluster.producer.send(300)
        node.wait_for_health(f"second {messages.STOPPED}", re.escape(topic))
        cluster.brokers.create_topics([topic], model.PARTITION_COUNT)
        cluster.live_reader = cluster.start_reader()
        cluster.run_command("resume", "second")
        cluster.verify()


def process_initial_records(cluster: TestCluster) -> NodeProcess:
    """Returns the node, which has committed 300 inputs of `first` and exited."""
    node = cluster.start_node()
    cluster.producer.send(300)
    cluster.producer.flush()
    cluster.wait_for_backlog(["first"])
    node.terminate()
    return node


def delete_unread_records(config: RunConfig) -> None:
    with TestCluster(config, "retention") as cluster:
        node = process_initial_records(cluster)
        cluster.producer.send(300)
        cluster.producer.flush()
        positions = cluster.producer.positions
        deleted_ids = [record_id for record_id in range(300, 600) if positions[record_id][0] == 0][:10]
        log_start = TopicPartition(cluster.qualify("raw"), 0, positions[deleted_ids[-1]][1] + 1)
        get_single_result(cluster.brokers.admin.delete_records([log_start]))
        cause = messages.MISSED_RECORD_COUNT.format(count=len(deleted_ids))
        cluster.replace_node(node).wait_for_health(f"first {messages.STOPPED}", cause)
        cluster.run_command("resume", "first", "--skip")
        cluster.verify(deleted_ids)


def expire_offsets(config: RunConfig) -> None:
    """Deleting the group has the same effect as the expiry of `offsets.retention.minutes`."""
    with TestCluster(config, "expired") as cluster:
        node, groups = process_initial_records(cluster), [cluster.qualify("first")]
        admin = cluster.brokers.admin
        wait_until("the deletion of the group", lambda: get_single_result(admin.delete_consumer_groups(groups)) is None)
        cluster.replace_node(node).wait_for_health(f"first {messages.STOPPED}", messages.OFFSETS_EXPIRED)
        cluster.run_command("pause", "first")
        cluster.run_command("seek", "first", "--to", "latest")
        cluster.run_command("resume", "first")
        cluster.producer.send(300)
        cluster.verify()


def fill_disk(config: RunConfig) -> None:
    """Limits the file size of a node on the embedded log, and then removes the limit."""
    input_ids = [record_id for record_id in range(3000) if not model.is_poison(record_id)]
    service = HttpService(seed=0)
    service.min_unavailable_id = math.inf
    environment = build_environment("embedded", service)
    target = [str(TOPOLOGY_FILE), "--data", str(config.directory / "embedded")]

    def run_command(subcommand: str, *arguments: str, stdin: bytes = b"") -> bytes:
        command = [str(config.binary), subcommand, *target, *arguments]
        variables = {**environment, "CLIENT_ID": "operator"}
        result = subprocess.run(command, input=stdin, env=variables, capture_output=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == 0, f"`{subcommand}` failed: {result.stderr.decode()}"
        return result.stdout

    def send_records(record_ids: list[int]) -> None:
        run_command("send", "embedded.raw", stdin=b"\n".join(map(model.encode_value, record_ids)))

    def read_topic(topic: str) -> list[verifier.ConsumedRecord]:
        stream = f"!{topic.removesuffix('.faults')}" if topic.endswith(".faults") else f"embedded.{topic}"
        values = [json.loads(line)["value"] for line in run_command("read", stream, "--json").splitlines()]
        return [verifier.ConsumedRecord(0, 0, model.get_key(json.loads(each)["id"]), each.encode()) for each in values]

    send_records(input_ids[:500])
    service.start()
    node = NodeProcess([str(config.binary), "run", *target], "embedded", config.directory / "embedded.log", environment)
    try:
        node.wait_for_health(f"errors {messages.RUNNING}")
        node.process.rlimit(resource.RLIMIT_FSIZE, (32 << 10, resource.RLIM_INFINITY))
        send_records(input_ids[500:])
        node.wait_for_health(messages.WAITING, messages.DISK_FULL)
        node.process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        row_count = sum("rows" in model.get_expected_results(record_id) for record_id in input_ids)
        wait_until("the node to recover without a restart", lambda: len(read_topic("rows")) >= row_count)
        node.terminate()
        run_command("run", "--drain", "--listen", "127.0.0.1:0")
    finally:
        node.kill_if_running()
        service.stop()
    violations = verifier.find_violations(input_ids, {topic: read_topic(topic) for topic in model.OUTPUT_TOPICS})
    assert not violations, "\n".join(violations)


def reject_first_batch(config: RunConfig) -> None:
    """The broker rejects a producer's first batch with a retriable error, and accepts the second, already in flight.

    The client then reports both as delivered. They must be committed together or not at all.
    """
    with TestCluster(config, "rejected") as cluster:
        file, topic = config.directory / "two-batches.jsonl", cluster.qualify("out")
        # Together they exceed the largest batch, which is that for a distant broker.
        filler = "x" * 600_000
        file.write_text(f'{{"id":1,"filler":"{filler}"}}\n{{"id":2,"SECOND_RECORD":"{filler}"}}\n')

        def is_produce(request: Request, frame: bytes) -> bool:
            return request.api_key == TransactionStep.PRODUCE and topic.encode() in frame

        with cluster.proxy.intercept(is_produce) as interceptor:
            sender = cluster.start_command("send", topic, str(file))
            batch = interceptor.wait_for_frame("the first batch")
            assert b"SECOND_RECORD" not in batch.frame, "both records are in one batch"
            batch.frame = batch.frame.replace(topic.encode(), topic.upper().encode())
            wait_until("the second batch", lambda: select.select([batch.connection.client_socket], [], [], 0)[0])
        sender.communicate(timeout=TIMEOUT_SECONDS)
        actual = [json.loads(line)["id"] for line in cluster.run_command("read", topic).splitlines()]
        expected = [1, 2] if sender.returncode == 0 else []
        assert actual == expected, f"the ids {actual} were committed, expected {expected}"


def assert_verifier_detects(injected_fault: str, injector_name: str, config: RunConfig) -> None:
    """A negative control. The regular build loses nothing under the same failure, so `injected_fault` is the cause."""
    with TestCluster(config, injected_fault) as cluster:
        cluster.injected_faults, cluster.stages = injected_fault, "first"
        cluster.start_node()
        cluster.producer.start(100)
        for _ in range(2):
            cluster.wait_for_assignment(cluster.nodes[0])
            cluster.wait_for_backlog(["first"])
            inject_failure(cluster, INJECTORS[injector_name])
        cluster.injected_faults, cluster.stages = "", "second,errors"
        cluster.start_node()
        violations = cluster.find_violations(check_call_order=False)
        assert any(" lost in mid" in line for line in violations), f"expected lost records, found {violations}"


def erase_changelog(cluster: TestCluster, topic: str) -> None:
    """Writes a tombstone for each key of `topic`."""
    settings, name = cluster.brokers.client_settings, topic.removeprefix(cluster.qualify(""))
    reader, producer = TopicReader(settings, cluster.name, [name], stateful_model.PARTITION_COUNT), Producer(settings)
    try:
        reader.wait_for_offsets(wait_until("the end offsets", lambda: cluster.brokers.get_end_offsets([topic])))
    finally:
        reader.stop()
    for partition, key in {(record.partition, record.key) for record in reader.records[name]}:
        producer.produce(topic, None, key, partition)
    assert producer.flush(TIMEOUT_SECONDS) == 0, f"the tombstones for {topic} were not delivered"


def assert_model_detects_lost_state(config: RunConfig) -> None:
    """A negative control. Each stage must agree with the model until its changelog is erased, and then not."""
    with TestCluster(config, "erased", is_stateful=True) as cluster:

        def process_events() -> list[str]:
            cluster.stateful.producer.send(300)
            cluster.stateful.producer.advance_watermarks()
            stages, state_directory = ",".join(stateful_model.STAGE_OUTPUTS), config.directory / "erased-state"
            options = ["--stages", stages, "--state-dir", str(state_directory)]
            cluster.run_command("run", "--drain", "--listen", "127.0.0.1:0", *options)
            return cluster.stateful.find_violations(is_replayed=False)

        violations = process_events()
        assert not violations, f"expected no violation before the changelogs are erased, found {violations}"
        for topic in cluster.stateful.list_changelogs():
            erase_changelog(cluster, topic)
        violations = process_events()
        for expected in ("unexpected in unique", "with a wrong last row in totals", "lost in pairs"):
            assert any(expected in line for line in violations), f"expected records {expected}, found {violations}"


SCENARIOS: dict[str, Callable[[RunConfig], None]] = {
    "unanswered-join": withhold_join_response,
    "late-revocation": withhold_revocation,
    "deleted-topic": delete_output_topic,
    "deleted-unread-records": delete_unread_records,
    "expired-offsets": expire_offsets,
    "full-disk": fill_disk,
    "first-batch-rejected": reject_first_batch,
    "verifier-detects-commit-early": functools.partial(assert_verifier_detects, "commit-early", "kill-before-produce"),
    "verifier-detects-skip-rewind": functools.partial(assert_verifier_detects, "skip-rewind", "stale-generation"),
    "verifier-detects-lost-state": assert_model_detects_lost_state,
}
