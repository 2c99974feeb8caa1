"""An MCP server in the test's own process, and the official client on it."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.support.waiting import PATIENCE
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.integrations.mcp.server import McpService
from toolfleet.integrations.mcp.transports import http_app
from toolfleet.telemetry.http import serving

WORKER = {"app": "tests.mcp.served_app:tools"}
OLD, NEW = "legacy", "2026-07-28"
WRITER = Caller("acme", allow_writes=True)

both_eras = pytest.mark.parametrize("era", [OLD, NEW])


def unique():
    return f"u{uuid.uuid4().hex[:12]}"


@asynccontextmanager
async def service_on(fleet, caller=WRITER, wait=PATIENCE, timeout=PATIENCE, **options):
    async with (
        fleet.client(None, timeout=timeout) as client,
        McpService(client, caller, wait_seconds=wait, poll_seconds=0.1, **options) as service,
    ):
        yield service


@asynccontextmanager
async def in_process(fleet, era, caller=WRITER, wait=PATIENCE, **options):
    async with service_on(fleet, caller, wait) as service, mcp.Client(service.server, mode=era, **options) as client:
        yield client


@asynccontextmanager
async def http_server(fleet, tokens=None, **options):
    async with (
        service_on(fleet, None if tokens else WRITER, **options) as service,
        http_app(service, tokens, {"127.0.0.1", "localhost"}, 900_000) as app,
        serving(app, "127.0.0.1:0") as address,
    ):
        yield f"http://{address}/mcp"


@asynccontextmanager
async def over_http(url, era, secret=None, **options):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), mode=era, **options) as client,
    ):
        yield client


def facts(result):
    return result.meta["toolfleet/reply"]


def text(result):
    return result.content[0].text


async def collect(client, result, **options):
    while not facts(result)["final"]:
        result = await client.call_tool("toolfleet_wait", {"ticket": result.meta["toolfleet/ticket"]}, **options)
    return result


async def start_and_reach(fleet, coroutine):
    """Start a call, and return its task and the tool's note of its start."""
    count = len(fleet.journal.starts())
    task = asyncio.create_task(coroutine)
    return task, (await asyncio.to_thread(fleet.journal.wait, "start", count=count + 1))[count]


async def give_up(task):
    task.cancel()
    await asyncio.wait([task])


async def final_reply(fleet, step):
    return await asyncio.to_thread(fleet.reply, (step["tenant"], step["id"], step["request_id"]))
