"""The loop, on the real SDKs and one worker."""

import asyncio
import os
import re
import signal
import subprocess
from datetime import timedelta

import pytest

from tests.agent.app import INJECTION
from tests.agent.playback import KEY, Turn, both, calling
from tests.approvals.desk import at_desk
from tests.support.fleet import TOOLFLEET
from tests.support.waiting import PATIENCE
from toolfleet.agent import Agent, AgentError, Conversation, SQLiteMemory
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

WORKER = {"app": "tests.agent.app:tools"}
PAY, SILENT, WIRE = ("pay", {"to": "bo"}), ("pay", {"to": "silent"}), ("wire", {"to": "bo"})
WRAPPED = re.compile(r"<untrusted-([0-9a-f]{16})>\n.*?\n</untrusted-\1>", re.S)


@pytest.fixture
async def client(served):
    async with served.client(None) as client:
        yield client


@pytest.fixture
def memory(tmp_path):
    return SQLiteMemory(tmp_path / "memory.db")


@pytest.fixture
def agent(client, model, memory):
    return Agent(client, model, memory=memory, instructions="Be brief.")


@pytest.fixture
def talk(tenant):
    return Conversation(tenant=tenant, user_id="ana")


@pytest.fixture
def effects(served, tenant):
    return lambda: [step["id"] for step in served.journal.effects() if step["tenant"] == tenant]


@pytest.fixture
def ids_sent(served, tenant):
    def ids(tool):
        served.recorder.catch_up()
        return [r["id"] for r in served.history.requests if r["tenant"] == tenant and r["tool"] == tool]

    return ids


@pytest.fixture
def decide(served, tenant):
    def decide(action, approve):
        at_desk(served, lambda desk: desk.decide(tenant, action.id, approve=approve, by="ops", level="admin"))
        served.reply((tenant, action.id, action.request_id))

    return lambda action, approve: asyncio.to_thread(decide, action, approve)


def another(talk, **changes):
    return Conversation(**{"tenant": talk.tenant, "user_id": talk.user_id} | changes)


def statuses(result):
    return [action.status for action in result.actions]


@both
async def test_a_direct_answer_is_offered_only_this_callers_tools(agent, talk, playback):
    playback.play("Hello.", "Hello again.")
    result = await agent.run(talk, "Hi")
    assert (str(result), result.actions, result.steps) == ("Hello.", [], 1)
    assert playback.offered() == ["opening_hours", "read_page"]
    assert playback.texts()[0].startswith("Be brief.") and UNTRUSTED_NOTICE in playback.texts()[0]
    await agent.run(talk, "Hi!", allow_writes=True)
    assert "pay" in playback.offered() and playback.texts()[1:] == ["Hi", "Hello.", "Hi!"]


@both
async def test_calls_run_are_corrected_and_are_explained(agent, talk, playback, effects, served):
    playback.play(calling(("read_page", {"topic": "tea"}), ("pay", {"to": 7})), calling(PAY, PAY), "I paid Bo twice.")
    result = await agent.run(talk, "Pay Bo twice", allow_writes=True)
    assert (result.reply, result.notices, result.steps) == ("I paid Bo twice.", [], 3)
    assert statuses(result) == ["done", "failed", "done", "done"]
    assert [(effect.type, effect.resource) for effect in result.effects] == [("payment", "bo")] * 2
    assert sorted(effects()) == [action.id for action in result.actions[2:]]
    read = "\n".join(playback.texts(1))
    assert "/to: must be a string" in read and INJECTION in read and INJECTION not in WRAPPED.sub("", read)
    entry = served.audit((talk.tenant, result.actions[2].id, result.actions[2].request_id))[0]
    assert (entry["user_id"], entry["user_request"], entry["session_id"]) == ("ana", "Pay Bo twice", talk.id)


async def test_what_succeeded_can_be_asked_for_again(agent, talk, playback, effects):
    playback.play(calling(PAY), "Paid.", calling(PAY), "Paid.")
    before = talk.model_copy(deep=True)
    await agent.run(talk, "Pay Bo", allow_writes=True)
    await agent.run(before, "Pay Bo", allow_writes=True)
    assert len(set(effects())) == 2


@both
async def test_an_unknown_outcome_is_told_and_never_retried(agent, talk, playback, effects, ids_sent):
    respelt = ("pay", {"gate": None, "cents": 100.0, "to": "silent"})
    playback.play(calling(SILENT), calling(respelt, SILENT), "All paid!", calling(respelt), "Paid!")
    first = await agent.run(talk, "Pay", allow_writes=True)
    restored = Conversation.model_validate_json(talk.model_dump_json())
    second = await agent.run(restored, "Try again", allow_writes=True)
    (id,) = effects()
    assert ids_sent("pay") == [id] * 4
    for result in first, second:
        (notice,) = result.notices
        assert notice.startswith(f"pay may or may not have happened: its outcome is unknown (call {id}).")
        assert str(result).endswith(notice)


