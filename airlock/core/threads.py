"""Crossing between sync and async code, off the usual path."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")
_FINALIZER_SECONDS = 0.25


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

    def run() -> Result:
        # Not `asyncio.run`, which would unset the event loop that the host gave this thread.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(awaited())

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return in_thread(run).result()
    return run()


def from_finalizer(function: Callable[..., object], *args: Any) -> None:
    """Call what takes a lock, where the garbage collector may have interrupted that lock's holder.

    It is waited for, but only briefly: if this thread is the holder, it must go on first.
    """
    with suppress(RuntimeError):  # no thread can start while Python exits
        if not sys.is_finalizing():
            work = in_thread(function, *args)
            with suppress(TimeoutError):
                work.exception(_FINALIZER_SECONDS)
            return
    function(*args)
