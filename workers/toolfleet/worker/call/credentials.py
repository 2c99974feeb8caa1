"""Fetches the credentials that a call's tool names. They stay in this worker's memory, for as long as the call does."""

import time
import traceback
from functools import partial

import structlog

from toolfleet.telemetry.logs import redact_with, redacted
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools import Toolbox
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import AuthRequired, BadAuthUrl, ToolError
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Ending, NotStarted, Raised, Returned, TimedOut
from toolfleet.tools.run.runner import Runner
from toolfleet.tools.secrets.credentials import CredentialRedaction
from toolfleet.worker.call import decisions
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.values import Call

log = structlog.get_logger()

_LONGEST_SECONDS = 10


class Credentials:
    def __init__(self, toolbox: Toolbox, runner: Runner, hooks: Hooks, metrics: Metrics, max_depth: int) -> None:
        self._registry = toolbox.registry
        self._runner = runner
        self._hooks = hooks
        self._metrics = metrics
        self._max_depth = max_depth

    async def fetch(self, call: Call, delivery: Delivery | None = None) -> tuple[Call, Outcome | None]:
        """The call with its credentials, which it redacts from here on. Or also why it cannot start.

        `delivery` is the one whose deadline and cancellation count, if not the call's own.
        """
        tool, delivery, found = call.tool, delivery or call.delivery, {}
        assert tool is not None
        for name in tool.credentials:
            value = await self._fetch_one(tool, name, delivery)
            if isinstance(value, Outcome):
                is_ours = value is decisions.KILLER or value.error not in ("failed", "auth_required")
                return call, value if is_ours or not call.redaction else call.redaction.outcome(value)
            found[name], call = value, self._hiding(call, value)
        return call._replace(credentials=found), delivery.why_not_start()

    async def _fetch_one(self, tool: Tool, name: str, delivery: Delivery) -> str | Outcome:
        if not any(served.scope == tool.scope for served in self._registry.candidates(tool.name)):
            # Its toolbox may be gone too, and another's resolver of this name could be for another service.
            return _failure(name, "transport", "the tool was removed")
        if (resolver := self._registry.resolver(tool.name, tool.scope, name)) is None:
            self._metrics.credentials(name, "failed").inc()
            return _failure(name, "other", "no resolver is registered for it")
        ctx, seconds, began = delivery.context(1), min(tool.timeout, _LONGEST_SECONDS), time.monotonic()
        start = partial(
            self._runner.call, f"the resolver of {name}", resolver.handler, ctx, seconds, partial(_judge, name), ctx
        )
        value = await self._hooks.run(delivery, f"credential/{name}", start)
        self._metrics.credential_wait.observe(time.monotonic() - began, name)
        self._metrics.credentials(name, "ok" if isinstance(value, str) else value.error or "failed").inc()
        return value

    def _hiding(self, call: Call, value: str) -> Call:
        """Those of earlier attempts stay hidden, since a handler may have kept one."""
        request, earlier = call.delivery.request, call.redaction
        known = earlier.credentials if isinstance(earlier, CredentialRedaction) else frozenset()
        if value in known:
            return call
        secrets = earlier.secrets if earlier else None
        redaction = CredentialRedaction({*known, value}, secrets, request.arguments, self._max_depth)
        redact_with(request, redaction, everywhere=not redaction.swamped)
        return call._replace(redaction=redaction)


def _judge(name: str, ending: Ending, _: float) -> str | Outcome:
    match ending:
        case Returned(str(value)) if value.strip():
            if not value.isascii() and value.encode(errors="replace").decode() != value:
                return _failure(name, "other", "its resolver returned text that is not valid Unicode")
            return "".join(value)  # a subclass of str may not cross into a subprocess
        case Returned(None | str()):
            return _failure(name, "other", "its resolver returned nothing; it must return text or raise AuthRequired")
        case Returned(value):
            return _failure(name, "other", f"its resolver returned a {type(value).__name__}, not text")
        case Raised(AuthRequired() as need):
            return Outcome.auth_required(need.url, need.message)
        case Raised(ToolError() as error) if error.retry_after is not None:
            return _failure(name, "transport", error.message)
        case Raised(ToolError() as error):
            return _failure(name, error.kind if error.kind in ("backend", "transport") else "other", error.message)
        case Raised(BadAuthUrl() as error):
            return _failure(name, "other", str(error))
        case Raised(error):
            # Without its message, which may quote a credential that we never got and so cannot redact.
            stack = "".join(traceback.format_tb(error.__traceback__))
            return _failure(name, "transport", f"its resolver raised {type(error).__name__}", exception=stack)
        case TimedOut(seconds, started=True):
            return _failure(name, "transport", f"its resolver did not answer within {seconds:.3g} s")
        case NotStarted(reason):
            return _failure(name, "transport", reason)
    return _failure(name, "transport", "the worker was too busy, or is shutting down")


def _failure(name: str, kind: str, cause: str, **more: str) -> Outcome:
    log.error("a credential could not be fetched", **redacted(credential=name, cause=cause, **more))
    return Outcome.failure(kind, f"the tool did not run, since the credential {name!r} could not be fetched: {cause}")
