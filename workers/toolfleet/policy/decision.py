"""What the policy says of one call."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from toolfleet_contracts import Effect

Action = Literal["allow", "ask_user", "ask_admin", "block"]
ACTIONS: tuple[Action, ...] = get_args(Action)  # laxest first


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    reason: str | None = None
    """For the model, the approver and the audit trail."""

    def __post_init__(self) -> None:
        if self.action not in ACTIONS:
            raise ValueError(f"a verdict's action must be one of {', '.join(ACTIONS)}")
        if not isinstance(self.reason, str | None):
            raise TypeError("a verdict's reason must be text")
        if self.reason:
            self.reason.encode()  # invalid Unicode must fail here, and not later when the reply is written


@dataclass(frozen=True, slots=True, kw_only=True)
class ProposedCall:
    """A valid call, as a policy function sees it. Its dicts are copies: changing them changes nothing."""

    tenant: str
    id: str
    session_id: str | None
    user_id: str | None
    tool: str
    effect: Effect
    arguments: dict[str, Any] = field(repr=False)
    """As the handler would get them, defaults included, but as JSON values and Decimals."""
    context: dict[str, Any] = field(repr=False)
    verdict: Verdict
    """What the file's rules, or else the default, say."""


ALLOW = Verdict("allow")
_DEFAULTS: dict[Effect, Verdict] = {
    "read": ALLOW,
    "write": ALLOW,
    "external": Verdict("ask_user", "it reaches outside"),
    "irreversible": Verdict("ask_user", "it cannot be undone"),
}


def by_default(effect: Effect) -> Verdict:
    return _DEFAULTS[effect]
