"""Remembers cancellations, since the request that one names may still be on its way."""

from collections import OrderedDict
from collections.abc import Iterable

import structlog
from pydantic import ValidationError

from toolfleet.broker import Record
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts import Cancel, jsontext

log = structlog.get_logger()

_REMEMBERED = 100_000


class Cancellations:
    def __init__(self) -> None:
        self._times: OrderedDict[tuple[str, str], int] = OrderedDict()

    def covers(self, delivery: Delivery) -> bool:
        """Whether the request was sent before a cancellation of its call. A later one is a deliberate retry."""
        return bool(self._times) and delivery.sent_at <= self._times.get(
            (delivery.request.tenant, delivery.request.id), -1
        )

    def apply(self, records: list[Record], calls: Iterable[Delivery]) -> list[tuple[str, str, int]]:
        """Take in records of the control topic, and cancel what they name among the open calls.

        Returns the tenant, id and time of each cancellation.
        """
        cancels = []
        for record in records:
            try:
                cancel = Cancel.model_validate(jsontext.loads(record.value or b""))
            except (jsontext.JsonError, ValidationError):
                log.warning("ignored a control message that is not a cancellation", offset=record.offset)
                continue
            name = cancel.tenant, cancel.id
            self._times[name] = max(record.timestamp, self._times.pop(name, -1))
            cancels.append((*name, record.timestamp))
            if len(self._times) > _REMEMBERED:
                self._times.popitem(last=False)
        for call in calls if cancels else ():
            if not call.cancelled and self.covers(call):
                call.cancel()
        return cancels
