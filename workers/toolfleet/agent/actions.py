"""The record of a call that the loop made, and its wording for people and for a model. No I/O."""

import re
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.text import clean
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor, jsontext
from toolfleet_contracts.reply import EffectRecord
from toolfleet_contracts.trust import wrap_untrusted
from toolfleet_contracts.words import Trust

Status = Literal["done", "failed", "blocked", "denied", "pending", "unknown"]

UNSETTLED: tuple[Status, ...] = ("pending", "unknown")
_EXCERPT = 400
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NO_EFFECT = "invalid_request unknown_tool invalid_arguments conflict failed timeout cancelled expired rate_limited"
_STATUS: dict[str | None, Status] = dict.fromkeys(_NO_EFFECT.split(), "failed")
_STATUS |= {"auth_required": "failed", "not_permitted": "blocked", "denied": "denied", "pending_approval": "pending"}
_WORDS: dict[Status, str] = {
    "done": "was done",
    "failed": "did not succeed, and changed nothing",
    "blocked": "was blocked, and did not run",
    "denied": "was denied by an approver, and did not run",
    "pending": "has not run: it is waiting for approval, and will run if approved",
    "unknown": "may or may not have happened: its outcome is unknown",
}
_UNDER_WAY = "has not finished: it goes on by itself, and may already have had an effect"


class Action(BaseModel):
    """One call, and what is known of how it ended. It holds no secret that its tool marks."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: str
    request_id: str
    tool: str
    effectful: bool
    fingerprint: str
    """A hash of the tool and its arguments, by which a repeat is recognised."""
    time: AwareDatetime
    """When it was sent, or last answered."""
    status: Status
    error: str | None = None
    """The reply's error code. None when it is `done`, or no reply came.

    A `pending` action has `pending_approval`, or `in_progress` if it goes on by itself. That is no status of its own,
    because users' `Memory` classes and the previous release look for `pending` and `unknown` alone.
    """
    arguments: str = ""
    """The beginning of their JSON, unless the tool has secrets. A model wrote it, so it is never trusted."""
    summary: str = ""
    """The tool's own summary, or else the beginning of its result or error, unless the tool has secrets."""
    effects: list[EffectRecord] = []
    trust: Trust = "untrusted"
    """Of `summary` and `effects`."""


def sent(call: ToolCall, tool: ToolDescriptor | None, fingerprint: str) -> Action:
    """The record of a call that has no reply yet. A tool that was not listed may do anything, and have secrets."""
    assert call.id is not None and call.request_id is not None
    effectful = tool is None or tool.effect != "read"
    return Action(
        id=call.id,
        request_id=call.request_id,
        tool=call.tool if _TOOL_NAME.fullmatch(call.tool) else "(not a tool's name)",
        effectful=effectful,
        fingerprint=fingerprint,
        time=datetime.now(UTC),
        status="unknown" if effectful else "failed",
        arguments=_excerpt(_as_read(call.arguments)) if _has_no_secrets(tool) else "",
    )


def answered(action: Action, reply: Reply, tool: ToolDescriptor | None) -> Action:
    if reply.error == "in_progress" and not reply.waiting:
        return action
    # The worker redacts a summary and effects, but neither a result nor what a tool's `check` says.
    result = _excerpt(reply.content if reply.ok else reply.detail) if _has_no_secrets(tool) else ""
    told = {
        "request_id": reply.request_id,
        "time": datetime.now(UTC),
        "status": "done" if reply.ok else "pending" if reply.waiting else _STATUS.get(reply.error, "unknown"),
        "error": reply.error,
        "summary": reply.summary or result,
        "effects": reply.effects,
        "trust": reply.trust,
    }
    return action.model_copy(update=told)


def is_under_way(action: Action) -> bool:
    return action.status == "pending" and action.error == "in_progress"


def words_for(action: Action) -> str:
    return _UNDER_WAY if is_under_way(action) else _WORDS[action.status]


def for_model(action: Action) -> str:
    lines = [f"{action.time.astimezone(UTC):%Y-%m-%d %H:%M} UTC: the call below {words_for(action)}."]
    lines.append(wrap_untrusted(f"{action.tool} {action.arguments}".rstrip()))
    effects = (f"{effect.type}: {effect.resource}" for effect in action.effects)
    if output := clean("\n".join([action.summary, *effects]).strip(), 3 * _EXCERPT):
        lines += ["The tool said:", output if action.trust == "trusted" else wrap_untrusted(output)]
    return "\n".join(lines)


def _has_no_secrets(tool: ToolDescriptor | None) -> bool:
    return tool is not None and not tool.has_secrets


def _as_read(arguments: object) -> object:
    """Parses a model's raw text, in which non-ASCII letters may be escapes that a search would not find."""
    value = read_arguments(arguments, jsontext.MAX_DEPTH).value if isinstance(arguments, str) else None
    return arguments if value is None else value


def _excerpt(value: object) -> str:
    return "" if value is None else clean(value if isinstance(value, str) else jsontext.dumps(value).decode(), _EXCERPT)
