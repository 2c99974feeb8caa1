"""The benchmark's arithmetic and its check of the answers. Nothing here times anything."""

from collections import Counter

import pytest

from benchmarks.answers import distinct_share, number
from benchmarks.contenders import SMALL_BATCHES, TOOLFLEET
from benchmarks.drain import window_for
from benchmarks.figures import BenchError, Sample, TooQuick, Window, between, percentile, ratios
from benchmarks.sizing import Sizing
from benchmarks.trial import partition_of
from benchmarks.workloads import SECONDS


def samples(*points):
    return [Sample(seconds, answered, 0, 0, 0) for seconds, answered in points]


def test_rate_and_costs_are_per_distinct_answer():
    first, last = Sample(30, 100, 6.0, 10.0, 1.0), Sample(32, 900, 6.4, 10.2, 1.1)
    assert between(first, last) == pytest.approx({"rate": 400, "worker_us": 500, "kafka_us": 250, "redis_us": 125})
    assert between(first, last, distinct_share=0.5)["rate"] == 200


def test_a_window_leaves_out_the_lead_in_and_the_tail():
    drain = samples((10, 1), (11, 100), (12, 500), (13, 900), (99, 1000))
    assert Window(lead_in=1).ends(drain, 1000) == (drain[1], drain[3])
    assert Window(lead_in=1, seconds=1).ends(drain, 1000) == (drain[1], drain[2])
    assert Window(lead_in=1, warm_calls=101).ends(drain, 1000) == (drain[2], drain[3])
    assert Window(lead_in=1).ends(drain[:3], 1000) is None


def test_the_mix_does_not_count_the_rush_before_slow_calls_fill_the_slots():
    drain = samples((0, 1), (1, 50_000), (5, 51_000), (8, 54_000), (10, 56_000))
    assert between(*window_for(TOOLFLEET, "mix").ends(drain, 1_000_000))["rate"] == 1000


def test_the_mix_times_a_batch_worker_from_burst_to_burst():
    drain = samples((0, 400), (0.1, 1000), (5.2, 1400), (5.3, 2000))
    assert between(*window_for(SMALL_BATCHES, "mix").ends(drain, 10_000))["rate"] == pytest.approx(1000 / 5.2)


@pytest.mark.parametrize("window", [Window(), Window(lead_in=5)])
def test_a_drain_too_quick_to_time_gives_no_figure(window):
    with pytest.raises(TooQuick):
        window.ends(samples((0, 800), (0.1, 1000)), 1000)


def test_one_call_in_a_hundred_is_slow_in_every_partition():
    assert Counter(partition_of(n) for n in range(4000) if SECONDS["mix"](n)) == dict.fromkeys(range(4), 10)
    assert Counter(map(partition_of, range(4000))) == dict.fromkeys(range(4), 1000)


def test_percentiles_are_values_that_were_seen():
    assert [percentile(range(200, 0, -1), percent) for percent in (50, 99)] == [100, 198]
    assert percentile([7], 99) == 7


def test_ratios_pair_the_rounds():
    rates = {"ours": [900, 400, 500], "peer": [100, 200, 100], "once": [1800]}
    results = {name: [{"rate": rate} for rate in rounds] for name, rounds in rates.items()}
    assert ratios(results, "ours", "peer", "rate") == [9, 2, 5]
    assert ratios(results, "once", "ours", "rate") == [2, 4.5, 3.6]


@pytest.mark.parametrize("wrong", [{"content": 4}, {"ok": False, "error": "timeout"}, {"content": None}])
def test_a_wrong_answer_fails_the_trial(wrong):
    right = {"id": "call-3", "ok": True, "content": 3}
    assert number(right) == 3
    with pytest.raises(BenchError, match="wrong answer"):
        number(right | wrong)


def test_rare_repeats_are_discounted_and_common_ones_fail_the_trial():
    assert distinct_share(995, 1000) == 0.995
    with pytest.raises(BenchError, match="only 900 calls"):
        distinct_share(900, 1000)


def test_sizing_takes_whichever_need_is_greater():
    sizing = Sizing({"worker_us": 100, "redis_us": 20, "redis_bytes": 500})
    assert [sizing.workers(seconds) for seconds in (0, 1)] == [15, 143]
    assert sizing.partitions(0) == 30
    assert sizing.redis_bytes(3600) == 180e9
    assert [sizing.shards(seconds) for seconds in (60, 3600)] == [3, 8]
