"""Puts a large result, and the files that a tool returned, in the store before the outcome is recorded.

The effect is done by then, so whatever goes wrong, the outcome stays ok. It names only what the store has confirmed.
"""

import asyncio
import math
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

import structlog

from toolfleet.settings import Settings
from toolfleet.store import errors, results
from toolfleet.store.errors import StoreError
from toolfleet.store.objects import Objects, Owner
from toolfleet.store.spool import Spool
from toolfleet.store.threads import in_thread
from toolfleet.tools.arguments.files import spools_of
from toolfleet.tools.output import ToolOutput
from toolfleet.tools.results import encoding
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.output import messages
from toolfleet.worker.storing.tasks import in_task
from toolfleet.worker.values import Call
from toolfleet_contracts.descriptor import BUILT_IN_TOOLS
from toolfleet_contracts.stored import Ref

log = structlog.get_logger()

_LARGEST_ENVELOPE = 110_000
_TAIL = ("attempts", "duration_ms")


class Outputs:
    def __init__(self, objects: Objects, settings: Settings, *, has_store: bool) -> None:
        self.surely_small = (
            results.threshold(settings, settings.max_reply_bytes - _LARGEST_ENVELOPE) if settings.store else math.inf
        )
        """An outcome with no files, and a body of at most this size, need not be given to `store`."""
        self._objects = objects
        self._settings = settings
        self._has_store = has_store
        self._uploads: set[asyncio.Task[None]] = set()
        self._given_up = False

    async def store(self, call: Call, outcome: Outcome) -> Outcome:
        """The outcome to record."""
        request = call.delivery.request
        max_bytes = messages.room_for_result(call.address, self._settings.max_reply_bytes)
        if outcome.status != "success" or request.tool in BUILT_IN_TOOLS:
            return outcome
        owner, limit = Owner.of(request.tenant, request.user_id), results.threshold(self._settings, max_bytes)
        if outcome.files:
            given = spools_of(call.checked.bound) if call.checked else {}
            outcome.files |= {ref: None for ref in given if ref in outcome.files}  # the store has these already
            outcome = await self._store_files(owner, outcome, max(max_bytes, len(outcome.body) + 1000))
        if len(outcome.body) <= limit:
            return outcome
        result = await in_thread(results.parse, outcome.body)
        if self._settings.store:
            split = await in_thread(results.split, result, limit)
            if await self._upload(self._objects.put_all(owner, split.objects)) is None:
                small = _refit(outcome, result | {"content": split.content, "images": ()}, split.fields, max_bytes)
                return replace(small, stored=split.fields["stored"])
            if split.fields["stored"]["bytes"] > max_bytes:  # quicker than cutting it, and still JSON
                result["content"] = split.content
        return outcome if len(outcome.body) <= max_bytes else _refit(outcome, result, {"truncated": True}, max_bytes)

    def give_up(self) -> None:
        """The drain is over. It is better to record a result that is cut than to leave its call unknown."""
        self._given_up = True
        for upload in self._uploads:
            upload.cancel()

    async def _store_files(self, owner: Owner, outcome: Outcome, max_bytes: int) -> Outcome:
        lost: dict[str, str] = {}
        outage = None
        for ref, spool in (outcome.files or {}).items():
            if not self._has_store:
                why: str | None = errors.NO_STORE
            elif ref.size > self._settings.max_file_bytes:
                why = str(errors.too_large(self._settings.max_file_bytes))
            else:
                why = outage = outage or await self._upload(self._put_file(owner, ref, spool))
            if why:
                lost[str(ref)] = f"<the file {ref.file_name} of {ref.size} bytes, which was not stored: {why}>"
        outcome.files = None  # which removes their temporary copies, unless the tool keeps them
        if not lost:
            return outcome
        result = results.parse(outcome.body)
        return _refit(outcome, result | {"content": _without(result["content"], lost)}, {"truncated": True}, max_bytes)

    async def _put_file(self, owner: Owner, ref: Ref, spool: Spool | None) -> None:
        """A file with no bytes here is one that the call was given, or a ref that the tool had from elsewhere."""
        await (self._objects.put(owner, ref, spool.chunks()) if spool else self._objects.renew(owner, ref))

    async def _upload(self, work: Coroutine[Any, Any, None]) -> str | None:
        """Returns why it failed, or None. Only `give_up` stops it, since the call has already taken effect."""
        with in_task(work) as task:
            self._uploads.add(task)
            task.add_done_callback(self._uploads.discard)
            if self._given_up:
                task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            return "the worker was shutting down"
        if (error := task.exception()) and not isinstance(error, StoreError):
            log.error("a result could not be stored", exc_info=error)
            return "the worker failed to read it"
        return str(error) if error else None


def _refit(outcome: Outcome, result: dict[str, Any], fields: dict[str, Any], max_bytes: int) -> Outcome:
    """The outcome, encoded again from a changed result and with these fields added."""
    output = ToolOutput(result["content"], result["trust"], result.get("images", ()), outcome.effects, outcome.summary)
    tail = fields | {name: result[name] for name in _TAIL if name in result}
    body, effects, summary = encoding.fit(output, tail, max_bytes)
    return replace(outcome, body=body, effects=effects, summary=summary)


def _without(value: Any, lost: dict[str, str]) -> Any:
    """The value, with a note in place of each file that was not stored."""
    if isinstance(value, list):
        return [_without(item, lost) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(ref := value.get("ref"), str) and ref in lost:
        return lost[ref]
    return {key: _without(item, lost) for key, item in value.items()}
