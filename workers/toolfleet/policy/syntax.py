"""Parses a condition such as `arguments.amount > 500`."""

import difflib
import re
import tomllib
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from toolfleet.policy.conditions import ORDER, Condition
from toolfleet.policy.tomlfile import typography

_ROOTS = ("arguments", "context", "tenant", "user", "tool")
_STEP = r"""(?:[^\s."'<>=!\[\]*]+|"[^"]*"|'[^']*')"""
_START = re.compile(rf"(?:(any|all)\s+)?({_STEP}(?:\.{_STEP})*)\s*(.*)", re.IGNORECASE | re.DOTALL)
_COMPARISONS = {name: (name, False) for name in (">=", "<=", ">", "<")} | {
    "==": ("in", False),
    "!=": ("in", True),
    "in": ("in", False),
    "not in": ("in", True),
    "matches": ("matches", False),
    "does not match": ("matches", True),
    "is missing": ("missing", False),
    "is present": ("missing", True),
}
_COMPARISON = re.compile("|".join(name.replace(" ", r"\s+") for name in _COMPARISONS), re.IGNORECASE | re.ASCII)


class PolicyError(ValueError):
    """The policy is invalid. The message is one line that says where."""


def suggest(word: str, known: Collection[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, 1)
    return f"did you mean {by_lower[close[0]]}?" if close else f"use one of {', '.join(known)}"


def parse_condition(source: str) -> Condition:
    start = _START.fullmatch(source.strip())
    if start is None:
        raise PolicyError("write a condition such as arguments.amount > 500")
    root, *path = (step[1:-1] if step[0] in "\"'" else step for step in re.findall(_STEP, start[2]))
    root = root.lower()
    if root not in _ROOTS:
        raise PolicyError(f"a condition cannot start with {root}; {suggest(root, _ROOTS)} (as in arguments.amount)")
    if bool(path) != (root in ("arguments", "context")):
        raise PolicyError(
            f"{root} has no parts; remove the dot and what follows"
            if path
            else f"name a part of it, as in {root}.amount"
        )
    if start[3].startswith(("[", ".")) or any(step.isdigit() for step in start[2].split(".")):
        raise PolicyError("a path has no positions; it goes through every item, as in any arguments.items.price > 5")
    comparison = _COMPARISON.match(start[3])
    if comparison is None:
        raise PolicyError(f"after {start[2]}, use one of {', '.join(_COMPARISONS)}")
    name, rest = " ".join(comparison[0].lower().split()), start[3][comparison.end() :].strip()
    test, negated = _COMPARISONS[name]
    if test == "missing" and rest:
        raise PolicyError(f"nothing can follow {name}; for several conditions, make when a list")
    values = () if test == "missing" else _values(name, test, rest)
    return Condition(source, root, tuple(path), test, values, negated, start[1] and start[1].lower())


def _values(name: str, test: str, text: str) -> tuple[Any, ...]:
    try:
        literal = text.lower() if text.lower() in ("true", "false") else text
        # The brackets make an error of a comment or a second line, which would hide part of the condition.
        ((value,),) = tomllib.loads(f"value = [{literal}]", parse_float=Decimal).values()
    except ValueError:
        fix = "write one number (1500.50), text in quotes, true, false or [a list]; for several, make when a list"
        raise PolicyError(f"cannot read the value after {name}; {typography(text) or fix}") from None
    if name in ("in", "not in") and not isinstance(value, list):
        raise PolicyError(f'{name} needs a list, such as ["EUR", "USD"]')
    if isinstance(value, list) and (test in ORDER or name in ("==", "!=")):
        raise PolicyError(f"{name} needs one value; for a list, use in or not in")
    values = tuple(Decimal(v) if type(v) is int else v for v in (value if isinstance(value, list) else [value]))
    kinds = {type(v) for v in values}
    if test in ORDER and kinds != {Decimal}:
        raise PolicyError(f"{name} needs a number, without quotes")
    if test == "matches" and kinds != {str}:
        raise PolicyError(f'{name} needs a pattern in quotes, such as "*@example.com", or a list of them')
    if kinds not in ({str}, {Decimal}, {bool}):
        raise PolicyError("give at least one value, and only text, only numbers, or only true and false")
    if kinds == {Decimal} and not all(number.is_finite() for number in values):
        raise PolicyError("use a finite number")
    return values
