"""A loopback TCP proxy that stands for the network between workers and a server."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from scripts.stack.server import HOST, free_port

Rule = Callable[[bytes], bool]


class Proxy:
    """`drops(data)` may claim what a client sends: the connection then ends, and the server never sees it.

    `deafens(data)` lets it through, and ends the connection in place of the reply.
    """

    drops: Rule
    deafens: Rule

    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._target = HOST, target_port
        self._sockets: set[socket.socket] = set()
        self._flowing = threading.Event()
        self._lock = threading.Lock()
        self.mend()

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        _shut(self._listener)
        self._listener.close()

    def cut(self) -> None:
        """End every connection, and each new one, until `mend`."""
        with self._lock:
            self._is_cut = True
            _shut(*self._sockets)
        self._flowing.set()

    def hold(self) -> None:
        """Pass nothing either way, and end no connection. After `mend`, what was held arrives late."""
        self._flowing.clear()

    def mend(self) -> None:
        self._is_cut = False
        self._flowing.set()
        self.drops = self.deafens = lambda data: False

    def _rewriter(self) -> Callable[[bytes], bytes]:
        """For one connection: what to pass on in place of what the client sent."""
        return bytes

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {client, server}
            deaf = threading.Event()

            def passes(data: bytes) -> bool:
                self._flowing.wait()
                if self.deafens(data):
                    deaf.set()
                return not self.drops(data)

            def returns(_: bytes) -> bool:
                self._flowing.wait()
                return not deaf.is_set()

            replies = threading.Thread(target=_copy, args=(server, client, returns), daemon=True)
            replies.start()
            _copy(client, server, passes, self._rewriter())
            replies.join()
            with self._lock:
                self._sockets -= {client, server}


def _copy(source: socket.socket, sink: socket.socket, passes: Rule, rewrite: Callable[[bytes], bytes] = bytes) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (data := source.recv(1 << 16)) and passes(data):
            sink.sendall(rewrite(data))
    _shut(source, sink)


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
