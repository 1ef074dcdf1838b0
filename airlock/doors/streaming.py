"""Driving a generator. It is admitted when first read, as the caller that made it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airlock import replies, telemetry
from airlock.assembly.route import Route
from airlock.core.call import Call, running
from airlock.core.context import entered
from airlock.core.errors import Refusal, is_control_flow
from airlock.core.plain import to_json
from airlock.core.threads import from_finalizer
from airlock.doors import awaiting, blocking
from airlock.pipeline import Pipeline

if TYPE_CHECKING:
    from airlock.flow import StreamLabels
    from airlock.masking.streams import Stream

# Gives the stream's last items from the finished call, or raises.
Ending = Callable[[Call], list[Any]]


_ITEM_BYTES = 16  # what an item takes in a list, so that empty ones count too


class _Outlet:
    """Labels and masks a stream's items. If it fails, the rest of the stream is withheld."""

    def __init__(self, pipeline: Pipeline, call: Call, room: int | None) -> None:
        self._pipeline, self._call, self._room = pipeline, call, room
        call.ran = True

    # Made on first use, where a failure becomes a refusal and the call is still settled.
    @cached_property
    def _masker(self) -> Stream:
        return self._pipeline.masker.stream(self._call)

    @cached_property
    def _labels(self) -> StreamLabels | None:
        flow = self._pipeline.flow
        return flow.stream(self._call) if flow else None

    def feed(self, item: Any) -> list[Any]:
        try:
            if self._labels:
                self._labels.feed(item)
            ready = self._masker.feed(item)
            if self._room is not None:
                self._room -= _size(item)
                if self._room < 0:
                    error = "The tool has run, but its stream was too long to collect."
                    raise Refusal("too_large", error, "Ask for less at a time.")
            return ready
        except Exception as fault:
            raise self._refusal(fault) from None

    def finish(self) -> list[Any]:
        """Settle the call. Gives what was held back, if the reader is still there to take it."""
        call, rest = self._call, []
        try:
            if self._labels:
                self._labels.close()
            if call.error is None or not is_control_flow(call.error):
                rest = self._masker.close()
        except Exception as fault:
            refusal = self._refusal(fault)
            if not isinstance(call.error, GeneratorExit):
                call.error = refusal
        self._pipeline.settle(call)
        return rest if call.refusal is None else []

    def _refusal(self, fault: Exception) -> Refusal:
        return fault if isinstance(fault, Refusal) else replies.internal_error(self._call, fault)


def _size(item: Any) -> int:
    return _ITEM_BYTES + len(item if isinstance(item, str | bytes) else to_json(item))


class _AsCaller:
    """For one step of the tool. Its reader may be in another context, or in none.

    A context that the tool enters stays with it from step to step, and never reaches the reader.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._inside = (call.context, entered.get())

    def __enter__(self) -> None:
        call = self._call
        self._outside = entered.get(), running.get()
        entered.set(self._inside)
        running.set(call)
        if call.span:
            self._traced = telemetry.current(call.span)
            self._traced.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._call.span:
            self._traced.__exit__(None, None, None)
        self._inside = entered.get()
        entered.set(self._outside[0])
        running.set(self._outside[1])


def stream(
    route: Route, call: Call, ending: Ending, room: int | None = None
) -> Generator[Any, Any, Any]:
    """`room` bounds all the items together, for a reader that keeps them."""
    if pipeline := blocking.admit(route, call):
        outlet, as_caller = _Outlet(pipeline, call, room), _AsCaller(call)
        source = reply = None
        try:
            try:
                with as_caller:
                    source = pipeline.run(call)
                while True:
                    with as_caller:
                        item, reply = source.send(reply), None
                    for masked in outlet.feed(item):
                        reply = yield masked
            finally:
                if source is not None:
                    with as_caller:
                        source.close()
        except StopIteration as end:
            call.result = end.value
        except BaseException as error:
            call.error = error
        locks = call.holds or pipeline.auditor or pipeline.flow
        if locks and isinstance(call.error, GeneratorExit):
            from_finalizer(outlet.finish)
        else:
            yield from outlet.finish()
    yield from ending(call)
    return call.result


async def stream_async(
    route: Route, call: Call, ending: Ending, room: int | None = None
) -> AsyncGenerator[Any, Any]:
    if pipeline := await awaiting.admit(route, call):
        outlet, as_caller = _Outlet(pipeline, call, room), _AsCaller(call)
        source = reply = None
        try:
            try:
                with as_caller:
                    source = pipeline.run(call)
                while True:
                    with as_caller:
                        item, reply = await source.asend(reply), None
                    for masked in await awaiting.aside(pipeline, outlet.feed, item):
                        reply = yield masked
            finally:
                if source is not None:
                    with as_caller:
                        await source.aclose()
        except StopAsyncIteration:
            pass
        except BaseException as error:
            call.error = error
        for masked in await awaiting.aside(pipeline, _Outlet.finish, outlet):
            yield masked
    for last in ending(call):
        yield last
