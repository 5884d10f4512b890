"""Failures of topics, of input transactions and of replays."""

import re
import time

from .. import messages, model
from ..cluster import TestCluster
from ..polling import InjectionMissed, wait_until


def deny_writes(topic: str, cluster: TestCluster) -> None:
    """Denies writes to a topic of the stage `first`, and checks that no offset passes an unwritten record."""
    for node in cluster.nodes:
        cluster.wait_for_assignment(node)
    group, input_topic = cluster.qualify("first"), cluster.qualify("raw")
    with cluster.brokers.deny_writes(cluster.qualify(topic)):
        end_time = time.monotonic() + cluster.config.denial_seconds
        for node in cluster.nodes:
            cause = re.escape(cluster.qualify(topic)), messages.AUTHORIZATION_FAILED
            node.wait_for_health(f"first {messages.WAITING}", *cause)
        min_id = cluster.producer.next_id
        time.sleep(max(2, end_time - time.monotonic()))
        committed = wait_until("the offsets", lambda: cluster.brokers.get_committed_offsets(group, [input_topic]))
        for record_id, (partition, offset) in cluster.producer.positions.copy().items():
            if record_id >= min_id and topic in model.get_expected_results(record_id):
                assert committed[input_topic, partition] <= offset, f"an offset passed the unwritten record {record_id}"


def abort_input(cluster: TestCluster) -> None:
    cluster.producer.send_aborted(20)


def kill_replay(cluster: TestCluster) -> None:
    """Kills `faults replay` while it runs, and runs it again."""
    stage = cluster.random.choice(list(model.REPLAY_TOPICS))
    cluster.replay_faults(stage, 5)
    cluster.sync_live_reader()
    replayed_records = cluster.live_reader.records[model.REPLAY_TOPICS[stage]]
    initial_count = len(replayed_records)
    options = ["--stage", stage, "--superseded", "send", "--limit", "200", "--rate", "10"]
    with cluster.start_command("faults replay", *options) as replay:
        try:
            wait_until("replayed records", lambda: len(replayed_records) > initial_count, 45, InjectionMissed)
            if replay.poll() is not None:
                raise InjectionMissed("the replay exited before SIGKILL")
        finally:
            replay.kill()
    cluster.replay_faults(stage, 200)
