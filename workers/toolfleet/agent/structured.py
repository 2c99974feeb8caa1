"""Getting a valid value out of a model: generate, extract, validate, check, and show it what was wrong."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from toolfleet.agent.models import Message, Model, said
from toolfleet.tools import ToolError
from toolfleet.tools.arguments.digits import lost_digits
from toolfleet.tools.arguments.extract import find_json
from toolfleet.tools.arguments.problems import issue_at
from toolfleet.tools.arguments.typed import TypedValidator
from toolfleet.tools.arguments.validation import Validator
from toolfleet_contracts import Issue
from toolfleet_contracts.jsontext import JsonError

T = TypeVar("T")
Generate = Callable[[list[Message]], Awaitable[str]]
Objections = str | Issue | Iterable[str | Issue] | None
Check = Callable[[T], Objections | Awaitable[Objections]]
Prompt = str | Sequence[Message]


@dataclass(frozen=True, slots=True)
class Attempt:
    output: str
    """What the model wrote."""
    issues: list[Issue]
    """Empty for the attempt that was accepted."""
    repairs: list[str]
    """What was undone to read it, such as a code fence."""


@dataclass(frozen=True, slots=True)
class Structured(Generic[T]):
    value: T
    attempts: list[Attempt]


class StructuredOutputError(ValueError):
    """No attempt gave a valid value. `issues` are the last one's."""

    def __init__(self, attempts: list[Attempt]) -> None:
        super().__init__(attempts)
        self.attempts = attempts
        self.issues = attempts[-1].issues

    def __str__(self) -> str:
        count = "1 attempt" if len(self.attempts) == 1 else f"{len(self.attempts)} attempts"
        return f"no valid output in {count}: {'; '.join(map(str, self.issues))}"


@overload
async def structured_output(
    model: Generate, prompt: Prompt, schema: type[T], *, check: Check[T] | None = None, max_attempts: int = 2
) -> Structured[T]: ...
@overload
async def structured_output(
    model: Generate, prompt: Prompt, schema: object, *, check: Check[Any] | None = None, max_attempts: int = 2
) -> Structured[Any]: ...
async def structured_output(
    model: Generate, prompt: Prompt, schema: object, *, check: Check[Any] | None = None, max_attempts: int = 2
) -> Structured[Any]:
    """Ask until the output fits `schema`, a JSON Schema or any type that pydantic knows, and `check` has no objection.

    `check` gets a valid value, and returns None or its objections. It may also raise ValueError or ToolError.
    """
    if max_attempts < 1:
        raise ValueError(f"max_attempts must be at least 1, not {max_attempts}")
    validator = Validator(schema) if isinstance(schema, dict) else TypedValidator(schema)
    messages = _opening(prompt, validator.schema)
    attempts: list[Attempt] = []
    while len(attempts) < max_attempts:
        output, flaw = await _generate(model, messages)
        # A cut-off output can still parse: 12 may be the beginning of 1250.
        value, attempt = (None, Attempt(output, [issue_at("/", flaw)], [])) if flaw else _read(output, validator)
        if check is not None and not attempt.issues:
            attempt.issues.extend(await _objections(check, value))
        attempts.append(attempt)
        if not attempt.issues:
            return Structured(value, attempts)
        messages += [said(output), _correction(attempt.issues)]
    raise StructuredOutputError(attempts)


def _opening(prompt: Prompt, schema: dict[str, Any]) -> list[Message]:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    rule = "Answer with one JSON value and nothing else. It must match this JSON Schema:\n"
    rule += json.dumps(schema, ensure_ascii=False)
    # Many servers take only one system message, and only first.
    if messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
        rule = f"{messages.pop(0)['content']}\n\n{rule}"
    return [{"role": "system", "content": rule}, *messages]


def _correction(issues: list[Issue]) -> Message:
    listed = "\n".join(f"- {issue}" for issue in issues)
    return {
        "role": "user",
        "content": f"That output was refused. Each line gives a JSON Pointer, with / for the whole:\n{listed}\n"
        "Answer again with the whole corrected JSON value, and nothing else.",
    }


async def _generate(model: Generate, messages: list[Message]) -> tuple[str, str | None]:
    if isinstance(model, Model):
        answer = await model.fetch_answer(messages)
        return answer.text, answer.flaw
    output = await model(list(messages))
    if not isinstance(output, str):
        raise TypeError(f"the model function must return text, not {type(output).__name__}")
    return output, None


def _read(output: str, validator: Validator) -> tuple[Any, Attempt]:
    try:
        value, repairs, source = find_json(output)
    except JsonError as error:
        return None, Attempt(output, [issue_at("/", str(error))], [])
    checked = validator.validate(value, digits=lost_digits(source))
    return checked.bound, Attempt(output, checked.issues, repairs + checked.repairs)


async def _objections(check: Check[Any], value: Any) -> list[Issue]:
    try:
        found: Any = check(value)
        if inspect.isawaitable(found):
            found = await found
        if isinstance(found, bool):  # True could mean either "fine" or "there is a problem"
            raise TypeError("check must return None or its objections as text, not a bool")
        objections = [] if not found else [found] if isinstance(found, str | Issue) else list(found)
    except ToolError as error:
        return [issue_at(error.path, error.message)]
    except ValueError as error:
        return [issue_at("/", str(error) or "is not acceptable")]
    return [each if isinstance(each, Issue) else Issue(path="/", message=each) for each in objections]
