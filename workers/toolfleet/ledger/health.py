"""Whether this Redis can keep the promises, at start and from then on."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolfleet.ledger.store import Store


@dataclass(frozen=True)
class Durability:
    """The settings of Redis that decide whether it can lose data. None where INFO does not give one."""

    eviction_policy: str | None
    append_only: bool | None

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> "Durability":
        return cls(info.get("maxmemory_policy"), bool(info["aof_enabled"]) if "aof_enabled" in info else None)

    @property
    def evicts(self) -> bool:
        return self.eviction_policy not in (None, "noeviction")


class _Shard(NamedTuple):
    """What the script's `pulse` returns."""

    since: int
    seen: int
    unresolved: int
    parked: int
    longest_parked_ms: int
    due: int
    full: int
    server: bytes
    replicas: int
    doubted: int
    lost: int
    repairing: int
    read: int
    total: int
    waiting: int


class Repair(NamedTuple):
    shards: list[str]
    since: int
    """When it was last asked for."""
    read: int
    total: int
    """How many audit entries there are to read. 0 until a worker has begun."""


class Pulse(NamedTuple):
    """The state of the whole ledger at one heartbeat. Times are milliseconds since 1970, by Redis' clock."""

    unresolved: int
    parked: int
    longest_parked_ms: int
    due: list[str]
    """The shards that have something to sweep."""
    full: bool
    """Redis is at `maxmemory`, so effectful calls wait."""
    names_server: bool
    """The script can read the replication id, and so notices every restart and failover."""
    replicas: int
    """How many are online. In a Cluster, of the primary that has the fewest."""
    doubted: int
    """When a repair was last asked for."""
    lost: int
    """When writes were last certain to be missing."""
    repair: Repair | None
    waiting: int = 0
    """Calls that wait for a time or a completion."""


async def heartbeat(store: Store, *, first_ledger: bool = False) -> Pulse:
    """Touch every shard. One that may have lost data asks for a repair, unless no call has ever been claimed."""
    now, servers = int(time.time() * 1000), store.last_server_on
    beats = [
        store.apply(f"{shard}marker", "heartbeat", first_ledger, servers.get(shard, ""), now, replicated=True)
        for shard in store.shards
    ]
    results = dict(zip(store.shards, await asyncio.gather(*beats, return_exceptions=True), strict=True))
    # Noted even if others failed: while one node of a Cluster is away, another may lose writes.
    shards = {name: _Shard(*beat) for name, beat in results.items() if isinstance(beat, list)}
    for name, shard in shards.items():
        store.last_seen_on[name], servers[name] = shard.seen, shard.server.decode()
        store.replicas_of(name).note_online(servers[name], shard.replicas)
    for beat in results.values():
        if isinstance(beat, BaseException):
            raise beat
    store.last_seen = min(shard.seen for shard in shards.values())
    store.repairing = frozenset(name for name, shard in shards.items() if shard.repairing)
    return _pulse(shards)


async def take_pulse(store: Store) -> Pulse:
    """Writes nothing. If an operator's command made the markers, workers would take a new ledger for a lost one."""
    results = await store.on_every_shard("pulse")
    return _pulse({name: _Shard(*result) for name, result in zip(store.shards, results, strict=True)})


def _pulse(named: dict[str, _Shard]) -> Pulse:
    shards, repair = named.values(), None
    if broken := [name for name, shard in named.items() if shard.repairing]:
        slowest = max((named[name] for name in broken), key=lambda shard: shard.total - shard.read)
        repair = Repair(broken, slowest.doubted, slowest.read, slowest.total)
    return Pulse(
        unresolved=sum(shard.unresolved for shard in shards),
        parked=sum(shard.parked for shard in shards),
        longest_parked_ms=max(shard.longest_parked_ms for shard in shards),
        due=[name for name, shard in named.items() if shard.due and not shard.repairing],
        full=any(shard.full for shard in shards),
        names_server=all(shard.server for shard in shards),
        replicas=min(shard.replicas for shard in shards),
        doubted=max(shard.doubted for shard in shards),
        lost=max(shard.lost for shard in shards),
        repair=repair,
        waiting=sum(shard.waiting for shard in shards),
    )
