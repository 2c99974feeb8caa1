"""The subprocess that runs one tool's calls, one at a time."""

import asyncio
import importlib
import inspect
import logging
import os
import resource
import signal
import socket
import sys
import time
import traceback
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import Any

from toolfleet.tools.arguments.files import attach_all
from toolfleet.tools.context import drain, set_reports
from toolfleet.tools.define import signature
from toolfleet.tools.define.origin import Address
from toolfleet.tools.errors import AuthRequired, DefinitionError, ToolError
from toolfleet.tools.loading import describe_failure
from toolfleet.tools.pause import Pause
from toolfleet.tools.reports import Report, Reports
from toolfleet.tools.results.fault import fault_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.backends import is_network_failure, wait_of
from toolfleet.tools.run.ending import Ending, NotStarted, Raised, Returned, work_left_undone
from toolfleet.tools.run.isolation.messages import (
    Draining,
    Failed,
    Ready,
    Setup,
    Start,
    Started,
    Unable,
    encode,
    receive,
)
from toolfleet.tools.run.threads import Job, Threads
from toolfleet.tools.secrets.credentials import CredentialRedaction
from toolfleet.tools.secrets.redaction import Redaction

_BACKSTOP_SECONDS = 2


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    try:
        asyncio.new_event_loop().run_until_complete(_serve(socket.socket(fileno=descriptor)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # without waiting for threads that the tool left behind


async def _serve(channel: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    writer.transport.set_write_buffer_limits(0)  # so that drain() means that the kernel has it
    setup = await receive(reader)
    if not isinstance(setup, Setup):
        return
    async with AsyncExitStack() as stack:
        try:
            parts = await _prepare(setup, stack)
        except BaseException as error:
            writer.write(encode(Unable(str(error) if isinstance(error, DefinitionError) else describe_failure(error))))
            await writer.drain()
            return
        writer.write(encode(Ready()))
        threads, make_record = Threads(1), logging.getLogRecordFactory()
        following = asyncio.create_task(_next_call(reader, None))
        while call := await following:
            following = asyncio.create_task(_next_call(reader, call))
            # The worker kills this process at the timeout. If the worker is frozen, this alarm does.
            signal.setitimer(signal.ITIMER_REAL, min(call.ctx.remaining + _BACKSTOP_SECONDS, 1e8))
            if setup.secrets is not None or call.ctx.credentials:
                redaction = CredentialRedaction(call.ctx.credentials.values(), setup.secrets, call.arguments)
                logging.setLogRecordFactory(partial(_redacted, make_record, redaction))
            checked = parts.validator.validate(call.arguments, sys.maxsize)
            answer: Outcome | Pause | Failed
            if checked.issues:
                changed = "the tool's code has changed, and no longer takes these arguments"
                answer = Failed((changed, "other", False, "/"), None)
            else:
                if call.files:
                    attach_all(checked.bound, call.files)
                writer.write(encode(Started()))
                await writer.drain()
                with closing(_ReportsToWorker(writer)) as reports:
                    set_reports(call.ctx, reports if call.wants_reports else None)
                    answer = await _attempt(parts.handler, call, checked.bound, setup, threads)
            signal.setitimer(signal.ITIMER_REAL, 0)
            writer.write(encode(answer))
            await writer.drain()


async def _next_call(reader: asyncio.StreamReader, running: Start | None) -> Start | None:
    while isinstance(message := await receive(reader), Draining):
        if running:
            drain(running.ctx)
    return message if isinstance(message, Start) else None


class _ReportsToWorker(Reports):
    seconds_apart = 0.1  # the worker gathers them again

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__(asyncio.get_running_loop())
        self._writer = writer

    def send(self, report: Report, *, last: bool) -> None:
        self._writer.write(encode(report))


def _redacted(make_record: Any, redaction: Redaction, *args: Any, **options: Any) -> logging.LogRecord:
    record: logging.LogRecord = make_record(*args, **options)
    try:
        text = logging.Formatter().format(record)  # with its traceback
    except (TypeError, ValueError, KeyError):  # the arguments do not fit the message
        text = str(record.msg)
    record.msg = record.message = redaction.text(text)
    record.args = record.exc_info = record.exc_text = record.stack_info = None
    return record


async def _prepare(setup: Setup, stack: AsyncExitStack) -> signature.Parts:
    sys.path[:] = setup.path
    if setup.memory_mb is not None:
        # Not RLIMIT_AS, which also counts mapped libraries and address space that is only reserved.
        resource.setrlimit(resource.RLIMIT_DATA, (setup.memory_mb << 20, setup.memory_mb << 20))
    directions = setup.directions
    toolboxes = [address.load() for address in directions.toolbox]
    function, schema = directions.handler.load(), directions.schema
    if schema is None:
        parts = signature.from_function(function, {})
    else:
        parts = signature.from_schema(function, schema.load() if isinstance(schema, Address) else schema, {})
    if toolboxes:
        for module in directions.hooks:
            if module not in (None, "__main__"):
                importlib.import_module(str(module))
        if len(toolboxes[0].registry.hook_functions()) < len(directions.hooks):
            raise DefinitionError(
                "importing the app does not register all of the toolbox's hooks; register them at a module's top level"
            )
        await stack.enter_async_context(toolboxes[0].running())
    return parts


async def _attempt(
    handler: signature.Handler, call: Start, bound: Any, setup: Setup, threads: Threads
) -> Outcome | Pause | Failed:
    run = partial(handler.call, call.ctx, bound)
    try:
        if handler.is_async:
            value = run()
        else:
            ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
            threads.submit(Job(run, ended.set_result))
            ending = await ended
            if isinstance(ending, Raised):
                return _failed(ending.error)
            if isinstance(ending, NotStarted):
                return _failed(ToolError(ending.reason, "transport", applied=False))
            assert isinstance(ending, Returned)
            value = ending.value
        while inspect.isawaitable(value):
            value = await value
    except BaseException as error:
        return _failed(error)
    if type(value) is Pause:
        return value
    if setup.effectful and (unfinished := work_left_undone(value)):
        return _failed(unfinished)
    tail = (setup.trust, call.ctx.attempt, int((time.monotonic() - call.began) * 1e6) / 1000, call.max_bytes)
    try:
        outcome = Outcome.success(value, *tail)
        if outcome.files:
            outcome.files = {ref: spool and spool.for_another_process() for ref, spool in outcome.files.items()}
        return outcome
    except BaseException:  # the effect is done, so the reply stays ok
        traceback.print_exc()
        return Outcome.success(object(), *tail)


def _failed(error: BaseException) -> Failed:
    if isinstance(error, AuthRequired):
        return Failed((error.message, error.kind, False, "/"), None, auth_url=error.url)
    traceback.clear_frames(error.__traceback__)  # they may hold all the memory that there is
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, ToolError):
        spent = isinstance(error, MemoryError)
        return Failed(None, text, spent=spent, network_failure=is_network_failure(error), fault=fault_of(error))
    applied = None if error.applied is None else bool(error.applied)
    caused = error.__cause__ is not None or error.__context__ is not None
    said = str(error.message), error.kind, applied, str(error.path)
    return Failed(said, text if caused else None, retry_after=wait_of(error.retry_after), shared=bool(error.shared))


if __name__ == "__main__":
    main(int(sys.argv[1]))
