"""A model's turn on the fleet, in any provider's format."""

import json
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, overload

import structlog

from toolfleet.agent.images import with_images, with_images_blocking
from toolfleet.client import BlockingClient, Client, NoReply
from toolfleet.client.requests import CallOptions
from toolfleet_contracts import Reply, ToolCall, jsontext
from toolfleet_contracts.identity import derive_id
from toolfleet_contracts.providers import Provider, definitions, read_turn, result_messages
from toolfleet_contracts.providers.finish import Permit
from toolfleet_contracts.trust import check_budget

log = structlog.get_logger()

Definitions = list[dict[str, Any]]

_SILENCE = (
    "No answer came in time: it may be waiting, running or done. Tell the user that its outcome is not known yet."
)
_WITHHELD = {
    Permit.CUT_OFF: (
        "invalid_arguments",
        "Your output reached its token limit, or was interrupted, before these arguments were complete.",
    ),
    Permit.REFUSED: ("not_permitted", "The model's API ended this turn with a refusal, so none of its calls ran."),
    Permit.FAILED: ("invalid_arguments", "The model's API reported this turn as faulty, so none of its calls ran."),
}
UNKNOWN_FINISH = "The model's API ended its turn for a reason that toolfleet does not know, so only reads could run."


@dataclass(frozen=True, slots=True)
class ToolResults:
    calls: list[ToolCall]
    """The model's calls in order, each with its `id` and `request_id`. Empty when it called nothing."""
    replies: list[Reply]
    """One for each call. One that is not `final` is `pending_approval`, or `in_progress` if it waits or is slow."""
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
        return definitions(provider, client.tools(for_model=True, **options))

    async def fetch() -> Definitions:
        return definitions(provider, await client.tools(for_model=True, **options))

    return fetch()


@overload
def run_tool_calls(
    client: Client, provider: Provider, message: object, *, max_chars: int | None = None, **options: Unpack[CallOptions]
) -> Coroutine[Any, Any, ToolResults]: ...
@overload
def run_tool_calls(
    client: BlockingClient,
    provider: Provider,
    message: object,
    *,
    max_chars: int | None = None,
    **options: Unpack[CallOptions],
) -> ToolResults: ...
def run_tool_calls(
    client: Client | BlockingClient,
    provider: Provider,
    message: object,
    *,
    max_chars: int | None = None,
    **options: Unpack[CallOptions],
) -> Any:
    """Run all the calls of a model's response or message at once. No `await` with a BlockingClient.

    Needs `session_id` and `turn`. The same turn again replays its answers, and fetches those that were not final.
    In `messages`, a result of more than `max_chars` characters is cut.
    """
    check_budget(max_chars)
    turn = read_turn(provider, message)
    calls = [identify(call, position, options) for position, call in enumerate(turn.calls)]
    permitted = PermittedCalls(client, calls, turn.permits, options)

    def results(replies: list[Reply]) -> ToolResults:
        replies = permitted.replies(replies)
        return ToolResults(calls, replies, result_messages(provider, calls, replies, max_chars=max_chars))

    if isinstance(client, BlockingClient):
        return results(answers_blocking(client, permitted.calls, permitted.options))

    async def run() -> ToolResults:
        return results(await answers(client, permitted.calls, permitted.options))

    return run()


class PermittedCalls:
    """Applies the permits of one turn: `calls` are those to send, and `options` what to send them with."""

    def __init__(
        self,
        client: Client | BlockingClient,
        calls: Sequence[ToolCall],
        permits: Sequence[Permit],
        options: CallOptions,
    ) -> None:
        self._client = client
        self._asked = list(zip(calls, permits, strict=True))
        self.calls = [call for call, permit in self._asked if permit not in _WITHHELD]
        self.options = restrict_writes(options, permits)
        self._lost_writes = self.options is not options and options.get("allow_writes") is not False

    def replies(self, arrived: Sequence[Reply]) -> list[Reply]:
        """A reply for each call of the turn, given those for the calls that were sent."""
        sent = map(self._explained, arrived)
        return [
            _stand_in(call, self._client, self.options, *_WITHHELD[permit]) if permit in _WITHHELD else next(sent)
            for call, permit in self._asked
        ]

    def _explained(self, reply: Reply) -> Reply:
        if self._lost_writes and reply.error == "not_permitted":
            return reply.model_copy(update={"detail": f"{UNKNOWN_FINISH} The fleet said: {reply.detail}"})
        return reply


def restrict_writes(options: CallOptions, permits: Sequence[Permit]) -> CallOptions:
    """The options for a turn's calls. Only the fleet knows which tools write, so it is the one to refuse them."""
    return options | {"allow_writes": False} if Permit.READ_ONLY in permits else options


def identify(call: ToolCall, position: int, options: CallOptions) -> ToolCall:
    """Name a model's call so that sending it again is the same request, and make sure that it can be sent."""
    session_id, turn = options.get("session_id"), options.get("turn")
    if not session_id or turn is None:
        raise TypeError("pass session_id and turn: they keep a resumed turn from running its calls twice")
    call_id = None if call.call_id is None else str(call.call_id)  # some servers number their calls
    id = derive_id(session_id, turn, position, call_id)
    # A new request_id would be a deliberate retry: it would rerun a failed call, and ask its approver again.
    return replace(call, call_id=call_id, id=id, request_id=id, arguments=_sendable(call.arguments))


async def answers(client: Client, calls: Sequence[ToolCall], options: CallOptions) -> list[Reply]:
    """A reply for each call, even when some did not come."""
    try:
        replies = await client.call_many(calls, **_returning_waits(options))
    except NoReply as silence:
        replies = _with_stand_ins(silence, calls, client, options)
    return [await with_images(client, reply, options.get("user_id")) for reply in replies]


def answers_blocking(client: BlockingClient, calls: Sequence[ToolCall], options: CallOptions) -> list[Reply]:
    try:
        replies = client.call_many(calls, **_returning_waits(options))
    except NoReply as silence:
        replies = _with_stand_ins(silence, calls, client, options)
    return [with_images_blocking(client, reply, options.get("user_id")) for reply in replies]


def _returning_waits(options: CallOptions) -> CallOptions:
    """A call that waits for a time or a completion is by default treated like one that waits for a person."""
    return CallOptions(return_waiting=not options.get("wait_for_approval")) | options


def _with_stand_ins(
    silence: NoReply, calls: Sequence[ToolCall], client: Client | BlockingClient, options: CallOptions
) -> list[Reply]:
    log.warning("calls are unfinished", cause=str(silence))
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
