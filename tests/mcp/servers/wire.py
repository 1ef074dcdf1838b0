"""A bare MCP server on stdio, for both eras, on which the tests' servers are built."""

import itertools
import json
import os
import queue
import sys
import threading

PREFIX = "io.modelcontextprotocol/"
CACHEABLE = ("/list", "resources/read", "server/discover")
handlers, tools = {}, {}
_answers, _ids, _writing = {}, itertools.count(1), threading.Lock()


class Error(Exception):
    """Its arguments are a code, a message and perhaps data."""


def write(line):
    with _writing:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def notify(name, **params):
    send(method=f"notifications/{name}", params=params)


def ask(method, **params):
    _answers[id := f"q{next(_ids)}"] = answer = queue.Queue()
    send(id=id, method=method, params=params)
    return answer.get()


def text(value):
    return {"type": "text", "text": value}


def says(value):
    return {"content": [text(value)]}


def tool(function, name=None, /, description="A tool.", output=None, **properties):
    """`function` takes the call's params."""
    name = name or function.__name__
    schema = {"type": "object", "properties": properties}
    definition = {"name": name, "description": description, "inputSchema": schema}
    tools[name] = definition | ({"outputSchema": output} if output else {}), function
    return function


def _greeting(era):
    kinds = ("tools", "prompts", "resources")
    capabilities = {kind: {"listChanged": True} for kind in kinds} | {"completions": {}}
    return {"capabilities": capabilities | {"logging": {}}} | era


def _result(method, params):
    meta, info = params.get("_meta", {}), {"name": "fixture", "version": "1"}
    revision, era = meta.get(PREFIX + "protocolVersion"), os.environ.get("ERA")
    if era == ("handshake" if revision else "stateless"):
        raise Error(-32601, "Not in this era")
    if revision not in (None, "2026-07-28"):
        raise Error(-32022, "Unsupported", {"supported": ["2026-07-28"], "requested": revision})
    if method == "server/discover":
        result = _greeting({"supportedVersions": ["2026-07-28"]})
        result["_meta"] = {PREFIX + "serverInfo": info}
    elif method == "initialize":
        result = _greeting({"protocolVersion": params["protocolVersion"], "serverInfo": info})
    elif not revision and method.endswith(("ping", "setLevel", "subscribe")):
        result = {}
    elif method in handlers:
        result = handlers[method](params)
    elif method == "tools/list":
        result = {"tools": [definition for definition, _ in tools.values()]}
    elif method == "tools/call":
        result = tools[params["name"]][1](params)
    else:
        raise Error(-32601, "Method not found")
    if revision and result is not None:
        result = {"resultType": "complete"} | result
        if method.endswith(CACHEABLE):
            result |= {"ttlMs": 0, "cacheScope": "public"}
    return result


def _answer(message):
    try:
        params = (message.get("params") or {}) | {"id": message["id"]}
        if (result := _result(message["method"], params)) is not None:
            send(id=message["id"], result=result)
    except Error as error:
        send(
            id=message["id"], error=dict(zip(("code", "message", "data"), error.args, strict=False))
        )


def serve():
    for line in sys.stdin.buffer:
        if log := os.environ.get("RECEIVED"):
            with open(log, "ab", buffering=0) as file:
                file.write(line)
        message = json.loads(line)
        if "method" not in message:
            _answers[message["id"]].put(message)
        elif "id" in message:
            threading.Thread(target=_answer, args=(message,), daemon=True).start()
