"""What the commands that act on many letters or calls share: the count, the question, progress and the result."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from toolfleet.cli.common import fail, print_json
from toolfleet.cli.listing import Listing, as_text
from toolfleet.cli.operating import operate
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from toolfleet.admin import Connections, Selection
    from toolfleet.admin.bulk import Action, Bulk, Row
    from toolfleet.admin.groups import Tally
    from toolfleet.admin.verbs import Order

_ANSWERS = {"success": "confirmed", "outcome_unknown": "still unknown", None: "not answered"}


@dataclass(frozen=True, kw_only=True)
class Terms:
    by: str
    note: str | None
    rate: float | None
    yes: bool
    dry_run: bool
    as_json: bool
    wait: float = 0
    """For a reconcile: stop waiting when no hook has answered for this many seconds."""


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes how many are done, and of how many. Only a terminal shows it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    with Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_groups(tally: "Tally", *, as_json: bool) -> int:
    rows = [row | {name: row[name] or None for name in ("tenant", "tool")} for row in tally.rows()]
    Listing(["count", "tenant", "tool", "cause"], as_json=as_json).add(rows)
    return len(rows)


async def none_matches(what: str, selection: "Selection", tally: "Callable[[Selection], Awaitable[Tally]]") -> str:
    """The message for an empty result. It suggests similar names, since a command never acts on a guess."""
    said = f"no {what} matches this filter"
    if selection.tenant is None and selection.tool is None:
        return said
    similar = await tally(loose := replace(selection, loose=True))
    similar.narrow(loose)
    near = [
        f"--{facet} {name}"
        for facet in ("tenant", "tool")
        for name, _ in similar.by(facet)[:3]
        if getattr(selection, facet) not in (None, name)
    ]
    return as_text(f"{said}; try {' or '.join(near)}") if near else said


def act(settings: Settings, order: "Order", selection: "Selection", terms: Terms) -> None:
    """Count, ask, and act on what was counted."""
    from toolfleet.admin.audit import check_signature
    from toolfleet.admin.pace import Pace

    check_signature(terms.by, terms.note)
    Pace(terms.rate)  # refuses a bad rate before the question is asked
    if not (terms.yes or terms.dry_run or sys.stdin.isatty()):
        fail(f"there is no terminal to ask on; add --yes to {order.verb} them, or --dry-run to look first", 2)
    action = operate(settings, partial(_count, order, selection, terms))
    if terms.dry_run or not action.head.total:
        return
    if not terms.yes and not typer.confirm(_question(action), err=True):
        raise typer.Exit(1)
    action = operate(settings, partial(_run, action, terms), acts=True)
    if action.head.state != "finished":
        fail(f"{action.head.why}; run the same command again to finish")
    if action.head.results.get("rejected") or action.awaited * terms.wait:
        raise typer.Exit(1)


def _question(action: "Action") -> str:
    order, total = action.order, action.head.total
    how = f" as {'applied' if order.applied else 'not applied'}" if order.verb == "resolve" else ""
    return f"{order.verb.title()} {total} of {total + sum(action.left_out.values())}{how}?"


async def _count(order: "Order", selection: "Selection", terms: Terms, connections: "Connections") -> "Action":
    from toolfleet.admin import DeadLetters
    from toolfleet.admin.bulk import Bulk
    from toolfleet.admin.unknowns import Unknowns
    from toolfleet.admin.verbs import DONE

    await (bulk := Bulk(connections)).open(order, selection)
    action = await bulk.count(selection)
    count, total = action.head.count, action.head.total
    for facet, groups in count["facets"].items() if total and not terms.yes else ():
        more = f", and {rest} more" if (rest := count["distinct"][facet] - len(groups)) else ""
        _say(f"by {facet}: {', '.join(f'{name or None} {number}' for name, number in groups)}{more}")
    if left_out := action.left_out:
        _say(f"left out: {list_counts(left_out)}")
    elif not total and order.verb in ("resolve", "reconcile"):
        _say(await none_matches("unresolved call", selection, Unknowns(connections).tally))
    elif not total:
        _say(await none_matches("open dead letter", selection, DeadLetters(connections).tally))
    if terms.dry_run:
        await _tell_all(bulk, total, terms, lambda row: row._replace(word=DONE[order.verb]))
        _say(f"dry run, so nothing was changed: {total} {DONE[order.verb]}")
    if terms.dry_run or not total:
        await bulk.forget()
    return action


async def _run(action: "Action", terms: Terms, connections: "Connections") -> "Action":
    from toolfleet.admin import Refused
    from toolfleet.admin.bulk import Bulk, Row

    bulk, done = Bulk(connections, action.id), 0
    if not await bulk.start(0, by=terms.by, note=terms.note, rate=terms.rate):
        await bulk.read()  # raises NotFound if the count has expired
        raise Refused("somebody else has started this action")
    with progress_bar() as show:
        async with aclosing(bulk.run()) as batches:
            async for batch in batches:
                for did in batch if not terms.wait else ():
                    _tell(Row(did.item, did.word, did.why, None), terms, did.report.summary() if did.report else {})
                show(done := done + len(batch), action.head.total)
    action = await bulk.read()
    _say(list_counts(action.head.results))
    return await _await_answers(bulk, action, terms) if terms.wait else action


async def _await_answers(bulk: "Bulk", action: "Action", terms: Terms) -> "Action":
    give_up = time.monotonic() + terms.wait
    with progress_bar() as show:
        while action.awaited and time.monotonic() < give_up:
            await asyncio.sleep(0.2)
            before, action = action.awaited, await bulk.follow(action, 5)
            give_up = give_up if action.awaited == before else time.monotonic() + terms.wait
            show(action.done - action.awaited, action.done)

    def answered(row: "Row") -> "Row":
        return row._replace(word=_ANSWERS.get(row.outcome, row.outcome or "")) if row.word == "asked" else row

    await _tell_all(bulk, action.head.next, terms, answered)
    answers = {_ANSWERS.get(word, word): count for word, count in action.head.outcomes.items()}
    _say(list_counts(answers | ({_ANSWERS[None]: action.awaited} if action.awaited else {})))
    if action.awaited:
        _say("those requests still wait for a worker that has their tool; `toolfleet calls list` shows what is left")
    return action


async def _tell_all(bulk: "Bulk", total: int, terms: Terms, worded: Callable[["Row"], "Row"]) -> None:
    for first in range(0, total, 200):
        for row in await bulk.rows(first, min(200, total - first)):
            _tell(worded(row), terms, {})


def _tell(row: "Row", terms: Terms, more: dict[str, Any]) -> None:
    if terms.as_json:
        return print_json(row.summary() | more | {"dry_run": terms.dry_run})
    item, word = row.item, f"would be {row.word}" if terms.dry_run else row.word
    names = " ".join(filter(None, (item.tenant, item.tool, item.call)))
    line = f"{item.letter} {word} ({names})" if more else f"{word} ({names})"
    return print(as_text(f"{line}: {row.why}" if row.why else line), flush=True)


def list_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {word}" for word, count in sorted(counts.items())) or "none"


def _say(line: str) -> None:
    print(as_text(line), file=sys.stderr)
