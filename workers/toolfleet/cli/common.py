"""What the commands share: settings as flags, and safe printing."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from toolfleet.settings import SECRETS, Settings, flag, load_settings
from toolfleet.telemetry.logs import configure_logging, printable

EVERY_SETTING = tuple(name for name in Settings.model_fields if name not in SECRETS)
KAFKA = (*(name for name in EVERY_SETTING if name.startswith("kafka")), "namespace", "tenant_topics")
LEDGER = (*(name for name in EVERY_SETTING if name.startswith("redis")), "retention_seconds")

Tenant = Annotated[str, typer.Option("--tenant", help="The tenant that the call belongs to.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each named setting, and pass it the result as `settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**arguments: Any) -> None:
            if re.search("//[^/]*:.*@|password=", arguments.get("redis") or ""):
                fail("--redis holds a password, which `ps` shows; use TOOLFLEET_REDIS or --redis-password-file", 2)
            settings = load_settings(**{name: arguments.pop(name) for name in names})
            configure_logging(settings)
            command(settings=settings, **arguments)

        own = [
            parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "settings"
        ]
        parameters = [*own, *map(_flag_for, names)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag_for(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    default = "" if field.default in (None, ()) else f", default {field.default}"
    text = f"{field.description} [TOOLFLEET_{name.upper()}{default}]"
    # Values stay text here, so that flags and variables are read, and refused, by the same rules.
    kind: Any = bool | None if field.annotation is bool else str | None
    names = f"{flag(name)}/--no-{flag(name)[2:]}" if field.annotation is bool else flag(name)
    annotation = Annotated[kind, typer.Option(names, help=text, show_default=False, metavar="VALUE")]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def print_json(value: Any, indent: int | None = None) -> None:
    """Print JSON in which other scripts stay readable, and nothing can act on a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    print(text, flush=True)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"toolfleet: {printable(message)}", file=sys.stderr)
    raise SystemExit(code)
