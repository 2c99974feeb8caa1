"""`toolfleet policy`."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolfleet.cli.common import Arguments, AsJson, Context, UserId, fail, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.tools import Toolbox
    from toolfleet_contracts import Request

app = typer.Typer(no_args_is_help=True, help="Check the policy, and see what it does to a call.")

_WOULD = {
    "allow": "The call would run",
    "ask_user": "The call would wait for the user's approval",
    "ask_admin": "The call would wait for an admin's approval",
    "block": "The call would be refused with {error}",
}


@app.command()
@with_settings("policy", "policy_function", "policy_function_seconds", "max_depth")
def check(
    tool: Annotated[str | None, typer.Argument(metavar="[TOOL]", help="The tool of a call to explain.")] = None,
    arguments: Arguments = "",
    app: Annotated[str | None, typer.Option(help="The tools, as module:attribute.")] = None,
    effect: Annotated[str | None, typer.Option(help="The tool's effect, when there is no --app.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant that the call belongs to.")] = None,
    user_id: UserId = None,
    context: Context = None,
    allow_writes: Annotated[bool, typer.Option(help="Whether the request allows writes.")] = True,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Validate the policy file, or try a call against it.

    Given a call, it explains whether the call would run, wait for approval or be refused. No handler runs.
    """
    from toolfleet.policy.review import review
    from toolfleet.tools.loading import load_app
    from toolfleet.worker.app.policy_file import PolicyFile
    from toolfleet.worker.app.policy_function import load_function
    from toolfleet.worker.offline import explain

    if tool is None and settings.policy is None:
        fail("name the file with --policy or TOOLFLEET_POLICY, or a call to explain", 2)
    if tool is not None and (app is None) == (effect is None):
        fail("to explain a call, give either --app module:attribute or the tool's --effect", 2)
    policy = PolicyFile(settings.policy)
    rules = policy.current.rules
    toolbox = load_app(app) if app else None
    load_function(settings)
    request = None
    if tool is not None:
        named = any(condition.root == "tenant" for rule in rules for condition in rule.conditions)
        if tenant is None and (named or settings.policy_function):
            fail("this policy can depend on the tenant; give --tenant", 2)
        text = sys.stdin.read() if arguments == "-" else arguments
        fields = {"tool": tool, "arguments": text, "tenant": tenant or "any", "user_id": user_id}
        request = _request(fields | {"allow_writes": allow_writes}, context)

    async def examine() -> dict[str, Any]:
        tools = toolbox if toolbox is not None else _stand_in(tool, effect)
        async with tools.running():  # its hooks may add tools, and open what their checks use
            found = {"rules": len(rules), "warnings": review(rules, toolbox)}
            return found | (await explain(request, tools, policy, settings) if request else {})

    try:
        report = asyncio.run(examine())
    except Exception as error:
        fail(f"cannot check the policy with this app: {error!r}")
    if as_json:
        print_json(report)
    else:
        _show(report, settings)


def _request(fields: dict[str, Any], context: str | None) -> "Request":
    from pydantic import ValidationError

    from toolfleet_contracts import Request, jsontext

    try:
        return Request.model_validate(fields | {"id": "check", "context": jsontext.loads(context or "null")})
    except jsontext.JsonError as error:
        fail(f"--context {error}", 2)
    except ValidationError as error:
        fail("; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors()), 2)


def _stand_in(name: str | None, effect: Any) -> "Toolbox":
    """A tool that takes any arguments, so that a call with no app goes through the worker's steps too."""
    from toolfleet.tools import Toolbox
    from toolfleet.tools.errors import DefinitionError

    toolbox = Toolbox()
    if name is not None:
        try:
            toolbox.add(name, lambda _ctx, _arguments: None, input_schema={"type": "object"}, effect=effect.lower())
        except DefinitionError as error:
            fail(str(error), 2)
    return toolbox


def _show(report: dict[str, Any], settings: Settings) -> None:
    if settings.policy is not None:
        print(f"{as_text(str(settings.policy))} is valid: {report['rules']} rule{'s' * (report['rules'] != 1)}.")
    for warning in report["warnings"]:
        print(f"warning: {as_text(warning)}")
    if "action" in report:
        Listing(("source", "action", "result", "why"), as_json=False).add(report["steps"])
        because = f": {as_text(report['reason'])}" if report["reason"] else "."
        print(_WOULD[report["action"]].format(error=report["error"]) + because)
