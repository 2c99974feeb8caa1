"""Bounds the memory that results take, by starting no more attempts than their results are likely to fit. No I/O.

A result's size is known only when it exists, so each running attempt counts for what its tool has lately returned.
"""

from asyncio import Future
from collections import Counter, OrderedDict

from toolfleet.settings import Settings
from toolfleet.worker.scheduling.priority_queue import PriorityQueue
from toolfleet_contracts.words import Priority

TICK_SECONDS = 0.1
_FEW, _FEW_TENANTS = 2, 32
_FADE_A_RESULT = 0.9
_FADE_A_TICK = 0.84  # half in 0.4 s


class ResultMemory:
    """Small results are not counted, and never wait: those of all open calls together fit in `max_open_bytes`.

    A tenant with only a few attempts counted may go beyond the size, so that another's long calls cannot keep it out.
    """

    def __init__(self, settings: Settings) -> None:
        self.size = 2 * settings.max_open_bytes
        self.small = settings.max_open_bytes // settings.max_open_calls
        self.used = 0
        self.kept = 0
        """The part that is real results."""
        self.running: Counter[str] = Counter()
        """Attempts by tenant, of those that were counted when they started."""
        self._waiting: OrderedDict[str, PriorityQueue[tuple[Expectation, Future[bool]]]] = OrderedDict()
        self._guessed: set[Expectation] = set()

    def keep(self, size: int, *, instead_of: int) -> int:
        """Count a result that exists. Returns what it counts for."""
        counted = size if size > self.small else 0
        if counted != instead_of:
            self.kept += counted - instead_of
            self.change(counted - instead_of)
        return counted

    def change(self, by: int) -> None:
        self.used += by
        if by < 0:
            self._grant()

    def has_room(self, size: int, tenant: str) -> bool:
        if not size or self.used + size <= max(self.size, size):
            return True
        tenants = len(self.running) + (tenant not in self.running)
        return self.running[tenant] < _FEW and tenants <= _FEW_TENANTS and self.kept < self.size

    def admits(self, expected: "Expectation", tenant: str) -> bool:
        if expected.is_guess:
            self._guessed.add(expected)
        in_turn = not self._waiting or (tenant not in self._waiting and self.running[tenant] < _FEW)
        return in_turn and self.has_room(expected.bytes, tenant)

    def queue(self, tenant: str, expected: "Expectation", granted: Future[bool], priority: Priority) -> None:
        self._waiting.setdefault(tenant, PriorityQueue()).add((expected, granted), priority)

    def tick(self) -> None:
        """While calls wait, guess lower, or a new tool whose calls are slow could never run many at once."""
        if not self._waiting:
            self._guessed = {expected for expected in self._guessed if expected.is_guess and expected.running}
            return
        for expected in list(self._guessed):
            expected.guess_lower(_FADE_A_TICK)
        for tenant, waiting in self._waiting.items():
            for expected, granted in waiting:
                if not granted.done() and not expected.bytes:  # it need not stay behind a large one
                    expected.grant(tenant, granted)
        for tenant in list(self._waiting):
            while self.running[tenant] < _FEW and tenant in self._waiting and self._grant_first(tenant):
                pass
        self._grant()

    def _grant(self) -> None:
        while self._waiting and self._grant_first(next(iter(self._waiting))):
            pass

    def _grant_first(self, tenant: str) -> bool:
        """Tenants take turns."""
        waiting = self._waiting[tenant]
        (expected, granted), priority = waiting.first()
        if not granted.done():
            if not self.has_room(expected.bytes, tenant):
                return False
            expected.grant(tenant, granted)
            self._waiting.move_to_end(tenant)
            waiting.had_turn(priority)
        waiting.remove((expected, granted), priority)
        if not waiting:
            del self._waiting[tenant]
        return True


class Expectation:
    """What each running attempt of one tool counts for: its largest recent result, and at first a guess."""

    __slots__ = ("_counted", "_guess", "_known", "_memory", "bytes", "running")

    def __init__(self, memory: ResultMemory, *, known: int = 0, guess: int = 0) -> None:
        self._memory = memory
        self._known: float = known
        self._guess: float = guess
        self._counted: Counter[str] = Counter()  # its part of `memory.running`
        self.running = 0
        self.bytes = 0
        self._update()

    @property
    def is_guess(self) -> bool:
        return bool(self.bytes) and self._guess > self._known

    def fits(self, tenant: str) -> bool:
        """Whether an admitted attempt may still start. It must be true just after `take`, or the call would spin."""
        memory = self._memory
        few = tenant in self._counted and memory.running[tenant] <= _FEW
        return few or memory.used <= max(memory.size, self.bytes)

    def take(self, tenant: str) -> bool:
        if self.bytes:
            if not self._memory.admits(self, tenant):
                return False
            self._count(tenant)
        self.running += 1
        return True

    def queue(self, tenant: str, granted: Future[bool], priority: Priority = "normal") -> None:
        self._memory.queue(tenant, self, granted, priority)

    def grant(self, tenant: str, granted: Future[bool]) -> None:
        self.running += 1
        if self.bytes:
            self._count(tenant)
        granted.set_result(True)

    def release(self, tenant: str) -> None:
        self.running -= 1
        if tenant in self._counted:
            for counts in (self._counted, self._memory.running):
                counts[tenant] -= 1
                if not counts[tenant]:
                    del counts[tenant]
        if self.bytes:
            self._memory.change(-self.bytes)

    def learn(self, size: int) -> None:
        if self.bytes or size > self._memory.small:
            self._known = max(size, self._known * _FADE_A_RESULT)
            self.guess_lower(_FADE_A_RESULT)

    def guess_lower(self, factor: float) -> None:
        self._guess *= factor
        self._update()

    def _count(self, tenant: str) -> None:
        self._counted[tenant] += 1
        self._memory.running[tenant] += 1
        self._memory.change(self.bytes)

    def _update(self) -> None:
        before, size = self.bytes, int(max(self._known, self._guess))
        self.bytes = size if size > self._memory.small else 0
        self._memory.change((self.bytes - before) * self.running)
