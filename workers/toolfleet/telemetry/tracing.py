"""One trace from the caller, across Kafka, into the tool. OpenTelemetry is imported only when tracing is on."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from toolfleet.errors import UsageError
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_Headers = Sequence[tuple[str, bytes | None]]


class Tracer:
    """Spans hold names and error codes. No exception is recorded on them, since its text may hold anything."""

    def __init__(self, settings: Settings) -> None:
        try:
            from opentelemetry import context, trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
        except ModuleNotFoundError:
            raise UsageError("tracing needs OpenTelemetry, which is missing: pip install 'toolfleet[otel]'") from None
        self.with_content = settings.trace_content
        self._trace = trace
        self._context = context
        self._no_parent = context.Context()
        self._tracer = trace.get_tracer("toolfleet")
        self._propagator = TraceContextTextMapPropagator()

    def export_by_default(self) -> None:
        """Unless the app has set up a provider of its own, send spans by OTLP as the OTEL_* variables say."""
        if _has_provider() or not _wants_otlp():
            return
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
        except ModuleNotFoundError:
            raise UsageError("tracing needs an exporter, which is missing: pip install 'toolfleet[otel]'") from None
        resource = Resource.create({SERVICE_NAME: "toolfleet"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource)  # it flushes when the process exits
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._trace.set_tracer_provider(provider)

    def send(self, topic: str, tenant: str, id: str) -> tuple["Span", _Headers]:
        """A span for the caller to end when the reply comes, and the headers that carry it."""
        attributes = _messaging("send", topic, tenant, id)
        span = self._tracer.start_span(f"send {topic}", kind=self._trace.SpanKind.PRODUCER, attributes=attributes)
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier, self._trace.set_span_in_context(span))
        return span, [(name, value.encode()) for name, value in carrier.items()]

    def process(self, topic: str, headers: _Headers, tenant: str, id: str) -> "Span":
        """A span for the worker to end. It stays current in the caller's context, which must be this call's alone."""
        parent = self._no_parent
        if headers:
            carrier = {name: v.decode(errors="replace") for name, v in headers if v and name.startswith("trace")}
            parent = self._propagator.extract(carrier, parent)
        span = self._tracer.start_span(f"process {topic}", parent, self._trace.SpanKind.CONSUMER)
        if span.is_recording():  # most are not sampled, and should cost next to nothing
            span.set_attributes(_messaging("process", topic, tenant, id))
        self._context.attach(self._trace.set_span_in_context(span, parent))
        return span

    def execute(self, tool: str, call_id: str, attempt: int) -> AbstractContextManager["Span"]:
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_id,
            "toolfleet.attempt": attempt,
        }
        return self._tracer.start_as_current_span(
            f"execute_tool {tool}", attributes=attributes, record_exception=False, set_status_on_exception=False
        )

    def is_sampled(self) -> bool:
        return self._trace.get_current_span().is_recording()

    def note(self, span: "Span", error: str | None) -> None:
        if error is not None:
            span.set_attribute("toolfleet.outcome", error)
            if error != "pending_approval":
                span.set_attribute("error.type", error)
                span.set_status(self._trace.StatusCode.ERROR)


def for_caller(settings: Settings) -> Tracer | None:
    """A program that has set up a tracer provider is tracing, and its calls belong in its traces."""
    return Tracer(settings) if settings.tracing or _has_provider() else None


def _wants_otlp() -> bool:
    """OpenTelemetry's SDK leaves these variables to its launcher. A value that we cannot obey is refused."""

    def read(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    if read("OTEL_SDK_DISABLED") == "true":
        return False
    exporters = {name.strip() for name in read("OTEL_TRACES_EXPORTER").split(",")} - {""}
    if exporters == {"none"}:
        return False
    own = "or set a tracer provider of your own in the app"
    if exporters - {"otlp", "otlp_proto_http"}:
        raise UsageError(f"OTEL_TRACES_EXPORTER is {read('OTEL_TRACES_EXPORTER')!r}; use otlp or none, {own}")
    name = next(filter(read, ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")), None)
    if name and read(name) != "http/protobuf":
        raise UsageError(f"{name} is {read(name)!r}; use http/protobuf, usually on port 4318, {own}")
    return True


def _has_provider() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _messaging(operation: str, topic: str, tenant: str, id: str) -> dict[str, Any]:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
        "toolfleet.tenant": tenant,
        "toolfleet.id": id,
    }