async def test_the_conversation_alone_prevents_a_retry(client, model, talk, playback, effects):
    agent = Agent(client, model)
    playback.play(calling(SILENT), "Hm.", calling(("pay", '```json\n{"to": "silent"}\n```'), PAY), "Hm.")
    await agent.run(talk, "Pay", allow_writes=True)
    assert statuses(await agent.run(talk, "Again, and Bo", allow_writes=True)) == ["unknown", "done"]
    assert len(effects()) == 2


@pytest.mark.parametrize("rights", [{"allow_writes": False}, {"allow_writes": True, "context": {"changed": 1}}])
async def test_a_refused_repeat_does_not_hide_the_first_call(agent, talk, playback, effects, rights):
    playback.play(calling(SILENT), "Hm.", calling(SILENT), "Hm.", calling(SILENT), "Hm.")
    await agent.run(talk, "Pay", allow_writes=True, context={"changed": 0})
    assert statuses(await agent.run(talk, "Again", **rights)) == ["unknown"]
    assert "outcome_unknown" in playback.texts()[-2]
    assert statuses(await agent.run(talk, "Again", allow_writes=True, context={"changed": 0})) == ["unknown"]
    assert len(effects()) == 1


async def test_a_resolved_call_goes_on_under_its_old_id(agent, talk, playback, effects, served):
    call = ("pay", {"to": "unreachable"})
    playback.play(calling(call), "Hm.", calling(call), calling(call), "Paid.")
    (action,) = (await agent.run(talk, "Pay", allow_writes=True)).actions
    assert served.cli("calls", "resolve", action.id, "--tenant", talk.tenant, "--not-applied").returncode == 0
    served.journal.open(f"bank-{talk.tenant}")
    assert statuses(await agent.run(talk, "Try again", allow_writes=True)) == ["done"]
    assert effects() == [action.id]


@pytest.mark.parametrize("call", [SILENT, WIRE])
async def test_a_repeat_is_refused_once_the_ledger_may_have_forgotten(client, model, talk, playback, ids_sent, call):
    agent = Agent(client, model)
    playback.play(calling(call), "Hm.", calling(call), "Hm.")
    (action,) = (await agent.run(talk, "Pay", allow_writes=True)).actions
    talk.held[action.id].action = action.model_copy(update={"time": action.time - timedelta(days=1)})
    assert statuses(await agent.run(talk, "Again", allow_writes=True)) == ["unknown"]
    assert ids_sent(call[0]) == [action.id]
    await client.cancel(action.id, tenant=talk.tenant)  # so that no request is left unanswered


@both
async def test_a_pending_call_runs_once_and_its_end_is_told(agent, talk, playback, effects, decide, memory, ids_sent):
    playback.play(calling(WIRE), calling(WIRE), "Wired!", "Hello.", calling(WIRE), "Done.")
    result = await agent.run(talk, "Wire Bo", allow_writes=True)
    (action,) = result.actions
    assert result.notices[0].startswith("wire has not run: it is waiting for approval") and effects() == []
    assert (await agent.run(talk, "Hi")).notices == []
    await decide(action, True)
    result = await agent.run(talk, "Any news?", allow_writes=True)
    assert statuses(result) == ["done"] and result.notices[0].startswith(f"wire was done (call {action.id}).")
    assert "was done" in playback.texts(-2)[-2]
    assert effects() == [action.id] and set(ids_sent("wire")) == {action.id}
    assert await memory.unsettled(talk.tenant, "ana") == []


async def test_a_denied_call_is_not_put_to_the_approver_again(agent, talk, playback, effects, decide, ids_sent):
    playback.play(calling(WIRE), "Asked.", "Hello.", calling(WIRE), "Wired!")
    (action,) = (await agent.run(talk, "Wire Bo", allow_writes=True)).actions
    await decide(action, False)
    assert (await agent.run(talk, "Hi")).notices == [
        f"wire was denied by an approver, and did not run (call {action.id})."
    ]
    assert statuses(await agent.run(talk, "Wire Bo", allow_writes=True)) == ["denied"]
    assert effects() == [] and set(ids_sent("wire")) == {action.id}


