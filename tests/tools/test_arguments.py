import json

import pytest

from toolfleet.tools.arguments.extract import extract_json
from toolfleet.tools.arguments.reading import read_arguments


@pytest.mark.parametrize(
    ("text", "value", "repaired"),
    [
        ("", {}, False),
        (" \n", {}, False),
        ("null", {}, True),
        ('""', {}, True),
        ('\ufeff{\r\n "a": "b:c"}', {"a": "b:c"}, False),
        ('{"a": 12345678901234567891}', {"a": 12345678901234567891}, False),
        ('{"a": 1, "a": 1}', {"a": 1}, False),
        ('```json\r\n{"a": 1}\r\n```', {"a": 1}, True),
        ('```{"a": 1}```', {"a": 1}, True),
        ('Filling in {name}:\n```\n{"a": "```x```"}\n```\nDone.', {"a": "```x```"}, True),
        ('Sure [1], here: {"a": {"b": "}"}}, as you asked.', {"a": {"b": "}"}}, True),
        ('{"a": 1}<|call|>', {"a": 1}, True),
        (json.dumps('{"a": 1}'), {"a": 1}, True),
        ('{\n"a": "one\r\n\ttwo \\\\\n"}', {"a": "one\r\n\ttwo \\\n"}, True),
        ('```json\n{"a": "one\ntwo"}\n```', {"a": "one\ntwo"}, True),
        ('{"a": "```\n{}\n```"}', {"a": "```\n{}\n```"}, True),
        (json.dumps('{"a": "one\ntwo"}'), {"a": "one\ntwo"}, True),
        ('{}{"q":"x"}', {"q": "x"}, True),
        ('{"q":"}{"}\n{ }', {"q": "}{"}, True),
        ('{"a": 1, "b": 2}{"b":2,"a":1} {"a":1,"b":2}', {"a": 1, "b": 2}, True),
        ('```json\n{"a": 1}\n```\n```json\n{"a": 1}\n```', {"a": 1}, True),
        ('{}{"q":"x\ny"} Calling it now.', {"q": "x\ny"}, True),
        ("{}{}", {}, True),
        ("{}\x0b", {}, True),
        ('{"a": 1}\xa0', {"a": 1}, True),
        ("{} Calling it now.", {}, True),
        ("Calling it now: {}", {}, True),
    ],
)
def test_reads_what_has_one_meaning(text, value, repaired):
    read = read_arguments(text, 64)
    assert (read.value, read.issues, bool(read.repairs)) == (value, [], repaired)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": {"b": 1}', "not valid JSON"),
        ('{"a": 1}{"a": 2}', "not valid JSON"),
        ('{"a": 1}{"a": true}', "not valid JSON"),
        ('{"a": 1}{"a": 1, "b": 2}', "not valid JSON"),
        ('{"a": 99999999999999.99}{"a": 99999999999999.98}', "not valid JSON"),
        ('{"a": 1}{"a": 1', "not valid JSON"),
        ('{}{"q": "x', "not valid JSON"),
        ("{}{", "not valid JSON"),
        ('{} "q": "x"}', "not valid JSON"),
        ('{} or {"a": 1}', "not valid JSON"),
        ('{"a": 1} and again {"a": 1}', "not valid JSON"),
        ("{}[1]", "not valid JSON"),
        ('{"a": "one\ntwo', "not valid JSON"),
        ('{"a": "one\\\ntwo"}', "not valid JSON"),
        ('{"a": 1} or {"a": ', "not valid JSON"),
        ('{"a": 1}, "b": 2', "not valid JSON"),
        ('"a": {"b": 1}', "not valid JSON"),
        ('[1, {"a": 1}', "not valid JSON"),
        ('{"body": "```json {} ```', "not valid JSON"),
        ('```json\n{"a": 1}\n```\n```json\n{"a": 2}\n```', "not valid JSON"),
        ("I cannot fill in {} for you", "not valid JSON"),
        ("{'a': 1}", "not valid JSON"),
        ('{"a": NaN}', "not valid JSON"),
        ('{"a": "\ud800"}', "not valid JSON"),
        ('{"a": 1e999}', "too large"),
        ('[{"a": 1}]', "must be a JSON object"),
        ('"hello"', "must be a JSON object"),
        ('{"a": 1, "a": true}', '"a" twice'),
        ('Here: {"x": {"a": 1, "\\u0061": 2}}', '"a" twice'),
        ('{"a":' * 65 + "1" + "}" * 65, "64 levels"),
    ],
)
def test_refuses_what_would_take_a_guess(text, cause):
    read = read_arguments(text, 64)
    assert read.value is None
    assert read.raw == text
    assert cause in read.issues[0].message


def test_extraction_serves_values_other_than_objects():
    assert extract_json('The list: [{"a": 1}].')[0] == [{"a": 1}]
    assert extract_json("```json\n[1, 2]\n```")[0] == [1, 2]
