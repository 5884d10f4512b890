"""Failures that replace or truncate the log of a topic. They lose only records that have already settled."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from .. import messages, model
from ..cluster import TestCluster
from ..polling import wait_until

# Keeps the nodes running, frozen or down during a `with` block.
type NodeState = Callable[[TestCluster], AbstractContextManager[object]]


def wait_for_first_stage(cluster: TestCluster) -> None:
    """Waits for the results of all inputs, because committed offsets can belong to an earlier log."""
    cluster.producer.flush()
    cluster.wait_for_backlog(["first"])
    expected_ids = set(filter(model.get_expected_results, cluster.producer.sent_ids))

    def has_all_results() -> bool:
        cluster.assert_nodes_alive()
        for topic in ("mid", "first.faults"):
            expected_ids.difference_update(record.record_id for record in cluster.live_reader.records[topic])
        return not expected_ids

    try:
        wait_until("the stage first to settle every input", has_all_results)
    except TimeoutError as error:
        error.add_note(f"{len(expected_ids)} records are missing, such as {sorted(expected_ids)[:20]}")
        raise


def recreate_input(node_state: NodeState, cluster: TestCluster) -> None:
    """Recreates the input twice, the second time in `node_state`.

    Each partition is then longer than its predecessor, so the stage's offsets are still in range.
    """

    def recreate(record_count: int) -> None:
        cluster.brokers.delete_topic(cluster.qualify("raw"))
        cluster.brokers.create_input_topic(cluster.qualify("raw"), model.PARTITION_COUNT)
        cluster.producer.reconnect()
        cluster.producer.send(record_count)
        cluster.producer.flush()

    cluster.wait_for_startup()
    with cluster.producer.pause():
        wait_for_first_stage(cluster)
        recreate(model.KEY_COUNT)
        wait_for_first_stage(cluster)
        with node_state(cluster):
            recreate(3 * model.KEY_COUNT)
        wait_for_first_stage(cluster)


def recreate_output(topic: str, cluster: TestCluster) -> None:
    cluster.wait_for_startup()
    with cluster.drain():
        cluster.recreate_output(topic)


def truncate_input(node_state: NodeState, cluster: TestCluster) -> None:
    """Elects a replica that lacks the last records that `first` has committed, and appends more than it lacks.

    Every other topic has a third replica, which stays in sync.
    """
    brokers, topic = cluster.brokers, cluster.qualify("raw")
    stale_id, leader_id = cluster.random.sample(brokers.cluster.broker_ids, 2)
    partitions = [index for index, ids in brokers.get_replicas(topic).items() if ids == {stale_id, leader_id}]

    def get_end_offsets() -> dict[int, int]:
        offsets = wait_until("the end offsets", lambda: brokers.get_end_offsets([topic]))
        return {partition: offsets[topic, partition] for partition in partitions}

    cluster.wait_for_startup()
    with cluster.producer.pause():
        wait_for_first_stage(cluster)
        truncation_offsets = get_end_offsets()
        brokers.cluster.kill_brokers(stale_id)
        cluster.producer.send(model.KEY_COUNT)
        wait_for_first_stage(cluster)
        assert all(end > truncation_offsets[partition] for partition, end in get_end_offsets().items())
        with node_state(cluster):
            brokers.cluster.kill_brokers(leader_id)
            brokers.cluster.start_brokers(stale_id)
            brokers.elect_unclean_leader(topic, partitions, stale_id)
            wait_until(f"the end offsets {truncation_offsets}", lambda: get_end_offsets() == truncation_offsets)
            cluster.producer.reconnect()
            cluster.producer.send(3 * model.KEY_COUNT)
            cluster.producer.flush()
            brokers.cluster.start_brokers(leader_id)
            brokers.wait_until_in_sync()
        resume_after_truncation(cluster, truncation_offsets)
        wait_for_first_stage(cluster)


def resume_after_truncation(cluster: TestCluster, truncation_offsets: dict[int, int]) -> None:
    """A node stops at the first truncated partition that it is assigned, so one `resume` may not cover all."""
    causes = {
        messages.TRUNCATION.format(partition=partition, offset=offset)
        for partition, offset in truncation_offsets.items()
    }
    while causes:
        any_cause = "|".join(causes)
        for node in cluster.nodes:
            node.wait_for_health(f"first {messages.STOPPED}", any_cause)
        wait_until(f"`status` to match {any_cause}", lambda: re.search(any_cause, cluster.run_command("status")))
        causes = {cause for cause in causes if not any(node.has_health(cause) for node in cluster.nodes)}
        cluster.run_command("resume", "first", "--skip")
