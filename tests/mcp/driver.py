"""Runs `airlock proxy` as users do, and speaks to it byte by byte."""

import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support import PROGRAMS, program

SERVERS = Path(__file__).parent / "servers"
SCRIPTED = [sys.executable, "-S", str(SERVERS / "scripted.py")]
MINIMAL = [sys.executable, "-S", str(SERVERS / "minimal.py")]
PROXY = [sys.executable, "-m", "airlock", "proxy"]
PATH = os.pathsep.join([str(PROGRAMS / "bin"), os.environ["PATH"]])
PREFIX = "io.modelcontextprotocol/"
PATIENCE = 40


def real(name):
    return program(name, ".ci/programs/mcp-servers.sh")


def envelope(**capabilities):
    return {PREFIX + "protocolVersion": "2026-07-28", PREFIX + "clientCapabilities": capabilities}


def rpc(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


def hello(revision="2025-11-25", **capabilities):
    client = {"name": "test", "version": "1"}
    return {"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client}


def said(response):
    return response["result"]["content"][0]["text"]


def refusal(response):
    assert response["result"]["isError"] is True
    assert "structuredContent" not in response["result"]
    return json.loads(said(response))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


class Proxy:
    def __init__(self, folder, options, server=SCRIPTED, policy=None, **env):
        folder.mkdir()
        self._log, self._received = folder / "log", folder / "received"
        self._received.touch()
        if policy is not None:
            self.policy = folder / "policy.yaml"
            self.policy.write_text(f"version: 1\nname: test\n{policy}")
            options = [*options, "--policy", self.policy]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*PROXY, *options, *(["--", *server] if server else [])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"RECEIVED": str(self._received), "PATH": PATH} | env,
            )
        self.others = []  # what came while a response was awaited
        self._ids, self._lines = itertools.count(1), queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        return eventually(lambda: re.search(r"serving (\S+)\n", self.log))[1]

    def received(self, method="tools/call", number=float):
        """The messages of this method that have reached the server."""
        lines = self._received.read_bytes().split(b"\n")[:-1]
        messages = (json.loads(line, parse_float=number) for line in lines)
        return [message for message in messages if message.get("method") == method]

    def write(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self, number=float):
        return json.loads(self._lines.get(timeout=PATIENCE), parse_float=number)

    def start(self, method, /, **params):
        self.write(rpc(method, id := f"r{next(self._ids)}") | {"params": params})
        return id

    def response(self, id):
        while (message := self.read()).get("id") != id:
            self.others.append(message)
        return message

    def request(self, method, /, **params):
        return self.response(self.start(method, **params))

    def call(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def tools(self):
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]

    def greet(self, revision="2025-11-25", **capabilities):
        self.greeting = self.request("initialize", **hello(revision, **capabilities))["result"]
        self.write(rpc("notifications/initialized"))
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.process.stdin.close()
