"""LangChain's agents, and LangGraph's `ToolNode`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.messages.tool import tool_call
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import model_json_schema
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Send, interrupt

from airlock.approvals.request import ApprovalRequest
from airlock.core.context import AirlockContext
from airlock.core.plain import plain
from airlock.core.response import AirlockResponse
from airlock.core.tool import Kind
from airlock.guard import Airlock
from airlock.integrations.adapter import Adapter, Output
from airlock.integrations.exchange import Exchange

_SOURCE = "lc_source"  # LangChain's mark on a message that the user did not write
_BROKEN = "INVALID_JSON"  # the one argument of a call whose text LangChain could not read
_STOCK = (BaseTool._arun, StructuredTool._arun, Tool._arun)


class AirlockMiddleware(AgentMiddleware):
    """Guards every tool of an agent: `create_agent(..., middleware=[AirlockMiddleware(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        return _keep_broken_calls(request, handler(self._hide(request, Kind.SYNC)))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return _keep_broken_calls(request, await handler(self._hide(request, Kind.ASYNC)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if request.tool is None:
            return self._unknown(request, Kind.SYNC)
        call = _Exchange(self._adapter, request, request.tool, Kind.SYNC)
        if call.route.has_flow:
            self._adapter.catch_up(call.route, call.context, call.history, _read)
        return call.marked(call.run(lambda args: handler(call.request_with(args))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if request.tool is None:
            return self._unknown(request, Kind.ASYNC)
        call = _Exchange(self._adapter, request, request.tool, Kind.ASYNC)
        if call.route.has_flow:
            await self._adapter.catch_up_async(call.route, call.context, call.history, _read)
        return call.marked(await call.arun(lambda args: handler(call.request_with(args))))

    def _hide(self, request: ModelRequest, kind: Kind) -> ModelRequest:
        context = _caller(self._adapter, get_config(), _messages(request.state))
        # A dict stands for a tool that the model's provider runs.
        shown = [t for t in request.tools if isinstance(t, dict) or self._offers(t, context, kind)]
        return request if len(shown) == len(request.tools) else request.override(tools=shown)

    def _offers(self, tool: BaseTool, context: AirlockContext, kind: Kind) -> bool:
        return self._adapter.entry(tool.name, tool, kind, _describe).offer(context) is not None

    def _unknown(self, request: ToolCallRequest, kind: Kind) -> ToolMessage:
        context = _caller(self._adapter, request.runtime.config, _messages(request.state))
        offered = (t.name for t in request.runtime.tools if self._offers(t, context, kind))
        refusal = self._adapter.unknown(request.tool_call["name"], offered, context)
        return _message(request, str(refusal), status="error")


class _Exchange(Exchange):
    _reason = ""  # that the person gave for a rejection

    def __init__(
        self, adapter: Adapter, request: ToolCallRequest, tool: BaseTool, kind: Kind
    ) -> None:
        self._adapter, self._request, self.history = adapter, request, _messages(request.state)
        sent: Any = request.tool_call["args"]
        if _BROKEN in sent:
            sent = f"{sent[_BROKEN]} …"  # never valid, as other middleware has not seen inside it
        entry = adapter.entry(tool.name, tool, kind, _describe)
        super().__init__(entry, _caller(adapter, request.runtime.config, self.history), sent)

    def request_with(self, args: dict[str, Any]) -> ToolCallRequest:
        if args is (call := self._request.tool_call)["args"]:
            return self._request
        return self._request.override(tool_call={**call, "args": args})

    def refused(self, refusal: AirlockResponse) -> ToolMessage:
        if self._reason:
            refusal["fix_hints"] = [f"Their reason: {self.hide(self._reason)}", *refusal.fix_hints]
        return _message(self._request, str(refusal), status="error")

    def open(self, reply: Any) -> Any:
        if _is_plain(reply):
            return reply.content
        data: list[Any] = []
        self._rebuild(reply, data.append)
        return data

    def close(self, reply: Any, masked: Any) -> Any:
        items = iter([masked] if _is_plain(reply) else masked)
        return self._rebuild(reply, lambda item: next(items, None))  # the rest may have been cut

    def marked(self, reply: Any) -> Any:
        """Where nothing was masked, the user messages that a tool adds are still to be marked."""
        return reply if type(reply) is ToolMessage else self._rebuild(reply, lambda item: item)

    def is_failure(self, reply: Any) -> bool:
        last = reply[-1] if isinstance(reply, list) and reply else reply
        return getattr(last, "status", None) == "error"

    def noted(self, reply: Any, note: str) -> Any:
        reply = self.marked(reply)
        for message in _tool_messages(reply)[-1:]:
            if isinstance(message.content, str):
                message.content += f"\n\n{note}"
            else:
                message.content = [*message.content, {"type": "text", "text": note}]
        return reply

    def record(self, reply: Any) -> Any:
        messages = _tool_messages(self.marked(reply))
        return [messages[-1].content, messages[-1].artifact] if messages else ["", None]

    def restore(self, record: Any) -> ToolMessage:
        return _message(self._request, record[0], artifact=record[1])

    def _rebuild(self, value: Any, change: Callable[[Any], Any]) -> Any:
        """A reply, with `change` applied to each piece of data in it."""
        if isinstance(value, BaseMessage):
            if value.id and self._known.get(value.id) == value:
                return value  # a hand-off passes the conversation on
            parts = {"content": change(value.content) or ""}
            if getattr(value, "artifact", None) is not None:
                parts["artifact"] = change(value.artifact)  # type: ignore[attr-defined]
            if value.type == "human":
                parts["additional_kwargs"] = value.additional_kwargs | {_SOURCE: "tool"}
            return value.model_copy(update=parts)
        if isinstance(value, list) and all(isinstance(v, BaseMessage | Command) for v in value):
            return [self._rebuild(item, change) for item in value]
        if isinstance(value, Command):
            update = self._rebuild_state(value.update, change)
            return replace(value, update=update, goto=self._rebuild_goto(value.goto, change))
        return None if value is None else change(value)

    def _rebuild_state(self, state: Any, change: Callable[[Any], Any]) -> Any:
        if not (isinstance(state, dict) and (given := state.get("messages"))):
            return self._rebuild(state, change)
        messages = convert_to_messages(given) if isinstance(given, list) else given
        rebuilt = {"messages": self._rebuild(messages, change)}
        rest = change({key: item for key, item in state.items() if key != "messages"})
        return rest | rebuilt if isinstance(rest, dict) else rebuilt

    def _rebuild_goto(self, goto: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(goto, list | tuple):
            return type(goto)(self._rebuild_goto(target, change) for target in goto)
        if isinstance(goto, Send):
            goto = copy(goto)
            goto.arg = self._rebuild_state(goto.arg, change)
        return goto

    @cached_property
    def _known(self) -> dict[object, Any]:
        return {getattr(message, "id", None): message for message in self.history}

    @property
    def approver(self) -> Callable[..., Any] | None:  # type: ignore[override]
        return self._pause if _can_pause(self._request.runtime.config, self.history) else None

    def _pause(self, request: ApprovalRequest) -> object:
        """A resumed node runs again from its start, and gets its earlier answers in order."""
        call_id = self._request.tool_call["id"]
        shown = {"type": "tool_approval", "tool_call_id": call_id, "name": request.tool_name}
        question = shown | {"args": plain(request.args), "description": request.describe()}
        for turn in count():
            try:
                answer = interrupt(question)
            except GraphInterrupt:
                self._adapter.show(request, call_id, request.rules, turn)
                raise
            if not self._adapter.has_changed(request, call_id, request.rules, turn):
                break
        return self._decision(answer)

    def _decision(self, answer: Any) -> object:
        """Takes `True`, or a decision as `HumanInTheLoopMiddleware` does. All else is a no."""
        match answer:
            case {"decisions": [only]}:
                return self._decision(only)
            case {"type": "edit", "edited_action": {"args": {**args}}}:
                return args
            case True | {"type": "approve"}:
                return True
            case {"type": "reject", "message": str(reason)}:
                self._reason = reason
        return False


def _caller(adapter: Adapter, config: Mapping[str, Any], messages: Sequence[Any]) -> AirlockContext:
    """Without a thread, a conversation is known by its first message."""
    session = config.get("configurable", {}).get("thread_id")
    if session is None and messages and (first := getattr(messages[0], "id", None)):
        session = f"{first}:{hash(str(messages[0].content)):x}"
    return adapter.caller(session)


def _keep_broken_calls(request: ModelRequest, response: Any) -> Any:
    """LangChain sets a call with broken JSON aside and ends the run. Ours gets its refusal."""
    names = {tool.name for tool in request.tools if not isinstance(tool, dict)}
    for message in response.result:
        for call in list(getattr(message, "invalid_tool_calls", ())):
            if call["name"] in names and call["id"]:
                message.invalid_tool_calls.remove(call)
                args = {_BROKEN: call["args"]}
                message.tool_calls.append(tool_call(name=call["name"], args=args, id=call["id"]))
    return response


def _message(request: ToolCallRequest, content: Any, **more: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **more)


def _is_plain(reply: Any) -> bool:
    return type(reply) is ToolMessage and reply.artifact is None


def _tool_messages(reply: Any) -> list[ToolMessage]:
    if isinstance(reply, Command):
        update = reply.update
        return _tool_messages(update.get("messages") if isinstance(update, dict) else update)
    if isinstance(reply, list):
        return [message for item in reply for message in _tool_messages(item)]
    return [reply] if isinstance(reply, ToolMessage) else []


def _describe(tool: BaseTool, kind: Kind) -> tuple[Any, ...]:
    """The schema that the model is shown, and the function that the tool will call."""
    function, wrapped = getattr(tool, "func", None) or tool._run, False
    if kind is Kind.ASYNC and type(tool)._arun in _STOCK:
        function = getattr(tool, "coroutine", None) or function
    elif kind is Kind.ASYNC:  # a tool's own `_arun` may call its decorated `_run`, or not
        wrapped = hasattr(function, "__airlock__") and not hasattr(tool._arun, "__airlock__")
        function = function if wrapped else tool._arun
    if isinstance(tool, Tool) and not tool.args_schema:  # one text, under a name of LangChain's
        return convert_to_openai_tool(tool)["function"]["parameters"], function, wrapped
    schema = tool.tool_call_schema  # converting it would cut recursive models short
    return schema if isinstance(schema, dict) else model_json_schema(schema), function, wrapped


def _messages(state: Any) -> Sequence[Any]:
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return found or ()


def _read(messages: Sequence[Any], start: int) -> Iterator[str | Output]:
    for message in messages[start:]:
        if isinstance(message, ToolMessage):
            yield Output(message.name or "an earlier tool")
        elif isinstance(message, HumanMessage):
            source = message.additional_kwargs.get(_SOURCE)
            yield Output(str(source)) if source else str(message.text)


def _can_pause(config: Mapping[str, Any], messages: Sequence[Any]) -> bool:
    """Resuming runs the whole node again, so the call must be the only one in it."""
    if config.get("configurable", {}).get("__pregel_checkpointer") is None:
        return False
    sent = "__pregel_push" in config.get("metadata", {}).get("langgraph_path", ())
    return sent or (bool(messages) and len(getattr(messages[-1], "tool_calls", ())) == 1)
