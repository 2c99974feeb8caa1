"""How a turn ended in the OpenAI Agents SDK, which drops the finish reason of a chat completion."""

import copy
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from agents import Agent, ModelResponse, OpenAIChatCompletionsModel
from openai.types.responses import ResponseFunctionToolCall

from toolfleet_contracts.providers import read_turn
from toolfleet_contracts.providers.common import field
from toolfleet_contracts.providers.finish import Permit

Model = TypeVar("Model")

_FETCH = "_fetch_response"  # private, but the only place where the SDK shows the completion itself
_MAX_UNREAD = 10_000


def watched(model: Model) -> Model:
    """For Chat Completions, a copy of the model that notes each finish reason. Any other model as it is."""
    if not isinstance(model, OpenAIChatCompletionsModel) or isinstance(getattr(model, _FETCH), _Watcher):
        return model
    copied = copy.copy(model)
    setattr(copied, _FETCH, _Watcher(getattr(model, _FETCH)))
    return copied


def permits_of(agent: Agent[Any], response: ModelResponse) -> dict[str, Permit]:
    """Each call's permit, by its id. A cut-off call is also marked `incomplete`, which a stored run keeps."""
    calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
    if not calls:
        return {}
    reason = None
    if isinstance(watcher := getattr(agent.model, _FETCH, None), _Watcher):
        reason = watcher.reasons.pop(field(field(calls[0], "provider_data"), "response_id"), None)
    # The SDK may put a completion's text after its calls, though the model wrote the calls last.
    whole = {"output": calls if reason else response.output, "incomplete_details": {"reason": reason}}
    permits = read_turn("openai-responses", whole).permits
    for call, permit in zip(calls, permits, strict=True):
        if permit is Permit.CUT_OFF:
            call.status = "incomplete"
    return {call.call_id: permit for call, permit in zip(calls, permits, strict=True)}


class _Watcher:
    def __init__(self, fetch: Callable[..., Any]) -> None:
        self._fetch = fetch
        self.reasons: dict[str | None, str] = {}  # by the completion's id

    async def __call__(self, *arguments: Any, **options: Any) -> Any:
        fetched = await self._fetch(*arguments, **options)
        if isinstance(fetched, tuple):
            return fetched[0], _Stream(fetched[1], self._note)
        self._note(fetched)
        return fetched

    def _note(self, completion: Any) -> None:
        if (choices := field(completion, "choices")) and (reason := field(choices[0], "finish_reason")):
            self.reasons[field(completion, "id") or None] = reason
            if len(self.reasons) > _MAX_UNREAD:  # those of turns with no calls are never read
                del self.reasons[next(iter(self.reasons))]


class _Stream:
    def __init__(self, stream: Any, note: Callable[[Any], None]) -> None:
        self._stream = stream
        self._note = note

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._stream:
            self._note(chunk)
            yield chunk
