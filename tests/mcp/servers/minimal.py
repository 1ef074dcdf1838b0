"""The least that passes for a server: no capabilities, no schema, no reply to what it lacks."""

import json
import sys

RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}},
    "tools/list": {"tools": [{"name": "hello"}]},
    "tools/call": {"content": [{"type": "text", "text": "Hello"}]},
}

for message in map(json.loads, sys.stdin):
    if result := RESULTS.get(message["method"]):
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
