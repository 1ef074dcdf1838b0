"""The official SDK's client, the proxy, and the reference servers."""

import base64
import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters, types

from tests.mcp.driver import PATH, PROXY, real
from tests.support import PROGRAMS, ROOT


def through(*arguments, **settings):
    command = [*PROXY, *map(str, arguments)]
    server = StdioServerParameters(command=command[0], args=command[1:], env={"PATH": PATH})
    return Client(server, **settings)


def answering(action, questions):
    async def answer(context, params):
        questions.append(params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    return answer


def code(result):
    assert result.is_error
    return json.loads(result.content[0].text)["code"]


async def test_filesystem_under_its_policy(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Write to ada@example.com")
    (config := tmp_path / "app.yaml").write_text("password: correct-Horse-42\n")
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "link").symlink_to(".env")
    (picture := tmp_path / "a.png").write_bytes(bytes(range(256)) * 100)
    questions, policy = [], ROOT / "policies/filesystem.yaml"
    arguments = ("--policy", policy, "--", real("mcp-server-filesystem"), tmp_path)
    async with through(*arguments, elicitation_callback=answering("accept", questions)) as client:

        async def call(name, path, **more):
            return await client.call_tool(name, {"path": str(path), **more})

        assert len((await client.list_tools()).tools) == 14
        read = await call("read_text_file", notes)
        assert read.structured_content == {"content": read.content[0].text}
        assert "[EMAIL_" in read.content[0].text
        as_media = await call("read_media_file", notes)
        assert base64.b64decode(as_media.content[0].resource.blob).decode() == read.content[0].text
        assert as_media.content[0].resource.blob in json.dumps(as_media.structured_content)
        image = (await call("read_media_file", picture)).content[0]
        assert base64.b64decode(image.data) == picture.read_bytes()
        assert code(await call("read_text_file", tmp_path / "link")) == "denied"

        masked = (await call("read_text_file", config)).content[0].text
        assert code(await call("write_file", config, content=masked)) == "masked_value"
        assert code(await call("edit_file", notes, edits=[], dryrun=True)) == "invalid_arguments"
        await call("write_file", tmp_path / "copy.txt", content=read.content[0].text)
    assert (tmp_path / "copy.txt").read_text() == notes.read_text()
    assert "correct-Horse-42" in config.read_text()
    assert len(questions) == 1
    assert "ada@example.com" in questions[0]


@pytest.mark.parametrize(("mode", "action"), [("auto", "accept"), ("legacy", "decline")])
async def test_git_under_its_policy(tmp_path, mode, action):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True)

    git("init", "-q")
    git("config", "user.name", "Ada")
    git("config", "user.email", "ada@example.com")
    git("commit", "-q", "--allow-empty", "-m", "First")
    (tmp_path / "a.txt").write_text("a")
    arguments = ("--policy", ROOT / "policies/git.yaml", "--", real("mcp-server-git"))
    async with through(*arguments, mode=mode, elicitation_callback=answering(action, [])) as client:
        repo = {"repo_path": str(tmp_path)}
        assert len((await client.list_tools()).tools) == 12
        shown = (await client.call_tool("git_show", repo | {"revision": "HEAD"})).content[0].text
        assert git("rev-parse", "HEAD").strip() in shown
        assert "ada@example.com" not in shown
        await client.call_tool("git_add", repo | {"files": ["a.txt"]})
        commit = await client.call_tool("git_commit", repo | {"message": "Second"})
    assert ("Second" in git("log")) == (action == "accept")
    assert action == "accept" or code(commit) == "approval_denied"


async def test_everything_and_time_as_one(tmp_path):
    servers = {
        "all": {"command": real("mcp-server-everything"), "env": {"API_TOKEN": "x7Kq2-Lm9Zt4w"}},
        "time": {"command": real("mcp-server-time")},
    }
    (file := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    progress = []

    async def note(*update):
        progress.append(update[0])

    async def sample(context, params):
        content = types.TextContent(type="text", text="Sampled words")
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    async with through("--servers", file, sampling_callback=sample) as client:
        now = await client.call_tool("time__get_current_time", {"timezone": "UTC"})
        assert now.structured_content["timezone"] == "UTC"
        variables = json.loads((await client.call_tool("all__get-env")).content[0].text)
        assert variables["API_TOKEN"].startswith("[SECRET_")
        slowly = {"duration": 0.3, "steps": 3}
        await client.call_tool(
            "all__trigger-long-running-operation", slowly, progress_callback=note
        )
        assert progress[:2] == [1, 2]
        sampled = await client.call_tool("all__trigger-sampling-request", {"prompt": "Hello"})
        assert "Sampled words" in sampled.content[0].text
        resource = (await client.list_resources()).resources[0]
        assert (await client.read_resource(resource.uri)).contents[0].text
        assert (await client.get_prompt("all__simple-prompt")).messages


NODE_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
const [command, ...args] = process.argv.slice(1);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
await client.listTools();
const result = await client.callTool({ name: "echo", arguments: { message: "a@example.com" } });
console.log(JSON.stringify(result));
await client.close();
"""


def test_a_node_client_whose_pipes_are_sockets():
    server = [real("node"), real("mcp-server-everything")]
    command = [real("node"), "--input-type=module", "-e", NODE_CLIENT, "--", *PROXY, "--", *server]
    result = json.loads(subprocess.check_output(command, cwd=PROGRAMS / "mcp"))
    assert result["content"][0]["text"].startswith("Echo: [EMAIL_")
