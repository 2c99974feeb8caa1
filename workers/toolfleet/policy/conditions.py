"""One condition of a rule. Its answer is yes, no or `Unsure`, as when the value that it tests is missing."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from toolfleet.policy.facts import Facts
from toolfleet.policy.text import Texts, mixes_alphabets

ORDER = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


@dataclass(frozen=True, slots=True)
class Unsure:
    why: str
    """Never quotes the value, which may be a secret."""


Answer = bool | Unsure


@dataclass(frozen=True)
class Condition:
    source: str
    """The condition as it is written in the policy file."""
    root: str
    path: tuple[str, ...]
    test: str
    """A key of ORDER, "in", "matches" or "missing"."""
    values: tuple[Any, ...] = ()
    """All text, all Decimals or all booleans."""
    negated: bool = False
    quantifier: str | None = None
    """`any` or `all`, for a path that goes through a list."""

    @property
    def place(self) -> str:
        return ".".join((self.root, *self.path))

    def answer(self, facts: Facts) -> Answer:
        value = getattr(facts, self.root)
        answers = {self.of(item) for item in _values_at(value, self.path, spread=self.test != "missing")}
        if self.quantifier is not None:
            decisive = self.quantifier == "any"
            return decisive if decisive in answers else _any_unsure(answers) or not decisive
        if len(answers) == 1:
            return answers.pop()
        return _any_unsure(answers) or Unsure("is a list whose items differ" if answers else "is an empty list")

    def of(self, value: Any) -> Answer:
        answer = self._before_negation(value)
        return answer if isinstance(answer, Unsure) else answer != self.negated

    def _before_negation(self, value: Any) -> Answer:
        if self.test == "missing":
            return value is None
        if value is None:
            return Unsure("is missing")
        wanted = self.values[0]
        if isinstance(wanted, bool):
            return value in self.values if isinstance(value, bool) else Unsure("is not true or false")
        if isinstance(wanted, Decimal):
            if (number := _number(value)) is None:
                return Unsure("is not a number")
            return number in self.values if self.test == "in" else bool(ORDER[self.test](number, wanted))
        if not isinstance(value, str):
            return Unsure("is not text")
        found = self._texts.has(value)
        if found is False and self.root == "arguments" and mixes_alphabets(value):
            return Unsure("mixes alphabets in one word")
        return Unsure("differs only in case, spacing or look-alike characters") if found is None else found

    @cached_property
    def _texts(self) -> Texts:
        return Texts(self.values, globs=self.test == "matches")


def _any_unsure(answers: Iterable[Answer]) -> Unsure | None:
    return min((answer for answer in answers if isinstance(answer, Unsure)), key=lambda a: a.why, default=None)


def _values_at(value: Any, path: tuple[str, ...], spread: bool) -> Iterator[Any]:
    """The values at a path, which goes through each item of a list. None stands for one that is not there."""
    if isinstance(value, list) and (path or spread):
        for item in value:
            yield from _values_at(item, path, spread)
    elif not path:
        yield value
    elif isinstance(value, dict):
        yield from _values_at(value.get(path[0]), path[1:], spread)
    else:
        yield None


def _number(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    # A float counts as the digits that were sent, so that 0.1 is not above 0.1.
    number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    return None if number.is_nan() else number
