"""Finds calls in the audit trail: by a query, by their session, or one by its id. The ledger adds where each is now."""

from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from toolfleet.admin.calls import ENDED, CallState
from toolfleet.admin.connections import Connections
from toolfleet.admin.query import Query, is_plain
from toolfleet.admin.scan import Scan
from toolfleet.admin.story import Story
from toolfleet.admin.times import moment
from toolfleet.errors import SetupError
from toolfleet.ledger.operators import Operators, Survey
from toolfleet_contracts.audit import AuditEntry

_SECONDS = 2.5
_MOST_ENTRIES = 2000  # on one page
# Prefixes of a search's `place`: no exact match has been found yet; the search has turned to similar names.
_NONE_YET, _SIMILAR = "n", "s"


@dataclass(slots=True)
class Findings:
    stories: list[Story] = field(default_factory=list)
    place: str | None = None
    """Where to go on for older ones. None if the whole trail has been read."""
    reached: datetime | None = None
    full: bool = False
    """It stopped because the page was full, and not because time ran out."""
    similar: bool = False
    """Nothing had exactly the names that were asked for."""
    trouble: str | None = None
    """Why the ledger could not be asked."""


@dataclass(frozen=True)
class _FieldFilter:
    """A filter for the entries whose field has one of these values."""

    field: str
    values: Collection[str]
    needle: bytes
    operators_only: bool = False

    @classmethod
    def one(cls, field: str, value: str) -> "_FieldFilter":
        return cls(field, (value,), f'"{value}"'.encode() if is_plain(value) else b"")

    def may_hold(self, data: bytes) -> bool:
        return self.needle in data

    def accepts(self, fields: dict[str, Any]) -> bool:
        value = fields.get(self.field)
        return type(value) is str and value in self.values and not (self.operators_only and not fields.get("operator"))


class Search:
    """Each method reads for about `seconds`, and returns what it has by then. It works without Redis."""

    def __init__(self, connections: Connections, seconds: float | None = None) -> None:
        self._connections = connections
        self._seconds = _SECONDS if seconds is None else seconds
        self._trouble: str | None = None

    async def calls(self, query: Query, limit: int, place: str | None = None, *, forgiving: bool = False) -> Findings:
        """Newest first. If no call has exactly these names, a `forgiving` search goes on to similar ones."""
        stage = place[0] if place and place[0] in (_NONE_YET, _SIMILAR) else "" if place else _NONE_YET
        found = await self._calls(replace(query, loose=stage == _SIMILAR), limit, place and place.removeprefix(stage))
        if stage == _NONE_YET and not (found.stories or found.place) and forgiving and query.names:
            found, stage = await self._calls(replace(query, loose=True), limit, None), _SIMILAR
        found.place = found.place and ("" if stage == _NONE_YET and found.stories else stage) + found.place
        found.similar = stage == _SIMILAR
        return found

    async def _calls(self, query: Query, limit: int, place: str | None) -> Findings:
        stories, found = dict[tuple[str, str], Story](), Findings()
        scan = Scan(self._connections, query, query.scope, query.since, query.until, place)
        async with scan, aclosing(scan.entries(self._seconds)) as entries:
            async for entry in entries:
                name = entry.tenant, entry.id
                if name not in stories:
                    if entry.phase != "outcome" and not await self._is_worth_listing(
                        entry, query, first_page=not place
                    ):
                        continue
                    if len(stories) == limit:
                        found.full = True
                        break
                    stories[name] = Story(*name)
                if len(stories[name].entries) < _MOST_ENTRIES // limit + 2:
                    stories[name].add(entry)
            found.stories, found.place, found.reached = list(stories.values()), scan.place, scan.reached
        return await self._with_states(found)

    async def _is_worth_listing(self, proposal: AuditEntry, query: Query, *, first_page: bool) -> bool:
        """Whether to list a call for a `proposed` entry. One that has ended was on an earlier page already."""
        survey = next(iter(await self._survey([(proposal.tenant, proposal.id)])), None)
        state = survey.entry.state if survey and survey.entry else None
        ended = state in ENDED or (survey and not state and proposal.time < moment(survey.expired_before))
        return query.shows(state) and (first_page or not ended)

    async def session(
        self, tenant: str, session: str, limit: int, since: datetime | None = None, place: str | None = None
    ) -> Findings:
        """The session's latest calls, oldest first, each with its steps, its replays and what operators did."""
        Query(tenant=tenant, session=session)  # checks the names
        scan = Scan(self._connections, _FieldFilter.one("session_id", session), [tenant], since, place=place)
        found = await self._gather(scan, limit)
        found.stories.sort(key=lambda story: story.began)
        if stories := {story.id: story for story in found.stories}:
            # An operator's entry names no session.
            filter = _FieldFilter("id", stories, b'"operator"', operators_only=True)
            scan = Scan(self._connections, filter, [tenant], found.stories[0].began)
            for said in (await self._gather(scan, limit)).stories:
                for entry in said.entries:
                    stories[said.id].add(entry)
        return await self._with_states(found)

    async def history(
        self,
        tenant: str,
        id: str,
        since: datetime | None = None,
        place: str | None = None,
        until: datetime | None = None,
    ) -> Findings:
        """The entries of one call, as one story or none. It does not ask the ledger."""
        scan = Scan(self._connections, _FieldFilter.one("id", id), [tenant], since, until, place)
        return await self._gather(scan, 1, max_entries=_MOST_ENTRIES // 10)

    async def _gather(self, scan: Scan, limit: int, max_entries: int = _MOST_ENTRIES) -> Findings:
        stories, found = dict[str, Story](), Findings()
        async with scan, aclosing(scan.entries(self._seconds)) as entries:
            async for entry in entries:
                if (max_entries := max_entries - 1) < 0 or (entry.id not in stories and len(stories) == limit):
                    found.full = True
                    break
                stories.setdefault(entry.id, Story(entry.tenant, entry.id)).add(entry)
            found.stories, found.place, found.reached = list(stories.values()), scan.place, scan.reached
        return found

    async def _with_states(self, found: Findings) -> Findings:
        surveys = await self._survey([(story.tenant, story.id) for story in found.stories])
        for story, survey in zip(found.stories, surveys, strict=False):
            if survey.entry and survey.entry.tool == story.asked.tool:  # or else the id now belongs to another call
                story.state = CallState(story.tenant, story.id, survey.entry, survey.now)
        found.trouble = self._trouble
        return found

    async def _survey(self, calls: Sequence[tuple[str, str]]) -> list[Survey]:
        try:
            if calls and not self._trouble:
                return await Operators(await self._connections.store()).survey(calls, keep=False)
        except SetupError as error:
            self._trouble = str(error)
        return []
