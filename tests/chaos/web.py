"""A gateway and an MCP server, and callers that use HTTP. As the manual says, each repeats its call until it ends."""

import json
import threading
import time
import traceback
from dataclasses import dataclass
from http.client import HTTPException

from tests.gateway.web import Caller
from tests.support.fleet import TOOLFLEET
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess
from toolfleet.admin.tokens import add_token, make_token

GATEWAY, MCP = "gateway", "mcp"
MCP_TENANT = "acme"
NOT_SENT = "not sent"
_WAIT_SECONDS = 30
_MCP_VERSION = "2026-07-28"


@dataclass
class Told:
    """What a server said about a request."""

    name: tuple
    outcome: str
    """`ok`, an error code, or NOT_SENT."""


class Web:
    """A context manager."""

    def __init__(self, fleet, tenants, mishaps):
        self.told = []
        self.servers = {}
        self.started = []
        self.waiting = {GATEWAY: set(), MCP: set()}
        """The calls that have no final answer yet."""
        self._fleet, self._mishaps = fleet, mishaps
        self._addresses, self._over = {}, threading.Event()
        self._secret, token = make_token("chaos", "caller", list(tenants), True)
        add_token(tokens := fleet.folder / "tokens.toml", token)
        self._flags = {
            GATEWAY: ["--tokens", tokens],
            MCP: ["--tenant", MCP_TENANT, "--allow-writes", "--wait-seconds", str(_WAIT_SECONDS)],
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._over.set()
        for server in self.started:
            server.kill()

    def start(self, route):
        """Whether it came up. It may not while Kafka is down."""
        fleet, command = self._fleet, [*TOOLFLEET, route, "--listen", "127.0.0.1:0", *self._flags[route]]
        log = fleet.folder / f"{route}-{len(self.started)}.log"
        self.started.append(server := WorkerProcess(command, fleet.environment(), fleet.folder, log))

        def addresses():
            return [line["text"].split("/")[2] for line in server.logs() if " is at http" in line.get("text", "")]

        eventually(lambda: addresses() or not server.alive, f"the {route} to start")
        if not server.alive:
            server.wait_exit()
            return False
        self.servers[route], self._addresses[route] = server, addresses()[0]
        return True

    def send(self, route, fields, key):
        self.waiting[route].add((fields["tenant"], fields["id"]))
        threading.Thread(target=self._see_through, args=[route, fields, key], daemon=True).start()

    def _see_through(self, route, fields, key):
        try:
            while not self._over.is_set() and not self._ask(route, fields, key):
                time.sleep(1)
        except Exception:
            self._mishaps.append(f"a caller of the {route}: {traceback.format_exc()}")
        self.waiting[route].remove((fields["tenant"], fields["id"]))

    def _ask(self, route, fields, key):
        """Whether the call has ended."""
        caller = Caller(self._addresses[route], self._secret)
        try:
            reply = _post(caller, fields) if route == GATEWAY else _call_tool(caller, fields, key)
        except (OSError, HTTPException):  # the server was killed
            return False
        if not (reply and reply["final"]):
            return False
        outcome = "ok" if reply["ok"] else reply.get("error") or NOT_SENT
        self.told.append(Told((fields["tenant"], reply["id"], reply["request_id"]), outcome))
        return outcome != NOT_SENT


def _post(caller, fields):
    answer = caller.post(fields, _WAIT_SECONDS)
    assert answer.status in (200, 202, 503), answer.text
    return json.loads(answer.text) if answer.status == 200 else None


def _call_tool(caller, fields, key):
    meta = {"protocolVersion": _MCP_VERSION, "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()} | {"toolfleet/id": key}
    params = {"name": fields["tool"], "arguments": fields["arguments"], "_meta": meta}
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"mcp-protocol-version": _MCP_VERSION, "mcp-method": "tools/call", "mcp-name": fields["tool"]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    answer = caller.send("POST", "/mcp", body, **headers)
    assert answer.status == 200, answer.text
    message = json.loads(answer.text.rpartition("data: ")[2])  # a slow answer is the last event of a stream
    assert "result" in message, message
    return message["result"]["_meta"]["toolfleet/reply"]
