"""Pydantic AI's agents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import TextContent, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from airlock.approvals.request import ApprovalRequest
from airlock.core.response import AirlockResponse
from airlock.doors import awaiting, raw
from airlock.guard import Airlock
from airlock.integrations.adapter import Adapter, Output
from airlock.integrations.entries import Entry
from airlock.integrations.exchange import Exchange

_UNKNOWN = "unknown_tool"
_PARTS = ("return_value", "content", "metadata")  # of a `ToolReturn`


class AirlockCapability(AbstractCapability[Any]):
    """Guards every tool of an agent: `Agent(..., capabilities=[AirlockCapability(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A guard cannot be written in an agent spec."""

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Hidden here and not in `prepare_tools`, a tool that is called anyway gets its refusal."""
        context = self._adapter.caller(ctx.conversation_id, ctx.user_id)
        parameters = request_context.model_request_parameters
        shown = [
            tool for tool in parameters.function_tools if self._entry(ctx, tool).offer(context)
        ]
        if len(shown) == len(parameters.function_tools):
            return request_context
        request_context.model_request_parameters = replace(parameters, function_tools=shown)
        # The framework's own answer to an unknown name would list the hidden tools.
        for part in request_context.messages[-1].parts:
            if isinstance(part, ToolReturnPart) and part.retry and part.retry.cause == _UNKNOWN:
                names = (tool.name for tool in (*shown, *parameters.output_tools))
                part.content = str(self._adapter.unknown(part.tool_name, names, context))
        return request_context

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        exchange = self._begin(ctx, tool_def, args)
        read = partial(_read, ctx.prompt)
        await self._adapter.catch_up_async(exchange.route, exchange.context, ctx.messages, read)
        if tool_def.kind == "external":  # the host runs it, so this is the last hook
            return await exchange.arun(handler)
        screen = exchange.route.screen(exchange)
        if not await awaiting.aside(screen, screen.admit, exchange):
            exchange.refused(raw.respond(exchange))
        try:
            return await handler(exchange.args)
        except (ValidationError, ModelRetry, ToolFailed) as error:
            if not exchange.restored:
                raise
            text = exchange.hide(str(error))
        raise ToolFailed(text)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        exchange = self._begin(ctx, tool_def, call.args)
        exchange.approver = partial(self._pause, ctx, call)

        async def execute(checked: dict[str, Any]) -> Any:
            validated = args
            if any(answer.edited for answer in exchange.answers):
                validator = _tool(ctx, tool_def.name).args_validator
                validated = validator.validate_python(checked, context=ctx.validation_context)
            return await handler(validated)

        try:
            return await exchange.arun(execute)
        except (ToolRetryError, ToolFailedError) as error:
            name = "tool_retry" if isinstance(error, ToolRetryError) else "tool_failed"
            part = getattr(error, name)
            setattr(error, name, replace(part, content=exchange.hide(part.content)))
            raise

    def _entry(self, ctx: RunContext[Any], tool_def: ToolDefinition) -> Entry:
        tool = _tool(ctx, tool_def.name)
        while inner := getattr(tool, "source_tool", None):
            tool = inner
        owner = getattr(getattr(tool, "call_func", None), "__self__", None)
        source = (tool_def.parameters_json_schema, getattr(owner, "function", None))
        return self._adapter.entry(tool_def.name, source)

    def _begin(self, ctx: RunContext[Any], tool_def: ToolDefinition, args: Any) -> _Exchange:
        entry = self._entry(ctx, tool_def)
        context = self._adapter.caller(ctx.conversation_id, ctx.user_id)
        return _Exchange(entry, context, args)

    def _pause(self, ctx: RunContext[Any], call: ToolCallPart, request: ApprovalRequest) -> bool:
        question = (call.tool_call_id, request.rules)
        if ctx.tool_call_approved and (
            _was_edited(ctx, call) or not self._adapter.has_changed(request, *question)
        ):
            return True
        self._adapter.show(request, *question)
        raise ApprovalRequired({"description": request.describe(), "rule": request.rule})


class _Exchange(Exchange):
    def refused(self, refusal: AirlockResponse) -> NoReturn:
        raise ToolFailed(str(refusal))

    def open(self, reply: Any) -> Any:
        return [getattr(reply, name) for name in _PARTS] if isinstance(reply, ToolReturn) else reply

    def close(self, reply: Any, masked: Any) -> Any:
        if not isinstance(reply, ToolReturn):
            return masked
        return replace(reply, **dict(zip_longest(_PARTS, masked)))  # the rest may have been cut

    def noted(self, reply: Any, note: str) -> Any:
        if isinstance(reply, ToolReturn):
            return replace(reply, return_value=super().noted(reply.return_value, note))
        return super().noted(reply, note)

    def record(self, reply: Any) -> Any:
        return reply.return_value if isinstance(reply, ToolReturn) else reply


def _tool(ctx: RunContext[Any], name: str) -> Any:
    return ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(name)


def _was_edited(ctx: RunContext[Any], call: ToolCallPart) -> bool:
    """Whether the person wrote the arguments, with `ToolApproved(override_args=...)`."""
    for message in reversed(ctx.messages):
        for part in message.parts:
            if isinstance(part, ToolCallPart) and part.tool_call_id == call.tool_call_id:
                return part.args != call.args
    return False


def _read(prompt: Any, messages: Sequence[Any], start: int) -> Iterator[str | Output]:
    """Tools can add user prompts too. The user's own is the one that opens a run."""
    for index in range(start, len(messages)):
        message = messages[index]
        outputs = [Output(p.tool_name) for p in message.parts if isinstance(p, ToolReturnPart)]
        yield from outputs
        continues = index and message.run_id and message.run_id == messages[index - 1].run_id
        for part in message.parts:
            if isinstance(part, UserPromptPart) and (
                part.content == prompt or not (outputs or continues)
            ):
                for item in [part.content] if isinstance(part.content, str) else part.content:
                    if isinstance(item, str | TextContent):
                        yield item if isinstance(item, str) else item.content
