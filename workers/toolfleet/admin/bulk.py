"""A bulk action on dead letters or calls: count the items, confirm, run, and then collect the new outcomes.

The count stores each item in Redis, and a run takes only those. So nothing is acted on that was not counted, whatever
arrives or changes in between.
"""

import asyncio
import re
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, NotFound, Refused
from toolfleet.admin.entries import fields_of
from toolfleet.admin.groups import Group, Tally
from toolfleet.admin.pace import Pace
from toolfleet.admin.scan import read_place, write_place
from toolfleet.admin.selection import Selection
from toolfleet.admin.unknowns import Unknowns
from toolfleet.admin.verbs import DONE, Item, ItemResult, Order, Verbs
from toolfleet.broker import Record
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError
from toolfleet.ledger.bulk import Head, StoredBulk, recent
from toolfleet_contracts.identity import call_key

_BATCH = 200
_RENEW_SECONDS = 5
_SHOWN_GROUPS = 10
_SHOWN_LEFT_OUT = 50
_SENDING = ("replayed", "asked")


class Row(NamedTuple):
    item: Item
    word: str
    """What was done, such as `replayed` or `skipped`. Empty until the action reaches this row."""
    why: str
    outcome: str | None

    def summary(self) -> dict[str, Any]:
        item = self.item
        names = {"tenant": item.tenant, "id": item.call, "tool": item.tool, "letter": item.letter or None}
        return names | {"cause": item.cause, "result": self.word or None, "why": self.why, "outcome": self.outcome}


@dataclass(frozen=True)
class Action:
    """A snapshot of a bulk action."""

    id: str
    head: Head

    @property
    def order(self) -> Order:
        return Order(**self.head.plan["order"])

    @property
    def done(self) -> int:
        return self.head.results.get(DONE[self.order.verb], 0)

    @property
    def awaited(self) -> int:
        """How many requests were sent, and have no outcome yet."""
        return sum(self.head.results.get(word, 0) for word in _SENDING) - sum(self.head.outcomes.values())

    @property
    def left_out(self) -> dict[str, int]:
        return dict(self.head.count["left_out"]) if self.head.count else {}

    @property
    def examples(self) -> list[Row]:
        """The first few items that the count left out."""
        return [Row(Item(*item), word, why, None) for item, word, why in self.head.count["examples"]]

    def summary(self) -> dict[str, Any]:
        """A started action's progress, as JSON values."""
        head = self.head
        return {"id": self.id, "verb": self.order.verb, "by": head.terms["by"], "done": head.next, "total": head.total}

    def is_within(self, tenants: frozenset[str] | None) -> bool:
        """Whether somebody who is limited to these tenants may see it."""
        scope = self.head.plan["scope"]
        return tenants is None or (scope is not None and tenants.issuperset(scope))


