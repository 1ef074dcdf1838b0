"""Rebuilding what comes out of a sandbox. All of it is untrusted, so none of it is unpickled."""

from __future__ import annotations

import builtins
import inspect
import json
from binascii import a2b_base64
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import PydanticUserError, SecretBytes, SecretStr, TypeAdapter, ValidationError

from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError, ToolError
from airlock.sandbox.inside.wire import TAG, class_name


def _moment(kind: type[datetime | time], text: str, zone: str | None) -> datetime | time:
    value = kind.fromisoformat(text)
    if zone is None:
        return value
    zoned = value.replace(tzinfo=ZoneInfo(zone))
    return zoned if zoned.utcoffset() == value.utcoffset() else zoned.replace(fold=1)


def _collect(kind: Callable[[Any], Any], *items: Any) -> Any:
    return kind(items)


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: partial(_collect, kind) for kind in (tuple, set, frozenset, deque, dict)},
    **{kind.__name__: kind for kind in (Decimal, UUID, complex, timedelta, range)},
    **{kind.__name__: kind for kind in (SecretStr, SecretBytes)},
    **{kind.__name__: partial(_moment, kind) for kind in (datetime, time)},
    "date": date.fromisoformat,
    "PurePath": Path,
    "bytes": a2b_base64,
    "bytearray": lambda text: bytearray(a2b_base64(text)),
    "int": partial(int, base=16),
    "Fraction": lambda above, below: Fraction(above, below),  # never from text such as 1e999999999
}


def _classes(schema: object) -> Iterator[type]:
    """The enums, models and dataclasses that a pydantic schema mentions."""
    if isinstance(schema, dict):
        if schema.get("type") in ("enum", "model", "dataclass"):
            yield schema["cls"]
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _classes(part)


def _declared(function: Callable[..., Any], stream: bool) -> Any:
    """The type of the function's result, or of each of its items."""
    annotation = inspect.signature(function).return_annotation
    if annotation is inspect.Signature.empty:
        return Any
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    scope = getattr(
        function if inspect.isroutine(function) else function.__call__, "__globals__", {}
    )
    enclosed = {}
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError, AttributeError):
            enclosed[cell.cell_contents.__name__] = cell.cell_contents
    holder = SimpleNamespace(__annotations__={"return": annotation})
    declared = get_type_hints(holder, scope, enclosed, include_extras=True)["return"]
    return (get_args(declared) or (Any,))[0] if stream else declared


class Results:
    """Reads one tool's replies."""

    def __init__(self, function: Callable[..., Any], stream: bool) -> None:
        self._function = function
        self._stream = stream
        self._adapter: TypeAdapter[Any] | None = None
        self._classes: dict[str, type] = {}
        self._adapter_of: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
        self._decode = json.JSONDecoder(object_hook=self._build).decode
        with suppress(NameError):  # a class that is defined further down
            self._prepare()

    def _prepare(self) -> TypeAdapter[Any]:
        declared = _declared(self._function, self._stream)
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(declared)
            adapter.rebuild()
        except PydanticUserError:
            raise SetupError(
                f"{declared!r} cannot be rebuilt from data, so a sandboxed tool cannot return it. "
                "Return plain data, a dataclass or a pydantic model."
            ) from None
        self._classes = {class_name(kind): kind for kind in _classes(adapter.core_schema)}
        self._adapter = adapter
        return adapter

    def _build(self, data: dict[str, Any]) -> Any:
        if TAG not in data:
            return data
        tag, *parts = data[TAG]
        if tag != "object":
            return _BUILDERS[tag](*parts)
        name, fields = parts
        kind = self._classes.get(name)  # only a class that the tool declared
        return fields if kind is None else _validate(self._adapter_of(kind), fields)

    def read(self, line: bytes) -> tuple[str, Any]:
        """A reply's event and its value, which is of the declared type if it is a result."""
        try:
            adapter = self._adapter or self._prepare()
        except NameError:  # imported only for type checkers
            adapter = self._adapter = TypeAdapter(Any)
        try:
            event, value = self._decode(line.decode())
            if event == ("yield" if self._stream else "return"):
                return event, _validate(adapter, value)
            if event == "raise":
                return event, _exception(*value)
            if event in ("return", "ended"):
                return event, value
            raise ValueError(event)
        except ValidationError as error:
            problem = f"The tool's result is not the {error.title} that it declares."
        except Exception:
            problem = "The sandbox sent something that is not a result."
        raise Refusal("tool_failed", problem, DO_NOT_RETRY)


def _validate(adapter: TypeAdapter[Any], value: Any) -> Any:
    return adapter.validate_python(value, strict=False, by_name=True)


def _exception(module: str, name: str, text: str, args: tuple[Any, ...]) -> Exception:
    """A built-in exception as it was, unless it would steer the host."""
    kind = getattr(builtins, name, None) if module == "builtins" else None
    steers = kind in (StopIteration, StopAsyncIteration)
    if isinstance(kind, type) and issubclass(kind, Exception) and not steers:
        with suppress(Exception):
            return kind(*args)
    return ToolError(f"{name}: {text}")
