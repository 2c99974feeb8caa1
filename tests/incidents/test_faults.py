"""What an operator is told of one call that went wrong, or takes long."""

import re

import pytest

from tests.admin.letters import connect
from tests.support.waiting import eventually
from toolfleet.admin import Calls
from toolfleet.tools.results.fault import fault_of

PIN = "correct-horse-staple"
ORIGIN = r"LookupError at incidents/app\.py:\d+ in _look_up"


@pytest.mark.parametrize("tool", ["buggy", "buggy_apart", "buggy_check"])
def test_an_exception_is_named_to_operators_and_never_to_the_caller(served, tenant, tool):
    call = served.send(tool, {"pin": PIN}, tenant=tenant)
    reply, (entry,) = served.reply(call), served.audit(call)
    assert re.fullmatch(ORIGIN, entry["exception"]) and b"Lovelace" not in entry.value
    assert not re.search(b"LookupError|app.py|Lovelace", reply.value)
    if tool != "buggy_check":  # which has no letter
        letter = served.dead_letter(call)
        assert letter.header("toolfleet-exception") == entry["exception"]
        assert letter.header("toolfleet-exception-message") == "no account of Ada Lovelace has the pin [redacted]"


def test_the_place_is_in_the_app_and_any_exception_can_be_named():
    class Mute(Exception):
        def __str__(self):
            raise ValueError

    with pytest.raises(re.error) as raised:
        re.compile("(")
    assert re.search(r"at incidents/test_faults\.py:\d+ in test_the_place", fault_of(raised.value).origin)
    assert fault_of(ExceptionGroup("tasks", [Mute()])) == ("Mute", "")
    assert fault_of(KeyError("\udcff" * 9000)).message.endswith("…")


async def test_a_renewal_does_not_move_since(fleet):
    fleet.start_worker(lease_seconds=3)
    call = fleet.send("write", {"gate": "go"})
    fleet.journal.wait("start", call.id)
    async with connect(fleet) as connections:
        first = await Calls(connections).show("acme", call.id)
        key = next(fleet.redis.scan_iter(f"{fleet.namespace}:*:call:*", count=10_000))
        eventually(lambda: str(first.entry.lease_ends).encode() not in fleet.redis.get(key), "a renewal")
        later = await Calls(connections).show("acme", call.id)
    assert later.entry.lease_ends > first.entry.lease_ends and later.summary()["since"] == first.summary()["since"]
    fleet.journal.open("go")
