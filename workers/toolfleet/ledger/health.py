"""Whether this Redis can keep the promises, at start and from then on."""

import asyncio
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from toolfleet.ledger.store import Store


@dataclass(frozen=True)
class Durability:
    """None where Redis does not say."""

    eviction_policy: str | None
    append_only: bool | None

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> "Durability":
        return cls(info.get("maxmemory_policy"), bool(info["aof_enabled"]) if "aof_enabled" in info else None)

    @property
    def evicts(self) -> bool:
        return self.eviction_policy not in (None, "noeviction")


class Pulse(NamedTuple):
    remembers_since: int
    """Milliseconds since 1970. 0 for a ledger that has never lost anything."""
    unresolved: int
    parked: int
    longest_parked_ms: int
    due: list[str]
    """The shards that have something to sweep."""


async def heartbeat(store: Store, *, first_ledger: bool = False) -> Pulse:
    """Touch every shard. One that has lost data starts anew from now, unless no call has ever been claimed."""
    beats = (store.apply(f"{shard}marker", "heartbeat", first_ledger) for shard in store.shards)
    shards: list[Any] = await asyncio.gather(*beats, return_exceptions=True)
    # Noted even if others failed: while one node of a Cluster is away, another may lose writes.
    store.last_seen_on |= {s: beat[1] for s, beat in zip(store.shards, shards, strict=True) if isinstance(beat, list)}
    for beat in shards:
        if isinstance(beat, BaseException):
            raise beat
    store.last_seen = min(seen for _, seen, *_ in shards)
    return _pulse(store, shards)


async def take_pulse(store: Store) -> Pulse:
    """Only look. An operator who founded a ledger would leave workers unable to tell that it is the first."""
    return _pulse(store, await store.on_every_shard("pulse"))


def _pulse(store: Store, shards: list[Any]) -> Pulse:
    since, _, unresolved, parked, ages, due = zip(*shards, strict=True)
    return Pulse(max(since), sum(unresolved), sum(parked), max(ages), list(compress(store.shards, due)))
