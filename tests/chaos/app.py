"""The chaos run's app: the scripted tools of the fleet tests, with checks, limits, a policy function and tracing."""

import importlib

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

import toolfleet
from tests.chaos.stalls import note_stalls
from tests.support import journal
from tests.support.app import add_scripted, tools
from toolfleet.policy import Verdict


def plain_check(ctx, script):
    return script.value != "fails the check"


async def async_check(ctx, script):
    return plain_check(ctx, script)


async def decide(call):
    return Verdict("block", "the function says no") if call.arguments.get("value") == "fails the policy" else None


class NoteSpans(SpanProcessor):
    def on_end(self, span):
        journal.note("span", name=span.name)


add_scripted(tools, "write", "guarded", check=plain_check)
add_scripted(tools, "read", "read", check=async_check)
add_scripted(tools, "upsert", "idempotent", check=async_check)
add_scripted(tools, "write_large", "guarded")
add_scripted(tools, "flooding", "guarded", concurrency=60)
add_scripted(tools, "per_account", "guarded", exclusive="value", rate=200, check=plain_check)
note_stalls(tools)
if hasattr(toolfleet, "AuthRequired"):  # which the last release has not
    tools.include(importlib.import_module("tests.chaos.newer_tools").tools)

trace.set_tracer_provider(provider := TracerProvider(ParentBasedTraceIdRatio(0.05)))
provider.add_span_processor(NoteSpans())
