"""The first step of a call: find its tool, validate its arguments, and ask its check and the policy."""

import asyncio
from functools import partial

import structlog

from toolfleet.ledger.approvals import Level
from toolfleet.policy.decision import ALLOW, Action, Verdict
from toolfleet.policy.facts import Facts
from toolfleet.policy.quotas import Quota
from toolfleet.policy.rules import Step, decide
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import redact_with, redacted
from toolfleet.tools import Toolbox
from toolfleet.tools.arguments.reading import Arguments, read_arguments
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.app.listing import CATALOG, Question
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.policy_function import load_function
from toolfleet.worker.call import decisions
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import audit, messages
from toolfleet.worker.output.routing import Routing
from toolfleet.worker.scheduling import limits
from toolfleet.worker.values import Address, Call, Permission
from toolfleet_contracts import Request

log = structlog.get_logger()

_NEEDS: dict[Action, Level] = {"ask_user": "user", "ask_admin": "admin"}
_ALLOWED = Permission()


class Screening:
    def __init__(
        self, toolbox: Toolbox, policy: PolicyFile, routing: Routing, runner: Runner, hooks: Hooks, settings: Settings
    ) -> None:
        self._paused = False
        self._toolbox = toolbox
        self._policy = policy
        self._routing = routing
        self._runner = runner
        self._hooks = hooks
        self._function = load_function(settings)
        self._max_depth = settings.max_depth
        self._max_reply_bytes = settings.max_reply_bytes

    def pause(self, paused: bool) -> None:
        """No call is screened while a reload is between the old hooks and the new."""
        self._paused = paused

    async def screen(self, delivery: Delivery, steps: list[Step] | None = None) -> Call:
        """The policy explains itself in `steps`."""
        while self._paused:
            await delivery.wait(0.02)
        request, redaction = delivery.request, self._redact(delivery.request)
        address = self._routing.known(delivery) or await self._routing.find(delivery)
        arguments = read_arguments(request.arguments, self._max_depth)

        tool: Tool | Outcome | None
        if not (tools := self._toolbox.registry.candidates(request.tool)):
            tool = CATALOG if request.tool == CATALOG.name else None
        elif (tool := tools[0]).available is not None:
            tool = await self.gates(delivery).choose(tools)
        if isinstance(tool, Outcome):
            return _call(delivery, address, redaction, _stand_in(tools), arguments, None, Permission(tool))
        delivery.uses(tool)

        checked = validate(request, tool, arguments, self._max_depth)
        if isinstance(checked, Permission):
            return _call(delivery, address, redaction, tool, arguments, None, checked)
        assert tool is not None
        if tool is CATALOG:  # rules and quotas are for the app's tools: a broad one must not hide them all
            checked.bound, permission = self._question(delivery, address, checked), Permission()
        elif tool.check and (refusal := await self._check(delivery, tool, checked)):
            permission = Permission(refusal)
        else:
            permission = await self._ask_policy(delivery, tool, checked, steps)
        return _call(delivery, address, redaction, tool, arguments, checked, permission)

    async def refuse(self, delivery: Delivery, refusal: Outcome) -> Call:
        """For a request that cannot be screened. None of the app's code runs, and no argument is written down."""
        address = self._routing.known(delivery) or await self._routing.find(delivery)
        tool = None if refusal.error == "invalid_request" else delivery.tool
        redaction = self._redact(delivery.request)
        return _call(delivery, address._replace(issue=None), redaction, tool, None, None, Permission(refusal))

    def gates(self, delivery: Delivery) -> Gates:
        async def ask(tool: Tool) -> bool | Outcome:
            start = partial(self._runner.gate, tool, delivery.context(1))
            return await self._hooks.run(delivery, f"gate/{tool.scope or ''}", start)

        return Gates(ask)

    def _redact(self, request: Request) -> Redaction | None:
        """Keep the call's secrets out of all that is written from here on. It must come before any of a tool's code."""
        if (secrets := self._toolbox.registry.secrets_of(request.tool)) is None:
            return None
        redaction = Redaction(secrets, request.arguments, self._max_depth)
        redact_with(request, redaction, everywhere=bool(secrets.shape) and not redaction.swamped)
        return redaction

    async def _check(self, delivery: Delivery, tool: Tool, checked: Checked) -> Outcome | None:
        start = partial(self._runner.check, tool, checked, delivery.context(1))
        return await self._hooks.run(delivery, "check", start, tool)

    async def _ask_policy(
        self, delivery: Delivery, tool: Tool, checked: Checked, steps: list[Step] | None
    ) -> Permission:
        tenant, facts = delivery.request.tenant, Facts(delivery.request, tool, checked)
        verdict = decide(self._policy.current.rules, facts, steps)
        if self._function:
            ask = partial(self._function.start, self._runner, facts.proposal(verdict))
            if isinstance(said := await self._hooks.run(delivery, "policy", ask), Outcome):
                return Permission(said)
            if steps is not None:
                steps.append(Step("the policy function", "applies" if said else "does not apply", said))
            verdict = said or verdict
        return permit(tenant, tool, checked, verdict, self._policy.current.quota(tenant))

    def _question(self, delivery: Delivery, address: Address, checked: Checked) -> Question:
        # Its gates wait inside the listing's handler, so the handler's timeout and cancellation end their wait.
        gates = self.gates(Delivery(delivery.record, delivery.request))
        room = messages.room_for_result(address, self._max_reply_bytes)
        return Question(self._toolbox, gates, checked.value.get("cursor", ""), delivery.request.allow_writes, room)


