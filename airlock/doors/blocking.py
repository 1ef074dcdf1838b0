"""Driving a call from sync code."""

from __future__ import annotations

from copy import copy
from inspect import isawaitable
from typing import Any
from weakref import finalize

from airlock import telemetry
from airlock.assembly.route import Route
from airlock.core.call import Call, running
from airlock.core.threads import from_finalizer, wait_for
from airlock.pipeline import Pipeline

_PLAIN = frozenset({str, int, float, bool, dict, list, type(None)})


def run(route: Route, call: Call) -> None:
    """Take the call from start to end. The outcome is on `call`."""
    if (pipeline := admit(route, call)) and not finish(pipeline, call):
        from airlock.doors.awaiting import finish_result

        wait_for(finish_result(pipeline, call))


def admit(route: Route, call: Call) -> Pipeline | None:
    """The pipeline that admitted the call, once any question has been answered."""
    while not (pipeline := route.select(call)).admit(call):
        if call.request is None:
            return None
        from airlock.approvals.asking import ask, hear

        try:
            hear(route.services.approvals, ask(call), call)
        except BaseException as cause:
            pipeline.abandon(call, cause)
            return None
    return pipeline


def finish(pipeline: Pipeline, call: Call) -> bool:
    """Run the tool and settle. False, and not yet settled, if its result is to be awaited."""
    if not call.replayed:
        call.ran = True
        token = running.set(call)
        try:
            call.result = pipeline.run(call) if call.span is None else _traced(pipeline, call)
        except BaseException as error:
            call.error = error
        running.reset(token)
        if type(call.result) not in _PLAIN and isawaitable(call.result):
            _settle_if_dropped(pipeline, call)
            return False
    pipeline.settle(call)
    return True


def _settle_if_dropped(pipeline: Pipeline, call: Call) -> None:
    """An awaitable may never be awaited, as when its task is cancelled before it starts."""
    if call.holds:
        dropped = copy(call)
        dropped.result, dropped.error = None, GeneratorExit()
        call.unawaited = finalize(call, from_finalizer, pipeline.settle, dropped)


def _traced(pipeline: Pipeline, call: Call) -> Any:
    with telemetry.current(call.span):
        return pipeline.run(call)
