"""The gateway and the console of `toolfleet dev`."""

import json
import re
import shlex
import socket
import sys
from contextlib import ExitStack, suppress

import pytest

from scripts.stack import free_port
from tests.console.web import Person
from tests.gateway.web import Caller
from tests.support.waiting import eventually
from tests.support.workers import WorkerProcess
from toolfleet.dev.web import CONSOLE, GATEWAY
from toolfleet.settings import Settings, split_address


@pytest.mark.parametrize(("app", "answer"), [((), "hello"), (("examples.shop:tools",), "refund")])
def test_what_it_prints_works_even_if_its_ports_are_taken(pytestconfig, tmp_path, app, answer):
    with ExitStack() as stack:
        for address in (CONSOLE, GATEWAY, Settings().http):
            with suppress(OSError):  # taken already
                stack.enter_context(socket.create_server(split_address(address)))
        flags = ["--kafka", f"127.0.0.1:{free_port()}", "--redis", f"redis://127.0.0.1:{free_port()}/0"]
        command = [sys.executable, "-m", "toolfleet", "dev", *app, *flags]
        dev = WorkerProcess(command, None, pytestconfig.rootpath, tmp_path / "log")
        stack.callback(dev.kill)
        eventually(lambda: "ready;" in dev.tail() or not dev.alive, "dev to be ready")

        _, url, _, header, _, body = shlex.split(re.search("curl .*", dev.tail())[0])
        _, _, address, path = url.split("/", 3)
        caller = Caller(address, header.removeprefix("Authorization: Bearer "))
        reply = caller.send("POST", f"/{path}", body).json
        assert reply["ok"] and answer in str(reply["content"])
        assert caller.post(json.loads(body) | {"tenant": "globex"}).json["ok"]
        console = Person(*re.search(r"console is at http://(.*?)/.*\n *(\S+)", dev.tail()).groups())
        assert console.sign_in().get("/tools").status == 200

        # What a web page could send: no token, or anything at all under a name of its own that points at loopback.
        assert caller.send("POST", f"/{path}", body, authorization="").status == 401
        assert caller.send("POST", f"/{path}", body, host="page.example").status == 421
        assert Person(console.address).get("/tools").status == 303
        assert console.send("GET", "/tools", host="page.example").status == 421
        assert dev.stop() == 0
        assert "Traceback" not in dev.tail(), dev.tail()
