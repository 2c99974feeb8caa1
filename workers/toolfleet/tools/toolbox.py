"""The tools that a worker serves, and the resources that they share."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, TypeVar, Unpack

from pydantic import BaseModel

from toolfleet.tools import signature
from toolfleet.tools.context import ToolContext
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.isolation.origin import Origin, Schema
from toolfleet.tools.secrets import EVERYTHING, Secrets
from toolfleet.tools.tool import RESERVED_PREFIX, Options, Tool

F = TypeVar("F", bound=Callable[..., Any])
_NO_EFFECT = 'effect has no default; pass effect="read", "write", "external" or "irreversible"'


class Toolbox:
    """A set of tools. Registering a name again replaces its tool."""

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._startup: list[Callable[[], Any]] = []
        self._shutdown: list[Callable[[], Any]] = []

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
            parts = signature.from_schema(handler, input_schema, _hooks(options))
            schema = input_schema if isinstance(input_schema, type) else parts.validator.schema
            self._put(name, parts, options, handler, schema)

    def find(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def names(self) -> list[str]:
        return sorted(self._tools)

    def on_startup(self, hook: F) -> F:
        """Call `hook()` before the first call is served, in the order of registration."""
        self._startup.append(signature.hook(hook))
        return hook

    def on_shutdown(self, hook: F) -> F:
        """Call `hook()` after the last call, in reverse order of registration."""
        self._shutdown.append(signature.hook(hook))
        return hook

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the startup hooks, then the body, then every shutdown hook, even if one of them or the startup fails."""
        failed: BaseException | None = None
        try:
            async with AsyncExitStack() as stack:
                for hook in self._shutdown:
                    stack.push_async_callback(_call, hook)
                try:
                    for hook in self._startup:
                        await _call(hook)
                    yield
                except (Exception, asyncio.CancelledError) as error:
                    failed = error
        except Exception as error:
            if failed is None:
                raise
            # Closing what never opened tends to fail, and must not hide why it never opened.
            failed.add_note(f"A shutdown hook then failed too: {error!r}")
        if failed is not None:
            raise failed

    def _secrets_of(self, name: str) -> Secrets | None:
        """What to hide of a call to `name`. One to no known tool may have been meant for any."""
        if (tool := self._tools.get(name)) is not None:
            return tool.secrets
        return EVERYTHING if any(tool.secrets for tool in self._tools.values()) else None

    def _all(self) -> list[Tool]:
        return list(self._tools.values())

    def _all_hooks(self) -> list[Callable[[], Any]]:
        return self._startup + self._shutdown

    def _put(
        self, name: str, parts: signature.Parts, options: Options, function: Callable[..., Any], schema: Schema
    ) -> None:
        fields: dict[str, Any] = {**options, **parts.hooks}
        if (isolation := fields.pop("isolation", None)) == "process":
            fields["origin"] = Origin(function, schema, self, self._all_hooks)
        elif isolation is not None:
            raise DefinitionError(f'isolation is {isolation!r}; use "process" or None')
        elif given := [option for option in ("memory_mb", "processes") if fields.get(option) is not None]:
            raise DefinitionError(f'{given[0]} applies only to a subprocess; add isolation="process"')
        if options.get("description") is None:
            fields["description"] = parts.description
        tool = Tool(name=name, handler=parts.handler, validator=parts.validator, **fields)
        if name.startswith(RESERVED_PREFIX):
            raise DefinitionError(f"names that start with {RESERVED_PREFIX} are reserved; choose another")
        self._tools[name] = tool


def _hooks(options: Options) -> dict[str, Callable[..., Any]]:
    hooks = {"check": options.get("check"), "reconcile": options.get("reconcile")}
    return {name: hook for name, hook in hooks.items() if hook is not None}


@contextmanager
def _defining(name: str, options: Options) -> Iterator[None]:
    try:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise DefinitionError(f"there is no option {unknown[0]!r}; use {', '.join(Options.__annotations__)}")
        if "effect" not in options:
            raise DefinitionError(_NO_EFFECT)
        yield
    except DefinitionError as error:
        raise DefinitionError(f"tool {name!r}: {error}") from error.__cause__


async def _call(hook: Callable[[], Any]) -> None:
    if inspect.isawaitable(returned := hook()):
        await returned
