"""Any Python value as JSON data, for showing, hashing and comparing."""

import dataclasses
import json
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

_KEPT = frozenset({str, int, bool, type(None)})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def plain(value: Any, reveal: bool = False) -> Any:
    """`value` as dicts, lists and scalars. `reveal` opens pydantic's secret types."""
    kind = type(value)
    if kind in _KEPT or (kind is float and math.isfinite(value)):
        return value
    if kind is dict or isinstance(value, Mapping):
        shown = {_key(key, reveal): plain(item, reveal) for key, item in value.items()}
        return shown if len(shown) == len(value) else _apart(value, reveal)
    if isinstance(value, list | tuple):
        return [plain(item, reveal) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, reveal) for item in value), key=_canonical)
    if isinstance(value, Enum):
        return plain(value.value, reveal)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if (inside := unwrapped(value)) is not value:
        return plain(inside, reveal)
    if reveal and hasattr(kind, "get_secret_value"):
        return plain(value.get_secret_value(), reveal)
    return value.isoformat() if hasattr(kind, "isoformat") else str(value)


def unwrapped(value: Any) -> Any:
    """The fields of a model or dataclass, the root of a root model, or else `value` itself."""
    kind = type(value)
    if hasattr(kind, "__pydantic_root_model__"):
        return value.root if kind.__pydantic_root_model__ else dict(iter(value))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return value


def _key(key: object, reveal: bool) -> str:
    shown = key if type(key) is str else plain(key, reveal)
    return shown if isinstance(shown, str) else _canonical(shown)


def _apart(mapping: Mapping[Any, Any], reveal: bool) -> dict[str, Any]:
    """For keys that read alike, as 1 and "1" do: no entry may hide another."""
    shown: dict[str, Any] = {}
    for position, (key, item) in enumerate(mapping.items(), 1):
        name = _key(key, reveal)
        while name in shown:
            name += f" #{position}"
        shown[name] = plain(item, reveal)
    return shown


def canonical(value: object) -> bytes:
    """The same bytes for the same data, whatever the order of its keys."""
    return _canonical(plain(value, reveal=True)).encode()


def to_json(value: object, indent: int | None = None) -> str:
    """JSON text that can always be encoded: a lone surrogate stays an escape."""
    try:
        data = plain(value)
    except RecursionError:
        data = repr(value)
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return text.encode(errors="backslashreplace").decode()


def visible(text: str) -> str:
    """`text` with control, invisible and direction-changing characters written as escapes."""
    return "".join(c if c.isprintable() and not _draws_nothing(c) else ascii(c)[1:-1] for c in text)


def _draws_nothing(character: str) -> bool:
    """Fillers and variation selectors, which `str.isprintable` passes."""
    return (
        character in "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"
        or "\u180b" <= character <= "\u180f"
        or "\ufe00" <= character <= "\ufe0f"
        or "\U000e0100" <= character <= "\U000e01ef"
    )
