"""Schemas and answers from the Berkeley Function Calling Leaderboard (Gorilla team, Apache-2.0)."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from toolfleet.tools import Toolbox
from toolfleet.tools.arguments.reading import read_arguments

CORPUS = os.environ.get("TOOLFLEET_CORPUS")
pytestmark = pytest.mark.skipif(not CORPUS, reason="TOOLFLEET_CORPUS is not set")
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def rows(name):
    return [json.loads(line) for line in Path(CORPUS, name).read_text(encoding="utf-8").splitlines()]


def standard(schema):
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema["type"] = TYPES.get(kind, kind)
    if "properties" in schema:
        schema["properties"] = {name: standard(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = standard(schema["items"])
    return schema


def choose(answer, n):
    """The answer with each argument's nth alternative, or its last. An empty one leaves the argument out."""
    if isinstance(answer, list):
        return [choose(item, n) for item in answer]
    if not isinstance(answer, dict):
        return answer
    lists = {name: given if isinstance(given, list) else [given] for name, given in answer.items()}
    picked = {name: given[min(n, len(given) - 1)] for name, given in lists.items() if given}
    return {name: choose(value, n) for name, value in picked.items() if value != ""}


def without_nulls(value):
    return {k: without_nulls(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def test_every_schema_registers_and_every_verdict_equals_jsonschemas():
    answers = {row["id"]: row["ground_truth"][0] for row in rows("bfcl-live-simple-answers.jsonl")}
    tools, verdicts, repaired = Toolbox(providers=()), [], 0
    for row in rows("bfcl-live-simple.jsonl"):
        (function,) = row["function"]
        name, schema = function["name"].replace(".", "_"), standard(function["parameters"])
        tools.add(name, lambda ctx, arguments: None, schema, description=function["description"], effect="read")
        reference = jsonschema.Draft202012Validator(schema)
        answer = answers.pop(row["id"])[function["name"]]
        for n in range(max([1, *map(len, answer.values())])):
            sent = choose(answer, n)
            checked = tools.registry.candidates(name)[0].validate(read_arguments(json.dumps(sent), 64).value)
            # As sent, an answer is valid exactly when it needs no repair and has no issue.
            assert (not checked.issues and not checked.repairs) == reference.is_valid(sent), row["id"]
            assert (not checked.issues) == reference.is_valid(checked.value), row["id"]
            assert without_nulls(checked.value) == without_nulls(sent), row["id"]
            verdicts.append(reference.is_valid(sent))
            repaired += bool(checked.repairs and not checked.issues)
    print(f"{len(verdicts)} answers, {verdicts.count(False)} invalid as sent, {repaired} of those valid once repaired")
    assert not answers
    assert len(verdicts) >= 258
    assert set(verdicts) == {True, False}
