"""The wrappers that stand in for a guarded function. One is chosen at decoration."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

from airlock import replies
from airlock.approvals.transaction import journal
from airlock.assembly.route import Route
from airlock.core.call import Call, running
from airlock.core.context import entered
from airlock.core.errors import Blocked, is_control_flow
from airlock.core.tool import Kind
from airlock.doors import awaiting, blocking, hosts
from airlock.pipeline import Pipeline


class _Stopped(BaseException):
    """Carries a refusal to an adapter, past the framework's handling of results and errors."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """How a finished call reaches the code that made it."""

    return_dict: bool
    raises: bool

    def outcome(self, call: Call) -> Any:
        if call.refusal is None and call.error is None:
            return {"status": "success", "result": call.result} if self.return_dict else call.result
        must_raise = journal.get() is not None
        raises = must_raise or not self.return_dict
        if call.error is not None and (raises or is_control_flow(call.error)):
            raise call.error
        if call.refusal:
            if getattr(running.get(), "inner", None) is call:
                raise _Stopped
            if not (must_raise or self.return_dict) and (fitted := hosts.fit(call.refusal)):
                return fitted
            if must_raise or self.raises:
                raise Blocked(call.refusal)
        response = replies.response(call)
        return dict(response) if self.return_dict else response

    def last_items(self, call: Call) -> list[Any]:
        return [] if call.refusal is None and call.error is None else [self.outcome(call)]


def wrap(route: Route, function: Callable[..., Any], delivery: Delivery) -> Callable[..., Any]:
    tool, gather, outcome = route.tool, route.tool.parameters.gather, delivery.outcome
    caller, admit, finish = entered.get, blocking.admit, blocking.finish
    outer_call = running.get

    def guarded(*args: Any, **kwargs: Any) -> Any:
        call = Call(tool, caller()[0], kwargs)
        gather(call, args)
        way = route if outer_call() is None else _within(route, call)
        if (pipeline := admit(way, call)) and not finish(pipeline, call):
            return awaited(pipeline, call)
        return outcome(call)

    async def awaited(pipeline: Pipeline, call: Call) -> Any:
        await awaiting.finish_result(pipeline, call)
        return outcome(call)

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        call = Call(tool, caller()[0], kwargs)
        gather(call, args)
        await awaiting.run(route if outer_call() is None else _within(route, call), call)
        return outcome(call)

    wrapper: Any = guarded if tool.kind is Kind.SYNC else guarded_async
    if tool.kind in (Kind.STREAM, Kind.ASYNC_STREAM):
        wrapper = _Stream(route, delivery)
    update_wrapper(wrapper, function)
    wrapper.__airlock__ = route
    if not hasattr(function, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = tool.name
        wrapper.__doc__ = tool.description
    if tool.inject:
        _hide(wrapper, function, set(tool.inject))
    return wrapper  # type: ignore[no-any-return]


def _within(route: Route, call: Call) -> Route:
    """The route of a call that is made during another, which may be an adapter's for this tool."""
    join = getattr(running.get(), "join", None)
    return join(route, call) if join else route


def _hide(wrapper: Any, function: Callable[..., Any], names: set[str]) -> None:
    signature = inspect.signature(function)
    shown = [parameter for name, parameter in signature.parameters.items() if name not in names]
    wrapper.__signature__ = signature.replace(parameters=shown)
    wrapper.__annotations__ = {n: a for n, a in wrapper.__annotations__.items() if n not in names}


class _Stream:
    """Takes its caller when called. A real generator function runs nothing until it is read.

    `inspect` accepts it as a generator function by these function-like attributes.
    """

    # In slots, so that stacking one guard on another does not copy them over.
    __slots__ = ("__code__", "__dict__", "__weakref__", "_route", "_start")
    __defaults__ = __kwdefaults__ = None

    def __init__(self, route: Route, delivery: Delivery) -> None:
        from airlock.doors.streaming import stream, stream_async

        drive: Callable[..., Any] = stream if route.tool.kind is Kind.STREAM else stream_async
        self.__code__ = drive.__code__
        self._start = partial(drive, ending=delivery.last_items)
        self._route = route

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self._route.tool, entered.get()[0], kwargs)
        call.tool.parameters.gather(call, args)
        return self._start(_within(self._route, call), call)

    def __getattr__(self, name: str) -> Any:
        if name != "__annotations__":  # which `update_wrapper` does not copy from Python 3.14
            raise AttributeError(name)
        return getattr(self.__dict__["__wrapped__"], name, {})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __get_pydantic_core_schema__(self, source: object, handler: Any) -> Any:
        """Frameworks read a tool's parameters through pydantic, which takes only real functions."""
        return handler.generate_schema(update_wrapper(lambda *a, **k: self(*a, **k), self))
