"""A worker that serves while its tools change."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from scripts.stack import free_port
from tests.support.waiting import eventually
from toolfleet import BlockingClient, Client, Toolbox
from toolfleet.admin import Approvals, Connections
from toolfleet.dev import dev_fleet
from toolfleet.tools.loading import load_app

EDITED = """
import asyncio, os, pathlib
tools = Toolbox()
WORD = {word!r}

@tools.tool(effect="read", timeout=120)
async def slow():
    pathlib.Path("started").touch()
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    return WORD

@tools.tool(effect="read", isolation="process", processes=1)
def apart():
    return [WORD, os.getpid()]
"""
GREET = "\n@tools.tool(effect='read')\ndef greet():\n    return WORD\n"


def test_an_edit_under_dev_changes_the_next_call_of_a_connected_client_and_a_deletion_retires(write, tmp_path):
    def save(text, said):
        earlier = log.read_text().count(said)
        write("shop.py", text)
        eventually(lambda: log.read_text().count(said) > earlier, said)

    write("shop.py", EDITED.format(word="one") + GREET)
    kafka, log = f"127.0.0.1:{free_port()}", tmp_path / "log"
    flags = ["--kafka", kafka, "--redis", f"redis://127.0.0.1:{free_port()}/0", "--http", "127.0.0.1:0"]
    command = [sys.executable, "-m", "toolfleet", "dev", "shop:tools", *flags]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as dev:
        try:
            eventually(lambda: "ready;" in log.read_text() or dev.poll() is not None, "dev to be ready")
            with BlockingClient("acme", kafka=kafka) as client, ThreadPoolExecutor() as threads:
                assert client.call("greet").content == "one"
                _, old_process = client.call("apart").content
                running = threads.submit(client.call, "slow")
                eventually((tmp_path / "started").exists, "the slow call to start")

                save(EDITED.format(word="two") + GREET, "reloaded")
                assert (client.call("greet").content, client.call("apart").content[0]) == ("two", "two")
                (tmp_path / "go").touch()
                assert running.result().content == "one"
                eventually(lambda: not psutil.pid_exists(old_process), "the old subprocess to end")

                save(EDITED.format(word="three") + GREET + "oops", "NameError: name 'oops' is not defined")
                assert client.call("greet").content == "two"

                save(EDITED.format(word="four"), "reloaded")
                assert client.call("greet").error == "unknown_tool"
                assert [tool.name for tool in client.tools()] == ["apart", "slow"]
            dev.terminate()
            assert dev.wait(60) == 0
        finally:
            dev.kill()
            print(log.read_text())


HOOKED = """
import db
tools = Toolbox()

@tools.on_startup
def connect():
    db.events.append("open {n}")
    {fault}
    tools.add("t{n}", lambda ctx, arguments: db.events[-1], {{}}, effect="read")

@tools.on_shutdown
def close():
    db.events.append("close {n}")
"""


async def test_old_hooks_end_before_new_ones_start_and_start_again_if_those_fail(write):
    async def save(n, fault, last):
        write("shop.py", HOOKED.format(n=n, fault=fault))
        await asyncio.to_thread(eventually, lambda: events[-2:] == last, "the hooks")

    write("db.py", "events = []")
    write("shop.py", HOOKED.format(n=1, fault=""))
    tools, events = load_app("shop:tools"), sys.modules["db"].events
    async with dev_fleet(tools, "shop:tools", reload=True) as settings, Client("a", kafka=settings.kafka) as client:
        await save(2, "", ["close 1", "open 2"])
        assert ((await client.call("t2")).content, (await client.call("t1")).error) == ("open 2", "unknown_tool")
        await save(3, "1 / 0", ["close 3", "open 2"])
        assert (await client.call("t2")).content == "open 2"
    assert events == ["open 1", "close 1", "open 2", "close 2", "open 3", "close 3", "open 2", "close 2"]


def test_the_fixture_serves_a_fleet_that_follows_its_toolbox(start_fleet, monkeypatch):
    monkeypatch.setenv("TOOLFLEET_KAFKA_TLS", "true")  # as in a shell that is set up for real servers
    tools, late, opened, paid = Toolbox(), Toolbox(), threading.Event(), []
    client = start_fleet(tools)
    late.on_startup(opened.set)
    late.add("pay", lambda ctx, arguments: paid.append(ctx.tenant), {}, effect="write")
    tools.include(late)
    assert opened.wait(60)
    with BlockingClient("test") as own:  # finds the fleet through the variables
        replies = [each.call("pay", id="1", allow_writes=True) for each in (client, own)]
    assert ([reply.replayed for reply in replies], paid) == ([False, True], ["test"])


async def test_an_approval_is_for_the_scope_that_was_asked_about():
    async def send(id, **options):
        return (await client.call("wire", id=id, request_id=id, allow_writes=True, **options)).error

    tools, ran, special = Toolbox(), [], {"1", "2"}
    tools.add("wire", lambda ctx, arguments: ran.append("usual"), {}, effect="irreversible")
    gated = {"scope": "special", "available": lambda ctx: ctx.id in special}
    tools.add("wire", lambda ctx, arguments: ran.append("special"), {}, effect="irreversible", **gated)
    async with (
        dev_fleet(tools) as settings,
        Client("a", kafka=settings.kafka) as client,
        Connections(settings) as connections,
    ):
        assert [await send(id) for id in "123"] == ["pending_approval"] * 3
        special ^= {"2", "3"}
        for id in "123":
            await Approvals(connections).decide("a", id, approve=True, by="ann", level="admin")
        assert await send("1", wait_for_approval=True) is None
        for id in "23":
            assert await send(id) == "pending_approval"
            await Approvals(connections).decide("a", id, approve=True, by="ann", level="admin")
            assert await send(id, wait_for_approval=True) is None
    assert ran == ["special", "usual", "special"]
