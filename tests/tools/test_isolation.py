import asyncio
import functools
import importlib
import json
import os
import signal
import sys

import psutil
import pytest
from structlog.testing import capture_logs

from tests.support.waiting import eventually
from tests.tools import isolated_app as app
from toolfleet import SetupError, Toolbox, ToolContext
from toolfleet.tools.run.runner import Runner
from toolfleet_contracts import jsontext

pytestmark = pytest.mark.timeout(90)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper and RLIMIT_DATA")


@pytest.fixture
async def runner():
    before = set(psutil.Process().children(recursive=True))
    runner = Runner(1)
    yield runner
    await runner.close()
    assert set(psutil.Process().children(recursive=True)) <= before


def define(handler=app.act, tools=None, **options):
    tools = tools or Toolbox()
    tools.tool("t", **{"effect": "write", "isolation": "process", "processes": 1, **options})(handler)
    return tools


async def warm(runner, *arguments, **options):
    tools = define(*arguments, **options)
    await runner.warm(tools.registry.tools())
    return tools.registry.candidates("t")[0]


def context():
    return ToolContext(tenant="acme", id="1", request_id="1", context={"plan": "pro"}, attempt=2)


def start(runner, tool, timeout=30, **arguments):
    return runner.start(tool, tool.validate(arguments), context(), timeout, 10_000)


async def reply(runner, tool, **arguments):
    return jsontext.loads((await start(runner, tool, **arguments).result).body)


async def pid(runner, tool):
    return (await reply(runner, tool))["content"]


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():
            await asyncio.sleep(0.01)


async def noted(note):
    await until(note.exists)
    return json.loads(note.read_text())


def alive(pids):
    return list(filter(psutil.pid_exists, pids))


async def test_context_models_hooks_output_and_prints_work(runner, capfd):
    tool = await warm(runner, app.book, app.tools)
    outcome = await start(runner, tool, day="2030-01-02").result
    body = jsontext.loads(outcome.body)
    assert body["content"] == {
        "ctx": ["acme", context().idempotency_key, {"plan": "pro"}, 2, True],
        "year": 2030,
        "hooked": True,
        "trip": {"day": "2030-01-02", "seats": 1},
    }
    assert (body["trust"], body["attempts"], outcome.summary) == ("trusted", 2, "Booked")
    assert outcome.effects == [{"type": "booking", "resource": "r1", "reversible": True}]
    assert "printed by a tool" in capfd.readouterr().out


async def test_two_tools_of_one_name_keep_their_own_schema_and_handler(runner):
    raw, typed = Toolbox(), Toolbox()
    options = {"effect": "read", "isolation": "process", "processes": 1}
    raw.add("t", app.describe, {"type": "object"}, **options)
    typed.add("t", app.describe.__wrapped__, app.Trip, **options)  # as when a decorator stands above the registration
    replies = await asyncio.gather(
        *(reply(runner, tools.registry.candidates("t")[0], day="2030-01-02") for tools in (raw, typed))
    )
    assert [reply["content"] for reply in replies] == [["wrapped", "dict"], "Trip"]


async def test_errors_and_awkward_results_mean_what_they_do_in_the_worker(runner):
    isolated = await warm(runner)
    tools = Toolbox()
    tools.tool("t", effect="write")(app.act)
    inline, first = tools.registry.candidates("t")[0], await pid(runner, isolated)
    for how in ("refuse", "unreachable", "wrap", "stray", "sys.exit", "large", "unpicklable"):
        with capture_logs() as logs:
            here, there = await reply(runner, inline, how=how), await reply(runner, isolated, how=how)
        if how == "large":  # where it is cut depends on the digits of the duration
            here["content"], there["content"] = here["content"][:9000], there["content"][:9000]
        assert there | {"duration_ms": 0} == here | {"duration_ms": 0}
        assert "secret" not in str(there)
        if how in ("wrap", "stray"):
            assert logs[0]["event"] == logs[1]["event"]
            assert "secret" in logs[1]["exception"]
    assert await pid(runner, isolated) == first != os.getpid()


@linux
@pytest.mark.parametrize(
    ("effect", "cancel", "error"), [("write", True, "outcome_unknown"), ("read", False, "timeout")]
)
async def test_an_interruption_kills_every_descendant(runner, tmp_path, effect, cancel, error):
    tool = await warm(runner, effect=effect)
    attempt = start(runner, tool, 30 if cancel else 2, how="hang", note=str(tmp_path / "pids"))
    pids = await noted(tmp_path / "pids")
    assert alive(pids) == pids
    if cancel:
        attempt.cancel()
    assert (await attempt.result).error == error
    assert (await attempt.late).error == error
    assert (alive(pids), runner.stuck) == ([], 0)
    assert await pid(runner, tool) not in pids


@linux
@pytest.mark.parametrize(
    ("effect", "how", "error", "said"),
    [("read", "segfault", "failed", "signal 11"), ("write", "exit", "outcome_unknown", "exited with code 0")],
)
async def test_a_crash_fails_only_its_own_call(runner, tmp_path, effect, how, error, said):
    tool = await warm(runner, effect=effect, processes=2)
    neighbour = start(runner, tool, how="wait", note=str(tmp_path / "gate"))
    crashing = start(runner, tool, how=how, note=str(tmp_path / "pids"))
    queued = start(runner, tool)
    outcome = await crashing.result
    assert (outcome.error, outcome.retryable, outcome.unexpected) == (error, False, True)
    assert said in outcome.detail
    assert alive(await noted(tmp_path / "pids")) == []
    assert (await queued.result).status == "success"
    (tmp_path / "gate").unlink()
    assert (await neighbour.result).status == "success"


