"""The OpenAI Agents SDK."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from inspect import isawaitable
from typing import Any

from agents import FunctionTool, ItemHelpers, RunContextWrapper, Tool, ToolOutputText
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from pydantic_core import to_json

from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.errors import Blocked, SetupError, is_control_flow
from airlock.core.response import AirlockResponse
from airlock.doors import awaiting
from airlock.guard import Airlock
from airlock.integrations.adapter import Adapter, Output, Recent
from airlock.integrations.exchange import Exchange
from airlock.mcp.contents import objects

# The SDK's own mark on an output that need not fit the tool's output schema.
_IS_ERROR = "_function_tool_default_failure_handled"

# The SDK names no session, so a run is known by the calls that it has in common with another.
_sessions: Recent[object, str] = Recent()


def guard_tools(guard: Airlock, tools: Iterable[Tool]) -> list[Tool]:
    """Guarded copies of function tools, for `Agent(tools=...)`."""
    adapter, guarded = Adapter(guard), list[Tool]()
    for tool in tools:
        if not isinstance(tool, FunctionTool):
            raise SetupError(
                f"guard_tools cannot guard a {type(tool).__name__}. Make it a @function_tool, or "
                "list it as unguarded: tools=[*guard_tools(guard, others), tool]."
            )
        owner = getattr(tool.on_invoke_tool, "__self__", None)
        is_guarded = isinstance(owner, _Guarded) and owner.adapter.guard is guard
        guarded.append(tool if is_guarded else _Guarded(adapter, tool).tool)
    return guarded


class _Guarded:
    def __init__(self, adapter: Adapter, tool: FunctionTool) -> None:
        self.adapter, self._original = adapter, tool
        # The pipeline must see the tool's exception before the SDK makes an output of it.
        self._raising = set_function_tool_failure_error_function(copy(tool), None)
        schema = tool.params_json_schema
        schema = _relaxed(schema) if tool.strict_json_schema else schema
        self._entry = adapter.entry(tool.name, (schema, getattr(tool, "__wrapped__", None)))
        if self._entry.fault:
            raise self._entry.fault
        self.tool = copy(tool)
        self.tool.on_invoke_tool = self._invoke
        self.tool.is_enabled = self._is_enabled
        self._expect_questions()

    def _expect_questions(self) -> None:
        """Under any function here the SDK pauses on malformed JSON, so set it only if needed."""
        own = self._original.needs_approval
        if callable(own) or (not own and self._entry.may_ask):
            self.tool.needs_approval = self._needs_approval

    async def _is_enabled(self, ctx: RunContextWrapper[Any], agent: Any) -> bool:
        if not ctx.usage.requests:
            vars(ctx.usage)["airlock_fresh"] = True
            self._expect_questions()  # the policy may have been reloaded
        if agent.mcp_servers:
            warnings.warn(
                f"Airlock does not guard the mcp_servers of agent {agent.name!r}. Put airlock "
                "proxy before them, or give their function tools to guard_tools.",
                stacklevel=1,
            )
        context = self.adapter.caller(vars(ctx.usage).get("airlock_session"))
        offered = self._entry.offer(context) is not None
        return offered and await _setting(self._original.is_enabled, ctx, agent)

    async def _needs_approval(
        self, ctx: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        call = Call(self._entry.tool, await self._caller(ctx, call_id), args)
        if await self._entry.would_ask(call):
            return True
        if not callable(own := self._original.needs_approval):
            return False
        # The tool's own condition must see what will run, with placeholders and defaults filled in.
        call.restart(args)
        screen = self._entry.screen(call)
        if (code := (await awaiting.aside(screen, screen.check, call)).code) is not None:
            return bool(code != "invalid_arguments")
        return await _setting(own, ctx, call.args, call_id)

    async def _caller(self, ctx: RunContextWrapper[Any], call_id: str) -> AirlockContext:
        session, history = _session(ctx, (self.tool.name, call_id))
        context = self.adapter.caller(session)
        if self._entry.has_flow:
            await self.adapter.catch_up_async(self._entry, context, history, _read)
        return context

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        call = _Exchange(self._entry, await self._caller(ctx, ctx.tool_call_id), arguments)
        call.ctx, call.is_typed = ctx, bool(self.tool.output_json_schema)
        invoke = self._raising.on_invoke_tool
        try:
            return await call.arun(lambda args: invoke(ctx, to_json(args).decode()))
        except Exception as error:
            # A tool that was built by hand has none of the SDK's handling of errors.
            by_hand = not hasattr(self._original.on_invoke_tool, "__agents_bind_function_tool__")
            if by_hand or isinstance(error, Blocked) or is_control_flow(error):
                raise
            output = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._original, context=ctx, error=error
            )
            if output is None:
                raise
            return output


class _Exchange(Exchange):
    ctx: ToolContext[Any]
    is_typed: bool

    @property
    def approver(self) -> Callable[..., bool] | None:  # type: ignore[override]
        """Only for this very call: an `always_approve` covers arguments that nobody saw."""
        records = self.ctx._approvals.values()
        approved = any(self.ctx.tool_call_id in record.approved for record in records)
        return (lambda request: True) if approved else None

    def refused(self, refusal: AirlockResponse) -> str:
        setattr(self.ctx, _IS_ERROR, True)
        return str(refusal)

    def noted(self, reply: Any, note: str) -> Any:
        if self.is_typed:
            return reply
        call = ResponseFunctionToolCall(type="function_call", name="", arguments="", call_id="")
        if isinstance(ItemHelpers.tool_call_output_item(call, reply)["output"], str):
            return super().noted(reply, note)
        return [*(reply if isinstance(reply, list) else [reply]), ToolOutputText(text=note)]


async def _setting(setting: Any, *args: Any) -> bool:
    value = setting(*args) if callable(setting) else setting
    return bool(await value if isawaitable(value) else value)


def _session(ctx: RunContextWrapper[Any], call: tuple[str, str]) -> tuple[str, Sequence[Any]]:
    """The run's session, and the conversation that it began with.

    The session is kept on `usage`, the one object that every context of a run shares.
    """
    run = vars(ctx.usage)
    is_fresh = "airlock_fresh" in run
    if group := getattr(getattr(ctx, "run_config", None), "group_id", None):
        run["airlock_session"] = group
    elif "airlock_session" not in run:
        items = (
            item
            for item in ctx.turn_input
            if isinstance(item, dict) and item.get("type") == "function_call"
        )
        earlier = [(item.get("name"), item.get("call_id")) for item in items]
        known = map(_sessions.get, reversed(earlier if is_fresh else [*earlier, call]))
        run["airlock_session"] = next(filter(None, known), None) or os.urandom(12).hex()
    history: list[Any] = ctx.turn_input
    if not is_fresh:  # resumed, or handed over: what it has read is not known
        history = [*history, {"type": "function_call", "name": "an earlier tool"}]
    return _sessions.put(call, run["airlock_session"]), history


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


def _relaxed(strict: Any) -> Any:
    """A strict schema requires every parameter, though the SDK does not."""
    schema = deepcopy(strict)
    for part in objects(schema):
        if part.get("type") == "object" and "required" in part:
            members = part.get("properties", {})
            part["required"] = [n for n in part["required"] if not _is_optional(members.get(n, {}))]
    return schema


def _is_optional(member: Any) -> bool:
    return "default" in member or {"type": "null"} in member.get("anyOf", ())
