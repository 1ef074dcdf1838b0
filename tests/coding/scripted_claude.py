"""Runs the real Claude Code against a scripted model, and prints what the model was sent.

Start it in the project's folder, in a network namespace that has only loopback.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

program, home, calls, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4:]
results = {}


def next_block(request):
    for message in request["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_result":
                results[block["tool_use_id"]] = block
    if not request.get("tools") or len(results) == len(calls):
        return {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"
    name, arguments = calls[len(results)]
    text = json.dumps(arguments)
    for kind in ("EMAIL", "SECRET"):  # the model repeats a placeholder that it has seen
        digest = json.dumps(results).partition(f"[{kind}_")[2][:8]
        text = text.replace(f"<{kind}>", f"[{kind}_{digest}]")
    block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
    return block, {"type": "input_json_delta", "partial_json": text}, "tool_use"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        block, delta, stop = next_block(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant"}
        message |= {"model": request["model"], "content": [], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


assert [name for _, name in socket.if_nameindex()] == ["lo"]
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
environment = {
    "PATH": os.environ["PATH"],
    "HOME": home,
    "PYTHONPYCACHEPREFIX": f"{home}/bytecode",
    "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
    "ANTHROPIC_API_KEY": "scripted",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
}
command = [program, "-p", "Tidy up the project.", *options]
subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=150)
print(json.dumps(list(results.values())))
