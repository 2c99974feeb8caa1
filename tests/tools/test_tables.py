"""Results from numpy, pandas and databases."""

import array
import sqlite3
from collections import OrderedDict, UserString, deque, namedtuple
from contextlib import closing
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

from toolfleet.tools.results.encoding import encode_content
from toolfleet_contracts import jsontext

SALES = pd.DataFrame({"city": ["Oslo", "Rome", None], "n": [2**60 + 1, 2, 3], "share": [0.5, np.nan, 1.0]})
ROWS = [
    {"city": "Oslo", "n": 2**60 + 1, "share": 0.5},
    {"city": "Rome", "n": 2, "share": None},
    {"city": None, "n": 3, "share": 1.0},
]


def sent(value, max_bytes=100_000):
    text, truncated = encode_content(value, max_bytes)
    return jsontext.loads(text), truncated


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ([np.int64(1), np.float32(0.5), np.bool_(True), np.str_("a")], [1, 0.5, True, "a"]),
        ({np.int64(1): "a", np.int64(2): "b", (np.int8(1), 2): "c"}, {"1": "a", "2": "b", "[1,2]": "c"}),
        ([np.arange(4).reshape(2, 2), np.array(5), np.array([])], [[[0, 1], [2, 3]], 5, []]),
        (np.array(["2030-01-02"], dtype="datetime64[ns]"), ["2030-01-02T00:00:00.000000000"]),
        (np.array([(1, 0.5)], dtype=[("a", "i4"), ("b", "f8")]), [{"a": 1, "b": 0.5}]),
        (SALES, ROWS),
        (SALES[SALES.n < 5], ROWS[1:]),
        (SALES[:0], []),
        (SALES.groupby("city")[["n"]].sum(), [{"city": "Oslo", "n": 2**60 + 1}, {"city": "Rome", "n": 2}]),
        (SALES.city.value_counts(), {"Oslo": 1, "Rome": 1}),
        ([SALES.share, SALES.columns, pd.NA], [[0.5, None, 1.0], ["city", "n", "share"], None]),
        (pd.DataFrame({"at": pd.to_datetime(["2030-01-02", None])}), [{"at": "2030-01-02T00:00:00"}, {"at": None}]),
        ([{"a": 1}.keys(), {"a": 1}.values(), OrderedDict(a=1).items()], [["a"], [1], [["a", 1]]]),
        ([range(3), deque([1]), array.array("i", [1]), UserString("ab")], [[0, 1, 2], [1], [1], "ab"]),
        ([{"b", "c", "a"}, frozenset([None])], [["a", "b", "c"], [None]]),
        (namedtuple("Point", "x y")(1, 2), [1, 2]),
    ],
)
def test_plain_json(value, content):
    assert jsontext.dumps(sent(value)) == jsontext.dumps([content, False])


def test_rows_of_a_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert sent(database.execute("select 1 as id, 'id' as name").fetchall()) == ([{"id": 1, "name": "id"}], False)
        assert sent(database.execute("select 1 as id, 2 as id").fetchone()) == ({"id": 2}, True)
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        query = sqlalchemy.text("select 1 as id, 2 as count")
        rows = [connection.execute(query).all(), connection.execute(query).mappings().all()]
    assert sent(rows) == ([[{"id": 1, "count": 2}]] * 2, False)


@pytest.mark.parametrize(
    "value", [range(10**30), np.broadcast_to(0, (10**6, 10**6)), pd.DataFrame({"a": range(5000)}), MagicMock()]
)
def test_what_is_endless_or_unknown_is_truncated(value):
    content, truncated = sent(value, 1000)
    assert truncated and len(jsontext.dumps(content)) < 20_000
