"""`toolfleet mcp`."""

import asyncio
import signal
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from toolfleet.cli.common import KAFKA, STORE, fail, listening_host, server_option, with_settings
from toolfleet.settings import Settings
from toolfleet_contracts.words import MAX_NAME_LENGTH

_LISTEN = "--listen (TOOLFLEET_MCP_LISTEN)"
_DEFAULT_ADDRESS = "127.0.0.1:8471"
_LISTING_SECONDS = 20
_option = partial(server_option, "mcp")


@with_settings(*KAFKA, *STORE, "max_request_bytes", "max_depth", "log_level", "log_format")
def mcp(
    tenant: Annotated[str | None, _option("tenant", "The tenant of every call.", "TENANT")] = None,
    allow_writes: Annotated[bool, _option("allow-writes", "Offer the tools that change things.")] = False,
    user_id: Annotated[str | None, _option("user-id", "The end user of every call.", "USER")] = None,
    http: Annotated[bool, _option("http", f"Serve streamable HTTP on {_DEFAULT_ADDRESS}, not stdio.")] = False,
    listen: Annotated[str | None, _option("listen", "Serve HTTP there. Port 0 picks a free port.", "HOST:PORT")] = None,
    file: Annotated[Path | None, _option("tokens", "A tokens file, whose callers may use HTTP.", "FILE")] = None,
    named: Annotated[
        list[str] | None, _option("allow-host", "A host name that clients use. May be repeated.", "NAME")
    ] = None,
    wait: Annotated[float, _option("wait-seconds", "Answer 'not finished' after this long.", "N", min=0.1)] = 50,
    poll: Annotated[float, _option("poll-seconds", "How often to look for changed tools.", "N", min=0.1)] = 5,
    most: Annotated[int | None, _option("max-chars", "Cut results to this many characters.", "N", min=200)] = None,
    *,
    settings: Settings,
) -> None:
    """Serve the fleet's tools to MCP clients, over stdio or HTTP.

    Who is calling comes from --tenant, --allow-writes and --user-id, or with --tokens from each request's token.
    """
    listen = listen or (_DEFAULT_ADDRESS if http else None)
    if (file or named) and not listen:
        fail("--tokens and --allow-host are for HTTP; add --http or --listen", 2)
    if file and (tenant or allow_writes or user_id):
        fail("with --tokens, each token gives the tenant, the user and the right to write; leave out those flags", 2)
    if not file and not 0 < len(tenant or "") <= MAX_NAME_LENGTH:
        fail(f"name a tenant of up to {MAX_NAME_LENGTH} characters with --tenant, or give --http and --tokens", 2)
    hosts = _hosts(listen, named or [], has_tokens=file is not None) if listen else None
    if not find_spec("mcp"):
        fail("this needs the mcp extra: pip install 'toolfleet[mcp]'", 2)

    from toolfleet.admin.tokens import Tokens
    from toolfleet.client import Client
    from toolfleet.integrations.mcp.calls import Caller
    from toolfleet.integrations.mcp.server import McpService
    from toolfleet.integrations.mcp.transports import PATH, http_app, serve_stdio
    from toolfleet.telemetry.http import serving
    from toolfleet.worker.process.running import on_signals

    tokens = Tokens(file) if file else None
    caller = Caller(tenant, allow_writes, user_id) if tenant else None

    async def serve() -> None:
        async with (
            Client(timeout=_LISTING_SECONDS, **settings.model_dump()) as client,
            McpService(client, caller, wait_seconds=wait, poll_seconds=poll, max_chars=most) as service,
        ):
            if not listen:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for the thread that reads the input
                if sys.stdin.isatty():
                    print("Serving MCP on standard input and output. For HTTP, add --http.", file=sys.stderr)
                await serve_stdio(service)
                return
            stopping = asyncio.Event()
            on_signals(stopping.set)
            async with (
                http_app(service, tokens, hosts, settings.max_request_bytes) as app,
                serving(app, listen, _LISTEN) as address,
            ):
                print(f"The MCP server is at http://{address}{PATH}", flush=True)
                await stopping.wait()
                await service.drain()

    try:
        asyncio.run(serve())
    except ExceptionGroup as errors:  # the SDK's task group wraps even a port that is in use
        raise errors.exceptions[0] from None


def _hosts(listen: str, named: list[str], *, has_tokens: bool) -> frozenset[str] | None:
    from toolfleet.web.access import allowed_hosts

    host = listening_host(listen, _LISTEN)
    if not has_tokens and (named or allowed_hosts(host, ()) is None):
        fail(
            "other machines could then call as this tenant: listen on loopback with no --allow-host, or use --tokens", 2
        )
    return allowed_hosts(host, named)
