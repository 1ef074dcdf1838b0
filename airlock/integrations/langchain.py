"""LangChain's agents, and LangGraph's `ToolNode`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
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
from airlock.integrations.exchange import Exchange, Parcel

_SOURCE = "lc_source"  # LangChain's mark on a message that the user did not write

Close = Callable[[Iterator[Any]], Any]  # takes the masked data, in the order of its opening


class AirlockMiddleware(AgentMiddleware):
    """Guards every tool of an agent: `create_agent(..., middleware=[AirlockMiddleware(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[..., Any]) -> Any:
        return handler(self._hide(request, Kind.SYNC))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(self._hide(request, Kind.ASYNC))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if request.tool is None:
            return self._unknown(request, Kind.SYNC)
        call = self._begin(request, request.tool, Kind.SYNC)
        self._adapter.catch_up(call.route, call.context, call.history, _read)
        return call.reply(call.run(lambda args: handler(call.request_with(args))))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if request.tool is None:
            return self._unknown(request, Kind.ASYNC)
        call = self._begin(request, request.tool, Kind.ASYNC)
        await self._adapter.catch_up_async(call.route, call.context, call.history, _read)
        return call.reply(await call.arun(lambda args: handler(call.request_with(args))))

    def _hide(self, request: ModelRequest, kind: Kind) -> ModelRequest:
        context = self._caller(get_config(), _messages(request.state))
        # A dict stands for a tool that the model's provider runs.
        shown = [t for t in request.tools if isinstance(t, dict) or self._offers(t, context, kind)]
        return request if len(shown) == len(request.tools) else request.override(tools=shown)

    def _offers(self, tool: BaseTool, context: AirlockContext, kind: Kind) -> bool:
        return self._adapter.entry(tool.name, tool, _describe, kind).offer(context) is not None

    def _caller(self, config: Mapping[str, Any], messages: Sequence[Any]) -> AirlockContext:
        """Without a thread, a conversation is known by its first message."""
        session = config.get("configurable", {}).get("thread_id")
        if session is None and messages and (first := getattr(messages[0], "id", None)):
            session = f"{first}:{hash(str(messages[0].content)):x}"
        return self._adapter.caller(session)

    def _begin(self, request: ToolCallRequest, tool: BaseTool, kind: Kind) -> _Exchange:
        messages, config = _messages(request.state), request.runtime.config
        entry = self._adapter.entry(tool.name, tool, _describe, kind)
        call = _Exchange(entry, self._caller(config, messages), request.tool_call["args"])
        call.asked_for, call.history = request, messages
        if _can_pause(config, messages):
            call.approver = partial(self._pause, request.tool_call["id"])
        return call

    def _unknown(self, request: ToolCallRequest, kind: Kind) -> ToolMessage:
        context = self._caller(request.runtime.config, _messages(request.state))
        offered = (t.name for t in request.runtime.tools if self._offers(t, context, kind))
        refusal = self._adapter.unknown(request.tool_call["name"], offered, context)
        return _message(request, str(refusal), status="error")

    def _pause(self, call_id: str | None, request: ApprovalRequest) -> object:
        """A resumed node runs again from its start, and gets its earlier answers in order."""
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
        return _decision(answer)


class _Exchange(Exchange):
    asked_for: ToolCallRequest
    history: Sequence[Any]

    def request_with(self, args: dict[str, Any]) -> ToolCallRequest:
        return self.asked_for.override(tool_call={**self.asked_for.tool_call, "args": args})

    def open(self, reply: Any) -> Parcel:
        contents = _Contents(self.history)
        close, data = contents.open(reply), contents.data
        last = reply[-1] if isinstance(reply, list) and reply else reply
        failed = getattr(last, "status", None) == "error"
        record = [_said(reply), getattr(last, "artifact", None)] if self.tool.facts.once else None
        if len(data) == 1:
            return Parcel(data[0], lambda masked: close(iter([masked])), failed, record)
        return Parcel(data, lambda masked: close(iter(masked)), failed, record)

    def restore(self, record: Any) -> ToolMessage:
        return _message(self.asked_for, record[0], artifact=record[1])

    def reply(self, outcome: AirlockResponse) -> Any:
        if not outcome.ok:
            return _message(self.asked_for, str(outcome), status="error")
        reply = outcome.result
        if self.parcel is None and not isinstance(reply, ToolMessage):
            # The decorator has masked it, but has not marked the user messages that it adds.
            parcel = self.open(reply)
            reply = parcel.close(parcel.data)
        if note := self.note:
            for message in _tool_messages(reply)[-1:]:
                if isinstance(message.content, str):
                    message.content += f"\n\n{note}"
                else:
                    message.content = [*message.content, {"type": "text", "text": note}]
        return reply


def _message(request: ToolCallRequest, content: Any, **more: Any) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **more)


class _Contents:
    """The data in a tool's reply. Each `open` gives the function that rebuilds its part."""

    def __init__(self, history: Sequence[Any]) -> None:
        self.data: list[Any] = []
        self._history = history

    def open(self, value: Any) -> Close:
        if isinstance(value, BaseMessage):
            return self._open_message(value)
        if isinstance(value, Command):
            update, goto = self._open_update(value.update), self._open_goto(value.goto)
            return lambda new: replace(value, update=update(new), goto=goto(new))
        if isinstance(value, list) and all(isinstance(v, BaseMessage | Command) for v in value):
            items = [*map(self.open, value)]
            return lambda new: [item(new) for item in items]
        self.data.append(value)
        return next

    @cached_property
    def _known(self) -> dict[object, Any]:
        return {getattr(message, "id", None): message for message in self._history}

    def _open_message(self, message: Any) -> Close:
        if message.id and self._known.get(message.id) == message:
            return lambda new: message  # a hand-off passes the conversation on
        parts = {"content": message.content}
        if (artifact := vars(message).get("artifact")) is not None:
            parts["artifact"] = artifact
        self.data += parts.values()

        def close(new: Iterator[Any]) -> Any:
            changes = {name: item for name, old in parts.items() if (item := next(new)) is not old}
            if message.type == "human":
                changes["additional_kwargs"] = message.additional_kwargs | {_SOURCE: "tool"}
            return message.model_copy(update=changes) if changes else message

        return close

    def _open_update(self, update: Any) -> Close:
        if not (isinstance(update, dict) and (given := update.get("messages"))):
            return self.open(update)
        rest = self.open({key: item for key, item in update.items() if key != "messages"})
        messages = self.open(convert_to_messages(given) if isinstance(given, list) else given)
        return lambda new: rest(new) | {"messages": messages(new)}

    def _open_goto(self, goto: Any) -> Close:
        if isinstance(goto, list | tuple):
            targets = [*map(self._open_goto, goto)]
            return lambda new: type(goto)(target(new) for target in targets)
        if not isinstance(goto, Send):
            return lambda new: goto
        state = self._open_update(goto.arg)

        def close(new: Iterator[Any]) -> Send:
            send = copy(goto)
            send.arg = state(new)
            return send

        return close


def _tool_messages(reply: Any) -> list[ToolMessage]:
    if isinstance(reply, Command):
        update = reply.update
        return _tool_messages(update.get("messages") if isinstance(update, dict) else update)
    if isinstance(reply, list):
        return [message for item in reply for message in _tool_messages(item)]
    return [reply] if isinstance(reply, ToolMessage) else []


def _said(reply: Any) -> Any:
    return messages[-1].content if (messages := _tool_messages(reply)) else ""


def _describe(tool: BaseTool, kind: Kind) -> tuple[Mapping[str, Any], object]:
    """The schema that the model is shown, and the function that the tool will call."""
    names = ("coroutine", "func", "_arun", "_run") if kind is Kind.ASYNC else ("func", "_run")
    functions = (getattr(tool, name, None) for name in names)
    decorated = next((f for f in functions if hasattr(f, "__airlock__")), None)
    if kind is Kind.ASYNC and getattr(tool, "coroutine", None):
        decorated = tool.coroutine  # type: ignore[attr-defined]
    return convert_to_openai_tool(tool)["function"].get("parameters", {}), decorated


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


def _decision(answer: Any) -> object:
    """Takes `True`, or a decision as `HumanInTheLoopMiddleware` does. All else is a no."""
    match answer:
        case {"decisions": [only]}:
            return _decision(only)
        case {"type": "edit", "edited_action": {"args": {**args}}}:
            return args
        case True | {"type": "approve"}:
            return True
    return False
