"""From the workers' counts to the figures of the last hour."""

import pytest
from prometheus_client import CollectorRegistry

from toolfleet.admin.activity import MINUTES, Series
from toolfleet.console import charts
from toolfleet.ledger.activity import Ended
from toolfleet.telemetry.activity import Activity


def test_taking_the_counts_leaves_the_metric_whole():
    activity = Activity("calls", "Replies.", registry := CollectorRegistry())
    for tenant in ("a", "b"):
        activity.count_call(tenant, "pay", "ok", 5)
    activity("pay", "ok").inc()
    assert sum(activity.take().values()) == 2
    activity.count_call("a", "pay", "ok", None)
    assert registry.get_sample_value("calls_total", {"tool": "pay", "outcome": "ok"}) == 4
    assert [sum(activity.take().values()) for _ in range(2)] == [1, 0]
    assert registry.get_sample_value("calls_total", {"tool": "pay", "outcome": "ok"}) == 4


def test_a_percentile_is_the_upper_end_of_its_bucket():
    activity, series = Activity("calls", "Replies.", CollectorRegistry()), Series(0)
    for milliseconds in [4] * 94 + [120] * 5 + [10**9] + [None] * 500:
        activity.count_call("a", "pay", "ok", milliseconds)
    for (_, tool, outcome, bucket), calls in activity.take().items():
        series.add(0, Ended(tool, outcome, bucket, calls))
    assert [series.total.milliseconds(share) for share in (0.5, 0.95, 1)] == [5, 150, 7_000_000]
    assert series.minutes[1].milliseconds(0.95) is None


@pytest.mark.parametrize(
    ("last_minutes", "failing_for"),
    [
        ([(9, 0), (5, 5), (0, 0), (0, 4)], 3),
        ([(0, 5), (1, 0)], 2),
        ([(0, 5), (9, 1)], None),
        ([(0, 2)], None),
        ([(0, 50), *[(0, 0)] * 5], None),
    ],
)
def test_since_when_a_tool_is_failing(last_minutes, failing_for):
    series = Series(0)
    for minute, (ok, failed) in enumerate(last_minutes, MINUTES - len(last_minutes)):
        series.add(minute, Ended("pay", "ok", 0, ok))
        series.add(minute, Ended("pay", "timeout", 0, failed))
    assert series.failing_since == (failing_for and series.time_of(MINUTES - failing_for))


def test_a_rare_failure_is_a_low_bar_and_an_outage_a_full_one():
    series = Series(0)
    series.add(0, Ended("pay", "ok", 0, 1000))
    series.add(0, Ended("pay", "failed", 0, 1))
    assert charts.of(series)[1].bars == [(0, 1.5, "1 failed at 00:00")]
    series.add(59, Ended("pay", "failed", 0, 500))
    assert charts.of(series)[1].bars[1] == (59, charts.HEIGHT, "500 failed at 00:59")
