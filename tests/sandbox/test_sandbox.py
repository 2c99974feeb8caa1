import asyncio
import json
import re
from typing import get_args

import psutil
import pytest

from toolfleet import Toolbox, ToolContext
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.sandbox import python_sandbox
from toolfleet_contracts.strict import Provider

NAME = "toolfleet_python"
TOOLS = python_sandbox()


def start(code, tools=TOOLS, timeout=60, **arguments):
    tool, ctx = tools.registry.candidates(NAME)[0], ToolContext(tenant="acme", id="1", request_id="1")
    return Runner(1).start(tool, tool.validate({"code": code, **arguments}), ctx, timeout, 900_000)


async def run(code, tools=TOOLS, **arguments):
    return json.loads((await start(code, tools, **arguments).result).body)


def processes():
    found = psutil.process_iter(["name", "ppid"])
    return [p for p in found if p.info == {"name": "monty", "ppid": psutil.Process().pid}]


async def until(probe):
    async with asyncio.timeout(20):
        while not (value := probe()):
            await asyncio.sleep(0.01)
    return value


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("input", None),
        ("3**200", 3**200),
        ("1, 'é', {2: None}", [1, "é", {"2": None}]),
        ("é = 'ü'; (é +\n 'x')  # done", "üx"),
        ("\ufeffx = 1\r\nx + 1\r\n", 2),
        ('"""a\nb"""', "a\nb"),
        ("json = len = 5\njson", 5),
        ("import asyncio\nasync def f(): return 1\nawait f()", 1),
        ("import re\nre.findall('\\d', 'a1')", ["1"]),
    ],
)
async def test_the_last_expression_is_the_result(code, result):
    assert (await run(code))["content"] == {"result": result, "printed": ""}


async def test_input_arrives_as_it_was_sent_and_both_streams_are_kept():
    given = {"n": [-(2**70), 1.5, True, None], "text": '"; \\ \n'}
    reply = await run("import sys\nprint(1)\nprint(2, file=sys.stderr)\ninput", input=given)
    assert reply["content"] == {"result": given, "printed": "1\n2\n"}
    assert (await run("for i in [1]:\n  print(i)"))["content"] == {"result": None, "printed": "1\n"}


@pytest.mark.parametrize(
    ("code", "pattern"),
    [
        ("{1}", "not JSON.*set.*list()"),
        ("[b'a']", "not JSON.*bytes"),
        ("float('nan')", "not JSON.*nan"),
        ("lambda: 1", "not JSON.*function"),
        ("x = []\nx.append(x)\nx", "not JSON.*Circular"),
        ("{1: 'a', '1': 'b'}", "not JSON.*two keys"),
        ("10**5000", "not JSON.*4300 digits"),
        ("x = []\nfor i in range(70): x = [x]\nx", "the result .*nest"),
        ("[0] * 100_000", "result is over 64 kB"),
        ("'é' * 40_000", "result is over 64 kB"),
        ("x = 1", "End it with an expression"),
        ("print('so far')\ndef f():\n  return 1 / 0\nf()", r"^line 3, `return 1 / 0`: ZeroDivisionError.*so far"),
        ("x = {}\nx['a']", r"^line 2, `x\['a'\]`: KeyError"),
        ("x = 1\nx +", "/code: line 2: SyntaxError"),
        ("return 1", "line 1: SyntaxError: 'return' outside function"),
        ("-" * 40_000 + "1", "nested too deeply"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("import numpy", "No module named 'numpy'.*statistics"),
        ("import socket", "No module named 'socket'"),
        ("import os\nos.environ", "line 2.*no files, network or environment"),
        ("import time\ntime.sleep(3600)", "line 2.*more than 5 s"),
        ("raise ValueError('a' * 10_000)", "^line 1.*a…$"),
    ],
    ids=lambda value: value[:30],
)
async def test_errors_say_what_to_change(code, pattern):
    reply = await run(code)
    assert reply["error"] in ("failed", "invalid_arguments") and not reply["retryable"]
    assert re.search(pattern, reply["detail"], re.S), reply["detail"]


@pytest.mark.parametrize(
    ("word", "code"),
    [
        ("yield", "def f():\n  yield 1"),
        ("del", "x = [1]\ndel x[0]"),
        ("super()", "class A:\n  def f(self): return super().f()\nA().f()"),
        ("@property", "class A:\n  @property\n  def x(self): return 1"),
        ("custom exception", "class E(Exception): pass"),
        ("bytearray", "bytearray(1)"),
    ],
)
async def test_what_the_description_says_is_lacking_is(word, code):
    assert word in TOOLS.registry.candidates(NAME)[0].description
    assert "This subset of Python lacks" in (await run(code))["detail"]


async def test_the_modules_in_the_description_exist():
    modules = re.search(r"partial: (.*?)\.", TOOLS.registry.candidates(NAME)[0].description)[1]
    assert (await run(f"import {modules}\nmath.floor(1.5)"))["content"]["result"] == 1


async def test_nothing_is_shared_between_calls():
    assert (await run("kept = 1\nkept"))["ok"]
    assert "NameError" in (await run("kept"))["detail"]


@pytest.mark.parametrize("code", ["import time\nwhile True: time.sleep(0.01)", "while True:\n try: 1\n except: pass"])
async def test_time_runs_out(code):
    assert "more than 0.2 s" in (await run(code, python_sandbox(seconds=0.2)))["detail"]


@pytest.mark.parametrize("code", ["while True: print('é')", "print('a' * 64_000)"])
async def test_a_print_flood_is_stopped_at_once(code):
    assert "printed more than 64 kB" in (await run(code, python_sandbox(seconds=1000)))["detail"]


async def test_processes_are_bounded_and_killed_on_cancellation_and_timeout():
    await until(lambda: not processes())
    tools = python_sandbox(seconds=100, processes=1)
    first = start("while True: pass", tools)
    [process] = await until(processes)
    assert (await start("1", tools, timeout=0.5).result).error == "timeout"
    assert processes() == [process]
    first.cancel()
    await until(lambda: not processes())
    second = start("while True: pass", tools, timeout=2)
    await until(processes)
    assert (await second.result).error == "timeout"
    await until(lambda: not processes())


async def test_a_process_that_is_killed_is_worth_a_retry():
    await until(lambda: not processes())
    attempt = start("while True: pass", python_sandbox(seconds=100))
    [process] = await until(processes)
    await until(lambda: process.cpu_times().user > 0.1)
    process.kill()
    assert (await attempt.result).retryable


@pytest.mark.parametrize("option", [{"seconds": None}, {"memory_mb": 0}, {"output_kb": "1"}, {"processes": -1}])
def test_no_limit_can_be_turned_off(option):
    with pytest.raises(DefinitionError, match=next(iter(option))):
        python_sandbox(**option)


def test_the_name_is_reserved():
    with pytest.raises(DefinitionError, match="reserved"):
        Toolbox().add(NAME, lambda ctx, arguments: 1, {"type": "object"}, effect="read", strict=False)


def test_every_provider_takes_it():
    tools = Toolbox(providers=get_args(Provider))
    tools.include(TOOLS)
    assert tools.names() == [NAME]
