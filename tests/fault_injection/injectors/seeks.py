"""Seeks. A stage settles the records that it reads again once more, and each keeps at most one open fault."""

import time
from collections import Counter
from datetime import UTC, datetime

from .. import model
from ..cluster import TestCluster
from ..polling import wait_until

WINDOW_RECORD_COUNT = 100


def get_seek_time() -> str:
    """Returns a time between the timestamps of earlier and later records. The input must be paused."""
    time.sleep(0.01)
    text = datetime.now(UTC).isoformat(timespec="milliseconds")
    time.sleep(0.01)
    return text


def replay_since(cluster: TestCluster, stage: str, seek_time: str, min_id: int) -> None:
    """Replays all faults since `seek_time`. That must send no record twice, and none that has since been written."""
    cluster.sync_live_reader()
    initial_count = len(cluster.live_reader.records[model.REPLAY_TOPICS[stage]])
    cluster.replay_faults(stage, None, "--since", seek_time)
    cluster.sync_live_reader()
    replayed_ids = cluster.get_redelivered_ids(model.REPLAY_TOPICS[stage])[initial_count:]
    assert any(record_id >= min_id for record_id in replayed_ids), f"no fault since {seek_time} was replayed"
    extra_ids = [
        record_id
        for record_id, count in Counter(replayed_ids).items()
        if count > 1 or record_id in cluster.seeks.rejection_counts
    ]
    assert not extra_ids, f"the replay after a seek sent {len(extra_ids)} extra records, such as {extra_ids[:5]}"


def seek_first_stage(cluster: TestCluster) -> None:
    """Seeks `first` backward, and then seeks `second` forward past the repeated outputs."""
    with cluster.producer.pause():
        seek_time, min_id = get_seek_time(), cluster.producer.next_id
        cluster.producer.send(WINDOW_RECORD_COUNT)
    with cluster.drain():
        for stage in ("first", "second"):
            cluster.run_command("pause", stage)
        for stage, target in (("first", seek_time), ("second", "latest")):
            cluster.run_command("seek", stage, "--to", target)
            cluster.run_command("resume", stage)
            cluster.wait_for_backlog([stage])
        cluster.seeks.repeat_counts["first"].update(each for each in cluster.producer.sent_ids if each >= min_id)
        replay_since(cluster, "first", seek_time, min_id)


def seek_second_stage(cluster: TestCluster) -> None:
    """Seeks `second` backward twice, under load. The HTTP service rejects some records until the second seek."""
    group, topic, records = cluster.qualify("second"), cluster.qualify("mid"), cluster.live_reader.records
    with cluster.producer.pause():
        # Kafka's search by time also finds transaction markers, so no older record may follow a newer marker.
        cluster.wait_for_backlog(["first"])
        seek_time, min_id = get_seek_time(), cluster.producer.next_id
        window_ids = range(min_id, min_id + WINDOW_RECORD_COUNT)
        rejected_ids = {each for each in window_ids[::3] if "out" in model.get_expected_results(each)}
        cluster.service.rejected_ids = rejected_ids
        cluster.producer.send(WINDOW_RECORD_COUNT)

    def has_rejections() -> bool:
        return not cluster.seeks.rejection_counts - Counter(each.record_id for each in records["second.faults"])

    for is_fixed in (False, True):
        cluster.seeks.rejection_counts.update(rejected_ids)
        wait_until("a fault for each rejected record", has_rejections)
        cluster.wait_for_backlog(["second"])
        cluster.run_command("pause", "second")
        committed = wait_until("the offsets", lambda: cluster.brokers.get_committed_offsets(group, [topic], True))
        cluster.sync_live_reader()
        read_ids = {each.record_id for each in records["mid"] if each.offset < committed[topic, each.partition]}
        # A record that waits in a retry topic has not settled, and the next pass replaces that retry.
        settled_ids = read_ids - cluster.get_pending_ids()
        cluster.seeks.repeat_counts["second"].update(each for each in settled_ids if each >= min_id)
        if is_fixed:
            cluster.service.rejected_ids = set()
        cluster.run_command("seek", "second", "--to", seek_time)
        cluster.run_command("resume", "second")
    cluster.wait_for_backlog(["second"])
    replay_since(cluster, "second", seek_time, min_id)
