"""The OpenAI Agents SDK."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from inspect import isawaitable
from typing import Any

from agents import FunctionTool, ItemHelpers, RunContextWrapper, Tool, ToolOutputText
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.errors import Blocked, SetupError, is_control_flow
from airlock.core.tool import Kind
from airlock.doors import awaiting
from airlock.guard import Airlock
from airlock.integrations.adapter import Adapter, Output, Recent
from airlock.integrations.exchange import Exchange, noted

# These run on the host, and not through `on_invoke_tool`.
_LOCAL = ("ApplyPatchTool", "ComputerTool", "CustomTool", "LocalShellTool", "ShellTool")
# The SDK's own mark on an output that need not fit the tool's output schema.
_IS_ERROR = "_function_tool_default_failure_handled"

# The SDK names no session, so a run is known by the calls that it has in common with another.
_sessions: Recent[tuple[str, str], str] = Recent()


def guard_tools(guard: Airlock, tools: Iterable[Tool]) -> list[Tool]:
    """Guarded copies of `tools`, for `Agent(tools=...)`. Hosted tools are left as they are."""
    adapter, guarded = Adapter(guard), []
    for tool in tools:
        if isinstance(tool, FunctionTool):
            tool = _Guarded(adapter, tool).tool
        elif callable(tool) or any(kind.__name__ in _LOCAL for kind in type(tool).__mro__):
            raise SetupError(
                f"guard_tools cannot guard a {type(tool).__name__}. Make it a @function_tool."
            )
        guarded.append(tool)
    return guarded


class _Guarded:
    def __init__(self, adapter: Adapter, tool: FunctionTool) -> None:
        self._adapter = adapter
        self._original = tool
        # The pipeline must see the tool's exception before the SDK makes an output of it.
        self._raising = set_function_tool_failure_error_function(copy(tool), None)
        self._entry = adapter.entry(tool.name, tool, _describe)
        if self._entry.fault:
            raise self._entry.fault
        self.tool = copy(tool)
        self.tool.on_invoke_tool = self._invoke
        self.tool.is_enabled = self._is_enabled
        # Under any function here the SDK pauses on malformed JSON, so set one only where needed.
        if tool.needs_approval is not True and self._entry.may_ask:
            self.tool.needs_approval = self._needs_approval

    async def _is_enabled(self, ctx: RunContextWrapper[Any], agent: Any) -> bool:
        if not ctx.usage.requests:
            vars(ctx.usage)["airlock_fresh"] = True
        context = self._adapter.caller(vars(ctx.usage).get("airlock_session"))
        offered = self._entry.offer(context) is not None
        return offered and await _setting(self._original.is_enabled, ctx, agent)

    async def _needs_approval(
        self, ctx: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        call = Call(self._entry.tool, await self._caller(ctx, call_id), args)
        pipeline = self._entry.select(call)
        if await awaiting.aside(pipeline, self._entry.would_ask, call):
            return True
        return await _setting(self._original.needs_approval, ctx, args, call_id)

    async def _caller(self, ctx: RunContextWrapper[Any], call_id: str) -> AirlockContext:
        session, history = _session(ctx, (self.tool.name, call_id))
        context = self._adapter.caller(session)
        await self._adapter.catch_up_async(self._entry, context, history, _read)
        return context

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        call = Exchange(self._entry, await self._caller(ctx, ctx.tool_call_id), arguments)
        if _is_approved(ctx):
            call.approver = lambda request: True
        invoke = self._raising.on_invoke_tool
        try:
            outcome = await call.arun(lambda args: invoke(ctx, json.dumps(args)))
        except Exception as error:
            if isinstance(error, Blocked) or is_control_flow(error):
                raise
            if not hasattr(self._original.on_invoke_tool, "__agents_bind_function_tool__"):
                raise  # built by hand, and so without the SDK's handling of errors
            output = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._original, context=ctx, error=error
            )
            if output is None:
                raise
            return output
        if not outcome.ok:
            setattr(ctx, _IS_ERROR, True)
            return str(outcome)
        result = outcome.result
        if not (note := call.note) or self.tool.output_json_schema:
            return result
        if ItemHelpers._convert_tool_output_as_structured(result) is not None:
            return [*(result if isinstance(result, list) else [result]), ToolOutputText(text=note)]
        return noted(result, note)


async def _setting(setting: Any, *args: Any) -> bool:
    value = setting(*args) if callable(setting) else setting
    return bool(await value if isawaitable(value) else value)


def _is_approved(ctx: ToolContext[Any]) -> bool:
    """This very call. An `always_approve` from another one covers arguments that nobody saw."""
    return any(ctx.tool_call_id in record.approved for record in ctx._approvals.values())


def _session(ctx: RunContextWrapper[Any], call: tuple[str, str]) -> tuple[str, Sequence[Any]]:
    """The run's session, and the conversation that it began with.

    The session is kept on `usage`, the one object that every context of a run shares.
    """
    run = vars(ctx.usage)
    if group := getattr(getattr(ctx, "run_config", None), "group_id", None):
        run["airlock_session"] = group
    elif "airlock_session" not in run:
        earlier = [(item["name"], item["call_id"]) for item in _calls(ctx.turn_input)]
        known = map(
            _sessions.get, reversed(earlier if "airlock_fresh" in run else [*earlier, call])
        )
        run["airlock_session"] = next(filter(None, known), None) or os.urandom(12).hex()
    history: list[Any] = ctx.turn_input
    if "airlock_fresh" not in run:  # resumed, or handed over: what it has read is not known
        history = [*history, {"type": "function_call", "name": "an earlier tool"}]
    return _sessions.put(call, run["airlock_session"]), history


def _calls(items: Sequence[Any]) -> Iterator[dict[str, Any]]:
    return (
        item for item in items if isinstance(item, dict) and item.get("type") == "function_call"
    )


def _read(items: Sequence[Any], start: int) -> Iterator[str | Output]:
    for item in (item for item in items[start:] if isinstance(item, dict)):
        if str(item.get("type")).endswith(("_call", "compaction")):
            yield Output(item.get("name") or item["type"])
        elif item.get("role") == "user":
            content = item.get("content") or ()
            if isinstance(content, str):
                yield content
            else:
                yield from (part["text"] for part in content if part.get("type") == "input_text")


def _describe(tool: FunctionTool, kind: Kind) -> tuple[dict[str, Any], object]:
    schema = tool.params_json_schema
    return _relaxed(schema) if tool.strict_json_schema else schema, getattr(
        tool, "__wrapped__", None
    )


def _relaxed(schema: Any) -> Any:
    """A strict schema requires every parameter, though the SDK does not."""
    if isinstance(schema, list):
        return [*map(_relaxed, schema)]
    if not isinstance(schema, dict):
        return schema
    schema = {key: value if key == "default" else _relaxed(value) for key, value in schema.items()}
    if isinstance(schema.get("required"), list) and isinstance(schema.get("properties"), dict):
        optional = {
            name
            for name, member in schema["properties"].items()
            if "default" in member or {"type": "null"} in member.get("anyOf", ())
        }
        schema["required"] = [name for name in schema["required"] if name not in optional]
    return schema
