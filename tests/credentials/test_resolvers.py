"""Defining resolvers, what becomes of those that misbehave, and redaction. No servers."""

import asyncio
import json
from urllib.parse import quote_plus

import pytest
from structlog.testing import capture_logs

from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError, testing
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.review import review
from toolfleet.tools.secrets.credentials import CredentialRedaction
from toolfleet_contracts.trust import text_for_model

TOKEN = 'planted/"token"+é='


def toolbox(resolver=None, handler=lambda token: token[::-1], **options):
    tools, starts = Toolbox(), []
    if resolver:
        tools.credential("github")(resolver)

    @tools.tool(effect="read", credentials=["github"], **options)
    def use(ctx: ToolContext, pin: str = ""):
        starts.append(repr(ctx))
        return handler(ctx.credentials["github"])

    return tools, starts


def raising(error):
    def resolver(_):
        raise error

    return resolver


async def hang(_):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("resolver", "cause", "retryable"),
    [
        (hang, "did not answer within 0.2 s", True),
        (lambda ctx: ctx.sleep(60), "did not answer within 0.2 s", True),
        (raising(ConnectionError(f"the vault said {TOKEN}")), "raised ConnectionError", True),
        (raising(SystemExit()), "raised SystemExit", True),
        (raising(ToolError("the grant is suspended")), "the grant is suspended", False),
        (lambda _: None, "returned nothing", False),
        (lambda _: " ", "returned nothing", False),
        (lambda _: TOKEN.encode(), "returned a bytes, not text", False),
        (lambda _: "\ud800", "not valid Unicode", False),
        (lambda _: AuthRequired("javascript:alert(1)"), "takes an http(s) URL", False),
        (lambda _: AuthRequired("https://example.com/\nPay here"), "takes an http(s) URL", False),
        (None, "no resolver is registered", False),
    ],
)
async def test_no_call_runs_without_its_credential(resolver, cause, retryable):
    tools, starts = toolbox(resolver, timeout=0.2 if "0.2" in cause else 60)
    with capture_logs() as logs:
        reply = await testing.run(tools, "use")
    assert (reply.error, reply.retryable, starts) == ("failed", retryable, [])
    assert "'github'" in reply.detail and cause in reply.detail and cause in logs[0]["cause"]
    assert "planted" not in repr([reply, logs])


async def test_a_model_is_told_to_pass_on_the_link():
    tools, _ = toolbox(raising(AuthRequired("https://example.com/connect", "Connect GitHub")))
    reply = await testing.run(tools, "use")
    assert (reply.error, reply.auth_url, reply.retryable) == ("auth_required", "https://example.com/connect", True)
    assert "Give the user the link" in (text := text_for_model(reply)) and "Connect GitHub: https://example" in text


async def test_each_attempt_fetches_anew_and_every_earlier_value_stays_hidden():
    tokens, seen = iter(["planted-1", "planted-2"]), []

    def handler(token):
        seen.append(token)
        if len(seen) == 1:
            raise ToolError("expired", "transport")
        return seen

    tools, starts = toolbox(lambda _: next(tokens), handler, retries=1, retry_delay=0.01)
    assert (await testing.run(tools, "use")).content == ["[redacted]"] * 2
    assert seen == ["planted-1", "planted-2"] and "planted" not in repr(starts)


async def test_a_result_may_repeat_a_secret_argument_and_never_a_credential():
    tools, _ = toolbox(lambda _: TOKEN, lambda token: f"4321 {token}", secret="pin")
    assert (await testing.run(tools, "use", {"pin": "4321"})).content == "4321 [redacted]"


async def test_nothing_is_fetched_for_a_call_that_is_refused_and_a_check_gets_none():
    asked = []
    tools, _ = toolbox(asked.append, check=lambda ctx: f"has {len(ctx.credentials)}")
    assert "has 0" in (await testing.run(tools, "use")).detail and not asked


async def test_a_tool_uses_its_own_toolbox_s_resolver_or_else_the_nearest_that_includes_it():
    app, middle = Toolbox(), Toolbox()
    middle.include(toolbox(lambda _: "own")[0], prefix="a_")
    middle.include(toolbox()[0], prefix="b_")
    app.include(middle, prefix="m_")
    app.include(toolbox()[0], prefix="c_")
    assert [line.split()[0] for line in review(app)] == ["c_use", "m_b_use"]
    app.credential("github")(lambda _: "replaced")
    app.credential("github")(lambda _: "app")
    middle.credential("github")(lambda _: "middle")
    got = [(await testing.run(app, name)).content[::-1] for name in ("m_a_use", "m_b_use", "c_use")]
    assert got == ["own", "middle", "app"] and review(app) == []


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda tools: tools.credential(hang), "needs a name"),
        (lambda tools: tools.credential("Bearer planted"), "1 to 64"),
        (lambda tools: tools.credential("a")(lambda: ""), r"takes \(ctx\)"),
        (lambda tools: tools.credential("a")(lambda _: (yield)), "generator"),
        (lambda tools: tools.add("t", print, {}, effect="read", credentials={"a": "planted"}), "list of names"),
    ],
)
def test_a_wrong_definition_is_refused(define, words):
    with pytest.raises(DefinitionError, match=words) as caught:
        define(Toolbox())
    assert "planted" not in str(caught.value)


@pytest.mark.parametrize(
    ("credential", "result", "shown"),
    [
        (TOKEN, [quote_plus(TOKEN), json.dumps(TOKEN), repr(TOKEN)], ["[redacted]", '"[redacted]"', "'[redacted]'"]),
        ("Bearer planted-token", "bad token planted-token", "bad token [redacted]"),
        ("123456789", {"key": 123456789, "n": 10**30}, {"key": "[redacted]", "n": 10**30}),
        ("ok", ["ok", "token"], ["[redacted]", "token"]),
    ],
)
def test_a_result_is_searched_in_every_spelling(credential, result, shown):
    outcome = CredentialRedaction([credential], None, {}).outcome(Outcome.success(result, "trusted", 1, 1, 1000))
    assert json.loads(outcome.body)["content"] == shown and json.loads(outcome.body)["ok"]


def test_a_result_that_is_cut_within_a_credential_does_not_show_its_beginning():
    redaction = CredentialRedaction([token := "planted" + "x" * 200], None, {})
    body = redaction.outcome(Outcome.success({"a": "-" * 800 + token}, "trusted", 1, 1, 1000)).body
    assert b"planted" not in body and b"-[redacted]" in body and b"[cut: " in body
