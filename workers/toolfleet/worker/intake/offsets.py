"""Which of a partition's records are finished, and so what may be committed. No I/O."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain

from toolfleet.broker.group import Commit

_METADATA_CHARACTERS = 4000  # a broker takes 4,096 by default
_LISTED_AT_MOST = 1_000_000


class Offsets:
    """Holds only unfinished offsets, so one slow call costs one entry however many finish behind it.

    The commit is the lowest unfinished offset. Its metadata, `1:OFFSET:a,b,c,d`, says that from OFFSET on `a` records
    are unfinished, then `b` finished, and so on, which lets the next owner skip the finished ones.
    """

    def __init__(self, commit: Commit | None = None) -> None:
        self.next = commit.offset if commit else 0
        self.horizon = self.next
        """Below this, an earlier owner finished every record but those in `_inherited`."""
        self._inherited: deque[int] = deque()
        self._unfinished: dict[int, None] = {}  # in order of arrival, which is ascending
        if commit and (match := re.fullmatch(rf"1:{commit.offset}:(\d+(?:,\d+)*)", commit.metadata)):
            runs = [int(run) for run in re.findall(r"\d+", match[1])]
            if len(runs) % 2 == 0 and sum(runs[::2]) <= _LISTED_AT_MOST:
                for unfinished, finished in zip(runs[::2], runs[1::2], strict=True):
                    self._inherited.extend(range(self.horizon, self.horizon + unfinished))
                    self.horizon += unfinished + finished

    def begin(self, offset: int) -> bool:
        """Take on the next record. False if an earlier owner finished it."""
        if offset < self.horizon:
            self.passed(offset)
            if not self._inherited or self._inherited[0] != offset:
                self.next = offset + 1
                return False
            self._inherited.popleft()
        elif self._inherited:
            self._inherited.clear()
        self.next = offset + 1
        self._unfinished[offset] = None
        return True

    def passed(self, position: int) -> None:
        """No more records will come below `position`: what lay between were transaction markers, or is deleted."""
        self.next = max(self.next, position)
        while self._inherited and self._inherited[0] < position:
            self._inherited.popleft()

    def disinherit(self) -> None:
        """Forget which later records the earlier owner finished: the partition has been truncated since."""
        self.horizon = self.next
        self._inherited.clear()

    def finish(self, offset: int) -> None:
        del self._unfinished[offset]

    def commit(self) -> Commit:
        end = max(self.next, self.horizon)
        first = next(chain(self._unfinished, self._inherited), end)
        runs, room = [], _METADATA_CHARACTERS
        for run in self._runs(first, end):
            if (room := room - len(run) - 1) < 0:
                break  # whatever is not listed counts as unfinished
            runs.append(run)
        return Commit(first, f"1:{first}:{','.join(runs)}")

    def _runs(self, start: int, end: int) -> Iterator[str]:
        stop = start
        for offset in chain(self._unfinished, self._inherited):
            if offset > stop:
                yield f"{stop - start},{offset - stop}"
                start = offset
            stop = offset + 1
        if end > stop:
            yield f"{stop - start},{end - stop}"
