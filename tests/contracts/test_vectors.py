"""The schemas are current, and schemas, models and workers all agree with the vectors."""

import base64
import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import ValidationError

from scripts import schemas
from toolfleet.broker.writer import Writer
from toolfleet.settings import Settings
from toolfleet_contracts import jsontext
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.identity import derive_id


def vectors(name):
    return json.loads((schemas.FOLDER.parent / "vectors" / f"{name}.json").read_bytes())


def schema(name):
    return json.loads((schemas.FOLDER / f"{name}.json").read_bytes())


MESSAGES = [pytest.param(kind, v, id=f"{kind}: {v['name']}") for kind in schemas.MODELS for v in vectors(kind)]


def test_the_schemas_are_current():
    assert {path.name: path.read_text() for path in schemas.FOLDER.iterdir()} == schemas.render(), "run `make schemas`"


@pytest.mark.parametrize("kind", schemas.MODELS)
def test_a_schema_is_valid_and_has_vectors_of_both_sorts(kind):
    Draft202012Validator.check_schema(schema(kind))
    assert {vector["valid"] for vector in vectors(kind)} == {True, False}


@pytest.mark.parametrize(("kind", "vector"), MESSAGES)
def test_the_schema_agrees(kind, vector):
    assert Draft202012Validator(schema(kind)).is_valid(vector["message"]) == vector["valid"]


@pytest.mark.parametrize(("kind", "vector"), MESSAGES)
def test_the_model_agrees_and_names_the_field(kind, vector):
    text, paths = json.dumps(vector["message"]).encode(), []
    try:
        decode_request(text) if kind == "request" else schemas.MODELS[kind].model_validate_json(text)
    except InvalidRequest as error:
        paths = [issue.path for issue in error.issues]
    except ValidationError as error:
        paths = [jsontext.pointer(problem["loc"][:1]) for problem in error.errors()]
    assert paths == ([] if vector["valid"] else [vector["path"]])


@pytest.mark.parametrize("vector", vectors("request-bytes"), ids=lambda vector: vector["name"])
def test_request_bytes(vector):
    value = base64.b64decode(vector["base64"])
    if vector["valid"]:
        assert decode_request(value).id == "s42/3/0"
    else:
        with pytest.raises(InvalidRequest, match=vector["detail"]) as caught:
            decode_request(value)
        assert (caught.value.readable is not None) == vector["answered"]


@pytest.mark.parametrize("vector", vectors("partition"))
def test_a_tenant_lands_where_the_java_client_puts_it(vector):
    writer = Writer(Settings())
    writer._sizes["calls"] = vector["partitions"]
    assert writer.partition_for("calls", vector["tenant"].encode()) == vector["partition"]


@pytest.mark.parametrize("vector", vectors("derived-id"))
def test_derived_ids(vector):
    assert derive_id(vector["session_id"], vector["turn"], vector["position"], vector["call_id"]) == vector["id"]
