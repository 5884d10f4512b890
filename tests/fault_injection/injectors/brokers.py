"""Failures of the brokers."""

import contextlib
import time
from collections.abc import Iterator

from .. import messages
from ..cluster import TestCluster
from ..polling import wait_until
from ..protocol import Request, TransactionStep, get_throttle_time_ms

QUOTA_BYTES_PER_SECOND = 2000  # For each broker, a fraction of what the nodes write.
MIN_THROTTLE_TIME_MS = 1000


@contextlib.contextmanager
def kill_temporarily(cluster: TestCluster, *broker_ids: int) -> Iterator[None]:
    cluster.brokers.cluster.kill_brokers(*broker_ids)
    yield
    cluster.brokers.cluster.start_brokers(*broker_ids)
    cluster.brokers.wait_until_in_sync()


def kill_broker_at_step(step: TransactionStep, cluster: TestCluster) -> None:
    """Kills the broker that has handled a request, before its response reaches the node.

    That broker is a partition leader for Produce, and the transaction coordinator for EndTxn.
    """
    cluster.wait_for_startup()
    with cluster.intercept_step(step, on_response=True) as interceptor:
        connection = interceptor.wait_for_frame(f"a response to {step}").connection
        with kill_temporarily(cluster, connection.broker_id):
            connection.close()
            invalid_ids, topic = {connection.broker_id, -1}, cluster.qualify("mid")
            wait_until("new leaders", lambda: invalid_ids.isdisjoint(cluster.brokers.get_leaders(topic).values()))
            cluster.wait_for_progress()


def kill_group_coordinator(cluster: TestCluster) -> None:
    cluster.wait_for_startup()
    group = cluster.qualify(cluster.random.choice(["first", "second"]))
    broker_id = wait_until("the coordinator", lambda: cluster.brokers.describe_group(group).coordinator_id)
    with kill_temporarily(cluster, broker_id):
        wait_until("a new coordinator", lambda: cluster.brokers.describe_group(group).coordinator_id != broker_id)
        cluster.wait_for_progress()


def kill_all_brokers(cluster: TestCluster) -> None:
    cluster.wait_for_startup()
    with kill_temporarily(cluster, *cluster.brokers.cluster.broker_ids):
        for node in cluster.nodes:
            node.wait_for_health(messages.WAITING)


def throttle_producers(cluster: TestCluster) -> None:
    """The delays can make requests and transactions time out, which must fault no record."""

    def is_throttled(request: Request, response: bytes) -> bool:
        return get_throttle_time_ms(request, response) >= MIN_THROTTLE_TIME_MS

    with cluster.brokers.limit_produce_rate(QUOTA_BYTES_PER_SECOND):
        with cluster.intercept_step(TransactionStep.PRODUCE, True, is_throttled) as interceptor:
            interceptor.wait_for_frame("a throttled response to produce")
        time.sleep(cluster.config.denial_seconds)
