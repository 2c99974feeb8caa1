"""The keys by which a tool's calls exclude one another, such as the accounts that they touch."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import jsontext
from toolfleet_contracts.identity import fingerprint

Exclusive = str | Sequence[str] | Callable[[dict[str, Any]], Any]


def check_exclusive(exclusive: Exclusive, schema: dict[str, Any], fixed: dict[str, Any]) -> None:
    if callable(exclusive):
        return
    known = schema.get("properties", {})
    for name in exclusive if isinstance(exclusive, list | tuple) else [exclusive]:
        if not isinstance(name, str) or not (name in known or name in fixed):
            raise DefinitionError(f"exclusive names {name!r}, which is not an argument; use one of: {', '.join(known)}")


def exclusion_keys(
    exclusive: Exclusive, schema: dict[str, Any], arguments: dict[str, Any], fixed: dict[str, Any]
) -> list[str]:
    """Values alone make the keys, so tools that name an account differently still exclude each other."""
    if callable(exclusive):
        values = [exclusive(jsontext.loads(jsontext.dumps(arguments), jsontext.ANY_DEPTH))]
    else:
        names = [exclusive] if isinstance(exclusive, str) else exclusive
        given = arguments | {name: to_jsonable_python(fixed[name], fallback=str) for name in names if name in fixed}
        values = [given.get(name, _default(schema["properties"].get(name))) for name in names]
    keys = [key for value in values for key in (value if isinstance(value, list | tuple) else [value])]
    return list(dict.fromkeys(_text(key) for key in keys if key is not None))


def _default(schema: object) -> Any:
    return schema.get("default") if isinstance(schema, dict) else None


def _text(key: Any) -> str:
    if isinstance(key, dict):
        return fingerprint("", key, None, None)
    return str(int(key) if isinstance(key, float) and key.is_integer() else key)  # 7, 7.0 and "7" are one account
