"""A handshake-era stdio server with no SDK, free to be wrong. Usage: TOOLS_FILE.

A call's arguments say what to do: wait for the file `gate`, then send `answer`, or what is in the file `answer_in`.
It does not exit when its input closes, if a file named `stubborn` is beside TOOLS_FILE.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

tools = Path(sys.argv[1])


def respond(method, params):
    if method == "initialize":
        about = {"name": "plain", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        first = json.loads(tools.read_text())
        return first.pop("pages", {}).get((params or {}).get("cursor"), {"result": first})
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    with tools.with_name("calls").open("a") as calls:
        print(params["name"], file=calls)
    arguments = params["arguments"]
    while "gate" in arguments and not Path(arguments["gate"]).exists():
        time.sleep(0.01)
    if "answer_in" in arguments:
        return json.loads(Path(arguments["answer_in"]).read_text())
    facts = {"name": params["name"], "env": dict(os.environ), "pid": os.getpid(), "cwd": str(Path.cwd())}
    return arguments.get("answer", {"result": {"content": [], "structuredContent": facts}})


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        response = respond(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
if tools.with_name("stubborn").exists():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(150)
