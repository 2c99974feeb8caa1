"""A real `toolfleet gateway` process, and a plain client for it."""

import json
import socket
import uuid
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from tests.console.web import Answer, link
from tests.support.fleet import TOOLFLEET
from tests.support.waiting import PATIENCE, eventually
from tests.support.workers import WorkerProcess
from toolfleet.admin.tokens import add_token, make_token

APP = "tests.gateway.app:tools"


def call(tool="write", arguments=None, **fields):
    return {"id": uuid.uuid4().hex[:12], "tool": tool, "arguments": arguments or {}, "allow_writes": True} | fields


class Caller:
    def __init__(self, address, secret):
        self.address, self.secret = address, secret

    def open(self, method, target, body=None, **headers):
        """A connection on which the request has been sent."""
        connection = HTTPConnection(self.address, timeout=PATIENCE)
        headers = {"authorization": f"Bearer {self.secret}"} | headers
        connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection

    def send(self, method, target, body=None, **headers):
        return answer_on(self.open(method, target, body, **headers))

    def post(self, body, wait=PATIENCE):
        return self.send("POST", link("/v1/calls", wait=wait), body)

    def get(self, path="/v1/call", **query):
        return self.send("GET", link(path, **query))

    def raw(self, data):
        """A socket on which a POST has been begun. `data` follows its first headers."""
        host, port = self.address.split(":")
        connection = socket.create_connection((host, int(port)), PATIENCE)
        start = f"POST /v1/calls HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.secret}\r\n"
        connection.sendall(start.encode() + data)
        return connection


def answer_on(connection):
    with closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


def next_event(response):
    """The name and data of a stream's next event, or None at its end."""
    if not (name := response.readline()):
        return None
    data, blank = response.readline(), response.readline()
    assert (name[:7], data[:6], blank) == (b"event: ", b"data: ", b"\n")
    return name[7:].decode().strip(), json.loads(data[6:])


class GatewayProcess(WorkerProcess):
    def __init__(self, fleet, flags, settings):
        self.tokens = fleet.folder / "tokens.toml"
        self.tokens.touch()
        command = [*TOOLFLEET, "gateway", "--listen", "127.0.0.1:0", "--tokens", self.tokens, *flags]
        environment = fleet.environment(**{"redis": "redis://127.0.0.1:1"} | settings)  # it must not need Redis
        super().__init__(command, environment, fleet.folder, fleet.folder / f"gateway-{uuid.uuid4().hex}.log")

    @property
    def http(self):
        def printed():
            assert self.alive, self.tail()
            return [line["text"] for line in self.logs() if "The gateway is at" in line.get("text", "")]

        return eventually(printed, "the gateway's address")[0].split("/")[2]

    def caller(self, *tenants, role="caller", allow_writes=True):
        secret, token = make_token(uuid.uuid4().hex, role, list(tenants or ["acme"]), allow_writes)
        add_token(self.tokens, token)
        return Caller(self.http, secret)

    def wait_waiting(self, count):
        self.wait_metric("toolfleet_gateway_requests_waiting", count)


@contextmanager
def running(fleet, *flags, **settings):
    gateway = GatewayProcess(fleet, flags, settings)
    try:
        yield gateway
    finally:
        gateway.kill()
