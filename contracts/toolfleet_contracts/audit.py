"""The audit entry: what was proposed, who allowed it, and how it ended."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from toolfleet_contracts.reply import EffectRecord
from toolfleet_contracts.words import Authorization, Effect, Status


class AuditEntry(BaseModel):
    """One step in the life of a request. Written at least once; a field that does not apply is null or absent."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    v: int = 1
    phase: Literal["proposed", "outcome"]
    """`proposed` is in Kafka before an effectful call is claimed. `outcome` goes with each final reply."""
    time: Annotated[AwareDatetime, Field(strict=False)]
    tenant: str
    id: str
    request_id: str
    session_id: str | None = None
    user_id: str | None = None
    user_request: str | None = None
    tool: str
    effect: Effect | None = None
    """Absent when the tool is not known."""
    arguments: dict[str, Any] | None = None
    """Absent when they could not be read."""
    raw: str | None = None
    """The model's own text, when the arguments came as text."""
    repairs: list[str] = []
    """What was unwrapped or dropped to read the arguments."""
    authorization: Authorization
    policy_reason: str | None = None
    approver: str | None = None
    status: Status
    error: str | None = None
    replayed: bool = False
    duration_ms: float | None = None
    effects: list[EffectRecord] = []
    summary: str | None = None
    truncated: bool = False
    """The request was too large to repeat here, so its long fields are cut or left out."""
    action: str | None = None
    """What an operator is about to do: `approve`, `deny`, `resolve`, `replay`, `discard` or `cancel`.

    `withdraw` voids a decision that came too late. Tolerate others.
    Such an entry is `proposed`, and is in Kafka before the action takes effect. Names that are not known are empty.
    """
    operator: str | None = None
    """Who asked for the action."""
    note: str | None = None
    """The operator's own words."""
    letter: str | None = None
    """For `replay` and `discard`: the dead letter's id."""
    attempt: int | None = None
    """For `resolve`: the number of the attempt that the operator saw."""
    applied: bool | None = None
    """For `resolve`: whether the operator found that the effect happened."""
