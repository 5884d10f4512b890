"""A loopback HTTP service that runs in a thread of the benchmark's process."""

import asyncio
import contextlib
import re
import socket
import threading


class EchoService:
    """Responds after `latency_seconds` with `response_body`, or else with the body of the request."""

    def __init__(self, latency_seconds: float, response_body: bytes | None = None) -> None:
        self._latency_seconds, self._response_body = latency_seconds, response_body
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._concurrent_calls = self.max_concurrent_calls = 0
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        threading.Thread(target=lambda: asyncio.run(self._serve_forever()), daemon=True).start()

    async def _serve_forever(self) -> None:
        server = await asyncio.start_server(self._serve_connection, sock=self._listener, backlog=4096, limit=1 << 22)
        await server.serve_forever()

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                request_body = await reader.readexactly(int(length[1]))
                self._concurrent_calls += 1
                self.max_concurrent_calls = max(self.max_concurrent_calls, self._concurrent_calls)
                await asyncio.sleep(self._latency_seconds)
                self._concurrent_calls -= 1
                body = self._response_body or request_body
                writer.writelines([b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(body), body])
                await writer.drain()
