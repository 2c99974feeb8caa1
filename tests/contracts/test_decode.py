import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolfleet_contracts import jsontext
from toolfleet_contracts.decode import InvalidRequest, decode_request

BASE = {"id": "a", "tenant": "acme", "tool": "pay"}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def encoded(**fields):
    return json.dumps(BASE | fields).encode()


def refusal(value, **limits):
    with pytest.raises(InvalidRequest) as caught:
        decode_request(value, **limits)
    return caught.value


def test_null_is_the_same_as_absent():
    request = decode_request(encoded(v=None, arguments=None, allow_writes=None))
    assert request == decode_request(encoded())
    assert (request.v, request.arguments, request.allow_writes) == (1, "", False)


def test_every_problem_is_named_at_once_and_no_value_is_quoted():
    error = refusal(b'{"v": 2, "id": "", "tenant": "acme", "allow_writes": "secret"}')
    assert str(error) == (
        "/v: is not a known version: only 1 is; /id: must not be empty; /tool: is required; "
        "/allow_writes: must be true or false"
    )
    assert error.readable is None


def test_a_tombstone_is_empty():
    assert str(refusal(None)) == "/: the request is empty"


def test_the_size_limit_is_exact_and_the_sender_is_told():
    value = encoded(request_id="r2").ljust(900_000)
    assert decode_request(value).id == "a"
    error = refusal(value + b" ")
    assert "900001 bytes, and the limit is 900000" in str(error)
    assert (error.readable.tenant, error.readable.id, error.readable.request_id) == ("acme", "a", "r2")


def test_what_is_salvaged_addresses_a_reply_and_cannot_run():
    found = refusal(encoded(tool=7, call_id="c", reply_partition=-1, allow_writes=True, arguments={"a": 1})).readable
    assert (found.tool, found.call_id, found.reply_partition) == ("", "c", None)
    assert (found.allow_writes, found.arguments) == (False, "")


def test_an_id_that_is_not_utf_8_is_not_answered():
    assert refusal(b'{"id": "\xff", "tenant": "acme", "tool": "pay"}').readable is None


def test_a_day_that_does_not_exist_is_refused():
    assert [issue.path for issue in refusal(encoded(deadline="2030-02-30T12:00:00Z")).issues] == ["/deadline"]


def test_depth_far_past_the_limit_is_named():
    assert "nested more than 64 levels" in str(refusal(b"[" * 100_000))


@given(st.sampled_from([*BASE, "v", "arguments", "context", "deadline", "reply_partition", "call_id"]), values)
def test_any_value_in_a_field_is_read_or_blamed_on_that_field(name, value):
    try:
        decode_request(encoded(**{name: value}))
    except InvalidRequest as error:
        assert [issue.path for issue in error.issues] == [f"/{name}"]


@given(values, st.booleans())
def test_json_text_changes_no_value(value, ascii_only):
    assert repr(jsontext.loads(json.dumps(value, ensure_ascii=ascii_only))) == repr(value)
    assert repr(jsontext.loads(jsontext.dumps(value))) == repr(value)


def test_long_integers_stay_exact():
    assert jsontext.dumps(jsontext.loads(b"[123456789012345678901234567891]")) == b"[123456789012345678901234567891]"


@pytest.mark.parametrize("text", ["NaN", "[-Infinity]", '{"a": -1e999}', "", "{'secret': 1}", '"\ud800"', b'"\xff"'])
def test_json_text_refuses_what_it_cannot_read_exactly(text):
    with pytest.raises(jsontext.JsonError) as caught:
        jsontext.loads(text)
    assert "secret" not in str(caught.value)


def test_depth_counts_objects_and_lists():
    assert jsontext.loads('{"a": [1]}', 2) == {"a": [1]}
    with pytest.raises(jsontext.TooDeep):
        jsontext.loads('{"a": [{}]}', 2)


def test_pointers_escape_their_steps():
    assert jsontext.pointer([]) == "/"
    assert jsontext.pointer(["a/b", 0, "~1"]) == "/a~1b/0/~01"
