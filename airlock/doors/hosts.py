"""A decorator's refusal, for the frameworks that would reject it as a result and lose its hints.

Only the function's direct caller counts: any other code gets the plain response.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from airlock.core.response import AirlockResponse

_MCP_SDK = "mcp.server.mcpserver.utilities.func_metadata"
_FASTMCP = ("fastmcp.tools.function_tool", "fastmcp.server.dependencies")
_LANGCHAIN = "langchain_core.tools.structured"
_WORKER = "anyio._backends._asyncio"


def fit(refusal: AirlockResponse) -> Any:
    """What to return in place of `refusal`, or None if it will do as it is."""
    frame: FrameType | None = sys._getframe()
    while frame and _module(frame).startswith("airlock.doors."):
        frame = frame.f_back
    if frame is None:
        return None
    caller = _module(frame)
    if caller == _MCP_SDK or caller in _FASTMCP or (caller == _WORKER and _works_for_sdk(frame)):
        from mcp.types import CallToolResult, TextContent

        return CallToolResult(content=[TextContent(text=str(refusal))], is_error=True)
    if caller == _LANGCHAIN and frame.f_locals["self"].response_format == "content_and_artifact":
        return str(refusal), None
    return None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _works_for_sdk(worker: FrameType) -> bool:
    """The SDK runs a plain function in a worker thread, whose stack does not say for whom."""
    import asyncio

    from anyio import from_thread

    def find(future: object) -> bool:
        for task in asyncio.all_tasks():
            frames = [*_frames(task.get_coro())]
            for index, frame in enumerate(frames):
                if _module(frame) == _WORKER and frame.f_locals.get("future") is future:
                    return _MCP_SDK in map(_module, frames[:index][-2:])
        return False

    return _MCP_SDK in sys.modules and from_thread.run_sync(find, worker.f_locals.get("future"))


def _frames(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
