"""The request: one send of a call."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from toolfleet_contracts.words import PRIORITIES, Name, Priority

_RFC_3339 = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$"


def _rfc_3339(value: object) -> object:
    # Left to itself, pydantic would read the number 2026 as a moment in 1970.
    if isinstance(value, datetime) or (isinstance(value, str) and re.match(_RFC_3339, value)):
        return value
    raise PydanticCustomError("deadline", "must be an RFC 3339 time with an offset, such as 2030-01-31T12:00:00Z")


def _known_version(value: object) -> int:
    if value != 1 or value is True:
        raise PydanticCustomError("version", "is not a known version: only 1 is")
    return 1


def _object_or_text(value: object) -> object:
    if not isinstance(value, dict | str):
        raise PydanticCustomError("arguments", "must be an object, or the model's raw text")
    return value


def _number_is_normal(value: object) -> object:
    # Release 3087a57 knew no such field, and its test vectors show callers that they may send a number in it.
    return "normal" if type(value) in (int, float) else value


def _allow_null(schema: dict[str, Any]) -> None:
    for name in ("v", "arguments", "allow_writes", "keep", "progress"):
        kind = schema["properties"][name]["type"]
        schema["properties"][name]["type"] = [*([kind] if isinstance(kind, str) else kind), "null"]


Version = Annotated[
    int, BeforeValidator(_known_version), WithJsonSchema({"type": "integer", "minimum": 1, "maximum": 1})
]
Deadline = Annotated[
    AwareDatetime,
    Field(strict=False),
    BeforeValidator(_rfc_3339),
    WithJsonSchema({"type": "string", "format": "date-time", "pattern": _RFC_3339}),
]
Arguments = Annotated[
    dict[str, Any] | str, BeforeValidator(_object_or_text), WithJsonSchema({"type": ["object", "string"]})
]
AnyPriority = Annotated[
    Priority,
    BeforeValidator(_number_is_normal),
    WithJsonSchema({"anyOf": [{"type": "string", "enum": list(PRIORITIES)}, {"type": "number"}, {"type": "null"}]}),
]


class Request(BaseModel):
    """One send of a call. Unknown fields are ignored, and null means absent."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True, json_schema_extra=_allow_null)

    v: Version = 1
    id: Name
    """The idempotency key, chosen by the orchestrator. With `tenant` it identifies the call."""
    tenant: Name
    tool: Name
    arguments: Arguments = ""
    """An object, or the model's raw text. Absent or blank means no arguments."""
    allow_writes: bool = False
    """Without it, every tool that is not a read answers `not_permitted`."""
    call_id: Annotated[str, Field(max_length=16_384)] | None = None
    """The model's own id for the call. Only echoed."""
    request_id: Name | None = None
    """Equals `id` when absent. The same on a blind resend, new on a deliberate retry."""
    session_id: str | None = None
    user_id: str | None = None
    user_request: str | None = None
    """What the person asked for, for approvers and the audit trail."""
    context: dict[str, Any] | None = None
    """A small object of the orchestrator's own, for policy and gates."""
    reply_to: Name | None = None
    """The topic to answer on: `NS.replies`, the default, or `NS.replies.<name>`."""
    reply_partition: Annotated[int, Field(ge=0)] | None = None
    """The partition to answer on. When absent, the one that the tenant hashes to."""
    deadline: Deadline | None = None
    """No attempt starts after it, and it shortens the tool's timeout."""
    keep: bool = False
    """Keep the answer for `toolfleet_status`, even a read's or a refusal. A kept read runs once at a time."""
    progress: bool = False
    """Send what the handler reports, in `in_progress` replies."""
    priority: AnyPriority = "normal"
    """Which of this tenant's waiting calls go first. It is no part of what an `id` stands for. A number is ignored."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: object) -> object:
        if isinstance(fields, dict) and None in fields.values():
            return {name: value for name, value in fields.items() if value is not None}
        return fields
