"""The policy in force, which follows its file."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from toolfleet.errors import UsageError
from toolfleet.policy.file import Policy, parse_policy
from toolfleet.policy.review import review
from toolfleet.policy.syntax import PolicyError
from toolfleet.tools import Toolbox

log = structlog.get_logger()


class PolicyFile:
    def __init__(self, path: Path | None, toolbox: Toolbox | None = None) -> None:
        self._toolbox = toolbox
        self._path = path
        self._data: bytes | None = None
        self.current = Policy()
        self.valid = True
        self.elsewhere: Callable[[], list[str]] = list
        """The names of other pools' tools."""
        if path is not None:
            try:
                self._data = path.read_bytes()
                self.current = parse_policy(self._data)
            except (OSError, PolicyError) as error:
                raise UsageError(f"cannot use the policy file {path}: {_cause(error)}") from None

    async def follow(self) -> None:
        await self.warn()  # not sooner, since the app's startup hooks may add tools
        # By content, since a mounted ConfigMap changes by a swapped link. Only what two readings agree on counts,
        # or a half-written file could be in force with its later rules missing.
        earlier: bytes | str | None = self._data
        settled = earlier
        while self._path is not None:
            await asyncio.sleep(0.5)
            try:
                found: bytes | str = await asyncio.to_thread(self._path.read_bytes)
            except OSError as error:
                found = _cause(error)
            if found == earlier and found != settled:
                settled = found
                self._adopt(found)
                if self.valid:
                    await self.warn()
            earlier = found

    async def warn(self) -> None:
        # In a thread, since it compares every pair of rules.
        rules = self.current.rules
        for warning in await asyncio.to_thread(review, rules, self._toolbox, self.elsewhere()) if rules else ():
            log.warning("a rule of the policy looks wrong", path=str(self._path), cause=warning)

    def _adopt(self, found: bytes | str) -> None:
        try:
            if isinstance(found, str):
                raise PolicyError(found)
            self.current, self.valid = parse_policy(found), True
            log.info("the policy was reloaded", path=str(self._path))
        except PolicyError as error:
            self.valid = False
            log.error("the policy file cannot be used; the last good one stays", path=str(self._path), cause=str(error))


def _cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
