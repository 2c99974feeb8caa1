"""How a tool says that it failed, and how a toolbox says that a tool is wrongly defined."""

from typing import Literal, get_args

Kind = Literal["invalid_arguments", "backend", "transport", "cancelled", "other"]


class DefinitionError(ValueError):
    """A tool cannot be registered. The message gives the reason and the fix."""


class ToolError(Exception):
    """A failure whose message a model may read. Its cause goes to the log only.

    Args:
        message: What went wrong, for the model.
        kind: `other` by default, or `backend` when raised from, or while handling, another exception.
        applied: False when the tool knows that it had no effect, True when it had at least some.
        path: The JSON Pointer of the argument at fault, for invalid arguments.
    """

    def __init__(self, message: str, kind: Kind | None = None, *, applied: bool | None = None, path: str = "/") -> None:
        if kind is not None and kind not in get_args(Kind):
            raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
        super().__init__(message)
        self.message = str(message)
        self.applied = applied
        self.path = path
        self._kind = kind

    @property
    def kind(self) -> Kind:
        if self._kind is not None:
            return self._kind
        # A forgotten `from` around a gateway's timeout must not read as "nothing happened".
        wraps = self.__cause__ is not None or (self.__context__ is not None and not self.__suppress_context__)
        return "backend" if wraps else "other"
