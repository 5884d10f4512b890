"""A loopback proxy that delays both directions and limits no rate: delay_proxy.py PORT BROKER_PORT ROUND_TRIP_MS"""

import contextlib
import queue
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from processes import start_process


def forward_with_delay(source: socket.socket, destination: socket.socket, delay_seconds: float) -> None:
    chunks: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def receive_chunks() -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 20):
                chunks.put((time.monotonic() + delay_seconds, chunk))
        chunks.put((0, b""))

    destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=receive_chunks, daemon=True).start()
    with contextlib.suppress(OSError):
        while (item := chunks.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            destination.sendall(item[1])
        destination.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def start_delay_proxy(port: int, broker_port: int, round_trip_ms: float, log_directory: Path) -> Iterator[None]:
    """Runs the proxy in its own process, so that it does not share the benchmark's interpreter lock."""
    command = [sys.executable, __file__, str(port), str(broker_port), str(round_trip_ms)]
    with start_process(command, log_directory / "delay-proxy.log"):
        yield


def main() -> None:
    port, broker_port, delay_seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 2000
    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            client, broker = server.accept()[0], socket.create_connection(("127.0.0.1", broker_port))
            for sockets in ((client, broker), (broker, client)):
                threading.Thread(target=forward_with_delay, args=(*sockets, delay_seconds), daemon=True).start()


if __name__ == "__main__":
    main()
