"""The user's policy function, run so that whatever it does there is a verdict on time."""

import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from toolfleet.errors import UsageError
from toolfleet.policy import ProposedCall, Verdict
from toolfleet.settings import Settings
from toolfleet.tools.loading import describe_failure
from toolfleet.tools.run.ending import Ending, Raised, Returned
from toolfleet.tools.run.threads import Job, Threads

log = structlog.get_logger()

FAILED = Verdict("block", "the policy could not be checked")


class PolicyFunction:
    def __init__(self, function: Callable[[ProposedCall], Any], seconds: float, max_threads: int) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._seconds = seconds
        self._threads = Threads(max_threads)
        # Held until the thread is back, so that a function that hangs cannot pile up threads.
        self._room = asyncio.Semaphore(max_threads)
        self._running: set[asyncio.Task[Verdict | None]] = set()

    async def ask(self, call: ProposedCall) -> Verdict | None:
        # A task of its own, since a function that swallows its cancellation would outlast asyncio.timeout().
        task = asyncio.create_task(self._verdict(call))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            done, _ = await asyncio.wait([task], timeout=self._seconds)
        finally:
            task.cancel()
        if done and not task.cancelled():
            return task.result()
        log.error("the policy function did not answer in time, so the call is blocked", seconds=self._seconds)
        return FAILED

    async def _verdict(self, call: ProposedCall) -> Verdict | None:
        try:
            answer = self._function(call) if self._is_async else await self._in_thread(call)
            if inspect.isawaitable(answer):
                answer = await answer
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException:  # a sys.exit() in it must not end the worker
            log.exception("the policy function failed, so the call is blocked")
            return FAILED
        if answer is None or isinstance(answer, Verdict):
            return answer
        log.error("the policy function gave no Verdict or None, so the call is blocked", got=type(answer).__name__)
        return FAILED

    async def _in_thread(self, call: ProposedCall) -> Any:
        ended: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()

        def done(ending: Ending) -> None:
            self._room.release()
            if not ended.done():
                ended.set_result(ending)

        await self._room.acquire()
        self._threads.submit(Job(partial(self._function, call), done))
        ending = await ended
        if isinstance(ending, Raised):
            raise ending.error
        assert isinstance(ending, Returned)
        return ending.value


def load_function(settings: Settings) -> PolicyFunction | None:
    """Import from the current folder, as the app is."""
    name = settings.policy_function
    if name is None:
        return None
    module, _, attribute = name.partition(":")
    if not attribute.isidentifier() or module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        raise UsageError("--policy-function must be module:attribute, such as myapp:decide")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        function = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load the policy function {name}: {describe_failure(error)}") from error
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise UsageError(f"the policy function {name} must be a function that takes one argument, the call") from None
    return PolicyFunction(function, settings.policy_function_seconds, settings.concurrency)
