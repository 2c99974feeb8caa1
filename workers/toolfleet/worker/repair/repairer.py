"""Runs a repair when the ledger asks for one and no other worker is running it. An interrupted repair starts again."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice

import structlog

from toolfleet import background
from toolfleet.broker import Topics
from toolfleet.broker.connection import Forbidden
from toolfleet.broker.security import is_secured
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerError
from toolfleet.ledger.health import Pulse
from toolfleet.ledger.holds import StoredHolds
from toolfleet.ledger.repairs import Job, Repairs
from toolfleet.settings import Settings
from toolfleet.worker.fleet.hold_sharing import READ_SECONDS
from toolfleet.worker.repair.recent import RecentOutcomes
from toolfleet.worker.repair.trail import Trail
from toolfleet.worker.repair.waiting import find_waiting
from toolfleet.worker.repair.window import Window, window_of

log = structlog.get_logger()

_AT_ONCE = 1000  # entries between two turns of the event loop, so that reads go on
_RENEW_SECONDS = 0.5
_LOG_SECONDS = 10
_RELEASE_SECONDS = 5
_OTHERS_FIRST_SECONDS = 1  # they try ten times a second
_OVER = "this repair is over: it was ended, or has to start again"


@dataclass(slots=True)
class _Run:
    holder: str
    job: Job
    read: int = 0
    total: int = 0
    firsts: dict[int, int] = field(default_factory=dict)
    """The time of the first entry read from each partition."""


class Repairer:
    def __init__(
        self,
        repairs: Repairs,
        holds: StoredHolds,
        recent: RecentOutcomes,
        new_token: Callable[[], str],
        settings: Settings,
    ) -> None:
        self._repairs = repairs
        self._holds = holds
        self._recent = recent
        self._new_token = new_token
        self._settings = settings
        self._topics = Topics(settings.namespace)
        self.may_read = True
        """False if Kafka's ACLs keep this worker from the topics that a repair reads."""
        self._doubted = 0
        self._asked = asyncio.Event()
        self._doubt = asyncio.Event()

    def note(self, pulse: Pulse) -> None:
        if pulse.repair and not pulse.full:
            self._asked.set()
        if pulse.doubted != self._doubted:
            self._doubted = pulse.doubted
            self._doubt.set()

    async def record_again(self) -> None:
        """Write this worker's recent outcomes again when Redis may have lost them. Every worker does this."""
        while await self._doubt.wait():
            self._doubt.clear()
            try:
                await self._repairs.restore(self._recent.endings())
            except LedgerError:
                self._doubted = 0  # so the next heartbeat asks again

    async def run(self) -> None:
        await self._check_rights()
        holder = self._new_token()
        while await self._asked.wait():
            self._asked.clear()
            if not self.may_read:  # it could only give the repair up
                await asyncio.sleep(2 * _OTHERS_FIRST_SECONDS)
            shards = sorted(self._repairs.store.repairing)
            try:
                if job := await self._repairs.take(holder, shards, self._doubted):
                    await self._while_held(_Run(holder, job))
            except (LedgerError, SetupError) as error:
                log.warning("the repair of the ledger was interrupted, and will start again", cause=str(error))
                # The fault may be this worker's alone. If it kept the repair, the whole fleet would wait for it.
                with suppress(LedgerError):
                    await self._repairs.release(holder, shards)
                await asyncio.sleep(_OTHERS_FIRST_SECONDS)

    async def _check_rights(self) -> None:
        """Warn of a missing ACL at start-up, and not only when Redis has failed over."""
        for topic in (self._topics.audit, self._topics.dead) if is_secured(self._settings) else ():
            try:
                async with Tail(self._settings, topic, "end", [0]) as tail:
                    await tail.probe()
            except Forbidden:
                self.may_read = False
                log.warning("this worker may not read a topic that a repair of the ledger needs; grant it", topic=topic)
            except SetupError:
                return

    async def _while_held(self, run: _Run) -> None:
        repairing, logged_at = asyncio.create_task(self._repair(run)), time.monotonic()
        try:
            while not (await asyncio.wait([repairing], timeout=_RENEW_SECONDS))[0]:
                if not await self._repairs.renew(run.holder, run.job.shards, run.read, run.total):
                    log.info(_OVER)
                    return
                if time.monotonic() - logged_at > _LOG_SECONDS:
                    logged_at = time.monotonic()
                    log.info("still repairing the ledger", read=run.read, total=run.total)
            whole_since = repairing.result()
        finally:
            await background.end(repairing)
            with suppress(asyncio.CancelledError):
                repairing.exception()
        if not await self._repairs.finish(run.holder, run.job.shards, whole_since):
            log.info(_OVER)
        elif whole_since is not None:
            log.info("the ledger is repaired", entries=run.read, shards=len(run.job.shards))

    async def _repair(self, run: _Run) -> int | None:
        """Returns the time from which the ledger knows of every request, or None if it cannot be repaired."""
        window, trail = window_of(run.job, self._settings), Trail()
        log.info("repairing the ledger from the audit topic", since=_moment(window.start), shards=len(run.job.shards))
        if run.job.beside_older_workers:
            log.warning("workers of an older release have been running, so this repair reads the whole retention")
        try:
            if window.everything:
                async with Tail(self._settings, self._topics.dead, "beginning") as letters:
                    async for records in letters.existing():
                        trail.read_letters(records, before=window.start)
            kept_since = await self._read_trail(run, window, trail)
        except Forbidden as error:
            log.error(
                "the ledger cannot be repaired: guarded requests sent before now get outcome_unknown", cause=str(error)
            )
            return None
        if trail.pauses:
            await asyncio.gather(*map(self._holds.put, trail.pauses.values()))
            await asyncio.sleep(4 * READ_SECONDS)  # workers must know of them before effectful calls go on
        in_doubt = trail.in_doubt()
        while facts := list(islice(in_doubt, _AT_ONCE)):
            await self._repairs.restore(facts, run.holder, run.job.shards)
        whole_since = max(window.whole_since, trail.whole_since, kept_since)
        async for waiting in find_waiting(list(trail.waiting.values()), self._settings, whole_since, run.job.now):
            await self._repairs.restore(waiting, run.holder, run.job.shards)
        if trail.unreadable or trail.untokened:
            log.warning(
                "some audit entries are unreadable or name no token; calls that they may be about count as started",
                unreadable=trail.unreadable,
                without_token=trail.untokened,
            )
        return whole_since

    async def _read_trail(self, run: _Run, window: Window, trail: Trail) -> int:
        """Returns the time before which Kafka has deleted entries that were needed, or 0."""
        async with Tail(self._settings, self._topics.audit, window.start) as tail:
            await self._read_to_end(run, tail, trail)
            # Workers were still proposing when claims stopped, and release those tokens as they notice.
            patience = time.monotonic() + _RELEASE_SECONDS
            await tail.move_ends()
            await self._read_to_end(run, tail, trail)
            while trail.expects_releases(run.job.stopped) and time.monotonic() < patience:
                await asyncio.sleep(0.1)
                await tail.move_ends()
                await self._read_to_end(run, tail, trail)
        # A partition that was read from its very beginning, and has lost records, may have lost some that we need.
        cut = [where.partition for where, first in tail.beginnings.items() if 0 < first == tail.starts[where]]
        if not (window.everything and cut):
            return 0
        # One that is empty may only have been quiet, if another has kept older entries.
        if_empty = run.job.now if tail.starts == tail.beginnings else 0
        if kept_since := max(run.firsts.get(partition, if_empty) for partition in cut):
            log.warning("Kafka has deleted audit entries that the repair may need", kept_since=_moment(kept_since))
        return kept_since

    async def _read_to_end(self, run: _Run, tail: Tail, trail: Trail) -> None:
        run.total = sum(end - tail.starts[partition] for partition, end in tail.ends.items())
        async for records in tail.existing():
            for first in range(0, len(records), _AT_ONCE):
                await asyncio.sleep(0)
                some = records[first : first + _AT_ONCE]
                await self._repairs.restore(trail.read(some), run.holder, run.job.shards)
                run.read += len(some)
                run.firsts.setdefault(some[0].partition, some[0].timestamp)


def _moment(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")
