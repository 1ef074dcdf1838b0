"""Crossing between sync and async code, off the usual path."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")


def in_thread(function: Callable[..., Result], *args: Any) -> Future[Result]:
    """Start `function` in a thread that does not keep the process alive."""
    from concurrent.futures import Future

    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future


def wait_for(awaitable: Awaitable[Result]) -> Result:
    """Await from sync code, also where that code was itself called by an event loop."""
    import asyncio

    async def awaited() -> Result:
        return await awaitable

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return in_thread(asyncio.run, awaited()).result()
    return asyncio.run(awaited())
