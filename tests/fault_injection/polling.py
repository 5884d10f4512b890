"""Polling for conditions, and the exceptions of the suite."""

import time
from collections.abc import Callable

from confluent_kafka import KafkaException

TIMEOUT_SECONDS = 180.0  # It only turns a hang into a test failure.


class InjectionMissed(Exception):
    """The failure did not take effect, so the injection is not counted."""


def wait_until[T](
    description: str,
    condition: Callable[[], T | None],
    timeout_seconds: float = TIMEOUT_SECONDS,
    error_type: type[Exception] = TimeoutError,
) -> T:
    """Returns the first true result of `condition`. A KafkaException counts as a false result."""
    start_time, last_error = time.monotonic(), ""
    while (elapsed := time.monotonic() - start_time) < timeout_seconds:
        try:
            if result := condition():
                return result
        except KafkaException as error:
            last_error = f" (last error: {error})"
        time.sleep(min(0.05 + elapsed / 20, 0.5))
    raise error_type(f"timed out after {timeout_seconds:.0f} s waiting for {description}{last_error}")
