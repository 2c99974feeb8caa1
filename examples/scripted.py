"""Stands in for a language model: it picks tools by keyword, and answers by quoting what they returned."""

import json
import re
from collections.abc import Iterator
from typing import Any

import httpx2
from openai import AsyncOpenAI

from toolfleet.agent import OpenAIModel

Message = dict[str, Any]


def scripted_model() -> OpenAIModel:
    """Behind the real SDK, whose requests never leave this process."""
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(_respond))
    return OpenAIModel("scripted", client=AsyncOpenAI(base_url="http://127.0.0.1/", api_key="none", http_client=http))


def _respond(request: httpx2.Request) -> httpx2.Response:
    body = json.loads(request.content)
    message = _next_message(body["messages"], {tool["function"]["name"] for tool in body.get("tools", [])})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return httpx2.Response(200, json={"choices": [choice]})


def _next_message(messages: list[Message], offered: set[str]) -> Message:
    question = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    last_asked = max((place for place, message in enumerate(messages) if "tool_calls" in message), default=0)
    results = [message["content"] for message in messages[last_asked + 1 :]] if messages[-1]["role"] == "tool" else []
    calls = [
        {"id": f"call-{len(messages)}-{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in _calls(question, results)
        if name in offered
    ]
    if calls:
        return {"role": "assistant", "content": None, "tool_calls": calls}
    quoted = " ".join(re.sub(r"</?untrusted-\w+>", "", " ".join(results)).split())
    return {"role": "assistant", "content": quoted or "Ask me about an order, such as A-1001."}


def _calls(question: str, results: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    order, place = re.search(r"[A-Z]-\d+", question), re.search(r"sold .* in (\w+)", question)
    if results:
        if place and (stored := re.search(r'toolfleet_read with \{"ref": "(.+?)"', results[0])):
            yield "toolfleet_read", {"ref": stored[1], "search": place[1]}
    elif place:
        yield "sales_report", {}
    elif order and (euros := re.search(r"(\d+) euros", question)):
        yield "refund", {"order_id": order[0], "cents": 100 * int(euros[1]), "reason": "damaged"}
    elif order and "pick" in question:
        yield "book_pickup", {"order_id": order[0]}
    elif order:
        yield "get_order", {"order_id": order[0]}
        yield "track_parcel", {"order_id": order[0]}
