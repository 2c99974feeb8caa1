import asyncio
import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from scripts.stack.programs import Unavailable
from tests.support.waiting import PATIENCE
from toolfleet import ToolContext
from toolfleet.tools.run.runner import Runner

HERE = Path(__file__).parent


def with_node(install):
    try:
        return install()
    except Unavailable as error:
        if os.environ.get("TEST_NEEDS_NODE"):
            raise
        pytest.skip(f"this needs Node.js and packages from npm: {error}")


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}} | fields


def plain_server(folder, *tools, **listing):
    """The command of a server that lists these tools. Calling this again changes what a running one lists."""
    (folder / "tools.new").write_text(json.dumps({"tools": tools} | listing))
    file = (folder / "tools.new").rename(folder / "tools.json")
    return [sys.executable, "-S", str(HERE / "mount_plain_server.py"), str(file)]


def start(tools, name, arguments=None):
    """An attempt, on a toolbox that is running."""
    found, ctx = tools.registry.candidates(name)[0], ToolContext(tenant="acme", id="1", request_id="1")
    return Runner(1).start(found, found.validate(arguments or {}), ctx, PATIENCE, 900_000)


async def call(tools, name, arguments=None):
    return json.loads((await start(tools, name, arguments).result).body)


async def until(probe):
    async with asyncio.timeout(PATIENCE):
        while not (value := probe()):
            await asyncio.sleep(0.01)
    return value


async def answered(tools, name):
    """The first reply that is ok. Each before it must say that nothing happened."""
    async with asyncio.timeout(PATIENCE):
        while not (reply := await call(tools, name))["ok"]:
            assert (reply["error"], reply["kind"], reply["retryable"]) == ("failed", "transport", True)
            await asyncio.sleep(0.02)
    return reply


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
