"""Ordered rules, and the verdict that they come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from toolfleet.policy.conditions import Condition, Unsure
from toolfleet.policy.decision import ACTIONS, Verdict, by_default
from toolfleet.policy.facts import Facts


@dataclass(frozen=True, slots=True)
class Rule:
    label: str
    """Its number, and its name if it has one."""
    conditions: tuple[Condition, ...]
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Step:
    """One line of the explanation that `toolfleet policy check` prints."""

    source: str
    result: Literal["applies", "does not apply", "cannot tell", "not reached"]
    verdict: Verdict | None
    why: str | None = None


def decide(rules: Sequence[Rule], facts: Facts, steps: list[Step] | None = None) -> Verdict:
    """The first rule that applies decides, unless an earlier one that might apply is stricter.

    For example, if a blocking rule tests an argument that is missing, the call is blocked. `steps` gets an explanation.
    """
    possible: list[Verdict] = []
    for position, rule in enumerate(rules):
        applies, why = _applies(rule, facts)
        if steps is not None:
            result: Literal["applies", "does not apply"] = "applies" if applies else "does not apply"
            steps.append(Step(rule.label, "cannot tell" if applies is None else result, rule.verdict, why))
        if applies is None:
            possible.append(Verdict(rule.verdict.action, f"{rule.verdict.reason} (to be safe: {why})"))
        elif applies:
            certain = rule.verdict
            if steps is not None:
                steps += (Step(later.label, "not reached", later.verdict) for later in rules[position + 1 :])
            break
    else:
        certain = by_default(facts.effect)
        if steps is not None:
            steps.append(Step(f"the default for {facts.effect}", "applies", certain))
    return max(certain, *possible, key=lambda verdict: ACTIONS.index(verdict.action)) if possible else certain


def _applies(rule: Rule, facts: Facts) -> tuple[bool | None, str | None]:
    doubt = None
    for condition in rule.conditions:
        answer = condition.answer(facts)
        if isinstance(answer, Unsure):
            doubt = doubt or f"{condition.place} {answer.why}"
        elif not answer:
            return False, f"needs {condition.source}"
    return (None if doubt else True), doubt
