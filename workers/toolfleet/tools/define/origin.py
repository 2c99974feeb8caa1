"""How a fresh interpreter finds a tool's handler again.

By where the function is defined, never by the tool's name: a name can gain a prefix, or have several handlers.
"""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from pydantic import BaseModel

from toolfleet.tools.errors import DefinitionError

Schema = dict[str, Any] | type[BaseModel] | None
"""What `add` was given, or None when the schema comes from the signature."""


@dataclass(slots=True, frozen=True)
class Address:
    module: str
    name: str
    unwraps: int = 0
    """How many decorators were put around the function after it was registered."""

    @classmethod
    def of(cls, thing: Any, role: str) -> Self:
        module, name = _names(thing, role)
        if module == "__main__":
            raise DefinitionError(
                f"a subprocess cannot import {role} from the main script; move it to a module that the script imports"
            )
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        for unwraps in range(20):
            if found == thing:
                return cls(module, name, unwraps)
            found = getattr(found, "__wrapped__", None)
        raise DefinitionError(
            f"a subprocess would look for {role} at {module}.{name}, which is something else; "
            "define it at the top level of a module, under a name of its own"
        )

    def load(self) -> Any:
        path = [*self.name.split("."), *["__wrapped__"] * self.unwraps]
        return reduce(getattr, path, importlib.import_module(self.module))


@dataclass(slots=True, frozen=True)
class Directions:
    """What a subprocess needs to import a tool's handler, schema and hooks."""

    handler: Address
    schema: Address | dict[str, Any] | None
    toolbox: list[Address]
    """Every module-level name of the toolbox, since any of those modules may add hooks. Empty if it has none."""
    hooks: list[str | None]
    """The module that defines each hook."""


@dataclass(slots=True, eq=False)
class Origin:
    """What an isolated tool was made from."""

    handler: Callable[..., Any]
    schema: Schema
    toolbox: object
    hooks: Callable[[], list[Callable[[], Any]]]

    def __post_init__(self) -> None:
        _names(self.handler, "the handler")

    def directions(self) -> Directions:
        """Call this after the import, since a decorator runs before its function has a name in the module."""
        schema = Address.of(self.schema, "the schema's model") if isinstance(self.schema, type) else self.schema
        hooks = [getattr(hook, "__module__", None) for hook in self.hooks()]
        return Directions(Address.of(self.handler, "the handler"), schema, self._holders() if hooks else [], hooks)

    def _holders(self) -> list[Address]:
        # A module moves to the end as its import finishes, so this puts the app before what it imports.
        holders = [
            Address(module_name, name)
            for module_name, module in reversed(sys.modules.copy().items())
            if module_name not in ("__main__", "__mp_main__")
            for name, value in list(getattr(module, "__dict__", {}).items())
            if value is self.toolbox
        ]
        if not holders:
            raise DefinitionError(
                "a subprocess cannot find the toolbox to run its hooks; assign it to a name at the top of a module"
            )
        return holders


def _names(thing: Any, role: str) -> tuple[str, str]:
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not module or not name or "<" in name:
        raise DefinitionError(
            f"a subprocess cannot import {role}, as it is a lambda, a partial, an instance or defined in a function; "
            'define it at the top level of a module, or remove isolation="process"'
        )
    return module, name
