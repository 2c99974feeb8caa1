"""Lists, replays and discards dead letters, a batch at a time, so that memory does not grow with their number."""

import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, NotFound
from toolfleet.admin.groups import Group, Tally
from toolfleet.admin.letter import Letter
from toolfleet.admin.pace import Pace
from toolfleet.admin.replay import MAY_HAVE_APPLIED, Plan, Rules, destination
from toolfleet.admin.selection import Selection
from toolfleet.admin.times import moment
from toolfleet.broker import Record
from toolfleet.broker.tail import Tail
from toolfleet.ledger.letters import Mark, Marks, Sightings
from toolfleet.ledger.operators import Operators, Survey
from toolfleet_contracts.audit import AuditEntry

_BATCH = 200
_COPIES_APART = 20_000  # records read again before a page, so that it does not show copies of earlier letters


@dataclass(slots=True)
class Progress:
    """How far a pass has read, in records of the topic. The pass fills it in."""

    read: int = 0
    total: int = 0
    place: dict[int, int] = field(default_factory=dict)
    """In each partition, the offset after the last batch. A pass gives only the letters from here on."""
    give_up: float = math.inf
    """When the pass ends, by `time.monotonic`, if it has not yet `finished`."""
    finished: bool = False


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
        if self.result == "discarded":
            return self._after_discard
        if self.mark and not self.result:
            said = f"{self.mark.state} by {self.mark.by}"
            return f"{said}; {self._after_discard}" if self.mark.state == "discarded" and self.in_doubt else said
        return self.plan.advice

    @property
    def in_doubt(self) -> bool:
        """Whether its call may have taken effect, and nobody has resolved it."""
        entry = self.survey.entry
        if entry and self.plan.standing != "conflict":
            return entry.state == "unknown" or self.plan.standing == "forgotten"
        return self.letter.reason in MAY_HAVE_APPLIED and self.letter.effect != "read"

    @property
    def _after_discard(self) -> str:
        if self.in_doubt:
            return "its call may have taken effect, and is still unresolved"
        return "closed without a replay" + ("; its call has succeeded" if self._succeeded else "")

    @property
    def _succeeded(self) -> bool:
        return bool(self.plan.standing == "settled" and self.survey.entry and self.survey.entry.state == "done")

    def unchanged(self) -> "Report":
        said = replace(self, result=None).advice
        return replace(self, result="unchanged", plan=Plan(self.plan.standing, f"already {said}"))

    def summary(self) -> dict[str, Any]:
        """Everything but the payload, as JSON values."""
        letter, mark, entry = self.letter, self.mark, self.survey.entry
        return {
            "letter": letter.id,
            "time": letter.time.isoformat(timespec="milliseconds"),
            "reason": letter.reason,
            "cause": letter.cause,
            "detail": letter.detail,
            "exception": letter.exception or None,
            "tenant": letter.tenant or None,
            "id": letter.call or None,
            "idempotency_key": letter.key,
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
        async with aclosing(self.letters(selection, closed=closed, progress=progress)) as batches:
            async for letters in batches:
                yield await self._assess(letters, rules)

    async def tally(self, selection: Selection, *, closed: bool = False, seconds: float = math.inf) -> Tally:
        tally, progress = Tally(), Progress(give_up=time.monotonic() + seconds)
        async with aclosing(self.letters(selection, closed=closed, progress=progress)) as batches:
            async for letters in batches:
                tally.groups.update(Group(letter.tenant, letter.tool, letter.cause) for letter in letters)
        tally.whole = progress.finished
        return tally

    async def page(
        self, selection: Selection, limit: int, place: dict[int, int], *, closed: bool, seconds: float
    ) -> tuple[list[Report], dict[int, int] | None]:
        """A page of letters, and the offsets of the next page. Closing earlier letters does not shift those."""
        found, progress = list[Letter](), Progress(place=dict(place), give_up=time.monotonic() + seconds)
        async with aclosing(self.letters(selection, closed=closed, progress=progress)) as batches:
            async for letters in batches:
                if len(found := found + letters) > limit:
                    progress.place[found[limit].record.partition] = found[limit].record.offset
                    break
        return await self._assess(found[:limit], await self.rules()), None if progress.finished else progress.place

    async def find(self, id: str, tenants: frozenset[str] | None = None) -> Report:
        async with aclosing(self.scan(Selection(ids=frozenset([id]), tenants=tenants), closed=True)) as batches:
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
        """Send each open letter as a new request, at most `rate` a second. A discarded one is sent if named by id."""
        audit.check_signature(by, note)
        rules = replace(await self.rules(), lift_deadline=lift_deadline, allow_forgotten=allow_forgotten)
        pace = Pace(None if dry_run else rate)
        async with aclosing(self._in_steps(selection, pace, progress or Progress())) as steps:
            async for letters in steps:
                reports = await self.to_replay(letters, rules, named=bool(selection.ids), keep=not dry_run)
                reports = reports if dry_run else await self.send(reports, by, note)
                pace.took(sum(report.result == "replayed" for report in reports))
                yield reports

    async def discard(
        self,
        selection: Selection,
        *,
        by: str,
        note: str | None = None,
        rate: float | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> AsyncGenerator[list[Report]]:
        """Close letters without running them. Their calls stay as they are in the ledger."""
        audit.check_signature(by, note)
        rules, pace = await self.rules(), Pace(None if dry_run else rate)
        async with aclosing(self._in_steps(selection, pace, progress or Progress())) as steps:
            async for letters in steps:
                reports = await self.to_discard(letters, rules)
                pace.took(len(reports))
                yield reports if dry_run else await self.close(reports, by, note)

    async def _in_steps(self, selection: Selection, pace: Pace, progress: Progress) -> AsyncGenerator[list[Letter]]:
        async with aclosing(self.letters(selection, closed=bool(selection.ids), progress=progress)) as batches:
            async for letters in batches:
                for start in range(0, len(letters), pace.step):
                    await pace.wait()
                    progress.read += len(step := letters[start : start + pace.step])
                    yield step

    async def to_replay(
        self, letters: Sequence[Letter], rules: Rules, *, named: bool, keep: bool = False
    ) -> list[Report]:
        """What `send` would do with them now."""
        return [_for_replay(report, named=named) for report in await self._assess(letters, rules, keep=keep)]

    async def to_discard(self, letters: Sequence[Letter], rules: Rules) -> list[Report]:
        """What `close` would do with them now."""
        return [r.unchanged() if r.mark else replace(r, result="discarded") for r in await self._assess(letters, rules)]

    async def close(self, reports: list[Report], by: str, note: str | None) -> list[Report]:
        letters = [report.letter for report in reports if report.result == "discarded"]
        await audit.write(self._connections, [_entry("discard", letter, by, note) for letter in letters])
        await Marks(await self._connections.store()).write((letter.name for letter in letters), "discarded", by)
        return reports

    async def rules(self) -> Rules:
        writer = await self._connections.writer()
        await writer.refresh()
        return Rules(self._connections.settings, writer.partitions)

    async def letters(
        self, selection: Selection, *, closed: bool, progress: Progress | None = None
    ) -> AsyncGenerator[list[Letter]]:
        """The first copy of each selected letter. `progress.read` counts what is skipped; the caller adds the rest."""
        connections, progress = self._connections, progress or Progress()
        missing = set(selection.ids)
        tail = Tail(connections.settings, connections.topics.dead, "beginning")
        async with tail, Sightings(store := await connections.store()) as sightings:
            ends = {where.partition: end for where, end in tail.ends.items()}
            progress.total = sum(tail.ends.values()) - sum(tail.beginnings.values())
            async with aclosing(_batches(tail, wanted := dict(progress.place))) as batches:
                async for batch in batches:
                    last = batch[-1]
                    letters = list(filter(selection.matches, map(Letter.read, batch)))
                    copies = ((x.name, f"{x.record.partition}/{x.record.offset}") for x in letters)
                    letters = [x for x, first in zip(letters, await sightings.are_first(copies), strict=True) if first]
                    letters = [x for x in letters if x.record.offset >= wanted.get(last.partition, 0)]
                    missing -= {letter.id for letter in letters}
                    if not closed:
                        marks = await Marks(store).read(letter.name for letter in letters)
                        letters = [letter for letter, mark in zip(letters, marks, strict=True) if not mark]
                    progress.read += len(batch) - len(letters)
                    if letters:
                        yield letters
                    if last.offset >= wanted.get(last.partition, 0):
                        progress.place[last.partition] = last.offset + 1
                        if time.monotonic() > progress.give_up and last.offset + 1 < ends[last.partition]:
                            return
                    if selection.ids and not missing:
                        break
        progress.finished = True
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

    async def send(self, reports: list[Report], by: str, note: str | None) -> list[Report]:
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


async def _batches(tail: Tail, place: dict[int, int]) -> AsyncGenerator[list[Record]]:
    """Each is of one partition, and is not empty."""
    for where, end in tail.ends.items():
        first = max(tail.beginnings[where], place.get(where.partition, 0) - _COPIES_APART)
        async with aclosing(tail.sift(where, range(first, end), lambda _: True)) as stretches:
            async for sifted in stretches:
                for start in range(0, len(sifted.records), _BATCH):
                    yield sifted.records[start : start + _BATCH]


def _for_replay(report: Report, *, named: bool) -> Report:
    if report.mark and not (named and report.mark.state == "discarded"):
        return report.unchanged()
    return replace(report, result="skipped" if report.plan.value is None else "replayed")


def _entry(action: str, letter: Letter, by: str, note: str | None, **fields: Any) -> AuditEntry:
    return audit.entry(action, by, letter.tenant, letter.call, letter.tool, letter=letter.id, note=note, **fields)
