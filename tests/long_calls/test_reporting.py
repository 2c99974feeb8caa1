"""What becomes of a handler's reports, with no servers."""

import asyncio
import pickle
import random
import sys
from itertools import pairwise

import pytest
from structlog.testing import capture_logs

from tests.long_calls import app
from toolfleet import Toolbox, Update, testing
from toolfleet.cli.progress import ProgressDisplay
from toolfleet.client.pending import Pending
from toolfleet.tools import reports
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.tools.secrets.stream import RedactedStream
from toolfleet.worker.output.updates import DROPPED
from toolfleet_contracts import Progress, Reply


async def updates_of(tool, arguments=None, **options):
    tools, updates = app.tools, []
    if callable(tool):
        tools = Toolbox()
        tools.add("own", tool, {"type": "object"}, effect="write", description="Reports.")
    name = "own" if callable(tool) else tool
    reply = await testing.run(tools, name, arguments, allow_writes=True, on_update=updates.append, **options)
    assert reply.ok, reply
    return updates


def output_of(updates):
    return "".join(update.output for update in updates)


async def test_reports_that_come_together_are_one_update_and_later_ones_are_dropped():
    contexts = []

    async def busy(ctx, _):
        contexts.append(ctx)
        for n in range(10_000):
            ctx.progress(n, 10_000)
            ctx.output(".")

    updates = await updates_of(busy)
    contexts[0].output("late")
    await asyncio.sleep(0)
    assert [(update.seq, update.done, update.output) for update in updates] == [(1, 9999, "." * 10_000)]
    assert pickle.loads(pickle.dumps(contexts[0])).id == contexts[0].id


@pytest.mark.parametrize("tool", ["say", "say_isolated"])
async def test_output_that_comes_too_fast_is_cut_with_a_mark(tool):
    updates = await updates_of(tool, {"pieces": ["x" * 500_000]})
    assert output_of(updates) == "x" * reports.REPORT_CHARACTERS + DROPPED
    assert len(updates[-1].message) == reports.MESSAGE_CHARACTERS


async def test_an_attempts_output_is_bounded_and_its_progress_goes_on(monkeypatch):
    monkeypatch.setattr(reports.Reports, "seconds_apart", 0)

    async def endless(ctx, _):
        for n in range(25):
            ctx.output("y" * 50_000)
            ctx.progress(n)
            for _ in range(5):  # ticks of the loop, in which the update goes out
                await asyncio.sleep(0)

    updates = await updates_of(endless)
    assert (output_of(updates), updates[-1].done) == ("y" * reports.ATTEMPT_CHARACTERS + DROPPED, 24)


async def test_an_update_fits_a_small_limit_on_replies():
    (update,) = await updates_of("say", {"pieces": ["\0" * 5000]}, settings={"max_reply_bytes": 2000})
    assert len(update.model_dump_json()) < 1750 and update.output.endswith(DROPPED)


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("progress", [float("nan")], "done must be a number from 0"),
        ("progress", [-1], "done must be a number from 0"),
        ("progress", [1, 10**400], "total must be a number from 0"),
        ("progress", ["1"], "done must be a number, not str"),
        ("progress", [1, 2, {}], "message must be text, not dict"),
        ("output", [b"bytes"], "it takes text, not bytes"),
    ],
)
async def test_a_bad_report_is_logged_once_and_costs_nothing_else(method, arguments, cause):
    async def careless(ctx, _):
        for _ in range(2):
            getattr(ctx, method)(*arguments)
        ctx.output("half a pair: \ud800")

    with capture_logs() as logs:
        (update,) = await updates_of(careless)
    assert (update.done, update.output) == (None, "half a pair: ?")
    assert [cause in line["cause"] for line in logs] == [True]


async def test_a_secret_that_is_split_over_two_updates_is_redacted():
    updates = await updates_of("say", {"pieces": ["1: hun", "ter22, hun"], "pause": 0.3, "password": "hunter22"})
    assert len(updates) > 1 and output_of(updates) == "1: [redacted], hun"


@pytest.mark.parametrize(
    "secret", ["hunter22", "ab", "abab abab", "4242 4242 4242", 'p"w/é d', "line one 1\nline two 2"]
)
def test_a_stream_shows_no_more_than_the_whole_text_would(secret):
    redaction, rng = Redaction(app.tools.registry.candidates("say")[0].secrets, {"password": secret}), random.Random(7)
    words = [secret, secret, secret.upper(), repr(secret), secret.replace(" ", "-"), "Z"]
    for _ in range(200):
        text = "".join(rng.choice(words) + rng.choice(" ;\n") for _ in range(5))
        cuts = [0, *sorted(rng.sample(range(len(text)), 6)), len(text)]
        stream = RedactedStream(redaction)
        shown = "".join(stream.feed(text[a:b]) for a, b in pairwise(cuts))
        assert shown + stream.feed("", last=True) == redaction.text(text), text


@pytest.mark.parametrize("place", range(1, 8))
def test_no_part_of_a_secret_is_left_beside_dropped_output(place):
    stream = RedactedStream(Redaction(app.tools.registry.candidates("say")[0].secrets, {"password": "hunter22"}))
    assert stream.feed("a: " + "hunter22"[:place], cut=True) == "a: "
    assert stream.feed("hunter22"[place:7]) + stream.feed("2; ok", last=True) == "; ok"


async def test_a_client_takes_each_update_once():
    seen = []
    pending = Pending(("t", "i", "r"), asyncio.get_running_loop().create_future(), on_update=seen.append)
    for attempt, seq in [(1, 1), (1, 2), (1, 1), (1, 2), (2, 1), (1, 3)]:
        fields = {"final": False, "ok": False, "error": "in_progress", "progress": Progress(attempt=attempt, seq=seq)}
        pending.receive(Reply(tenant="t", id="i", request_id="r", **fields))
    assert [(update.attempt, update.seq) for update in seen] == [(1, 1), (1, 2), (2, 1)]


def test_on_a_terminal_the_bar_stays_below_the_output(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "33")
    with ProgressDisplay() as display:
        for done, output in [(1, ""), (2, "a\rb"), (4, "c\n")]:
            display.show(Update(id="i", attempt=1, seq=done, done=done, total=4, message="注文注文", output=output))
    assert capsys.readouterr().err.split("\r\x1b[K") == [
        "",
        "[#####---------------] 1/4 注文",
        "a\\rbc\n[####################] 4/4 注文\n",
    ]
