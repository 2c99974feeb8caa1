"""Reads replies: whose they are, their updates, and why one holds no result. No I/O."""

import re

from toolfleet_contracts import CallStatus, Progress, Reply, jsontext

_TEXT = rb'"(?:[^"\\]++|\\.)*+"'
# How workers begin a reply. The wire format promises no order of fields, so this is only a short cut.
_HEAD = re.compile(rb'\{"v":1,"id":%b,"request_id":%b,"tenant":%b' % (_TEXT, _TEXT, _TEXT))


class Update(Progress):
    """What a running handler has reported. Its text is untrusted."""

    id: str
    """The id of the call."""


def name_of(value: bytes) -> tuple[str, str, str]:
    """A reply's tenant, id and request_id. Raises ValueError, TypeError or KeyError if it has none."""
    head = _HEAD.match(value)
    fields = jsontext.loads(head[0] + b"}" if head else value, jsontext.ANY_DEPTH)
    return fields["tenant"], fields["id"], fields["request_id"]


def of_user(reply: Reply, user_id: str | None) -> Reply:
    reply.user_id = user_id
    return reply


def why_no_status(reply: Reply) -> str:
    if reply.error == "unknown_tool":
        return "the worker that was asked is too old to tell a call's status; upgrade the workers"
    return f"the fleet could not tell the call's status: {reply.error}: {reply.detail}"


def why_no_result(status: CallStatus) -> str:
    if status.state == "not_found":
        return "not_found: it is still queued, or is another user's, or was not kept, or has been forgotten"
    return f"it is {status.state}"
