"""FastMCP's servers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.server import _message_version
from fastmcp.tools import FunctionTool, Tool, ToolResult
from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult
from fastmcp.utilities.versions import VersionSpec
from mcp.types import CallToolRequestParams, CallToolResult, InputRequiredResult

from airlock.core.call import running
from airlock.guard import Airlock
from airlock.integrations import serving
from airlock.integrations.adapter import Adapter
from airlock.integrations.entries import Entry
from airlock.mcp.jsonrpc import Message
from airlock.mcp.protocol import error_result

_ON_THE_WIRE = {"structured_content": "structuredContent", "is_error": "isError", "meta": "_meta"}


class AirlockMiddleware(Middleware):
    """Guards every tool of a server: `FastMCP(..., middleware=[AirlockMiddleware(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)

    async def on_list_tools(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Sequence[Tool]]
    ) -> Sequence[Tool]:
        caller, shown = serving.caller(self._adapter, _request(context)), []
        for tool in await call_next(context):
            if (entry := self._entry(tool, await _source(tool))).offer(caller):
                schema = serving.masked_schema(entry, caller, tool.output_schema)
                shown.append(tool.model_copy(update={"output_schema": schema}))
        return shown

    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, ToolResult]
    ) -> ToolResult:
        assert context.fastmcp_context
        server, message, request = (
            context.fastmcp_context.fastmcp,
            context.message,
            _request(context),
        )
        caller = serving.caller(self._adapter, request)
        if (tool := await _find(server, message)) is None:
            offered = [tool.name for tool in await server.list_tools()]
            return _as_result(error_result(self._adapter.unknown(message.name, offered, caller)))
        source = await _source(tool)
        call = serving.ServerCall(self._entry(tool, source), caller, message.arguments)
        if request and running.get() is None:  # a tool's own calls cannot answer the client
            # A function that runs on the event loop cannot wait for that loop to ask.
            request.params = call.take_round(request, getattr(source, "run_in_thread", True))

        reply: Any = None
        given: Message | None = None

        async def handler(arguments: Message) -> Message:
            nonlocal reply, given
            checked = context
            if arguments is not message.arguments:
                checked = context.copy(message=message.model_copy(update={"arguments": arguments}))
            given = _as_data(reply := await call_next(checked))
            return given

        data = await call.serve(handler)
        if data is given:
            return cast("ToolResult", reply)
        if reply is None or isinstance(reply, ToolResult) or data.get("isError"):
            return _as_result(data)
        return cast("ToolResult", type(reply).model_validate(data))  # an extension's own result

    def _entry(self, tool: Tool, source: Tool) -> Entry:
        function = getattr(source, "fn", None)
        return self._adapter.entry(tool.name, (tool.parameters, function, source is not tool))


def _request(context: MiddlewareContext[Any]) -> Any:
    """The SDK's own request; None where the host itself calls the server."""
    request = context.fastmcp_context and context.fastmcp_context.request_context
    return request and request._srctx


async def _find(server: Any, message: CallToolRequestParams) -> Any:
    """The tool that FastMCP will run."""
    version = _message_version(message.meta, None) if message.meta else None
    tool = await server.get_tool(message.name, version=version)
    if tool is None and (address := parse_hashed_backend_name(message.name)):
        return await server.get_tool_by_hash(*address, version=version)
    return tool


async def _source(tool: Any) -> Any:
    """The tool behind one that is mounted or transformed."""
    if type(tool) is FunctionTool:  # the usual case, and pydantic makes the other tests slow
        return tool
    if isinstance(tool, FastMCPProviderTool):
        version = VersionSpec(eq=tool.version) if tool.version else None
        return await _source(await tool._server.get_tool(tool._original_name, version=version))
    return await _source(parent) if (parent := getattr(tool, "parent_tool", None)) else tool


def _as_data(result: Any) -> Message:
    if isinstance(result, InputRequiredToolResult):
        result = result.input_required
    data: Message = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(result, ToolResult):
        return {_ON_THE_WIRE.get(name, name): value for name, value in data.items()}
    return data


def _as_result(data: Message) -> ToolResult:
    if data.get("resultType") == "input_required":
        return InputRequiredToolResult(InputRequiredResult.model_validate(data))
    result = CallToolResult.model_validate(data)
    is_object = isinstance(result.structured_content, dict | None)
    return (ToolResult if is_object else RawStructuredToolResult).model_construct(
        content=result.content,
        structured_content=result.structured_content,
        meta=result.meta,
        is_error=result.is_error,
    )
