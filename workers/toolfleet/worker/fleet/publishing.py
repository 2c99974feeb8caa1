"""What a worker should write to the catalog about its pool, and when it must not serve at all. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from toolfleet.broker.catalog import Catalog, Changes, Entry, Variant
from toolfleet.errors import SetupError
from toolfleet.ledger.roster import WorkerReport
from toolfleet.settings import DEFAULT_POOL, Settings
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.registry import Registry

_NAMES_SHOWN = 5


class Publishing:
    """Any worker adds the names that are missing. Only a pool's newest worker rewrites or withdraws any."""

    def __init__(self, registry: Registry, catalog: Catalog, settings: Settings) -> None:
        self._registry = registry
        self._catalog = catalog
        self._pool, self._build = settings.pool, settings.pool_build
        self._grace = max(settings.lease_seconds, 3)  # after a loss of Redis, the roster takes a moment to fill
        self._nothing_to_add: object = None
        self._unserved_since: dict[str, float] = {}

    def taken(self) -> dict[str, str]:
        """This worker's names that belong to another pool."""
        own = self._registry.index
        return {name: pool for name, pool in self._catalog.owners.items() if pool != self._pool and name in own}

    def additions(self, now: float, *, rewrite: bool) -> Changes:
        changes, index = {}, self._registry.index.copy()  # a plain handler may register a tool from its thread
        if (state := (index, self._catalog.readings, rewrite)) == self._nothing_to_add:
            return {}
        for name, tools in index.items():
            owner = self._catalog.owners.get(name)
            if owner is None or (rewrite and owner == self._pool):
                before = self._catalog.entries.get((self._pool, name)) or Entry()
                variants = [
                    Variant(scope=t.scope, gated=t.available is not None, listed=t.listed, descriptor=describe(t))
                    for t in tools
                ]
                secrets = before.secrets or any(tool.secrets is not None for tool in tools)
                since = before.since if owner else int(now * 1000)
                entry = Entry(since=since, variants=variants, secrets=secrets, build=self._build)
                if _gist(entry) != _gist(before):
                    changes[self._pool, name] = entry
        if not changes:
            self._nothing_to_add = state
        return changes

    def withdrawals(self, served: Collection[str] | None, now: float) -> Changes:
        """`served` holds the names of the pool's live workers, or is None if this worker should not judge."""
        claims = self._catalog.claims_of(self._pool)
        unserved = (
            () if served is None else [name for name in claims.keys() - served if name not in self._registry.index]
        )
        since = self._unserved_since = {name: self._unserved_since.get(name, now) for name in unserved}
        return {(self._pool, name): claims[name].withdrawn() for name in since if now - since[name] >= self._grace}


def _gist(entry: Entry) -> object:
    """What to compare. A descriptor is compared by its version, since a round trip through JSON may change it."""
    return entry.secrets, entry.build, [(v.scope, v.gated, v.listed, v.descriptor.version) for v in entry.variants]


def require_no_older_workers(pool: str, workers: Sequence[WorkerReport]) -> None:
    if pool != DEFAULT_POOL and (older := sum(worker.pools is None for worker in workers)):
        raise SetupError(
            f"{older} worker(s) of an older release know no pools, and would answer this pool's calls with "
            "unknown_tool; upgrade them first"
        )


def name_in_two_pools(pool: str, taken: Mapping[str, str]) -> SetupError:
    clashes = [f"{name} is in the pool {other}" for name, other in sorted(taken.items())]
    more = f" and {len(clashes) - _NAMES_SHOWN} more" if clashes[_NAMES_SHOWN:] else ""
    return SetupError(
        f"the pool {pool} cannot have a tool that another has: {', '.join(clashes[:_NAMES_SHOWN])}{more}; "
        "rename it, remove it from that pool, or run `toolfleet pools retire` on that pool"
    )
