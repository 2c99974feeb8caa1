"""Tells whose a reply is from its first bytes. No I/O."""

import re

from toolfleet_contracts import jsontext

_TEXT = rb'"(?:[^"\\]++|\\.)*+"'
# How workers begin a reply. The wire format promises no order of fields, so this is only a short cut.
_HEAD = re.compile(rb'\{"v":1,"id":%b,"request_id":%b,"tenant":%b' % (_TEXT, _TEXT, _TEXT))


def name_of(value: bytes) -> tuple[str, str, str]:
    """A reply's tenant, id and request_id. Raises ValueError, TypeError or KeyError if it has none."""
    head = _HEAD.match(value)
    fields = jsontext.loads(head[0] + b"}" if head else value, jsontext.ANY_DEPTH)
    return fields["tenant"], fields["id"], fields["request_id"]
