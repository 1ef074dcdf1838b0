"""Driving a generator. It is admitted when first read, as the caller that made it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from airlock import replies, telemetry
from airlock.assembly.route import Route
from airlock.core.call import Call, running
from airlock.core.errors import Refusal, is_control_flow
from airlock.doors import awaiting, blocking
from airlock.pipeline import Pipeline

# Gives the stream's last items from the finished call, or raises.
Ending = Callable[[Call], list[Any]]


class _Outlet:
    """Labels and masks a stream's items. If it fails, the rest of the stream is withheld."""

    def __init__(self, pipeline: Pipeline, call: Call) -> None:
        self._call = call
        self._masker = pipeline.masker.stream(call)
        self._labels = pipeline.flow.stream(call) if pipeline.flow else None
        call.ran = True

    def feed(self, item: Any) -> list[Any]:
        with _failing_closed(self._call):
            if self._labels:
                self._labels.feed(item)
            return self._masker.feed(item)

    def finish(self, pipeline: Pipeline) -> list[Any]:
        """Settle the call. Gives what was held back, if the reader is still there to take it."""
        call, rest = self._call, []
        try:
            with _failing_closed(call):
                if self._labels:
                    self._labels.close()
                if call.error is None or not is_control_flow(call.error):
                    rest = self._masker.close()
        except Refusal as refusal:
            if not isinstance(call.error, GeneratorExit):
                call.error = refusal
        pipeline.settle(call)
        return rest if call.refusal is None else []


@contextmanager
def _failing_closed(call: Call) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Exception as fault:
        raise replies.internal_error(call, fault) from None


@contextmanager
def _as_caller(call: Call) -> Iterator[None]:
    """For one step of the tool: its reader may be in another context, or in none."""
    outer = running.get()
    running.set(call)
    try:
        with call.context, telemetry.current(call.span) if call.span else nullcontext():
            yield
    finally:
        running.set(outer)


def stream(route: Route, call: Call, ending: Ending) -> Generator[Any, Any, Any]:
    if pipeline := blocking.admit(route, call):
        outlet, source, reply = _Outlet(pipeline, call), None, None
        try:
            try:
                with _as_caller(call):
                    source = pipeline.run(call)
                while True:
                    with _as_caller(call):
                        item, reply = source.send(reply), None
                    for masked in outlet.feed(item):
                        reply = yield masked
            finally:
                if source is not None:
                    with _as_caller(call):
                        source.close()
        except StopIteration as end:
            call.result = end.value
        except BaseException as error:
            call.error = error
        yield from outlet.finish(pipeline)
    yield from ending(call)
    return call.result


async def stream_async(route: Route, call: Call, ending: Ending) -> AsyncGenerator[Any, Any]:
    if pipeline := await awaiting.admit(route, call):
        outlet, source, reply = _Outlet(pipeline, call), None, None
        try:
            try:
                with _as_caller(call):
                    source = pipeline.run(call)
                while True:
                    with _as_caller(call):
                        item, reply = await source.asend(reply), None
                    for masked in await awaiting.aside(pipeline, outlet.feed, item):
                        reply = yield masked
            finally:
                if source is not None:
                    with _as_caller(call):
                        await source.aclose()
        except StopAsyncIteration:
            pass
        except BaseException as error:
            call.error = error
        for masked in await awaiting.aside(pipeline, outlet.finish, pipeline):
            yield masked
    for last in ending(call):
        yield last
