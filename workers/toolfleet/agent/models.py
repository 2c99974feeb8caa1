"""Language models, reached through their makers' SDKs. Each SDK is imported when its model is made."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from toolfleet.errors import SetupError, UsageError
from toolfleet.tools.text import clean
from toolfleet_contracts import ToolCall
from toolfleet_contracts.providers import Provider, read_turn
from toolfleet_contracts.providers.finish import Finish, Permit

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

Message = dict[str, Any]

_FLAWS = {
    Permit.CUT_OFF: "was cut off at the token limit",
    Permit.REFUSED: "was a refusal",
    Permit.FAILED: "was reported as faulty by its API",
}
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")


class ModelError(Exception):
    """A model could not be asked, or its answer could not be read. The message is one line."""


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    calls: list[ToolCall]
    message: Message
    """As the API wants it back."""
    finish: Finish

    @property
    def permit(self) -> Permit:
        """For the answer as a whole."""
        return self.finish.permit(is_last=True)

    @property
    def flaw(self) -> str | None:
        """Why the answer is unusable, worded to end a sentence: "was a refusal"."""
        return _FLAWS.get(self.permit)


class Model(ABC):
    """Also an async function from messages to text, and an async context manager that closes a client of its own."""

    provider: ClassVar[Provider]
    _client_class: ClassVar[str]
    _key_variable: ClassVar[str]

    def __init__(
        self, name: str, client: Any, base_url: str | None, api_key: str | None, options: dict[str, Any]
    ) -> None:
        if taken := options.keys() & {"model", "messages", "system", "tools", "tool_choice", "stream", "n"}:
            raise TypeError(f"{min(taken)} is not an option that can be set here")
        if client is not None and (base_url or api_key):
            raise TypeError("pass either a client, or base_url and api_key")
        try:
            sdk = import_module(self.provider)
        except ImportError as error:
            raise SetupError(
                f'{type(self).__name__} needs the {self.provider} extra: pip install "toolfleet[{self.provider}]"'
            ) from error
        self.name = name
        self._options = options
        self._owns_client = client is None
        try:
            self._client = client or getattr(sdk, self._client_class)(base_url=base_url, api_key=api_key)
        except Exception as error:
            raise UsageError(f"the {self.provider} SDK cannot start: {_one_line(error)}") from error

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owns_client:
            await self._client.close()

    async def __call__(self, messages: Sequence[Message]) -> str:
        return (await self.fetch_answer(messages)).text

    async def fetch_answer(
        self, messages: Sequence[Message], tools: Sequence[Message] = (), *, may_call: bool = True
    ) -> Answer:
        who = f"{self.name} at {self._client.base_url.copy_with(userinfo=b'', query=None)}"
        try:
            response = await self._send(list(messages), list(tools), may_call)
        except Exception as error:
            hint = f" (check {self._key_variable})" if getattr(error, "status_code", None) == 401 else ""
            raise ModelError(f"asking {who} failed: {_one_line(error)}{hint}") from error
        try:
            text, message = self._read(response)
            turn = read_turn(self.provider, response)
            return Answer(_encodable(text), turn.calls, _encodable(message), turn.finish)
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # the SDKs do not check what comes back
            raise ModelError(f"{who} did not answer in the {self.provider} format; check the base URL") from error

    @abstractmethod
    async def _send(self, messages: list[Message], tools: list[Message], may_call: bool) -> Any: ...

    @abstractmethod
    def _read(self, response: Any) -> tuple[str, Message]: ...


class OpenAIModel(Model):
    """A model behind Chat Completions, OpenAI's or a compatible server's. `options` go into each request."""

    provider = "openai"
    _client_class = "AsyncOpenAI"
    _key_variable = "OPENAI_API_KEY"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: "AsyncOpenAI | None" = None,
        **options: Any,
    ) -> None:
        super().__init__(name, client, base_url, api_key, options)

    async def _send(self, messages: list[Message], tools: list[Message], may_call: bool) -> Any:
        offer = {"tools": tools, **({} if may_call else {"tool_choice": "none"})} if tools else {}
        return await self._client.chat.completions.create(model=self.name, messages=messages, **offer, **self._options)

    def _read(self, response: Any) -> tuple[str, Message]:
        said = response.choices[0].message
        message = {"role": "assistant", "content": said.content}
        # Compatible servers that return a model's reasoning refuse a later request that leaves it out.
        extra = said.model_extra or {}
        message |= {name: extra[name] for name in _REASONING if extra.get(name) is not None}
        if said.tool_calls:
            # Whole, since some compatible servers keep a signature in each call and want it back.
            message["tool_calls"] = [{"type": "function"} | call.to_dict(warnings=False) for call in said.tool_calls]
        return "".join([said.content or said.refusal or ""]), message  # join raises TypeError if that is not text


class AnthropicModel(Model):
    """A model behind Anthropic's Messages API, or a compatible server. `options` go into each request."""

    provider = "anthropic"
    _client_class = "AsyncAnthropic"
    _key_variable = "ANTHROPIC_API_KEY"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: "AsyncAnthropic | None" = None,
        max_tokens: int = 4096,
        **options: Any,
    ) -> None:
        super().__init__(name, client, base_url, api_key, options | {"max_tokens": max_tokens})

    async def _send(self, messages: list[Message], tools: list[Message], may_call: bool) -> Any:
        request = {"tools": tools, **({} if may_call else {"tool_choice": {"type": "none"}})} if tools else {}
        system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
        return await self._client.messages.create(
            model=self.name,
            messages=[message for message in messages if message["role"] != "system"],
            **({"system": system} if system else {}),
            **request,
            **self._options,
        )

    def _read(self, response: Any) -> tuple[str, Message]:
        # The API sends blank text blocks, and refuses them when they come back.
        blocks = [block for block in response.content if block.type != "text" or block.text.strip()]
        message = {"role": "assistant", "content": [block.to_dict(mode="python", warnings=False) for block in blocks]}
        return "".join(block.text for block in response.content if block.type == "text"), message


def said(text: str) -> Message:
    """An assistant's message that every API takes back: some refuse a blank one."""
    return {"role": "assistant", "content": _encodable(text) if text.strip() else "(no output)"}


def _encodable(value: Any) -> Any:
    """Half a surrogate pair, or a NaN, would make every later request of the conversation unsendable."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"), parse_constant=str)


def _one_line(error: Exception) -> str:
    return clean(" ".join(str(error).split()), 400) or type(error).__name__
