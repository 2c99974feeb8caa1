"""Keys and fingerprints are stored. If a pinned value changes, an upgrade forgets calls or sees false conflicts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolfleet_contracts.identity import call_key, derive_id, fingerprint

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(), values, max_size=4)


def test_pinned_call_keys():
    assert call_key("acme", "s42/3/0") == "670bc8b9ef9986346bd8d83ae0877215"
    assert call_key("注文😀", "{a}") == "a66b3b70f309fff7847b23e4f1a6c616"


def test_pinned_fingerprints():
    assert fingerprint("pay", {}, None, None) == "eabb3e9d67df4bc17bf4f34a48aa01ff"
    assert fingerprint("pay", "{to:", None, {}) == "681d4b552da353e76d70e688db88aa98"
    arguments = {"é": [1.0, 0.1, 1e-7, True, None], "a": 12345678901234567891}
    assert fingerprint("pay", arguments, "u7", {"plan": "pro"}) == "d30f21af5679777798cd86cc75e932d5"


@given(st.text(min_size=3))
def test_no_split_of_a_text_into_tenant_and_id_collides(text):
    assert len({call_key(text[:cut], text[cut:]) for cut in range(1, len(text))}) == len(text) - 1


def respelled(value):
    """The same value, with its keys reversed and whole numbers in their other form."""
    if isinstance(value, dict):
        return {key: respelled(item) for key, item in reversed(value.items())}
    if isinstance(value, list):
        return [respelled(item) for item in value]
    if type(value) is int and abs(value) < 2**53:
        return float(value)
    return int(value) if type(value) is float and value.is_integer() else value


@given(objects, objects)
def test_key_order_and_the_spelling_of_numbers_do_not_count(arguments, context):
    before = json.dumps(arguments)
    assert fingerprint("t", arguments, "u", context) == fingerprint("t", respelled(arguments), "u", respelled(context))
    assert json.dumps(arguments) == before


@given(objects, values, values)
def test_different_values_differ(arguments, one, other):
    if one != other:
        assert fingerprint("t", arguments | {"x": one}, None, None) != fingerprint(
            "t", arguments | {"x": other}, None, None
        )
        assert fingerprint("t", {}, None, {"x": one}) != fingerprint("t", {}, None, {"x": other})


@pytest.mark.parametrize(
    ("one", "other"), [(True, 1), (False, 0), ("1", 1), (None, "null"), ([], {}), ([1, 2], [2, 1]), (2**64, 2**64 + 1)]
)
def test_near_misses_differ(one, other):
    assert fingerprint("t", {"x": one}, None, None) != fingerprint("t", {"x": other}, None, None)


def test_each_part_counts():
    calls = [("t", {}, None, None), ("u", {}, None, None), ("t", {}, "", None), ("t", {}, "u", None)]
    calls += [("t", {"a": 1}, None, None), ("t", {}, None, {"a": 1}), ("t", {"a": None}, None, None)]
    assert len({fingerprint(*call) for call in calls}) == len(calls)


@given(st.text(), st.integers(0, 300))
def test_derived_ids_fit_and_stay_apart(session, padding):
    ids = {
        derive_id(session + "s" * padding, *rest) for rest in [(1, 0, None), (1, 1, None), (2, 0, None), (1, 0, "c")]
    }
    assert len(ids) == 4
    assert max(map(len, ids)) <= 256
