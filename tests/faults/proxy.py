"""A loopback TCP proxy that stands for the network between workers and a server."""

import socket
import threading
from contextlib import suppress

from scripts.stack import free_port

HOST = "127.0.0.1"


class Proxy:
    """`drops(data)` may claim what a client sends: the connection then ends, and the server never sees it.

    `deafens(data)` lets it through, and ends the connection in place of the reply.
    """

    def __init__(self, target_port):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._target = HOST, target_port
        self._sockets = set()
        self._lock = threading.Lock()
        self.mend()

    def __enter__(self):
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        _shut(self._listener)
        self._listener.close()

    def cut(self):
        """End every connection, and each new one, until `mend`."""
        with self._lock:
            self._is_cut = True
            _shut(*self._sockets)

    def mend(self):
        self._is_cut = False
        self.drops = self.deafens = lambda data: False

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {client, server}
            deaf = threading.Event()

            def passes(data):
                if self.deafens(data):
                    deaf.set()
                return not self.drops(data)

            replies = threading.Thread(target=_copy, args=(server, client, lambda _: not deaf.is_set()), daemon=True)
            replies.start()
            _copy(client, server, passes)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}


def _copy(source, sink, passes):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (data := source.recv(1 << 16)) and passes(data):
            sink.sendall(data)
    _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