class Bulk:
    """One action, by its id. With none, a new one."""

    def __init__(self, connections: Connections, id: str | None = None) -> None:
        self._connections = connections
        self.id = secrets.token_hex(16) if id is None else id
        self._runner = secrets.token_hex(8)

    async def _stored(self, *, as_runner: bool = True) -> StoredBulk:
        if not re.fullmatch("[0-9a-f]{32}", self.id):
            raise _missing()
        return StoredBulk(await self._connections.store(), self.id, self._runner if as_runner else "")

    async def read(self, tenants: frozenset[str] | None = None) -> Action:
        """Raises NotFound if the action covers more than `tenants`, just as if it did not exist."""
        head = await (await self._stored()).head()
        if head is None or not (action := Action(self.id, head)).is_within(tenants):
            raise _missing()
        return action

    async def rows(self, first: int, count: int) -> list[Row]:
        found = await (await self._stored()).items(first, count)
        return [Row(Item(*item), did[0] if did else "", did[1] if did else "", outcome) for item, did, outcome in found]

    async def open(self, order: Order, selection: Selection, **more: Any) -> bool:
        """False if this action exists already. `more` is kept for whoever shows it."""
        scope = selection.tenants if selection.tenant is None or selection.loose else [selection.tenant]
        plan = {"order": asdict(order), "scope": None if scope is None else sorted(scope), **more}
        return await (await self._stored()).open(plan)

    async def count(self, selection: Selection) -> Action:
        """Find and store the matching items. Call `open` first."""
        order, tally, total = (await self.read()).order, Tally(), 0
        standings, left_out, examples = Counter[str](), Counter[str](), list[Any]()
        async with self._leased() as stored, Verbs(self._connections, order) as verbs:
            async with aclosing(verbs.count(selection)) as batches:
                async for batch in batches:
                    left_out.update(did.word for did in batch if did.word)
                    examples += [[[*x.item], x.word, x.why] for x in batch if x.word][: _SHOWN_LEFT_OUT - len(examples)]
                    items = [did.item for did in batch if not did.word]
                    if items and not (numbers := await stored.add([(item.name, [*item]) for item in items])):
                        return await self.read()
                    for item, number in zip(items, numbers if items else (), strict=True):
                        if number == total:  # or else a call has two letters
                            total += 1
                            tally.groups[Group(item.tenant, item.tool, item.cause)] += 1
                            standings[item.standing] += 1
            if order.verb == "reconcile":
                (unknown := await Unknowns(self._connections).tally(selection)).narrow(selection)
                left_out["no letter"] = unknown.total - total
            count = dict[str, Any](
                zip(("facets", "distinct"), tally.largest(_SHOWN_GROUPS), strict=True), examples=examples
            )
            await stored.counted(count | {"standings": standings, "left_out": +left_out})
        return await self.read()

    async def start(self, runs: int, *, by: str, note: str | None = None, rate: float | None = None) -> bool:
        """Confirm or resume it. `runs` is how often the person saw it started. False if it has been started since."""
        audit.check_signature(by, note)
        Pace(rate)  # refuses a bad rate
        # The outcomes of its requests will come after these offsets, so `follow` starts there.
        async with Tail(self._connections.settings, self._connections.topics.audit, "end") as trail:
            place = write_place({where.partition: end for where, end in trail.ends.items()})
        return await (await self._stored()).start(runs, {"by": by, "note": note, "rate": rate}, place)

    async def run(self) -> AsyncGenerator[list[ItemResult]]:
        """Act on the items, a batch at a time, until they are done or somebody stops it. Call `start` first."""
        action = await self.read()
        by, note, rate = (action.head.terms[name] for name in ("by", "note", "rate"))
        first, pace = action.head.next, Pace(rate)
        async with self._leased() as stored, Verbs(self._connections, action.order) as verbs:
            while items := [row.item for row in await self.rows(first, _BATCH)]:
                letters = await verbs.letters_of(items)
                for start in range(0, len(items), pace.step):
                    await pace.wait()
                    if not await stored.step():
                        return
                    done = await verbs.act(items[start : start + pace.step], letters, by, note)
                    await stored.step(first, [(did.word, did.why, did.word in _SENDING) for did in done])
                    pace.took(len(done))
                    first += len(done)
                    yield done
            await stored.step()

    @asynccontextmanager
    async def _leased(self) -> AsyncIterator[StoredBulk]:
        """Keeps the action's lease, so that others see it running. After a failure, stores why it stopped."""
        stored = await self._stored()

        async def renew() -> None:
            while True:
                await asyncio.sleep(_RENEW_SECONDS)
                with suppress(SetupError):
                    await stored.step()

        renewing = asyncio.create_task(renew())
        try:
            yield stored
        except BaseException as error:
            with suppress(SetupError):
                await stored.stop(str(error) if isinstance(error, SetupError | Refused) else "it was interrupted")
            raise
        finally:
            renewing.cancel()

    async def stop(self, by: str) -> None:
        await (await self._stored(as_runner=False)).stop(f"{by} stopped it")

    async def forget(self) -> None:
        await (await self._stored()).forget()

    async def follow(self, action: Action, seconds: float) -> Action:
        """Read the audit trail for about `seconds`, and store the new outcomes of the requests that it sent."""
        if not (action.awaited and action.head.place):
            return action
        stored, give_up = await self._stored(), time.monotonic() + seconds
        place, needle = read_place(action.head.place), b'"replay-' if action.order.verb == "replay" else b'"outcome"'
        async with Tail(self._connections.settings, self._connections.topics.audit, "end") as trail:
            unread = {where: range(place.get(where.partition, 0), end) for where, end in trail.ends.items()}
            for where in sorted(unread, key=lambda where: -len(unread[where])):
                async with aclosing(trail.sift(where, unread[where], lambda data: needle in data)) as stretches:
                    async for sifted in stretches:
                        place[where.partition] = min(sifted.next_offset, unread[where].stop)
                        await stored.add_outcomes(_outcomes(sifted.records, action.order), write_place(place))
                        if time.monotonic() > give_up:
                            break
        return await self.read()


async def recent_actions(connections: Connections, tenants: frozenset[str] | None) -> list[Action]:
    """Those that were started, latest first."""
    store = await connections.store()
    ids = await recent(store)
    heads = await asyncio.gather(*(StoredBulk(store, id).head() for id in ids))
    actions = (Action(id, head) for id, head in zip(ids, heads, strict=True) if head)
    return [action for action in actions if action.is_within(tenants)]


async def running_actions(connections: Connections) -> list[Action]:
    return [action for action in await recent_actions(connections, None) if action.head.state == "running"]


def _outcomes(records: list[Record], order: Order) -> list[tuple[str, str]]:
    """The outcomes in these audit records, each with the `Item.name` that it belongs to."""
    found = []
    for fields in filter(None, map(fields_of, records)):
        if fields.get("phase") == "outcome" and (order.verb == "replay" or fields.get("error") != "conflict"):
            letter = str(fields.get("request_id")).removeprefix("replay-")
            name = letter if order.verb == "replay" else call_key(fields["tenant"], fields["id"])
            found.append((name, str(fields.get("error") or fields.get("status"))))
    return found


def _missing() -> NotFound:
    return NotFound("there is no such action; a count is kept for an hour, and a result for a day")
