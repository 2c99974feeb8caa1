"""Tries again an operation on Kafka or Redis that has failed once."""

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
    # A positive predicate: tenacity's negative ones would retry a cancellation too. And asyncio's own sleep: where
    # trio is imported, tenacity's asks for the current task, which a call does not have.
    return await AsyncRetrying(sleep=asyncio.sleep, retry=retry_if_exception_type(on))(pause_and_try)
