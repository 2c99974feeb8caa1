"""Stores an operator's action on many calls or letters, so that any process can show it, stop it or go on with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from toolfleet.ledger.confirming import confirmed_one
from toolfleet.ledger.store import Store

_RECENT = 100


@dataclass(frozen=True, slots=True)
class Head:
    """An action's state and progress: see 45_bulk.lua. `state` is `interrupted` if its runner's lease has lapsed."""

    state: str
    at: int
    total: int
    next: int
    runs: int
    results: dict[str, int]
    outcomes: dict[str, int]
    plan: Any
    count: Any
    terms: Any
    place: str | None
    why: str | None


def _text(value: Any) -> str:
    return orjson.dumps(value).decode()


class StoredBulk:
    """`id` is 32 hex characters. `runner` names whoever counts or acts through this object."""

    def __init__(self, store: Store, id: str, runner: str = "") -> None:
        self._store, self._key, self._runner = store, store.key("bulk", id), runner
        self.id = id

    async def _apply(self, *operation: object) -> Any:
        return await confirmed_one(self._store, self._key, *operation)

    async def open(self, plan: Any) -> bool:
        """False if another runner has already opened an action with this id."""
        return bool(await self._apply("bulk_open", self._runner, _text(plan)))

    async def add(self, items: Sequence[tuple[str, Any]]) -> list[int]:
        return list(await self._apply("bulk_add", self._runner, [(name, _text(item)) for name, item in items]))

    async def counted(self, count: Any) -> None:
        await self._apply("bulk_counted", self._runner, _text(count))

    async def start(self, runs: int, terms: Any, place: str) -> bool:
        if started := bool(await self._apply("bulk_start", self._runner, runs, _text(terms), place)):
            await recent(self._store, self.id)
        return started

    async def step(self, first: int = -1, results: Sequence[tuple[str, str, bool]] = ()) -> bool:
        return bool(await self._apply("bulk_step", self._runner, first, results))

    async def stop(self, why: str) -> None:
        await self._apply("bulk_stop", self._runner or False, why)

    async def add_outcomes(self, outcomes: Sequence[tuple[str, str]], place: str) -> None:
        await self._apply("bulk_outcomes", outcomes, place)

    async def forget(self) -> None:
        await self._apply("bulk_forget")

    async def head(self) -> Head | None:
        text, now = await self._apply("bulk_read")
        if not text:
            return None
        head = orjson.loads(text)
        silent = head["s"] in ("counting", "running") and head["l"] < now
        fields: dict[str, Any] = {name: int(head[name]) for name in ("at", "total", "next", "runs")}
        fields |= {name: {k: int(n) for k, n in dict(head[name]).items() if n} for name in ("results", "outcomes")}
        fields |= {name: orjson.loads(head.get(name, "null")) for name in ("plan", "count", "terms")}
        return Head(
            state="interrupted" if silent else head["s"], place=head.get("place"), why=head.get("why"), **fields
        )

    async def items(self, first: int, count: int) -> list[tuple[Any, Any, str | None]]:
        """Each item, what was done with it, and the outcome of its request. The last two may be None."""
        found = await self._apply("bulk_items", first, count)
        return [(orjson.loads(item), orjson.loads(did or b"null"), end.decode() or None) for item, did, end in found]


async def recent(store: Store, adding: str | None = None) -> list[str]:
    ids = await confirmed_one(store, f"{store.shards[0]}bulks", "bulk_recent", adding or False, _RECENT)
    return [id.decode() for id in reversed(ids)]
