"""Failures of a node's state directory, and of corrections. The changelogs must make up for each."""

import contextlib
import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from ..cluster import TestCluster
from ..node_process import NodeProcess
from ..polling import InjectionMissed, wait_until

# The layout of a state directory. Each store has a pointer to its manifest, which lists its tables.
LOCK_FILE, POINTER_FILE, MANIFEST_PATTERN, TABLE_PATTERN = "catchment.lock", "current", "v*", "tables/*"
FLIPPED_BYTE_COUNT = 3
MAX_FLUSH_AGE_SECONDS = 6  # A small store that changes is flushed every 5 s.
DETECTION_TIMEOUT_SECONDS = 45
REPLAY_LIMIT = 50

type Corruption = Callable[[bytes, random.Random], bytes]


def flip_bytes(content: bytes, rng: random.Random) -> bytes:
    indexes = rng.sample(range(len(content)), min(FLIPPED_BYTE_COUNT, len(content)))
    return bytes(byte ^ 0xFF if index in indexes else byte for index, byte in enumerate(content))


def truncate_bytes(content: bytes, rng: random.Random) -> bytes:
    return content[: rng.randrange(len(content))]


def list_stores(node: NodeProcess) -> list[Path]:
    return sorted(pointer.parent for pointer in node.get_state_directory().glob(f"*/*/{POINTER_FILE}"))


def has_active_store(node: NodeProcess) -> bool:
    """A state directory also has the stores of revoked partitions, which are no longer flushed."""
    min_time = max(node.process.create_time(), time.time() - MAX_FLUSH_AGE_SECONDS)
    with contextlib.suppress(FileNotFoundError):
        return any((store / POINTER_FILE).stat().st_mtime > min_time for store in list_stores(node))
    return False


def choose_node_with_stores(cluster: TestCluster) -> NodeProcess:
    nodes = wait_until("a node to flush a store", lambda: list(filter(has_active_store, cluster.nodes)))
    node = cluster.random.choice(nodes)
    node.wait_until_listening()
    return node


def stop_node(cluster: TestCluster, node: NodeProcess) -> None:
    cluster.random.choice([node.kill, node.terminate])()


def correct_windows(cluster: TestCluster) -> None:
    """Only a correction reads the state of a closed window, which must be restored too."""
    cluster.replay_late_faults(REPLAY_LIMIT)


def delete_state_directory(is_down: bool, cluster: TestCluster) -> None:
    node = choose_node_with_stores(cluster)
    directory = node.get_state_directory()
    if is_down:
        stop_node(cluster, node)
    shutil.rmtree(directory, ignore_errors=not is_down)  # A running node adds and removes files concurrently.
    if is_down:
        node = cluster.replace_node(node, keeps_id=True)
        node.wait_for_logged_assignment("window")
    description = f"{node.client_id} to lock {directory} again"
    wait_until(description, (directory / LOCK_FILE).exists, DETECTION_TIMEOUT_SECONDS, InjectionMissed)
    correct_windows(cluster)


def corrupt_store(store: Path, patterns: list[str], corruption: Corruption, rng: random.Random) -> dict[Path, bytes]:
    """Corrupts, in place, one file that matches one of `patterns`. Returns its new content by its path."""
    pattern = rng.choice(patterns)
    with contextlib.suppress(FileNotFoundError):  # A running node removes files concurrently.
        if not (paths := sorted(path for path in store.glob(pattern) if path.stat().st_size)):
            return {}
        # Only the manifest with the highest number is in use.
        path = max(paths, key=lambda each: int(each.name[1:])) if pattern == MANIFEST_PATTERN else rng.choice(paths)
        with open(path, "r+b") as file:
            content = corruption(file.read(), rng)
            file.seek(0)
            file.write(content)
            file.truncate(len(content))
        return {path: content}
    return {}


def is_replaced(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() != content
    except FileNotFoundError:
        return True


def corrupt_state_directory(corruption: Corruption, is_down: bool, cluster: TestCluster) -> None:
    """Corrupts one file in each store of a node, and waits until the node has discarded one of them.

    The other stores may belong to partitions that the node is assigned only later.
    """
    node = choose_node_with_stores(cluster)
    contents: dict[Path, bytes] = {}
    if is_down:
        stop_node(cluster, node)
    # An open store reads only its tables.
    patterns = [TABLE_PATTERN, MANIFEST_PATTERN, POINTER_FILE] if is_down else [TABLE_PATTERN]
    rng = random.Random(cluster.random.random())  # The number of stores must not affect later choices.
    for store in list_stores(node):
        contents |= corrupt_store(store, patterns, corruption, rng)
    if is_down:
        node = cluster.replace_node(node, keeps_id=True)

    def has_discarded_file() -> bool:
        node.assert_alive()
        return any(is_replaced(path, content) for path, content in contents.items())

    description = f"{node.client_id} to discard one of {len(contents)} corrupt files"
    wait_until(description, has_discarded_file, DETECTION_TIMEOUT_SECONDS, InjectionMissed)
    correct_windows(cluster)


def kill_during_correction(cluster: TestCluster) -> None:
    """Kills a node as soon as late faults are replayed. A corrected row is written up to a second later."""
    node = cluster.random.choice(cluster.nodes)
    node.wait_for_logged_assignment("window")
    wait_until("a late fault to replay", lambda: cluster.replay_late_faults(REPLAY_LIMIT))
    node.kill()
    cluster.replace_node(node)
