"""The gateway and the console beside the embedded fleet.

Any web page in the developer's browser can send requests to loopback. So both ask for a token here too, which only the
terminal shows, and answer only to loopback's own host names.
"""

import json
import shlex
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolfleet.admin import Connections
from toolfleet.admin.tokens import Tokens, make_token
from toolfleet.console import console_app
from toolfleet.gateway import Gateway
from toolfleet.settings import Settings, split_address
from toolfleet.telemetry.http import serving
from toolfleet.web.access import allowed_hosts

# Not those of `toolfleet console` and `toolfleet gateway`, which may run beside it.
CONSOLE, GATEWAY = "127.0.0.1:8480", "127.0.0.1:8482"


@asynccontextmanager
async def serving_web(settings: Settings, first_call: dict[str, object]) -> AsyncIterator[str]:
    """Yields what to tell the developer."""
    hosts = allowed_hosts("127.0.0.1", ())
    admin_secret, admin = make_token("dev", "admin")
    caller_secret, caller = make_token("dev", "caller", ["acme"], allow_writes=True)
    every_tenant = caller.model_copy(update={"tenants": None})  # which no tokens file may give a caller
    async with (
        Gateway(settings, Tokens(every_tenant), hosts).serving(or_any_port(GATEWAY)) as gateway,
        Connections(settings) as connections,
        serving(console_app(connections, Tokens(admin), hosts), or_any_port(CONSOLE)) as console,
    ):
        body = shlex.quote(json.dumps({"tenant": "acme", "id": "try-1"} | first_call))
        yield (
            f"The console is at http://{console}/ and takes this token:\n  {admin_secret}\n"
            f"The gateway is at http://{gateway}/ and needs a new id for each new call:\n"
            f"  curl http://{gateway}/v1/calls -H 'Authorization: Bearer {caller_secret}' -d {body}"
        )


def or_any_port(address: str) -> str:
    """This address of loopback, or if its port is taken, one that picks a free port."""
    host, port = split_address(address)
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return f"{host}:0"
    return address
