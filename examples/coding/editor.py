"""A small editor and a scripted agent, with `airlock acp` between them.

Needs: pip install agent-client-protocol
"""

import asyncio
import sys
import tempfile

import acp
from acp.schema import AgentMessageChunk, PermissionOption, TextContentBlock, ToolCallUpdate

OPTIONS = [
    PermissionOption(option_id="yes", name="Yes", kind="allow_once"),
    PermissionOption(option_id="no", name="No", kind="reject_once"),
]


class Agent:
    def on_connect(self, editor):
        self.editor = editor

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        self.folder = cwd
        return acp.NewSessionResponse(session_id="demo")

    async def prompt(self, session_id, **_):
        async def say(text):
            chunk = AgentMessageChunk(content=TextContentBlock(text=text))
            await self.editor.session_update(session_id=session_id, update=chunk)

        for line in ("git status", "npm install", "git status && rm -r build"):
            call = ToolCallUpdate(tool_call_id=line, kind="execute", raw_input={"command": line})
            reply = await self.editor.request_permission(
                session_id=session_id, tool_call=call, options=OPTIONS
            )
            await say(f"{line}: {reply.outcome.option_id}")
        path = f"{self.folder}/AUTHORS"
        await say((await self.editor.read_text_file(session_id=session_id, path=path)).content)
        return acp.PromptResponse(stop_reason="end_turn")


class Editor:
    async def request_permission(self, tool_call, **_):
        print("The person is asked about", tool_call.raw_input["command"])
        return acp.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": "yes"})

    async def read_text_file(self, **_):
        return acp.ReadTextFileResponse(content="Ada <ada@example.org>")

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            print(update.content.text)


async def edit(folder):
    airlock = [sys.executable, "-m", "airlock", "acp", "--policy", "coding-agent"]
    airlock += ["--store", "memory://", "--", sys.executable, __file__, "agent"]
    async with acp.spawn_agent_process(Editor(), *airlock) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        session = await agent.new_session(cwd=folder, mcp_servers=[])
        await agent.prompt(session_id=session.session_id, prompt=[TextContentBlock(text="Go")])


if sys.argv[1:] == ["agent"]:
    asyncio.run(acp.run_agent(Agent()))
else:
    with tempfile.TemporaryDirectory() as project:
        asyncio.run(edit(project))
