"""Widening a tool's output schema, so that its results still fit once they are masked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Whether masking would change this value.
Changes = Callable[[Any], bool]

# A placeholder may stand anywhere in a text or a key, and has a length of its own.
_DROPPED = frozenset(
    {"pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType", "contentSchema"}
    | {"propertyNames", "not", "if", "then", "else", "maxContains"}
)
_SAFE_FORMATS = ("date", "date-time", "time", "duration")
_NUMBERS = [4111111111111111, 4155552671, 536221234]  # masked under some keys, and then text
_NESTED = frozenset(
    {"allOf", "anyOf", "oneOf", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "unevaluatedItems", "unevaluatedProperties"}
)
_NAMED = ("$defs", "definitions", "dependentSchemas")


def widened(schema: Any, changes: Changes, key: str = "") -> Any:
    """`key` is the property that `schema` describes."""
    if type(schema) is list:
        return [widened(each, changes, key) for each in schema]
    if type(schema) is not dict:
        return schema
    if key and changes({key: _NUMBERS}):
        return {name: schema[name] for name in ("title", "description") if name in schema}
    result = {}
    for name, value in schema.items():
        if name in _NESTED:
            result[name] = widened(value, changes, key)
        elif name in _NAMED and type(value) is dict:
            result[name] = {n: widened(each, changes) for n, each in value.items()}
        elif name == "properties" and type(value) is dict:
            result[name] = {n: widened(each, changes, n) for n, each in value.items()}
        elif not _may_break(name, value, changes, key):
            result[name] = value
    if "oneOf" in result:  # wider alternatives may overlap
        choice = {"anyOf": result.pop("oneOf")}
        result |= {"allOf": [*result.get("allOf", ()), choice]} if "anyOf" in result else choice
    if result.pop("patternProperties", None):
        result.pop("additionalProperties", None)
        result.pop("unevaluatedProperties", None)
    return result


def _may_break(name: str, value: Any, changes: Changes, key: str) -> bool:
    if name == "format":
        return value not in _SAFE_FORMATS
    return changes({key: value}) if name in ("enum", "const") else name in _DROPPED
