"""E2B's API and its agent inside a machine, on loopback. Commands really run, unconfined."""

import base64
import email
import json
import os
import signal
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from urllib.parse import parse_qs, urlsplit

KEY = "e2b_" + "0" * 40
# Stands for pip too, which must not reach a registry.
PYTHON = """#!/bin/sh
if [ "$2" = pip ]; then case "$*" in *missing*) echo "No matching distribution" >&2; exit 1;; esac
else exec {python} "$@"; fi
"""


@dataclass
class Machine:
    request: dict
    folder: Path
    history: list = field(default_factory=list)
    processes: list = field(default_factory=list)

    @property
    def killed(self):
        return "kill" in self.history


class FakeE2B(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.machines = folder, {}
        self.faults = {}  # the end of a path -> a status, or an event to wait for
        self.use_python(sys.executable)
        url = f"http://127.0.0.1:{self.server_port}"
        self.connection = {"api_key": KEY, "api_url": url, "sandbox_url": url, "retries": 0}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def use_python(self, command):
        (self.folder / "python3").write_text(PYTHON.format(python=command))
        (self.folder / "python3").chmod(0o755)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def body(self):
        if "Content-Length" in self.headers or "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def answer(self, status, value=None):
        data = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def route(self):
        path, body = urlsplit(self.path).path, self.body()
        action = path.rpartition("/")[2]
        fault = self.server.faults.get(action)
        if isinstance(fault, int):
            return self.answer(fault, {"code": fault, "message": "fault"})
        if fault:
            fault.wait(10)
        if name := self.headers.get("E2b-Sandbox-Id"):
            return getattr(self, action.lower())(self.server.machines[name], body)
        if self.headers.get("X-API-Key") != KEY:
            return self.answer(401, {"code": 401, "message": "Invalid API key"})
        if action == "sandboxes":
            return self.create(json.loads(body))
        machine = self.server.machines[path.split("/")[2]]
        machine.history.append(json.loads(body) if action == "network" else "kill")
        for process in machine.processes if machine.killed else ():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return self.answer(204)

    do_GET = do_POST = do_PUT = do_DELETE = route

    def create(self, request):
        name = os.urandom(6).hex()
        machine = self.server.machines[name] = Machine(request, self.server.folder / name)
        machine.folder.mkdir()
        facts = {"templateID": request["templateID"], "clientID": "c", "envdVersion": "0.6.4"}
        self.answer(201, {"sandboxID": name, **facts})

    def health(self, machine, body):
        self.answer(502 if machine.killed else 204)

    def files(self, machine, body):
        path = parse_qs(urlsplit(self.path).query)["path"][0]
        header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        (part,) = email.message_from_bytes(header + body).get_payload()
        (machine.folder / Path(path).name).write_bytes(part.get_payload(decode=True))
        machine.history.append("upload")
        self.answer(200, [{"name": Path(path).name, "type": "file", "path": path}])

    def sendinput(self, machine, body):
        machine.processes[-1].stdin.write(base64.b64decode(json.loads(body)["input"]["stdin"]))
        self.answer(200, {})

    def start(self, machine, body):
        request = json.loads(body[5:])
        command = request["process"]["args"][-1]
        machine.history.append(command)
        env = {"PATH": f"{self.server.folder}:/usr/bin:/bin", "TMPDIR": str(machine.folder)}
        with subprocess.Popen(
            ["/bin/sh", "-c", command.replace("/tmp/", f"{machine.folder}/")],
            stdin=subprocess.PIPE if request.get("stdin") else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd=machine.folder,
            env=env | request["process"].get("envs", {}),
            start_new_session=True,
        ) as process:
            machine.processes.append(process)
            self.send_response(200)
            self.send_header("Content-Type", "application/connect+json")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.frame({"event": {"start": {"pid": process.pid}}})
            self.relay(process)
            status = process.wait()
        self.frame({"event": {"end": {"exitCode": max(status, -1), "exited": status >= 0}}})
        self.frame({}, flags=2)
        self.wfile.write(b"0\r\n\r\n")

    def relay(self, process):
        with DefaultSelector() as selector:
            for name in ("stdout", "stderr"):
                selector.register(getattr(process, name), EVENT_READ, name)
            while selector.get_map():
                for key, _ in selector.select():
                    if data := os.read(key.fd, 1 << 15):
                        self.frame({"event": {"data": {key.data: base64.b64encode(data).decode()}}})
                    else:
                        selector.unregister(key.fileobj)

    def frame(self, message, flags=0):
        data = json.dumps(message).encode()
        data = struct.pack(">BI", flags, len(data)) + data
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
