"""Writes docs/public-surface.md from the code, so that every change to the surface shows in a diff."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, get_args, get_type_hints

import typer.main
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import toolfleet_contracts as contracts
from toolfleet.cli import app
from toolfleet.client.requests import CallOptions
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics, SupervisorMetrics
from toolfleet.tools.define.tool import Options
from toolfleet_contracts import deadletter

PAGE = Path(__file__).parents[1] / "docs" / "public-surface.md"
MARK = "<!-- written by python -m scripts.surface -->\n"
MODULES = [
    "toolfleet",
    "toolfleet.policy",
    "toolfleet.testing",
    "toolfleet.tools.sandbox",
    "toolfleet.agent",
    "toolfleet.integrations.mcp.mounting",
    "toolfleet.integrations.openai_agents",
    "toolfleet.integrations.pydantic_ai",
    "toolfleet.integrations.langchain",
    "toolfleet_contracts",
    "toolfleet_contracts.trust",
]
INTERNAL = {"Toolbox.add_reserved", "Toolbox.running"}
# Users get these from toolfleet and never construct them, so the page has their attributes and no constructor.
RECEIVED = {
    "BlockingHandle": ["tenant", "id", "request_id", "sent"],
    "CompletionError": ["reason"],
    "Handle": ["tenant", "id", "request_id", "sent"],
    "StoreError": ["reason"],
}


def _codes(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _signature(name: str, function: Any) -> str:
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.name != "self" and not parameter.name.startswith("_"):
            words.append(("**" if parameter.kind is parameter.VAR_KEYWORD else "") + parameter.name)
    return f"{name}({', '.join(words)})"


def _export(name: str, value: Any) -> str:
    if inspect.isfunction(value):
        return f"`{_signature(name, value)}`"
    if not inspect.isclass(value):
        return f"`{name}`"
    members = [
        _signature(member, getattr(value, member)) if not isinstance(found, property) else member
        for member, found in vars(value).items()
        if not member.startswith(("_", "model_")) and f"{name}.{member}" not in INTERNAL
        if inspect.isfunction(found) or isinstance(found, property | classmethod)
    ]
    if (base := value.__mro__[1]).__module__.partition(".")[0] in ("agents", "pydantic_ai", "langchain"):
        return f"`{name}`, the framework's `{base.__name__}`"  # whose parameters and methods are not ours to promise
    if name in RECEIVED:
        return f"`{name}`: {_codes(RECEIVED[name] + members)}"
    built = inspect.isfunction(vars(value).get("__init__")) and not (issubclass(value, BaseModel) or base is Protocol)
    return f"`{_signature(name, value) if built else name}`" + (f": {_codes(members)}" if members else "")


def _python() -> Iterator[str]:
    yield "## Python\n"
    for module in map(importlib.import_module, MODULES):
        yield f"`{module.__name__}`\n"
        yield "\n".join(f"- {_export(name, getattr(module, name))}" for name in module.__all__) + "\n"
    yield f"A tool's options: {_codes(get_type_hints(Options))}.\n"
    yield f"A call's options: {_codes(get_type_hints(CallOptions))}.\n"


def _commands(command: Any, words: list[str]) -> Iterator[str]:
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(inner, [*words, name])
    if not hasattr(command, "commands"):
        arguments = [(p.metavar or p.name.upper()) for p in command.params if not p.opts[0].startswith("-")]
        # A setting's flag is told by its variable, not its name: `mcp --http` is not the setting `http`.
        flags = [p for p in command.params if p.opts[0].startswith("-")]
        own = [p for p in flags if f"[TOOLFLEET_{p.name.upper()}" not in (p.help or "")]
        spellings = [word for p in own for word in p.opts if word.startswith("--")]
        yield f"| `{' '.join([*words, *arguments])}` | {_codes(spellings)} |"


def _metrics() -> Iterator[str]:
    supervisors = text_string_to_metric_families(SupervisorMetrics().merged({}).decode())
    for family in (*Metrics().registry.collect(), *supervisors):
        if not family.name.endswith("_created"):  # the text format gives a counter's start a family of its own
            yield family.name.removeprefix("toolfleet_") + ("_total" if family.type == "counter" else "")


def _wire() -> Iterator[str]:
    yield "## Wire fields\n\n| message | fields |\n|---|---|"
    for name in contracts.__all__:
        if inspect.isclass(model := getattr(contracts, name)) and issubclass(model, BaseModel):
            sent = (field.alias or key for key, field in model.model_fields.items() if not field.exclude)
            yield f"| {name} | {_codes(sent)} |"
    headers = (v for k, v in vars(deadletter).items() if k.isupper() and isinstance(v, str))
    yield f"| dead letter's headers | {_codes(headers)} |"
    yield f"\nError codes: {_codes(get_args(contracts.ErrorCode))}.\n"
    yield f"Dead letters' reasons: {_codes(get_args(deadletter.Reason))}."


def current_page() -> str:
    parts = [
        *_python(),
        "## Commands\n\nEach also has flags for the settings that it uses.\n\n| command | its own flags |\n|---|---|",
        *_commands(typer.main.get_command(app), []),
        f"\n## Settings\n\n{_codes(Settings.model_fields)}.\n",
        f"## Metrics\n\nAfter `toolfleet_`: {_codes(sorted(_metrics()))}.\n",
        *_wire(),
    ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
