"""One run of `airlock hook claude-code`, against importing pydantic and defining one model."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, show

BASELINE = [sys.executable, "-c", "import pydantic\nclass Model(pydantic.BaseModel): x: int"]
HOOK = [sys.executable, "-m", "airlock", "hook", "claude-code", "--policy", "coding-agent"]
SOURCE = Path(json.__file__).read_text() + "# Written by ada@example.org\n"
ROUNDS = 11


def before(tool, **arguments):
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments}


def after(response, tool, **arguments):
    return before(tool, **arguments) | {"hook_event_name": "PostToolUse", "tool_response": response}


CASES = {
    "an allowed command": before("Bash", command="git status && git diff | head -20"),
    "a denied command": before("Bash", command="git status && rm -r x"),
    "a command that is asked about": before("Bash", command="npm install"),
    "an edit": before("Edit", file_path="app.py", old_string="a", new_string="b"),
    "a short output": after({"stdout": "On branch main"}, "Bash", command="git status"),
    "a 14 KB file, masked": after({"file": {"content": SOURCE}}, "Read", file_path="app.py"),
}


def milliseconds(command, event, folder):
    """CPU time, with bytecode cached as it is in an installed package."""
    environment = os.environ | {"XDG_STATE_HOME": folder, "PYTHONPYCACHEPREFIX": f"{folder}/pyc"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    text = json.dumps(event | {"session_id": os.urandom(8).hex(), "cwd": f"{folder}/project"})
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    options = {"env": environment, "cwd": folder, "capture_output": True, "text": True}
    subprocess.run(command, input=text, check=True, **options)
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start) * 1000


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for case, event in CASES.items():
            rounds = [
                [milliseconds(c, event, folder) for c in (HOOK, BASELINE)] for _ in range(ROUNDS)
            ]
            ours, theirs = map(min, zip(*rounds, strict=True))
            yield Row(f"Hook: {case}", ours, "ms", "pydantic and one model", theirs, 1.5)


if __name__ == "__main__":
    show(rows())
