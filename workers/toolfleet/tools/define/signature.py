"""From a user's function to a schema, and to a uniform way of calling it."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_args, get_type_hints

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from toolfleet.tools.arguments.typed import TypedValidator
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.context import ToolContext
from toolfleet.tools.define import wrappers
from toolfleet.tools.define.docstrings import read_docstring
from toolfleet.tools.define.wrappers import Function, refusing_unstarted
from toolfleet.tools.errors import DefinitionError


@dataclass(slots=True)
class Handler:
    call: Callable[[ToolContext, Any], Any]
    """Takes the context and the bound arguments."""
    is_async: bool


@dataclass(slots=True)
class Parts:
    handler: Handler
    hooks: dict[str, Handler]
    validator: Validator
    description: str
    fixed: dict[str, Any] = field(default_factory=dict)
    """The keywords that a partial has bound. A caller cannot pass them."""


def from_schema(function: Function, schema: Any, hooks: dict[str, Function]) -> Parts:
    """The parts of a tool whose handler and hooks take `(ctx, arguments)`."""
    validator = TypedValidator(schema) if _is_model(schema) else Validator(schema)
    _require_object(validator)
    return Parts(
        _positional(function, "the handler"),
        {name: _positional(hook, f"the {name}") for name, hook in hooks.items()},
        validator,
        _read_docstring(function)[0] or validator.schema.get("description", ""),
    )


def from_function(function: Function, hooks: dict[str, Function]) -> Parts:
    """The parts of a tool whose parameters are its arguments."""
    parameters = _signature(function, "the handler").parameters
    hints = {name: _hint(function, parameter) for name, parameter in parameters.items()}
    contexts = [name for name, hint in hints.items() if _is_context(hint)]
    names = [name for name in hints if name not in contexts]
    description, notes = _read_docstring(function)
    fixed = wrappers.bound_keywords(function)
    model = names[0] if len(names) == 1 and not fixed and _is_model(hints[names[0]]) else None
    if model is not None:
        validator = TypedValidator(hints[model])
        _require_object(validator)
    else:
        fields = {name: _field(hints[name], parameters[name].default) for name in names}
        validator = TypedValidator(TypedDict("Arguments", fields))  # type: ignore[operator]
        for name, schema in validator.schema["properties"].items():
            if name in notes:
                schema.setdefault("description", notes[name])
    return Parts(
        _by_keyword(function, contexts, model),
        {name: _hook_by_keyword(hook, f"the {name}", contexts, names, model, fixed) for name, hook in hooks.items()},
        validator,
        description or validator.schema.get("description", ""),
        fixed,
    )


def hook(function: Function) -> Function:
    try:
        _signature(function, "a hook").bind()
    except TypeError:
        raise DefinitionError("a startup or shutdown hook takes no arguments; remove its parameters") from None
    return function


def gate(function: Function) -> None:
    try:
        _signature(function, "available").bind(None)
    except TypeError:
        raise DefinitionError("available has the wrong parameters; make it take (ctx)") from None


def taking_one(function: Callable[[Any], Any]) -> Handler:
    """A gate or a policy function, which gets one argument and no more."""

    run = refusing_unstarted(function)

    async def call(_: ToolContext, argument: Any) -> Any:
        answer = await run(argument)
        return await answer if isinstance(answer, asyncio.Future) else answer

    return Handler(call, True) if _is_async(function) else Handler(lambda _, argument: run(argument), False)


def returned_model(function: Function) -> type[BaseModel] | None:
    """The pydantic model that the function is declared to return, if any."""
    returned = Parameter("returned", Parameter.KEYWORD_ONLY, annotation=inspect.signature(function).return_annotation)
    try:
        hint = _hint(function, returned)
    except DefinitionError:
        return None
    return hint if _is_model(hint) else None


def _by_keyword(function: Function, contexts: list[str], model: str | None) -> Handler:
    run = refusing_unstarted(function)

    def call(ctx: ToolContext, bound: Any) -> Any:
        arguments = bound if model is None else {model: bound}
        if contexts:
            arguments = arguments.copy()
            for name in contexts:
                arguments[name] = ctx
        return run(**arguments)

    return Handler(call, _is_async(function))


def _hook_by_keyword(
    hook: Function, role: str, contexts: list[str], names: list[str], model: str | None, fixed: dict[str, Any]
) -> Handler:
    """A check or a reconcile takes any of the handler's parameters, by name."""
    wanted: list[str] = []
    own_contexts = []
    run, own = refusing_unstarted(hook), wrappers.bound_keywords(hook)
    known = [name for name in (*names, *fixed) if name not in own]
    for name, parameter in _signature(hook, role).parameters.items():
        by_name = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if parameter.kind is Parameter.VAR_KEYWORD:
            wanted = known
        elif by_name and name in known:
            wanted.append(name)
        elif by_name and (name in (*contexts, "ctx") or parameter.annotation in (ToolContext, "ToolContext")):
            own_contexts.append(name)
        elif parameter.default is Parameter.empty:
            raise DefinitionError(f"{role} takes {name!r}; it can take, by name: {', '.join(['ctx', *names])}")

    def call(ctx: ToolContext, bound: Any) -> Any:
        arguments = {name: fixed[name] if name in fixed else bound if model else bound[name] for name in wanted}
        return run(**arguments, **dict.fromkeys(own_contexts, ctx))

    return Handler(call, _is_async(hook))


