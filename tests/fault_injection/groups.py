"""Describes consumer groups in a subprocess.

The admin client aborts its process when the response of a coordinator arrives after the request timed out, and it
keeps using a coordinator that has moved. The subprocess is therefore replaced after any error.
"""

import functools
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

REQUEST_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class GroupDescription:
    coordinator_id: int
    members: list[tuple[str, int]]  # The client id and the number of assigned partitions of each member.


@functools.cache
def get_admin_client(bootstrap: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 500})


def request_description(bootstrap: str, group: str) -> GroupDescription | str:
    """Returns the description, or the text of an error."""
    try:
        futures = get_admin_client(bootstrap).describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT_SECONDS)
        response = futures[group].result()
    except KafkaException as error:
        return str(error)
    members = [(each.client_id, len(each.assignment.topic_partitions)) for each in response.members]
    return GroupDescription(response.coordinator.id, members)


class GroupDescriber:
    def __init__(self, bootstrap: str) -> None:
        self._bootstrap, self._lock = bootstrap, threading.Lock()
        self._pool: ProcessPoolExecutor | None = None

    def describe_group(self, group: str) -> GroupDescription:
        with self._lock:
            self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            future = self._pool.submit(request_description, self._bootstrap, group)
            result = str(future.exception()) if future.exception() else future.result()
            if isinstance(result, GroupDescription):
                return result
            self._pool.shutdown(wait=False)
            self._pool = None
            raise KafkaException(KafkaError(KafkaError._FAIL, result))
