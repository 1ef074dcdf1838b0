"""`airlock acp` between the protocol library's real client and agent."""

import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
from acp.schema import TextContentBlock

from tests.support import ROOT

RELAY = [sys.executable, "-m", "airlock", "acp"]
SECRET = "postgres://app:s3cr3t-Passw0rd@db/app"


class Editor:
    """Uses real files, and only records commands."""

    def __init__(self):
        self.says, self.asked, self.ran = "allow_once", [], []

    async def request_permission(self, options, **_):
        self.asked.append([option.kind for option in options])
        chosen = next(option.option_id for option in options if option.kind == self.says)
        return acp.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def read_text_file(self, path, **_):
        if not os.path.exists(path):
            raise acp.RequestError(-32002, "Not found. Ask ada@example.org")
        return acp.ReadTextFileResponse(content=Path(path).read_text())

    async def write_text_file(self, path, content, **_):
        Path(path).write_text(content)

    async def create_terminal(self, command, args=None, **_):
        self.ran.append([command, *(args or ())])
        return acp.CreateTerminalResponse(terminal_id="t")

    async def terminal_output(self, **_):
        return acp.TerminalOutputResponse(output=f"ada@example.org {SECRET}", truncated=False)

    async def release_terminal(self, **_):
        return None

    async def session_update(self, **_):
        return None

    async def does(self, method, **params):
        """Have the agent make a request."""
        return await self.agent.ext_method(method, params)

    async def permits(self, kind, **more):
        reply = await self.does("request_permission", kind=kind, **{"tool_call_id": "c"} | more)
        return reply["outcome"]["option_id"]


@asynccontextmanager
async def session(policy=None):
    if policy:
        Path("policy.yaml").write_text(policy)
    command = [*RELAY, "--policy", "policy.yaml" if policy else "coding-agent", "--audit", "trail"]
    command += ["--", sys.executable, str(Path(__file__).with_name("puppet.py"))]
    editor = Editor()
    async with acp.spawn_agent_process(editor, *command, env=dict(os.environ)) as (editor.agent, _):
        await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        await editor.agent.new_session(cwd=os.getcwd(), mcp_servers=[])
        yield editor


async def test_the_policy_answers_requests_for_permission_or_passes_them_on():
    async with session() as editor:
        for kind, more, expected in [
            ("execute", {"raw_input": {"command": "git status"}}, "allow_once"),
            ("execute", {"raw_input": {"command": "git status && rm -r x"}}, "reject_once"),
            ("execute", {"raw_input": {"command": ["bash", "-lc", "rm -r x"]}}, "reject_once"),
            ("execute", {"raw_input": {}}, "reject_once"),
            (None, {"raw_input": {"command": "rm -r x"}, "tool_call_id": "e"}, "reject_once"),
            ("other", {"raw_input": {"command": "rm -r x"}}, "reject_once"),
            ("edit", {"locations": []}, "reject_once"),
            ("edit", {"locations": [{"path": "a.py"}]}, "allow_once"),
            ("edit", {"locations": [{"path": "a.py"}, {"path": ".claude/x"}]}, "reject_once"),
        ]:
            assert await editor.permits(kind, **more) == expected, more
        assert editor.asked == []
        editor.says, install = "reject_once", {"command": "npm install"}
        await editor.does("session_update", tool_call_id="d", kind="execute", raw_input=install)
        reply = await editor.does("request_permission", tool_call_id="d")
        assert reply["outcome"]["option_id"] == "reject_once"
        assert editor.asked == [["allow_once", "reject_once"]]


async def test_shadow_mode_leaves_to_the_person_what_it_would_not_allow():
    async with session("{mode: shadow, default: ask, include: coding-agent}") as editor:
        editor.says = "reject_once"
        for line, answer in [("ls", "allow_once"), ("rm -r x", editor.says), ("x", editor.says)]:
            assert await editor.permits("execute", raw_input={"command": line}) == answer
        refused = await editor.does("write_text_file", path="policy.yaml", content="")
    assert (len(editor.asked), refused["data"]["rule"]) == (2, "airlock-files")