def _positional(function: Function, role: str) -> Handler:
    try:
        _signature(function, role).bind(None, None)
    except TypeError:
        raise DefinitionError(f"{role} has the wrong parameters; make it take (ctx, arguments)") from None
    return Handler(refusing_unstarted(function), _is_async(function))


def _signature(function: Function, role: str) -> inspect.Signature:
    if not callable(function):
        raise DefinitionError(f"{role} is a {type(function).__name__}; pass a function")
    if wrappers.is_generator(function):
        raise DefinitionError(f"{role} {wrappers.NEVER_RAN}")
    try:
        return wrappers.open_signature(function)
    except ValueError:
        raise DefinitionError(f"{role} has no signature to read; wrap it in a function of your own") from None


def _hint(function: Function, parameter: Parameter) -> Any:
    name = parameter.name
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise DefinitionError(f"{name!r} is variadic; name each parameter, or use add() with a JSON Schema")
    if parameter.kind is Parameter.POSITIONAL_ONLY:
        raise DefinitionError(f"{name!r} is positional-only, but arguments are passed by name; remove the /")
    if parameter.annotation is Parameter.empty:
        example = "ToolContext" if name == "ctx" else "str"
        raise DefinitionError(f"{name!r} has no type annotation; add one, such as `{name}: {example}`")
    inner = wrappers.innermost(function)
    namespace = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    try:
        # One at a time, so that a return type imported only for type checkers does no harm.
        holder = SimpleNamespace(__annotations__={name: parameter.annotation})
        return get_type_hints(holder, namespace, include_extras=True)[name]
    except Exception as error:
        raise DefinitionError(
            f"the type of {name!r} cannot be resolved ({error}); define or import it at the top of the module"
        ) from error


def _field(hint: Any, default: Any) -> Any:
    if default is Parameter.empty:
        return hint
    info = default if isinstance(default, FieldInfo) else Field(default=default)
    return Annotated[hint, info] if info.is_required() else NotRequired[Annotated[hint, info]]


def _read_docstring(function: Function) -> tuple[str, dict[str, str]]:
    return read_docstring(inspect.getdoc(wrappers.innermost(function)))


def _require_object(validator: Validator) -> None:
    kind = validator.schema.get("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise DefinitionError('arguments are always an object; give the schema "type": "object" and properties')


def _is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or ToolContext in get_args(hint)


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseModel)
