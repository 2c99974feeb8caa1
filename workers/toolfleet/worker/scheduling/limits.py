"""The limits that a call is under. Their names are stored, and workers of every release must agree on them. No I/O."""

from collections.abc import Sequence
from functools import lru_cache

from toolfleet.ledger.limits import Limit, Limits
from toolfleet.policy.quotas import Quota
from toolfleet.tools.define.tool import Tool
from toolfleet_contracts.identity import call_key, digest


def of_tenant(tenant: str, quota: Quota) -> Limits:
    return _limits(f"tenant {tenant}", "rate", quota.rate, quota.concurrency, quota.over_limit == "wait")


def of_parking(tenant: str, quota: Quota) -> Limits:
    """A tenant's rate also bounds how fast its calls begin to wait for approval, counted apart from its attempts."""
    return _limits(f"parking of {tenant}", "rate", quota.rate, None, quota.over_limit == "wait")


def of_tool(tool: Tool, tenant: str, keys: Sequence[str]) -> Limits:
    exclusive = (Limit(name, "count", 1, waits=True, queue=name) for name in (call_key(tenant, key) for key in keys))
    return (*exclusive, *_limits(queue_of(tool), "rate", tool.rate, tool.concurrency, True))


def of_hooks(tool: Tool) -> Limits:
    """A check reaches the handler's backend, so it takes one of the same places. Its starts are counted apart, or a
    tool with a check would get half its rate."""
    return _limits(queue_of(tool), "hook rate", tool.rate, tool.concurrency, True)


def queue_of(tool: Tool) -> str:
    return f"tool {tool.name}"


@lru_cache(maxsize=16_384)
def _limits(owner: str, rate_name: str, rate: float | None, concurrency: int | None, waits: bool) -> Limits:
    count = (Limit(digest(f"count {owner}"), "count", concurrency, waits, owner),) if concurrency else ()
    return (*count, Limit(digest(f"{rate_name} {owner}"), "rate", rate, waits, owner)) if rate else count
