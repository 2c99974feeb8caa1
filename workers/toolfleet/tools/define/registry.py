"""What a toolbox holds and includes, and the index of it that calls are served from."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from toolfleet.tools.define.credentials import Resolver
from toolfleet.tools.define.hooks import Hook, Lifespan
from toolfleet.tools.define.ownership import Owner, current_owner
from toolfleet.tools.define.tool import RESERVED_PREFIX, Tool
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.secrets.marking import EVERYTHING, Secrets
from toolfleet_contracts.descriptor import BUILT_IN_TOOLS
from toolfleet_contracts.strict import Provider, refusals

every_registry: "WeakSet[Registry]" = WeakSet()


@dataclass(slots=True, eq=False)
class Inclusion:
    registry: "Registry"
    prefix: str
    owner: Owner = field(default_factory=current_owner)
    _copies: WeakKeyDictionary[Tool, Tool] = field(default_factory=WeakKeyDictionary)

    def offers(self, name: str) -> list[Tool]:
        if not name.startswith(self.prefix):
            return []
        tools = self.registry.index.get(name.removeprefix(self.prefix), ())
        if not self.prefix:
            return list(tools)
        for tool in tools:
            if name.startswith(RESERVED_PREFIX):
                raise DefinitionError(f"{name!r} starts with {RESERVED_PREFIX}, which is reserved; use another prefix")
            if tool not in self._copies:  # the same copy each time, since subprocesses are kept by tool
                try:
                    self._copies[tool] = replace(tool, name=name)
                except DefinitionError as error:
                    raise DefinitionError(f"with its prefix it is {name!r}: {error}") from None
        return [self._copies[tool] for tool in tools]


@dataclass(slots=True)
class Contents:
    own: dict[str, tuple[Tool, ...]] = field(default_factory=dict)
    parts: list[Hook | Inclusion | Resolver] = field(default_factory=list)
    """In the order of registration, which is the order in which hooks run."""


class Registry:
    """Every change is indexed at once, here and wherever this is included, so a clash fails the change itself."""

    def __init__(self, providers: tuple[Provider, ...]) -> None:
        self.owner = current_owner()
        self.contents = Contents()
        self.index: dict[str, tuple[Tool, ...]] = {}
        """Each name's tools, newest first."""
        self.listeners: list[Callable[[], object]] = []
        self.providers = providers
        self.includers: WeakSet[Registry] = WeakSet()
        self.open = 0
        """How many `running` blocks are active, in which the startup hooks have run."""
        every_registry.add(self)

    @property
    def inclusions(self) -> list[Inclusion]:
        return [part for part in self.contents.parts if isinstance(part, Inclusion)]

    def candidates(self, name: str) -> tuple[Tool, ...]:
        """Newest first."""
        return self.index.get(name, ())

    def tools(self) -> list[Tool]:
        """Every scope's tools, by name and then newest first."""
        return [tool for name in sorted(self.index) for tool in self.index[name]]

    def secrets_of(self, name: str) -> Secrets | None:
        """What to hide of a call to `name`, before gates choose its tool.

        An unknown name may be a misspelling of any tool, so everything is hidden if any tool has secrets.
        """
        if len(tools := self.index.get(name, ())) == 1:
            return tools[0].secrets
        if not tools:
            return EVERYTHING if name not in BUILT_IN_TOOLS and any(tool.secrets for tool in self.tools()) else None
        distinct = {tool.secrets.to_header(): tool.secrets for tool in tools if tool.secrets is not None}
        return EVERYTHING if len(distinct) > 1 else next(iter(distinct.values()), None)

    def resolver(self, tool: str, scope: str | None, credential: str) -> Resolver | None:
        """The credential's newest resolver in the tool's own toolbox, or else in the nearest toolbox including it."""
        for part in self.inclusions:
            name = tool.removeprefix(part.prefix)
            is_theirs = tool.startswith(part.prefix) and any(t.scope == scope for t in part.registry.candidates(name))
            if is_theirs and (found := part.registry.resolver(name, scope, credential)):
                return found
        newest_first = reversed(self.contents.parts)
        return next((part for part in newest_first if isinstance(part, Resolver) and part.name == credential), None)

    def put(self, name: str, tools: Iterable[Tool]) -> None:
        """Replace the tools that this toolbox itself has under this name."""
        own = self.contents.own
        before, own[name] = own.get(name, ()), tuple(tools)
        try:
            self.reindex([name])
        except DefinitionError:
            own[name] = before
            self.reindex([name])
            raise
        finally:
            if not own[name]:
                del own[name]

    def include(self, other: "Registry", prefix: str) -> None:
        if self in other.family():
            raise DefinitionError("a toolbox cannot include itself, or one that includes it")
        if any(part.registry is other and part.prefix == prefix for part in self.inclusions):
            return
        inclusion, names = Inclusion(other, prefix), [prefix + name for name in other.index]
        self.contents.parts.append(inclusion)
        other.includers.add(self)
        try:
            self.reindex(names)
        except DefinitionError:
            self.contents.parts.remove(inclusion)
            self.reindex(names)
            raise

    def hook(self, hook: Hook) -> None:
        self.contents.parts.append(hook)
        self.reindex([])

    def hooks(self) -> list[Hook]:
        parts = (part for part in self.contents.parts if not isinstance(part, Resolver))
        found = ([part] if isinstance(part, Hook) else part.registry.hooks() for part in parts)
        return list(dict.fromkeys(hook for hooks in found for hook in hooks))

    def hook_functions(self) -> list[Callable[[], Any]]:
        return [hook.function for hook in self.hooks()]

    @asynccontextmanager
    async def running(self, lifespan: Lifespan) -> AsyncIterator[None]:
        async with lifespan.running(self.hooks):
            self.open += 1
            try:
                yield
            finally:
                self.open -= 1

    def family(self) -> list["Registry"]:
        """This registry and all that it includes. An included one comes before the one that includes it."""
        return list(dict.fromkeys([*(member for part in self.inclusions for member in part.registry.family()), self]))

    def reindex(self, names: Iterable[str] | None = None) -> None:
        inclusions = self.inclusions
        if names is None:
            offered = (part.prefix + name for part in inclusions for name in part.registry.index)
            names = {*self.index, *self.contents.own, *offered}
        names = list(names)
        for name in names:
            offers = [*self.contents.own.get(name, ()), *(tool for part in inclusions for tool in part.offers(name))]
            if tools := self._merge(name, offers):
                self.index[name] = tools
            else:
                self.index.pop(name, None)
        for includer in list(self.includers):
            for part in includer.inclusions:
                if part.registry is self:
                    includer.reindex(part.prefix + name for name in names)
        for listener in self.listeners:
            listener()

    def _merge(self, name: str, offers: list[Tool]) -> tuple[Tool, ...]:
        by_scope: dict[str | None, Tool] = {}
        for tool in offers:
            if (first := by_scope.setdefault(tool.scope, tool)).provenance is not tool.provenance:
                owners = (each.provenance.owner for each in (first, tool))
                places = " and ".join(owner.__name__ if owner else "running code" for owner in owners)
                scope = f" in the scope {tool.scope!r}" if tool.scope else ""
                raise DefinitionError(
                    f"two toolboxes offer {name!r}{scope} (registered by {places}); "
                    "include one with prefix=, or rename or remove one of the tools"
                )
            if reasons := refusals(self.providers, tool.input_schema, tool.description):
                raise DefinitionError(f"a provider would reject {name!r}: {'; '.join(reasons)}")
        return tuple(sorted(by_scope.values(), key=lambda tool: -tool.provenance.rank))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep the index as it is while what this includes is rebuilt."""
        for part in self.inclusions:
            part.registry.includers.discard(self)
        try:
            yield
        finally:
            for part in self.inclusions:
                part.registry.includers.add(self)
            self.reindex()
