"""Stands in for a parcel carrier's API. `python -m examples.carrier` serves it on port 8490."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx2


class Carrier(ThreadingHTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.counts: Counter[str] = Counter()


class _Handler(BaseHTTPRequestHandler):
    server: Carrier

    def do_GET(self) -> None:
        """Tracks a parcel, but throttles every other request."""
        counts = self.server.counts
        if counts["throttled"] == counts["tracked"]:
            counts["throttled"] += 1
            return self._answer(429, {"error": "slow down"}, {"Retry-After": "1"})
        counts["tracked"] += 1
        return self._answer(200, {"parcel": "delivered yesterday"})

    def do_POST(self) -> None:
        """Takes a booking at once, and posts to its webhook a little later."""
        booking = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer token-of-ana":
            return self._answer(401, {"error": "sign in"})
        self.server.counts["booked"] += 1
        news = {"json": {"result": {"pickup": "tomorrow, 9 to 12"}}, "trust_env": False, "timeout": 60}
        threading.Timer(0.5, httpx2.post, [booking["webhook"]], news).start()
        return self._answer(202, {})

    def _answer(self, status: int, body: Any, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    Carrier(8490).serve_forever()
