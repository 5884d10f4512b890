"""A rolling upgrade of two nodes under load, with open faults, waiting retries and a waiting replay."""

import time
from pathlib import Path

from . import messages, model
from .cluster import RunConfig, TestCluster
from .node_process import NodeProcess
from .polling import wait_until

FIRST_RETRY_DELAY = "10s"  # Longer than a pause takes, so a record that has just failed is still waiting.
MIXED_VERSION_SECONDS = 8
REPLAY_LIMIT = 10


def upgrade_node(cluster: TestCluster, old_node: NodeProcess) -> None:
    cluster.remove_node(old_node)
    cluster.binary = cluster.config.binary
    cluster.start_node(old_node.node_id).fetch("/readyz")


def run_rolling_upgrade(config: RunConfig, old_binary: Path, rate: int) -> None:
    with TestCluster(config, "upgrade", first_retry_delay=FIRST_RETRY_DELAY) as cluster:
        cluster.binary = old_binary
        old_nodes = [cluster.start_node(), cluster.start_node()]
        cluster.producer.start(rate)
        cluster.wait_for_balance()

        # The old version completes these retries and replays, and the new version must not repeat them.
        faults = cluster.live_reader.records["second.faults"]
        wait_until("a fault after all retries", lambda: any(model.is_poison(each.record_id) for each in faults))
        replay_count = sum(cluster.replay_faults(stage, REPLAY_LIMIT, "--wait") for stage in model.REPLAY_TOPICS)

        upgrade_node(cluster, old_nodes[0])
        time.sleep(MIXED_VERSION_SECONDS)
        cluster.wait_for_progress()
        retries = cluster.live_reader.records[model.RETRY_TOPIC]
        retry_count = len(retries)
        wait_until("a new record in the retry topic", lambda: len(retries) > retry_count)

        # The pause keeps this replay, in the old format, unprocessed until no old node is left.
        cluster.binary = old_binary
        cluster.run_command("pause", "second")
        old_nodes[1].wait_for_health(f"second {messages.PAUSED}")
        cluster.sync_live_reader()
        waiting_retry_count = len(cluster.get_pending_ids())
        waiting_replay_count = cluster.replay_faults("second", REPLAY_LIMIT, "--force")
        upgrade_node(cluster, old_nodes[1])
        cluster.sync_live_reader()
        assert waiting_retry_count and waiting_replay_count, (
            "the old version left no waiting retry or no waiting replay"
        )
        assert len(cluster.get_pending_ids()) == waiting_retry_count + waiting_replay_count, (
            "a paused stage made progress"
        )

        cluster.run_command("resume", "second")
        cluster.wait_for_balance()
        cluster.verify(check_call_order=False)
        faults = [*cluster.live_reader.records["first.faults"], *faults]
        actual, expected = len(faults) - len({each.record_id for each in faults}), replay_count + waiting_replay_count
        assert actual == expected, f"{actual} replayed records settled, expected {expected}"
        print(
            f"  {len(cluster.producer.sent_ids)} records settled once each; {waiting_retry_count} retries and "
            f"{waiting_replay_count} replayed records were waiting during the upgrade"
        )
