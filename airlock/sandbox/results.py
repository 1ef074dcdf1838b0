"""Rebuilding what comes out of a sandbox. All of it is untrusted, so none of it is unpickled."""

from __future__ import annotations

import builtins
import dataclasses
import inspect
import json
from binascii import a2b_base64
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from operator import index
from pathlib import Path
from typing import Any, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import SchemaValidator, ValidationError

from airlock.arguments.annotations import Scope
from airlock.arguments.declaration import arguments_of, declare, nodes_in
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError, ToolError
from airlock.sandbox.inside import OUT_OF_MEMORY, describe_exit
from airlock.sandbox.inside.wire import TAG, class_name
from airlock.sandbox.port import Ended


def _moment(kind: type[datetime | time], text: str, fold: int, zone: str | None) -> object:
    value = kind.fromisoformat(text).replace(fold=fold)
    return value if zone is None else value.replace(tzinfo=ZoneInfo(zone))


def _secret(kind: str, value: object) -> object:
    import pydantic

    return getattr(pydantic, kind)(value)


def _collect(kind: Callable[[Any], Any], *items: Any) -> Any:
    return kind(items)


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: partial(_collect, kind) for kind in (tuple, set, frozenset, deque, dict)},
    **{kind.__name__: kind for kind in (Decimal, UUID, complex, timedelta, range)},
    **{name: partial(_secret, name) for name in ("SecretStr", "SecretBytes")},
    **{kind.__name__: partial(_moment, kind) for kind in (datetime, time)},
    "date": date.fromisoformat,
    "PurePath": Path,
    "bytes": a2b_base64,
    "bytearray": lambda text: bytearray(a2b_base64(text)),
    "int": partial(int, base=16),
    "Fraction": lambda above, below: Fraction(index(above), below),  # "1e999999999" would hang
}


# In our own words: the text of a refusal is trusted by the model, and is logged.
_ENDINGS: dict[str, Callable[[Any], str]] = {
    "memory": lambda _: OUT_OF_MEMORY,
    "exit": lambda status: describe_exit(index(status) % 256),
}
_MAY_BE_CLOSED = (
    "The tool ran in a sandbox, which has only installed packages, and only the files, network "
    "and programs that the tool's capabilities open."
)


class Results:
    """Reads one tool's replies."""

    def __init__(self, function: Callable[..., Any], stream: bool) -> None:
        self._annotation = inspect.signature(function).return_annotation
        self._scope = Scope(function)
        self._stream = stream
        self._classes: dict[str, type] = {}
        self._class_validator: Callable[[Any], Callable[[Any], Any]] = cache(self._validator)
        self._decode = json.JSONDecoder(object_hook=self._build).decode
        self._validate: Callable[[Any], Any] | None = None
        with suppress(NameError):  # a class that is defined further down
            self._prepare()

    def _prepare(self) -> Callable[[Any], Any]:
        declared = self._scope.resolve(self._annotation)
        if self._stream:
            declared = (get_args(declared) or (Any,))[0]
        self._validate = self._validator(declared)
        return self._validate

    def _validator(self, declared: Any) -> Callable[[Any], Any]:
        result = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=declared)
        schema: Any = declare([result], self._scope)
        checked = arguments_of(schema)["fields"]["result"]["schema"]
        if checked["type"] == "is-instance" and checked["cls"].__name__ not in _BUILDERS:
            raise SetupError(
                f"{declared!r} cannot be rebuilt from data, so a sandboxed tool cannot return it. "
                "Return plain data, a dataclass or a pydantic model."
            )
        for node in nodes_in(schema):
            if node.get("type") in ("enum", "model", "dataclass"):
                self._classes[class_name(node["cls"])] = node["cls"]
        if checked["type"] == "generator":  # for an `Iterable`, which would be checked only later
            checked["type"] = "list"
        validate = partial(SchemaValidator(schema).validate_python, strict=False, by_name=True)
        return lambda value: validate({"result": value})["result"]

    def _build(self, data: dict[str, Any]) -> Any:
        if TAG not in data:
            return data
        tag, *parts = data[TAG]
        if tag != "object":
            return _BUILDERS[tag](*parts)
        name, fields = parts
        if (kind := self._classes.get(name)) is None:  # only a class that the tool declared
            return fields
        built = self._class_validator(kind)(fields)
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            if not field.init:  # validation passes these over
                value = self._class_validator(field.type)(fields[field.name])
                object.__setattr__(built, field.name, value)
        return built

    def read(self, line: bytes) -> tuple[str, Any]:
        """A reply's event and its value, which is of the declared type if it is a result."""
        try:
            validate = self._validate or self._prepare()
        except NameError:  # imported only for type checkers
            validate = self._validate = self._validator(Any)
        try:
            event, value = self._decode(line.decode())
            if event == ("yield" if self._stream else "return"):
                return event, validate(value)
            if event == "raise":
                return event, _exception(*value)
            if event in ("return", "cost"):
                return event, value
            if event != "not data":
                return "raise", Ended(_ENDINGS[event](value))
            name = value if value[:30] == value and value.isidentifier() else "an object"
            problem = f"The tool returned {name}, but only data can leave the sandbox."
        except ValidationError as error:
            fault = error.errors()[0]["type"]  # not its message, which may quote the value
            problem = f"The tool ran, but its result is not of the type that it declares ({fault})."
        except Exception:
            problem = "The sandbox sent something that is not a result."
        raise Refusal("tool_failed", problem, DO_NOT_RETRY)


def _exception(module: str, name: str, text: str, args: tuple[Any, ...]) -> Exception:
    """A built-in exception as it was, unless it would steer the host."""
    kind = getattr(builtins, name, None) if module == "builtins" else None
    steers = kind in (StopIteration, StopAsyncIteration)
    if isinstance(kind, type) and issubclass(kind, Exception) and not steers:
        with suppress(Exception):
            error = kind(*args)
            if isinstance(error, OSError | ImportError):
                error.add_note(_MAY_BE_CLOSED)
            return error
    is_ours = (module, name) == (ToolError.__module__, "ToolError")
    return ToolError(text if is_ours else f"{name}: {text}")
