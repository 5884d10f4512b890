"""The input records, and the results that `topology.yaml` must produce for each."""

import json
from typing import Any

KEY_COUNT = 50
PARTITION_COUNT = 6
MAX_ATTEMPTS = 3  # The first attempt, and one for each retry delay.
STAGE_INPUTS = {"first": ["raw"], "second": ["mid"], "errors": ["first.faults", "second.faults"]}
OUTPUT_TOPICS = ["mid", "out", "first.faults", "second.faults", "rows", "errors.faults"]
RETRY_TOPIC = "second.retry.1"
# A record that waits behind an earlier one of its key may go straight to the later topic.
RETRY_TOPICS = [RETRY_TOPIC, "second.retry.2"]
REPLAY_TOPICS = {"first": "first.replay", "second": "second.replay"}
REDELIVERY_TOPICS = [*RETRY_TOPICS, *REPLAY_TOPICS.values()]

type Value = dict[str, Any]


def get_key(record_id: int) -> bytes:
    return b"key-%d" % (record_id % KEY_COUNT)


def get_value(record_id: int) -> Value:
    return {"id": record_id, "n": "bad" if record_id % 10 == 9 else record_id}


def encode_value(record_id: int) -> bytes:
    return json.dumps(get_value(record_id)).encode()


def is_poison(record_id: int) -> bool:
    """Whether the HTTP service always responds to the record with status 500."""
    return record_id % 211 == 5


def get_expected_results(record_id: int, is_rejected: bool = False) -> dict[str, Value]:
    """Maps each topic that the input reaches to its one record there. A fault is given without `_error`."""
    raw = get_value(record_id)
    if record_id % 23 == 0:
        return {}
    if raw["n"] == "bad":
        return {"first.faults": raw, "rows": {**raw, "stage": "first"}}
    mid = {**raw, "twice": record_id * 2}
    if record_id % 13 == 0 or is_poison(record_id) or is_rejected:
        return {"mid": mid, "second.faults": mid, "rows": {**mid, "stage": "second"}}
    return {"mid": mid, "out": {**mid, "served": True, "share": 1000 % (record_id % 13)}}
