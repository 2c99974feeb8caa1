"""One call's arguments without their secrets, and any other text without echoes of them. No I/O."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from toolfleet.tools.arguments.extract import extract_json
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.marking import ANY_KEY, Secrets, Shape, plain
from toolfleet_contracts.jsontext import MAX_DEPTH, JsonError, dumps, loads

REDACTED = "[redacted]"
_MOST_VALUES = 256
_MOST_SEARCHES = 50_000
_LONGEST_CUT = 4000
_SHORT = 4
_LONG_NUMBER = 6
_PLACEHOLDER = "\ufdd0"  # a Unicode noncharacter, so that a later search cannot match inside "[redacted]"
_WORD = re.compile(r"[^\W_]+")
NUMBER = re.compile(r"\d(?:[ -]?\d){5,}")
QUOTED_BY_PYDANTIC = re.compile(r"(?<=input_value=).*")  # it cuts the middle out of a long value


class Redaction:
    """Whatever shows a call to anyone but its tool and its caller goes through `arguments`, `text` or `value`."""

    def __init__(self, secrets: Secrets, sent: dict[str, Any] | str, max_depth: int = MAX_DEPTH) -> None:
        self.secrets = secrets
        self._values: set[str] = set()
        self._read = read_arguments(sent, max_depth).value
        self.blind = self._read is None
        """Part of the arguments could not be read, so there may be secrets whose values are not known."""
        self._texts = 0
        self._masked = self._mask(self._read, secrets.shape, max_depth)
        lines = sum(1 + value.count("\n") for value in self._values)
        self.swamped = lines > _MOST_VALUES or lines * self._texts > _MOST_SEARCHES
        """There are too many values to search for, so every text is hidden whole."""

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        shown: dict[str, Any] | None = self.value(self._masked)
        return shown

    def text(self, text: str) -> str:
        """The text without the secret values, as they were sent or as Python, JSON or a URL would write them."""
        if self.swamped:
            return text and REDACTED
        forms, words, numbers = self.sought
        before = text
        if "input_value=" in text:
            text = QUOTED_BY_PYDANTIC.sub(_PLACEHOLDER, text)
        for form in forms:
            text = text.replace(form, _PLACEHOLDER)
        if text.endswith("…") and len(text) <= _LONGEST_CUT:  # it may have been cut in the middle of a secret
            text = _without_beginning(text[:-1], forms) + "…"
        if words:
            text = _WORD.sub(lambda found: _PLACEHOLDER if found[0] in words else found[0], text)
        if numbers:
            text = NUMBER.sub(
                lambda found: _PLACEHOLDER if any(n in _digits(found[0]) for n in numbers) else found[0], text
            )
        return before if text == before else text.replace(_PLACEHOLDER, REDACTED)

    def prose(self, text: str) -> str:
        """For text such as the user's request. It is hidden whole if some secret values are not known."""
        return text and REDACTED if self.blind else self.text(text)

    def value(self, value: Any) -> Any:
        """A JSON value, with `text` applied throughout."""
        if isinstance(value, str):
            return value if value == REDACTED else self.text(value)
        if isinstance(value, dict):
            return {self._key(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if type(value) is int and abs(value) >= 10 ** (_LONG_NUMBER - 1) and str(value) in self._values:
            return REDACTED
        return value

    def context(self, value: Any) -> Any:
        """Redacts a request's context, which may have keys with the same names as the secret arguments."""
        return REDACTED if self.blind else self.value(self._mask(value, False, MAX_DEPTH))

    def outcome(self, outcome: Outcome) -> Outcome:
        """The ledger keeps outcomes and operators read them there, so only a result's content may hold a secret."""
        if outcome.error is None and not (outcome.summary or outcome.effects):
            return outcome
        body = loads(outcome.body, 2 * MAX_DEPTH)
        said = {name: self.value(body[name]) for name in ("detail", "issues", "summary", "effects") if name in body}
        attributes = {name: value for name, value in said.items() if name != "issues"}
        return replace(outcome, body=dumps(body | said), **attributes)

    def _key(self, key: str) -> str:
        # A key is hidden only for a long value: `type` and `resource` must survive the password "e".
        return REDACTED if len(key) > len("reversible") and key in self._values else key

    def _mask(self, value: Any, shape: Shape, depth_left: int) -> Any:
        if value is None:
            return None
        if shape is True or depth_left < 0:
            return self._hide(value, depth_left)
        if isinstance(value, list):
            return [self._mask(item, shape, depth_left - 1) for item in value]
        if isinstance(value, dict):
            return {key: self._mask(item, self._below(shape, key), depth_left - 1) for key, item in value.items()}
        if isinstance(value, str) and (shape is not False or self.secrets.mention.search(value)):
            with suppress(JsonError):  # an object that was sent as a string
                if isinstance(inner := extract_json(value, depth_left)[0], dict | list | str):
                    return self._mask(inner, shape, depth_left - 1)
            self.blind = True
            return self._hide(value, depth_left)
        self._texts += isinstance(value, str)
        return value if shape is False else self._hide(value, depth_left)

    def _below(self, shape: Shape, key: str) -> Shape:
        # A key that the schema does not declare may be a secret's, misspelt.
        below = shape.get(key, shape.get(ANY_KEY, True)) if isinstance(shape, dict) else False
        return below if isinstance(below, dict) else below is not False or plain(key) in self.secrets.names

    def _hide(self, value: Any, depth_left: int) -> str:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._hide(item, depth_left - 1)
        elif value is not None and not isinstance(value, bool):
            self._values.add(str(value))
            if isinstance(value, str) and depth_left > 0 and '"' in value:
                try:
                    self._hide(extract_json(value, depth_left)[0], depth_left - 1)
                except JsonError:
                    self.blind |= value.lstrip().startswith(("{", "[", "`"))
        return REDACTED

    @cached_property
    def sought(self) -> tuple[list[str], set[str], set[str]]:
        """Texts, longest first; short values, sought as whole words; and long numbers, however they are grouped."""
        forms: set[str] = set()
        words, numbers = set(), set()
        for value in self._values:
            if len(value) < _SHORT and value.isalnum():
                words.add(value)
            elif value.strip():
                forms |= _forms(value)
            if NUMBER.fullmatch(value):
                numbers.add(_digits(value))
        return sorted(forms, key=len, reverse=True), words, numbers


def _forms(value: str) -> set[str]:
    forms = {value, value.lower(), value.upper()}
    if value.isascii() and value.isalnum():
        return forms
    forms |= {" ".join(value.split()), quote(value), quote(value, safe=""), quote_plus(value)}
    once = {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1]}
    once |= {repr(value + '"')[1:-2], repr(value.encode())[2:-1]}
    twice = {escape(form)[1:-1] for form in once for escape in (json.dumps, repr)}
    lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= 2 * _SHORT]
    return forms | once | twice | set(lines[:_MOST_VALUES])


def _without_beginning(text: str, forms: list[str]) -> str:
    cut = len(text)
    for form in forms:
        start = text.find(form[:_SHORT], max(len(text) - len(form), 0))
        while start >= 0 and not form.startswith(text[start:]):
            start = text.find(form[:_SHORT], start + 1)
        cut = min(cut, start) if start >= 0 else cut
    return text if cut == len(text) else text[:cut] + _PLACEHOLDER


def _digits(text: str) -> str:
    return text.replace(" ", "").replace("-", "")
