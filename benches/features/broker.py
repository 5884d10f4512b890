"""One Kafka broker, with a second listener behind a proxy that adds network latency."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil
from confluent_kafka.admin import AdminClient
from delay_proxy import start_delay_proxy
from local_kafka import Cluster, find_free_ports
from processes import get_cpu_seconds

ROUND_TRIP_MS = 20


class Broker(Cluster):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._listener_port, self._proxy_port = find_free_ports(2)
        self.delayed_flags = ["--brokers", f"127.0.0.1:{self._proxy_port}"]

    @property
    def direct_flags(self) -> list[str]:
        return ["--brokers", self.bootstrap]

    @contextlib.contextmanager
    def start_with_proxy(self) -> Iterator[Broker]:
        try:
            self.start(overrides={"log.segment.delete.delay.ms": "0"})
            with start_delay_proxy(self._proxy_port, self._listener_port, ROUND_TRIP_MS, self.directory):
                yield self
        finally:
            self.stop()

    def customize_settings(self, broker_id: int, settings: dict[str, object]) -> None:
        settings["listeners"] = f"{settings['listeners']},DELAYED://127.0.0.1:{self._listener_port}"
        settings["advertised.listeners"] = f"PLAINTEXT://{self.bootstrap},DELAYED://127.0.0.1:{self._proxy_port}"
        settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,DELAYED:PLAINTEXT"

    def get_cpu_seconds(self) -> float:
        return get_cpu_seconds(psutil.Process(self.get_pid(1)))

    def delete_topics(self) -> None:
        """Deletes all but Kafka's internal topics."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 2})
        if names := [name for name in admin.list_topics(timeout=30).topics if not name.startswith("__")]:
            for future in admin.delete_topics(names).values():
                future.result()
