"""`toolfleet gateway`."""

import asyncio
import resource
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from toolfleet.cli.common import KAFKA, STORE, TOKENS_FILE, listening_host, server_option, with_settings
from toolfleet.settings import Settings

_LISTEN = "--listen (TOOLFLEET_GATEWAY_LISTEN)"
_option = partial(server_option, "gateway")


@with_settings(*KAFKA, *STORE, "max_request_bytes", "max_depth", "log_level", "log_format")
def gateway(
    file: Annotated[Path, TOKENS_FILE],
    listen: Annotated[
        str, _option("listen", "Where to listen. Port 0 picks a free port.", "HOST:PORT")
    ] = "127.0.0.1:8472",
    hosts: Annotated[
        list[str] | None, _option("allow-host", "A host name that clients use. May be repeated.", "NAME")
    ] = None,
    most: Annotated[int, _option("max-requests", "The most open requests. More get 503.", "N", min=1)] = 10_000,
    delay: Annotated[
        int, _option("stop-delay-seconds", "Serve this long after SIGTERM, for a load balancer.", "N", min=0)
    ] = 0,
    *,
    settings: Settings,
) -> None:
    """Serve the fleet's tools over HTTP.

    Its callers need no Kafka client. Make their tokens with:
    toolfleet tokens create NAME --role caller --tenant TENANT --tokens FILE
    """
    from toolfleet.admin.tokens import Tokens
    from toolfleet.gateway import Gateway
    from toolfleet.web.access import allowed_hosts
    from toolfleet.worker.process.running import on_signals, run_loop

    names, tokens = allowed_hosts(listening_host(listen, _LISTEN), hosts or ()), Tokens(file)

    async def serve() -> None:
        stopping = asyncio.Event()
        on_signals(stopping.set)
        server = Gateway(settings, tokens, names, most)
        async with server.serving(listen, _LISTEN) as address:
            print(f"The gateway is at http://{address}/", flush=True)
            await server.run_until(stopping, delay)

    _allow_open_files(2 * most + 1000)
    run_loop(serve())


def _allow_open_files(count: int) -> None:
    """Each request has a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a lower limit than the one that it reports
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))