@linux
async def test_a_process_that_passes_its_memory_cap_is_replaced(runner):
    tool = await warm(runner, effect="read", memory_mb=128)
    first = await pid(runner, tool)
    with capture_logs() as logs:
        assert (await reply(runner, tool, how="leak"))["error"] == "failed"
    assert "MemoryError" in logs[0]["exception"]
    assert await pid(runner, tool) != first


async def test_a_call_that_waits_for_a_process_has_no_effect(runner, tmp_path):
    tool = await warm(runner)
    running = start(runner, tool, how="wait", note=str(tmp_path / "gate"))
    first = await noted(tmp_path / "gate")
    late, cancelled = (start(runner, tool, seconds, note=str(tmp_path / "ran")) for seconds in (0.05, 30))
    cancelled.cancel()
    assert (await cancelled.result).status == "not_run"
    outcome = await late.result
    assert (outcome.error, outcome.retryable, late.late) == ("failed", True, None)
    (tmp_path / "gate").unlink()
    await running.result
    assert [await pid(runner, tool)] == first
    assert not (tmp_path / "ran").exists()


async def test_a_call_sent_to_a_process_that_never_takes_it_is_known_not_to_have_run(runner):
    tool = await warm(runner)
    os.kill(first := await pid(runner, tool), signal.SIGSTOP)
    attempt = start(runner, tool)
    os.kill(first, signal.SIGKILL)
    second = jsontext.loads((await attempt.result).body)["content"]
    assert second != first

    os.kill(second, signal.SIGSTOP)
    attempt = start(runner, tool, 0.05)
    assert (await attempt.result).error == "outcome_unknown"
    assert ((await attempt.late).error, (await attempt.late).retryable) == ("failed", True)


async def test_a_process_ends_itself_when_its_worker_cannot(runner):
    tool = await warm(runner)
    host = await pid(runner, tool)
    attempt = start(runner, tool, 0.2, how="hang")
    eventually(lambda: not alive([host]), "the process to end")  # blocks the loop, as in a frozen worker
    assert (await attempt.result).error == "outcome_unknown"


async def test_killing_the_keeper_does_not_leave_the_handler_running(runner, tmp_path):
    attempt = start(runner, await warm(runner), how="wait", note=str(tmp_path / "gate"))
    psutil.Process((await noted(tmp_path / "gate"))[0]).parent().kill()
    assert "signal 9" in (await attempt.result).detail


async def test_a_retired_tool_finishes_its_calls_and_runs_its_shutdown_hooks(runner, tmp_path):
    tool = await warm(runner, app.act, app.tools)
    running = start(runner, tool, how="wait", note=str(tmp_path / "gate"))
    queued = start(runner, tool, how="farewell", note=str(tmp_path / "farewell"))
    pids = await noted(tmp_path / "gate")
    runner.retire(tool)
    (tmp_path / "gate").unlink()
    assert [(await attempt.result).status for attempt in (running, queued)] == ["success"] * 2
    await until(lambda: not alive(pids))
    assert (tmp_path / "farewell").exists()
    refused = await reply(runner, tool)
    assert (refused["error"], refused["retryable"]) == ("failed", True)
    assert "replaced" in refused["detail"]


async def test_a_reimported_module_gets_new_processes_and_a_broken_one_has_no_effect(runner, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    source = tmp_path / "edited.py"
    source.write_text("def answer(): return 'old'")
    old = await warm(runner, importlib.import_module("edited").answer)
    source.write_text("def answer(): return 'newer'")
    function = importlib.reload(sys.modules["edited"]).answer
    new = await warm(runner, function)
    assert [(await reply(runner, tool))["content"] for tool in (old, new)] == ["old", "newer"]

    source.write_text("1 / 0")
    with pytest.raises(SetupError, match=r"tool 't'.*ZeroDivisionError.*edited.py, line 1"):
        await warm(runner, function)
    refused = await reply(runner, define(function).registry.candidates("t")[0])
    assert (refused["error"], refused["retryable"]) == ("failed", True)


def test_what_a_subprocess_cannot_import_is_refused_at_registration():
    def closure():
        pass

    for handler in (closure, lambda: None, functools.partial(app.act)):
        with pytest.raises(ValueError, match="define it at the top level of a module"):
            define(handler)


async def test_what_a_subprocess_would_not_find_is_refused_at_start_up(runner):
    with pytest.raises(SetupError, match=r"isolated_app.twin, which is something else.*a name of its own"):
        await warm(runner, app.first_twin)
    unnamed = Toolbox()
    unnamed.on_startup(lambda: None)
    with pytest.raises(SetupError, match="cannot find the toolbox"):
        await warm(runner, app.act, unnamed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isolation": "thread"}, 'use "process" or None'),
        ({"isolation": None}, 'processes applies only to a subprocess; add isolation="process"'),
        ({"isolation": None, "memory_mb": 100}, "memory_mb applies only"),
        ({"processes": 0}, "1 or more"),
        ({"memory_mb": 10}, "64 or more"),
        ({"memory_mb": "1G"}, "whole number"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        define(**options)


@pytest.mark.parametrize(("effect", "error"), [("write", "outcome_unknown"), ("read", None)])
async def test_a_returned_generator_is_no_success_of_an_effectful_tool(runner, effect, error):
    answer = await reply(runner, await warm(runner, effect=effect), how="generator")
    assert (answer.get("error"), "is a generator" in answer.get("detail", "")) == (error, error is not None)
