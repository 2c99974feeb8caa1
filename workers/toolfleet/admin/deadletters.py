"""Lists, replays and discards dead letters, a batch at a time, so that memory does not grow with their number."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, NotFound
from toolfleet.admin.letter import Letter, moment
from toolfleet.admin.replay import Plan, Rules, destination
from toolfleet.admin.selection import Selection
from toolfleet.broker.tail import Tail
from toolfleet.errors import UsageError
from toolfleet.ledger.letters import Mark, Marks, Sightings
from toolfleet.ledger.operators import Operators, Survey
from toolfleet_contracts.audit import AuditEntry

_BATCH = 200


@dataclass(slots=True)
class Progress:
    """How far a pass has read, in records of the topic. The pass fills it in."""

    read: int = 0
    total: int = 0
    ends: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Report:
    """A letter, where it stands, and what a replay or a discard did with it, or in a dry run would do."""

    letter: Letter
    mark: Mark | None
    survey: Survey
    plan: Plan = field(repr=False)
    result: Literal["replayed", "discarded", "skipped", "unchanged", "rejected"] | None = None

    @property
    def state(self) -> str:
        return self.mark.state if self.mark else "open"

    @property
    def advice(self) -> str:
        return f"{self.mark.state} by {self.mark.by}" if self.mark and not self.result else self.plan.advice

    def summary(self) -> dict[str, Any]:
        """Everything but the payload, as JSON values."""
        letter, mark, entry = self.letter, self.mark, self.survey.entry
        return {
            "letter": letter.id,
            "time": letter.time.isoformat(timespec="milliseconds"),
            "reason": letter.reason,
            "detail": letter.detail,
            "tenant": letter.tenant or None,
            "id": letter.call or None,
            "tool": letter.tool or None,
            "effect": letter.effect or None,
            "source": letter.source,
            "state": self.state,
            "closed_by": mark and mark.by,
            "closed_at": mark and moment(mark.at).isoformat(timespec="milliseconds"),
            "call_state": entry and entry.state,
            "standing": self.plan.standing,
            "advice": self.advice,
        } | ({"result": self.result} if self.result else {})


class DeadLetters:
    """Each pass ends where the topic ended when it began, so a replay never meets the letters that it causes.

    Close a pass that you leave early, with `contextlib.aclosing`.
    """

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def scan(
        self, selection: Selection, *, closed: bool = False, progress: Progress | None = None
    ) -> AsyncGenerator[list[Report]]:
        """The open letters, oldest first. With `closed`, the replayed and discarded ones too."""
        rules = await self.rules()
        async with aclosing(self._letters(selection, closed, progress)) as batches:
            async for letters in batches:
                yield await self._assess(letters, rules)

    async def find(self, id: str) -> Report:
        async with aclosing(self.scan(Selection(ids=frozenset([id])), closed=True)) as batches:
            return (await anext(batches))[0]

    async def replay(
        self,
        selection: Selection,
        *,
        by: str,
        note: str | None = None,
        lift_deadline: bool = False,
        allow_forgotten: bool = False,
        rate: float | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> AsyncGenerator[list[Report]]:
        """Send each open letter as a new request, at most `rate` a second. A discarded one goes if named by id."""
        audit.check_signature(by, note)
        if rate is not None and not 0 < rate < math.inf:
            raise UsageError("the rate must be a number of letters a second above 0")
        rules = replace(await self.rules(), lift_deadline=lift_deadline, allow_forgotten=allow_forgotten)
        step = _BATCH if rate is None or dry_run else min(_BATCH, math.ceil(rate / 10))
        not_before, progress = 0.0, progress or Progress()
        async with aclosing(self._letters(selection, bool(selection.ids), progress)) as batches:
            async for letters in batches:
                for start in range(0, len(letters), step):
                    await asyncio.sleep(max(0, not_before - time.monotonic()))
                    began = time.monotonic()
                    found = await self._assess(letters[start : start + step], rules, keep=not dry_run)
                    reports = [_for_replay(report, named=bool(selection.ids)) for report in found]
                    if not dry_run:
                        reports = await self._send(reports, by, note)
                        not_before = began + sum(r.result == "replayed" for r in reports) / (rate or math.inf)
                    progress.read += len(reports)
                    yield reports

    async def discard(
        self,
        selection: Selection,
        *,
        by: str,
        note: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> AsyncGenerator[list[Report]]:
        """Close letters without running them. Their calls stay as they are in the ledger."""
        audit.check_signature(by, note)
        progress = progress or Progress()
        async with aclosing(self.scan(selection, closed=bool(selection.ids), progress=progress)) as batches:
            async for found in batches:
                letters = [report.letter for report in found if not report.mark]
                if not dry_run:
                    await audit.write(self._connections, [_entry("discard", letter, by, note) for letter in letters])
                    marks = Marks(await self._connections.store())
                    await marks.write((letter.name for letter in letters), "discarded", by)
                progress.read += len(found)
                yield [_unchanged(r) if r.mark else replace(r, result="discarded") for r in found]

    async def rules(self) -> Rules:
        writer = await self._connections.writer()
        await writer.refresh()
        return Rules(self._connections.settings, writer.partitions)

    async def _letters(
        self, selection: Selection, closed: bool, progress: Progress | None
    ) -> AsyncGenerator[list[Letter]]:
        """The first copy of each selected letter. Records that it passes over count as read; the rest are left."""
        connections, progress = self._connections, progress or Progress()
        store, missing = await connections.store(), set(selection.ids)
        tail = Tail(connections.settings, connections.topics.dead, "beginning")
        async with tail, Sightings(store) as sightings:
            progress.ends = {where.partition: end for where, end in tail.ends.items()}
            progress.total = sum(tail.ends.values()) - sum(tail.beginnings.values())
            async for records in tail.existing():
                for start in range(0, len(records), _BATCH):
                    batch = records[start : start + _BATCH]
                    letters = list(filter(selection.matches, map(Letter.read, batch)))
                    copies = ((x.name, f"{x.record.partition}/{x.record.offset}") for x in letters)
                    letters = [x for x, first in zip(letters, await sightings.are_first(copies), strict=True) if first]
                    missing -= {letter.id for letter in letters}
                    if not closed:
                        marks = await Marks(store).read(letter.name for letter in letters)
                        letters = [letter for letter, mark in zip(letters, marks, strict=True) if not mark]
                    progress.read += len(batch) - len(letters)
                    if letters:
                        yield letters
                    if selection.ids and not missing:
                        return
        if missing:
            raise NotFound(f"no dead letter {', '.join(sorted(missing))} matches; see `toolfleet dlq list --all`")

    async def _assess(self, letters: Sequence[Letter], rules: Rules, *, keep: bool = False) -> list[Report]:
        store = await self._connections.store()
        marks = await Marks(store).read(letter.name for letter in letters)
        surveys = await Operators(store).survey([(letter.tenant, letter.call) for letter in letters], keep=keep)
        return [
            Report(letter, mark, survey, rules.plan(letter, survey))
            for letter, mark, survey in zip(letters, marks, surveys, strict=True)
        ]

    async def _send(self, reports: list[Report], by: str, note: str | None) -> list[Report]:
        """Audit, send, mark. A crash between the last two sends the same request_id again, which is one request."""
        connections, writer = self._connections, await self._connections.writer()
        going = [report for report in reports if report.result == "replayed"]
        entries = [_entry("replay", r.letter, by, note, request_id=r.letter.replay_request_id) for r in going]
        await audit.write(connections, entries)
        acks = {}
        for report in going:
            letter, topic = report.letter, destination(report.letter, connections.topics)
            partition = writer.partition_for(topic, letter.tenant.encode())
            # Dated when the ledger was asked: if Redis loses the call after that, workers see an older request.
            acks[letter.name] = writer.send(
                topic, partition, letter.record.key, report.plan.value, letter.headers, report.survey.now
            )
        await connections.acknowledged(acks.values())
        rejections = {name: rejection for name, ack in acks.items() if (rejection := ack.result())}
        await Marks(await connections.store()).write(acks.keys() - rejections.keys(), "replayed", by)
        return [
            replace(report, result="rejected", plan=Plan(report.plan.standing, rejection.cause))
            if (rejection := rejections.get(report.letter.name))
            else report
            for report in reports
        ]


def _for_replay(report: Report, *, named: bool) -> Report:
    if report.mark and not (named and report.mark.state == "discarded"):
        return _unchanged(report)
    return replace(report, result="skipped" if report.plan.value is None else "replayed")


def _unchanged(report: Report) -> Report:
    return replace(report, result="unchanged", plan=Plan(report.plan.standing, f"already {report.advice}"))


def _entry(action: str, letter: Letter, by: str, note: str | None, **fields: Any) -> AuditEntry:
    return audit.entry(action, by, letter.tenant, letter.call, letter.tool, letter=letter.id, note=note, **fields)
