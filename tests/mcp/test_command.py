"""The real `toolfleet mcp` on real Kafka: under the official client, by hand, and under MCP's conformance suite."""

import asyncio
import json
import re
import socket
import subprocess
from contextlib import contextmanager

import mcp
import pytest
from typer.testing import CliRunner

from scripts.conformance import conformance
from tests.mcp import serving
from tests.mcp.mount_support import with_node
from tests.mcp.serving import NEW, OLD, both_eras, facts, over_http, unique
from tests.support.fleet import ROOT, TOOLFLEET
from tests.support.waiting import PATIENCE
from toolfleet.cli import app

WORKER = serving.WORKER
COMMAND = [*TOOLFLEET, "mcp", "--tenant", "acme", "--allow-writes"]

_EITHER_ERA = [
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "dns-rebinding-protection",
]
SCENARIOS = {
    "2025-11-25": [*_EITHER_ERA, "server-session-lifecycle"],
    "2026-07-28": [*_EITHER_ERA, "http-header-validation", "http-custom-header-server-validation"],
}


@contextmanager
def running(fleet, *arguments, stderr=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], env=fleet.environment(log_level="debug"), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def address_of(process):
    return re.fullmatch(r"The MCP server is at (http://127\.0\.0\.1:\d+/mcp)\n", process.stdout.readline())[1]


@pytest.fixture(scope="module")
def url(module_fleet):
    with running(module_fleet, "--listen", "127.0.0.1:0") as process:
        yield address_of(process)


async def write_twice(fleet, client):
    assert "write" in [tool.name for tool in (await client.list_tools()).tools]
    meta = {"toolfleet/id": unique()}
    first, second = [await client.call_tool("write", {"value": "é"}, meta=meta) for _ in range(2)]
    assert first.structured_content == second.structured_content and first.structured_content["value"] == "é"
    assert len(fleet.journal.effects(facts(first)["id"])) == 1


@both_eras
async def test_over_stdio(served, era):
    server = mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=served.environment())
    async with mcp.Client(server, mode=era) as client:
        await write_twice(served, client)


@both_eras
async def test_over_http(served, url, era):
    async with over_http(url, era) as client:
        await write_twice(served, client)


def test_stdout_is_only_protocol_and_closing_stdin_interrupts_no_write(served):
    gate, count = unique(), len(served.journal.starts())
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with running(served) as process:
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": "write", "arguments": {"gate": gate}}},
        ]:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)
        step = served.journal.wait("start", count=count + 1)[count]
        output, _ = process.communicate("not JSON\n", timeout=PATIENCE)
    assert process.returncode == 0
    assert {json.loads(line)["jsonrpc"] for line in output.splitlines()} == {"2.0"}
    served.journal.open(gate)
    assert served.reply((step["tenant"], step["id"], step["request_id"]))["ok"]


async def test_sigterm_answers_waiting_clients_and_interrupts_no_write(served, tmp_path):
    gate, log = unique(), tmp_path / "log"
    with log.open("w") as stderr, running(served, "--listen", "127.0.0.1:0", stderr=stderr) as process:
        url = address_of(process)
        async with over_http(url, OLD), over_http(url, NEW) as client:  # the older one holds a stream open
            call, step = await serving.start_and_reach(served, client.call_tool("write", {"gate": gate}))
            process.terminate()
            result = await call
            assert await asyncio.to_thread(process.wait, PATIENCE) == 0
    assert '"level": "error"' not in log.read_text()
    assert "may still run" in serving.text(result) and "toolfleet_wait" in serving.text(result)
    served.journal.open(gate)
    assert (await serving.final_reply(served, step))["ok"]
    async with serving.in_process(served, NEW) as client:
        assert serving.facts(await serving.collect(client, result))["ok"]


def test_a_port_in_use_is_one_line(served):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = served.cli("mcp", "--tenant", "acme", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 1 and "cannot listen" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "name a tenant"),
        ("--tenant a --listen 0.0.0.0:0", "use --tokens"),
        ("--tenant a --listen [::]:0", "use --tokens"),
        ("--tenant a --listen 127.0.0.1:0 --allow-host proxy.test", "use --tokens"),
        ("--tenant a --listen nowhere", "HOST:PORT"),
        ("--tokens t.toml", "are for HTTP"),
        ("--tokens t.toml --listen 127.0.0.1:0 --allow-writes", "each token gives"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_opened(arguments, words, closed_address, monkeypatch):
    monkeypatch.setattr("toolfleet.cli.common.configure_logging", lambda settings: None)
    result = CliRunner().invoke(app, ["mcp", "--kafka", closed_address, *arguments.split()])
    assert result.exit_code == 2 and words in result.stderr and not result.stdout


@pytest.fixture(scope="module")
def suite(external):
    command = with_node(conformance)
    return lambda *arguments: subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(("version", "scenario"), [(v, name) for v, names in SCENARIOS.items() for name in names])
def test_conformance(suite, served, url, version, scenario, tmp_path):
    run = suite("server", "--url", url, "--spec-version", version, "--scenario", scenario, "-o", str(tmp_path))
    checks = [check for file in tmp_path.rglob("checks.json") for check in json.loads(file.read_text())]
    assert run.returncode == 0, run.stdout + run.stderr
    assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, run.stdout


def test_each_tool_scenario_is_run_or_explained(suite):
    offered = set(re.findall(r"- (tools-[\w-]+)", suite("list", "--server").stdout))
    left_out = offered - set(_EITHER_ERA)
    page = (ROOT / "docs/development.md").read_text()
    assert left_out and left_out == set(re.findall(r"`(tools-[\w-]+)`", page.partition("does not apply")[2]))
