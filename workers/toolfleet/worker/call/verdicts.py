"""What screening concludes from a request, its tool and the policy's verdict. No I/O."""

import asyncio

import structlog

from toolfleet.ledger.approvals import Level
from toolfleet.policy.decision import ALLOW, Action, Verdict
from toolfleet.policy.quotas import Quota
from toolfleet.telemetry.logs import redacted
from toolfleet.tools.arguments.reading import Arguments, digits_of, fingerprint_of
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.call import decisions
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import audit
from toolfleet.worker.scheduling import limits
from toolfleet.worker.values import Address, Call, Permission, may_have_effects
from toolfleet_contracts import Request
from toolfleet_contracts.identity import fingerprint

log = structlog.get_logger()

_NEEDS: dict[Action, Level] = {"ask_user": "user", "ask_admin": "admin"}
_ALLOWED = Permission()


def validate(delivery: Delivery, tool: Tool, arguments: Arguments, max_depth: int) -> Checked | Permission:
    """The arguments as the tool takes them, or a refusal."""
    if not delivery.request.allow_writes and tool.effectful:
        return _blocked(f"{tool.name} changes things, and this request does not allow writes")
    if arguments.value is None:
        return Permission(Outcome.invalid_arguments(arguments.issues))
    digits = digits_of(arguments, delivery.record.value) if tool.validator.has_decimals else None
    checked = tool.validate(arguments.value, max_depth, digits)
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


def most_careful(tools: tuple[Tool, ...]) -> Tool:
    """When the gates could not choose: the tool that must be treated with the most care."""
    return max(tools, key=lambda tool: (tool.guarded, tool.effectful))


def screened_call(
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
    request = delivery.request
    needs_ledger = may_have_effects(request, tool) or request.keep or delivery.resumed or permission.needs is not None
    own, shown = _fingerprints(request, arguments, redaction) if needs_ledger and arguments else ("", "")
    audited = audit.beginning(audit.request_fields(delivery, tool, arguments, checked, redaction, shown))
    return Call(delivery, address, redaction, tool, arguments, checked, permission, needs_ledger, own, shown, audited)


def _fingerprints(request: Request, arguments: Arguments, redaction: Redaction | None) -> tuple[str, str]:
    own = fingerprint_of(request, arguments)
    if redaction is None and not request.context:
        return own, own
    shown = redaction.arguments if redaction else arguments.value
    return own, fingerprint(request.tool, shown or {}, request.user_id, None)
