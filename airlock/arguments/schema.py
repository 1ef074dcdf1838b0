"""Parameters from a JSON Schema, judged by jsonschema-rs."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from typing import Any

import jsonschema_rs

from airlock.arguments.annotations import Scope
from airlock.arguments.binding import Binding
from airlock.arguments.flaws import (
    NO_CHOICE,
    NOT_FINITE,
    Flaw,
    Judge,
    Path,
    likeliest,
    missing,
    unknown,
)
from airlock.arguments.hints import dotted
from airlock.arguments.repairs import takes, whole_number
from airlock.arguments.shape import Document, Node, Shape
from airlock.core.call import Call
from airlock.core.config import AirlockConfig
from airlock.core.errors import SetupError
from airlock.core.plain import plain

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_MOST_WAYS = 256


def _any_keywords(**keywords: Any) -> None:
    """The signature of a tool that has no function here."""


class SchemaParameters(Binding):
    blocking = False

    def __init__(
        self,
        schema: Mapping[str, Any],
        injected: Collection[str],
        function: Callable[..., Any] | None,
        formats: Mapping[str, Callable[[str], bool]] | None = None,  # how to judge each `format`
    ) -> None:
        function = function or _any_keywords
        super().__init__(function, injected, Scope(function))
        self._rest = None  # the schema describes no `*args`
        if not isinstance(schema, Mapping):
            raise SetupError(f"input_schema must be a JSON Schema object, not {schema!r}.")
        self.schema = json.loads(json.dumps(schema, default=plain))
        self._compiled = _compile(self.schema, formats)
        if injected:
            _leave_out(self.schema, injected)
            self._compiled = _compile(self.schema, formats)
        if self._shape.types and "object" not in self._shape.types:
            raise SetupError('input_schema must describe an object: {"type": "object", ...}.')
        self._declared, self._is_open = list(self._shape.members), not self._shape.is_closed
        # Schemas often give a default that they would not accept, such as null for a string.
        defaults = self._shape.defaults
        errors = self._compiled.iter_errors(defaults) if defaults else ()
        wrong = {error.instance_path[0] for error in errors if error.instance_path}
        self._defaults = {name: value for name, value in defaults.items() if name not in wrong}

    def keywords(self, call: Call) -> dict[str, Any]:
        """What to forward. It has the defaults that policy saw, whatever the server's own are."""
        return {**call.args, **call.injected}

    def _judge(self, config: AirlockConfig) -> Judge:
        return self._check

    def _check(self, sent: dict[str, Any]) -> tuple[dict[str, Any], list[Flaw]]:
        flaws = [unknown(name) for name in self._reserved if name in sent]
        args = _as_json(sent, self._shape, (), flaws)
        try:
            if not self._compiled.is_valid(args):
                flaws += self._explain(args)
        except ValueError:  # a lone surrogate, which no server can read
            flaws.append(Flaw((), "string_unicode", "Text must be valid Unicode"))
        if flaws or self._defaults.keys() <= args.keys():
            return args, flaws
        filled = args | {
            name: value if type(value) in _AS_THEY_ARE else deepcopy(value)
            for name, value in self._defaults.items()
            if name not in args
        }
        # A default can conflict with what was sent, as under `oneOf`.
        return filled if self._compiled.is_valid(filled) else args, flaws

    def _explain(self, args: dict[str, Any]) -> list[Flaw]:
        # The library reports on every branch, which doubles at each level of a recursive union.
        if self._shape.ways_into(args) > _MOST_WAYS:
            return [Flaw((), "anyOf", "Something does not fit the schema. Check it, or nest less")]
        return _flaws(self._compiled.iter_errors(args))


def _compile(schema: Node, formats: Mapping[str, Callable[[str], bool]] | None) -> Any:
    try:
        return jsonschema_rs.validator_for(
            schema,
            dict(formats or {}),
            validate_formats=bool(formats) or None,
            offline=True,
            mask="The value",
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = dotted(("input_schema", *getattr(error, "instance_path", ())))
        raise SetupError(f"{where} is not valid: {getattr(error, 'message', error)}") from None


def _leave_out(schema: Node, names: Collection[str]) -> None:
    for part in Document(schema).parts([schema]):
        for name in names:
            part.get("properties", {}).pop(name, None)
        if "required" in part:
            part["required"] = [name for name in part["required"] if name not in names]


def _as_json(value: Any, shape: Shape, path: Path, flaws: list[Flaw]) -> Any:
    """A copy of `value` as JSON data. Adds the flaws that JSON Schema does not count as such."""
    kind = type(value)
    if kind is dict:
        members = shape.members if shape.is_closed else None
        copy = {}
        for key, item in value.items():
            if members is not None and key not in members:
                flaws.append(unknown(*path, key))
            elif type(key) is not str:
                flaws.append(Flaw((*path, key), "invalid_key", "Keys must be text"))
            elif type(item) in _AS_THEY_ARE:
                copy[key] = item
            else:
                copy[key] = _as_json(item, shape.child(key), (*path, key), flaws)
        return copy
    if kind is list:
        return [
            item if type(item) in _AS_THEY_ARE else _as_json(item, inner, (*path, i), flaws)
            for i, (item, inner) in enumerate(zip(value, shape.items(), strict=False))
        ]
    if isinstance(value, float):
        if not math.isfinite(value):
            flaws.append(Flaw(path, NOT_FINITE, "Input should be a finite number"))
            return 0
        value = float(value)
        if value.is_integer() and not takes(shape, value) and takes(shape, whole_number(value)):
            return whole_number(value)
        return value
    if kind in _AS_THEY_ARE:
        return value
    return _as_json(plain(value, reveal=True), shape, path, flaws)


def _flaws(errors: Any) -> list[Flaw]:
    flaws: list[Flaw] = []
    for error in errors:
        path, kind = tuple(error.instance_path), error.kind
        keyword = kind.name
        if keyword == "required":
            flaws.append(missing(*path, kind.property))
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            flaws += [unknown(*path, name) for name in kind.unexpected]
        elif keyword in ("anyOf", "oneOf") and all(kind.context):
            flaws += likeliest(path, map(_flaws, kind.context))
        else:
            names = {"type": "wrong_type", "enum": NO_CHOICE, "const": NO_CHOICE}
            flaws.append(Flaw(path, names.get(keyword, keyword), error.message))
    return flaws
