"""OpenTelemetry spans and metrics, under the GenAI conventions."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, aclosing
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

from airlock.core.call import Call
from airlock.core.errors import is_control_flow
from airlock.core.tool import Kind, kind_of

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter, Histogram
    from opentelemetry.trace import Span, Tracer

Function = TypeVar("Function", bound=Callable[..., Any])

_modules = sys.modules
_PROVIDED_BY_ENVIRONMENT = any(
    f"OTEL_PYTHON_{kind}_PROVIDER" in os.environ for kind in ("TRACER", "METER")
)


@cache
def _tracer() -> Tracer:
    from opentelemetry import trace

    return trace.get_tracer("airlock")


@cache
def _instruments() -> tuple[Histogram, Counter]:
    from opentelemetry import metrics

    meter = metrics.get_meter("airlock")
    return (
        meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long a tool call took",
            explicit_bucket_boundaries_advisory=[0.01 * 2**step for step in range(14)],
        ),
        meter.create_counter("airlock.calls", "{call}", "Tool calls, by outcome"),
    )


def _has_provider() -> bool:
    """The public getters read the environment each time, which costs a third of a whole call."""
    trace = _modules.get("opentelemetry.trace")
    metrics = _modules.get("opentelemetry.metrics._internal")
    return bool(
        (trace and getattr(trace, "_TRACER_PROVIDER", True))
        or (metrics and getattr(metrics, "_METER_PROVIDER", True))
    )


def _identity(call: Call) -> dict[str, str]:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.tool.name}


def start_span(call: Call) -> None:
    if not _PROVIDED_BY_ENVIRONMENT and not ("opentelemetry" in _modules and _has_provider()):
        return
    if call.span is None:
        context = call.context
        caller = {"gen_ai.agent.id": context.agent_id, "gen_ai.conversation.id": context.session_id}
        attributes = _identity(call) | {name: value for name, value in caller.items() if value}
        call.started = call.started or time.perf_counter()
        call.span = _tracer().start_span(f"execute_tool {call.tool.name}", attributes=attributes)


def end_span(call: Call) -> None:
    outcome = {"airlock.status": "success"}
    if call.refusal:
        outcome = {"airlock.status": call.refusal.status, "error.type": str(call.refusal.code)}
    elif call.error is not None and not is_control_flow(call.error):
        outcome = {"airlock.status": "error", "error.type": type(call.error).__qualname__}
    attributes = _identity(call) | outcome
    if outcome.get("error.type") == "unknown_tool":
        del attributes["gen_ai.tool.name"]  # a model could invent any number of series
    duration, calls = _instruments()
    duration.record(time.perf_counter() - call.started, attributes)
    calls.add(1, attributes)
    rule = call.refusal.rule if call.refusal else call.rule
    call.span.set_attributes(outcome | ({"airlock.rule": rule} if rule else {}))
    if "error.type" in outcome:
        _mark_failed(call.span, outcome["error.type"])
    call.span.end()


def _mark_failed(span: Span, error_type: str) -> None:
    """Not `record_exception`, which would copy the message."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def current(span: Span, end: bool = False) -> AbstractContextManager[Span]:
    """Make `span` the parent of the spans that start inside."""
    from opentelemetry.trace import use_span

    return use_span(span, end, record_exception=False, set_status_on_exception=False)


class observe:
    """A span around a block, or around each call of a decorated function."""

    def __init__(self, name: str, **attributes: Any) -> None:
        self._name = name
        self._attributes = attributes

    def __enter__(self) -> Span:
        self._span = _tracer().start_span(self._name, attributes=self._attributes)
        self._scope = current(self._span, end=True)
        return self._scope.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error and not is_control_flow(error):
            _mark_failed(self._span, type(error).__qualname__)
        self._scope.__exit__(None, None, None)

    async def __aenter__(self) -> Span:
        return self.__enter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        def scope() -> observe:
            return observe(self._name, **self._attributes)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with scope():
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with scope():
                return await function(*args, **kwargs)

        def stream(*args: Any, **kwargs: Any) -> Any:
            with scope():
                return (yield from function(*args, **kwargs))

        async def async_stream(*args: Any, **kwargs: Any) -> Any:
            with scope():
                async with aclosing(function(*args, **kwargs)) as items:
                    async for item in items:
                        yield item

        wrappers = {
            Kind.SYNC: plain,
            Kind.ASYNC: coroutine,
            Kind.STREAM: stream,
            Kind.ASYNC_STREAM: async_stream,
        }
        return wraps(function)(wrappers[kind_of(function)])  # type: ignore[return-value]
