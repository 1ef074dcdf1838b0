"""Pydantic AI's agents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from itertools import zip_longest
from typing import Any, NoReturn, Self

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolReturn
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
from airlock.integrations.handover import hand_over

_UNKNOWN = "unknown_tool"
_PARTS = ("return_value", "content", "metadata")  # of a `ToolReturn`


class AirlockCapability(AbstractCapability[Any]):
    """Guards every tool of an agent: `Agent(..., capabilities=[AirlockCapability(guard)])`."""

    def __init__(self, guard: Airlock) -> None:
        self._adapter = Adapter(guard)
        self._validated: dict[int, _Exchange] = {}  # by the `id` of the call, which each holds

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """A call that is validated may never be run, and is then forgotten with its run."""
        own = copy(self)
        own._validated = {}
        return own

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

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> dict[str, Any]:
        context = self._adapter.caller(ctx.conversation_id, ctx.user_id)
        entry = self._entry(ctx, tool_def)
        if entry.has_flow:
            read = partial(_read, ctx.prompt)
            await self._adapter.catch_up_async(entry, context, ctx.messages, read)
        exchange = _Exchange(entry, context, args)
        screen = entry.screen(exchange)
        if not await awaiting.aside(screen, screen.admit, exchange):
            exchange.refused(raw.respond(exchange))
        exchange.part, self._validated[id(call)] = call, exchange
        exchange.given = exchange.checked()
        return exchange.given

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        try:
            validated = await handler(args)
        except (ValidationError, ModelRetry, ToolFailed) as error:
            exchange = self._validated.pop(id(call), None)
            if not (exchange and exchange.restored):
                raise
            text = exchange.hide(str(error))
        except Exception as error:
            if isinstance(getattr(error, "deferral", error), CallDeferred):  # by a validator
                await self._hand_over(ctx, call, tool_def)
            raise
        else:
            if tool_def.kind == "external":
                await self._hand_over(ctx, call, tool_def)
            return validated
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
        if id(call) not in self._validated:  # another capability has skipped validation
            await self.before_tool_validate(ctx, call=call, tool_def=tool_def, args=call.args)
        exchange = self._validated.pop(id(call))
        given, exchange.screened = exchange.given, False
        exchange.restart(exchange.sent)
        exchange.approver = partial(self._pause, ctx, call)

        async def execute(checked: dict[str, Any]) -> Any:
            if checked == given:
                return await handler(args)
            return await handler(await _revised(ctx, tool_def.name, args, given, checked))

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

    async def _hand_over(
        self, ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition
    ) -> None:
        """The host runs the call, so no later hook sees it."""
        self._validated.pop(id(call), None)
        context = self._adapter.caller(ctx.conversation_id, ctx.user_id)
        response = await hand_over(self._entry(ctx, tool_def).own, context, call.args_as_dict())
        if not response.ok:
            raise ToolFailed(str(response))

    def _pause(self, ctx: RunContext[Any], call: ToolCallPart, request: ApprovalRequest) -> bool:
        question = (call.tool_call_id, request.rules)
        if ctx.tool_call_approved and (
            _was_edited(ctx, call) or not self._adapter.has_changed(request, *question)
        ):
            return True
        self._adapter.show(request, *question)
        raise ApprovalRequired({"description": request.describe(), "rule": request.rule})


class _Exchange(Exchange):
    part: ToolCallPart
    given: dict[str, Any]  # to the framework, to validate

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


async def _revised(
    ctx: RunContext[Any], name: str, validated: dict[str, Any], given: Any, checked: Any
) -> dict[str, Any]:
    """`validated`, which was made of `given`, with the changes that the checks have made since."""
    tool = _tool(ctx, name)
    validate = partial(tool.args_validator.validate_python, context=ctx.validation_context)
    old, new = validate(given), validate(checked)
    if tool.args_validator_func and isawaitable(verdict := tool.args_validator_func(ctx, **new)):
        await verdict
    # Another capability may have set the others.
    return {**new, **{key: item for key, item in validated.items() if old.get(key) == new.get(key)}}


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
