"""Driving a call from async code. Whatever may wait is kept off the event loop."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from operator import attrgetter
from typing import Any

from airlock import telemetry
from airlock.assembly.route import Route
from airlock.core.call import Call, running
from airlock.core.threads import from_finalizer
from airlock.core.tool import Kind
from airlock.doors import blocking
from airlock.pipeline import Pipeline

_SYNC = Kind.SYNC


async def run(route: Route, call: Call) -> None:
    """Take the call from start to end. The outcome is on `call`."""
    if pipeline := await admit(route, call):
        if call.replayed:
            await settle(pipeline, call)
        elif call.tool.kind is not _SYNC:
            await finish(pipeline, call, pipeline.run)
        elif not await _off_loop(partial(blocking.finish, pipeline), call):
            await finish_result(pipeline, call)


async def admit(route: Route, call: Call) -> Pipeline | None:
    """The pipeline that admitted the call, once any question has been answered."""
    while True:
        pipeline = route.select(call)
        if pipeline.blocking:
            admitted = await _off_loop(pipeline.admit, call, if_unwanted=pipeline.abandon)
        else:
            admitted = pipeline.admit(call)
        if admitted:
            return pipeline
        if call.request is None:
            return None
        from airlock.approvals.asking import ask_async, hear

        try:
            answer = await ask_async(call)
            await aside(pipeline, partial(hear, route.services.approvals, answer), call)
        except BaseException as cause:
            await _end(pipeline, partial(pipeline.abandon, cause=cause), call, cause)
            return None


async def finish(pipeline: Pipeline, call: Call, work: Callable[[Call], Awaitable[Any]]) -> None:
    """Await the tool, and settle."""
    call.ran = True
    outer = running.get()
    running.set(call)
    try:
        if call.span is None:
            call.result = await work(call)
        else:
            with telemetry.current(call.span):
                call.result = await work(call)
    except BaseException as error:
        call.result, call.error = None, error
    running.set(outer)  # not `reset`: a coroutine may be closed from another context
    if pipeline.blocking or call.error is not None:
        await settle(pipeline, call)
    else:
        pipeline.settle(call)


def finish_result(pipeline: Pipeline, call: Call) -> Awaitable[None]:
    """For a plain function that turned out to return something to await."""
    if call.unawaited:
        call.unawaited.detach()
    return finish(pipeline, call, attrgetter("result"))


async def settle(pipeline: Pipeline, call: Call) -> None:
    await _end(pipeline, pipeline.settle, call, call.error)


async def aside(pipeline: Pipeline, step: Callable[[Any], Any], value: Any) -> Any:
    """`step(value)`, in a thread if the pipeline may wait."""
    return await _off_loop(step, value) if pipeline.blocking else step(value)


async def _end(
    pipeline: Pipeline, step: Callable[[Call], None], call: Call, error: BaseException | None
) -> None:
    if isinstance(error, GeneratorExit):  # a coroutine that is being closed cannot await
        from_finalizer(step, call)
    elif pipeline.blocking:
        await _off_loop(step, call)
    else:
        step(call)


async def _off_loop(
    step: Callable[[Call], Any],
    call: Call,
    if_unwanted: Callable[[Call, BaseException], None] | None = None,
) -> Any:
    """Run `step` in a thread, to its end even if the task is cancelled meanwhile."""
    import asyncio

    work = asyncio.get_running_loop().run_in_executor(None, copy_context().run, step, call)
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError as cancelled:
        if if_unwanted:
            # Its own thread, as the loop's executor may be shutting down.
            undo = threading.Thread(target=if_unwanted, args=(call, cancelled))

            def undo_if_admitted(_: object) -> None:
                if call.refusal is None and call.error is None:
                    undo.start()

            work.add_done_callback(undo_if_admitted)
        raise
