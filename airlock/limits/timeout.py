"""Stopping an async tool that takes too long."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Any

from airlock.core.call import Call, Run
from airlock.core.errors import Refusal, SetupError
from airlock.core.tool import Kind, Tool


def timed(run: Run, tool: Tool, seconds: float) -> Run:
    if tool.kind in (Kind.SYNC, Kind.STREAM):
        raise SetupError(
            f"{tool.name} has a timeout, but a plain function cannot be stopped. "
            "Make it async, or run it in a sandbox."
        )
    hint = "It may have taken effect: check before you retry."
    if tool.facts.effect == "read" or tool.facts.idempotent:
        hint = "Retry with a smaller request, or later."

    async def before(deadline: float, work: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout_at(deadline) as timer:
                return await work
        except TimeoutError:
            if not timer.expired():
                raise  # the tool's own
        raise Refusal("timeout", f"{tool.name} was stopped after {seconds:g} seconds.", hint)

    async def once(call: Call) -> Any:
        return await before(asyncio.get_running_loop().time() + seconds, run(call))

    async def stream(call: Call) -> AsyncGenerator[Any]:
        deadline, end = asyncio.get_running_loop().time() + seconds, object()
        async with aclosing(run(call)) as source:
            while (item := await before(deadline, anext(source, end))) is not end:
                yield item

    return once if tool.kind is Kind.ASYNC else stream
