"""An agent on the protocol's own library, which makes whatever request the test tells it to."""

import asyncio

import acp
from acp.schema import PermissionOption, ToolCallStart, ToolCallUpdate

KINDS = ("allow_always", "allow_once", "reject_once")


class Puppet:
    def on_connect(self, editor):
        self.editor = editor

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **_):
        return acp.NewSessionResponse(session_id="s")

    async def prompt(self, **_):
        return acp.PromptResponse(stop_reason="end_turn")

    async def ext_method(self, method, params):
        if method == "request_permission":
            options = [PermissionOption(option_id=k, name=k, kind=k) for k in KINDS]
            params = {"tool_call": ToolCallUpdate(**params), "options": options}
        elif method == "session_update":
            params = {"update": ToolCallStart(session_update="tool_call", title="", **params)}
        try:
            reply = await getattr(self.editor, method)(**{"session_id": "s"} | params)
        except acp.RequestError as error:
            return {"error": str(error), "data": error.data}
        return reply.model_dump(exclude_none=True) if reply else {}


asyncio.run(acp.run_agent(Puppet()))
