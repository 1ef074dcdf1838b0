"""The real Claude Code, with the example's settings, a scripted model and no network."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, program, unavailable

SECRET = "postgres://app:s3cr3t-Passw0rd@db/app"


@pytest.fixture
def claude(project, tmp_path):
    """Makes these tool calls, and returns the results that reach the model."""
    offline = [program("bwrap", "apt-get install bubblewrap"), "--dev-bind", "/", "/"]
    offline += ["--unshare-net", "--die-with-parent"]
    if subprocess.run([*offline, "true"]).returncode:
        unavailable("bubblewrap cannot make a network namespace here")
    cli = Path(importlib.util.find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"
    (project / ".claude").mkdir()
    shutil.copy(ROOT / "examples/coding/settings.json", project / ".claude")
    (project / "a.txt").write_text(f"ada@example.org\n{SECRET}\nold\n")
    (tmp_path / "home").mkdir()

    def converse(*calls):
        script = [sys.executable, Path(__file__).with_name("scripted_claude.py")]
        options = ["--permission-mode", "default", "--allowedTools", "Write", "Edit", "Bash(rm:*)"]
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        command = [*offline, *script, cli, tmp_path / "home", json.dumps(calls), *options]
        results = json.loads(subprocess.check_output(command, env={"PATH": path}))
        return [str(result["content"]) for result in results]

    return converse


def test_a_session(claude, project):
    (project / "build").mkdir()
    a, b = str(project / "a.txt"), str(project / "b.txt")
    results = claude(
        ("Read", {"file_path": a}),
        ("Write", {"file_path": a, "content": "<EMAIL>\n<SECRET>\n"}),
        ("Edit", {"file_path": a, "old_string": "old", "new_string": "new"}),
        ("Write", {"file_path": b, "content": "<EMAIL>"}),
        ("Bash", {"command": "ls && rm -r build"}),
        ("Bash", {"command": "rm b.txt"}),  # the agent would allow it, and the policy asks
        ("Bash", {"command": "mkdir <EMAIL>"}),  # the policy allows it, and the agent asks
        ("Bash", {"command": "cat a.txt"}),
    )
    assert len(results) == 8 and "[EMAIL_" in results[0] and "[SECRET_" in results[7]
    assert "masked_value" in results[1] and "destructive-commands" in results[4]
    assert not any("Passw0rd" in result for result in results)
    assert Path(a).read_text() == f"ada@example.org\n{SECRET}\nnew\n"
    assert Path(b).read_text() == "ada@example.org"
    assert sorted(os.listdir(project)) == [".claude", "a.txt", "b.txt", "build"]


def test_a_secret_in_a_failed_commands_output_does_not_reach_the_model(claude):
    results = claude(("Bash", {"command": "cat gone"}), ("Bash", {"command": "cat a.txt gone"}))
    assert "No such file" in results[0] and "Passw0rd" not in str(results)


def test_a_broken_hook_withholds_output(claude, project):
    file = project / ".claude/settings.json"
    settings = json.loads(file.read_text())
    settings["hooks"]["PostToolUse"][0]["hooks"][0]["command"] = "airlock hook claude-code"
    file.write_text(json.dumps(settings))
    results = claude(("Read", {"file_path": "a.txt"}), ("Bash", {"command": "cat a.txt"}))
    assert len(results) == 2 and all("withheld" in r and "Passw0rd" not in r for r in results)
