"""`toolfleet.testing` and `toolfleet tools`."""

import asyncio
import json
import subprocess
import sys

from toolfleet import Toolbox, ToolContext, ToolError, testing

APP = """
tools = Toolbox()
print("noise")

@tools.tool(effect="irreversible")
def wire(cents: int):
    '''Send money.'''
    return cents
"""


async def test_run_takes_the_workers_steps():
    tools, wired = Toolbox(), []

    @tools.tool(effect="irreversible", check=lambda cents: cents > 0, rate=1)
    def wire(cents: int):
        wired.append(cents)

    @tools.tool(effect="read", retries=1, retry_delay=0.01)
    async def flaky(ctx: ToolContext):
        if ctx.attempt == 1:
            raise ToolError("reset", "transport")

    @tools.tool(effect="write", timeout=0.05)
    async def hang():
        await asyncio.Event().wait()

    assert (await testing.run(tools, "wire", {"cents": 1})).error == "not_permitted"
    sent = ['{"cents": "x"}', {"cents": 0}, '```json\n{"cents": 1}\n```']
    errors = [(await testing.run(tools, "wire", each, allow_writes=True)).error for each in sent]
    assert (errors, wired) == (["invalid_arguments", "invalid_arguments", "pending_approval"], [])
    assert (await testing.run(tools, "wire", {"cents": 2}, allow_writes=True, approved=True)).ok
    assert wired == [2]
    assert (await testing.run(tools, "flaky")).attempts == 2
    assert (await testing.run(tools, "hang", allow_writes=True)).error == "outcome_unknown"


async def test_hooks_surround_each_call_unless_they_are_running():
    tools, events = Toolbox(), []
    tools.on_startup(lambda: events.append("("))
    tools.on_shutdown(lambda: events.append(")"))
    tools.add("t", lambda ctx, arguments: events.append("t"), {}, effect="read")
    await asyncio.gather(testing.run(tools, "t"), testing.run(tools, "t"))
    async with tools.running():
        await asyncio.gather(testing.run(tools, "t"), testing.run(tools, "t"))
    assert "".join(events) == "(t)(t)(tt)"


def test_the_plugin_imports_nothing_of_toolfleet():
    code = "import pytest_toolfleet, sys; assert not {'toolfleet', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def command(*words):
    done = subprocess.run([sys.executable, "-m", "toolfleet", "tools", *words], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout


def test_list_and_run(write):
    write("shop.py", APP)
    code, out = command("list", "shop:tools", "--allow-writes", "--json")
    assert (code, json.loads(out)["description"]) == (0, "Send money.")
    code, out = command("run", "shop:tools", "wire", '{"cents": 5}', "--allow-writes", "--approve")
    assert (code, json.loads(out)["content"]) == (0, 5)
    code, out = command("run", "shop:tools", "wire", '{"cents": 5}')
    assert (code, json.loads(out)["error"]) == (1, "not_permitted")


def test_check(write):
    write("shop.py", APP + "spare = Toolbox()\nspare.tool(effect='read')(wire)")
    code, out = command("check", "shop:tools")
    assert (code, out.splitlines()[-1]) == (0, "shop:tools is ready to serve: 1 tool.")
    assert "not included, so these are not served: wire" in out
    write("loose.py", APP.replace(": int", ": dict"))
    code, out = command("check", "loose:tools")
    assert (code, "strict=False" in out, "loose.py, line" in out) == (1, True, True)
    assert command("check", "absent:tools")[0] == 2
