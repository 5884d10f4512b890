"""The HTTP service that the stage `second` calls. It logs every call in order of arrival."""

import contextlib
import json
import random
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from local_kafka import find_free_ports

from . import model
from .call_order import Call

UNAVAILABLE_RATIO = 0.05
MAX_LATENCY_SECONDS = 0.01


class Server(ThreadingHTTPServer):
    request_queue_size = 512


class HttpService:
    def __init__(self, seed: int) -> None:
        (self._port,) = find_free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}/"
        self.calls: list[Call] = []
        self.min_unavailable_id: float = 0  # Records with a lower id never get status 503.
        self.rejected_ids: set[int] = set()  # Their responses have `served: false`, on which the next step fails.
        self._seed = seed
        self._call_counts: Counter[int] = Counter()
        self._connections: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._server: Server | None = None

    def start(self) -> None:
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with service._lock:
                    if not service._server:
                        return
                    service._connections.add(self.connection)
                with contextlib.suppress(OSError):
                    super().handle()
                with service._lock:
                    service._connections.discard(self.connection)

            def do_POST(self) -> None:
                service._handle_call(self)

            def log_message(self, *_: object) -> None:
                pass

        self._server = Server(("127.0.0.1", self._port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self) -> None:
        """Closes every connection, and refuses new ones until the next `start`."""
        with self._lock:
            server, self._server = self._server, None
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        if server:
            server.shutdown()
            server.server_close()

    def _choose_response(self, record_id: int) -> tuple[int, float]:
        """Returns the status and the latency in seconds.

        Only the first two calls for a record can get 503. Two exhaust the step's `retries`, which involves the
        circuit breaker. A third would legitimately move a valid record to a retry topic.
        """
        self._call_counts[record_id] += 1
        call_count, rng = self._call_counts[record_id], random.Random(f"{self._seed} {record_id}")
        unavailable_count = rng.choice([1, 1, 2]) if rng.random() < UNAVAILABLE_RATIO else 0
        is_unavailable = call_count <= unavailable_count and record_id >= self.min_unavailable_id
        status = 500 if model.is_poison(record_id) else 503 if is_unavailable else 200
        return status, rng.random() * MAX_LATENCY_SECONDS

    def _handle_call(self, request: BaseHTTPRequestHandler) -> None:
        length = int(request.headers.get("Content-Length", 0))
        body = request.rfile.read(length)
        if not body or len(body) < length:
            raise ConnectionResetError
        value = json.loads(body)
        with self._lock:
            call = Call(time.time(), request.headers["Caller"], value["id"], None)
            self.calls.append(call)
            status, latency_seconds = self._choose_response(call.record_id)
        time.sleep(latency_seconds)
        response = json.dumps({**value, "served": call.record_id not in self.rejected_ids}).encode()
        # The lock keeps `stop` from closing the connection between the response and its entry in the log.
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                if not request.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    raise ConnectionResetError
            request.send_response(status)
            request.send_header("Content-Length", str(len(response)))
            request.end_headers()
            request.wfile.write(response)
            call.status = status
