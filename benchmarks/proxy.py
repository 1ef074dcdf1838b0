"""What `airlock proxy` adds to a call, beside fastmcp's proxy, before one bare stdio server.

Latency is wall time, less that of a direct call made in turn with it. Memory is read with `ps`.
Over HTTP the direct call is still on stdio, so the figures include HTTP itself.
"""

import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from select import select

from benchmarks import harness
from benchmarks.harness import Row

SERVER = """
import json, sys
rows = [{"id": n, "title": f"Order {n} of the week", "total": n * 1.5} for n in range(100)]
schema = {"type": "object", "properties": {"text": {"type": "string"}, "rows": {"type": "boolean"}}}
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method == "tools/call":
        given = params["arguments"]
        text = json.dumps(rows) if given.get("rows") else given["text"]
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": "echo", "inputSchema": schema}]}}
    elif method == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bare", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **info}}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
BARE = [sys.executable, "-S", "-c", SERVER]
# On one connected client, which is fastmcp's fastest way: it opens no session for each call.
PEER = """
import asyncio, logging, os, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

logging.disable(logging.INFO)

async def main():
    async with Client(StdioTransport(sys.argv[1], sys.argv[2:])) as client:
        port = int(os.environ.get("PEER_PORT", 0))
        http = {"transport": "http", "port": port, "json_response": True} if port else {}
        await create_proxy(client).run_async(show_banner=False, log_level="ERROR", **http)

asyncio.run(main())
"""
POLICY = """
version: 1
rules: [{id: short, allow: echo, when: size(args.text) < 2000000}]
limits: [{id: calls, tools: "*", rate: 1000000/second}]
"""
CASES = {
    "a short call": ({"text": "Hello there"}, 1500),
    "a result of 100 rows": ({"text": "", "rows": True}, 500),
    "1 MB each way": ({"text": "The quick brown fox jumps over it. " * 30_000}, 15),
}


class Client:
    def __init__(self, command):
        began = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.connect()
        self.sent = 0
        client = {"name": "benchmark", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        assert self.ask("tools/list")["tools"]
        self.call({"text": ""})
        self.start_time = time.perf_counter() - began

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def connect(self):
        pass

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return "id" in message and self.process.stdout.readline()

    def ask(self, method, **params):
        self.sent += 1
        request = {"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}
        return json.loads(self.send(request))["result"]

    def call(self, arguments):
        began = time.perf_counter()
        assert not self.ask("tools/call", name="echo", arguments=arguments).get("isError")
        return time.perf_counter() - began

    def megabytes(self):
        return (
            int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1024
        )


class HttpClient(Client):
    """On one connection. `PORT` in the command stands for a free one."""

    def __init__(self, command):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.connection = HTTPConnection("127.0.0.1", port)
        self.headers = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }
        super().__init__([re.sub("PORT$", str(port), str(word)) for word in command])

    def __exit__(self, *exception):
        self.connection.close()
        self.process.terminate()
        self.process.communicate()

    def connect(self):
        while self.connection.sock is None and self.process.poll() is None:
            time.sleep(0.01)
            with suppress(ConnectionRefusedError):
                self.connection.connect()

    def send(self, message):
        if self.connection.sock and select([self.connection.sock], [], [], 0)[0]:
            self.connection.close()  # the server has hung up, while the other sides had their turn
        self.connection.request("POST", "/mcp", json.dumps(message).encode(), self.headers)
        response = self.connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            self.headers |= {"mcp-session-id": session, "mcp-protocol-version": "2025-11-25"}
        return response.read()


def added_latencies(direct, proxies, arguments, count):
    """In microseconds. The sides take turns, so that they share the machine's noise."""
    times = {client: [] for client in (direct, *proxies)}
    for _ in range(5):
        for client, taken in times.items():
            taken += [client.call(arguments) for _ in range(count // 5)]
    base = statistics.median(times[direct])
    return [(statistics.median(times[proxy]) - base) * 1e6 for proxy in proxies]


def start_time(client, command):
    with client(command) as started:
        return started.start_time * 1000


def compare(client, ours, peer):
    """`ours` has a command for each setting."""

    def beside(what, figures, unit, target):
        *mine, theirs = figures
        for setting, figure in zip(ours, mine, strict=True):
            yield Row(f"Proxy, {setting}: {what}", figure, unit, "fastmcp", theirs, target)

    commands = [*ours.values(), peer]
    starts = [[start_time(client, each) for each in commands] for _ in range(3)]
    yield from beside("to the first result", map(min, *starts), "ms", 0.5)
    with ExitStack() as stack:
        direct = stack.enter_context(Client(BARE))
        proxies = [stack.enter_context(client(each)) for each in commands]
        yield from beside("memory", [each.megabytes() for each in proxies], "MB", 0.5)
        for case, (arguments, count) in CASES.items():
            added = added_latencies(direct, proxies, arguments, count)
            yield from beside(f"added to {case}", added, "µs", 0.25)


def rows():
    peer = [harness.environment("fastmcp", "fastmcp==4.2.12"), "-c", PEER, *BARE]
    proxy = [sys.executable, "-m", "airlock", "proxy"]
    with tempfile.TemporaryDirectory() as folder:
        (policy := Path(folder, "policy.yaml")).write_text(POLICY)
        ours = {
            "no policy": [*proxy, "--", *BARE],
            "a policy": [*proxy, "--policy", policy, "--", *BARE],
        }
        yield from compare(Client, ours, peer)
        listening = {
            "HTTP, a policy": [*proxy, "--listen", "PORT", "--policy", policy, "--", *BARE]
        }
        yield from compare(HttpClient, listening, ["env", "PEER_PORT=PORT", *peer])
    with Client(ours["no policy"]) as client:
        for calls in (1000, 100_000):
            while client.sent < calls:
                client.call({"text": f"Call {client.sent}"})
            yield Row(f"Proxy: memory after {calls:,} calls", client.megabytes(), "MB")


if __name__ == "__main__":
    harness.show(rows())
