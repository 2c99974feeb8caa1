"""Which dead letters were replayed or discarded. A letter is named by 32 hex characters."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, Self

from toolfleet.ledger.confirming import confirmed
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.store import Store


class Mark(NamedTuple):
    state: str
    by: str
    at: int


class Marks:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, letters: Iterable[str]) -> list[Mark | None]:
        store = self._store
        found = await confirmed(store, (store.apply(store.key("letter", name), "read_mark") for name in letters))
        return [Mark(mark[0].decode(), mark[1].decode(), mark[2]) if mark else None for mark in found]

    async def write(self, letters: Iterable[str], state: Literal["replayed", "discarded"], by: str) -> None:
        store = self._store
        await confirmed(store, (store.apply(store.key("letter", name), "mark_letter", state, by) for name in letters))


class Sightings:
    """The letters that one pass over the topic has met. They are kept in Redis, since copies may lie days apart."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._scan = secrets.token_hex(8)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(LedgerError):  # the keys also expire
            await self._store.on_every_shard("end_scan", self._scan)

    async def are_first(self, copies: Iterable[tuple[str, str]]) -> list[bool]:
        """Whether each is the first copy of its letter. A copy is given as the letter's name and its place."""
        store = self._store
        asked = (store.apply(store.key("letter", name), "sight_letter", self._scan, name, at) for name, at in copies)
        return [bool(first) for first in await confirmed(store, asked)]
