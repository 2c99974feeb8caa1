"""The user's policy function: loading it, and what its ending means."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import structlog

from toolfleet.errors import UsageError
from toolfleet.policy import ProposedCall, Verdict
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import redacted
from toolfleet.tools.define.signature import taking_one
from toolfleet.tools.loading import describe_failure, make_current_folder_importable
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Ending, NotStarted, Raised, Returned, TimedOut
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.run.runs import Run

log = structlog.get_logger()

FAILED = Verdict("block", "the policy could not be checked")


class PolicyFunction:
    def __init__(self, function: Callable[[ProposedCall], Any], seconds: float) -> None:
        self._function = taking_one(function)
        self._seconds = seconds

    def start(self, runner: Runner, call: ProposedCall) -> Run[Verdict | Outcome | None]:
        return runner.call("the policy function", self._function, call, self._seconds, _judge)


def _judge(ending: Ending, _: float) -> Verdict | Outcome | None:
    match ending:
        case Returned(None | Verdict() as verdict):
            return verdict
        case NotStarted(reason):  # it was never asked, so this is no verdict, and a later request may pass
            return Outcome.failure("transport", reason)
        case TimedOut(started=False):
            return Outcome.failure("transport", "the worker was too busy to check the policy")
        case TimedOut(seconds):
            log.error("the policy function did not answer in time, so the call is blocked", seconds=seconds)
        case Raised(error):
            log.error("the policy function failed, so the call is blocked", **redacted(exc_info=error))
        case Returned(junk):
            log.error("the policy function gave no Verdict or None, so the call is blocked", got=type(junk).__name__)
    return FAILED


def load_function(settings: Settings) -> PolicyFunction | None:
    """Import from the current folder, as the app is."""
    name = settings.policy_function
    if name is None:
        return None
    module, _, attribute = name.partition(":")
    if not attribute.isidentifier() or module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        raise UsageError("--policy-function must be module:attribute, such as myapp:decide")
    make_current_folder_importable()
    try:
        function = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load the policy function {name}: {describe_failure(error)}") from error
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise UsageError(f"the policy function {name} must be a function that takes one argument, the call") from None
    return PolicyFunction(function, settings.policy_function_seconds)
