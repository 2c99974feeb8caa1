"""Model turns as each API sends them, and a reading of the results that we send back."""

import base64
import json

PROVIDERS = ["openai", "openai-responses", "anthropic", "gemini", "bedrock"]


def response(provider, calls, *, cut_off=False):
    """A whole response with some words and then calls, each a (tool, arguments, id)."""
    stop = "max_tokens" if cut_off else "tool_use"
    if provider == "openai":
        calls = [
            {"id": i, "type": "function", "function": {"name": t, "arguments": json.dumps(a)}} for t, a, i in calls
        ]
        message = {"role": "assistant", "content": "Well.", "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": "length" if cut_off else "tool_calls"}
        return {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}
    if provider == "openai-responses":
        items = [{"type": "function_call", "call_id": i, "name": t, "arguments": json.dumps(a)} for t, a, i in calls]
        if cut_off:
            items[-1]["status"] = "incomplete"
        rest = {"object": "response", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return {"id": "r", "model": "m", "output": [{"type": "reasoning", "id": "t", "summary": []}, *items], **rest}
    if provider == "anthropic":
        search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
        uses = [{"type": "tool_use", "id": i, "name": t, "input": a} for t, a, i in calls]
        rest = {"id": "m", "type": "message", "model": "m", "usage": {"input_tokens": 1, "output_tokens": 1}}
        return {"role": "assistant", "content": [search, *uses], "stop_reason": stop, **rest}
    if provider == "gemini":
        parts = [{"functionCall": {"name": t, "args": a} | ({} if i is None else {"id": i})} for t, a, i in calls]
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": "Well."}, *parts]}}]}
    uses = [{"toolUse": {"toolUseId": i, "name": t, "input": a}} for t, a, i in calls]
    return {"output": {"message": {"role": "assistant", "content": [{"text": "Well."}, *uses]}}, "stopReason": stop}


def ending(provider, calls, reason):
    """A whole response that ends for this reason."""
    whole = response(provider, calls)
    if provider == "openai":
        whole["choices"][0]["finish_reason"] = reason
    elif provider == "gemini":
        whole["candidates"][0]["finishReason"] = reason
    else:
        whole[{"openai-responses": "status", "anthropic": "stop_reason", "bedrock": "stopReason"}[provider]] = reason
    return whole


def message_of(provider, whole):
    """The part of a response that goes into the conversation."""
    return {
        "openai": lambda: whole["choices"][0]["message"],
        "openai-responses": lambda: whole["output"],
        "anthropic": lambda: {"role": "assistant", "content": whole["content"]},
        "gemini": lambda: whole["candidates"][0]["content"],
        "bedrock": lambda: whole["output"]["message"],
    }[provider]()


def results(provider, messages):
    """(id, text, error flag or None where the API has none, images) for each result, asserting how they are grouped."""
    if provider == "openai":
        return [(m["tool_call_id"], m["content"], None, []) for m in messages if m["role"] == "tool"]
    if provider == "openai-responses":
        return [_mixed(m["call_id"], m["output"], None, lambda i: i["image_url"].partition(",")[2]) for m in messages]
    (message,) = messages
    assert message["role"] == "user"
    if provider == "anthropic":
        blocks = message["content"]
        return [_mixed(b["tool_use_id"], b["content"], b["is_error"], lambda i: i["source"]["data"]) for b in blocks]
    if provider == "gemini":
        return [
            (r.get("id"), *r["response"].values(), "error" in r["response"], _inline(r))
            for r in (part["functionResponse"] for part in message["parts"])
        ]
    blocks = [block["toolResult"] for block in message["content"]]
    return [_mixed(b["toolUseId"], b["content"], b.get("status") == "error", _encoded) for b in blocks]


def _mixed(id, content, flag, data):
    text, *images = [{"text": content}] if isinstance(content, str) else content
    return id, text["text"], flag, [data(image) for image in images]


def _inline(response):
    return [part["inlineData"]["data"] for part in response.get("parts", ())]


def _encoded(block):
    return base64.b64encode(block["image"]["source"]["bytes"]).decode()
