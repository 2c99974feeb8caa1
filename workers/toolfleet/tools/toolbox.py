"""The tools that a worker serves, and the resources that they share."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from types import EllipsisType
from typing import Any, TypeVar, Unpack, get_args

from pydantic import BaseModel

from toolfleet.tools.context import ToolContext
from toolfleet.tools.define import schemas, signature
from toolfleet.tools.define.credentials import Resolver, checked_name
from toolfleet.tools.define.hooks import Hook, Lifespan
from toolfleet.tools.define.origin import Origin, Schema
from toolfleet.tools.define.ownership import current_owner, replaced
from toolfleet.tools.define.registry import Registry
from toolfleet.tools.define.tool import RESERVED_PREFIX, Options, Tool
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts.descriptor import BUILT_IN_TOOLS
from toolfleet_contracts.strict import Provider

F = TypeVar("F", bound=Callable[..., Any])
_PREFIX = re.compile(r"([A-Za-z_][A-Za-z0-9_-]*)?")
_NO_EFFECT = 'effect has no default; pass effect="read", "write", "external" or "irreversible"'


class Toolbox:
    """A set of tools. Registering a name again in the same scope replaces its tool.

    A tool that one of `providers` would reject fails to register.
    """

    def __init__(self, *, providers: Iterable[Provider] = ("openai",)) -> None:
        chosen = tuple(providers)
        if not set(chosen) <= set(get_args(Provider)):
            raise DefinitionError(f"providers is {providers!r}; use a list of {', '.join(get_args(Provider))}")
        self.registry = Registry(chosen)

    def tool(self, name: str | None = None, **options: Unpack[Options]) -> Callable[[F], F]:
        """Register a function, with a schema from its signature and docstring. The function is left as it is."""
        if callable(name):
            raise DefinitionError(f"@tool needs parentheses and an effect: {_NO_EFFECT}")

        def register(function: F) -> F:
            chosen = getattr(function, "__name__", "") if name is None else name
            with _defining(chosen, options):
                self._put(chosen, signature.from_function(function, _hooks(options)), options, function, None)
            return function

        return register

    def add(
        self,
        name: str,
        handler: Callable[[ToolContext, Any], Any],
        input_schema: dict[str, Any] | type[BaseModel],
        **options: Unpack[Options],
    ) -> None:
        """Register `handler(ctx, arguments)`, with a JSON Schema or a pydantic model for its arguments."""
        with _defining(name, options):
            self._put_raw(name, handler, input_schema, options)

    def remove(self, name: str, *, scope: str | EllipsisType | None = ...) -> bool:
        """Unregister a name in one scope (None is the default one), or in all. Returns whether there was such a tool.

        Calls that have started finish.
        """
        if current_owner() in replaced:
            return False
        own = self.registry.contents.own.get(name, ())
        gone = [tool for tool in self.registry.candidates(name) if scope is ... or tool.scope == scope]
        if any(tool not in own for tool in gone):
            raise DefinitionError(f"tool {name!r} belongs to an included toolbox; remove it from that one")
        if gone:
            self.registry.put(name, (tool for tool in own if tool not in gone))
        return bool(gone)

    def include(self, other: "Toolbox", *, prefix: str = "") -> None:
        """Serve another toolbox's tools too, present and future, each as `prefix + name`, and run its hooks."""
        if not isinstance(other, Toolbox):
            raise DefinitionError(f"include takes a Toolbox, not a {type(other).__name__}")
        if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
            raise DefinitionError(f'prefix is {prefix!r}; use ASCII letters, digits, _ or -, such as "billing_"')
        self.registry.include(other.registry, prefix)

    def include_installed(self, name: str, *, prefix: str = "") -> None:
        """Include the toolbox that an installed package offers under this name in `toolfleet.toolboxes`."""
        from importlib.metadata import entry_points

        offered = entry_points(group="toolfleet.toolboxes")
        points = {point.value: point for point in offered.select(name=name)}
        if not points:
            found = ", ".join(sorted(offered.names)) or "none"
            raise DefinitionError(f"no installed package offers a toolbox named {name!r} (installed: {found})")
        if len(points) > 1:
            raise DefinitionError(
                f"{' and '.join(sorted(points))} are both offered as {name!r}; import and include one"
            )
        ((value, point),) = points.items()
        if not isinstance(toolbox := point.load(), Toolbox):
            raise DefinitionError(f"{value}, offered as {name!r}, is not a Toolbox; point the entry point at one")
        self.include(toolbox, prefix=prefix)

    def has(self, name: str) -> bool:
        """Whether any scope has a tool of this name, whatever its gate would say, or it is built in."""
        return name in self.registry.index or name in BUILT_IN_TOOLS

    def names(self) -> list[str]:
        return sorted(self.registry.index)

    def credential(self, name: str) -> Callable[[F], F]:
        """Register `resolver(ctx)`, which returns this credential as text or raises AuthRequired.

        It serves this toolbox's tools, and those of included toolboxes that have no resolver of this name.
        """
        checked_name(name)

        def register(resolver: F) -> F:
            self.registry.contents.parts.append(Resolver.of(name, resolver))
            return resolver

        return register

    def on_startup(self, hook: F) -> F:
        """Call `hook()` before the first call is served, in the order of registration."""
        self.registry.hook(Hook(signature.hook(hook), at_startup=True))
        return hook

    def on_shutdown(self, hook: F) -> F:
        """Call `hook()` after the last call, in reverse order of registration."""
        self.registry.hook(Hook(signature.hook(hook), at_startup=False))
        return hook

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the startup hooks, then the body, then every shutdown hook, even if one of them or the startup fails."""
        async with self.registry.running(Lifespan()):
            yield

    def add_reserved(
        self,
        name: str,
        handler: Callable[[ToolContext, Any], Any],
        input_schema: dict[str, Any] | type[BaseModel],
        **options: Unpack[Options],
    ) -> None:
        """`add` for toolfleet's own tools, whose names nobody else may take."""
        with _defining(name, options, reserved=True):
            self._put_raw(name, handler, input_schema, options)

    def _put_raw(self, name: str, handler: Callable[..., Any], input_schema: Schema, options: Options) -> None:
        parts = signature.from_schema(handler, input_schema, _hooks(options))
        self._put(
            name, parts, options, handler, input_schema if isinstance(input_schema, type) else parts.validator.schema
        )

    def _put(
        self, name: str, parts: signature.Parts, options: Options, function: Callable[..., Any], schema: Schema
    ) -> None:
        fields: dict[str, Any] = {**options, **parts.hooks}
        if (isolation := fields.pop("isolation", None)) == "process":
            fields["origin"] = Origin(function, schema, self, self.registry.hook_functions)
        elif isolation is not None:
            raise DefinitionError(f'isolation is {isolation!r}; use "process" or None')
        elif given := [option for option in ("memory_mb", "processes") if fields.get(option) is not None]:
            raise DefinitionError(f'{given[0]} applies only to a subprocess; add isolation="process"')
        if options.get("description") is None:
            fields["description"] = parts.description
        if (gate := options.get("available")) is not None:
            signature.gate(gate)
        fields["output_schema"] = schemas.output_schema(
            options.get("output_schema"), signature.returned_model(function)
        )
        tool = Tool(name=name, handler=parts.handler, validator=parts.validator, fixed=parts.fixed, **fields)
        required = "openai" in self.registry.providers
        tool.strict = schemas.strictness(tool.input_schema, options.get("strict"), required=required)
        if tool.provenance.owner not in replaced:
            others = (other for other in self.registry.contents.own.get(name, ()) if other.scope != tool.scope)
            self.registry.put(name, [*others, tool])


def _hooks(options: Options) -> dict[str, Callable[..., Any]]:
    hooks = {"check": options.get("check"), "reconcile": options.get("reconcile")}
    return {name: hook for name, hook in hooks.items() if hook is not None}


@contextmanager
def _defining(name: str, options: Options, *, reserved: bool = False) -> Iterator[None]:
    try:
        if isinstance(name, str) and name.startswith(RESERVED_PREFIX) and not reserved:
            raise DefinitionError(f"names that start with {RESERVED_PREFIX} are reserved; choose another")
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise DefinitionError(f"there is no option {unknown[0]!r}; use {', '.join(Options.__annotations__)}")
        if "effect" not in options:
            raise DefinitionError(_NO_EFFECT)
        yield
    except DefinitionError as error:
        raise DefinitionError(f"tool {name!r}: {error}") from error.__cause__
