import asyncio

import pytest

from toolfleet.retrying import until_it_works


def failing_with(*errors):
    left = list(errors)

    async def operation():
        if left:
            raise left.pop(0)
        return "done"

    return operation


async def test_it_tries_until_it_works_and_notes_every_failure():
    errors, noted = [OSError(1), OSError(2), OSError(3)], []
    assert (
        await until_it_works(failing_with(*errors[1:]), errors[0], on=OSError, seconds=0, note=noted.append) == "done"
    )
    assert noted == errors


async def test_another_exception_is_raised_as_it_is():
    with pytest.raises(KeyError):
        await until_it_works(failing_with(OSError(), KeyError()), OSError(), on=OSError, seconds=0)


async def test_it_pauses_before_the_first_retry_and_can_be_cancelled():
    noted = asyncio.Event()
    task = asyncio.create_task(
        until_it_works(failing_with(), OSError(), on=Exception, seconds=3600, note=lambda _: noted.set())
    )
    await noted.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
