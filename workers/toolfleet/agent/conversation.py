"""The state that outlives one run of the loop."""

import secrets
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolfleet.agent.actions import Action, Status
from toolfleet_contracts.words import Name


class Held(BaseModel):
    """A call that must not be made again under a new id."""

    action: Action
    request: dict[str, Any] | None = None
    """Its arguments, `allow_writes` and `context` as sent. None when it is known only from memory."""


class Conversation(BaseModel):
    """One user's exchange with an agent, which each run adds to. To keep it, save it as JSON.

    Unlike memory, it holds arguments and results whole, with any secrets.
    """

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True)

    v: Literal[1] = 1
    tenant: Name
    user_id: Name
    id: Name = Field(default_factory=lambda: secrets.token_hex(6))
    """The `session_id` of its calls."""
    provider: str | None = None
    """Whose format `messages` have."""
    messages: list[dict[str, Any]] = Field([], repr=False)
    held: dict[str, Held] = Field({}, repr=False)
    shown: dict[str, Status] = Field({}, repr=False)
    """For each call that `messages` tell of, the status that they give it."""
