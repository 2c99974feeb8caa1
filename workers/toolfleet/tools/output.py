"""A result that says more than a plain return value can."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from toolfleet_contracts import EffectRecord, Image, Trust

Images = Sequence[Image | dict[str, Any]]
Effects = Sequence[EffectRecord | dict[str, Any]]


@dataclass(slots=True)
class ToolOutput:
    """Content with its own trust, and optionally images, effects and a one-line summary."""

    # Nothing is validated here: raising after the effect would turn a done call into an unknown one.
    content: Any
    trust: Trust = "untrusted"
    images: Images = ()
    effects: Effects = ()
    summary: str | None = None

    @classmethod
    def trusted(cls, content: Any, *, images: Images = (), effects: Effects = (), summary: str | None = None) -> Self:
        """Content that only your own code wrote."""
        return cls(content, "trusted", images, effects, summary)

    @classmethod
    def untrusted(cls, content: Any, *, images: Images = (), effects: Effects = (), summary: str | None = None) -> Self:
        """Content that someone else may have written, such as a web page or an email."""
        return cls(content, "untrusted", images, effects, summary)
