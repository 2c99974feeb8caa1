"""What the commands share: settings as flags, and safe printing."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer
from pydantic import BaseModel

from toolfleet.settings import SECRETS, Settings, flag, load_settings, split_address
from toolfleet.telemetry.logs import configure_logging, printable

EVERY_SETTING = tuple(name for name in Settings.model_fields if name not in SECRETS)
KAFKA = (*(name for name in EVERY_SETTING if name.startswith("kafka")), "namespace", "tenant_topics")
LEDGER = (*(name for name in EVERY_SETTING if name.startswith("redis")), "retention_seconds")
STORE = ("store", "store_timeout_seconds", "max_file_bytes")
STORED_RESULTS = ("store", "store_timeout_seconds", "store_threshold_bytes", "max_result_bytes")

Tenant = Annotated[str, typer.Option("--tenant", help="The tenant that the call belongs to.", show_default=False)]
CallId = Annotated[str, typer.Argument(metavar="ID", help="The call's id.")]
UserId = Annotated[str | None, typer.Option(help="The end user on whose behalf the call is made.")]
Context = Annotated[str | None, typer.Option(help="The request's context, as a JSON object.")]
Arguments = Annotated[str, typer.Argument(metavar="[JSON]", help="The arguments, or - to read them from stdin.")]
APP_HELP = "The toolbox, as module:attribute, imported from the current folder."
OptionalApp = Annotated[str | None, typer.Argument(metavar="[APP]", help=APP_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
TOKENS_FILE = typer.Option(
    "--tokens", envvar="TOOLFLEET_TOKENS", metavar="FILE", help="The tokens file.", show_default=False
)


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


def server_option(server: str, name: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    """An option that the variable TOOLFLEET_SERVER_NAME also sets."""
    variable = f"TOOLFLEET_{server}_{name}".upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, **more)


def listening_host(address: str, option: str) -> str:
    try:
        return split_address(address)[0]
    except ValueError as error:
        fail(f"{option} {error}", 2)


def print_json(value: Any, indent: int | None = None) -> None:
    """Print JSON with non-ASCII text left readable, and with control characters escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    print(text, flush=True)


def print_message(message: BaseModel) -> None:
    """A reply or a status, indented on a terminal."""
    print_json(message.model_dump(mode="json", exclude_unset=True), indent=2 if sys.stdout.isatty() else None)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"toolfleet: {printable(message)}", file=sys.stderr)
    raise SystemExit(code)
