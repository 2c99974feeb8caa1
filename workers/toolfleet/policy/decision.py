"""What the policy says of one call."""

from dataclasses import dataclass
from typing import Literal

from toolfleet_contracts import Effect

Action = Literal["allow", "block", "ask_user", "ask_admin"]


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    reason: str | None = None


ALLOW = Verdict("allow")


def by_default(effect: Effect) -> Verdict:
    if effect in ("read", "write"):
        return ALLOW
    return Verdict("ask_user", "it reaches outside" if effect == "external" else "it cannot be undone")
