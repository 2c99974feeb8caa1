"""The production workload cannot pass with one of its parts off."""

import tomllib
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks import spans
from benchmarks.contenders.production import decide, not_negative, work
from benchmarks.figures import BenchError
from benchmarks.production import check_sampling
from scripts.environment import ROOT


async def test_the_tool_fails_unless_both_hooks_saw_the_call():
    for checked, judged in ((1, 2), (3, 3)):
        not_negative(checked)
        await decide(SimpleNamespace(tenant="acme", arguments={"n": judged}))
    for n in (1, 2):
        with pytest.raises(RuntimeError, match="not called"):
            await work(n)
    assert await work(3) == 3


def test_every_tenant_has_a_rate_and_a_concurrency():
    policy = tomllib.loads((ROOT / "benchmarks/contenders/production.toml").read_text())
    assert policy["tenants"]["*"].keys() == {"rate", "concurrency"}


@pytest.mark.parametrize("traces", [0, 10, 12_000])
def test_too_few_traces_or_too_many_fail_the_trial(traces):
    check_sampling(110, 12_000)
    with pytest.raises(BenchError, match="not about 1%"):
        check_sampling(traces, 12_000)


def test_the_collector_counts_traces_and_not_spans(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with spans.collecting() as collector:
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector.url)))
        tracer = provider.get_tracer("test")
        for _ in range(3):
            with tracer.start_as_current_span("call"):
                tracer.start_span("tool").end()
        provider.shutdown()
        assert collector.traces() == 3
