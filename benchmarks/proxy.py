"""What `airlock proxy` adds to a call, beside fastmcp's proxy, before one bare stdio server.

Latency is wall time, less that of a direct call made in turn with it. Memory is read with `ps`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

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
# On one connected client, which is fastmcp's fastest way: it opens no session for each call.
PEER = """
import asyncio, logging, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

logging.disable(logging.INFO)

async def main():
    async with Client(StdioTransport(sys.argv[1], sys.argv[2:])) as client:
        await create_proxy(client).run_async(show_banner=False, log_level="ERROR")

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
        self.sent = 0
        client = {"name": "benchmark", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        self.process.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        assert self.ask("tools/list")["tools"]
        self.call({"text": ""})
        self.start_time = time.perf_counter() - began

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def ask(self, method, **params):
        self.sent += 1
        request = {"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]

    def call(self, arguments):
        began = time.perf_counter()
        assert not self.ask("tools/call", name="echo", arguments=arguments).get("isError")
        return time.perf_counter() - began

    def megabytes(self):
        return (
            int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1024
        )


def added_latencies(direct, proxies, arguments, count):
    """In microseconds. The sides take turns, so that they share the machine's noise."""
    times = {client: [] for client in (direct, *proxies)}
    for _ in range(5):
        for client, taken in times.items():
            taken += [client.call(arguments) for _ in range(count // 5)]
    base = statistics.median(times[direct])
    return [(statistics.median(times[proxy]) - base) * 1e6 for proxy in proxies]


def start_time(command):
    with Client(command) as client:
        return client.start_time * 1000


def rows():
    server = [sys.executable, "-S", "-c", SERVER]
    peer = [harness.environment("fastmcp", "fastmcp==4.2.12"), "-c", PEER, *server]
    with ExitStack() as stack:
        policy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "policy.yaml"
        policy.write_text(POLICY)
        proxy = [sys.executable, "-m", "airlock", "proxy"]
        ours = {
            "no policy": [*proxy, "--", *server],
            "a policy": [*proxy, "--policy", policy, "--", *server],
        }
        commands = [*ours.values(), peer]
        *starts, their_start = map(
            min, zip(*(map(start_time, commands) for _ in range(3)), strict=True)
        )
        direct, *proxies = (stack.enter_context(Client(each)) for each in (server, *commands))
        *sizes, their_size = (each.megabytes() for each in proxies)
        for setting, start, size in zip(ours, starts, sizes, strict=True):
            yield Row(
                f"Proxy, {setting}: to the first result", start, "ms", "fastmcp", their_start, 0.5
            )
            yield Row(f"Proxy, {setting}: memory", size, "MB", "fastmcp", their_size, 0.5)
        for case, (arguments, count) in CASES.items():
            *added, theirs = added_latencies(direct, proxies, arguments, count)
            for setting, latency in zip(ours, added, strict=True):
                yield Row(
                    f"Proxy, {setting}: added to {case}", latency, "µs", "fastmcp", theirs, 0.25
                )
        with Client(ours["no policy"]) as client:
            for calls in (1000, 100_000):
                while client.sent < calls:
                    client.call({"text": f"Call {client.sent}"})
                yield Row(f"Proxy: memory after {calls:,} calls", client.megabytes(), "MB")


if __name__ == "__main__":
    harness.show(rows())
