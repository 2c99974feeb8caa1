"""Calls, attempts and running time by tenant and tool, from the audit trail.

An entry may be there twice, and an answer is written again for each duplicate of its request. Telling those apart takes
a row for each call, so the rows go into a temporary SQLite file and memory stays flat.
"""

import asyncio
import csv
import io
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from toolfleet.admin.connections import Connections
from toolfleet.admin.entries import Fields, fields_of
from toolfleet.admin.query import Query
from toolfleet.admin.trail import TenantTail
from toolfleet.broker import Record
from toolfleet.errors import SetupError
from toolfleet.telemetry.logs import printable

_WORD_WITH_A_VALUE = re.compile(r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\d ,./-]+", re.I)
_FORMULA_AFTER_SEMICOLON = re.compile(r';(?=[\s"]*[=+@-])')  # where that is the separator, a cell begins there

# `mark` is the same for all copies of what one delivery ran. `run` joins a late result to the attempt that timed out.
_TABLE = "CREATE TABLE seen (tenant, id, tool, time, replayed, mark, run, attempts, ms)"
_SUMS = """
WITH copies AS (
    SELECT tenant, id, tool, min(time) AS time, min(replayed) AS replayed, max(attempts) AS attempts, max(ms) AS ms,
        coalesce(min(CASE WHEN NOT replayed THEN run END), mark) AS run
    FROM seen GROUP BY tenant, id, tool, mark
), runs AS (
    SELECT tenant, id, tool, min(time) AS time, min(replayed) AS replayed, max(attempts) AS attempts, max(ms) AS ms
    FROM copies GROUP BY tenant, id, tool, run
), calls AS (
    SELECT tenant, tool, min(time) >= :since AS new, max(attempts * NOT replayed) AS ran,
        total(attempts * (time >= :since AND NOT replayed)) AS attempts,
        total(ms * (time >= :since AND NOT replayed)) AS ms,
        max(attempts * (time >= :since)) AS told_attempts, max(ms * (time >= :since)) AS told_ms
    FROM runs GROUP BY tenant, id, tool
)
SELECT tenant, tool, sum(new), total(CASE WHEN ran THEN attempts ELSE told_attempts * new END) AS tries,
    total(CASE WHEN ran THEN ms ELSE told_ms * new END)
FROM calls GROUP BY tenant, tool HAVING sum(new) OR tries ORDER BY tenant, tool
"""


class Usage(NamedTuple):
    tenant: str
    tool: str
    calls: int
    attempts: int
    running_seconds: float


async def usage(connections: Connections, query: Query) -> list[Usage]:
    """A call counts in the period of its first answer or step, and an attempt in the one in which it was reported."""
    # The ledger answers a duplicate for one retention after the last, so an earlier answer is no further back.
    start = query.since and max(query.since, datetime.fromtimestamp(0, UTC))
    start = start and start - timedelta(seconds=connections.settings.retention_seconds)
    until = query.until.timestamp() if query.until else float("inf")

    def may_hold(data: bytes) -> bool:
        return (b'"outcome"' in data or b'"wait"' in data) and query.may_hold(data)

    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as seen:
            seen.execute(_TABLE)
            async with TenantTail(connections, query.scope, start) as tail:
                for where, end in (await tail.ends_at(query.until)).items():
                    async for sifted in tail.sift(where, range(tail.starts[where], end), may_hold):
                        rows = _rows(sifted.records, query, until)
                        seen.executemany("INSERT INTO seen VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            sums = await _sums(seen, query.since.timestamp() if query.since else float("-inf"))
            return [Usage(tenant, tool, calls, int(n), round(ms / 1000, 3)) for tenant, tool, calls, n, ms in sums]
    except sqlite3.OperationalError as error:
        raise SetupError(
            f"cannot count in a temporary file ({error}); set TMPDIR to a folder with free space"
        ) from None


async def similar_usage(connections: Connections, query: Query) -> list[Usage]:
    """Like `usage`, but if no name matches exactly, it counts tenants and tools with similar names."""
    if (rows := await usage(connections, query)) or not query.names:
        return rows
    return await usage(connections, replace(query, loose=True))


async def _sums(seen: sqlite3.Connection, since: float) -> list[Any]:
    """In a thread, so that the console goes on serving."""
    summing = asyncio.ensure_future(asyncio.to_thread(lambda: seen.execute(_SUMS, {"since": since}).fetchall()))
    try:
        return await asyncio.shield(summing)
    except asyncio.CancelledError:
        seen.interrupt()
        await asyncio.gather(summing, return_exceptions=True)  # the file must not be closed under it
        raise


def as_csv(rows: Iterable[Usage]) -> str:
    text = io.StringIO()
    cells = ([_as_cell(row.tenant), _as_cell(row.tool), *row[2:]] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([Usage._fields, *cells])
    return text.getvalue()


def _as_cell(name: str) -> str:
    """A spreadsheet takes `=A1` for a formula, `007` for a number and `mar-1` for a date, quoted or not."""
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", printable(name))
    return text if text[:1].isalpha() and not _WORD_WITH_A_VALUE.fullmatch(text) else f"'{text}"


def _rows(records: list[Record], query: Query, until: float) -> Iterator[tuple[Any, ...]]:
    for fields in filter(None, map(fields_of, records)):
        ended = fields.get("phase") == "outcome" and fields.get("error") != "conflict"
        if not (ended or fields.get("action") == "wait") or not query.accepts(fields):
            continue
        try:
            time = datetime.fromisoformat(fields["time"]).timestamp()
            row = fields["tenant"], fields["id"], fields["tool"], time, bool(fields.get("replayed")), *_ran(fields)
        except (LookupError, TypeError, ValueError):
            continue
        if time < until:
            yield row


def _ran(fields: Fields) -> tuple[str, str | None, int, float]:
    """An entry's mark, run, attempts and running time."""
    token, last = str(fields.get("token") or "") or None, float(fields.get("duration_ms") or 0)
    cut_off = fields.get("status") == "unknown" and (token or "fingerprint" not in fields)  # its worker died
    attempts = int(fields.get("attempts") or bool(last or cut_off))
    # Times are in microseconds, so equal ones are of one attempt. A plain read is never answered from the ledger.
    runs_anew = fields.get("effect") == "read" and "fingerprint" not in fields and not fields.get("replayed")
    mark = f"at {fields['time']}" if runs_anew else f"ms {last}" if last else f"token {token}"
    return mark, token, attempts, float(fields.get("running_ms") or last)
