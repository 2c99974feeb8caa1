"""aiokafka's encoder and decoder of record batches. Its public BatchBuilder costs more than the encoding."""

from typing import Any

from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

_FORMAT = 2
_CODECS = {"none": 0, "gzip": 1, "zstd": 4}


def new_builder(max_bytes: int, *, compression: str) -> Any:
    """Its `append(index, timestamp, key, value, headers)` gives None if full, or else an object with a `size`.

    It takes a first record of any size. `build()` gives the bytes, and may be called only once.
    """
    return DefaultRecordBatchBuilder(_FORMAT, _CODECS[compression], 0, -1, -1, 0, max_bytes)


def decode(batch: bytes) -> list[Any]:
    """Each record has a `timestamp`, `key`, `value` and `headers`."""
    return list(DefaultRecordBatch(bytes(batch)))
