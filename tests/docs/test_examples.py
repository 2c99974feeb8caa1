"""The manual's examples, run as they stand."""

import ast
import asyncio
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.waiting import PATIENCE
from toolfleet import testing
from toolfleet.policy.file import parse_policy

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run(code, **names):
    result = eval(compile(code, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        asyncio.run(result)
    return SimpleNamespace(**names)


def test_the_readme_prints_what_it_says(fleet):
    app, caller = blocks("README.md")
    (fleet.folder / "app.py").write_text(app)
    fleet.start_worker("app:tools")
    printed = subprocess.check_output([sys.executable, "-c", caller], env=fleet.environment(), timeout=PATIENCE)
    assert [printed.decode()] == blocks("README.md", "text")


def test_the_clients_examples(fleet, monkeypatch):
    fleet.start_worker("examples.shop:tools")
    monkeypatch.setenv("TOOLFLEET_KAFKA", fleet.kafka)
    monkeypatch.setenv("TOOLFLEET_NAMESPACE", fleet.namespace)
    assert run("\n".join(blocks("docs/client.md"))).replies[0].content["refunded_cents"] == 500


def test_the_example_of_files_prints_what_it_says(start_fleet):
    app, caller = blocks("docs/files.md")
    printed = []
    run(caller, client=start_fleet(run(app).tools), print=lambda *words: printed.append(" ".join(map(str, words))))
    assert printed == blocks("docs/files.md", "text")[0].splitlines()


async def test_the_example_of_a_retry_after():
    (code,) = blocks("docs/holds.md")
    reply = await testing.run(run(code).tools, "post", {"text": "hi"}, allow_writes=True, approved=True)
    assert (reply.content, reply.attempts) == ("posted", 2)


async def test_the_examples_of_credentials():
    async def get(tenant, user):
        return "token-of-ann" if user == "ann" else None

    async def open_issue(title, token):
        return {"title": title, "signed_in": token == "token-of-ann"}

    own, mounted, _ = blocks("docs/credentials.md")
    app = run(own, vault=SimpleNamespace(get=get), github=SimpleNamespace(open_issue=open_issue))
    options = {"allow_writes": True, "approved": True}
    ann, bo = [await testing.run(app.tools, "open_issue", {"title": "t"}, user_id=u, **options) for u in ("ann", "bo")]
    assert ann.content == {"title": "t", "signed_in": True}
    assert (bo.error, bo.auth_url) == ("auth_required", "https://example.com/connect/github")
    run(mounted, tools=app.tools, service_token="s")  # it connects only when a worker starts


async def test_the_limits_examples():
    (quotas,) = blocks("docs/limits.md", "toml")
    quota = parse_policy(quotas.encode()).quota("acme")
    assert (quota.weight, quota.rate, quota.concurrency, quota.over_limit) == (3, 50, 200, "refuse")
    tools = run(*blocks("docs/limits.md")).tools
    arguments = {"source": "a", "target": "b", "cents": 1}
    assert tools.registry.candidates("transfer")[0].exclusion_keys(arguments) == ["a", "b"]
    assert (await testing.run(tools, "transfer", arguments, allow_writes=True)).ok


async def test_the_secrets_example():
    tools = run(blocks("docs/credentials.md")[-1]).tools
    arguments = {"user": "u", "password": "p", "card": {"holder": "h", "number": "4242"}, "code": "123"}
    assert (await testing.run(tools, "save_card", arguments, allow_writes=True)).content == "saved"


def test_the_policy_functions_example():
    decide = run(*blocks("docs/policy.md")).decide
    call = SimpleNamespace(tool="refund", arguments={"order_id": "A-1"}, context={})
    assert decide(call).action == "block"
    call.context["own_orders"] = ["A-1"]
    assert decide(call) is None


async def test_the_mounting_example(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    tools = run(*blocks("docs/mounting.md")).tools
    reply = await testing.run(tools, "git_status", {"repo_path": str(tmp_path)})
    assert reply.ok and "notes.txt" in str(reply.content)


async def test_the_sandbox_example():
    arguments, content = blocks("docs/sandbox.md", "json")
    reply = await testing.run(run(*blocks("docs/sandbox.md")).tools, "toolfleet_python", arguments)
    assert (reply.content, reply.trust) == (json.loads(content), "untrusted")


@pytest.mark.real_kafka
def test_the_private_servers_example(tmp_path):
    assert run(blocks("docs/development.md")[0], tmp_path=tmp_path).redis.url.startswith("redis://127.0.0.1:")


def test_no_page_has_python_that_no_test_reads():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    pages = [page.name for page in (ROOT / "docs").glob("*.md") if blocks(page)]
    assert [page for page in pages if not re.search(rf"""["/]{re.escape(page)}\"""", sources)] == []
