"""A collector for the workers' spans, on loopback."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass(frozen=True)
class Collector:
    url: str
    exports: list[bytes]
    """Parsed only when asked, to leave the CPU to the worker."""

    def traces(self) -> int:
        return len(
            {
                span.trace_id
                for export in list(self.exports)
                for resource in ExportTraceServiceRequest.FromString(export).resource_spans
                for scope in resource.scope_spans
                for span in scope.spans
            }
        )


@contextlib.contextmanager
def collecting() -> Iterator[Collector]:
    exports: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            exports.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        try:
            yield Collector(f"http://127.0.0.1:{server.server_port}/v1/traces", exports)
        finally:
            server.shutdown()
