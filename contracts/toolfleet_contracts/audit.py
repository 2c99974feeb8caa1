"""The audit entry: what was proposed, who allowed it, and how it ended."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from toolfleet_contracts.reply import EffectRecord, Stored
from toolfleet_contracts.words import Authorization, Effect, Status


class WaitingRequest(BaseModel):
    """Where to find a request that is to wait in the ledger, and where its replies go."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    source: str
    """`topic/partition/offset` of its record."""
    reply_to: str | None = None
    reply_partition: int | None = None
    call_id: str | None = None


class AuditEntry(BaseModel):
    """One step in the life of a request. Written at least once; a field that does not apply is null or absent."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    v: int = 1
    phase: Literal["proposed", "outcome"]
    """`proposed` is in Kafka before each claim of an effectful call. `outcome` goes with each final reply."""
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
    attempts: int | None = None
    """How often the handler was started for this entry. When absent: once if there is a `duration_ms`."""
    running_ms: float | None = None
    """The time of all those attempts. `duration_ms` is that of the last."""
    exception: str | None = None
    """If the tool raised an unexpected exception: its type and place. Its message is only in the dead letter."""
    effects: list[EffectRecord] = []
    summary: str | None = None
    stored: Stored | None = None
    """The call's result, if it is in the store. Left out for a tool with secrets, which its hash could betray."""
    truncated: bool = False
    """The request was too large to repeat here, so its long fields are cut or left out."""
    fingerprint: str | None = None
    """For a call that is in the ledger: a hash of its tool, user and arguments as shown here, with no secret."""
    token: str | None = None
    """The attempt that this entry proposes or ends. Empty for an unknown outcome of no particular attempt."""
    repeat: int = 0
    """How often the token had been proposed before."""
    waiting: WaitingRequest | None = None
    """Set if the request is to wait in the ledger: for approval or, with the action `wait`, between steps."""
    step: int | None = None
    """For `wait`: how many of the call's steps have finished. `token` is that of the last."""
    run: str | None = None
    """For `wait` and `complete`: it changes when the call starts anew."""
    until: Annotated[AwareDatetime, Field(strict=False)] | None = None
    """For `wait`: when the next step is due, or the time for a completion is up."""
    completion: str | None = None
    """For `wait`: a digest of the completion token, if the call waits for one. The token cannot be guessed from it."""
    action: str | None = None
    """What an operator is about to do: `approve`, `deny`, `resolve`, `replay`, `discard`, `cancel` or `end_repair`.

    `pause` and `resume` are about a tool, and their tenant is empty if they are for all. `retire` is about a pool.
    `reconcile` asks the tool's hook about an unknown outcome.
    `withdraw` voids a decision that came too late. `release` is a worker's: the attempt that it proposed did not
    start, or had no effect. So are `wait`, for a finished step, and `complete`, for a completion that it has taken.
    Tolerate others.
    Such an entry is `proposed`, and is in Kafka before the action takes effect. Names that are not known are empty.
    """
    operator: str | None = None
    """Who asked for the action."""
    note: str | None = None
    """The operator's own words."""
    letter: str | None = None
    """For `replay`, `discard` and `reconcile`: the dead letter's id."""
    attempt: int | None = None
    """For `resolve`: the number of the attempt that the operator saw."""
    applied: bool | None = None
    """For `resolve`: whether the operator found that the effect happened. For `complete`: set if it settled that."""
