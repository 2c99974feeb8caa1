"""The functions that fetch credentials, and the names by which tools ask for them."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from toolfleet.tools.define import wrappers
from toolfleet.tools.define.ownership import Owner, current_owner
from toolfleet.tools.define.signature import Handler, taking_one
from toolfleet.tools.errors import DefinitionError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")


@dataclass(slots=True, eq=False)
class Resolver:
    name: str
    handler: Handler
    owner: Owner = field(default_factory=current_owner)

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> Self:
        try:
            inspect.signature(function).bind(None)
        except (TypeError, ValueError):
            raise DefinitionError(f"the resolver of {name!r} must be a function that takes (ctx)") from None
        if wrappers.is_generator(function):
            raise DefinitionError(f"the resolver of {name!r} {wrappers.NEVER_RAN}")
        return cls(name, taking_one(function))


def checked_name(name: object) -> str:
    if callable(name):
        raise DefinitionError('@credential needs a name: @tools.credential("github")')
    if not isinstance(name, str) or not NAME.fullmatch(name):
        # The name is not quoted, since a likely mistake is to pass the credential itself.
        raise DefinitionError("a credential's name has 1 to 64 ASCII letters, digits, _, . or -, and a letter first")
    return name


def checked_names(option: object) -> tuple[str, ...]:
    """The names in a tool's `credentials` option."""
    names = [option] if isinstance(option, str) else [] if option is None else option
    if not isinstance(names, list | tuple):
        raise DefinitionError(f'credentials is a {type(names).__name__}; use a list of names, such as ["github"]')
    return tuple(dict.fromkeys(map(checked_name, names)))
