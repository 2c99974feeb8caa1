"""Parses the policy file into rules and quotas."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from toolfleet.policy.conditions import Condition
from toolfleet.policy.decision import ACTIONS, Verdict
from toolfleet.policy.quotas import Quota
from toolfleet.policy.rules import Rule
from toolfleet.policy.syntax import PolicyError, parse_condition, suggest
from toolfleet.policy.tomlfile import NotToml, read_toml
from toolfleet_contracts import Effect

EVERY_TENANT = "*"
_RULE_KEYS = ("name", "tool", "effect", "tenant", "user", "when", "action", "reason")
Word = TypeVar("Word", bound=str)


@dataclass(frozen=True, slots=True)
class Policy:
    rules: tuple[Rule, ...] = ()
    tenants: dict[str, Quota] = field(default_factory=dict)
    every_tenant: Quota = field(default_factory=Quota)

    def quota(self, tenant: str) -> Quota:
        """The tenant's quota. What it does not set comes from the quota for every tenant."""
        return self.tenants.get(tenant, self.every_tenant)


def parse_policy(data: bytes) -> Policy:
    top = _table(_toml(data), ("rules", "tenants"))
    rules, tenants = top.get("rules", []), top.get("tenants", {})
    if not isinstance(rules, list):
        raise PolicyError("rules: start each rule with [[rules]], in double brackets")
    if not isinstance(tenants, dict):
        raise PolicyError("tenants: start each tenant with [tenants.NAME]")
    quotas = {name: _quota(name, table) for name, table in tenants.items()}
    default = quotas.get(EVERY_TENANT, Quota())
    own = {name: default.model_copy(update=quota.model_dump(exclude_unset=True)) for name, quota in quotas.items()}
    return Policy(tuple(_rule(number, table) for number, table in enumerate(rules, 1)), own, default)


def _toml(data: bytes) -> dict[str, Any]:
    try:
        document = read_toml(data)
    except NotToml as error:
        raise PolicyError(str(error)) from None
    if not document and b"#" not in data:  # more likely a failed write than a wish to drop every rule
        raise PolicyError("it is empty; for a policy with no rules, write a # comment in it")
    return document


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(f"{place}: {error}") from None


def _table(table: Any, known: Collection[str]) -> dict[str, Any]:
    """The table with its keys in lower case."""
    if not isinstance(table, dict):
        raise PolicyError(f"must be a table, with keys among {', '.join(known)}")
    found = {}
    for key, value in table.items():
        if key.lower() in found:
            raise PolicyError(f"{key} is also written in another letter case; use {key.lower()} throughout")
        if key.lower() in ("arguments", "context") and "when" in known:
            raise PolicyError(f"{key} is not a key; write a condition, such as when = '{key.lower()}.amount > 500'")
        if key.lower() not in known:
            raise PolicyError(f"{key} is not a key; {suggest(key, known)}")
        found[key.lower()] = value
    return found


def _quota(name: str, table: Any) -> Quota:
    try:
        with _at(f"tenants.{name}"):
            return Quota.model_validate(_table(table, Quota.model_fields))
    except ValidationError as error:
        raise PolicyError("; ".join(f"tenants.{name}.{e['loc'][0]}: {e['msg']}" for e in error.errors())) from None


def _rule(number: int, table: Any) -> Rule:
    names = [value for key, value in table.items() if key.lower() == "name"] if isinstance(table, dict) else []
    label = f'rule {number} "{names[0]}"' if any(names) else f"rule {number}"
    with _at(label):
        fields = _table(table, _RULE_KEYS)
        if "action" not in fields:
            raise PolicyError(f"action is missing; add one of {', '.join(ACTIONS)}")
        for key in ("name", "action", "reason"):
            if not isinstance(fields.get(key, ""), str):
                raise PolicyError(f"{key}: must be text in quotes")
        with _at("action"):
            action = _keyword(fields["action"], ACTIONS)
        # The tool comes first, so that most rules end before the arguments are looked at.
        conditions = [_selector(key, fields[key]) for key in ("tool", "effect", "tenant", "user") if key in fields]
        for source in _texts("when", fields["when"]) if "when" in fields else ():
            with _at(f"when {source!r}"):
                conditions.append(parse_condition(source))
    return Rule(label, tuple(conditions), Verdict(action, fields.get("reason") or f"the policy's {label}"))


def _selector(key: str, value: Any) -> Condition:
    texts = _texts(key, value)
    if key == "effect":
        with _at(key):
            texts = [_keyword(text, get_args(Effect)) for text in texts]
    source = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    return Condition(source, key, (), "matches", tuple(texts))


def _texts(key: str, value: Any) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise PolicyError(f"{key}: must be text in quotes, or a list of texts, and not empty")
    return texts


def _keyword(text: str, known: Collection[Word]) -> Word:
    for word in known:
        if word == text.strip().lower():
            return word
    raise PolicyError(f"{text!r} is not known; {suggest(text, known)}")
