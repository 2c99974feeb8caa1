"""What `toolfleet dev` does: the embedded fleet, reachable at the addresses that the settings name."""

import asyncio
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from toolfleet.dev.fleet import dev_fleet
from toolfleet.settings import Settings, split_address
from toolfleet.tools import Toolbox

_LOOPBACK = ("127.0.0.1", "localhost")


def echo_app() -> Toolbox:
    tools = Toolbox()

    @tools.tool(effect="read")
    async def echo(text: str = "") -> str:
        """Return the text that it is given."""
        return text

    return tools


async def serve_in_foreground(tools: Toolbox, app: str | None, wanted: Settings, stopping: asyncio.Event) -> None:
    async with AsyncExitStack() as stack:
        chosen = {"http": wanted.http, "reload": True} | wanted.model_dump(exclude_unset=True)
        actual = await stack.enter_async_context(dev_fleet(tools, app, **chosen))
        exports = []
        if not await _forward(stack, split_address(wanted.kafka.split(",")[0]), split_address(actual.kafka)):
            exports.append(f"TOOLFLEET_KAFKA={actual.kafka}")
        if not await _forward(stack, _redis_address(wanted.redis), _redis_address(actual.redis)):
            exports.append(f"TOOLFLEET_REDIS={actual.redis}")
        print("This is an embedded broker and ledger, not Kafka and Redis. Nothing is durable: Ctrl-C forgets it all.")
        if exports:
            print(f"The usual addresses are taken or remote. To reach this fleet:\n  export {' '.join(exports)}")
        print(f"Tools: {', '.join(tools.names()) or 'none'}")
        if app and actual.reload:
            print("Edits to the app take effect when they are saved.")
        print("ready; in another terminal: toolfleet call TOOL '{...}' --tenant acme", flush=True)
        await stopping.wait()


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
