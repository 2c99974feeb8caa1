"""The benchmark's arithmetic and its check of the answers. Nothing here times anything."""

import pytest

from benchmarks.figures import BenchError, Figures, Sample, steady_state
from benchmarks.report import table
from benchmarks.trial import Trial


def test_start_up_and_the_tail_are_left_out():
    samples = [
        Sample(0, 1, 5.0, 9.0, 50_000_000),
        Sample(30, 100, 6.0, 10.0, 80_000_000),
        Sample(32, 900, 6.4, 10.2, 70_000_000),
        Sample(99, 1000, 9.0, 20.0, 60_000_000),
    ]
    assert steady_state(samples, 1000) == Figures(400, pytest.approx(500), pytest.approx(250), 80)


def test_a_drain_too_quick_to_time_gives_no_figure():
    with pytest.raises(BenchError, match="--calls"):
        steady_state([Sample(0, 800, 0, 0, 0), Sample(1, 1000, 1, 1, 0)], 1000)


def test_ratios_pair_the_rounds():
    rates = {"ours": [900, 400, 500], "peer": [100, 200, 100]}
    text = table({name: [Figures(rate, 1, 1, 1) for rate in rounds] for name, rounds in rates.items()})
    assert "500 (400 to 900)" in text
    assert "5.00 (2.00 to 9.00)" in text


@pytest.mark.parametrize("answers", [[0, 1], [0, 1, 1], [0, 1, 2, 2], [0, 1, 3]])
def test_missing_repeated_or_wrong_answers_fail_the_trial(answers):
    trial = Trial("", "", "", "noop", calls=3)
    trial.expect_each_call_once("a reply", [2, 0, 1])
    with pytest.raises(SystemExit, match="a reply for each of 3 calls"):
        trial.expect_each_call_once("a reply", answers)
