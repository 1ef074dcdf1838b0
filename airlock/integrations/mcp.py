"""The MCP SDK's `MCPServer`."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any

from mcp.server.context import CallNext, HandlerResult
from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from airlock.core.errors import SetupError
from airlock.guard import Airlock
from airlock.integrations import serving
from airlock.integrations.adapter import Adapter
from airlock.integrations.entries import Entry
from airlock.integrations.serving import Request
from airlock.mcp.jsonrpc import INVALID_PARAMS, Message
from airlock.mcp.protocol import error_result

_MAY_BE_DECODED = re.compile(r"\s*(?:[\[{]|null)").match


class AirlockMiddleware:
    """Guards every tool of a server: `MCPServer(..., middleware=[AirlockMiddleware(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)

    async def __call__(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method == "tools/call":
            return await self._call(ctx, call_next)
        if ctx.method == "tools/list":
            return await self._list(ctx, call_next)
        return await call_next(ctx)

    async def _list(self, ctx: Request, call_next: CallNext) -> Message:
        tools, context = _server(call_next)._tool_manager, serving.caller(self._adapter, ctx)
        result, shown = _as_data(await call_next(ctx)), []
        for listed in result["tools"]:
            tool = tools.get_tool(listed["name"])
            if tool and (entry := self._entry(tool)).offer(context):
                shown.append(definition := dict(listed))
                own = definition.pop("outputSchema", None)
                if schema := serving.masked_schema(entry, context, own):
                    definition["outputSchema"] = schema
        private = {"cacheScope": "private"} if serving.is_stateless(ctx) else {}
        return result | {"tools": shown} | private

    async def _call(self, ctx: Request, call_next: CallNext) -> Message:
        tools, context = _server(call_next)._tool_manager, serving.caller(self._adapter, ctx)
        sent = ctx.params or {}
        if not isinstance(name := sent.get("name"), str):
            raise MCPError(INVALID_PARAMS, "tools/call needs the tool's name, as text.")
        if (tool := tools.get_tool(name)) is None:
            offered = (t.name for t in tools.list_tools() if self._entry(t).offer(context))
            refusal = self._adapter.unknown(name, offered, context)
            return error_result(refusal, serving.is_stateless(ctx))
        call = serving.ServerCall(self._entry(tool), context, _as_read(tool, sent.get("arguments")))
        params = call.take_round(ctx)

        async def handler(arguments: Message) -> Message:
            if params is sent and arguments is sent.get("arguments"):
                return _as_data(await call_next(ctx))
            return _as_data(
                await call_next(replace(ctx, params={**params, "arguments": arguments}))
            )

        return await call.serve(handler)

    def _entry(self, tool: Any) -> Entry:
        return self._adapter.entry(tool.name, (tool.parameters, tool.fn))


def _as_read(tool: Any, arguments: Any) -> Any:
    """The SDK decodes JSON text even for a parameter such as `str | list[str]`."""
    for value in arguments.values() if type(arguments) is dict else ():
        if type(value) is str and _MAY_BE_DECODED(value):
            return tool.fn_metadata.pre_parse_json(arguments)
    return arguments


def _as_data(result: HandlerResult) -> Message:
    if isinstance(result, BaseModel):  # from another middleware
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return result or {}


def _server(call_next: Any) -> MCPServer[Any]:
    """The SDK does not tell a middleware its server. The end of the chain leads to it."""
    while isinstance(call_next, partial):
        call_next = call_next.args[-1]
    runner = call_next.__closure__[call_next.__code__.co_freevars.index("self")].cell_contents
    listing = runner.server.get_request_handler("tools/list")
    if not isinstance(server := getattr(listing and listing.handler, "__self__", None), MCPServer):
        raise SetupError("AirlockMiddleware needs an MCPServer. Put airlock proxy before others.")
    return server
