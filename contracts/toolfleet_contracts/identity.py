"""How calls are told apart. Keys and fingerprints are stored, so these functions must never change their results."""

import json
from hashlib import blake2b
from typing import Any
from urllib.parse import quote

from toolfleet_contracts.words import MAX_NAME_LENGTH

# The standard library's encoder, because its floats are Python's own repr, which no upgrade respells.
# It is json.dumps(sort_keys=True, separators=(",", ":")), built once instead of for each call.
_canonical = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ",", True, False, True
)


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


def call_key(tenant: str, id: str) -> str:
    """32 hex characters for one call. The length prefix keeps ("a:b", "c") apart from ("a", "b:c")."""
    return digest(f"{len(tenant)}:{tenant}{id}")


def user_digest(user_id: str | None) -> str:
    """Whose a call is, within its tenant. Empty for a call that names no user."""
    return "" if user_id is None else digest(user_id)


def fingerprint(tool: str, arguments: dict[str, Any] | str, user_id: str | None, context: dict[str, Any] | None) -> str:
    """What a call asks for, whatever the key order, spacing or spelling of its numbers."""
    asked = [tool, _whole_numbers(arguments), user_id, _whole_numbers(context) if context else None]
    return digest("".join(_canonical(asked, 0)))


def _whole_numbers(value: Any) -> Any:
    # A caller in JavaScript resends 1.0 as 1.
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) in (str, int) else _whole_numbers(item) for key, item in value.items()}
    if kind is list:
        return [_whole_numbers(item) for item in value]
    return int(value) if kind is float and value.is_integer() else value


def derive_id(session_id: str, turn: int | str, position: int, call_id: str | None) -> str:
    """The id of a model's call, the same each time its turn is resumed. Models repeat their own ids."""
    parts = [session_id, str(turn), str(position), *([call_id] if call_id else [])]
    text = "/".join(quote(part, safe="") for part in parts)
    return text if len(text) <= MAX_NAME_LENGTH else f"{text[: MAX_NAME_LENGTH - 33]}#{digest(text)}"
