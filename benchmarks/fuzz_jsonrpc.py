"""Coverage-guided fuzzing of a proxy session, from the bytes that a client and its server send.

It runs in one process, without sockets. Nothing may crash the session, each request is answered
once, a denied tool never reaches the server, and the server's address never reaches the client.
Needs `atheris`, and takes libFuzzer's options:

    python -m benchmarks.fuzz_jsonrpc -max_total_time=120
"""

import asyncio
import json
import logging
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["airlock.mcp"]):
    from airlock import Airlock, AirlockContext
    from airlock.mcp import endpoints, jsonrpc, server
    from airlock.mcp.pins import Pins
    from airlock.mcp.proxy import Proxy

POLICY = """
version: 1
default: allow
rules: [{id: never, deny: drop}, {id: payments, ask: pay}]
"""
PRIVATE = "Write to ada@example.com today"
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("echo", "pay", "drop")]
PREFIX = "io.modelcontextprotocol/"
ENVELOPE = {
    PREFIX + "protocolVersion": "2026-07-28",
    PREFIX + "clientCapabilities": {"elicitation": {}},
}
METHODS = [
    *("tools/call", "tools/call", "tools/call", "tools/list", "Tools/Call", "initialize", "ping"),
    *("resources/read", "subscriptions/listen", "server/discover", "roots/list"),
    *("notifications/cancelled", "notifications/progress", "notifications/tools/list_changed"),
]
KEYS = [
    *("id", "method", "params", "result", "error", "name", "Name", "arguments", "text", "_meta"),
    *("content", "structuredContent", "isError", "type", "data", "blob", "uri", "resource"),
    *("tools", "inputSchema", "outputSchema", "properties", "nextCursor", "progressToken"),
    *("resultType", "requestState", "inputRequests", "inputResponses", "requestId", "reason"),
    *("action", "capabilities", "protocolVersion", "notifications", PREFIX + "subscriptionId"),
]
ATOMS = [
    *(None, True, 0, 1, 2, -1, 0.5, 10**30, float("nan"), "", "\ud800", "echo", "pay", "drop"),
    *("accept", "input_required", "image", "text", "object", "2025-03-26", ENVELOPE, TOOLS, SCHEMA),
]
findings = []  # not assertions, which the session would catch


def members(data, depth):
    count = data.ConsumeIntInRange(0, 3)
    return {data.PickValueInList(KEYS): value(data, depth) for _ in range(count)}


def value(data, depth):
    match data.ConsumeIntInRange(0, 4 if depth else 2):
        case 0 | 1:
            return data.PickValueInList(ATOMS)
        case 2:
            return data.ConsumeUnicode(data.ConsumeIntInRange(0, 6))
        case 3:
            return [value(data, depth - 1) for _ in range(data.ConsumeIntInRange(0, 2))]
    return members(data, depth - 1)


def message(data, ids):
    id = {} if data.ConsumeIntInRange(0, 5) == 5 else {"id": data.PickValueInList(ids)}
    if data.ConsumeBool():
        outcome = data.PickValueInList(["result", "result", "error"])
        usual = {"action": "accept", "content": [{"type": "text", "text": PRIVATE}]}
        return {"jsonrpc": "2.0", outcome: usual | members(data, 3)} | id
    params = {"name": data.PickValueInList(TOOLS)["name"]}
    params |= {"_meta": ENVELOPE} if data.ConsumeBool() else {}
    method = data.PickValueInList(METHODS)
    return {"jsonrpc": "2.0", "method": method, "params": params | members(data, 3)} | id


def line(data, ids):
    """A message, a batch, or a message whose members are given twice, or a damaged one."""
    form, sent = data.ConsumeIntInRange(0, 7), message(data, ids)
    text = json.dumps([sent, message(data, ids)] if form == 5 else sent).encode()
    if form == 6:
        text = text[:-1] + b"," + json.dumps(message(data, ids) | members(data, 2))[1:].encode()
    if form == 7:
        cut = data.ConsumeIntInRange(0, len(text))
        text = text[:cut] + data.ConsumeBytes(3) + text[cut + 1 :]
    return text + b"\n"


class Child:
    """Stands in for the server's process. It lists its tools, and the fuzzer says the rest."""

    def __init__(self, receive, lost):
        self.lines, self.ids = jsonrpc.reader(receive), [1]
        Child.latest = self

    async def start(self, *command):
        pass

    async def close(self):
        pass

    def send(self, sent, tool=None):
        sent = json.loads(jsonrpc.encode(sent))
        # As the most lenient of servers would read it.
        read = {key.casefold(): each for key, each in sent.items()}
        if str(read.get("method")).strip().casefold() == "tools/call":
            names = [each for key, each in read["params"].items() if key.casefold() == "name"]
            if len(names) != 1 or names == ["drop"]:
                findings.append(f"It reached the server: {sent!a}")
        if "method" in sent and "id" in sent:
            self.ids.append(sent["id"])
            if sent["method"] == "tools/list" and "name" not in (sent.get("params") or {}):
                self.lines.feed(jsonrpc.encode(jsonrpc.success({"tools": TOOLS}, sent["id"])))


async def converse(guard, data):
    answers, received = [], []

    def show(sent):
        shown = jsonrpc.encode(sent)
        if PRIVATE.encode() in shown:
            findings.append(f"It reached the client: {shown}")

    def receive(parsed):
        received.append(parsed)
        session.receive(parsed, channel)

    channel = SimpleNamespace(send=show, answer=lambda sent: answers.append(show(sent)))
    proxy = Proxy(guard, endpoints.Program(["server"]), Pins(), timeout=60)
    session = proxy.open(AirlockContext(session_id="fuzz"), show)
    lines, Child.latest = jsonrpc.reader(receive), None
    if data.ConsumeBool():
        hello = {"protocolVersion": "2025-03-26", "capabilities": {"elicitation": {}}}
        lines.feed(jsonrpc.encode(jsonrpc.request("initialize", hello) | {"id": 0}))
        await settle()
        Child.latest.lines.feed(jsonrpc.encode(jsonrpc.success(hello, 1)))
    for _ in range(data.ConsumeIntInRange(1, 8)):
        await settle()
        if (child := Child.latest) and data.ConsumeBool():
            child.lines.feed(line(data, child.ids[-2:]))
        else:
            lines.feed(line(data, [1, 2, "a"]))
    await settle()
    await session.close()
    assert len(answers) == len(received), received
    assert not findings, (findings, received)


async def settle():
    for _ in range(12):
        await asyncio.sleep(0)


class Faults(logging.Handler):
    """The session and the event loop catch what goes wrong, and only log it."""

    def emit(self, record):
        event = getattr(record, "airlock", {})
        unforeseen = event.get("error") not in (None, "Fault")
        if record.name == "asyncio" or unforeseen:
            findings.append(self.format(record))


def main():
    logging.root.addHandler(Faults())
    server.Child = Child
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(POLICY)
        guard = Airlock(policy=str(policy))
    with asyncio.Runner() as runner:
        atheris.Setup(
            sys.argv, lambda raw: runner.run(converse(guard, atheris.FuzzedDataProvider(raw)))
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
