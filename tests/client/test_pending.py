"""When a reply that says `waiting` ends a caller's wait. No servers."""

import asyncio

import pytest

from toolfleet.client import pending as module
from toolfleet.client.pending import Pending
from toolfleet_contracts import Reply

NAMES = {"id": "a", "request_id": "r", "tenant": "acme"}
RUNNING = Reply(**NAMES, final=False, ok=False, error="in_progress")
WAITING = RUNNING.model_copy(update={"waiting": True})
DONE = Reply(**NAMES, final=True, ok=True)


@pytest.mark.parametrize(
    ("return_waiting", "replies", "returned"),
    [
        (False, [WAITING], None),
        (True, [RUNNING], None),
        (True, [WAITING], WAITING),
        (True, [WAITING, RUNNING], WAITING),
        (True, [WAITING, WAITING, DONE], DONE),
    ],
)
async def test_only_a_caller_that_asks_gets_it_and_only_after_a_quiet_time(
    monkeypatch, return_waiting, replies, returned
):
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)
    pending = Pending(("acme", "a", "r"), asyncio.get_running_loop().create_future(), return_waiting=return_waiting)
    for reply in replies:
        assert not pending.reply.done()
        pending.receive(reply)
    assert pending.answer is returned, "if its timeout ended now"
    await asyncio.wait([pending.reply], timeout=0.01)
    assert pending.reply.done() == (returned is not None) and pending.answer is returned
