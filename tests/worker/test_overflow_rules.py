import subprocess
import sys
from itertools import pairwise

import pytest

from toolfleet.broker import Partition, Record
from toolfleet.worker.intake.admission import Admission
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.overflow_rules import OverflowRules

LOUD, QUIET = ("loud", "tool", "normal"), ("quiet", "tool", "normal")
LOOK = 0.2


@pytest.fixture
def rules():
    admission = Admission(100, 1200, 1_000_000)
    for _ in range(700):
        admission.add(LOUD, 1)
    return OverflowRules(admission, 100, "overflow")


def waiting_at(source, offset):
    source.buffer.clear()
    source.buffer.append(Record(*source.partition, offset, 0, None, b"", ()))
    return source


@pytest.mark.parametrize(
    ("busy", "backlog", "moves"), [(0.1, 400, False), (0.1, 600, True), (0.9, 9000, False), (0.9, 11_000, True)]
)
def test_a_flood_moves_when_its_backlog_outlasts_a_patience_that_is_longer_without_cpu(rules, busy, backlog, moves):
    source = waiting_at(PartitionBuffer(Partition("calls", 0), None), 0)
    for look in range(20):  # at 1,000 records a second
        rules.review([(source, backlog, 200)], look * LOOK, LOOK, busy, spare_slots=False)

    assert rules.should_move(source, LOUD, 0, admitted=False) is moves
    assert not rules.should_move(source, QUIET, 1, admitted=False)


@pytest.mark.parametrize(("elsewhere", "passes"), [(0, False), (100, True)])
def test_a_busy_worker_makes_a_pass_only_if_its_time_goes_to_other_partitions(rules, elsewhere, passes):
    blocked = waiting_at(PartitionBuffer(Partition("overflow", 0), None), 0)
    other = PartitionBuffer(Partition("calls", 0), None)
    for look in range(20):
        rules.review([(blocked, 5000, 10), (other, 0, elsewhere)], look * LOOK, LOOK, 0.9, spare_slots=True)

    assert rules.should_move(blocked, LOUD, 0, admitted=False) is passes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how long a thread has waited")
def test_time_spent_waiting_for_a_cpu_counts_as_busy():
    program = """
import os, time
from toolfleet.worker.intake.busy import busy_seconds

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
busy, cpu, rival = busy_seconds(), time.thread_time(), os.fork()
while time.thread_time() < cpu * bool(rival) + 0.2:
    pass
if rival:
    print((busy_seconds() - busy) / 0.2)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) > 1.5


def rests(rules, served, commits_from=0):
    """The seconds between passes over an overflow partition of 1,000 records, of which so many can run each time."""
    source, head, now, began = PartitionBuffer(Partition("overflow", 0), None), 0, 0, []
    while len(began) < 9:
        now += LOOK
        if now >= commits_from:
            source.committed = waiting_at(source, head).commit()
        rules.review([(waiting_at(source, head), head + 1000, 0)], now, LOOK, 0.1, spare_slots=True)
        if rules.should_move(source, LOUD, head, admitted=False):
            began.append(now)
            for n in range(1, 1000):
                rules.should_move(source, LOUD if n % 2 else ("other", "tool", "normal"), head + n, admitted=False)
                rules.should_move(source, QUIET, head + n, admitted=n <= served)
            head += 1000
    return [after - before for before, after in pairwise(began)]


def test_passes_that_find_nothing_to_run_grow_rarer_up_to_a_bound(rules):
    assert rests(rules, served=0) == pytest.approx([1.4 + 0.5 * 2**n for n in (1, 2, 3, 4, 5, 6, 6, 6)], abs=0.3)


def test_passes_that_find_calls_to_run_keep_their_pace(rules):
    assert rests(rules, served=100) == pytest.approx([1.9] * 8, abs=0.3)


def test_no_pass_follows_one_that_is_not_committed(rules):
    assert rests(rules, served=100, commits_from=30) == pytest.approx([30] + [1.9] * 7, abs=0.5)
