from toolfleet.broker.batch import Batch
from toolfleet.broker.internals import records
from toolfleet.broker.rejection import Rejection


def batch_of(*sizes):
    batch = Batch(100_000)
    return batch, [batch.add(None, bytes(size), (), None) for size in sizes]


async def test_only_small_records_share_an_ack():
    _, (small, large, other_large, other_small) = batch_of(10, 5000, 5000, 10)
    assert small is other_small
    assert len({small, large, other_large}) == 3


async def test_a_full_or_sealed_batch_takes_no_more():
    batch, acks = batch_of(200_000, 1)
    assert [ack is None for ack in acks] == [False, True]
    batch, _ = batch_of(1)
    batch.seal()
    assert batch.add(None, b"", (), None) is None


async def test_a_shared_ack_waits_for_the_last_part_that_has_one_of_its_records():
    batch, (shared, own, *_) = batch_of(10, 5000, 10, 5000)
    first, second = batch.halves()
    for part in first.halves():
        part.settle(None)
    assert (own.done(), shared.done()) == (True, False)
    second.halves()[0].settle(None)
    assert shared.result() is None


async def test_a_shared_ack_tells_of_a_rejection_in_any_part():
    batch, (shared, _) = batch_of(10, 10)
    first, second = batch.halves()
    first.settle(Rejection("no"))
    second.settle(None)
    assert shared.result() == Rejection("no")


async def test_halves_hold_the_same_records():
    sent = [(b"k", None, [("h", b"v"), ("h", None)], 5000), (None, b"", [], 1000), (b"", b"v", [], 9000)]
    batch = Batch(100_000)
    for record in sent:
        batch.add(*record)
    found = [record for half in batch.halves() for record in records.decode(half.seal())]
    assert [(record.key, record.value, record.headers, record.timestamp) for record in found] == sent
