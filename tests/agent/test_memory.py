import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolfleet import SetupError
from toolfleet.agent import Action, Conversation, SQLiteMemory

SAMPLES = Path(__file__).with_name("samples")


def action(summary, id=None, **fields):
    base = {"id": id or summary, "request_id": "r", "tool": "send_email", "effectful": True, "fingerprint": "f"}
    return Action(**base | {"time": datetime(2030, 1, 31, tzinfo=UTC), "status": "done", "summary": summary} | fields)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory #1?.db"


@pytest.fixture
def memory(path):
    return SQLiteMemory(path)


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def found(memory, query, tenant="acme", user="ana", limit=5):
    return [each.id for each in await memory.recall(tenant, user, query, limit)]


async def test_any_script_is_found(memory):
    questions = {
        "Refunded order A-1001": "any refunds?",
        "Café in der Straße": "CAFE",
        "Großhandel": "GROSSHANDEL",
        "已为北京的订单退款": "我的订单怎么样了",
        "小猫咪": "猫",
        "コーヒーを注文しました": "ｺｰﾋｰは",
        "서울에서 환불했습니다": "환불은",
        "คืนเงินแล้ว": "เงิน",
        "Оформлен возврат заказа": "где ЗАКАЗ",
        "भुगतान किया गया": "मेरा भुगतान",
        "تَمَّ الدَّفْع": "الدفع",
    }
    await memory.store("acme", "ana", [action(text) for text in questions])
    assert {text: await found(memory, question) for text, question in questions.items()} == {t: [t] for t in questions}


async def test_the_best_match_comes_first(memory):
    await memory.store("acme", "ana", [action(f"refund of order A-{n}", id=str(n)) for n in range(1000, 1020)])
    assert await found(memory, "the refund for A-1003", limit=3) == ["1003", "1019", "1018"]
    assert len(await found(memory, "which emails?")) == 5
    assert await found(memory, "weather") == []


def test_text_is_never_search_syntax(memory):
    asyncio.run(memory.store("acme", "ana", [action("tea")]))
    pieces = st.sampled_from(['"', "*", "(", ")", "NOT ", " AND ", "NEAR(", "owner:", "^", "-", "\0", "\ud800", "'"])

    @given(st.lists(pieces | st.text(max_size=3)).map("".join))
    def finds_tea(noise):
        assert asyncio.run(found(memory, f"{noise} tea {noise}")) == ["tea"]

    finds_tea()
    assert asyncio.run(found(memory, "t*")) == asyncio.run(found(memory, '"')) == []
    assert asyncio.run(found(memory, "tea " + " ".join(map(str, range(100_000))))) == ["tea"]


async def test_tenants_and_users_are_kept_apart(memory):
    owners = [("a", "b:c"), ("a:b", "c"), ("a", "B:c"), ("a", '%" OR *')]
    for number, owner in enumerate(owners):
        await memory.store(*owner, [action(f"tea {number}", id="same", status="unknown")])
    for number, owner in enumerate(owners):
        for actions in await memory.recall(*owner, "tea"), await memory.unsettled(*owner):
            assert [each.summary for each in actions] == [f"tea {number}"]


async def test_an_action_is_replaced_until_it_is_done(memory):
    for summary, status in ("asked", "pending"), ("paid", "done"), ("stale", "unknown"):
        await memory.store("acme", "ana", [action(summary, id="1", status=status)])
    assert [await found(memory, word) for word in ("asked", "paid", "stale")] == [[], ["1"], []]
    assert await memory.unsettled("acme", "ana") == []


async def test_forgetting_erases_the_text(memory, path):
    await memory.store("acme", "ana", [action("quokka")])
    await memory.store("acme", "bo", [action("wombat")])
    await memory.forget("acme", "ana")
    assert b"quokka" not in path.read_bytes() and await found(memory, "wombat", user="bo") == ["wombat"]
    assert path.stat().st_mode & 0o077 == 0


async def test_many_can_start_on_one_file_at_once(path):
    await asyncio.gather(*(SQLiteMemory(path).store("acme", "ana", [action(f"tea {n}")]) for n in range(10)))
    assert len(await found(SQLiteMemory(path), "tea", limit=99)) == 10


async def test_a_locked_file_does_not_block_the_loop_and_a_cancelled_store_still_lands(memory, path):
    await memory.store("acme", "ana", [])
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(memory.store("acme", "ana", [action("tea")]), 0.05)
    await asyncio.get_running_loop().shutdown_default_executor()
    assert b"tea" in path.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("not a database, " * 20), "file is not a database"),
        (lambda path: execute(path, "CREATE TABLE theirs (x)"), "another program's database"),
        (
            lambda path: execute(path, (SAMPLES / "memory-1.sql").read_text("utf-8") + "PRAGMA user_version = 99;"),
            "has version 99, and this release reads up to 1; upgrade toolfleet",
        ),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_untouched(memory, path, spoil, words):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(SetupError, match=words):
        await memory.store("acme", "ana", [action("tea")])
    assert path.read_bytes() == before


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"nowhere/m\.db cannot be used: No such file"):
        await SQLiteMemory(tmp_path / "nowhere/m.db").unsettled("acme", "ana")


async def test_version_1_is_still_read(memory, path):
    execute(path, (SAMPLES / "memory-1.sql").read_text("utf-8"))
    (refund,) = await memory.recall("acme", "ana", "refunds")
    assert (refund.summary, refund.trust, refund.effects[0].resource) == ("Refunded 5 €", "trusted", "A-1001")
    assert await found(memory, "订单") == [each.id for each in await memory.unsettled("acme", "ana")] == ["s/2/0"]
    await memory.store("acme", "ana", [action("another refund")])
    assert len(await found(memory, "refund")) == 2


def test_a_conversation_of_version_1_is_still_read():
    text = (SAMPLES / "conversation-1.json").read_text("utf-8")
    assert Conversation.model_validate_json(text).held["s/2/0"].request["arguments"] == {"to": "bo"}
    with pytest.raises(ValueError, match="Input should be 1"):
        Conversation.model_validate_json(text.replace('"v": 1', '"v": 2'))
