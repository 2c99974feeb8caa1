"""The steps before a call may run: find the tool, permit, validate, apply the policy."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import structlog

from toolfleet.ledger.approvals import Level
from toolfleet.policy.decision import Action, Verdict, by_default
from toolfleet.policy.facts import Facts
from toolfleet.policy.rules import Step, decide
from toolfleet.tools import Toolbox
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.gates import Gates
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.listing import CATALOG, Question
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.policy_function import PolicyFunction
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import messages
from toolfleet.worker.scheduling.limits import tenant_limits, tool_limits
from toolfleet_contracts.decode import MAX_BYTES

log = structlog.get_logger()
T = TypeVar("T")

_NEEDS: dict[Action, Level] = {"ask_user": "user", "ask_admin": "admin"}


class Screening:
    def __init__(
        self,
        toolbox: Toolbox,
        runner: Runner,
        quarantine: Quarantine | None,
        policy: PolicyFile,
        max_depth: int,
        function: PolicyFunction | None = None,
        max_reply_bytes: int = MAX_BYTES,
    ) -> None:
        self.paused = False
        self._max_reply_bytes = max_reply_bytes
        self._toolbox = toolbox
        self._runner = runner
        self._quarantine = quarantine
        self._policy = policy
        self._function = function
        self._max_depth = max_depth

    async def refusal(self, call: Delivery, steps: list[Step] | None = None) -> Outcome | None:
        """Why the call must not run, if anything. Leaves the tool and its arguments on `call`. Explains in `steps`."""
        while self.paused:  # a reload is between the old hooks and the new
            await call.wait(0.02)
        request = call.request
        if not (tools := self._toolbox.registry.candidates(request.tool)):
            tool = CATALOG if request.tool == CATALOG.name else None
        elif (tool := tools[0]).available is not None:
            tool = await Gates(call.context(1)).choose(tools)
        if isinstance(checked := self._validate(call, tool), Outcome):
            return checked
        assert tool is not None
        if tool is CATALOG:  # rules and quotas are for the app's tools: a broad one must not hide them all
            room = messages.room_for_result(call, self._max_reply_bytes)
            checked.bound = Question(self._toolbox, checked.value.get("cursor", ""), request.allow_writes, room)
            call.permitted = True
            return None
        if tool.check is not None:
            check = partial(self._runner.check, tool, checked, call.context(1))
            if refusal := await self._watch(call, "check", check):
                return refusal
        facts = Facts(request, tool, checked)
        verdict = decide(self._policy.current.rules, facts, steps)
        if self._function is not None:
            ask = partial(self._function.ask, facts.proposal(verdict))
            if isinstance(answer := await self._watch(call, "policy", ask), Outcome):
                return answer
            if steps is not None:
                steps.append(Step("the policy function", "applies" if answer else "does not apply", answer))
            verdict = answer or verdict
        return self._apply(call, tool, checked, verdict)

    def plain_tool(self, call: Delivery) -> Tool | None:
        """The call's tool, if `refusal` would have nothing to wait for."""
        if (
            self.paused
            or self._function is not None
            or not (tools := self._toolbox.registry.candidates(call.request.tool))
        ):
            return None
        return tool if (tool := tools[0]).available is None and tool.check is None else None

    def refusal_at_once(self, call: Delivery, tool: Tool) -> Outcome | None:
        """As `refusal`, for a `plain_tool`."""
        if isinstance(checked := self._validate(call, tool), Outcome):
            return checked
        rules = self._policy.current.rules
        verdict = decide(rules, Facts(call.request, tool, checked), None) if rules else by_default(tool.effect)
        return self._apply(call, tool, checked, verdict)

    def _validate(self, call: Delivery, tool: Tool | None) -> Checked | Outcome:
        request = call.request
        arguments = call.arguments = read_arguments(request.arguments, self._max_depth)
        call.tool = tool
        if tool is None:
            return Outcome.refusal("unknown_tool", f"there is no tool named {request.tool!r}")
        if not request.allow_writes and tool.effectful:
            return _blocked(call, f"{tool.name} changes things, and this request does not allow writes")
        if arguments.value is None:
            return Outcome.invalid_arguments(arguments.issues)
        checked = tool.validate(arguments.value, self._max_depth)
        if checked.issues:
            return Outcome.invalid_arguments(checked.issues)
        call.checked = checked
        return checked

    def _apply(self, call: Delivery, tool: Tool, checked: Checked, verdict: Verdict) -> Outcome | None:
        request = call.request
        if verdict.action == "block":
            return _blocked(call, verdict.reason or "the policy does not allow this call")
        call.permitted, call.needs, call.policy_reason = True, _NEEDS.get(verdict.action), verdict.reason
        quota = self._policy.current.quota(request.tenant)
        if tool.limited or quota.rate or quota.concurrency:
            try:
                keys = tool.exclusion_keys(checked.value)
            except (Exception, asyncio.CancelledError, SystemExit):  # it runs in the task that takes on every call
                log.exception("the tool's `exclusive` function failed")
                return Outcome.failure("other", "the tool failed unexpectedly before it started")
            call.limits = tenant_limits(request.tenant, quota) + tool_limits(tool, request.tenant, keys)
        return None

    async def _watch(self, call: Delivery, step: str, run: Callable[[], Awaitable[T]]) -> T | Outcome:
        return await (run() if self._quarantine is None else self._quarantine.watch(call, step, run))


def _blocked(call: Delivery, reason: str) -> Outcome:
    call.policy_reason = reason
    return Outcome.refusal("not_permitted", reason)
