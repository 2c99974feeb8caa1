"""Tools, calls and results as model providers write them. No I/O, and no provider's SDK."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.providers.anthropic import Anthropic
from toolfleet_contracts.providers.bedrock import Bedrock
from toolfleet_contracts.providers.common import Format, NotATurn, Shown, Turn
from toolfleet_contracts.providers.gemini import Gemini
from toolfleet_contracts.providers.openai import Chat, Responses

__all__ = ["Provider", "definitions", "read_turn", "result_messages"]

Provider = Literal["openai", "openai-responses", "anthropic", "gemini", "bedrock"]

_FORMATS: dict[str, Format] = {
    "openai": Chat(),
    "openai-responses": Responses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
    "bedrock": Bedrock(),
}


def definitions(provider: Provider, tools: Iterable[ToolDescriptor]) -> list[dict[str, Any]]:
    """The value of that API's `tools` parameter."""
    return _format(provider).definitions(list(tools))


def read_turn(provider: Provider, message: object) -> Turn:
    """The calls in a model's response or message, which is an SDK's object or a dict."""
    try:
        turn = _format(provider).read(message)
    except NotATurn as error:
        _refuse_another_format(provider, message)
        raise ValueError(f"not a model's turn for {provider!r}: {error}") from None
    if not turn.calls:
        _refuse_another_format(provider, message)
    return turn


def result_messages(
    provider: Provider, calls: Sequence[ToolCall], replies: Sequence[Reply], *, max_chars: int | None = None
) -> list[dict[str, Any]]:
    """What to add to the conversation after the model's own turn. A result of more than `max_chars` is cut."""
    format = _format(provider)
    results = [
        (call, Shown.of(reply, format.image_types, max_chars)) for call, reply in zip(calls, replies, strict=True)
    ]
    return format.messages(results) if results else []


def _format(provider: str) -> Format:
    if provider not in _FORMATS:
        raise ValueError(f"unknown provider {provider!r}: use one of {', '.join(_FORMATS)}")
    return _FORMATS[provider]


def _refuse_another_format(provider: str, message: object) -> None:
    # Several APIs have a role and content, so the wrong name would otherwise read as "the model called nothing".
    for name, format in _FORMATS.items():
        with suppress(NotATurn):
            if format.read(message).calls:
                raise ValueError(f"this turn's calls are in the format of {name!r}, not {provider!r}")
