"""Structured logs on standard error, each line naming the call that it belongs to."""

import logging
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from toolfleet_contracts import Request

if TYPE_CHECKING:  # a tool's subprocess imports this module, and has no use for the settings
    from toolfleet.settings import Settings

current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)
current_trace_id: ContextVar[str | None] = ContextVar("current_trace_id", default=None)
_NOT_SEARCHED = frozenset(["trace_id", "time", "level", "tenant", "id", "tool", "_record", "_from_structlog"])


class Redactor(Protocol):
    def text(self, text: str) -> str: ...


_current_redactor: ContextVar[Redactor | None] = ContextVar("current_redactor", default=None)
_redactors_by_call: WeakValueDictionary[str, Redactor] = WeakValueDictionary()
_open_redactors: WeakValueDictionary[int, Redactor] = WeakValueDictionary()


def redact_with(request: Request, redactor: Redactor, *, everywhere: bool) -> None:
    """Pass this call's lines through `redactor`.

    With `everywhere`, lines that belong to no call pass through it too, until the redactor is garbage-collected.
    """
    _current_redactor.set(redactor)
    _redactors_by_call[repr((request.tenant, request.id))] = redactor  # for lines that name the call by fields
    if everywhere:
        _open_redactors[id(redactor)] = redactor


def _redact(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    redactors: list[Redactor]
    if own := _current_redactor.get():
        redactors = [own]
    elif (_redactors_by_call or _open_redactors) and current_request.get() is None:
        # The line may still be a call's, as from a thread that its handler started.
        redactors = [redactor for ref in _open_redactors.valuerefs() if (redactor := ref())]
        if named := _redactors_by_call.get(repr((event.get("tenant"), event.get("id")))):
            redactors.append(named)
    else:
        return event
    for name in event.keys() - _NOT_SEARCHED:
        before = after = event[name] if isinstance(event[name], str) else repr(event[name])
        for redactor in redactors:
            after = redactor.text(after)
        if after != before:
            event[name] = after
    return event


def redacted(**fields: Any) -> EventDict:
    """The fields of a line about a user's code, with any `exc_info` as text, and without the call's secrets.

    In a user's tests logging is not ours to configure, and structlog's default prints every frame's variables.
    """
    return _redact(None, "", structlog.processors.format_exc_info(None, "", fields))


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor, recolour it or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _add_call(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    if request := current_request.get():
        event = {**event, "tenant": request.tenant, "id": request.id, "tool": request.tool}
        if trace_id := current_trace_id.get():
            event["trace_id"] = trace_id
    return event


def _escape(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    for name, value in event.items():
        if isinstance(value, str):
            event[name] = "\n".join(map(printable, value.split("\n"))) if name == "exception" else printable(value)
    return event


def _demote_closed_stream(record: logging.LogRecord) -> bool:
    """asyncio keeps a broken connection's error in a future that nobody need await, and may report it when freed.

    The client that used the connection has had the same error, and has dealt with it.
    """
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, OSError) and str(record.msg).startswith("Future exception was never retrieved"):
        record.levelno, record.levelname = logging.DEBUG, "DEBUG"
    return logging.getLogger(record.name).isEnabledFor(record.levelno)


def configure_logging(settings: "Settings") -> None:
    """For programs of our own. Imported as a library, toolfleet leaves logging alone."""
    terminal = sys.stderr.isatty()
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        _add_call,
        structlog.processors.format_exc_info,
        _redact,
    ]
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if settings.log_format == "text" or (settings.log_format == "auto" and terminal):
        plain = structlog.dev.plain_traceback
        render = [
            _escape,
            structlog.dev.ConsoleRenderer(colors=terminal, timestamp_key="time", exception_formatter=plain),
        ]
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    structlog.configure(
        processors=[*shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.getLogger("asyncio").addFilter(_demote_closed_stream)
    for name in ("httpx", "httpx2", "mcp.client"):  # they log whole URLs, and a URL may hold a key
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
    # aiokafka reports an outage ten times a second, and its debug lines quote records. We log each change once.
    logging.getLogger("aiokafka").setLevel(logging.WARNING if level == logging.DEBUG else logging.CRITICAL)
