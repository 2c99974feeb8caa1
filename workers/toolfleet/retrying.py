"""Retries an operation on Kafka or Redis that has already failed once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type

T = TypeVar("T")


async def until_it_works(
    operation: Callable[[], Awaitable[T]],
    first: Exception,
    *,
    on: type[Exception] | tuple[type[Exception], ...],
    seconds: float,
    note: Callable[[Exception], None] = lambda error: None,
) -> T:
    """Repeat `operation`, `seconds` apart, for as long as it raises `on`. `note` is told `first` and each such failure.

    The caller makes the first try itself and passes its failure as `first`, since tenacity is slow even on success.
    """

    async def pause_and_try() -> T:
        await asyncio.sleep(seconds)
        try:
            return await operation()
        except on as error:
            note(error)
            raise

    note(first)
    # Not `retry_if_not_exception_type`, which would retry a cancellation too. And not tenacity's own sleep: when trio
    # is imported, that asks for the current task, and a worker's calls have none.
    return await AsyncRetrying(sleep=asyncio.sleep, retry=retry_if_exception_type(on))(pause_and_try)
