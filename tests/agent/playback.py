"""A loopback server that plays back scripted turns in either API's format, and refuses what that API would."""

import json
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import ConfigDict, TypeAdapter

from toolfleet.agent import AnthropicModel, OpenAIModel

both = pytest.mark.parametrize("playback", ["openai", "anthropic"], indirect=True)
KEY = "not-a-key"


@dataclass
class Turn:
    text: str = ""
    calls: tuple = ()
    """(tool, arguments). Text as arguments is for OpenAI's format only."""
    stop: str | None = None
    """length, refusal, or a reason in the API's own words"""
    status: int = 200
    body: bytes | None = None
    extra: dict | None = None
    """More fields of the message, in OpenAI's format."""


def calling(*calls, text="", **options):
    return Turn(text, calls, **options)


class Playback:
    """A turn is text, a Turn, or a function that returns one when its request comes."""

    def __init__(self, provider):
        self.provider = provider
        self.requests, self.faults, self._turns = [], [], deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.playback = self
        self.url = f"http://127.0.0.1:{self._server.server_port}" + ("/v1" if provider == "openai" else "")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def play(self, *turns):
        self._turns.extend(turns)

    def model(self, **options):
        kind = OpenAIModel if self.provider == "openai" else AnthropicModel
        return kind("scripted", base_url=self.url, api_key=KEY, **options)

    def texts(self, request=-1):
        """All that the model read in one request, a string for each message, the system prompt first."""
        body = self.requests[request]
        return [*filter(None, [body.get("system")]), *(_text(message.get("content")) for message in body["messages"])]

    def offered(self, request=-1):
        return [tool.get("function", tool)["name"] for tool in self.requests[request].get("tools", [])]

    def answer(self, path, body):
        self.requests.append(body)
        try:
            assert path == {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}[self.provider]
            check_request(self.provider, body)
            turn = self._turns.popleft()
            turn = turn() if callable(turn) else turn
            turn = Turn(turn) if isinstance(turn, str) else turn
            if turn.body is not None or turn.status != 200:
                return turn.status, turn.body or b'{"error": {"type": "scripted", "message": "as\\nscripted"}}'
            build = _completion if self.provider == "openai" else _message
            return 200, json.dumps(build(turn, len(self.requests))).encode()
        except Exception as error:
            self.faults.append(repr(error)[:3000])
            return 400, b"{}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = self.server.playback.answer(self.path, request)
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if body.startswith(b"<") else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-should-retry", "false")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _text(content):
    if isinstance(content, list):
        return "\n".join(filter(None, (_text(block.get("text") or block.get("content")) for block in content)))
    return content or ""


def _completion(turn, _):
    message = {"role": "assistant", "content": turn.text or None, "refusal": None, "annotations": []}
    if turn.stop == "refusal":
        message |= {"content": None, "refusal": turn.text}
    if turn.calls:
        functions = [{"name": tool, "arguments": a if isinstance(a, str) else json.dumps(a)} for tool, a in turn.calls]
        # The ids start again in each turn, as some servers' do.
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": f} for n, f in enumerate(functions)
        ]
    reason = turn.stop if turn.stop not in (None, "refusal") else "tool_calls" if turn.calls else "stop"
    choice = {"index": 0, "finish_reason": reason, "message": message | (turn.extra or {})}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice]}


def _message(turn, number):
    blocks = [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": turn.text}]
    for n, (tool, arguments) in enumerate(turn.calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{number}_{n}", "name": tool, "input": arguments})
    reason = {"length": "max_tokens", None: "tool_use" if turn.calls else "end_turn"}.get(turn.stop, turn.stop)
    frame = {"id": "m", "type": "message", "role": "assistant", "model": "scripted"}
    return frame | {"content": blocks, "stop_reason": reason, "usage": {"input_tokens": 1, "output_tokens": 1}}


@cache
def _adapter(provider):
    if provider == "openai":
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Params
    else:
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Params
    return TypeAdapter(list[Params], config=ConfigDict(arbitrary_types_allowed=True))


def _whole(value):
    """Pydantic checks an Iterable only as it is read, and drops the keys that a type lacks."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True)
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    return [_whole(item) for item in value] if isinstance(value, list | Iterator) else value


def check_request(provider, body):
    """Against the SDK's own types, and then the rules that types cannot say."""
    assert _whole(_adapter(provider).validate_python([body])) == [body], "it has keys that the SDK's types lack"
    assert body.get("tools") or not body.keys() & {"tools", "tool_choice"}
    owed = []
    for message in body["messages"]:
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        assert message.get("tool_calls") or (blocks or content.strip()), "a blank message"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "a blank block"
        assert message["role"] != "system" or (provider == "openai" and message is body["messages"][0])
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        results += [message["tool_call_id"]] if message["role"] == "tool" else []
        assert results == owed[: len(results)] and (results or not owed), "calls and results do not pair up"
        owed = owed[len(results) :] + [call["id"] for call in message.get("tool_calls", [])]
        owed += [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert not owed and body["messages"][-1]["role"] != "assistant"
