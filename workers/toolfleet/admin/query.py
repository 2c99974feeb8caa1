"""Which calls an operator searches for. No I/O."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, get_args

from toolfleet.admin import matching
from toolfleet.admin.audit import check_text
from toolfleet.errors import UsageError
from toolfleet_contracts import ErrorCode
from toolfleet_contracts.identity import call_key
from toolfleet_contracts.words import Status

OUTCOMES = tuple(dict.fromkeys([*get_args(Status), *get_args(ErrorCode)]))
_NOT_ENDED = ("in_progress", "pending_approval")
_LONGEST = 2000


def is_plain(name: str) -> bool:
    """Whether any JSON encoder writes it as it is."""
    return name.isascii() and name.isprintable() and not {'"', "\\"} & set(name)


def key_part(typed: str) -> str | None:
    """The start of an idempotency key, if it could be one. A backend may show a key as a UUID."""
    digits = typed.strip().lower().replace("-", "")
    return digits if re.fullmatch("[0-9a-f]{8,32}", digits) else None


def finds(typed: str | None, tenant: str, id: str, *others: Any) -> bool:
    """Whether it is part of the call's id or of another of its names, or the key that its backend received."""
    if not (part := (typed or "").strip().casefold()):
        return True
    if any(type(name) is str and part in name.casefold() for name in (id, *others)):
        return True
    return (key := key_part(part)) is not None and call_key(tenant, id).startswith(key)


@dataclass(frozen=True, kw_only=True)
class Query:
    """A call must match every field that is given. This is an `EntryFilter` for the entries that workers write."""

    tenant: str | None = None
    session: str | None = None
    user: str | None = None
    tool: str | None = None
    outcome: str | None = None
    """A status or an error code."""
    text: str | None = None
    """Part of a call's, request's or session's id, or an idempotency key."""
    since: datetime | None = None
    until: datetime | None = None
    tenants: frozenset[str] | None = None
    """Those that the operator may see. None is all."""
    loose: bool = False
    """Names need only be similar."""

    def __post_init__(self) -> None:
        for name in ("tenant", "session", "user", "tool", "text"):
            if (typed := getattr(self, name)) is not None:
                check_text(f"the {name}", typed, _LONGEST)
        if self.outcome not in (None, "ok", *OUTCOMES):
            raise UsageError(f"{self.outcome!r} is not an outcome; use one of {', '.join(OUTCOMES)}")
        if self.since and self.until and self.until <= self.since:
            raise UsageError("`until` must be later than `since`")

    @cached_property
    def names(self) -> dict[str, str]:
        """By the entry's field. The rarest come first, since they rule out the most."""
        names = {"session_id": self.session, "user_id": self.user, "tenant": self.tenant, "tool": self.tool}
        return {field: name for field, name in names.items() if name is not None}

    @property
    def scope(self) -> frozenset[str] | None:
        """The tenants whose entries are read."""
        if self.tenant is None or self.loose:
            return self.tenants
        return frozenset([self.tenant] if self.tenants is None else self.tenants & {self.tenant})

    @cached_property
    def _needles(self) -> tuple[list[bytes], list[bytes], list[bytes]]:
        """What an entry must hold: as it is, in lower case, and folded."""
        names = [name for name in self.names.values() if is_plain(name)]
        exact = [f'"{name}"'.encode() for name in names if not self.loose]
        exact += [f'"{self.outcome}"'.encode()] if self.outcome not in (None, "ok", *_NOT_ENDED) else []
        text = (self.text or "").strip()
        lowered = [text.lower().encode()] if text and is_plain(text) and not key_part(text) else []
        return exact, lowered, [matching.fold(name).encode() for name in names if self.loose]

    def may_hold(self, data: bytes) -> bool:
        exact, lowered, folded = self._needles
        for needle in exact:
            if needle not in data:
                return False
        if lowered and lowered[0] not in data.lower():
            return False
        return not folded or all(map(data.lower().translate(None, b" _.-").__contains__, folded))

    def accepts(self, fields: dict[str, Any]) -> bool:
        if fields.get("action") not in (None, "wait") or not self._has_outcome(fields):
            return False
        if self.tenants is not None and fields["tenant"] not in self.tenants:
            return False
        for field, typed in self.names.items():
            name = fields.get(field)
            if name != typed and not (self.loose and type(name) is str and matching.matches(typed, name)):
                return False
        return finds(self.text, fields["tenant"], fields["id"], fields.get("request_id"), fields.get("session_id"))

    def _has_outcome(self, fields: dict[str, Any]) -> bool:
        if self.outcome is None:
            return True
        if fields.get("phase") != "outcome":  # such an entry is `not_run`, whatever became of its call
            return self.outcome in _NOT_ENDED
        return ("success" if self.outcome == "ok" else self.outcome) in (fields.get("status"), fields.get("error"))

    def shows(self, state: str | None) -> bool:
        """Whether a call that is now in this state of the ledger still matches."""
        if self.outcome == "pending_approval":
            return state == "parked"
        return self.outcome != "in_progress" or state in ("running", "retrying", "waiting", "approved")