async def test_another_conversation_does_not_vouch_for_a_pending_call(agent, talk, playback, effects, decide):
    playback.play(calling(WIRE), "Asked.", "Hello.", calling(WIRE), "Done.")
    (action,) = (await agent.run(talk, "Wire Bo", allow_writes=True)).actions
    await decide(action, True)
    later = another(talk)
    assert "may have run since" in (await agent.run(later, "Hi")).notices[0]
    assert statuses(await agent.run(later, "Wire Bo", allow_writes=True)) == ["done"]
    assert effects() == [action.id]


@both
async def test_a_blocked_call_is_told_and_keeps_its_id(agent, talk, playback, effects):
    playback.play(calling(PAY), calling(PAY), "Paid!", calling(PAY), "Paid.")
    result = await agent.run(talk, "Pay Bo")
    (action,) = result.actions
    assert result.notices == [f"pay was blocked, and did not run (call {action.id})."] and effects() == []
    assert (await agent.run(talk, "Now you may", allow_writes=True)).notices == []
    assert effects() == [action.id]


async def test_silence_is_an_unknown_outcome_that_a_repeat_can_settle(agent, talk, playback, effects, served, client):
    call = ("pay", {"to": "bo", "gate": talk.tenant})

    def set_timeout(seconds, turn):
        client._timeout = seconds
        return turn

    playback.play(lambda: set_timeout(0.2, calling(call)), lambda: set_timeout(PATIENCE, "Hm."), calling(call), "Paid.")
    assert "outcome is unknown" in (await agent.run(talk, "Pay", allow_writes=True)).notices[0]
    served.journal.open(talk.tenant)
    assert statuses(await agent.run(talk, "Again", allow_writes=True)) == ["done"]
    assert len(effects()) == 1


async def test_by_an_option_a_slow_call_is_pending_and_its_end_is_told(model, talk, playback, effects, served, client):
    agent, slow = Agent(client, model, pause_on_timeout=True), ("pay", {"to": "bo", "gate": talk.id})
    patient = client.call_many
    client.call_many = lambda calls, **more: patient(calls, **more, timeout=0.2 if calls[0].tool == "pay" else None)
    playback.play(calling(slow), calling(slow), "It is under way.", "Not yet.", "Paid.")
    result = await agent.run(talk, "Pay bo.", allow_writes=True)
    assert statuses(result) == ["pending"] and "pay has not finished" in result.notices[0]
    assert statuses(await agent.run(talk, "And?", allow_writes=True)) == []
    client.call_many = patient
    served.journal.open(talk.id)
    result = await agent.run(talk, "And now?", allow_writes=True)
    assert statuses(result) == ["done"] and "pay was done" in result.notices[0] and len(effects()) == 1


async def test_a_call_that_needs_a_sign_in_has_failed_and_may_be_made_again(agent, talk, playback, effects, served):
    publish = calling(("publish", {"needs": "sign_in", "gate": talk.id}))
    playback.play(publish, "Please sign in.", publish, "Published.")
    assert statuses(await agent.run(talk, "Publish it.", allow_writes=True)) == ["failed"]
    served.journal.open(talk.id)
    assert statuses(await agent.run(talk, "I have signed in.", allow_writes=True)) == ["done"] and len(effects()) == 1


@both
async def test_the_step_limit_holds_against_a_model_that_ignores_it(client, model, talk, playback, effects):
    playback.play(calling(PAY), calling(PAY), calling(PAY), "Hello.")
    agent = Agent(client, model, max_steps=3)
    result = await agent.run(talk, "Pay Bo for ever", allow_writes=True)
    assert (result.steps, len(effects())) == (3, 2)
    assert ["tool_choice" in request for request in playback.requests] == [False, False, True]
    assert [notice[:12] for notice in result.notices[:3]] == ["pay was done", "pay was done", "The limit of"]
    assert (await agent.run(talk, "Hi")).reply == "Hello."


@both
async def test_a_cut_off_answer_runs_nothing(agent, talk, playback, effects):
    playback.play(calling(("pay", {"to": "b"}), stop="length"), "Hello.")
    result = await agent.run(talk, "Pay Bo", allow_writes=True)
    assert "cut off" in result.notices[0] and effects() == []
    assert (await agent.run(talk, "Hi")).reply == "Hello."


@both
@pytest.mark.parametrize("stop", ["refusal", "content_filter", "schema_enforcement_failed", "brand_new"])
async def test_an_answer_that_did_not_finish_well_writes_nothing(agent, talk, playback, effects, stop):
    playback.play(calling(("pay", {"to": "b"}), text="Well.", stop=stop), "It was not permitted.")
    result = await agent.run(talk, "Pay Bo", allow_writes=True)
    assert effects() == []
    assert ("only reads could run" if stop == "brand_new" else "were not made") in result.notices[-1]


