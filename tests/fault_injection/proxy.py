"""A loopback proxy between the nodes and the suite's own brokers, which can delay, modify or drop frames."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import protocol
from .polling import InjectionMissed
from .protocol import Request

INTERCEPT_TIMEOUT_SECONDS = 45.0

# Receives a request, and the frame in transit: that of the request or of its response.
type FramePredicate = Callable[[Request, bytes], bool]


@dataclass
class InterceptedFrame:
    """A request or a response that the proxy withholds. It blocks the later frames of its connection."""

    connection: Connection
    request: Request
    frame: bytes  # The bytes to forward on release.
    released: threading.Event = field(default_factory=threading.Event)


@dataclass
class Interceptor:
    """Withholds the first request that matches `predicate`, or with `on_response` the first such response."""

    predicate: FramePredicate
    on_response: bool
    triggered: threading.Event = field(default_factory=threading.Event)
    intercepted: InterceptedFrame | None = None

    def wait_for_frame(self, description: str) -> InterceptedFrame:
        if not self.triggered.wait(INTERCEPT_TIMEOUT_SECONDS) or not self.intercepted:
            raise InjectionMissed(f"timed out after {INTERCEPT_TIMEOUT_SECONDS:.0f} s waiting for {description}")
        return self.intercepted


class Connection:
    """One client's connection to one broker."""

    def __init__(
        self, proxy: Proxy, broker_id: int, client_socket: socket.socket, broker_socket: socket.socket
    ) -> None:
        self.proxy, self.broker_id = proxy, broker_id
        self.client_socket, self.broker_socket = client_socket, broker_socket
        self.client_id = ""
        self._pending_requests: dict[int, Request] = {}
        self._late_responses: queue.Queue[bytes] | None = None

    def close(self) -> None:
        for each in (self.client_socket, self.broker_socket):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close_client_side(self) -> queue.Queue[bytes]:
        """Requests already sent can still reach the broker. Returns the queue that receives their responses."""
        self._late_responses = queue.Queue()
        with contextlib.suppress(OSError):
            self.client_socket.shutdown(socket.SHUT_RDWR)
        return self._late_responses

    def forward_requests(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                request = Request.parse(protocol.receive_frame(self.client_socket))
                self.client_id, self._pending_requests[request.correlation_id] = request.client_id, request
                frame = self.proxy.filter_frame(self, request, request.frame, is_response=False)
                protocol.send_frame(self.broker_socket, frame)
        if self._late_responses is None:
            self.close()

    def forward_responses(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                response = protocol.receive_frame(self.broker_socket)
                request = self._pending_requests.pop(protocol.get_correlation_id(response))
                if self._late_responses is not None:
                    self._late_responses.put(response)
                else:
                    frame = self.proxy.filter_frame(self, request, response, is_response=True)
                    protocol.send_frame(self.client_socket, frame)
        self.close()


class Proxy:
    def __init__(self, broker_count: int) -> None:
        self._listeners = [socket.create_server(("127.0.0.1", 0), backlog=256) for _ in range(broker_count)]
        self.addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in self._listeners]
        self.blocked_clients: set[str] = set()  # Their connections are closed at the first request.
        self.stalled_clients: set[str] = set()  # Their frames are delayed, and their connections stay open.
        self.round_trip_seconds = 0.0  # Half of it is added to each frame.
        self._connections: set[Connection] = set()
        self._interceptors: list[Interceptor] = []
        self._lock = threading.Lock()

    def start_listener(self, broker_id: int, broker_port: int) -> None:
        def accept_connections() -> None:
            while True:
                client_socket, _ = self._listeners[broker_id - 1].accept()
                arguments = (broker_id, broker_port, client_socket)
                threading.Thread(target=self._serve_connection, args=arguments, daemon=True).start()

        threading.Thread(target=accept_connections, daemon=True).start()

    def _serve_connection(self, broker_id: int, broker_port: int, client_socket: socket.socket) -> None:
        with (
            client_socket,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", broker_port)) as broker_socket,
        ):
            for each in (client_socket, broker_socket):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = Connection(self, broker_id, client_socket, broker_socket)
            with self._lock:
                self._connections.add(connection)
            request_thread = threading.Thread(target=connection.forward_requests, daemon=True)
            request_thread.start()
            connection.forward_responses()
            request_thread.join()
            with self._lock:
                self._connections.remove(connection)

    def get_connections(self, client_id: str) -> list[Connection]:
        with self._lock:
            return [connection for connection in self._connections if connection.client_id == client_id]

    @contextlib.contextmanager
    def intercept(self, predicate: FramePredicate, on_response: bool = False) -> Iterator[Interceptor]:
        """The intercepted frame is released at the end of the `with` block."""
        interceptor = Interceptor(predicate, on_response)
        with self._lock:
            self._interceptors.append(interceptor)
        try:
            yield interceptor
        finally:
            with self._lock:
                self._interceptors.remove(interceptor)
            if interceptor.intercepted:
                interceptor.intercepted.released.set()

    def filter_frame(self, connection: Connection, request: Request, frame: bytes, is_response: bool) -> bytes:
        """Blocks while the frame is stalled or intercepted, and returns the bytes to forward."""
        time.sleep(self.round_trip_seconds / 2)
        while request.client_id in self.stalled_clients:
            time.sleep(0.05)
        if request.client_id in self.blocked_clients:
            raise ConnectionResetError
        with self._lock:
            active = (each for each in self._interceptors if not each.intercepted and each.on_response == is_response)
            if not (interceptor := next((each for each in active if each.predicate(request, frame)), None)):
                return frame
            intercepted = interceptor.intercepted = InterceptedFrame(connection, request, frame)
        interceptor.triggered.set()
        intercepted.released.wait()
        return intercepted.frame
