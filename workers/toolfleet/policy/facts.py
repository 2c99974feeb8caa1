"""What rules can see of a call."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from toolfleet.policy.decision import ProposedCall, Verdict
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet_contracts import Request

_SCALARS = frozenset([str, int, float, bool, type(None)])
_TEXT = frozenset([str])


class Facts:
    def __init__(self, request: Request, tool: Tool, checked: Checked) -> None:
        self._request = request
        self._checked = checked
        self._arguments: Any = None
        self.tenant = request.tenant
        self.user = request.user_id or None
        self.tool = tool.name
        self.effect = tool.effect
        self.context = request.context

    @property
    def arguments(self) -> Any:
        # What the handler gets, not what was sent: defaults and the tool's own validators come between the two.
        if self._arguments is None:
            self._arguments = _plain(self._checked.bound, self._checked.value)
        return self._arguments

    def proposal(self, verdict: Verdict) -> ProposedCall:
        return ProposedCall(
            tenant=self.tenant,
            id=self._request.id,
            session_id=self._request.session_id,
            user_id=self.user,
            tool=self.tool,
            effect=self.effect,
            arguments=self.arguments,
            context=_plain(self.context) if self.context else {},
            verdict=verdict,
        )


def _is_flat(value: dict[Any, Any]) -> bool:
    return _SCALARS.issuperset(map(type, value.values())) and _TEXT.issuperset(map(type, value))


def _plain(value: Any, sent: Any = None) -> Any:
    """A copy in JSON values and Decimals. Pydantic's dump would run serializers, which may hide or round values."""
    if type(value) is dict and _is_flat(value) and (type(sent) is not dict or sent.keys() <= value.keys()):
        return value.copy()  # the common case
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float | Decimal):
        return value
    if isinstance(value, RootModel):
        return _plain(value.root, sent)
    if hasattr(value, "get_secret_value"):
        return _plain(value.get_secret_value(), sent)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        aliases = {name: f.validation_alias for name, f in fields.items() if isinstance(f.validation_alias, str)}
        value = (value.model_extra or {}) | {aliases.get(name, name): getattr(value, name) for name in fields}
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        sent = sent if isinstance(sent, dict) else {}
        own = {str(_plain(key)): _plain(item, sent.get(key)) for key, item in value.items()}
        # An argument that was bound under another name is still found under the one in the schema.
        return own | {key: _plain(item) for key, item in sent.items() if key not in own}
    if isinstance(value, list | tuple | deque) and isinstance(sent, list) and len(sent) == len(value):
        return list(map(_plain, value, sent))
    if isinstance(value, list | tuple | deque | set | frozenset):
        return list(map(_plain, value))
    try:
        return to_jsonable_python(value)
    except ValueError:
        return _plain(sent)
