"""What travels between callers and workers. No I/O."""

from toolfleet_contracts.audit import AuditEntry
from toolfleet_contracts.control import Cancel
from toolfleet_contracts.descriptor import ToolDescriptor
from toolfleet_contracts.reply import EffectRecord, Image, Issue, Progress, Reply, Stored
from toolfleet_contracts.request import Request
from toolfleet_contracts.status import CallStatus
from toolfleet_contracts.toolcall import ToolCall
from toolfleet_contracts.words import Effect, ErrorCode, Trust

__all__ = [
    "AuditEntry",
    "CallStatus",
    "Cancel",
    "Effect",
    "EffectRecord",
    "ErrorCode",
    "Image",
    "Issue",
    "Progress",
    "Reply",
    "Request",
    "Stored",
    "ToolCall",
    "ToolDescriptor",
    "Trust",
]