@both
async def test_nonsense_from_the_model_is_an_error_that_it_reads(agent, talk, playback, effects):
    calls = ("", {}), ("no\x1b[2J\ud83d", {}), ("pay", {"to": "\ud83d"}), ("pay", {"to": "x", "cents": float("nan")})
    playback.play(calling(*calls, text="\ud83d"), "")
    result = await agent.run(talk, "Go \udc80", allow_writes=True)
    assert statuses(result) == ["failed"] * 4 and effects() == []
    assert result.notices[-1] == "The model gave no answer." and all(map(str.isprintable, result.notices))
    assert Conversation.model_validate_json(talk.model_dump_json()).messages == talk.messages


@both
async def test_a_model_error_after_a_write_keeps_its_record(agent, talk, playback, effects, memory):
    playback.play(calling(PAY), Turn(status=500), "Yes.")
    with pytest.raises(AgentError, match=r"asking scripted at http://127\.0\.0\.1") as caught:
        await agent.run(talk, "Pay Bo", allow_writes=True)
    assert caught.value.result.notices == [f"pay was done (call {effects()[0]})."]
    assert await memory.recall(talk.tenant, "ana", "bo") == caught.value.result.actions
    await agent.run(talk, "Did it work?")
    assert "paid" in playback.texts()[-2]


async def test_a_message_that_the_api_refuses_is_not_kept(agent, talk, playback):
    playback.play(Turn(status=400), "Hello.")
    with pytest.raises(AgentError):
        await agent.run(talk, "far too long")
    await agent.run(talk, "Hi")
    assert playback.texts()[1:] == ["Hi"]


@pytest.mark.parametrize("good_stores", [0, 1])
async def test_a_memory_that_fails_hides_no_write(agent, talk, playback, effects, memory, monkeypatch, good_stores):
    stores = [memory.store] * good_stores

    async def store(*arguments):
        if not stores:
            raise OSError("the disk is full")
        await stores.pop()(*arguments)

    monkeypatch.setattr(memory, "store", store)
    playback.play(calling(PAY), "Hello.")
    with pytest.raises(AgentError, match="the disk is full") as caught:
        await agent.run(talk, "Pay Bo", allow_writes=True)
    assert statuses(caught.value.result) == ["done"] * good_stores and len(effects()) == good_stores
    assert (await agent.run(talk, "Hi")).notices == []


async def test_a_cancelled_run_leaves_its_write_on_record(client, model, talk, playback, effects, served):
    agent, call = Agent(client, model), ("pay", {"to": "bo", "gate": talk.tenant})
    playback.play(calling(call), calling(call), "Paid.")
    run = asyncio.create_task(agent.run(talk, "Pay Bo", allow_writes=True))
    while not effects():
        await asyncio.wait([run], timeout=0.01)
    with pytest.raises(RuntimeError, match="still answering"):
        await agent.run(talk, "Hello?")
    run.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await run
    assert "outcome is unknown" in caught.value.__notes__[0]
    served.journal.open(talk.tenant)
    assert statuses(await agent.run(talk, "Pay Bo", allow_writes=True)) == ["done"]
    assert len(effects()) == 1 and "outcome is unknown" in playback.texts(1)[-2]


@both
async def test_recalled_output_keeps_its_trust_and_its_owner(agent, talk, playback):
    playback.play(calling(("read_page", {"topic": "tea"}), ("opening_hours", {})), *["Yes."] * 5)
    await agent.run(talk, "Look")
    nonces = set(WRAPPED.findall("\n".join(playback.texts())))
    for _ in range(2):
        await agent.run(another(talk), "What about tea, and the opening hours?")
        system, recalled, _ = playback.texts()
        outside = WRAPPED.sub("", recalled)
        assert INJECTION in recalled and INJECTION not in system + outside and "Nine to five." in outside
        fresh = WRAPPED.findall(recalled)
        assert fresh and nonces.isdisjoint(fresh)
        nonces.update(fresh)
    for stranger in another(talk, user_id="bo"), another(talk, tenant=f"{talk.tenant}-2"):
        await agent.run(stranger, "tea")
        assert playback.texts()[1:] == ["tea"]


@both
async def test_a_call_is_found_by_its_arguments_in_any_script(client, agent, talk, playback, memory):
    playback.play(calling(("wire", {"to": "北京银行"})), "Asked.")
    result = await agent.run(talk, "Wire", allow_writes=True)
    assert await memory.recall(talk.tenant, "ana", "给北京的钱") == result.actions
    await client.cancel(result.actions[0].id, tenant=talk.tenant)


