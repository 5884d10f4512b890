"""Failures of the node processes."""

import contextlib
import time
from collections.abc import Iterator

import psutil

from .. import messages
from ..cluster import TRANSACTION_TIMEOUT_SECONDS, TestCluster
from ..node_process import NodeProcess
from ..polling import wait_until
from ..protocol import Request, TransactionStep, get_error_code


def choose_active_node(cluster: TestCluster) -> NodeProcess:
    node = cluster.random.choice(cluster.nodes)
    cluster.wait_for_assignment(node)
    return node


def kill_node(cluster: TestCluster) -> None:
    node = choose_active_node(cluster)
    time.sleep(cluster.random.random() / 2)
    node.kill()
    cluster.replace_node(node)


def kill_node_at_step(step: TransactionStep, cluster: TestCluster, on_response: bool) -> None:
    """Kills a node before the broker receives the request, or with `on_response` after the broker has handled it."""
    with cluster.intercept_step(step, on_response) as interceptor:
        intercepted = interceptor.wait_for_frame(str(step))
        node = cluster.get_sender(intercepted.request)
        node.kill()
        intercepted.connection.close()
    cluster.replace_node(node)


def terminate_node(cluster: TestCluster) -> None:
    node = choose_active_node(cluster)
    node.terminate()
    cluster.replace_node(node)


def add_and_remove_node(cluster: TestCluster) -> None:
    cluster.wait_for_assignment(cluster.start_node())
    cluster.remove_node(cluster.random.choice(cluster.nodes))


def wait_for_commit(cluster: TestCluster, node: NodeProcess) -> None:
    def is_successful_commit(request: Request, response: bytes) -> bool:
        return request.client_id == node.client_id and request.is_commit and not get_error_code(response)

    cluster.wait_for_assignment(node)
    with cluster.intercept_step(TransactionStep.END, True, is_successful_commit) as interceptor:
        wait_until(f"a commit of {node.client_id}", lambda: interceptor.intercepted)


def duplicate_node_id(cluster: TestCluster) -> None:
    """Runs two nodes with one id, until each has committed twice."""
    original = choose_active_node(cluster)
    duplicate = cluster.start_node(original.node_id)
    for node in (duplicate, original, original, duplicate):
        wait_for_commit(cluster, node)
    cluster.remove_node(original)


def resume_node(cluster: TestCluster, node: NodeProcess) -> None:
    assert node.process.status() == psutil.STATUS_STOPPED, f"SIGSTOP did not stop {node.client_id}"
    cluster.history.resume_times.setdefault(node.client_id, []).append(time.time())
    node.process.resume()


def freeze_node(cluster: TestCluster) -> None:
    """Sends SIGSTOP during a transaction, for longer than both timeouts. The request arrives after SIGCONT."""
    step = cluster.random.choice(list(TransactionStep))
    with cluster.intercept_step(step) as interceptor:
        node = cluster.get_sender(interceptor.wait_for_frame(str(step)).request)
        node.process.suspend()
        transaction_deadline = time.monotonic() + TRANSACTION_TIMEOUT_SECONDS + 1
        cluster.wait_for_eviction(node)
        time.sleep(max(0, transaction_deadline - time.monotonic()))
        resume_node(cluster, node)
    cluster.wait_for_assignment(node)


@contextlib.contextmanager
def freeze_all_nodes(cluster: TestCluster) -> Iterator[None]:
    for node in cluster.nodes:
        node.process.suspend()
    yield
    for node in cluster.nodes:
        resume_node(cluster, node)


@contextlib.contextmanager
def stop_all_nodes(cluster: TestCluster) -> Iterator[None]:
    nodes = list(cluster.nodes)
    for node in nodes:
        cluster.random.choice([node.kill, node.terminate])()
    yield
    for node in nodes:
        cluster.replace_node(node)


def pause_stage(cluster: TestCluster) -> None:
    """Shows that every node still consumes the control topic after the earlier failures."""
    stage = cluster.random.choice(["first", "second"])
    cluster.run_command("pause", stage)
    for node in cluster.nodes:
        node.wait_for_health(f"{stage} {messages.PAUSED}")
    cluster.run_command("resume", stage)


def trigger_panic(injected_fault: str, cluster: TestCluster) -> None:
    node = cluster.start_node(injected_faults=injected_fault)
    wait_until(f"{node.client_id} to log a panic", lambda: node.has_logged(messages.PANIC))
    for stage in ("first", "second"):
        cluster.wait_for_assignment(node, stage)
    if injected_fault == "panic-follower":
        pause_stage(cluster)
    cluster.remove_node(node)


def trigger_root_panic(cluster: TestCluster) -> None:
    """The root actor has no supervisor, so the process must exit, for its process manager to restart it."""
    node = cluster.start_node(injected_faults="panic-supervisor,panic-root")
    status = node.wait_for_exit()
    assert status == 1, f"{node.client_id} exited with status {status} after a panic in the root actor, expected 1"
    assert node.has_logged(messages.PANIC), f"no line of {node.log_file} reports the panic"
    cluster.nodes.remove(node)
