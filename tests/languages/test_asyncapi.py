"""contracts/asyncapi.yaml is valid by the official parser, and tells the truth."""

import json
import shutil
from typing import get_args

import pytest
from confluent_kafka.admin import ConfigResource

from tests.languages.toolchains import CONTRACTS, HERE, SET_UP_SECONDS, install_packages, run
from toolfleet.broker.creation import DEFAULT_PARTITIONS
from toolfleet.broker.topics import Topics
from toolfleet_contracts import deadletter

pytestmark = [pytest.mark.external, pytest.mark.timeout(SET_UP_SECONDS)]

DOCUMENT = CONTRACTS / "asyncapi.yaml"
BREAKAGES = [
    ("asyncapi.yaml", "action: send", "action: shout", "action"),
    ("asyncapi.yaml", "schemas/reply.json", "schemas/absent.json", "absent.json"),
    ("asyncapi.yaml", "partitions: 12", "partitions: many", "partitions"),
    ("schemas/cancel.json", '"type": "string"', '"type": "text"', "type"),
]


def parse(*paths):
    install_packages(HERE / "asyncapi")
    return json.loads(run(["node", "parse.js", *paths], HERE / "asyncapi"))


@pytest.fixture(scope="module")
def result():
    return parse(DOCUMENT)[0]


def test_the_document_is_valid_and_has_our_schemas_and_headers(result):
    assert result["problems"] == []
    messages = result["document"]["components"]["messages"]
    found = [message["payload"] for message in messages.values()]
    found += result["document"]["components"]["schemas"].values()
    by_title = {schema.get("title"): schema for schema in found}
    for path in (CONTRACTS / "schemas").glob("*.json"):
        schema = json.loads(path.read_text())
        assert by_title[schema["title"]]["properties"].keys() == schema["properties"].keys()
    headers = messages["deadLetter"]["headers"]["properties"]
    assert set(headers) == {value for name, value in vars(deadletter).items() if name.isupper()}
    assert headers[deadletter.REASON]["enum"] == list(get_args(deadletter.Reason))


def test_the_parser_refuses_a_broken_document(tmp_path):
    for number, (name, right, wrong, _) in enumerate(BREAKAGES):
        shutil.copytree(CONTRACTS / "schemas", tmp_path / str(number) / "schemas")
        shutil.copy(DOCUMENT, tmp_path / str(number))
        (tmp_path / str(number) / name).write_text((CONTRACTS / name).read_text().replace(right, wrong, 1))
    results = parse(*sorted(tmp_path.glob("*/asyncapi.yaml")))
    for (*_, cause), result in zip(BREAKAGES, results, strict=True):
        assert result["document"] is None
        assert any(cause in problem for problem in result["problems"]), result["problems"]


def test_the_bindings_describe_the_topics_that_are_created(result, make_fleet):
    fleet = make_fleet(partitions=DEFAULT_PARTITIONS)
    fleet.check_at_end = False  # Nothing is sent.
    channels = result["document"]["channels"].values()
    bindings = {channel["address"].format(namespace=fleet.namespace): channel["bindings"] for channel in channels}
    topics = Topics(fleet.namespace)
    assert set(bindings) == set(topics.all) - {topics.overflow}
    for name, binding in bindings.items():
        assert len(fleet.admin.list_topics(name, timeout=30).topics[name].partitions) == binding["kafka"]["partitions"]
        [described] = fleet.admin.describe_configs([ConfigResource("topic", name)]).values()
        for key, value in binding["kafka"]["topicConfiguration"].items():
            assert described.result()[key].value == (",".join(value) if isinstance(value, list) else str(value))
