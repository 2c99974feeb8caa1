"""What a repair asks of the ledger. The rules are in lua/22_repair.lua."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from toolfleet.ledger.failures import UnreadableEntry
from toolfleet.ledger.store import Store


class Ending(NamedTuple):
    """What one request was told."""

    tenant: str
    id: str
    token: str
    """The token of the attempt that this ends, or empty."""
    fingerprint: str
    user: str | None
    member: str
    tool: str
    status: str
    outcome: bytes
    time: int | None = None
    """Set if it is from the audit trail, which has neither the content nor the whole fingerprint."""
    denied_by: str | None = None


class Attempts(NamedTuple):
    """What the trail leaves in doubt about a call. A token that begins with ? stands for one that is not known."""

    tenant: str
    id: str
    fingerprint: str
    user: str | None
    tool: str
    open: list[str]
    released: list[str]
    unknown: list[str]
    step: dict[str, Any] | None = None
    """The last finished step: its run, n, token, when its wait ends, and any digest of a completion token."""


class Waiting(NamedTuple):
    """A request that was to wait in the ledger. If its record is gone, `record` is a stand-in and `lost` its answer."""

    tenant: str
    id: str
    member: str
    record: str
    lost: bytes | None


Fact = Ending | Attempts | Waiting


class Job(NamedTuple):
    shards: list[str]
    since: int
    """Writes from this time on may be missing. 0 for all of them."""
    beside_older_workers: bool
    stopped: int
    """When claims stopped."""
    now: int


class Repairs:
    """`holder` names one run of a repair."""

    def __init__(self, store: Store) -> None:
        self.store = store

    async def take(self, holder: str, shards: Sequence[str], last_doubt: int = 0) -> Job | None:
        """Take those of the shards that need a repair, and that no other worker is repairing."""
        results = await self._on(shards, "take_repair", holder, last_doubt)
        if any(results) and not all(results):
            # Each shard reads the clock for itself, so their wait may have ended part way through the asking.
            results = await self._on(shards, "take_repair", holder, last_doubt)
        if not (taken := {shard: result for shard, result in zip(shards, results, strict=True) if result}):
            return None
        since, older, stopped, now = zip(*taken.values(), strict=True)
        return Job(list(taken), min(since), any(older), max(stopped), min(now))

    async def renew(self, holder: str, shards: Sequence[str], read: int, total: int) -> bool:
        """False once none of the shards is this holder's."""
        return any(await self._on(shards, "renew_repair", holder, read, total, False))

    async def release(self, holder: str, shards: Sequence[str]) -> None:
        """Let another worker take the repair at once."""
        await self._on(shards, "renew_repair", holder, 0, 0, True)

    async def finish(self, holder: str, shards: Sequence[str], complete_since: int | None) -> int:
        """Let claims go on. None gives the repair up. Returns how many of the shards were still this holder's."""
        return sum(await self._on(shards, "end_repair", holder, complete_since is not None and complete_since))

    async def give_up(self) -> int:
        """For an operator: end the repair, whichever worker is running it."""
        return sum(await self._on(self.store.shards, "end_repair", False, False))

    async def restore(self, facts: Iterable[Fact], holder: str = "", shards: Sequence[str] | None = None) -> None:
        """Apply the facts, in order, that belong to these shards."""
        store, queued = self.store, []
        wanted = tuple(shards) if shards is not None and len(shards) < len(store.shards) else None
        for fact in facts:
            key = store.entry_key(fact.tenant, fact.id)
            if wanted is None or key.startswith(wanted):
                queued.append(store.queue(key, _operation(fact, holder)))
        for batch, place in queued:
            if not batch.done.done():
                await asyncio.shield(batch.done)
            try:
                batch.result(place)
            except UnreadableEntry as error:  # its call waits, whatever the trail says
                store.note_failure(error)

    async def _on(self, shards: Sequence[str], *operation: object) -> list[Any]:
        return await asyncio.gather(*(self.store.apply(f"{shard}marker", *operation) for shard in shards))


def _operation(fact: Fact, holder: str) -> tuple[object, ...]:
    match fact:
        case Ending(_, _, token, fingerprint, user, member, tool, status, outcome, time, denied_by):
            said = status, outcome.decode(), time or False, denied_by or False
            return "restore_outcome", token, fingerprint, False if user is None else user, member, tool, *said
        case Attempts(tenant, id, fingerprint, user, tool, open, released, unknown, step):
            return (
                "restore_attempts",
                holder,
                fingerprint,
                False if user is None else user,
                tenant,
                id,
                tool,
                open,
                released,
                unknown,
                step or False,
            )
        case Waiting(_, _, member, record, lost):
            return "restore_waiting", member, record, lost.decode() if lost else False
