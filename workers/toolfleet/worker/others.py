"""What a worker knows of the tools that it does not have. `fleet/view.py` keeps it up to date. No I/O."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from toolfleet.broker import Record
from toolfleet.broker.catalog import Catalog, Variant
from toolfleet.broker.record import header
from toolfleet.settings import DEFAULT_POOL
from toolfleet.tools.define.registry import Registry
from toolfleet.tools.secrets.marking import EVERYTHING, Secrets
from toolfleet_contracts.descriptor import BUILT_IN_TOOLS

GATES_HEADER = "toolfleet-gates"

Choices = dict[str, dict[str, str | None] | None]
"""For one listing, by pool: the scope that its gates chose for each name, or None if a gate failed."""


@dataclass(slots=True)
class Others:
    registry: Registry
    pool: str = DEFAULT_POOL
    catalog: Catalog = field(default_factory=Catalog)
    elsewhere: dict[str, str] = field(default_factory=dict)
    """The pool of each name that belongs to another pool."""
    may_have_secrets: bool = False
    """Some version in the fleet marks an argument secret, or it is not known that none does."""

    def secrets_of(self, name: str) -> Secrets | None:
        secrets = self.registry.secrets_of(name)
        if secrets is None and self.may_have_secrets and name not in BUILT_IN_TOOLS:
            return None if self.registry.candidates(name) else EVERYTHING
        return secrets

    def choices_in(self, record: Record) -> Choices:
        """A listing comes to the default pool from its caller, whose header counts for nothing."""
        if self.pool != DEFAULT_POOL:
            with suppress(ValueError):
                found: Any = orjson.loads(header(record.headers, GATES_HEADER) or b"")
                return found if isinstance(found, dict) else {}
        return {}

    def visible(self, choices: Choices, *, allow_writes: bool) -> dict[str, Variant]:
        """The tools to list beside this worker's own. A name whose gates nobody has asked is left out."""
        found = {}
        for pool, name, entry in self.catalog.owned():
            if pool == self.pool and self.registry.index:  # one that only forwards lists its pool's tools too
                continue
            chosen = choices.get(pool) or {}
            for variant in entry.variants:
                if not entry.gated or (name in chosen and chosen[name] == variant.scope):
                    if variant.listed and (allow_writes or variant.descriptor.effect == "read"):
                        found[name] = variant
                    break
        return found
