"""Bounds the memory that results take, by starting no more attempts than their results are likely to fit. No I/O.

A result's size is known only when it exists, so each running attempt counts for what its tool has lately returned.
"""

from asyncio import Future
from collections import OrderedDict, deque

from toolfleet.settings import Settings

TICK_SECONDS = 0.1
_FADE_A_RESULT = 0.9
_FADE_A_TICK = 0.87  # half in half a second


class ResultMemory:
    """Small results are not counted, and never wait: those of all open calls together fit in `max_open_bytes`."""

    def __init__(self, settings: Settings) -> None:
        self.size = 2 * settings.max_open_bytes
        self.small = settings.max_open_bytes // settings.max_open_calls
        self.used = 0
        self._waiting: OrderedDict[str, deque[tuple[Expectation, Future[bool]]]] = OrderedDict()
        self._guessed: set[Expectation] = set()

    def keep(self, size: int, *, instead_of: int) -> int:
        """Count a result that exists. Returns what it counts for."""
        counted = size if size > self.small else 0
        if counted != instead_of:
            self.change(counted - instead_of)
        return counted

    def change(self, by: int) -> None:
        self.used += by
        if by < 0:
            self._grant()

    def admits(self, expected: "Expectation") -> bool:
        if expected.is_guess:
            self._guessed.add(expected)
        return not self._waiting and self._has_room(expected.bytes)

    def queue(self, tenant: str, expected: "Expectation", granted: Future[bool]) -> None:
        self._waiting.setdefault(tenant, deque()).append((expected, granted))

    def tick(self) -> None:
        """While calls wait, guess lower, or a new tool whose calls are slow could never run many at once."""
        if not self._waiting:
            self._guessed = {expected for expected in self._guessed if expected.is_guess and expected.running}
            return
        for expected in list(self._guessed):
            expected.guess_lower(_FADE_A_TICK)
        for waiting in self._waiting.values():
            for expected, granted in waiting:
                if not expected.bytes and not granted.done():  # it need not stay behind a large one
                    expected.grant(granted)
        self._grant()

    def _has_room(self, size: int) -> bool:
        return not size or not self.used or self.used + size <= self.size

    def _grant(self) -> None:
        """Tenants take turns."""
        while self._waiting:
            tenant, waiting = next(iter(self._waiting.items()))
            expected, granted = waiting[0]
            if not granted.done():
                if not self._has_room(expected.bytes):
                    return
                expected.grant(granted)
                self._waiting.move_to_end(tenant)
            waiting.popleft()
            if not waiting:
                del self._waiting[tenant]


class Expectation:
    """What each running attempt of one tool counts for: its largest recent result, and at first a guess."""

    __slots__ = ("_guess", "_known", "_memory", "bytes", "running")

    def __init__(self, memory: ResultMemory, *, known: int = 0, guess: int = 0) -> None:
        self._memory = memory
        self._known: float = known
        self._guess: float = guess
        self.running = 0
        self.bytes = 0
        self._update()

    @property
    def is_guess(self) -> bool:
        return bool(self.bytes) and self._guess > self._known

    @property
    def fits(self) -> bool:
        return not self.bytes or self._memory.used <= max(self._memory.size, self.bytes)

    def take(self, tenant: str) -> bool:
        if self.bytes:
            if not self._memory.admits(self):
                return False
            self._memory.change(self.bytes)
        self.running += 1
        return True

    def queue(self, tenant: str, granted: Future[bool]) -> None:
        self._memory.queue(tenant, self, granted)

    def grant(self, granted: Future[bool]) -> None:
        self.running += 1
        self._memory.change(self.bytes)
        granted.set_result(True)

    def release(self, tenant: str) -> None:
        self.running -= 1
        if self.bytes:
            self._memory.change(-self.bytes)

    def learn(self, size: int) -> None:
        if self.bytes or size > self._memory.small:
            self._known = max(size, self._known * _FADE_A_RESULT)
            self.guess_lower(_FADE_A_RESULT)

    def guess_lower(self, factor: float) -> None:
        self._guess *= factor
        self._update()

    def _update(self) -> None:
        before, size = self.bytes, int(max(self._known, self._guess))
        self.bytes = size if size > self._memory.small else 0
        self._memory.change((self.bytes - before) * self.running)
