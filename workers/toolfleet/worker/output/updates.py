"""Turns what a handler reports into updates: replies for a caller who asked, and the latest for the call's status."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import orjson

from toolfleet.broker.writer import Ack
from toolfleet.ledger.status import Statuses
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools.reports import DROPPED, Position, Report, Reports
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.tools.secrets.stream import RedactedStream
from toolfleet.worker.output import messages
from toolfleet.worker.values import Call

_STATUS_CHARACTERS = 2000
_FRAME_BYTES = 250
_BYTES_A_CHARACTER = 6  # at worst, in JSON


@dataclass(frozen=True)
class Updates:
    notify: Callable[[Call, Outcome], Ack]
    statuses: Statuses
    metrics: Metrics
    max_reply_bytes: int

    def of(self, call: Call, attempt: int) -> Reports | None:
        """None if nobody could see them."""
        return _AttemptUpdates(self, call, attempt) if call.needs_ledger or call.delivery.request.progress else None

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # a system call each time, on Python 3.11


class _AttemptUpdates(Reports):
    _seq = 0
    _latest: Position = (None, None, None)
    _tail = ""
    _sent: Ack | None = None

    def __init__(self, updates: Updates, call: Call, attempt: int) -> None:
        super().__init__(updates.loop)
        self._updates = updates
        self._call = call
        self._attempt = attempt

    @property
    def busy(self) -> bool:
        return self._sent is not None and not self._sent.done()  # or final replies would queue behind a pile of them

    def close(self) -> None:
        super().close()
        del self._call  # which holds this through its attempt: a cycle would leave every call to the collector

    def send(self, report: Report, *, last: bool) -> None:
        updates, call, request = self._updates, self._call, self._call.delivery.request
        assert call.tool is not None
        output = self._stream.feed(report.output, cut=report.cut, last=last) if self._stream else report.output
        if not (report.position or output or report.cut):
            return
        if report.position:
            self._latest = _redacted(report.position, call.redaction) if call.redaction else report.position
            call.delivery.reported(self._latest)
        room = messages.room_for_result(call.address, updates.max_reply_bytes)
        most = (room - _FRAME_BYTES) // _BYTES_A_CHARACTER // 2  # for each of the two texts
        if report.cut or len(output) > most:
            output = output[:most] + DROPPED
            updates.metrics.output_drops(call.tool.name).inc()
        self._seq += 1
        done, total, message = self._latest
        update = {"attempt": self._attempt, "seq": self._seq, "done": done, "total": total}
        fields = update | {"message": message and message[:most], "output": output}
        if request.progress:
            body = orjson.dumps({"ok": False, "error": "in_progress", "trust": "untrusted", "progress": fields})
            self._sent = updates.notify(call, Outcome(body, "not_run", "in_progress"))
            updates.metrics.updates(call.tool.name).inc()
        if call.needs_ledger:  # even the last, for a call that goes on to wait
            self._tail = (self._tail + output)[-min(_STATUS_CHARACTERS, most) :]
            latest = orjson.dumps(fields | {"output": self._tail})
            updates.statuses.keep_update(request, self._attempt, latest, call.tool.timeout)

    @cached_property
    def _stream(self) -> RedactedStream | None:
        return RedactedStream(self._call.redaction) if self._call.redaction else None


def _redacted(position: Position, redaction: Redaction) -> Position:
    done, total, message = position
    done, total = (number if redaction.value(number) == number else None for number in (done, total))
    return done, total, message and redaction.text(message)
