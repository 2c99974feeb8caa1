"""The requests that a worker has taken on and not yet finished, and the tasks that serve them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.admission import Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer

Work = Coroutine[Any, Any, object]
Place = tuple[PartitionBuffer, int, Flow, int]
"""Where a record came from, and the room that it takes: its source, offset, flow and size."""

_LOOK_SECONDS = 0.01


class OpenCalls:
    """`made_room` is told whenever a record leaves, and `fail` of any error that a task did not expect."""

    def __init__(self, room: Admission, made_room: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        self.calls: dict[Delivery, Place | None] = {}
        self._unreadable = 0
        self._tasks: set[asyncio.Task[object]] = set()
        self._room = room
        self._made_room = made_room
        self._fail = fail
        self._ended = False

    def __len__(self) -> int:
        return len(self.calls) + self._unreadable

    def add(self, call: Delivery, place: Place | None) -> None:
        """It stays until `finish`, or until the work given to `see_through` ends."""
        self.calls[call] = place
        if place:
            self._room.add(place[2], place[3])

    def finish(self, call: Delivery, finished: bool = True) -> None:
        """Give back its room. Unless it is `finished`, its offset stays open."""
        if place := self.calls.pop(call):
            self._release(place, finished)

    def see_through(self, call: Delivery, work: Work) -> None:
        """Do the rest of a call in a task of its own."""
        self.spawn(_until_done(work, partial(self.finish, call)), call.scope)

    def see_rejected(self, place: Place, work: Work) -> None:
        """The same, for a record that is no request."""

        def finish(finished: bool) -> None:
            self._unreadable -= 1
            self._release(place, finished)

        self._unreadable += 1
        self._room.add(place[2], place[3])
        self.spawn(_until_done(work, finish), copy_context())

    def spawn(self, work: Work, context: Context) -> None:
        task = asyncio.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)
        if self._ended:
            task.cancel()

    def _note_end(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _release(self, place: Place, finished: bool) -> None:
        source, offset, flow, size = place
        if finished:
            source.offsets.finish(offset)
        self._room.remove(flow, size)
        self._made_room()

    async def emptied(self) -> None:
        while self:
            await asyncio.sleep(_LOOK_SECONDS)

    def end(self) -> list[asyncio.Task[object]]:
        """Start no more tasks, and return those that still run. What they leave undone keeps its offset open."""
        self._ended = True
        return list(self._tasks)


async def _until_done(work: Work, leave: Callable[[bool], None]) -> None:
    finished = False
    try:
        await work
        finished = True
    except Abandoned:
        pass
    finally:
        leave(finished)
