"""A model's raw call: a tool's name, and its arguments as a mapping or as JSON text."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any

from airlock import replies
from airlock.approvals.transaction import journal
from airlock.arguments import from_schema
from airlock.assembly.route import DeadEnd, Route
from airlock.assembly.services import Services
from airlock.core.call import Call
from airlock.core.context import get_current_context
from airlock.core.errors import Blocked, Refusal
from airlock.core.plain import visible
from airlock.core.ports import Parameters
from airlock.core.response import AirlockResponse
from airlock.core.spelling import nearest
from airlock.core.threads import wait_for
from airlock.core.tool import Kind, Tool
from airlock.doors import awaiting, blocking

_LONGEST_NAME = 128
_MOST_NAMES = 30


def run(route: Route, call: Call) -> AirlockResponse:
    kind = route.tool.kind
    if kind is Kind.SYNC:
        blocking.run(route, call)
    elif kind is Kind.STREAM:
        from airlock.doors.streaming import stream

        call.result = list(stream(route, call, *_collecting(route)))
    else:
        return wait_for(run_async(route, call))
    return respond(call)


async def run_async(route: Route, call: Call) -> AirlockResponse:
    kind = route.tool.kind
    if kind is Kind.STREAM:
        import asyncio

        return await asyncio.to_thread(run, route, call)
    if kind is Kind.ASYNC_STREAM:
        from airlock.doors.streaming import stream_async

        call.result = [item async for item in stream_async(route, call, *_collecting(route))]
    else:
        await awaiting.run(route, call)
    return respond(call)


def _collecting(route: Route) -> tuple[Callable[[Call], list[Any]], int]:
    """The response tells how the stream ended, and holds all its items as one result."""
    return (lambda call: []), route.services.config.max_output_bytes


def respond(call: Call) -> AirlockResponse:
    if journal.get() is not None and (call.error is not None or call.refusal):
        raise Blocked(replies.response(call)) if call.error is None else call.error
    return replies.response(call)


def unknown_tool(services: Services, name: object, offered: Collection[str]) -> Route:
    """`offered` holds only the tools that the caller may know of."""
    # Masked before it is cut, so that no part of a secret is left.
    call = Call(Tool("", "", any_arguments(), kind=Kind.SYNC), get_current_context(), {})
    masked = services.masker_for(services.fixed_policy).text(call, str(name)[: _LONGEST_NAME * 64])
    shown = visible(masked[:_LONGEST_NAME])
    hints = [f"Did you mean {close!r}?"] if (close := nearest(shown, offered)) else []
    listed = ", ".join(sorted(offered)[:_MOST_NAMES]) + (", …" * (len(offered) > _MOST_NAMES))
    hints.append(
        f"Use one of these tools: {listed}" if offered else "Do not retry: no tools are available."
    )
    refusal = Refusal("unknown_tool", f"There is no tool named {shown!r}.", *hints)
    return DeadEnd(services, replace(call.tool, name=shown), refusal)


@cache
def any_arguments() -> Parameters:
    return from_schema({"type": "object", "additionalProperties": True})
