"""A function's annotations as objects, also where they are written as text."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

# By name, so that no framework has to be imported. A subclass counts as well.
_CONTEXTS = {
    "agents": {"RunContextWrapper", "ToolContext"},
    "fastmcp": {"Context"},
    "langchain_core": {"BaseRunManager", "RunnableConfig", "_DirectlyInjectedToolArg"},
    "langgraph": {"Runtime", "ToolRuntime"},
    "mcp": {"Context"},
    "pydantic_ai": {"RunContext"},
}
# These stand in `Annotated[...]` or as a default.
_MARKERS = {
    "docket": {"Dependency"},
    "fastapi": {"Depends"},
    "fastmcp": {"Dependency"},
    "langchain_core": {"InjectedToolArg"},
    "mcp": {"Resolve"},
    "uncalled_for": {"Dependency"},
}


def _is_among(thing: object, names: dict[str, set[str]]) -> bool:
    classes = (thing if isinstance(thing, type) else type(thing)).__mro__
    return any(c.__name__ in names.get(c.__module__.partition(".")[0], ()) for c in classes)


def is_context(annotation: Any, default: object = None) -> bool:
    """Whether a framework, and not the model, fills a parameter that is declared so."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if _is_among(default, _MARKERS):
        return True
    if origin is Annotated:
        return is_context(inner[0]) or any(_is_among(marker, _MARKERS) for marker in inner[1:])
    if origin in (Union, UnionType):
        return any(map(is_context, inner))
    if isinstance(annotation, str):  # imported for type checkers only
        name = annotation.removeprefix("Optional[").replace("|", "[").partition("[")[0].strip(" ]")
        return any(name.rpartition(".")[2] in names for names in _CONTEXTS.values())
    return _is_among(origin or annotation, _CONTEXTS)


class Scope:
    """The names that were in sight where a function was defined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        source = _source(function)
        self.qualified_name: str = getattr(source, "__qualname__", "")
        self._globals = getattr(source, "__globals__", {})
        self._known = {p.__name__: p for p in getattr(source, "__type_params__", ())}
        owner = getattr(function, "__self__", function)
        for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
            if f"{kind.__qualname__}.{getattr(source, '__name__', '')}" == self.qualified_name:
                nested = {name: v for name, v in vars(kind).items() if isinstance(v, type)}
                self._known |= {kind.__name__: kind} | nested
        self._frames: list[FrameType] = []  # outermost first
        frame: FrameType | None = sys._getframe()
        while frame:
            where = frame.f_code.co_qualname
            if frame.f_globals is self._globals and (
                where == "<module>" or self.qualified_name.startswith(where + ".")
            ):
                self._frames.insert(0, frame)
            frame = frame.f_back

    def names(self) -> dict[str, Any]:
        names = self._globals | self._known
        for frame in self._frames:
            # A method named `list` or `date` does not hide the type.
            names |= {
                name: value
                for name, value in frame.f_locals.items()
                if frame.f_code.co_flags & inspect.CO_OPTIMIZED or not hasattr(value, "__get__")
            }
        return names

    def resolve(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        if type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, {}, self.names(), include_extras=True)["it"]

    def will_define(self, name: str | None) -> bool:
        """Whether a class of this name is being defined, or comes further down."""
        constants = (constant for frame in self._frames for constant in frame.f_code.co_consts)
        return any(isinstance(code, CodeType) and code.co_name == name for code in constants)


def _source(function: Any) -> Any:
    """The plain function whose annotations `inspect.signature` reports."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _source(function.func)
    if inspect.ismethod(function):
        return _source(function.__func__)
    if inspect.isroutine(function):
        return function
    return _source(function.__init__ if isinstance(function, type) else type(function).__call__)  # type: ignore[misc]
