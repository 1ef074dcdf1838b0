"""The words in which a model is told what to change.

They repeat no text that was sent, apart from names, so they can be cut before they are masked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from airlock.arguments.flaws import Path
from airlock.arguments.shape import KINDS, Shape
from airlock.core.plain import plain, visible

MOST_LISTED = 20
_LONGEST_NAME = 100
_LONGEST_TEXT = 400
_PYTHON_NAMES = {kind: python.__name__ for python, kind in KINDS.items()} | {"null": "None"}
_EXAMPLES = {
    "integer": "0",
    "number": "0.0",
    "boolean": "true or false",
    "string": '"..."',
    "array": "[...]",
    "object": "{...}",
}
_FORMATS = {
    "date": '"YYYY-MM-DD"',
    "date-time": '"YYYY-MM-DDThh:mm:ssZ"',
    "time": '"hh:mm:ss"',
    "duration": '"PT1H30M"',
    "uuid": '"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"',
}

as_json = json.JSONEncoder(ensure_ascii=False, default=plain).encode


def name(key: Any) -> Any:
    """A key as it may be shown. A long one is left out whole: half a secret cannot be masked."""
    if type(key) is int:
        return key
    key = str(key)
    if key.isascii() and key.isidentifier() and len(key) < _LONGEST_NAME:
        return key
    return visible(key) if len(key) < _LONGEST_NAME else f"<{len(key)} characters>"


def dotted(path: Path) -> str:
    """`order.items[0].price`."""
    if len(path) == 1:
        return str(name(path[0]))
    steps = [f"[{key}]" if type(key) is int else f".{name(key)}" for key in path]
    if len(steps) > 12:
        steps[6:-5] = [".."]
    return "".join(steps).removeprefix(".") or "arguments"


def bounded(text: str) -> str:
    """`text` cut between words and outside any number, which may be written in groups."""
    if len(text) <= _LONGEST_TEXT:
        return text
    return re.sub(r"[\d\s()+.-]*$", "", text[:_LONGEST_TEXT].rpartition(" ")[0]) + " ..."


def listed(items: Sequence[Any], show: Callable[[Any], str]) -> str:
    rest = len(items) - MOST_LISTED
    return ", ".join(map(show, items[:MOST_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


@lru_cache(maxsize=1024)
def expected(shape: Shape) -> str:
    """`int or None`, `one of "red", "green"`; nothing where the schema does not say."""
    names = [_PYTHON_NAMES.get(kind, kind) for kind in shape.types]
    if shape.format in _FORMATS:
        names = [f"{shape.format} as text" if word == "str" else word for word in names]
    if shape.choices:
        names.insert(0, "one of " + listed(shape.choices, as_json))
    return " or ".join(names)


def example(shape: Shape) -> str | None:
    """The form of a right value, where the choices do not show it."""
    if shape.choices or not shape.types:
        return None
    return format_example(shape) or _EXAMPLES.get(shape.types[0])


def format_example(shape: Shape) -> str | None:
    return _FORMATS.get(shape.format or "")


def type_name(value: object) -> str:
    return "None" if value is None else type(value).__name__


def unrestored(value: Any, restored: Mapping[str, str]) -> Any:
    """`value` with the placeholders that were sent, in place of what they stand for."""
    if isinstance(value, dict):
        return {unrestored(k, restored): unrestored(v, restored) for k, v in value.items()}
    if isinstance(value, list | tuple):
        items = [unrestored(item, restored) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, str):
        for real in sorted(restored, key=len, reverse=True):
            value = value.replace(real, restored[real])
    return value
