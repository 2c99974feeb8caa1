"""The API's OpenAPI document. Its schemas come from the models that the routes use."""

from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from toolfleet.client import Update
from toolfleet.gateway import inputs
from toolfleet.gateway.answers import EVENT_STREAM, Status
from toolfleet.web.problems import CODES
from toolfleet_contracts import Reply, Request, ToolDescriptor

_SCHEMAS = "#/components/schemas/"
_PROBLEMS = {
    400: "A field or a parameter is wrong. Nothing was sent.",
    401: "No valid token.",
    403: "The token is not a caller's, or does not allow this tenant or writes.",
    408: "The body did not arrive in time. Nothing was sent.",
    413: "The body is too large. Nothing was sent.",
    421: "The gateway does not answer to this host name.",
    503: "Kafka, the fleet, the store or the tokens file is out of reach, or the gateway is full. Repeat it unchanged.",
}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_ALWAYS = (400, 401, 403, 421, 503)
_EVENTS = (
    "An `update` event for each report of the handler, with an Update as its data. Then one `reply` event with a "
    "Reply, or if the wait ends first, one `status` event with a Status."
)


@cache
def document() -> dict[str, Any]:
    stream = {EVENT_STREAM: {"schema": {"type": "string", "description": _EVENTS}}}
    location = {"Location": {"description": "Where to fetch the call.", "required": True, "schema": {"type": "string"}}}
    unfinished = _answer("Kafka has it, and the call has not finished.", "Status") | {"headers": location}
    send = _operation(
        "sendCall",
        "Send a call, and wait for its reply. Disconnecting does not cancel it.",
        inputs.SendQuery,
        {200: {"description": "The final reply, ok or not.", "content": _json("Reply") | stream}, 202: unfinished},
        body="Request",
    )
    status = _operation(
        "getCall",
        "Tell where a call stands.",
        inputs.CallQuery,
        {200: _answer("Its status.", "Status")},
    )
    cancel = _operation(
        "cancelCall",
        "Cancel a call. Its reply tells how it ended: it may have been too late.",
        inputs.CallQuery,
        {200: _answer("The call has finished.", "Status"), 202: unfinished},
    )
    tools = _operation(
        "listTools", "List the tools that the caller may use.", inputs.ToolsQuery, {200: _answer("The tools.", "Tools")}
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "toolfleet gateway", "version": version("toolfleet")},
        "security": [{"token": []}],
        "paths": {
            "/v1/calls": {"post": send},
            "/v1/call": {"get": status, "delete": cancel},
            "/v1/tools": {"get": tools},
            "/v1/files": {"post": _uploading()},
            "/v1/file": {"get": _downloading()},
            "/v1/completions/{token}": {"post": _completing()},
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": _schemas()},
    }


def _uploading() -> dict[str, Any]:
    answers = {201: _answer("The value to pass for a parameter that is a file.", "File")}
    answers |= {status: _answer(_PROBLEMS[status], "Problem") for status in (408, 413)}
    summary = "Store a file, for calls with the same tenant and user."
    return _operation("uploadFile", summary, inputs.UploadQuery, answers) | {"requestBody": {"content": _BYTES}}


def _downloading() -> dict[str, Any]:
    answers = {
        200: {
            "description": "Its bytes. If its hash turns out wrong, they end before their length.",
            "content": _BYTES,
        },
        404: _answer("The ref has expired, or is altered or somebody else's.", "Problem"),
        409: _answer("The stored object is damaged.", "Problem"),
    }
    return _operation("downloadFile", "Give a file, or a stored result's JSON.", inputs.DownloadQuery, answers)


def _completing() -> dict[str, Any]:
    problems = _PROBLEMS | {404: "The token is unknown.", 409: "The token has been used, or its call has ended."}
    responses = {str(status): _answer(problems[status], "Problem") for status in (400, 404, 408, 409, 413, 421, 503)}
    return {
        "operationId": "completeCall",
        "summary": "End a call that waits for a completion. The handler's completion token is the credential.",
        "security": [],
        "parameters": [{"name": "token", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}],
        "requestBody": {"required": True, "content": _json("Completion")},
        "responses": {"200": _answer("The fleet has taken it.", "Completed")} | responses,
    }


def _operation(
    name: str, summary: str, query: type[inputs.Query], answers: dict[int, Any], body: str | None = None
) -> dict[str, Any]:
    problems = (*_ALWAYS, 408, 413) if body else _ALWAYS
    answers = answers | {status: _answer(_PROBLEMS[status], "Problem") for status in problems}
    responses = {str(status): answers[status] for status in sorted(answers)}
    operation = {"operationId": name, "summary": summary, "parameters": _parameters(query), "responses": responses}
    return operation | ({"requestBody": {"required": True, "content": _json(body)}} if body else {})


def _parameters(query: type[inputs.Query]) -> list[dict[str, Any]]:
    whole, parameters = query.model_json_schema(), []
    for name, schema in whole["properties"].items():
        about = {"description": schema.pop("description")} if "description" in schema else {}
        schema = schema.get("anyOf", [schema])[0]  # a query has no null
        required = name in whole.get("required", ())
        parameters.append({"name": name, "in": "query", "required": required, "schema": schema} | about)
    return parameters


def _schemas() -> dict[str, Any]:
    models = Request, Reply, Status, Update, ToolDescriptor, inputs.Succeeded, inputs.Failed
    _, whole = models_json_schema([(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}")
    schemas: dict[str, Any] = whole["$defs"]
    request = schemas["Request"]
    request["required"].remove("tenant")
    fields = request["properties"] = {
        name: field for name, field in request["properties"].items() if name not in inputs.SET_BY_THE_GATEWAY
    }
    fields["tenant"] |= {"type": ["string", "null"], "description": "May be left out if the token has only one."}
    fields["request_id"]["description"] = "Give a new one to try a failed call again. When absent, the body decides it."
    definition = {"type": "object", "description": "With `provider`: a definition in that API's format."}
    tools = {"type": "array", "items": {"anyOf": [{"$ref": f"{_SCHEMAS}ToolDescriptor"}, definition]}}
    schemas["Tools"] = _object(tools=tools)
    schemas["Completion"] = {"oneOf": [{"$ref": _SCHEMAS + name} for name in ("Succeeded", "Failed")]}
    text = {"type": "string"}
    schemas["File"] = _object(ref=text, name=text, media_type=text, bytes={"type": "integer"}, sha256=text)
    schemas["Completed"] = _object(ok={"const": True})
    schemas["Problem"] = _object(error={"type": "string", "enum": list(CODES.values())}, detail={"type": "string"})
    return schemas


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _answer(description: str, schema: str) -> dict[str, Any]:
    return {"description": description, "content": _json(schema)}


def _json(schema: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + schema}}}
