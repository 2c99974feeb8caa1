"""What the tests of calls with steps share."""

from tests.support import journal
from tests.support.waiting import eventually

APP = "tests.long_calls.steps_app:tools"


def started(fleet, call):
    """The number of each step that has started, in order."""
    return [start["step"] for start in fleet.journal.starts(call.id)]


def wait_until_waiting(fleet, call, count=1):
    """Until the request has been told so often that its call waits."""

    def told():
        return sum(reply.get("waiting", False) for reply in fleet.history.replies_to(call.name)) >= count

    eventually(told, f"{call.id} to wait")


def token_of(fleet, call, count=1):
    return fleet.journal.wait("token", call.id, count)[-1]["token"]


def complete(fleet, client, call, result=None):
    """Do the call's effect, as the service outside would, and say so."""
    token = token_of(fleet, call)
    journal.append(fleet.folder, fleet.journal.starts(call.id)[-1] | {"event": "effect"})
    client.complete(token, result)
