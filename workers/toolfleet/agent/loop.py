"""The agent loop: recall, ask the model, run its calls, remember them, and ask again."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolfleet.agent.actions import UNSETTLED, Action, for_model, is_under_way
from toolfleet.agent.conversation import Conversation
from toolfleet.agent.memory import Memory
from toolfleet.agent.models import Answer, Message, Model, said
from toolfleet.agent.repeats import PlannedCall, Repeats
from toolfleet.agent.result import AgentError, AgentResult, RunReport
from toolfleet.agent.turns import UNKNOWN_FINISH, answers, identify, restrict_writes
from toolfleet.client import Client
from toolfleet.client.requests import CallOptions
from toolfleet.tools.text import clean
from toolfleet_contracts import Reply, ToolDescriptor
from toolfleet_contracts.providers import definitions, result_messages
from toolfleet_contracts.trust import UNTRUSTED_NOTICE, check_budget
from toolfleet_contracts.words import MAX_NAME_LENGTH

_RULES = (
    "Answer directly when no tool is needed. After using tools, tell the user what happened, and claim nothing that "
    "their results do not show. If a call was blocked or denied, waits for approval, or has an unknown outcome, say so "
    f"plainly, and do not try it again in any form. {UNTRUSTED_NOTICE}"
)
_RECALLED = "The user did not write this. These calls were made for them earlier, and stood so at the times given."
_REPEATED = "The user did not write this. You repeated earlier calls, so no new ones were made. They stand as follows."
_LAST_STEP = (
    "The user did not write this. No more calls can be made for this message: say what was done, and what was not."
)
_ERROR_OF_STATUS = {"pending": "pending_approval", "denied": "denied", "failed": "failed"}
_RECALL_LIMIT = 5
_LONGEST_USER_REQUEST = 2000

_answering: set[int] = set()  # The `id()` of each conversation that some agent is running.


@dataclass(frozen=True, slots=True)
class _AgentSetup:
    client: Client
    model: Model
    memory: Memory | None
    system: Message
    max_steps: int
    retention_seconds: float
    pause_on_timeout: bool
    max_chars: int | None


class Agent:
    """A model with the fleet's tools. One agent serves any number of conversations at once.

    `max_steps` is how many times a run may ask the model. `retention_seconds` must not exceed the workers' setting.
    With `pause_on_timeout`, a call that outlasts the client's timeout is `pending`, and the next run checks on it.
    A result of more than `max_chars` characters is cut before the model reads it.
    """

    def __init__(
        self,
        client: Client,
        model: Model,
        *,
        memory: Memory | None = None,
        instructions: str = "",
        max_steps: int = 10,
        retention_seconds: float | None = None,
        pause_on_timeout: bool = False,
        max_chars: int | None = None,
    ) -> None:
        check_budget(max_chars)
        if not isinstance(client, Client) or not isinstance(model, Model):
            raise TypeError("an agent needs a Client, and an OpenAIModel or an AnthropicModel")
        if max_steps < 2:
            raise ValueError(f"max_steps must be at least 2, one to call tools and one to explain, not {max_steps}")
        system = {"role": "system", "content": f"{instructions}\n\n{_RULES}".lstrip()}
        if retention_seconds is None:
            retention_seconds = client.caller_defaults.retention_seconds
        self._setup = _AgentSetup(
            client, model, memory, system, max_steps, retention_seconds, pause_on_timeout, max_chars
        )

    async def run(
        self,
        conversation: Conversation,
        message: str,
        *,
        allow_writes: bool = False,
        context: Mapping[str, Any] | None = None,
    ) -> AgentResult:
        """Answer one message of the user's. Raises AgentError if the model, the fleet or the memory fails."""
        if not message.strip():
            raise ValueError("the message is blank")
        provider = self._setup.model.provider
        if conversation.provider not in (None, provider):
            raise ValueError(f"this conversation is in the format of {conversation.provider}; start a new one")
        if id(conversation) in _answering:
            raise RuntimeError("this conversation is still answering another message")
        conversation.provider = provider
        run = _AgentRun(self._setup, conversation, clean(message, len(message)), allow_writes, context)
        _answering.add(id(conversation))
        try:
            await run.converse()
        except Exception as error:
            raise AgentError(str(error) or type(error).__name__, run.report.result(failed=True)) from error
        except asyncio.CancelledError as cancelled:
            for notice in run.report.result(failed=True).notices:
                cancelled.add_note(notice)
            raise
        finally:
            _answering.remove(id(conversation))
        return run.report.result()


