"""`toolfleet chat`."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.common import KAFKA, fail, with_settings
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import printable

if TYPE_CHECKING:
    from toolfleet.agent import AgentResult

# Spaces and joiners that ordinary writing needs, and that `printable` would escape.
_ESCAPABLE = re.compile("[^\u00a0\u200c\u200d\u202f\u3000]+")


class Provider(StrEnum):
    openai = "openai"
    anthropic = "anthropic"


@with_settings(*KAFKA, "retention_seconds")
def chat(
    tenant: Annotated[str, typer.Option(help="The tenant that the calls belong to.", show_default=False)],
    model: Annotated[str, typer.Option(help="The model's name.", show_default=False)],
    provider: Annotated[
        Provider | None, typer.Option(help="The model's API. [default: anthropic for claude*, else openai]")
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="A compatible API's URL. [default: the SDK's]")] = None,
    user_id: Annotated[str | None, typer.Option(help="The end user of the calls. [default: your login name]")] = None,
    allow_writes: Annotated[bool, typer.Option("--allow-writes", help="Offer the tools that change things.")] = False,
    memory: Annotated[Path | None, typer.Option(help="A SQLite file in which to remember actions.")] = None,
    instructions: Annotated[str, typer.Option(help="The system prompt.", show_default=False)] = "",
    max_steps: Annotated[int, typer.Option(min=2, help="How many times one message may ask the model.")] = 10,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the fleet's replies.")] = 60,
    *,
    settings: Settings,
) -> None:
    """Talk to a model that has the fleet's tools.

    Each line is one message. The key comes from OPENAI_API_KEY or ANTHROPIC_API_KEY.
    Exits 1 if any message could not be answered.
    """
    import asyncio
    import getpass

    from toolfleet.agent import Agent, AgentError, AgentResult, AnthropicModel, Conversation, OpenAIModel, SQLiteMemory
    from toolfleet.client import Client

    try:
        conversation = Conversation(tenant=tenant, user_id=getpass.getuser() if user_id is None else user_id)
    except (ValueError, KeyError, OSError):
        fail("give --tenant and --user-id, each as text of 1 to 256 characters", 2)
    if settings.log_level == "info":  # the SDKs would log each request into the middle of the conversation
        logging.getLogger().setLevel(logging.WARNING)
    is_anthropic = provider is Provider.anthropic if provider else model.startswith("claude")
    speaker = (AnthropicModel if is_anthropic else OpenAIModel)(model, base_url=base_url)
    stack = AsyncExitStack()

    async def start() -> Agent:
        await stack.enter_async_context(speaker)
        if store := SQLiteMemory(memory) if memory else None:
            await store.unsettled(tenant, conversation.user_id)  # a bad file is refused before anything is typed
        client = await stack.enter_async_context(Client(tenant, timeout=timeout, **settings.model_dump()))
        return Agent(client, speaker, memory=store, instructions=instructions, max_steps=max_steps)

    async def answer(line: str) -> bool:
        try:
            _show(await agent.run(conversation, line, allow_writes=allow_writes))
        except AgentError as error:
            _show(error.result)
            print(f"toolfleet: {printable(str(error))}", file=sys.stderr)
            return False
        except asyncio.CancelledError as cancelled:
            print()
            _show(AgentResult(notices=getattr(cancelled, "__notes__", [])))
            raise
        return True

    failed = False
    # The loop runs only while a message is being answered, so that Ctrl-C at the prompt needs no thread.
    with asyncio.Runner() as runner:
        try:
            agent = runner.run(start())
            for line in _lines():
                failed |= not runner.run(answer(line))
        finally:
            runner.run(stack.aclose())
    raise typer.Exit(1 if failed else 0)


def _lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    if typed := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - gives input() editing and history
    with suppress(EOFError):
        while True:
            if line := input("> " if typed else "").strip():
                yield line
    if typed:
        print()


def _show(result: "AgentResult") -> None:
    # The model's lines are indented, so that it cannot forge a notice.
    for line in result.reply.splitlines():
        text = _ESCAPABLE.sub(lambda found: printable(found[0]), line.expandtabs(4))
        print(f"  {text}".rstrip())
    for notice in result.notices:
        print(f"! {printable(notice)}")
    sys.stdout.flush()
