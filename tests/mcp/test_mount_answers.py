"""Listings and results as servers really send them."""

import gzip
import json
from types import SimpleNamespace

import httpx2
import pytest
from structlog.testing import capture_logs

from tests.mcp.mount_support import call, plain_server, tool
from tests.providers.samples import reply
from toolfleet.integrations.mcp.mount_answers import mended_page, mended_result
from toolfleet.integrations.mcp.mount_schemas import standard
from toolfleet.integrations.mcp.mount_text import mend_response
from toolfleet.integrations.mcp.mounting import mount
from toolfleet.integrations.mcp.wording import result_of
from toolfleet.tools.arguments.validation import Validator

DATA = "QUJD" * 10
IMAGE = {"type": "image", "data": DATA, "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a"}


def text(words):
    return {"type": "text", "text": words}


def both(structured, more):
    return {"structuredContent": structured, "content": more}


async def test_results(tmp_path):
    picture = {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "image/png", "blob": DATA}}
    attached = "(attached as image 1)"
    cases = [
        (both({"n": 1}, [text("2 rows were left out")]), both({"n": 1}, "2 rows were left out"), 0),
        (both({"n": 1}, [text('{"n": 1}'), LINK]), both({"n": 1}, [LINK]), 0),
        (both({"n": 1}, [text('{"n": true}')]), both({"n": 1}, '{"n": true}'), 0),
        (both({"a": 1, "b": 2}, [text('{\n "b": 2.0, "a": 1}')]), {"a": 1, "b": 2}, 0),
        (both({"result": "hi"}, [text("hi")]), {"result": "hi"}, 0),
        (both({"result": [1, {"a": 2}]}, [text("1"), text('{"a": 2}')]), {"result": [1, {"a": 2}]}, 0),
        (both({"content": [IMAGE]}, [IMAGE]), {"content": [IMAGE | {"data": attached}]}, 1),
        (both({"url": f"data:,{DATA}"}, [IMAGE]), {"url": f"data:,{attached}"}, 1),
        ({"content": [picture]}, [picture | {"resource": picture["resource"] | {"blob": attached}}], 1),
        ({"content": [text("cut \ud83d"), text("\ude00 😀 \\ud83d")]}, "cut \ufffd\n\ufffd 😀 \\ud83d", 0),
        ({}, "", 0),
        ({"content": None, "structuredContent": {"a": 1}, "isError": None}, {"a": 1}, 0),
        ({"content": "done"}, "done", 0),
        ({"content": [{"type": "video"}], "structuredContent": [1]}, '{"type":"video"}\n[1]', 0),
    ]
    tools = mount(plain_server(tmp_path, tool("write")))
    async with tools.running():
        for result, content, images in cases:
            (tmp_path / "answer").write_text(json.dumps({"result": result}))
            said = await call(tools, "write", {"answer_in": str(tmp_path / "answer")})
            assert (said["ok"], said.get("content"), len(said.get("images", ()))) == (True, content, images), result
        failed = await call(tools, "write", {"answer": {"result": {"isError": True, "structuredContent": {"code": 7}}}})
        assert failed["error"] == "outcome_unknown" and '{"code":7}' in failed["detail"]


def test_a_result_that_is_not_final_is_not_made_one():
    for result in ({"task": {"taskId": "1"}}, {"resultType": "input_required"}, {"resultType": "task"}):
        assert mended_result(result, "2026-07-28") == result


@pytest.mark.parametrize("size", [1, 5, 1000])
async def test_half_a_surrogate_pair_over_http(size):
    body = gzip.compress(rb'data: "\ud83d\ude00 \uD83D"' + b"\n\n" + rb'"\\ud83d \udc00"')

    async def chunks():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    server = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=chunks(), headers={"Content-Encoding": "gzip"})
    )
    async with httpx2.AsyncClient(transport=server, event_hooks={"response": [mend_response]}) as http:
        response = await http.get("http://127.0.0.1/")
    assert response.text == 'data: "\\ud83d\\ude00 \\ufffd"\n\n"\\\\ud83d \\ufffd"'


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"properties": {"required": {"type": "any", "required": True}}}, {"required": 1}, {}),
        ({"type": "object", "required": None, "properties": None, "description": None}, {}, 1),
        ({"const": None, "enum": None}, None, 1),
        ({"type": "object", "properties": []}, {}, 1),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a/b"),
        ({"pattern": r"^[+-\d]{2}[a-c]$"}, "-1b", ",1b"),
        ({"pattern": r"^{{\p{L}+}}[^]$"}, "{{é}}\n", "{é}x"),
        ({"patternProperties": {r"^[\d-x]$": {"type": "null"}}}, {"-": None}, {"-": 1}),
        ({"type": "string", "pattern": "(?<"}, "only the server can tell", 1),
    ],
)
def test_a_rewritten_schema_means_the_same(rule, good, bad):
    validator = Validator(standard({"type": "object", "properties": {"a": rule}, "required": ["a"]}))
    assert not validator.validate({"a": good}).issues and validator.validate({"a": bad}).issues


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_standard_tool_is_left_alone(version):
    old = {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 0, "exclusiveMinimum": True}
    schema = {"type": "object", "properties": {"a": {"default": {"required": None}, "pattern": "^[a-c]{2}$"}}}
    page = {"tools": [tool("a", inputSchema=schema, outputSchema=schema), tool("b", inputSchema=schema | old)]}
    assert mended_page(page, version) == (page, {})


async def test_tools_that_are_nearly_standard_are_served(tmp_path):
    listed = [
        tool("empty", inputSchema={}),
        tool("untyped", inputSchema={"properties": {"a": {"pattern": r"^[\w-.]+$"}}, "required": None}),
        tool("dangling", outputSchema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
        tool("lists", outputSchema={"type": "array"}, annotations={"readOnlyHint": "perhaps"}, icons=5),
        tool("may", execution={"taskSupport": "optional"}),
    ]
    tools = mount(plain_server(tmp_path, *listed, tool("must", execution={"taskSupport": "required"})))
    with capture_logs() as logs:
        async with tools.running():
            assert tools.names() == sorted(each["name"] for each in listed)
            assert all([(await call(tools, name))["ok"] for name in tools.names()])
    [skipped] = [line for line in logs if line["event"] == "mounted tool is skipped"]
    assert skipped["name"] == "must" and "only as an MCP task" in skipped["reason"]


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({"": {"result": {"tools": [tool("b")], "nextCursor": "2"}}, "2": {"result": {"tools": [tool("c")]}}}, "abc"),
        ({"": {"result": {"tools": [], "nextCursor": "2"}}, "2": {"result": {"tools": [tool("c")]}}}, "ac"),
        ({}, "a"),
        ({"": {"error": {"code": -32602, "message": "bad cursor"}}}, "a"),
    ],
    ids=["reads on", "past an empty page", "starts over", "refuses it"],
)
async def test_an_empty_cursor(tmp_path, pages, names):
    tools = mount(plain_server(tmp_path, tool("a"), nextCursor="", pages=pages))
    async with tools.running():
        assert tools.names() == list(names)


def test_served_again_over_mcp_the_structured_content_still_fits_its_schema():
    done = SimpleNamespace(
        id="1", request_id="1", key="k", rejected=False, reply=reply(content=both({"n": 1}, "More."))
    )
    result = result_of(done, done.reply, None, None)
    assert result.structured_content == {"n": 1} and "More." in result.content[0].text
