"""What an agent remembers of its actions, for each tenant and user."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol, TypeVar

from toolfleet.agent.actions import Action
from toolfleet.agent.terms import terms
from toolfleet.errors import SetupError
from toolfleet_contracts.identity import call_key

T = TypeVar("T")

_APPLICATION_ID = 0x74666D6D
_VERSION = 1
_SCHEMA = (
    "CREATE TABLE actions (number INTEGER PRIMARY KEY, tenant TEXT NOT NULL, user_id TEXT NOT NULL, id TEXT NOT NULL, "
    "status TEXT NOT NULL, action TEXT NOT NULL, UNIQUE (tenant, user_id, id))",
    "CREATE INDEX unsettled ON actions (tenant, user_id) WHERE status IN ('pending', 'unknown')",
    "CREATE VIRTUAL TABLE search USING fts5(owner, terms, tokenize = 'porter ascii')",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_LONGEST_QUERY = 4000
_MOST_TERMS = 200


class Memory(Protocol):
    """Each method sees only the actions of that tenant's user."""

    async def store(self, tenant: str, user_id: str, actions: Sequence[Action]) -> None:
        """Keep these durably before returning. Each replaces the action with its id, unless that one is `done`."""

    async def recall(self, tenant: str, user_id: str, query: str, limit: int) -> list[Action]:
        """The actions most relevant to a user's text, best first."""

    async def unsettled(self, tenant: str, user_id: str) -> list[Action]:
        """Every action that is `pending` or `unknown`."""


class SQLiteMemory:
    """Memory in one file with a full-text index. Processes may share it, and there is nothing to close."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        self._writing = threading.Lock()  # SQLite's own wait for a lock is a poll, and unfair

    async def store(self, tenant: str, user_id: str, actions: Sequence[Action]) -> None:
        def write(db: sqlite3.Connection) -> None:
            for action in actions:
                rows = db.execute(
                    "INSERT INTO actions (tenant, user_id, id, status, action) VALUES (?, ?, ?, ?, ?) "
                    "ON CONFLICT (tenant, user_id, id) DO UPDATE SET status = excluded.status, "
                    "action = excluded.action WHERE status != 'done' RETURNING number",
                    (tenant, user_id, action.id, action.status, action.model_dump_json()),
                ).fetchall()
                db.executemany(
                    "INSERT OR REPLACE INTO search (rowid, owner, terms) VALUES (?, ?, ?)",
                    [(number, call_key(tenant, user_id), _indexed(action)) for (number,) in rows],
                )

        await self._write(write)

    async def recall(self, tenant: str, user_id: str, query: str, limit: int = 5) -> list[Action]:
        def search(db: sqlite3.Connection) -> list[Action]:
            wanted = list(dict.fromkeys(terms(query[:_LONGEST_QUERY])))[:_MOST_TERMS]
            if not wanted or limit < 1:
                return []
            # A term holds no quote, so nothing in it is syntax. The owner only narrows the search: WHERE decides.
            match = " OR ".join(f'"{term}"' for term in wanted)
            rows = db.execute(
                "SELECT action FROM search CROSS JOIN actions ON number = search.rowid "
                "WHERE search MATCH ? AND tenant = ? AND user_id = ? ORDER BY bm25(search, 0, 1), number DESC LIMIT ?",
                (f'owner : "{call_key(tenant, user_id)}" AND terms : ({match})', tenant, user_id, limit),
            )
            return _actions(rows)

        return await asyncio.to_thread(self._use, search)

    async def unsettled(self, tenant: str, user_id: str) -> list[Action]:
        query = (
            "SELECT action FROM actions WHERE tenant = ? AND user_id = ? AND status IN ('pending', 'unknown') "
            "ORDER BY number"
        )
        return await asyncio.to_thread(self._use, lambda db: _actions(db.execute(query, (tenant, user_id))))

    async def forget(self, tenant: str, user_id: str) -> None:
        """Erase all of a user's actions from the file."""

        def erase(db: sqlite3.Connection) -> None:
            theirs = "FROM actions WHERE tenant = ? AND user_id = ?"
            db.execute(f"DELETE FROM search WHERE rowid IN (SELECT number {theirs})", (tenant, user_id))
            db.execute(f"DELETE {theirs}", (tenant, user_id))
            db.execute("INSERT INTO search (search) VALUES ('optimize')")  # until then the index keeps their words

        await self._write(erase)

    async def _write(self, work: Callable[[sqlite3.Connection], None]) -> None:
        def locked() -> None:
            with self._writing:
                self._use(work, "IMMEDIATE")

        # Shielded, so that cancelling a run cannot drop the record of what it did.
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, locked))

    def _use(self, work: Callable[[sqlite3.Connection], T], lock: str = "DEFERRED") -> T:
        try:
            if not self._path.exists():
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as db, db:
                db.execute("PRAGMA secure_delete = ON")
                self._prepare(db)
                db.execute(f"BEGIN {lock}")
                return work(db)
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SetupError(f"the memory at {self._path} cannot be used: {cause}") from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        if _identity(db) == (0, 0, 0):
            db.execute("BEGIN IMMEDIATE")
            if _identity(db) == (0, 0, 0):  # another process may have been first
                for statement in _SCHEMA:
                    db.execute(statement)
            db.commit()
        application, version, _ = _identity(db)
        if application != _APPLICATION_ID:
            raise SetupError(f"{self._path} is another program's database; give the memory a file of its own")
        if version > _VERSION:
            raise SetupError(
                f"the memory at {self._path} has version {version}, and this release reads up to {_VERSION}; "
                "upgrade toolfleet"
            )


def _identity(db: sqlite3.Connection) -> tuple[int, int, int]:
    found: tuple[int, int, int] = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    return found


def _indexed(action: Action) -> str:
    effects = (f"{effect.type} {effect.resource}" for effect in action.effects)
    text = " ".join([action.tool, action.arguments, action.summary, *effects])
    return " ".join(terms(text.replace("\\n", " ")))  # in JSON, the n of a line break joins the next word


def _actions(rows: sqlite3.Cursor) -> list[Action]:
    return [Action.model_validate_json(text) for (text,) in rows]
