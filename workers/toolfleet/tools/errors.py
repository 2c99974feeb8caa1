"""How a tool says that it failed, and how a toolbox says that a tool is wrongly defined."""

import re
from typing import Literal, get_args

Kind = Literal["invalid_arguments", "backend", "transport", "cancelled", "other"]
_PAGE = re.compile(r"(?i)https?://[^\s/?#]\S{0,2000}")


class DefinitionError(ValueError):
    """A tool cannot be registered. The message gives the reason and the fix."""


class ToolError(Exception):
    """A failure whose message a model may read. Its cause goes to the log only.

    Args:
        message: What went wrong, for the model.
        kind: `other` by default, or `backend` when raised from, or while handling, another exception.
        applied: False when the tool knows that it had no effect, True when it had at least some.
        path: The JSON Pointer of the argument at fault, for invalid arguments.
        retry_after: Nothing happened, and the backend wants no calls for so many seconds. This call and its tenant's
            others wait that long.
        shared: With `retry_after`, every tenant's calls wait.
    """

    def __init__(
        self,
        message: str,
        kind: Kind | None = None,
        *,
        applied: bool | None = None,
        path: str = "/",
        retry_after: float | None = None,
        shared: bool = False,
    ) -> None:
        if kind is not None and kind not in get_args(Kind):
            raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
        super().__init__(message)
        self.message = str(message)
        self.applied = applied
        self.path = path
        self.retry_after = retry_after  # checked later: an error raised here would make the outcome unknown
        self.shared = shared
        self._kind = kind

    @property
    def kind(self) -> Kind:
        if self._kind is not None:
            return self._kind
        # A forgotten `from` around a gateway's timeout must not read as "nothing happened".
        wraps = self.__cause__ is not None or (self.__context__ is not None and not self.__suppress_context__)
        return "backend" if wraps else "other"


class AuthRequired(ToolError):
    """The user must sign in or connect an account first. From a handler, it says that the call had no effect.

    Args:
        url: The page for that, which is shown to the user.
        message: What the page is for.
    """

    def __init__(self, url: str, message: str = "the user must sign in or connect an account") -> None:
        self.url = str(url)
        if not (_PAGE.fullmatch(self.url) and self.url.isprintable()):
            raise BadAuthUrl("AuthRequired takes an http(s) URL with no spaces, of at most 2,000 characters")
        super().__init__(message, "other", applied=False)


class BadAuthUrl(ValueError):
    pass
