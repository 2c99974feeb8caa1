"""Keeps a call's credentials out of all that is written, its result and its steps' state included. No I/O."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from toolfleet.tools.results.encoding import CUT_NOTE
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.marking import ANY_KEY, Secrets
from toolfleet.tools.secrets.redaction import REDACTED, Redaction
from toolfleet_contracts.jsontext import ANY_DEPTH, MAX_DEPTH, dumps, loads

_NO_SECRETS = Secrets({ANY_KEY: False})
_LEAST_TOKEN = 8
_LONGEST_BEGINNING = 3000


class CredentialRedaction(Redaction):
    """Also redacts results. A result may repeat a secret argument, which the caller sent, but not a credential."""

    def __init__(
        self,
        credentials: Iterable[str],
        secrets: Secrets | None,
        sent: dict[str, Any] | str,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        super().__init__(secrets or _NO_SECRETS, sent, max_depth)
        self.credentials = frozenset(credentials)
        self._values.update(part for credential in self.credentials for part in _parts(credential))

    def outcome(self, outcome: Outcome) -> Outcome:
        outcome = super().outcome(outcome)
        forms, words, numbers = self._credentials_only.sought
        signs = [dumps(text)[1:-1] for text in (*forms, *words, CUT_NOTE)]
        state = outcome.pause and outcome.pause.state
        if not numbers and not any(sign in (state or outcome.body) for sign in signs):
            return outcome
        if outcome.pause and state:
            return replace(outcome, pause=replace(outcome.pause, state=dumps(self._cleared(loads(state, ANY_DEPTH)))))
        body = loads(outcome.body, ANY_DEPTH)
        said = {name: self._cleared(body[name]) for name in ("content", "auth_url") if name in body}
        said |= {"images": self._credentials_only.value(body["images"])} if "images" in body else {}
        return replace(outcome, body=dumps(body | said))

    @cached_property
    def _credentials_only(self) -> Redaction:
        return CredentialRedaction(self.credentials, None, {})

    def _cleared(self, value: Any) -> Any:
        text = self._credentials_only.text
        if isinstance(value, dict):
            return {text(key): self._cleared(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._cleared(item) for item in value]
        if type(value) is int:
            return value if text(str(value)) == str(value) else REDACTED
        if not isinstance(value, str):
            return value
        kept, note, rest = text(value).rpartition(CUT_NOTE)
        if not note:
            return rest
        # The result was cut to fit, perhaps within a credential. `text` looks for that before a final "…".
        return kept[:-_LONGEST_BEGINNING] + text(kept[-_LONGEST_BEGINNING:] + "…")[:-1] + note + rest


def _parts(credential: str) -> list[str]:
    """The texts to search for. They include the token of "Bearer TOKEN", which a backend may quote alone."""
    words = credential.split()
    return [credential, credential.strip(), *(words[1:] if len(words) == 2 and len(words[1]) >= _LEAST_TOKEN else ())]
