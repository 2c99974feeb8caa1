"""Makes aiokafka treat a write to a closed connection as a broken connection, on uvloop too.

asyncio drops such a write, and uvloop raises RuntimeError. aiokafka does not expect that, so it would end whichever
of its tasks wrote: the fetcher, the sender, or, silently, the one that refreshes metadata.
"""

from typing import Any

from aiokafka.conn import AIOKafkaConnection, CloseReason

_send = AIOKafkaConnection.send


def _send_unless_closed(self: Any, request: Any, expect_response: bool = True) -> Any:
    if self._writer is not None and self._writer.transport.is_closing():
        self.close(reason=CloseReason.CONNECTION_BROKEN)  # and then `_send` raises KafkaConnectionError
    return _send(self, request, expect_response)


def guard() -> None:
    AIOKafkaConnection.send = _send_unless_closed
