"""What the adapters for agent frameworks share."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar, Unpack

from toolfleet.agent.turns import answers, answers_blocking, identify
from toolfleet.client import BlockingClient, Client
from toolfleet.client.requests import CallOptions
from toolfleet.errors import UsageError
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.jsontext import MAX_DEPTH

Run = TypeVar("Run")

_UNREADABLE = "toolfleet_unreadable_arguments"


class Adapter(Generic[Run]):
    def __init__(
        self,
        client: Client | BlockingClient,
        *,
        per_run: Callable[[Run], CallOptions] | None = None,
        pause: bool = True,
        **options: Unpack[CallOptions],
    ) -> None:
        """`options` are those of `client.call`, and `per_run` gives more of them from the framework's context.

        Without `pause`, a call that needs approval does not stop the run: the model reads that it waits.
        """
        self.fleet_bridge = Bridge(client, per_run, pause, options)


class Bridge(Generic[Run]):
    """An adapter's way to the fleet. It is an object apart, since users and frameworks name the adapters' methods."""

    def __init__(
        self,
        client: Client | BlockingClient,
        per_run: Callable[[Run], CallOptions] | None,
        pause: bool,
        fixed: CallOptions,
    ) -> None:
        self._client = client
        self._per_run = per_run
        self._pause = pause
        self._fixed = fixed

    def options(self, run: Run) -> CallOptions:
        return self._fixed | self._per_run(run) if self._per_run else self._fixed

    def pauses_for(self, reply: Reply) -> bool:
        return self._pause and reply.error == "pending_approval"

    async def list_tools(self, options: CallOptions) -> list[ToolDescriptor]:
        if isinstance(self._client, BlockingClient):
            return await asyncio.to_thread(self._client.tools, **options)
        return await self._client.tools(**options)

    async def send(self, call: ToolCall, options: CallOptions, position: int = 0) -> Reply:
        if isinstance(self._client, BlockingClient):
            return await asyncio.to_thread(self.send_blocking, call, options, position)
        return (await answers(self._client, [identify(call, position, options)], options))[0]

    def send_blocking(self, call: ToolCall, options: CallOptions, position: int) -> Reply:
        return answers_blocking(self.blocking_client(), [identify(call, position, options)], options)[0]

    def blocking_client(self) -> BlockingClient:
        if not isinstance(self._client, BlockingClient):
            raise UsageError("this run is not async, so it needs a BlockingClient in place of the Client")
        return self._client


def at_step(options: CallOptions, conversation: str | None, step: object) -> CallOptions:
    """The options with a session and a turn that name one answer of the model.

    A session of the caller's may span several of the framework's conversations, each with the same steps.
    """
    session_id = options.get("session_id") or conversation
    parts = (options.get("turn"), None if conversation == session_id else conversation, step)
    return options | {"session_id": session_id, "turn": ".".join(str(part) for part in parts if part is not None)}


def refuse_twins(tools: list[ToolDescriptor], own: Collection[str | None]) -> None:
    """Letting either win would hide whether a call has the fleet's guarantees."""
    if twins := [tool.name for tool in tools if tool.name in own]:
        raise UsageError(f"both the agent and the fleet have {', '.join(twins)}: remove the agent's own")


def as_object(text: str) -> dict[str, Any]:
    """A model's arguments for a framework that insists on an object, so that the fleet is the one to refuse them."""
    value = read_arguments(text, MAX_DEPTH).value
    return {_UNREADABLE: text} if value is None else value


def as_sent(arguments: dict[str, Any]) -> dict[str, Any] | str:
    text = arguments.get(_UNREADABLE)
    return text if isinstance(text, str) else arguments


def waiting(reply: Reply) -> dict[str, str]:
    """What a pause tells the application: enough to find the approval."""
    return {"type": "toolfleet_approval", "tenant": reply.tenant, "id": reply.id, "tool": reply.tool}
