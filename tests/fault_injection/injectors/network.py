"""Failures of the connections between the nodes and the brokers."""

import queue

from confluent_kafka import KafkaError

from .. import protocol
from ..cluster import TestCluster
from ..node_process import NodeProcess
from ..polling import InjectionMissed, wait_until
from ..protocol import Request, TransactionStep
from ..proxy import INTERCEPT_TIMEOUT_SECONDS, InterceptedFrame

UNKNOWN_GENERATION_ID = 1 << 30


def disconnect_sender(cluster: TestCluster, intercepted: InterceptedFrame) -> NodeProcess:
    """Closes all broker connections of the node that sent the request, and blocks new ones."""
    node = cluster.get_sender(intercepted.request)
    cluster.proxy.blocked_clients.add(node.client_id)
    for connection in cluster.proxy.get_connections(node.client_id):
        connection.close()
    return node


def reconnect_after_eviction(cluster: TestCluster, node: NodeProcess) -> None:
    cluster.wait_for_eviction(node)
    cluster.proxy.blocked_clients.remove(node.client_id)
    cluster.wait_for_assignment(node)


def disconnect_at_step(step: TransactionStep, cluster: TestCluster) -> None:
    """Disconnects a node during a transaction, until the group has evicted it."""
    with cluster.intercept_step(step) as interceptor:
        node = disconnect_sender(cluster, interceptor.wait_for_frame(str(step)))
    reconnect_after_eviction(cluster, node)


def disconnect_during_revocation(cluster: TestCluster) -> None:
    """Disconnects a node during a transaction, while the group waits for it to release partitions to a new member."""
    step = cluster.random.choice([TransactionStep.ADD_PARTITIONS, TransactionStep.ADD_OFFSETS, TransactionStep.END])
    group, on_response = cluster.qualify("first"), cluster.random.random() < 0.5
    with cluster.intercept_step(step, on_response, lambda request, _: group.encode() in request.frame) as interceptor:
        intercepted, new_node = interceptor.wait_for_frame(str(step)), cluster.start_node()
        wait_until("the rebalance", lambda: new_node.client_id in cluster.brokers.get_assignment_sizes(group))
        node = disconnect_sender(cluster, intercepted)
    reconnect_after_eviction(cluster, node)
    cluster.remove_node(new_node)


def disconnect_during_rejoin(cluster: TestCluster) -> None:
    """Disconnects a node while it rejoins because of a new member. The `consumer` protocol has only heartbeats."""
    api_key = protocol.CONSUMER_GROUP_HEARTBEAT
    if cluster.config.group_protocol == "classic":
        api_key = cluster.random.choice([protocol.JOIN_GROUP, protocol.SYNC_GROUP])
    client_ids, group = {node.client_id for node in cluster.nodes}, cluster.qualify("first").encode()

    def is_rejoin(request: Request, _: bytes) -> bool:
        return request.api_key == api_key and request.client_id in client_ids and group in request.frame

    with cluster.proxy.intercept(is_rejoin, on_response=cluster.random.random() < 0.5) as interceptor:
        new_node = cluster.start_node()
        node = disconnect_sender(cluster, interceptor.wait_for_frame("a rebalance"))
    reconnect_after_eviction(cluster, node)
    cluster.remove_node(new_node)


def stall_connections(cluster: TestCluster) -> None:
    """Delays all frames of a node, with its connections open, until the group has evicted it."""
    step = cluster.random.choice(list(TransactionStep))
    with cluster.intercept_step(step) as interceptor:
        node = cluster.get_sender(interceptor.wait_for_frame(str(step)).request)
        cluster.proxy.stalled_clients.add(node.client_id)
        cluster.wait_for_eviction(node)
        cluster.proxy.stalled_clients.remove(node.client_id)
    cluster.wait_for_assignment(node)


def drop_response(step: TransactionStep, cluster: TestCluster) -> None:
    with cluster.intercept_step(step, on_response=True) as interceptor:
        interceptor.wait_for_frame(f"a response to {step}").connection.close()


def delay_commit(cluster: TestCluster) -> None:
    """Withholds an EndTxn until the client has retried it and is in its next transaction, then kills the node.

    A broker that accepted the late request would commit the outputs of that transaction without its offsets.
    """
    group = cluster.qualify("first").encode()

    def is_commit(request: Request, _: bytes) -> bool:
        return request.is_commit and group in request.frame

    with cluster.intercept_step(TransactionStep.END, predicate=is_commit) as commit_interceptor:
        commit = commit_interceptor.wait_for_frame("a commit")

        def is_next_transaction(request: Request, response: bytes) -> bool:
            return (
                request.client_id == commit.request.client_id
                and request.transactional_id == commit.request.transactional_id
                and not protocol.get_error_code(response)
            )

        try:
            with cluster.intercept_step(TransactionStep.ADD_OFFSETS, True, is_next_transaction) as interceptor:
                responses = commit.connection.close_client_side()
                node = cluster.get_sender(interceptor.wait_for_frame("the next transaction").request)
                commit.released.set()
                error_code = protocol.get_error_code(responses.get(timeout=INTERCEPT_TIMEOUT_SECONDS))
                node.kill()
        except queue.Empty:
            raise InjectionMissed("the broker did not respond to the late EndTxn") from None
        finally:
            commit.connection.close()
    cluster.replace_node(node)
    assert error_code, "the broker applied a late EndTxn to the next transaction"
    if error_code not in (KafkaError.INVALID_PRODUCER_EPOCH, KafkaError.PRODUCER_FENCED):
        raise InjectionMissed(f"the broker rejected the late EndTxn with error code {error_code}, not by fencing")


def send_stale_generation(stage: str, cluster: TestCluster) -> None:
    """Makes the group reject a transaction's offsets, as in a rebalance. The worker must abort and rewind."""
    transactional_id_prefix = cluster.qualify(f"{stage}.").encode()

    def is_from_stage(request: Request, _: bytes) -> bool:
        return transactional_id_prefix in request.frame[:80]

    with cluster.intercept_step(TransactionStep.COMMIT_OFFSETS, predicate=is_from_stage) as offsets_interceptor:
        offsets = offsets_interceptor.wait_for_frame("a TxnOffsetCommit request")
        offsets.frame = offsets.request.replace_generation_id(UNKNOWN_GENERATION_ID)

        def is_abort(request: Request, frame: bytes) -> bool:
            return request.is_abort and request.client_id == offsets.request.client_id and is_from_stage(request, frame)

        with cluster.intercept_step(TransactionStep.END, predicate=is_abort) as abort_interceptor:
            offsets.released.set()
            abort_interceptor.wait_for_frame("an abort")