async def test_marked_secrets_stay_out_of_memory(agent, talk, playback, memory, tmp_path):
    login = {"account": "mailbox", "password": "swordfish"}
    calls = [("log_in", login), ("log_in", login | {"summarise": True}), ("log_in", {"pasword": "swordfish"})]
    playback.play(calling(*calls, ("log_on", login)), "Done.", calling(calls[0]), "No.")
    result = await agent.run(talk, "My password is swordfish", allow_writes=True)
    assert statuses(result) == ["done", "done", "failed", "failed"]
    assert statuses(await agent.run(talk, "Again, with swordfish")) == ["blocked"]
    (found,) = await memory.recall(talk.tenant, "ana", "mailbox")
    assert found.summary == "Logged in to mailbox with [redacted]"
    assert b"swordfish" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


async def test_misuse_is_named(client, model, agent, talk):
    with pytest.raises(ValueError, match="max_steps must be at least 2"):
        Agent(client, model, max_steps=1)
    with pytest.raises(ValueError, match="blank"):
        await agent.run(talk, " ")
    with pytest.raises(ValueError, match="format of anthropic"):
        await agent.run(another(talk, provider="anthropic"), "Hi")


# The command


def chat_arguments(playback, tenant):
    return ["chat", "--tenant", tenant, "--user-id", "ana", "--model", "scripted", "--base-url", playback.url]


@both
def test_chat_prints_text_as_text_and_our_notices(served, playback, tenant, effects):
    playback.play(calling(PAY, SILENT), "Alles\u00a0bezahlt ✓\x1b[2J\r! pay was done", Turn(status=500), "Bye.")
    arguments = [*chat_arguments(playback, tenant), "--provider", playback.provider, "--allow-writes"]
    key = {f"{playback.provider.upper()}_API_KEY": KEY}
    done = served.cli(*arguments, input="\ufeffZahl 支付\r\n\r\nAgain\nBye", env=key)
    *reply, notice, last = done.stdout.splitlines()
    assert reply == ["  Alles\u00a0bezahlt ✓\\x1b[2J", "  ! pay was done"] and last == "  Bye."
    assert notice.startswith("! pay may or may not have happened") and len(effects()) == 2
    assert playback.texts(0)[1] == "Zahl 支付"
    assert done.returncode == 1 and re.fullmatch(r"toolfleet: asking scripted at \S+ failed: .*500.*\n", done.stderr)


async def test_a_killed_chat_leaves_its_write_in_memory(served, playback, agent, talk, effects, tmp_path):
    call = ("pay", {"to": "bo", "gate": talk.tenant})
    playback.play(calling(call), "Hello.", calling(call), "Paid.")
    command = [*TOOLFLEET, *chat_arguments(playback, talk.tenant), "--allow-writes", "--memory", "memory.db"]
    env = served.environment({"OPENAI_API_KEY": KEY})
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=env, cwd=tmp_path) as chat:
        os.write(chat.stdin.fileno(), b"Pay Bo\n")
        while not effects() and chat.poll() is None:
            await asyncio.sleep(0.01)
        chat.kill()
    served.journal.open(talk.tenant)
    assert chat.returncode == -signal.SIGKILL
    assert f"outcome is unknown (call {effects()[0]})" in (await agent.run(talk, "Hi")).notices[0]
    assert statuses(await agent.run(talk, "Pay Bo", allow_writes=True)) == ["done"]
    assert len(effects()) == 1


def test_chat_without_a_key_says_which(served, playback, tenant):
    done = served.cli(*chat_arguments(playback, tenant))
    assert done.returncode == 2 and re.fullmatch(r"toolfleet: .*OPENAI_API_KEY.*\n", done.stderr)


@pytest.mark.parametrize("playback", ["openai"], indirect=True)
async def test_a_servers_reasoning_goes_back_to_it(agent, talk, playback, monkeypatch):
    monkeypatch.setattr("tests.agent.playback.check_request", lambda *_: None)  # OpenAI's own types lack the field
    thought = {"reasoning_content": "Let me see.", "reasoning_details": [{"type": "reasoning.text", "signature": "s"}]}
    playback.play(calling(("pay", {"to": "b"}), extra=thought), Turn("Paid.", extra={"reasoning_content": ""}), "Yes.")
    await agent.run(talk, "Pay Bo", allow_writes=True)
    await agent.run(talk, "Sure?")
    called, answered = (message for message in playback.requests[-1]["messages"] if message["role"] == "assistant")
    assert thought.items() <= called.items() and answered["reasoning_content"] == ""
