"""Mounting a server on the official SDK, over both transports and in both eras."""

import asyncio
import json
import socket
import subprocess
import sys
from functools import partial

import pytest
from mcp import Client
from structlog.testing import capture_logs

from tests.mcp.mount_support import HERE, answered, call, start, until
from toolfleet import SetupError
from toolfleet.integrations.mcp import mount_link
from toolfleet.integrations.mcp.mounting import mount
from toolfleet.testing import run
from toolfleet_contracts.identity import call_key

HEADERS = {"Authorization": "Bearer sample"}
ERAS = ["2025-11-25", "2026-07-28"]


class Sample:
    def __init__(self, folder):
        self._notes = folder / "notes"
        self._notes.touch()
        self.command = [sys.executable, str(HERE / "mount_sdk_server.py"), str(self._notes)]
        self.process = None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def noted(self, event):
        return [note for note in map(json.loads, self._notes.read_text().splitlines()) if note["event"] == event]

    async def serve(self):
        self.stop()
        self.process = subprocess.Popen([*self.command, str(self.port)])
        await until(self._listening)

    def _listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def sample(tmp_path):
    with capture_logs():  # the default rendering of tracebacks is slow
        yield (sample := Sample(tmp_path))
    sample.stop()


@pytest.fixture(params=ERAS)
def era(request, monkeypatch):
    monkeypatch.setattr(mount_link, "_RELIST_SECONDS", 1000)  # so that only being told explains a change
    if request.param == ERAS[0]:
        monkeypatch.setattr(mount_link, "Client", partial(Client, mode="legacy"))
    return request.param


async def test_a_servers_progress_becomes_the_calls(sample, era):
    tools, updates = mount(sample.command, effects={"hang": "read"}), []
    calling = asyncio.create_task(run(tools, "hang", on_update=updates.append))
    try:
        await until(lambda: updates or calling.done())
    finally:
        calling.cancel()
        await asyncio.wait([calling])
    assert [(update.done, update.total, update.message) for update in updates] == [(1, 4, "started")]


@pytest.mark.parametrize("http", [False, True], ids=["stdio", "http"])
async def test_the_life_of_a_mount(sample, era, http):
    if http:
        await sample.serve()
    tools = mount(sample.url, headers=HEADERS) if http else mount(sample.command)
    async with tools.running():
        assert tools.names() == ["change", "die", "echo", "fail", "hang", "mismatch", "old", "picture"]

        arguments = {"big": 2**80, "nothing": None, "text": "é\n"}
        reply = await call(tools, "echo", arguments)
        assert (reply["content"], reply["trust"]) == ({"structuredContent": arguments, "content": "words"}, "untrusted")
        [note] = sample.noted("echo")
        assert (note["protocol"], note["meta"]["toolfleet/id"]) == (era, call_key("acme", "1"))

        reply = await call(tools, "picture")
        assert (reply["content"], reply["images"]) == ("words", [{"media_type": "image/png", "data": "aGk="}])

        attempt = start(tools, "hang")
        await until(lambda: sample.noted("hang"))
        attempt.cancel()
        assert (await attempt.result).error == "outcome_unknown"
        await until(lambda: sample.noted("cancelled"))

        await asyncio.sleep(0.6)  # for the listings that follow connecting to be over
        await call(tools, "change")
        await until(lambda: "new" in tools.names())
        assert "old" not in tools.names() and (await call(tools, "new"))["ok"]

        assert (await call(tools, "fail"))["error"] == "outcome_unknown"
        assert (await call(tools, "mismatch"))["retryable"]
        assert (await call(tools, "die"))["error"] == "outcome_unknown"
        if http:
            sample.stop()
        reply = await call(tools, "echo")
        assert (reply["error"], reply["kind"]) == ("failed", "transport")
        if http:
            await sample.serve()
        await answered(tools, "echo")
        assert "old" in tools.names()
    assert [len(sample.noted(name)) for name in ("echo", "fail", "mismatch", "hang", "die")] == [2, 1, 1, 1, 1]


@pytest.mark.parametrize("era", ERAS[:1], indirect=True)
async def test_a_server_that_went_or_restarted_unnoticed_had_no_effect(sample, era):
    await sample.serve()
    first, second = mount(sample.url, headers=HEADERS), mount(sample.url, headers=HEADERS)
    async with first.running(), second.running():
        sample.stop()
        reply = await call(first, "echo")
        assert (reply["error"], reply["kind"]) == ("failed", "transport")
        await sample.serve()
        assert "restarted" in (await call(second, "echo"))["detail"]
        await answered(second, "echo")
    assert len(sample.noted("echo")) == 1


async def test_a_server_that_is_down_or_refuses_stops_the_start_and_shows_no_secret(sample):
    for up in (False, True):
        if up:
            await sample.serve()
        with pytest.raises(SetupError, match=f"cannot mount 127.0.0.1:{sample.port}: .*check the URL") as raised:
            async with mount(f"{sample.url}?key=hidden", headers={"Authorization": "Bearer hidden"}).running():
                pass
        assert "hidden" not in str(raised.value)
