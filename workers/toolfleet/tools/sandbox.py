"""An opt-in tool that runs model-written Python in pydantic-monty. Needs the `sandbox` extra."""

import ast
import asyncio
import json
import math
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

from toolfleet.errors import SetupError
from toolfleet.tools.context import ToolContext
from toolfleet.tools.errors import DefinitionError, ToolError
from toolfleet.tools.text import clean
from toolfleet.tools.toolbox import Toolbox
from toolfleet_contracts import jsontext

try:
    import pydantic_monty as monty
except ModuleNotFoundError as missing:
    raise SetupError('the sandbox needs pydantic-monty; run pip install "toolfleet[sandbox]"') from missing

__all__ = ["python_sandbox"]

_NAME = "toolfleet_python"
_MAX_CODE_LENGTH = 50_000  # it is parsed on the event loop
_RESULT_DEPTH = jsontext.MAX_DEPTH - 2  # the reply and its content are a level each
_VALUE = "_toolfleet_value"
_MODULES = (
    "asyncio, base64, bisect, collections, copy, csv, dataclasses, datetime, decimal, functools, hashlib, itertools, "
    "json, math, random, re, statistics, time, typing, unicodedata"
)
_LACKS = "yield, del, super(), method decorators such as @property, custom exception classes and bytearray"
_NO_ACCESS = "There are no files, network or environment variables; pass data in `input`."
_SCHEMA = {
    "type": "object",
    "properties": {
        "code": {
            "type": "string",
            "maxLength": _MAX_CODE_LENGTH,
            "description": "Python source, with no Markdown fence. End it with an expression: that is the result.",
        },
        "input": {"description": "Any JSON value. The code sees it as the variable `input`."},
    },
    "required": ["code"],
    "additionalProperties": False,
}


def python_sandbox(*, seconds: float = 5, memory_mb: int = 64, output_kb: int = 64, processes: int = 2) -> Toolbox:
    """A toolbox with the read tool `toolfleet_python(code, input)`, to include in your own.

    Args:
        seconds: How long one call's code may run, sleep included.
        memory_mb: How much it may allocate.
        output_kb: How much it may print, and how large its result may be as JSON.
        processes: How many calls run at once in one worker, each in a process of its own.
    """
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise DefinitionError(f"seconds is {seconds!r}; use a finite number above 0")
    for option, value in {"memory_mb": memory_mb, "output_kb": output_kb, "processes": processes}.items():
        if type(value) is not int or value < 1:
            raise DefinitionError(f"{option} is {value!r}; use a whole number, 1 or more")
    sandbox = _Sandbox(seconds, memory_mb, output_kb, processes)
    tools = Toolbox()
    # The timeout also covers the wait for a process, so that the sandbox's own limit, which says more, comes first.
    timeout = 2 * seconds + 5
    tools.add_reserved(
        _NAME, sandbox.run, _SCHEMA, effect="read", description=sandbox.describe(), timeout=timeout, strict=False
    )
    return tools


