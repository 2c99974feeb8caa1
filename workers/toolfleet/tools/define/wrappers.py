"""Seeing through partials and decorators to the function that a user wrote."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import AsyncGeneratorType, CodeType, GeneratorType
from typing import Any

from toolfleet.tools.errors import ToolError

Function = Callable[..., Any]

NEVER_RAN = "is a generator, whose body would never run; use return instead of yield"
_MOST_LAYERS = 100


def layers(function: Function) -> Iterator[Any]:
    """The function, and then each that it wraps."""
    for _ in range(_MOST_LAYERS):
        yield function
        inner = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
        if inner is None:
            return
        function = inner


def innermost(function: Function) -> Any:
    return list(layers(function))[-1]


def bound_keywords(function: Function) -> dict[str, Any]:
    """What partials have fixed. Python would let a caller override these, and shows them as defaults."""
    partials = [layer for layer in layers(function) if isinstance(layer, partial)]
    return {name: value for layer in reversed(partials) for name, value in layer.keywords.items()}


def open_signature(function: Function) -> inspect.Signature:
    """The parameters that are left for a caller."""
    outer = inspect.unwrap(function, stop=lambda layer: isinstance(layer, partial) or hasattr(layer, "__signature__"))
    # A fresh partial, since `update_wrapper` makes `inspect` look past the arguments that one has bound.
    whole = inspect.signature(
        partial(outer.func, *outer.args, **outer.keywords) if isinstance(outer, partial) else function
    )
    bound = bound_keywords(function)
    return whole.replace(parameters=[each for name, each in whole.parameters.items() if name not in bound])


def is_generator(function: Function) -> bool:
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


def unstarted_code(value: Any) -> CodeType | None:
    """The code of a generator function that was called and has not begun. A generator expression is only data."""
    if isinstance(value, GeneratorType) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED:
        return None if value.gi_code.co_name == "<genexpr>" else value.gi_code
    if isinstance(value, AsyncGeneratorType) and (frame := value.ag_frame):
        return value.ag_code if frame.f_lineno == value.ag_code.co_firstlineno else None
    return None


def refusing_unstarted(function: Function) -> Function:
    """Wraps a decorated generator function, so that a call fails if the decorator returns the generator unstarted.

    Registration cannot refuse such a function, since some decorators do run the generator to its end.
    """
    inner = innermost(function)
    if not is_generator(inner):
        return function
    code = getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__code__", None)

    def checked(value: Any) -> Any:
        if inspect.isawaitable(value):
            return awaited(value)
        if code is not None and unstarted_code(getattr(value, "gen", value)) is code:  # `gen` is @contextmanager's
            raise ToolError(f"the decorated function {NEVER_RAN}", applied=False)
        return value

    async def awaited(value: Any) -> Any:
        return checked(await value)

    return lambda *arguments, **keywords: checked(function(*arguments, **keywords))
