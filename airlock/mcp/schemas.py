"""Widening a tool's output schema, so that its results still fit once they are masked."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from airlock.arguments.shape import Document, Node
from airlock.core.config import AirlockConfig
from airlock.masking import Masker, Outside, process_store

# Whether masking would change this value.
Changes = Callable[[Any], bool]
# The property that a schema describes. None where the key, or one above it, may be such as
# `card_number`, under which even a number is masked and becomes text.
Key = str | None

# A placeholder may stand anywhere in a text or a key, has a length of its own, and stands for all
# spellings of its value. What is `unevaluated` depends on the keywords that go.
_DROPPED = frozenset(
    {"pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType", "contentSchema"}
    | {"propertyNames", "not", "if", "then", "else", "maxContains", "uniqueItems"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_SAFE_FORMATS = ("date", "date-time", "time", "duration")
_NUMBERS = [4111111111111111, 4155552671, 536221234]
_ITEMS = ("items", "prefixItems", "additionalItems", "contains")
# Masking judges these properties by what another one says.
_NAMES = ("name", "Name", "key", "Key")
_NAMED_BY = {"value": _NAMES, "Value": _NAMES, "rows": ("columns",), "data": ("columns",)}


def masked_schema(schema: Any, config: AirlockConfig) -> Node | None:
    """The output schema to show, if any: a result that is cut to a length fits none."""
    if type(schema) is not dict or config.max_output_chars:
        return None
    if not config.sanitize_output:
        return schema
    masker = Masker(config, process_store, lambda: None)  # the guard's own store may block
    try:
        return _widened(deepcopy(schema), lambda value: masker.text(Outside(), value) != value)
    except (TypeError, AttributeError, RecursionError):  # it is no JSON Schema
        return None


def _widened(schema: Node, changes: Changes) -> Node:
    """A definition that several properties refer to becomes wide enough for each."""
    document = Document(schema)
    uses: dict[tuple[int, Key], Node] = {}
    pending: list[tuple[Any, Key]] = [(schema, "")]
    for node, key in pending:
        for part in document.parts(node if type(node) is list else [node]):
            if (id(part), key) not in uses:
                uses[id(part), key] = part
                pending += _inside(part, key, changes)
    for (_, key), part in uses.items():
        _widen(part, key, changes)
    return schema


def _inside(part: Node, key: Key, changes: Changes) -> Iterator[tuple[Any, Key]]:
    yield part.get("additionalProperties"), None
    yield from ((part.get(keyword), key) for keyword in _ITEMS)
    for keyword in ("$defs", "definitions"):
        yield list(part.get(keyword, {}).values()), ""
    properties = part.get("properties", {})
    for name, inner in properties.items():
        is_named = any(other in properties for other in _NAMED_BY.get(name, ()))
        yield inner, None if key is None or is_named or changes({name: _NUMBERS}) else name


def _widen(part: Node, key: Key, changes: Changes) -> None:
    for keyword in [name for name, value in part.items() if _may_break(name, value, key, changes)]:
        del part[keyword]
    types = [part["type"]] if type(part.get("type")) is str else part.get("type", ())
    if key is None and "string" not in types and ("integer" in types or "number" in types):
        part["type"] = [*types, "string"]
    if "oneOf" in part:  # wider alternatives may overlap
        choice = {"anyOf": part.pop("oneOf")}
        part |= {"allOf": [*part.get("allOf", ()), choice]} if "anyOf" in part else choice
    if part.pop("patternProperties", None):
        part.pop("additionalProperties", None)


def _may_break(keyword: str, value: Any, key: Key, changes: Changes) -> bool:
    if keyword == "format":
        return key is None or value not in _SAFE_FORMATS
    if keyword in ("enum", "const"):
        return key is None or changes({key: value})
    return keyword in _DROPPED
