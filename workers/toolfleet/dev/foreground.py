"""What `toolfleet dev` does: the embedded fleet, reachable at the addresses that the settings name."""

import asyncio
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from toolfleet.dev.fleet import dev_fleet
from toolfleet.dev.web import or_any_port, serving_web
from toolfleet.settings import Settings, split_address
from toolfleet.tools import Toolbox
from toolfleet_contracts.descriptor import CATALOG_TOOL

_LOOPBACK = ("127.0.0.1", "localhost")


def echo_app() -> Toolbox:
    tools = Toolbox()

    @tools.tool(effect="read")
    async def echo(text: str = "") -> str:
        """Return the text that it is given."""
        return text

    return tools


async def serve_in_foreground(
    tools: Toolbox, app: str | None, wanted: Settings, pools: list[str], stopping: asyncio.Event
) -> None:
    async with AsyncExitStack() as stack:
        chosen = {"reload": True} | wanted.model_dump(exclude_unset=True)
        chosen["http"] = chosen.get("http") or or_any_port(wanted.http)
        actual = await stack.enter_async_context(dev_fleet(tools, app, pools, **chosen))
        exports = []
        if not await _forward(stack, split_address(wanted.kafka.split(",")[0]), split_address(actual.kafka)):
            exports.append(f"TOOLFLEET_KAFKA={actual.kafka}")
        if not await _forward(stack, _redis_address(wanted.redis), _redis_address(actual.redis)):
            exports.append(f"TOOLFLEET_REDIS={actual.redis}")
        web = await stack.enter_async_context(serving_web(actual, _first_call(app)))
        print("This is an embedded broker and ledger, not Kafka and Redis. Nothing is durable: Ctrl-C forgets it all.")
        if exports:
            print(f"The usual addresses are taken or remote. To reach this fleet:\n  export {' '.join(exports)}")
        if actual.store and not wanted.store:
            print(f"Files are in a temporary folder. To upload one: export TOOLFLEET_STORE={actual.store}")
        print(f"Tools: {', '.join(tools.names()) or 'none'}")
        if app and actual.reload:
            print("Edits to the app take effect when they are saved.")
        print(web)
        print("ready; in another terminal: toolfleet call TOOL '{...}' --tenant acme", flush=True)
        await stopping.wait()


def _first_call(app: str | None) -> dict[str, object]:
    """One that is sure to work and to change nothing. An app's own tools may need arguments that we cannot guess."""
    if app is None:
        return {"tool": "echo", "arguments": {"text": "hello"}}
    return {"tool": CATALOG_TOOL, "arguments": {}, "allow_writes": True}


def _redis_address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or 6379


async def _forward(stack: AsyncExitStack, wanted: tuple[str, int], actual: tuple[str, int]) -> bool:
    """The embedded broker picks its own port, so connections to the wanted one are passed on."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*actual)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    if wanted[0] not in _LOOPBACK or not wanted[1]:
        return False
    try:
        server = await asyncio.start_server(connect, "127.0.0.1", wanted[1])
    except OSError:
        return False
    stack.callback(server.close)
    return True
