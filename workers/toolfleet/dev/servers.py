"""Starts the two servers of the embedded pair. Importing this needs the `dev` extra."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import lupa  # noqa: F401  # Without it fakeredis starts, and fails at the first script.
from confluent_kafka import Producer
from fakeredis import TcpFakeServer
from fakeredis._clients._tcp_server import TCPFakeRequestHandler

_WRITE_SECONDS = 30


def broker() -> Producer:
    """librdkafka's broker lives as long as the client that it was started in."""
    return Producer({"test.mock.num.brokers": 1, "log_level": 3})  # Level 3 logs errors only.


@contextmanager
def ledger() -> Iterator[str]:
    """Serves fakeredis and yields its URL."""
    with _Server(("127.0.0.1", 0)) as server:
        server.RequestHandlerClass = _Handler
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), name="embedded-ledger", daemon=True).start()
        try:
            yield f"redis://127.0.0.1:{server.server_address[1]}/0"
        finally:
            server.shutdown()


class _Server(TcpFakeServer):
    request_queue_size = socket.SOMAXCONN  # The default of 5 stalls a burst of new connections for a second.


class _Handler(TCPFakeRequestHandler):
    disable_nagle_algorithm = True  # Replies are written one by one, so each pipeline would wait 40 ms for an ACK.

    def handle(self) -> None:
        # fakeredis makes its socket non-blocking, then drops the connection when a reply overfills the send buffer.
        # A second handle with a timeout waits for the buffer to drain instead.
        with self.connection.dup() as patient, patient.makefile("wb") as self.writer.writer:
            patient.settimeout(_WRITE_SECONDS)
            super().handle()