class _AgentRun:
    def __init__(
        self,
        setup: _AgentSetup,
        conversation: Conversation,
        text: str,
        allow_writes: bool,
        context: Mapping[str, Any] | None,
    ) -> None:
        self._setup = setup
        self._conversation = conversation
        self._text = text
        self._scope = conversation.tenant, conversation.user_id
        self._permissions: CallOptions = {"allow_writes": allow_writes, "context": dict(context) if context else None}
        self._identity: CallOptions = {
            "tenant": conversation.tenant,
            "user_id": conversation.user_id,
            "session_id": conversation.id,
            "keep": setup.pause_on_timeout,  # or checking on a slow read would start it again
        }
        self._has_sent = False
        self.report = RunReport()

    async def converse(self) -> None:
        conversation = self._conversation
        length, shown = len(conversation.messages), dict(conversation.shown)
        try:
            await self._steps()
        except BaseException:
            if self.report.steps <= 1 and not self._has_sent:
                # The message itself may be what the API refuses, and would then fail every later run.
                del conversation.messages[length:]
                conversation.shown = shown
            raise

    async def _steps(self) -> None:
        setup, messages = self._setup, self._conversation.messages
        tools = await setup.client.tools(for_model=True, **(self._identity | self._permissions))
        offered = definitions(setup.model.provider, tools)
        await self._open(tools)
        while True:
            self.report.steps += 1
            if last := self.report.steps == setup.max_steps:
                self.report.endings.append(
                    f"The limit of {self.report.steps} steps was reached, so the work may be unfinished."
                )
                messages.append({"role": "user", "content": _LAST_STEP})
            answer = await setup.model.fetch_answer([setup.system, *messages], offered, may_call=not last)
            if last or answer.flaw or not answer.calls:
                return self._close(answer)
            await self._act(answer)

    async def _open(self, tools: list[ToolDescriptor]) -> None:
        """Add the user's message, after whatever the model has not yet been told of earlier calls."""
        conversation, memory = self._conversation, self._setup.memory
        self._repeats = Repeats(conversation.held, tools, self._setup.retention_seconds)
        recalled: list[Action] = []
        if memory is not None:
            # Memory lags behind the conversation if it failed just after a call.
            unsettled = await memory.unsettled(*self._scope)
            self._repeats.adopt([a for a in unsettled if conversation.shown.get(a.id, "unknown") in UNSETTLED])
            recalled = await memory.recall(*self._scope, self._text, _RECALL_LIMIT)
        for plan in self._repeats.inquiries():
            permissions: CallOptions = {
                "allow_writes": plan.request["allow_writes"],
                "context": plan.request["context"],
            }
            (reply,) = await answers(self._setup.client, [plan.call], self._identity | permissions)
            action = self._conclude(plan, reply)[0]
            self._repeats.note(plan, action)
            if action.status == "pending" and action.error != plan.action.error:
                conversation.shown.pop(action.id, None)  # approved and started, so "has not run" is no longer true
            if action.status != "pending":
                self.report.actions[action.id] = action
                self.report.earlier.add(action.id)
            await self._remember([action])
        for id, held in conversation.held.items():
            if conversation.shown.get(id) != held.action.status:  # a run that was cut short told nobody
                self.report.actions[id] = held.action
        known = {a.id: a for a in recalled if a.id not in conversation.shown} | self.report.actions
        news = [action for id, action in known.items() if conversation.shown.get(id) != action.status]
        if news:
            self._tell(_RECALLED, news)
        conversation.messages.append({"role": "user", "content": self._text})

    async def _act(self, answer: Answer) -> None:
        permissions = restrict_writes(self._permissions, [answer.permit])
        if permissions != self._permissions and UNKNOWN_FINISH not in self.report.endings:
            self.report.endings.append(UNKNOWN_FINISH)
        # Random, since a counter would repeat call ids in a conversation that was restored from an old copy.
        options = self._identity | permissions
        options["turn"] = secrets.token_hex(4)
        options["user_request"] = clean(self._text, _LONGEST_USER_REQUEST)
        named = (replace(call, tool=clean(str(call.tool), MAX_NAME_LENGTH), call_id=None) for call in answer.calls)
        calls = [identify(call, position, options) for position, call in enumerate(named)]
        plans = self._repeats.plan(calls, permissions)
        sending = [plan for plan in plans if plan.send]
        # On record as unknown before it is sent, so that no crash can leave an effect that nobody knows of.
        await self._remember([plan.action for plan in sending if plan.action.status in UNSETTLED])
        for plan in sending:
            self._record(plan, plan.action)
        self._has_sent = True
        arrived = iter(await answers(self._setup.client, [plan.call for plan in sending], options))
        replies, outcomes, repeats = [], [], []
        for plan in plans:
            action, reply = self._conclude(plan, next(arrived) if plan.send else None)
            self._record(plan, action)
            outcomes.append(action)
            replies.append(reply)
            if plan.is_repeat:
                self.report.earlier.add(action.id)
                self.report.repeated.add(action.id)
                repeats.append(action)
        shown = result_messages(self._setup.model.provider, answer.calls, replies, max_chars=self._setup.max_chars)
        # Together, since the APIs refuse a conversation in which a call has no result.
        self._conversation.messages.extend([answer.message, *shown])
        self._conversation.shown |= {action.id: action.status for action in outcomes}
        if repeats:
            self._tell(_REPEATED, repeats)
        await self._remember(outcomes)

    def _conclude(self, plan: PlannedCall, reply: Reply | None) -> tuple[Action, Reply]:
        if reply is None or not plan.is_answered_by(reply):
            return plan.action, self._reply_from(plan.action)
        self.report.answered.add(plan.action.id)
        if self._setup.pause_on_timeout and reply.error == "in_progress":
            reply = reply.model_copy(update={"waiting": True})
        return self._repeats.conclude(plan, reply), reply

    def _reply_from(self, action: Action) -> Reply:
        """What is known of a call, as a reply. For a repeat that was not sent, or whose real reply would mislead."""
        done = action.status == "done"
        error = "in_progress" if is_under_way(action) else _ERROR_OF_STATUS.get(action.status, "outcome_unknown")
        return Reply(
            id=action.id,
            request_id=action.request_id,
            tenant=self._conversation.tenant,
            final=action.status != "pending",
            ok=done,
            content=action.summary,
            error=None if done else error,
            trust=action.trust,
        )

    def _record(self, plan: PlannedCall, action: Action) -> None:
        self._repeats.note(plan, action)
        self.report.actions[action.id] = action

    def _tell(self, heading: str, actions: Sequence[Action]) -> None:
        text = "\n\n".join([heading, *map(for_model, actions)])
        self._conversation.messages.append({"role": "user", "content": text})
        self._conversation.shown |= {action.id: action.status for action in actions}

    async def _remember(self, actions: Sequence[Action]) -> None:
        if actions and self._setup.memory is not None:
            await self._setup.memory.store(*self._scope, actions)

    def _close(self, answer: Answer) -> None:
        self.report.reply = answer.text
        is_plain = answer.text.strip() and not answer.calls and not answer.flaw
        self._conversation.messages.append(answer.message if is_plain else said(answer.text))
        if answer.flaw:
            self.report.endings.append(f"The model's answer {answer.flaw}.")
        elif not answer.text.strip():
            self.report.endings.append("The model gave no answer.")
        if answer.calls:
            self.report.endings.append("The last calls that the model asked for were not made.")