class _Sandbox:
    def __init__(self, seconds: float, memory_mb: int, output_kb: int, processes: int) -> None:
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._output_bytes = output_kb * 1000
        # A semaphore belongs to one loop, and users' tests run one toolbox on many.
        self._semaphore = lru_cache(maxsize=1)(lambda _loop: asyncio.Semaphore(processes))

    def describe(self) -> str:
        return (
            "Run Python code and get `result`, the value of its last expression, and `printed`, what it printed. "
            "The result must be JSON: dict, list, str, int, finite float, bool or None. "
            f"Nothing is kept between calls. {_NO_ACCESS} "
            f"This is a subset of Python. It lacks {_LACKS}. Import only these, some of which are partial: {_MODULES}. "
            f"Limits: {self._seconds:g} s, {self._memory_mb} MB of memory, "
            f"and {self._output_bytes // 1000} kB each for the result and the printed text."
        )

    async def run(self, ctx: ToolContext, arguments: dict[str, Any]) -> dict[str, Any]:
        code, has_result = _keeping_last_value(arguments["code"])
        printed = bytearray()
        ended: str | Exception
        async with self._semaphore(asyncio.get_running_loop()):
            try:
                ended = await self._execute(code, arguments.get("input"), printed)
            except (monty.MontyError, TimeoutError) as error:
                ended = error  # raised below, with no cause: a model's mistake is nothing for the log
        if isinstance(ended, monty.MontyCrashedError) and not ended.timed_out:
            raise ToolError("the sandbox's process was ended; try again", "transport") from ended
        if len(printed) > self._output_bytes:
            raise ToolError(f"the code printed more than {self._output_bytes // 1000} kB. Print less.")
        text = printed.decode()
        if isinstance(ended, Exception):
            raise ToolError(self._explain(ended) + (text and f"\nThe printed text ended with:\n{text[-500:]}"))
        if not has_result and not text:
            raise ToolError("the code gave no result and printed nothing. End it with an expression, such as a name.")
        return {"result": self._decode(ended), "printed": text}

    async def _execute(self, code: str, given: Any, printed: bytearray) -> str:
        def collect(_stream: str, text: str) -> None:
            if len(printed) <= self._output_bytes:
                printed.extend(text[: self._output_bytes + 1].encode())
                if len(printed) > self._output_bytes:
                    loop.call_soon_threadsafe(stop)

        def stop() -> None:
            # Monty's own collector reports a flood only when the code has ended.
            with suppress(RuntimeError):  # it has ended
                clock.reschedule(0)

        loop = asyncio.get_running_loop()
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self._seconds,
            "max_total_sleep_secs": self._seconds,
            "max_memory": self._memory_mb << 20,
        }
        # A pool for each call: leaving it kills the process, on cancellation too, and nothing can be shared.
        async with (
            monty.AsyncMonty(min_processes=0, max_processes=1) as pool,
            pool.checkout(limits=limits, os_policy={"sleep_system_max": math.inf}) as session,
            asyncio.timeout(self._seconds) as clock,  # monty counts running and sleeping apart
        ):
            await session.feed_run(code, inputs={"input": given, _VALUE: None}, print_callback=collect)
            # Encoded in the sandbox. Handed over as objects, a large value would hold up the loop, and a function or
            # a cycle would arrive as a string that looks like data.
            dump = f"json.dumps({_VALUE}, allow_nan=False, ensure_ascii=False, separators=(',', ':'))"
            try:
                text: str = await session.feed_run(
                    f"import json\n{dump}[:{self._output_bytes + 1}]", print_callback=collect
                )
            except monty.MontyRuntimeError as error:
                if isinstance(error.exception(), TimeoutError | MemoryError):
                    raise
                raise _not_json(error.display("msg")) from None
            return text

    def _decode(self, text: str) -> Any:
        if len(text.encode()) > self._output_bytes:
            raise ToolError(f"the result is over {self._output_bytes // 1000} kB as JSON. Return a part or a summary.")
        try:
            value = jsontext.loads(text, _RESULT_DEPTH)
        except jsontext.JsonError as error:
            raise ToolError(f"the result {error}. Return something simpler.") from None
        json.loads(text, object_pairs_hook=_refuse_merged_keys)
        return value

    def _explain(self, error: Exception) -> str:
        too_slow = f"the code ran for more than {self._seconds:g} s. Look for an endless loop, and do or sleep less."
        if not isinstance(error, monty.MontyError) or isinstance(error, monty.MontyCrashedError):
            return too_slow
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return clean(str(error), 1000)
        cause, message = error.exception(), clean(error.display("type-msg"), 1000)
        where = ""
        if frames := error.traceback():
            source = (frames[-1].source_line or "").replace(f"{_VALUE} = ", "").strip()
            where = f"line {frames[-1].line}, `{clean(source, 200)}`: "
        match cause:
            case TimeoutError() if "limit exceeded" in message:
                return where + too_slow
            case MemoryError():
                return f"{where}the code needed more than {self._memory_mb} MB of memory. Hold less data at once."
            case ImportError():
                return f"{where}{message}. Write it yourself, or use what exists of: {_MODULES}."
            case PermissionError() | RuntimeError() if re.search("Permission denied|in this environment", message):
                return f"{where}{message}. {_NO_ACCESS}"
        if re.search(r"does not (yet )?support (?!item)|name '(super|bytearray|property)'", message):
            return f"{where}{message}. This subset of Python lacks {_LACKS}; write it another way."
        return where + message


def _keeping_last_value(code: str) -> tuple[str, bool]:
    """The code with its last expression assigned to a variable, on the same lines, and whether it ends with one."""
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = (tree := ast.parse(code)).body
            # Never run. It finds a `return` outside a function, which would hand over a value unencoded.
            compile(tree, "<code>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        problem = f"line {error.lineno or 1}: SyntaxError: {error.msg}"
        raise ToolError(problem, "invalid_arguments", path="/code") from None
    except (ValueError, RecursionError, MemoryError):
        problem = "cannot be parsed: it is nested too deeply, or holds a null character"
        raise ToolError(problem, "invalid_arguments", path="/code") from None
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return code, False
    lines = code.encode().split(b"\n")  # columns count bytes
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + f"{_VALUE} = ".encode() + line[last.col_offset :]
    return b"\n".join(lines).decode(), True


def _refuse_merged_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise _not_json("two keys of a dict are the same as text, such as 1 and '1'")


def _not_json(reason: str) -> ToolError:
    return ToolError(
        f"the result is not JSON: {clean(reason, 300)}. "
        "Use only dict with str keys, list, str, int, finite float, bool and None; convert with list() or str()."
    )
