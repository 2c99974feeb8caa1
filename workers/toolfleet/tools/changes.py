"""What a new version of an app would break. No I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolfleet.tools.arguments.narrowing import narrowings
from toolfleet.tools.arguments.reading import read_arguments
from toolfleet.tools.define.describing import describe
from toolfleet.tools.toolbox import Toolbox
from toolfleet_contracts import Request, ToolDescriptor, jsontext


class Findings(NamedTuple):
    errors: list[str]
    warnings: list[str]


def for_callers(served: Iterable[ToolDescriptor], toolbox: Toolbox) -> Findings:
    """A descriptor does not name its scope, so each is compared with the nearest tool of its name."""
    errors, warnings = [], []
    for old in served:
        if not (tools := [describe(tool) for tool in toolbox.registry.candidates(old.name)]):
            errors.append(f"{old.name} is served by the fleet, and is missing here")
        elif all(new.version != old.version for new in tools):
            compared = (Findings(list(_breaks(old, new)), list(_risks(old, new))) for new in tools)
            nearest = min(compared, key=lambda found: (len(found.errors), len(found.warnings)))
            errors += nearest.errors
            warnings += nearest.warnings
    return Findings(list(dict.fromkeys(errors)), list(dict.fromkeys(warnings)))


def _breaks(old: ToolDescriptor, new: ToolDescriptor) -> Iterator[str]:
    if old.effect == "read" and new.effect != "read":
        yield f"{old.name} was a read, so callers without allow_writes would now be refused"
    for path, what in narrowings(old.input_schema, new.input_schema):
        yield f"{old.name}: the argument {jsontext.pointer(path)} no longer allows {what}"
    if old.output_schema and new.output_schema:
        for path, what in narrowings(new.output_schema, old.output_schema, new_properties=True):
            yield f"{old.name}: the result's {jsontext.pointer(path)} now allows {what}"


def _risks(old: ToolDescriptor, new: ToolDescriptor) -> Iterator[str]:
    if old.effect not in ("read", new.effect):
        yield f"{old.name} changes its effect from {old.effect} to {new.effect}, which affects approvals and replays"
    if new.idempotent and not old.idempotent and old.effect != "read":
        yield f"{old.name} is now idempotent, so a call that the old version left in doubt may run again"
    if old.has_secrets and not new.has_secrets:
        yield f"{old.name} no longer marks any argument secret"
    if old.output_schema and not new.output_schema:
        yield f"{old.name} no longer describes its result"


class WaitingCalls:
    """Counts the stored requests that would be refused when they resume. It keeps none of their arguments."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}

    def add(self, request: Request) -> None:
        if why := self._why_refused(request):
            self._counts[request.tool, why] += 1
            self._examples.setdefault((request.tool, why), f"{request.id!r} of the tenant {request.tenant!r}")

    def errors(self) -> list[str]:
        return [
            f"{tool}: {count} waiting call{'s' * (count != 1)} would be refused, "
            f"such as {self._examples[tool, why]}: {why}"
            for (tool, why), count in sorted(self._counts.items())
        ]

    def _why_refused(self, request: Request) -> str | None:
        if not (tools := self._toolbox.registry.candidates(request.tool)):
            return "the tool is missing"
        if not (tools := tuple(tool for tool in tools if request.allow_writes or not tool.effectful)):
            return "the request does not allow writes"
        arguments = read_arguments(request.arguments, jsontext.MAX_DEPTH).value or {}
        issues = min((tool.validate(arguments).issues for tool in tools), key=len)
        # Only the path: a validator's own words may quote a secret.
        return f"its argument {issues[0].path} is no longer valid" if issues else None
