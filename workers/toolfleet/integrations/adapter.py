"""What the adapters for agent frameworks share."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar, Unpack

from toolfleet.agent.turns import PermittedCalls, answers, answers_blocking, identify
from toolfleet.client import BlockingClient, Client, Update
from toolfleet.client.requests import CallOptions, check_on_update
from toolfleet.errors import UsageError
from toolfleet.tools.arguments.reading import digits_of, read_arguments
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.jsontext import MAX_DEPTH
from toolfleet_contracts.providers.common import Shown
from toolfleet_contracts.providers.finish import Permit
from toolfleet_contracts.trust import check_budget

Run = TypeVar("Run")

_UNREADABLE = "toolfleet_unreadable_arguments"


class Adapter(Generic[Run]):
    def __init__(
        self,
        client: Client | BlockingClient,
        *,
        per_run: Callable[[Run], CallOptions] | None = None,
        pause: bool = True,
        pause_on_timeout: bool = False,
        max_chars: int | None = None,
        **options: Unpack[CallOptions],
    ) -> None:
        """`options` are those of `client.call`, and `per_run` gives more of them from the framework's context.

        Without `pause`, a call that waits for a person, a time or a completion does not stop the run: the model reads
        that it waits. With `pause_on_timeout`, any call that outlasts the client's timeout stops the run too.
        A result of more than `max_chars` characters is cut before the model reads it.
        """
        check_budget(max_chars)
        if pause_on_timeout and not pause:
            raise UsageError("pause_on_timeout=True cannot go with pause=False")
        reasons = {"approval", "waiting"} if pause else set()
        if pause_on_timeout:
            reasons.add("timeout")
            options["keep"] = True  # or each resume would start a slow read anew
        if not pause:
            options.setdefault("return_waiting", False)  # this is the model's only chance to get the result
        self.fleet_bridge = Bridge(client, per_run, reasons, options, max_chars)


class Bridge(Generic[Run]):
    """Sends an adapter's calls. It is a separate object, so that its names cannot clash with a framework's."""

    def __init__(
        self,
        client: Client | BlockingClient,
        per_run: Callable[[Run], CallOptions] | None,
        reasons_to_pause: Collection[str],
        fixed: CallOptions,
        max_chars: int | None,
    ) -> None:
        self._max_chars = max_chars
        self._client = client
        self._per_run = per_run
        self._reasons_to_pause = reasons_to_pause
        self._fixed = fixed

    def options(self, run: Run) -> CallOptions:
        return self._fixed | self._per_run(run) if self._per_run else self._fixed

    def shown(self, reply: Reply) -> Shown:
        return Shown.of(reply, max_chars=self._max_chars)

    def pauses_for(self, reply: Reply) -> bool:
        return not reply.final and _reason(reply) in self._reasons_to_pause

    async def list_tools(self, options: CallOptions) -> list[ToolDescriptor]:
        if isinstance(self._client, BlockingClient):
            return await asyncio.to_thread(self._client.tools, for_model=True, **options)
        return await self._client.tools(for_model=True, **options)

    async def send(self, call: ToolCall, permit: Permit, options: CallOptions, position: int = 0) -> Reply:
        if isinstance(self._client, BlockingClient):
            return await asyncio.to_thread(self.send_blocking, call, permit, options, position)
        permitted = PermittedCalls(self._client, [identify(call, position, options)], [permit], options)
        return permitted.replies(await answers(self._client, permitted.calls, permitted.options))[0]

    def send_blocking(self, call: ToolCall, permit: Permit, options: CallOptions, position: int) -> Reply:
        client = self.blocking_client()
        permitted = PermittedCalls(client, [identify(call, position, options)], [permit], options)
        return permitted.replies(answers_blocking(client, permitted.calls, permitted.options))[0]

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


def refuse_name_clashes(tools: list[ToolDescriptor], own: Collection[str | None]) -> None:
    """If either tool won silently, nobody would know whether a call has the fleet's guarantees."""
    if clashes := [tool.name for tool in tools if tool.name in own]:
        raise UsageError(f"both the agent and the fleet have {', '.join(clashes)}: remove the agent's own")


def as_object(text: str) -> dict[str, Any]:
    """A model's arguments for a framework that insists on an object.

    Text that is not plain JSON stays text, so that the fleet is the one to repair or refuse it, and to record that.
    So does text with a number that a float would round.
    """
    read = read_arguments(text, MAX_DEPTH)
    return {_UNREADABLE: text} if read.value is None or read.repairs or digits_of(read) else read.value


def as_sent(arguments: dict[str, Any]) -> dict[str, Any] | str:
    text = arguments.get(_UNREADABLE)
    return text if isinstance(text, str) else arguments


def waiting(reply: Reply) -> dict[str, str]:
    """What a pause tells the application: enough to find the call.

    Every pause has the one `type`, since applications pick the calls to resume by it.
    """
    named = {"tenant": reply.tenant, "id": reply.id, "tool": reply.tool}
    named |= {"auth_url": reply.auth_url} if reply.auth_url else {}
    return {"type": "toolfleet_approval", "reason": _reason(reply), **named}


def _reason(reply: Reply) -> str:
    return "approval" if reply.error == "pending_approval" else "waiting" if reply.waiting else "timeout"


def with_listener(options: CallOptions, listener: Callable[[Update], object]) -> CallOptions:
    """The options with one more listener for updates. It runs on the client's loop, which may be another thread's."""
    own = options.get("on_update")
    check_on_update(own)

    def tell(update: Update) -> None:
        listener(update)
        if own:
            own(update)

    return options | {"on_update": tell}
