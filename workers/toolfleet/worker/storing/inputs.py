"""Brings a call's files to this machine, and checks their hashes, before the call takes a slot or claims anything."""

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

import structlog

from toolfleet.settings import Settings
from toolfleet.store import errors
from toolfleet.store.errors import StoreError
from toolfleet.store.file import ref_of
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.spool import Spool
from toolfleet.tools.arguments.files import attach_all, files_of
from toolfleet.tools.arguments.problems import issue_at
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.storing.disk import Disk
from toolfleet.worker.storing.tasks import in_task
from toolfleet_contracts.stored import Ref

log = structlog.get_logger()

_MOST_FILES = 100
_DOWNLOADS_AT_ONCE = 16
_DISK_IN_LARGEST_FILES = 4


class Inputs:
    """What all calls share: the store, and a bounded part of the disk."""

    def __init__(self, objects: Objects, settings: Settings, *, has_store: bool) -> None:
        self.objects = objects
        self.has_store = has_store
        self.max_file_bytes = settings.max_file_bytes
        self.disk = Disk(_DISK_IN_LARGEST_FILES * settings.max_file_bytes)
        self.downloads = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    def of(self, delivery: Delivery, checked: Checked | None) -> "CallFiles | None":
        return CallFiles(self, delivery, checked) if checked and files_of(checked.bound) else None


class CallFiles:
    """`confirm` and `fetch` return a refusal, or None."""

    def __init__(self, inputs: Inputs, delivery: Delivery, checked: Checked) -> None:
        self._inputs, self._delivery, self._bound = inputs, delivery, checked.bound
        self._owner = Owner.of(delivery.request.tenant, delivery.request.user_id)
        self._places = {ref_of(file): place for place, file in files_of(checked.bound)}
        self._size = sum(ref.size for ref in self._places)
        self._spools: dict[Ref, Spool | None] = {}
        self._has_disk = False

    async def confirm(self) -> Outcome | None:
        """Before a person is asked: the files are there, and will outlive the wait."""
        return self._past_limits() or await self._interruptibly(self._confirm())

    async def fetch(self) -> Outcome | None:
        if len(self._spools) < len(self._places) and (
            refusal := self._past_limits() or await self._interruptibly(self._fetch())
        ):
            self.release()
            return refusal
        attach_all(self._bound, self._spools)
        return None

    def release(self) -> None:
        for spool in filter(None, self._spools.values()):
            spool.discard()
        self._spools = {}
        if self._has_disk:
            self._has_disk = False
            self._inputs.disk.free(self._owner.tenant, self._size)

    def release_when_unused(self) -> None:
        """A handler that has outlived its timeout may still read them, and then settle its call."""
        if (attempt := self._delivery.attempt) and attempt.late:
            attempt.late.add_done_callback(lambda _: self.release())
        else:
            self.release()

    def _past_limits(self) -> Outcome | None:
        inputs = self._inputs
        if not inputs.has_store:
            return Outcome.failure("other", f"this tool takes a file, but on its worker {errors.NO_STORE}")
        for ref, place in self._places.items():
            if ref.size > inputs.max_file_bytes:
                return _refusal(errors.too_large(inputs.max_file_bytes), place)
        if len(self._places) > _MOST_FILES or self._size > inputs.disk.size:
            said = f"a call may take {_MOST_FILES} files, of {inputs.disk.size} bytes together"
            return Outcome.invalid_arguments([issue_at("/", said)])
        return None

    async def _interruptibly(self, work: Coroutine[Any, Any, Outcome | None]) -> Outcome | None:
        """The call's deadline, its cancellation or a drain stops the work."""
        delivery = self._delivery
        with in_task(work) as task:
            while not task.done():
                if refusal := delivery.why_not_start():
                    return refusal
                woken = delivery.wait(delivery.seconds_left())
                task.add_done_callback(lambda _, woken=woken: woken.done() or woken.set_result(True))  # type: ignore[misc]
                await woken
            return task.result()

    async def _confirm(self) -> Outcome | None:
        for ref, place in self._places.items():
            try:
                await self._inputs.objects.renew(self._owner, ref)
            except StoreError as error:
                return _refusal(error, place)
        return None

    async def _fetch(self) -> Outcome | None:
        inputs = self._inputs
        if refusal := await self._confirm():  # first, so that a made-up ref takes no disk and waits for none
            return refusal
        await inputs.disk.take(self._owner.tenant, self._size)
        self._has_disk = True
        async with inputs.downloads:
            for ref, place in self._places.items():
                try:
                    async with aclosing(inputs.objects.chunks(self._owner, ref)) as chunks:
                        self._spools[ref] = await Spool.of_stream(chunks)
                except StoreError as error:
                    return _refusal(error, place)
                except OSError as error:
                    log.error("a call's file could not be written to the temporary folder", cause=str(error))
                    return Outcome.failure("transport", "the worker has no room for the call's files")
        return None


def _refusal(error: StoreError, place: str) -> Outcome:
    if error.reason == "unavailable":
        return Outcome.failure("transport", f"the call needs a file, and did not start: {error}")
    return Outcome.invalid_arguments([issue_at(place, str(error))])
