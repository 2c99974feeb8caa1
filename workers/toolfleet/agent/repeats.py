"""Keeps a model from retrying under a new id what is blocked, denied, pending or unknown. No I/O."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from toolfleet.agent import actions
from toolfleet.agent.actions import UNSETTLED, Action
from toolfleet.agent.conversation import Held
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.identity import fingerprint
from toolfleet_contracts.jsontext import MAX_DEPTH

_MARGIN = 0.9  # of the ledger's retention, since a request takes time to arrive


@dataclass(frozen=True, slots=True)
class PlannedCall:
    call: ToolCall
    action: Action
    """What is true of the call until a reply says more."""
    request: dict[str, Any]
    is_repeat: bool = False
    """It names an earlier call that has run, or may have, or may yet, or that a person denied."""
    send: bool = True

    def is_answered_by(self, reply: Reply) -> bool:
        """Some errors refuse only the repeat, and say nothing of the call that it names."""
        if reply.error == "rate_limited":
            return not self.is_repeat or reply.request_id == self.action.request_id
        return not self.is_repeat or reply.waiting or reply.error not in ("conflict", "invalid_request", "in_progress")


class Repeats:
    """For one run. It changes `held`, the conversation's, in place."""

    def __init__(self, held: dict[str, Held], tools: Iterable[ToolDescriptor], retention_seconds: float) -> None:
        self._held = held
        self._tools = {tool.name: tool for tool in tools}
        self._retention_seconds = retention_seconds
        # A call that turns out to be done keeps its id until the run ends, or the next repeat would run it again.
        self._settled: dict[str, Held] = {}

    def adopt(self, unsettled: list[Action]) -> None:
        """Add the calls that this user's other conversations, or one that crashed, left pending or unknown."""
        ids = {action.id for action in unsettled}
        for id, held in list(self._held.items()):
            if held.request is None and id not in ids:  # its own conversation has settled it since
                del self._held[id]
        for action in filter(self._is_remembered, unsettled):
            if action.id not in self._held:
                self._held[action.id] = Held(action=action)

    def inquiries(self) -> list[PlannedCall]:
        """The pending calls, to be sent again exactly as they were. That starts nothing, and fetches their answers."""
        return [
            PlannedCall(
                ToolCall(a.tool, held.request["arguments"], id=a.id, request_id=a.request_id), a, held.request, True
            )
            for held in self._held.values()
            if held.request and (a := held.action).status == "pending" and self._is_remembered(a)
        ]

    def plan(self, calls: Iterable[ToolCall], options: Mapping[str, Any]) -> list[PlannedCall]:
        """How to send the calls of one answer. Equal calls in one answer are meant as several."""
        plans = []
        seen: Counter[str] = Counter()
        for call in calls:
            tool = self._tools.get(call.tool)
            key = _fingerprint(call, tool)
            same = [held for held in (self._held | self._settled).values() if held.action.fingerprint == key]
            same.sort(key=lambda held: held.action.status not in UNSETTLED)
            if same:
                plans.append(self._repeat(call, same[min(seen[key], len(same) - 1)], options))
            else:
                plans.append(PlannedCall(call, actions.sent(call, tool, key), {"arguments": call.arguments, **options}))
            seen[key] += 1
        return plans

    def _repeat(self, call: ToolCall, held: Held, options: Mapping[str, Any]) -> PlannedCall:
        earlier = held.action
        # The first spelling of the arguments, which is the one that the ledger knows.
        arguments = held.request["arguments"] if held.request else call.arguments
        # Only a new request learns that a rule has changed, or that an operator has resolved the call.
        anew = earlier.status == "blocked" or earlier.error == "outcome_unknown"
        request_id = secrets.token_hex(8) if anew else earlier.request_id
        call = replace(call, arguments=arguments, id=earlier.id, request_id=request_id)
        request = {"arguments": arguments, **options}
        if earlier.status == "blocked":
            return PlannedCall(call, actions.sent(call, self._tools.get(call.tool), earlier.fingerprint), request)
        if not self._is_remembered(earlier) or (earlier.effectful and not options["allow_writes"]):
            # Not sent. A ledger that has forgotten the id would run the call again. And without allow_writes the reply
            # would be a refusal, which hides that the call may have run.
            lost = earlier.status == "pending" and not self._is_remembered(earlier)
            action = earlier.model_copy(update={"status": "unknown"}) if lost else earlier
            return PlannedCall(call, action, held.request or request, is_repeat=True, send=False)
        return PlannedCall(call, earlier, held.request or request, is_repeat=True)

    def conclude(self, plan: PlannedCall, reply: Reply) -> Action:
        return actions.answered(plan.action, reply, self._tools.get(plan.call.tool))

    def note(self, plan: PlannedCall, action: Action) -> None:
        held = Held(action=action, request=plan.request)
        if action.status not in ("done", "failed"):
            self._held[action.id] = held
            self._settled.pop(action.id, None)
            return
        self._held.pop(action.id, None)
        if plan.is_repeat and action.status == "done":
            self._settled[action.id] = held

    def _is_remembered(self, action: Action) -> bool:
        return (datetime.now(UTC) - action.time).total_seconds() < self._retention_seconds * _MARGIN


def _fingerprint(call: ToolCall, tool: ToolDescriptor | None) -> str:
    """The same however the arguments are spelt: fenced, reordered, or with nulls and defaults written out."""
    sent = dict(call.arguments) if isinstance(call.arguments, Mapping) else call.arguments or ""
    value = read_arguments(sent, MAX_DEPTH).value
    if value is None:
        return fingerprint(call.tool, sent, None, None)
    if tool is not None:
        with suppress(DefinitionError):
            value = Validator(tool.input_schema).validate(value).value
        declared = tool.input_schema.get("properties", {})
        defaults = {key: rule.get("default") for key, rule in declared.items() if isinstance(rule, dict)}
        value = {key: item for key, item in value.items() if item != defaults.get(key)}
    return fingerprint(call.tool, value, None, None)
