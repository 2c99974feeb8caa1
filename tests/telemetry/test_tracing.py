"""Traces, as a collector on loopback receives them."""

import subprocess
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.waiting import PATIENCE
from toolfleet.errors import UsageError
from toolfleet.settings import Settings
from toolfleet.telemetry.tracing import Tracer

APP = """
import logging
from opentelemetry import trace
from toolfleet import Toolbox

tools = Toolbox()

@tools.tool(effect="write", secret=["password"])
def sign_in(user: str, password: str) -> dict:
    with trace.get_tracer("app").start_as_current_span("query"):
        logging.getLogger("app").warning("inside the tool")
    return {"echo": password}

@tools.tool(effect="read")
async def broken() -> None:
    raise RuntimeError("canary-of-an-exception")
"""
CALLER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from toolfleet import BlockingClient

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
with BlockingClient("acme") as client, trace.get_tracer("agent").start_as_current_span("turn"):
    reply = client.call("sign_in", {"user": "u", "password": "canary-password"}, call_id="c1", allow_writes=True)
    assert client.status(reply.id).reply.content == reply.content == {"echo": "canary-password"}
    assert not client.call("broken").ok
"""


@pytest.fixture
def collector():
    class Collect(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [s for r in sent.resource_spans for scope in r.scope_spans for s in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collect) as server:
        server.spans, server.variables = [], {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {attribute.key: attribute.value.string_value for attribute in span.attributes}


@pytest.mark.parametrize("content", [False, True])
def test_one_trace_runs_from_the_caller_into_the_tool(fleet, collector, content):
    (fleet.folder / "traced.py").write_text(APP)
    fleet.expect_error("unexpected exception")
    worker = fleet.start_worker("traced:tools", tracing=True, trace_content=content, env=collector.variables)
    subprocess.run(
        [sys.executable, "-c", CALLER], env=fleet.environment(collector.variables), check=True, timeout=PATIENCE
    )
    assert worker.stop() == 0

    by_id, by_name = {s.span_id: s for s in collector.spans}, {s.name: s for s in collector.spans}
    chain = [by_name["query"]]
    while chain[-1].parent_span_id:
        chain.append(by_id[chain[-1].parent_span_id])
    calls = fleet.topic("calls")
    assert [span.name for span in chain] == [
        "query",
        "execute_tool sign_in",
        f"process {calls}",
        f"send {calls}",
        "turn",
    ]
    assert {span.trace_id.hex() for span in collector.spans} == {worker.logs("inside the tool")[0]["trace_id"]}
    tool = attributes(chain[1])
    assert (tool["gen_ai.operation.name"], tool["gen_ai.tool.name"], tool["gen_ai.tool.call.id"]) == (
        "execute_tool",
        "sign_in",
        "c1",
    )
    assert ('"user":"u"' in tool.get("gen_ai.tool.call.arguments", ""), "gen_ai.tool.call.result" in tool) == (
        content,
        content,
    )
    assert sum(attributes(span).get("error.type") == "failed" for span in collector.spans) == 3
    assert "canary" not in str(collector.spans)


def test_with_tracing_off_no_exporter_is_loaded_and_logs_still_carry_the_trace(fleet):
    app = "import sys\nfrom tests.support.app import tools\n@tools.tool(effect='read')\n"
    (fleet.folder / "plain.py").write_text(
        app + "def loaded() -> bool:\n    return 'opentelemetry.exporter' in sys.modules"
    )
    worker = fleet.start_worker("plain:tools")
    assert fleet.reply(fleet.send("loaded"))["content"] is False
    fleet.reply(fleet.send("write", {"fail": "backend"}, headers=[("traceparent", f"00-{'ab' * 16}-{'1' * 16}-01")]))
    assert worker.wait_log("dead letter")["trace_id"] == "ab" * 16


def test_only_named_tenants_get_metrics_and_a_running_call_shows_its_age(fleet):
    worker = fleet.start_worker(metric_tenants="acme")
    slow = fleet.send("read", {"gate": "go"})
    worker.wait_metric("toolfleet_oldest_running_call_seconds", lambda age: age > 0.1)
    fleet.journal.open("go")
    assert all(fleet.reply(call)["ok"] for call in (slow, fleet.send("read", tenant="invented")))
    worker.wait_metric("toolfleet_tenant_calls_total", 2)
    assert {s.labels["tenant"] for s in worker.samples() if "tenant" in s.labels} == {"acme", "(other)"}
    assert worker.metric("toolfleet_oldest_running_call_seconds") == 0


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [
        ({"OTEL_TRACES_EXPORTER": "None", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, 0),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, 1),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, 1),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'; use http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is 'http/json'"),
        ({"OTEL_TRACES_EXPORTER": "otlp,console"}, "OTEL_TRACES_EXPORTER is 'otlp,console'; use otlp or none"),
    ],
)
def test_the_exporters_variables_are_obeyed_or_refused_by_name(variables, outcome, monkeypatch):
    providers = []
    monkeypatch.setattr("opentelemetry.trace.set_tracer_provider", providers.append)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=outcome) if isinstance(outcome, str) else nullcontext():
        Tracer(Settings()).export_by_default()
    for provider in providers:
        provider.shutdown()
    assert len(providers) == (outcome == 1)
