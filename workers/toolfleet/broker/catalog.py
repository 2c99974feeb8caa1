"""The catalog: which pool has which tool. It is a compacted topic, so it outlives the workers and Redis. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Literal

import structlog
from pydantic import BaseModel, ValidationError

from toolfleet.broker.record import Record
from toolfleet_contracts import ToolDescriptor

log = structlog.get_logger()


class Variant(BaseModel):
    """One of the tools that share a name. There is one for each scope."""

    scope: str | None = None
    gated: bool = False
    listed: bool = True
    descriptor: ToolDescriptor


class Entry(BaseModel):
    """One pool's claim to one name. Its record's key is POOL/NAME."""

    v: Literal[1] = 1
    since: int = 0
    """When the pool first had it, in milliseconds. Of two claims, the earlier holds."""
    variants: list[Variant] = []
    """Newest first. Empty once the pool has given the name up."""
    secrets: bool = False
    """Whether any version has marked an argument secret. It stays when the name is given up."""
    build: str = ""
    readable: bool = True
    """False for a record that this release cannot read. Its calls still go to its pool."""

    @property
    def is_claim(self) -> bool:
        return bool(self.variants) or not self.readable

    @property
    def gated(self) -> bool:
        return bool(self.variants) and self.variants[0].gated

    def withdrawn(self) -> "Entry | None":
        return Entry(secrets=True) if self.secrets else None


Changes = Mapping[tuple[str, str], Entry | None]
"""By pool and name. None deletes."""


class Catalog:
    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        self.owners: dict[str, str] = {}
        """Each name's pool."""
        self.has_secrets = False
        self.readings = 0
        """Goes up whenever the other fields may have changed."""

    def read(self, records: Iterable[Record]) -> None:
        for record in records:
            pool, slash, name = (record.key or b"").decode(errors="replace").partition("/")
            if not slash:
                continue
            self.entries.pop((pool, name), None)  # so that they stay in the order of writing
            if record.value is not None:
                self.entries[pool, name] = _entry(record.value, pool, name)
        self.readings += 1
        claims = sorted((entry.since, key) for key, entry in self.entries.items() if entry.is_claim)
        self.owners = {name: pool for _, (pool, name) in reversed(claims)}
        self.has_secrets = any(entry.secrets for entry in self.entries.values())

    def pools(self) -> list[str]:
        return sorted({pool for (pool, _), entry in self.entries.items() if entry.is_claim})

    def claims_of(self, pool: str) -> dict[str, Entry]:
        return {name: entry for (whose, name), entry in self.entries.items() if whose == pool and entry.is_claim}

    def owned(self) -> list[tuple[str, str, Entry]]:
        """The claims that hold, each with its pool and name."""
        return [(pool, name, self.entries[pool, name]) for name, pool in self.owners.items()]

    def rival(self, pool: str, name: str) -> str | None:
        """Another pool that claims the name, whichever of the two was first."""
        claimants = (whose for (whose, its), entry in self.entries.items() if its == name and entry.is_claim)
        return next((whose for whose in claimants if whose != pool), None)


def _entry(value: bytes, pool: str, name: str) -> Entry:
    try:
        return Entry.model_validate_json(value)
    except ValidationError:
        log.warning("an entry of the catalog is damaged or of a later release, and is not listed", pool=pool, tool=name)
        return Entry(secrets=True, readable=False)
