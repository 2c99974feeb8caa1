"""The headers that a worker appends to a record to make it a dead letter."""

from typing import Literal

Reason = Literal[
    "invalid_request", "retries_exhausted", "exception", "worker_killer", "outcome_unknown", "undeliverable"
]

VERSION = "toolfleet-version"
"""`1`. The first of the appended headers: all before its last occurrence are the original's."""
REASON = "toolfleet-reason"
DETAIL = "toolfleet-detail"
SOURCE = "toolfleet-source"
"""`topic/partition/offset` of the original record. With SENT, it is the same for every duplicate of a letter."""
SENT = "toolfleet-sent"
"""The original record's timestamp, in milliseconds since 1970."""
TIME = "toolfleet-time"
"""When the letter was written, in RFC 3339."""
TENANT = "toolfleet-tenant"
ID = "toolfleet-id"
TOOL = "toolfleet-tool"
"""These three are absent when they could not be read."""
EFFECT = "toolfleet-effect"
IDEMPOTENT = "toolfleet-idempotent"
"""The tool's effect, and `true` or `false`. These two are absent when the tool was not found or not looked up."""
EXCEPTION = "toolfleet-exception"
"""If the tool raised an unexpected exception: its type and place."""
MESSAGE = "toolfleet-exception-message"
"""That exception's message, without the call's secrets. It may hold other private data."""
SECRET = "toolfleet-secret"
"""Present if the record may hold secrets. Its value tells toolfleet's listings what to hide; others should hide all."""
TRUNCATED = "toolfleet-truncated"
"""Present only if the topic refused the whole record: its size in bytes. The letter then holds its beginning."""
