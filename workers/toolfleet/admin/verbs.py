"""What each bulk action counts, and what it does with a batch of the items that were counted."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from toolfleet.admin import audit, unknowns
from toolfleet.admin.calls import CONTESTED, Calls, CallState
from toolfleet.admin.connections import Connections
from toolfleet.admin.deadletters import DeadLetters, Report
from toolfleet.admin.letter import Letter
from toolfleet.admin.replay import MAY_HAVE_APPLIED, Rules, destination
from toolfleet.admin.selection import Selection
from toolfleet.broker import Partition
from toolfleet.broker.record import RECONCILING
from toolfleet.broker.tail import Tail
from toolfleet.ledger.operators import Doubt, Operators

Verb = Literal["replay", "discard", "resolve", "reconcile"]
DONE: dict[Verb, str] = {"replay": "replayed", "discard": "discarded", "resolve": "resolved", "reconcile": "asked"}


@dataclass(frozen=True, kw_only=True)
class Order:
    """The action that an operator has chosen, with its options."""

    verb: Verb
    result: str | None = None
    """For a resolve: see `calls.outcome_of`."""
    lift_deadline: bool = False
    allow_forgotten: bool = False

    @property
    def applied(self) -> bool:
        return self.result is not None


class Item(NamedTuple):
    """A letter or a call, as it was when it was counted."""

    name: str
    """The letter's name or, for an action on calls, the call's key."""
    tenant: str
    call: str
    tool: str
    cause: str
    standing: str = ""
    letter: str = ""
    partition: int = 0
    offset: int = 0
    token: str = ""
    attempts: int = 0

    @property
    def doubt(self) -> Doubt:
        return Doubt(self.tenant, self.call, self.token, self.attempts)


class ItemResult(NamedTuple):
    """What was done with an item. While counting, a `word` says why it is left out."""

    item: Item
    word: str = ""
    why: str = ""
    report: Report | None = None


class Verbs:
    """A context manager, for one count or one run."""

    def __init__(self, connections: Connections, order: Order) -> None:
        self._connections, self._order = connections, order
        self._letters = DeadLetters(connections)
        self._stack = AsyncExitStack()
        self._tail: Tail | None = None

    async def __aenter__(self) -> "Verbs":
        self._ledger = Operators(await self._connections.store())
        rules, order = await self._letters.rules(), self._order
        self._rules: Rules = replace(rules, lift_deadline=order.lift_deadline, allow_forgotten=order.allow_forgotten)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def count(self, selection: Selection) -> AsyncGenerator[list[ItemResult]]:
        """Everything that matches. It changes nothing."""
        verb, letters = self._order.verb, self._letters
        if selection.loose:
            source = letters if verb in ("replay", "discard") else unknowns.Unknowns(self._connections)
            selection = (await source.tally(selection)).narrow(selection)
        if verb == "resolve":
            async with aclosing(unknowns.Unknowns(self._connections).scan(selection)) as found:
                async for calls in found:
                    yield [ItemResult(_of_call(call)) for call in calls]
            return
        # Only its letter holds a call's request. The times and the cause are the call's, and not the letter's.
        chosen = replace(selection, since=None, until=None, cause=None) if verb == "reconcile" else selection
        async with aclosing(letters.letters(chosen, closed=verb == "reconcile" or bool(selection.ids))) as batches:
            async for batch in batches:
                if verb == "reconcile":
                    yield await self._askable(batch, selection)
                elif verb == "replay":
                    yield list(map(_counted, await letters.to_replay(batch, self._rules, named=bool(selection.ids))))
                else:
                    yield list(map(_counted, await letters.to_discard(batch, self._rules)))

    async def _askable(self, letters: list[Letter], selection: Selection) -> list[ItemResult]:
        told = [letter for letter in letters if letter.reason in MAY_HAVE_APPLIED]
        entries, found = await self._ledger.entries([(letter.tenant, letter.call) for letter in told]), []
        for letter, entry in zip(told, entries, strict=True):
            if entry and entry.state == "unknown" and self._rules.can_reconcile(letter, entry):
                call, record = CallState(letter.tenant, letter.call, entry), letter.record
                item = _of_call(call)._replace(letter=letter.id, partition=record.partition, offset=record.offset)
                found += [ItemResult(item)] if unknowns.covers(selection, call) else []
        return found

    async def letters_of(self, items: Sequence[Item]) -> dict[str, Letter]:
        """By their ids. One that the topic has dropped is missing."""
        connections, found = self._connections, dict[str, Letter]()
        for partition in {item.partition for item in items if item.letter}:
            tail = self._tail = self._tail or await self._stack.enter_async_context(
                Tail(connections.settings, connections.topics.dead, "end")
            )
            offsets = {item.offset for item in items if item.partition == partition}
            where, stretch = Partition(connections.topics.dead, partition), range(min(offsets), max(offsets) + 1)
            async for sifted in tail.sift(where, stretch, lambda _: True):
                found |= {x.id: x for x in (Letter.read(one) for one in sifted.records if one.offset in offsets)}
        return found

    async def act(
        self, items: Sequence[Item], letters: dict[str, Letter], by: str, note: str | None
    ) -> list[ItemResult]:
        """Each item is looked at again first, and is left alone if it is no longer what was counted."""
        verb, present = self._order.verb, [item for item in items if not item.letter or item.letter in letters]
        if verb == "resolve":
            done = await self._resolve(present, by, note)
        elif verb == "reconcile":
            done = await self._reconcile(present, letters, by, note)
        else:
            done = await self._close(present, [letters[item.letter] for item in present], by, note)
        by_name = {did.item.name: did for did in done}
        return [
            by_name.get(item.name) or ItemResult(item, "skipped", "the topic no longer has its letter")
            for item in items
        ]

    async def _close(self, items: list[Item], letters: list[Letter], by: str, note: str | None) -> list[ItemResult]:
        if self._order.verb == "discard":
            reports = await self._letters.close(await self._letters.to_discard(letters, self._rules), by, note)
        else:
            found = await self._letters.to_replay(letters, self._rules, named=True, keep=True)
            reports = await self._letters.send(list(map(_as_counted, items, found)), by, note)
        return [ItemResult(item, r.result or "", r.advice, r) for item, r in zip(items, reports, strict=True)]

    async def _resolve(self, items: list[Item], by: str, note: str | None) -> list[ItemResult]:
        order = self._order
        outcome = order.result.encode() if order.result else None
        calls = [(item.doubt, item.tool) for item in items]
        verdicts = await Calls(self._connections).resolve_all(calls, outcome, by, note)
        said = f"as {'applied' if order.applied else 'not applied'}"
        done = [ItemResult(item, "resolved", said) for item, v in zip(items, verdicts, strict=True) if v == "recorded"]
        done += [ItemResult(item, "skipped", CONTESTED) for item, v in zip(items, verdicts, strict=True) if v == "wait"]
        return done + await self._unchanged([item for item, v in zip(items, verdicts, strict=True) if v == "stale"])

    async def _reconcile(
        self, items: list[Item], letters: dict[str, Letter], by: str, note: str | None
    ) -> list[ItemResult]:
        """Send each call's request again, with a header that makes a worker ask the hook and run nothing."""
        connections, rules, writer = self._connections, self._rules, await self._connections.writer()
        requests = [rules.decode(letters[item.letter].record.value) for item in items]
        told = [
            (item.doubt, request, rules.fingerprint(request)) for item, request in zip(items, requests, strict=True)
        ]
        times = dict(zip(items, await self._ledger.keep_told(told), strict=True))
        going, acks = [item for item in items if times[item]], dict[Item, Any]()
        entries = (audit.entry("reconcile", by, x.tenant, x.call, x.tool, letter=x.letter, note=note) for x in going)
        await audit.write(connections, list(entries))
        for item in going:
            letter = letters[item.letter]
            topic, headers = destination(letter, connections.topics), [*letter.headers, (RECONCILING, b"1")]
            partition = writer.partition_for(topic, letter.tenant.encode())
            acks[item] = writer.send(
                topic, partition, letter.record.key, rules.without_deadline(letter), headers, times[item]
            )
        await connections.acknowledged(acks.values())
        done = [
            ItemResult(x, "rejected", no.cause) if (no := ack.result()) else ItemResult(x, "asked")
            for x, ack in acks.items()
        ]
        return done + await self._unchanged([item for item in items if not times[item]])

    async def _unchanged(self, items: list[Item]) -> list[ItemResult]:
        done = []
        for item, now in zip(
            items, await self._ledger.survey([(x.tenant, x.call) for x in items], keep=False), strict=True
        ):
            words = CallState(item.tenant, item.call, now.entry, now.now).words if now.entry else "the ledger lost it"
            again = now.entry and now.entry.state == "unknown"
            done.append(
                ItemResult(item, "unchanged", "it has had another attempt since it was counted" if again else words)
            )
        return done


def _of_call(call: CallState) -> Item:
    entry = call.entry
    return Item(
        call.key, call.tenant, call.id, entry.tool, call.cause or "", token=entry.token, attempts=entry.attempts
    )


def _counted(report: Report) -> ItemResult:
    letter, record = report.letter, report.letter.record
    stays_unknown = report.result == "discarded" and report.in_doubt
    standing = report.state if report.mark else "unresolved" if stays_unknown else report.plan.standing
    names = letter.name, letter.tenant, letter.call, letter.tool, letter.cause, standing, letter.id
    item = Item(*names, record.partition, record.offset)
    return ItemResult(item, "" if report.result in DONE.values() else standing, report.advice, report)


def _as_counted(item: Item, report: Report) -> Report:
    if report.result == "replayed" and report.mark and item.standing != "discarded":
        return report.unchanged()  # somebody has discarded it since
    if report.result == "replayed" and (item.standing, report.plan.standing) == ("settled", "ready"):
        advice = "it was counted as one that would not run, and now it would"
        return replace(report, result="skipped", plan=report.plan._replace(advice=advice, value=None))
    return report
