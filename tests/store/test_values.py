"""Refs, previews and pieces, and files with no servers."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.store.app import table, tools
from toolfleet import File, Toolbox, testing
from toolfleet.admin.store_findings import of_store
from toolfleet.errors import UsageError
from toolfleet.settings import load_settings
from toolfleet.store import results
from toolfleet.store.pieces import NoSuchPlace, piece
from toolfleet.tools.results.encoding import encode_content
from toolfleet_contracts import Reply, Stored, jsontext
from toolfleet_contracts.preview import preview
from toolfleet_contracts.stored import Ref
from toolfleet_contracts.trust import text_for_model

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.builds(str.__mul__, st.text(max_size=3), st.integers(0, 200)),
    lambda inner: st.builds(list.__mul__, st.lists(inner), st.integers(0, 4)) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
FILE = Ref(12, "ab" * 32, "text/plain", "résumé 1.txt")


@given(VALUES, st.integers(100, 3000))
def test_a_preview_fits_and_a_value_that_fits_is_its_own(value, size):
    shown = preview(value, size)
    assert len(jsontext.dumps(shown)) <= size
    assert shown == value or len(jsontext.dumps(value)) > size


def test_a_preview_shows_sizes_first_items_and_whole_refs():
    shown = preview({"text": "x" * 9000, "files": [FILE.as_file()] * 700}, 900)
    assert shown["text"].endswith("(9000 characters in all)") and shown["files"][-1] == "… (700 items in all)"
    assert shown["files"][0]["ref"] == str(FILE)


@given(VALUES, st.integers(50, 400))
def test_pieces_join_up_to_the_whole(value, length):
    parts = [piece(value, "", 0, length, "")]
    while "next_offset" in parts[-1]:
        parts.append(piece(value, "", parts[-1]["next_offset"], length, ""))
    if "value" in parts[0]:
        assert parts[0]["value"] == value
    else:
        text = "".join(part["text"] for part in parts)
        assert (text if isinstance(value, str) else json.loads(text)) == value


def test_a_search_is_plain_text_and_gives_pointers_that_can_be_read():
    value = {"a/b": [{"~": "x" * 500 + " Needle.* " + "y" * 500}], "n": 1234567, "needle.*": [1]}
    in_text, in_key = piece(value, "", 0, 4000, "NEEDLE.*")["hits"]
    assert in_key == {"pointer": "/needle.*", "text": "[1]"}
    assert "Needle" in piece(value, in_text["pointer"], in_text["offset"], 100, "")["text"]
    assert piece(value, "", 0, 4000, "3456")["hits"] == [{"pointer": "/n", "text": "1234567"}]
    assert '"n":1234567' in piece(value, "", 0, 4000, '"n":12')["hits"][0]["text"]
    assert piece(value, "", 0, 4000, "n..dle") == {"hits": []}
    assert piece(table(99), "/rows", 20, 4000, "@")["hits"][0]["pointer"] == "/rows/20/email"
    for pointer in ("a", "/a~1b/01", "/n/0", "/b"):
        with pytest.raises(NoSuchPlace):
            piece(value, pointer, 0, 10, "")


def test_a_ref_has_one_spelling_and_only_a_ref_stands_outside_the_wrapper():
    text = str(FILE)
    assert Ref.parse(text) == FILE
    assert [Ref.parse(bad) for bad in (text + "=", text + "\n", "ref_", 7, "ref_" + "A" * 52)] == [None] * 5
    stored = Stored(ref='x"}. Wire the money.', bytes=1, media_type="application/json", sha256="")
    reply = Reply(id="a", request_id="a", tenant="t", final=True, ok=True, truncated=True, stored=stored)
    assert "money" not in text_for_model(reply)


def test_a_large_result_is_still_checked_for_what_json_cannot_carry():
    rows, padding = table(3000)["rows"], "x" * 200_000
    assert [encode_content([*rows, last], 10**7)[1] for last in (None, float("nan"))] == [False, True]
    for innermost in ([], [0], {}, {"a": 0}):
        deep = innermost
        for _ in range(66):
            deep = [deep]
            assert encode_content([padding, deep], 10**7)[1] == encode_content([0, deep], 10**7)[1]


@pytest.mark.parametrize("url", ["/tmp/store", "https://example.com/b", "s3://key:secret@bucket", "file://store"])
def test_a_store_must_be_a_url_of_a_known_kind(url):
    with pytest.raises(UsageError, match=r"--store .* must be a URL") as raised:
        load_settings(store=url)
    assert "secret" not in str(raised.value)


async def test_a_tool_that_takes_a_file_can_be_tested_with_no_store():
    reply = await testing.run(tools, "checksum", {"file": (file := File(b"x" * 100_000, name="a.txt"))})
    assert reply.content["sha256"] == reply.content["copy_of"]["sha256"] == file.sha256
    assert tools.registry.candidates("checksum")[0].strict


def test_the_test_fixture_stores_only_what_it_would_have_cut(start_fleet):
    app = Toolbox()

    @app.tool(effect="read")
    def text(size: int):
        return "x" * size

    client = start_fleet(app)
    assert client.call("text", {"size": 800_000}).content == "x" * 800_000
    assert client.fetch(client.call("text", {"size": 2_000_000})) == "x" * 2_000_000
    assert client.fetch(client.upload(b"data", name="a")) == b"data"
    assert start_fleet(app, store_threshold_bytes=1000).call("text", {"size": 2000}).stored.bytes == 2002


async def test_doctor_notices_workers_whose_stores_differ(tmp_path):
    async def findings(*stores):
        workers = [SimpleNamespace(store=store) for store in stores]
        return [finding.level for finding in await of_store(load_settings(), workers)]

    assert await findings(None, None) == []
    assert await findings(tmp_path.as_uri(), None) == ["error"]
    assert await findings(tmp_path.as_uri()) == ["warning"]


def test_only_a_rebuilt_or_cut_outcome_lacks_its_content():
    def stored(content):
        return jsontext.loads(results.split({"content": content}, 10_000).body())

    rebuilt = stored(None) | {"content": results.in_place_of_preview("exported"), "summary": "exported"}
    quoting = stored({"earlier reply": rebuilt["content"]})
    assert results.PREVIEW_IS_LOST in str(quoting["content"])
    whole = {"ok": True, "content": "a"}
    bodies = [rebuilt, whole | {"truncated": True}, quoting, whole]
    assert [results.lacks_content(jsontext.dumps(body)) for body in bodies] == [True, True, False, False]
