"""A request's record as the ledger keeps it while the call waits. No I/O."""

from base64 import b64decode, b64encode
from datetime import datetime

import orjson

from toolfleet.broker import Record


def store_record(record: Record, sent_at: int) -> str:
    headers = [(name, _base64(value)) for name, value in record.headers]
    value = (record.value or b"").decode()  # it was read as a request, so it is UTF-8
    place = record.topic, record.partition, record.offset, sent_at
    return orjson.dumps({"v": 1, "at": place, "key": _base64(record.key), "value": value, "headers": headers}).decode()


def restore_record(text: str) -> Record:
    stored = orjson.loads(text)
    if stored["v"] != 1:
        raise ValueError(f"a parked request has version {stored['v']}; upgrade toolfleet")
    topic, partition, offset, timestamp = stored["at"]
    headers = [(name, _bytes(value)) for name, value in stored["headers"]]
    return Record(topic, partition, offset, timestamp, _bytes(stored["key"]), stored["value"].encode(), headers)


def stored_deadline(deadline: datetime | None) -> int | None:
    """In milliseconds since 1970. At least 1, since 0 would be taken for no deadline."""
    return max(int(deadline.timestamp() * 1000), 1) if deadline else None


def _base64(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _bytes(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