def validate(request: Request, tool: Tool | None, arguments: Arguments, max_depth: int) -> Checked | Permission:
    """The arguments as the tool takes them, or a refusal."""
    if tool is None:
        return Permission(Outcome.refusal("unknown_tool", f"there is no tool named {request.tool!r}"))
    if not request.allow_writes and tool.effectful:
        return _blocked(f"{tool.name} changes things, and this request does not allow writes")
    if arguments.value is None:
        return Permission(Outcome.invalid_arguments(arguments.issues))
    checked = tool.validate(arguments.value, max_depth)
    return Permission(Outcome.invalid_arguments(checked.issues)) if checked.issues else checked


def permit(tenant: str, tool: Tool, checked: Checked, verdict: Verdict, quota: Quota) -> Permission:
    if verdict.action == "block":
        return _blocked(verdict.reason or "the policy does not allow this call")
    under = limits.of_tenant(tenant, quota) if quota.rate or quota.concurrency else ()
    if tool.limited:
        try:
            under += limits.of_tool(tool, tenant, tool.exclusion_keys(checked.value))
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            log.error("the tool's `exclusive` function failed", **redacted(exc_info=error))
            return Permission(Outcome.failure("other", "the tool failed unexpectedly before it started"))
    if verdict is ALLOW and not under:
        return _ALLOWED
    return Permission(None, _NEEDS.get(verdict.action), verdict.reason, under)


def _blocked(reason: str) -> Permission:
    return Permission(Outcome.refusal("not_permitted", reason), None, reason)


def _stand_in(tools: tuple[Tool, ...]) -> Tool:
    """When the gates could not choose: the tool that must be treated with the most care."""
    return max(tools, key=lambda tool: (tool.guarded, tool.effectful))


def _call(
    delivery: Delivery,
    address: Address,
    redaction: Redaction | None,
    tool: Tool | None,
    arguments: Arguments | None,
    checked: Checked | None,
    permission: Permission,
) -> Call:
    if address.issue:  # a refusal like any other: the topic may have been there when an earlier delivery ran
        permission = permission._replace(refusal=decisions.invalid([address.issue]))
    if redaction:  # approvers and operators read these
        refusal, reason = permission.refusal, permission.reason
        if refusal and refusal is not decisions.KILLER and checked:  # the others hold nothing that a user's code said
            refusal = redaction.outcome(refusal)
        permission = permission._replace(refusal=refusal, reason=reason and redaction.text(reason))
    may_have_effects = delivery.request.allow_writes and (tool is None or tool.effectful)
    needs_ledger = may_have_effects or delivery.resumed or permission.needs is not None
    audited = audit.beginning(audit.request_fields(delivery, tool, arguments, checked, redaction))
    return Call(delivery, address, redaction, tool, arguments, checked, permission, needs_ledger, audited)
