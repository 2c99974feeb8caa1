import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from toolfleet.broker import Partition, Record
from toolfleet.broker.group import Commit
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.offsets import Offsets

PARTITION = Partition("calls", 0)


def records(offsets, value=b"{}"):
    return [Record(*PARTITION, offset, 0, None, value, ()) for offset in offsets]


class Owners(RuleBasedStateMachine):
    """One partition, read by a row of owners who each start from the last commit."""

    def __init__(self):
        super().__init__()
        self.log, self.end, self.finished, self.committed = [], 0, set(), None
        self.skippable = set()
        self.crash()

    @rule(kinds=st.lists(st.sampled_from(["record", "record", "marker"]), min_size=1, max_size=12))
    def produce(self, kinds):
        self.log += [self.end + step for step, kind in enumerate(kinds) if kind == "record"]
        self.end += len(kinds)

    @rule(count=st.integers(1, 3))
    def retention_deletes(self, count):
        del self.log[:count]

    @rule(span=st.integers(1, 20), taken=st.integers(0, 20))
    def fetch_and_take_on(self, span, taken):
        source = self.source
        position = min(source.position + span, self.end)
        fetched = records(offset for offset in self.log if source.position <= offset < position)
        assert not source.was_truncated(fetched, position)
        source.add(fetched, position, self.end)
        for _ in range(min(taken, len(source.buffer))):
            offset = source.take()[0].offset
            if source.offsets.begin(offset):
                assert offset not in self.skippable
                self.open.append(offset)
            else:
                assert offset in self.finished

    @precondition(lambda self: self.open)
    @rule(picks=st.lists(st.integers(0, 20), min_size=1, max_size=5))
    def finish(self, picks):
        for pick in picks[: len(self.open)]:
            offset = self.open.pop(pick % len(self.open))
            self.source.offsets.finish(offset)
            self.finished_here.add(offset)
            self.finished.add(offset)

    @rule(then_crash=st.booleans())
    def commit(self, then_crash):
        commit = self.source.commit()
        assert commit.offset >= (self.committed.offset if self.committed else 0)
        assert all(offset >= commit.offset for offset in self.log if offset not in self.finished)
        self.committed = commit
        self.skippable |= self.finished_here
        if then_crash:
            self.crash()

    @rule()
    def crash(self):
        self.source, self.open, self.finished_here = PartitionBuffer(PARTITION, self.committed), [], set()

    @invariant()
    def the_next_owner_would_run_exactly_what_is_not_known_finished(self):
        heir = Offsets(self.committed)
        start = heir.next
        assert [o for o in self.log if o >= start and heir.begin(o)] == [o for o in self.log if o not in self.skippable]

    def teardown(self):
        self.fetch_and_take_on(self.end, self.end)
        for offset in self.open:
            self.source.offsets.finish(offset)
        assert self.source.commit().offset == self.end


TestOwners = Owners.TestCase
TestOwners.settings = settings(max_examples=100, stateful_step_count=30)


@settings(max_examples=10)
@given(st.randoms(use_true_random=True), st.integers(0, 2**62))
def test_metadata_that_would_not_fit_loses_no_record(random, base):
    log, finished, commit, longest = range(base, base + 12_000), set(), Commit(base, ""), 0
    for _ in range(4):
        offsets = Offsets(commit)
        begun = [offset for offset in range(commit.offset, log.stop) if offsets.begin(offset)]
        assert set(log) - finished <= set(begun)
        for offset in random.sample(begun, len(begun) // 2):
            offsets.finish(offset)
            finished.add(offset)
        commit = offsets.commit()
        longest = max(longest, len(commit.metadata))
    assert 3900 < longest <= 4096


def test_the_stored_form():
    offsets = Offsets(Commit(10, ""))
    for offset in range(10, 18):
        offsets.begin(offset)
    for offset in (10, 13, 14, 16, 17):
        offsets.finish(offset)
    assert offsets.commit() == Commit(11, "1:11:2,2,1,2")
    assert Offsets(offsets.commit()).commit() == offsets.commit()


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    "metadata",
    ["", "reset", "2:5:1,3", "1:4:1,3", "1:5:1,3,1", "1:5:1,-3", "1:5:99999999999,3", "1:5:" + "111," * 40 + "x"],
    ids=lambda metadata: metadata[:20],
)
def test_metadata_that_is_not_ours_skips_nothing(metadata):
    offsets = Offsets(Commit(5, metadata))
    assert all(offsets.begin(offset) for offset in range(5, 15))


def test_a_partition_that_starts_again_lower_is_noticed():
    source = PartitionBuffer(PARTITION, Commit(5, "1:5:1,4"))
    assert not source.was_truncated(records([5]), 6)
    assert source.was_truncated(records([0]), 1)
    assert source.was_truncated([], 0)


def test_a_truncation_ahead_of_us_voids_what_was_inherited_and_keeps_what_is_open():
    source = PartitionBuffer(PARTITION, Commit(5, "1:5:1,4"))
    source.add(records([5, 6]), 7, 10)
    assert [source.offsets.begin(source.take()[0].offset) for _ in range(2)] == [True, False]
    source.add(records([7]), 8, 8)  # 7 to 9 were said to be finished, but now name other records
    assert source.offsets.begin(source.take()[0].offset)
    assert source.commit() == Commit(5, "1:5:1,1")


@pytest.mark.parametrize(("count", "value"), [(3001, b""), (2, bytes(600_000))], ids=["records", "bytes"])
def test_the_buffer_is_bounded_and_holds_the_commit_back(count, value):
    source = PartitionBuffer(PARTITION, None)
    source.add(records(range(7, 7 + count), value), 7 + count, 7 + count)
    assert source.full
    assert source.commit().offset == 7
    source.take()
    assert not source.full
