"""Failures of the HTTP service."""

import math
import time

from .. import messages, model
from ..cluster import TestCluster
from ..polling import wait_until

MIN_OUTAGE_SECONDS = 4  # Longer than all retry delays together, so that retries alone cannot prevent a fault.


def stop_service(cluster: TestCluster) -> None:
    """The circuit breaker must open, and no valid record that arrives during the outage may be retried or faulted."""
    cluster.service.min_unavailable_id = math.inf
    cluster.service.stop()
    min_id, end_time = cluster.producer.next_id, time.monotonic() + MIN_OUTAGE_SECONDS
    patterns = f"second {messages.WAITING}", messages.CIRCUIT_BREAKER_OPEN
    wait_until("the circuit breaker to open", lambda: any(node.has_health(*patterns) for node in cluster.nodes))
    time.sleep(max(0, end_time - time.monotonic()))
    cluster.service.start()
    outage_ids = range(min_id, cluster.producer.next_id)
    cluster.service.min_unavailable_id = outage_ids.stop
    cluster.wait_for_progress()
    retried_ids = [each.record_id for each in cluster.live_reader.records[model.RETRY_TOPIC] if each.retry_count]
    valid_ids = [record_id for record_id in retried_ids if record_id in outage_ids and not model.is_poison(record_id)]
    assert not valid_ids, f"the outage used a retry of {len(valid_ids)} valid records, such as {valid_ids[:5]}"
