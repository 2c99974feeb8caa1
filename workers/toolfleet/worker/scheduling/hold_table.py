"""This worker's copy of the fleet's holds, and the queue of calls behind each. It opens queues and grants probes."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import get_args

import structlog

from toolfleet.ledger.holds import EVERYBODY, Hold, Reason, name_of
from toolfleet.worker.scheduling.hold_queue import RESUMING_TICKS, TICK_SECONDS, HoldQueue

log = structlog.get_logger()

_PROBE_LEASE_SECONDS = 4
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 1, 10


class HoldTable:
    def __init__(self) -> None:
        self.known: dict[str, Hold] = {}
        """By name, also those that have ended."""
        self.queues: dict[str, dict[str, HoldQueue]] = {}
        """By tool and tenant. A tool that nothing holds is not here."""
        self.openings = 0
        self.share: Callable[[Hold], None] = lambda hold: self.stored(hold, hold)
        """Tells the fleet of a change, and then calls `stored`."""
        self.breaker_closed: Callable[[str, str], None] = lambda _tool, _tenant: None

    def queues_for(self, tool: str, tenant: str) -> list[HoldQueue]:
        """In the order in which a call passes them."""
        of_tool = self.queues.get(tool, {})
        return [of_tool[whose] for whose in dict.fromkeys((tenant, EVERYBODY)) if whose in of_tool]

    def holder(self, tenant: str, tool: str) -> tuple[str, str] | None:
        """The tool and tenant of the queue in which a new call would wait."""
        return next(((queue.tool, queue.tenant) for queue in self.queues_for(tool, tenant)), None)

    def lacks_probe(self, holder: tuple[str, str]) -> bool:
        """Whether a breaker has no call here with which to find out that it may close."""
        queue = self.queues.get(holder[0], {}).get(holder[1])
        return queue is not None and queue.reason == "breaker" and queue.is_empty and queue.prober is None

    def all_queues(self) -> Iterator[HoldQueue]:
        return (queue for of_tool in self.queues.values() for queue in of_tool.values())

    def count_holds(self) -> Counter[tuple[str, ...]]:
        return Counter((queue.tool, reason) for queue in self.all_queues() for reason in queue.holds)

    def count_calls(self) -> Counter[tuple[str, ...]]:
        counts = Counter[tuple[str, ...]]()
        for queue in self.all_queues():
            counts[queue.tool, queue.reason] += queue.count
        return counts

    def calls_by_hold(self, most: int) -> dict[str, int]:
        counts = Counter({name_of(q.reason, q.tool, q.tenant): q.count for q in self.all_queues() if not q.is_empty})
        return dict(counts.most_common(most))

    # What this worker finds out

    def retry_after(self, tool: str, tenant: str, seconds: float) -> None:
        now, before = time.time(), self.known.get(name_of("retry_after", tool, tenant))
        until = now + max(seconds, TICK_SECONDS)
        if before is None or before.ended or before.until < until:
            self._change(Hold.begun("retry_after", tool, tenant, before, now, until=until))

    def open_breaker(self, tool: str, tenant: str) -> None:
        if not any("breaker" in queue.holds for queue in self.queues_for(tool, tenant)):
            now, before = time.time(), self.known.get(name_of("breaker", tool, tenant))
            self._change(Hold.begun("breaker", tool, tenant, before, now, until=now + _FIRST_PROBE_SECONDS))

    def close_breaker(self, queue: HoldQueue) -> None:
        if hold := queue.holds.get("breaker"):
            self._change(hold.changed(now := time.time(), until=now, ended=True))

    def probe_again(self, queue: HoldQueue, *, failed: bool) -> None:
        """After a probe that has failed, or that showed nothing."""
        queue.prober = None
        if hold := queue.holds.get("breaker"):
            probes, now = hold.probes + failed, time.time()
            delay = min(_FIRST_PROBE_SECONDS * 2 ** min(probes, 10), _LONGEST_PROBE_SECONDS) if failed else 0
            self._change(hold.changed(now, until=now + delay, probes=probes))

    def _change(self, hold: Hold) -> None:
        self._keep(hold)
        self.share(hold)

    # What the fleet says

    def learn(self, hold: Hold) -> None:
        """At the same version Redis' copy stands, since it got there first."""
        ours = self.known.get(hold.name)
        if ours is None or (hold.version >= ours.version and hold != ours):
            self._keep(hold)
            if ours and ours.reason == "retry_after" and not (ours.ended or hold.ended) and ours.until > hold.until:
                self._change(hold.changed(time.time(), until=ours.until))  # of two waits, the longer

    def stored(self, sent: Hold, stands: Hold) -> None:
        self.learn(stands)
        if (queue := self.queues.get(sent.tool, {}).get(sent.tenant)) and queue.probe is sent:
            queue.probe = None
            if stands == sent and queue.holds == {"breaker": sent}:
                queue.prober = queue.let_one_go()
            self.review(queue)

    def forget_old(self) -> None:
        now = time.time()
        self.known = {name: hold for name, hold in self.known.items() if hold.forget_at > now}

    def _keep(self, hold: Hold) -> None:
        self.known[hold.name] = hold
        if hold.is_in_force(time.time()) and hold.tenant not in self.queues.get(hold.tool, ()):
            self.queues.setdefault(hold.tool, {})[hold.tenant] = HoldQueue(hold.tool, hold.tenant)
        if queue := self.queues.get(hold.tool, {}).get(hold.tenant):
            self.review(queue)

    # Time

    def review(self, queue: HoldQueue) -> None:
        """Bring a queue up to date, and see that this is done again when it must be."""
        now, before = time.time(), queue.holds
        found = (self.known.get(name_of(reason, queue.tool, queue.tenant)) for reason in get_args(Reason))
        queue.put_in_force({hold.reason: hold for hold in found if hold and hold.is_in_force(now)})
        Context().run(_log_changes, queue, before)  # or the line would name whichever call is being served
        if "breaker" in before and "breaker" not in queue.holds:
            self.breaker_closed(queue.tool, queue.tenant)
        if not queue.holds:
            if before or not queue.ticks:
                self.openings += 1
                self._resume(queue)
            return
        ends = [hold.until - now for hold in queue.holds.values() if hold.until > now]
        self._in(min([*ends, 1]), self.review, queue)
        if (breaker := queue.holds.get("breaker")) and len(queue.holds) == 1:
            self._see_to_probe(queue, breaker, now)

    def _see_to_probe(self, queue: HoldQueue, breaker: Hold, now: float) -> None:
        if queue.prober is not None:
            if breaker.until - now < _PROBE_LEASE_SECONDS / 2:
                self._change(breaker.changed(now, until=now + _PROBE_LEASE_SECONDS))
        elif breaker.until <= now and queue.probe is None and not queue.is_empty:
            # All workers that ask give the same version, so Redis keeps only the first one's.
            asked = {"version": breaker.version + 1, "until": now + _PROBE_LEASE_SECONDS, "by": secrets.token_hex(6)}
            queue.probe = breaker.model_copy(update=asked)
            self.share(queue.probe)

    def _resume(self, queue: HoldQueue) -> None:
        queue.tick()
        if queue.ticks < RESUMING_TICKS or not queue.is_empty:
            self._in(TICK_SECONDS, self._resume, queue)
            return
        del self.queues[queue.tool][queue.tenant]
        if not self.queues[queue.tool]:
            del self.queues[queue.tool]

    def _in(self, seconds: float, step: Callable[[HoldQueue], None], queue: HoldQueue) -> None:
        if queue.timer:
            queue.timer.cancel()
        queue.timer = asyncio.get_running_loop().call_later(seconds, step, queue, context=Context())


def _log_changes(queue: HoldQueue, before: dict[Reason, Hold]) -> None:
    for reason in before.keys() ^ queue.holds.keys():
        if reason != "retry_after":  # which may come and go every second
            say, what = (log.warning, "a tool is held") if reason in queue.holds else (log.info, "a hold has ended")
            say(what, tool=queue.tool, tenant=queue.tenant or None, reason=reason)
