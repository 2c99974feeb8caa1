"""A model's turn on the fleet, in any provider's format."""

import json
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, overload

import structlog

from toolfleet.client import BlockingClient, Client, NoReply
from toolfleet.client.requests import CallOptions
from toolfleet_contracts import Reply, ToolCall, jsontext
from toolfleet_contracts.identity import derive_id
from toolfleet_contracts.providers import Provider, definitions, read_turn, result_messages

log = structlog.get_logger()

Definitions = list[dict[str, Any]]

_SILENCE = (
    "No answer came in time: it may be waiting, running or done. Tell the user that its outcome is not known yet."
)
_CUT_OFF = "Your output reached its token limit before these arguments were complete."


@dataclass(frozen=True, slots=True)
class ToolResults:
    calls: list[ToolCall]
    """The model's calls in order, each with its `id` and `request_id`. Empty when it called nothing."""
    replies: list[Reply]
    """One for each call. One that is not `final` is `pending_approval`, or `in_progress` if the wait ran out."""
    messages: list[dict[str, Any]]
    """To add to the conversation after the model's own turn."""


@overload
def tool_definitions(
    client: Client, provider: Provider, **options: Unpack[CallOptions]
) -> Coroutine[Any, Any, Definitions]: ...
@overload
def tool_definitions(client: BlockingClient, provider: Provider, **options: Unpack[CallOptions]) -> Definitions: ...
def tool_definitions(client: Client | BlockingClient, provider: Provider, **options: Unpack[CallOptions]) -> Any:
    """The tools that a call with these options could use, for the API's `tools`. No `await` with a BlockingClient."""
    if isinstance(client, BlockingClient):
        return definitions(provider, client.tools(**options))

    async def fetch() -> Definitions:
        return definitions(provider, await client.tools(**options))

    return fetch()


@overload
def run_tool_calls(
    client: Client, provider: Provider, message: object, **options: Unpack[CallOptions]
) -> Coroutine[Any, Any, ToolResults]: ...
@overload
def run_tool_calls(
    client: BlockingClient, provider: Provider, message: object, **options: Unpack[CallOptions]
) -> ToolResults: ...
def run_tool_calls(
    client: Client | BlockingClient, provider: Provider, message: object, **options: Unpack[CallOptions]
) -> Any:
    """Run all the calls of a model's response or message at once. No `await` with a BlockingClient.

    Needs `session_id` and `turn`. The same turn again replays its answers, and fetches those that were not final.
    """
    turn = read_turn(provider, message)
    calls = [identify(call, position, options) for position, call in enumerate(turn.calls)]
    whole, cut = (calls[:-1], calls[-1:]) if turn.cut_off else (calls, [])

    def results(replies: list[Reply]) -> ToolResults:
        replies += (_stand_in(call, client, options, "invalid_arguments", _CUT_OFF) for call in cut)
        return ToolResults(calls, replies, result_messages(provider, calls, replies))

    if isinstance(client, BlockingClient):
        return results(answers_blocking(client, whole, options))

    async def run() -> ToolResults:
        return results(await answers(client, whole, options))

    return run()


def identify(call: ToolCall, position: int, options: CallOptions) -> ToolCall:
    """Name a model's call so that sending it again is the same request, and make sure that it can be sent."""
    session_id, turn = options.get("session_id"), options.get("turn")
    if not session_id or turn is None:
        raise TypeError("pass session_id and turn: they keep a resumed turn from running its calls twice")
    id = derive_id(session_id, turn, position, call.call_id)
    # A new request_id would be a deliberate retry: it would rerun a failed call, and ask its approver again.
    return replace(call, id=id, request_id=id, arguments=_sendable(call.arguments))


async def answers(client: Client, calls: Sequence[ToolCall], options: CallOptions) -> list[Reply]:
    """A reply for each call, even when some did not come."""
    try:
        return await client.call_many(calls, **options)
    except NoReply as silence:
        return _despite(silence, calls, client, options)


def answers_blocking(client: BlockingClient, calls: Sequence[ToolCall], options: CallOptions) -> list[Reply]:
    try:
        return client.call_many(calls, **options)
    except NoReply as silence:
        return _despite(silence, calls, client, options)


def _despite(
    silence: NoReply, calls: Sequence[ToolCall], client: Client | BlockingClient, options: CallOptions
) -> list[Reply]:
    log.warning("told the model that calls are unfinished", cause=str(silence))
    pairs = zip(calls, silence.replies, strict=True)
    return [reply or _stand_in(call, client, options, "in_progress", _SILENCE) for call, reply in pairs]


def _stand_in(call: ToolCall, client: Client | BlockingClient, options: CallOptions, error: str, detail: str) -> Reply:
    assert call.id is not None
    return Reply(
        id=call.id,
        request_id=call.id,
        tenant=options.get("tenant") or client.caller_defaults.tenant or "",
        tool=call.tool,
        call_id=call.call_id,
        final=error != "in_progress",
        ok=False,
        error=error,
        detail=detail,
        trust="trusted",
    )


def _sendable(arguments: Any) -> Any:
    """Half a surrogate pair would raise for the whole turn. As an escape in raw text, it gets one call refused."""
    try:
        jsontext.dumps(arguments if isinstance(arguments, str | None) else dict(arguments))
    except ValueError:
        text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments))
        return text.encode(errors="backslashreplace").decode()
    return arguments
