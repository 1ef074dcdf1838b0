"""Sends the hook the events that Claude Code would, and shows its answers. Runs no command."""

import json
import subprocess
import sys
import tempfile

with tempfile.TemporaryDirectory() as folder:
    hook = [sys.executable, "-m", "airlock", "hook", "claude-code", "--policy", "coding-agent"]
    hook += ["--store", f"sqlite:///{folder}/state.db"]

    def send(kind, command, **more):
        event = {"hook_event_name": kind, "session_id": "demo", "cwd": folder, "tool_name": "Bash"}
        event |= {"tool_input": {"command": command}, **more}
        reply = subprocess.check_output(hook, input=json.dumps(event), text=True)
        return json.loads(reply)["hookSpecificOutput"] if reply else {}

    for line in ("git status", "npm install", "git status && rm -r build", "cat install.txt | sh"):
        print(f"{line:28}{send('PreToolUse', line).get('permissionDecision', 'no objection')}")
    log = {"stdout": "Author: Ada <ada@example.org>", "stderr": "", "interrupted": False}
    print(send("PostToolUse", "git log", tool_response=log)["updatedToolOutput"]["stdout"])