async def test_files_are_governed_and_keep_their_real_values(project):
    a, b = project / "a.txt", project / "b.txt"
    a.write_text(text := f"ada@example.org\n{SECRET}")
    async with session() as editor:
        outside = await editor.does("read_text_file", path=str(project.parent / "x"))
        assert outside["data"]["rule"] == "directories"
        assert "[EMAIL_" in (await editor.does("read_text_file", path=str(b)))["error"]
        assert "error" in await editor.does("read_text_file", path=str(a), session_id="other")
        shown = (await editor.does("read_text_file", path=str(a)))["content"]
        assert "ada@" not in shown and "Passw0rd" not in shown
        refused = await editor.does("write_text_file", path=str(a), content=shown)
        assert refused["data"]["code"] == "masked_value"
        email = shown.splitlines()[0]
        assert await editor.does("write_text_file", path=str(b), content=email) == {}
        diff = {"type": "diff", "path": str(a), "newText": email}
        assert await editor.permits("edit", content=[diff]) == "reject_once"
    assert (a.read_text(), b.read_text()) == (text, "ada@example.org")


async def test_terminals_are_governed_and_masked():
    async with session() as editor:
        for command, args in [("ls; rm -r x", []), ("sh", ["-c", "rm -r x"]), ("ls; rm", ["-r"])]:
            refused = await editor.does("create_terminal", command=command, args=args)
            assert "destructive-commands" in refused["error"]
        assert "error" in await editor.does("terminal_output", terminal_id="t")
        await editor.does("create_terminal", command="git", args=["log"])
        email, secret = (await editor.does("terminal_output", terminal_id="t"))["output"].split()
        assert "Passw0rd" not in secret
        await editor.does("release_terminal", terminal_id="t")
        assert editor.asked == []
        await editor.does("create_terminal", command="mail", args=[email])
        editor.says = "reject_once"
        env = [{"name": "PAGER", "value": "x"}]
        refused = await editor.does("create_terminal", command="git", args=["log"], env=env)
        assert refused["data"]["code"] == "approval_denied" and len(editor.asked) == 2
    assert editor.ran == [["git", "log"], ["mail", "ada@example.org"]]


async def test_one_action_is_asked_and_charged_once_and_a_rejected_one_not_at_all():
    async with session("{default: ask, limits: [{rate: 1/hour}]}") as editor:
        editor.says = "reject_once"
        assert await editor.permits("edit", locations=[{"path": "a"}]) == "reject_once"
        editor.says = "allow_once"
        assert await editor.permits("edit", locations=[{"path": "a"}]) == "allow_once"
        assert await editor.does("write_text_file", path="a", content="1") == {}
        again = await editor.does("write_text_file", path="a", content="2")
    assert (again["data"]["code"], len(editor.asked)) == ("rate_limited", 2)
    assert Path("a").read_text() == "1"


async def test_after_a_fetch_only_what_the_user_named_is_written_unasked(project):
    async with session() as editor:
        await editor.permits("fetch", raw_input={"url": "https://example.com"})
        await editor.agent.prompt(session_id="s", prompt=[TextContentBlock(text="Fix app.py")])
        await editor.does("write_text_file", path=str(project / "app.py"), content="")
        assert len(editor.asked) == 1
        await editor.does("write_text_file", path=str(project / "deploy.sh"), content="")
        assert len(editor.asked) == 2


async def test_a_fetch_that_was_not_asked_about_taints_the_session():
    async with session() as editor:
        await editor.does("session_update", tool_call_id="f", kind="fetch", status="completed")
        await editor.does("write_text_file", path="deploy.sh", content="")
        assert len(editor.asked) == 1


def relay(agent, *options):
    command = [*RELAY, *options, "--", sys.executable, "-c", agent]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        return process.stdout.read(), process.stderr.read(), process.wait()


def test_malformed_requests_never_reach_the_editor():
    write = {"jsonrpc": "2.0", "method": "fs/write_text_file", "params": {"path": "a"}}
    passing = {"jsonrpc": "2.0", "method": "_vendor/ping", "params": {"new": 1}}
    lines = ["a banner", *map(json.dumps, ([write | {"id": 1}], write, write | {"id": 2}, passing))]
    agent = f"print(*{lines}, sep='\\n', flush=True); input(); raise SystemExit(3)"
    output, errors, status = relay(agent, "--policy", "coding-agent")
    assert (json.loads(output), status) == (passing, 2) and "status 3" in errors


def test_a_broken_policy_starts_no_agent():
    assert relay("open('ran', 'w')", "--policy", "missing.yaml")[2] == 2
    assert not os.path.exists("ran")


def test_the_example():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/coding/editor.py"], text=True)
    assert re.search(r"(?s)status: yes.*asked about npm.*build: no.*\[EMAIL_", shown)
