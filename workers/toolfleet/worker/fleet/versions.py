"""What a worker's catalog says of one tool's arguments. No I/O."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import ToolDescriptor


class Version:
    def __init__(self, descriptor: ToolDescriptor) -> None:
        self.id = descriptor.version
        self._schema = descriptor.input_schema

    def accepts(self, arguments: dict[str, Any], max_depth: int) -> bool:
        """By the schema alone, with the usual repairs. The tool's own validators may still refuse."""
        return self._validator is not None and not self._validator.validate(arguments, max_depth).issues

    @cached_property
    def _validator(self) -> Validator | None:
        try:
            return Validator(self._schema)
        except DefinitionError:  # a later release's
            return None


def by_name(catalog: Iterable[ToolDescriptor]) -> dict[str, list[Version]]:
    """A name has one version for each scope."""
    found: dict[str, list[Version]] = {}
    for descriptor in catalog:
        found.setdefault(descriptor.name, []).append(Version(descriptor))
    return found
