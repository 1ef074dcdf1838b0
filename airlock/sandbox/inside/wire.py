"""Python data as JSON. What JSON lacks becomes `{"$": [tag, part, ...]}`."""

import json
import sys
from binascii import b2a_base64
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

TAG = "$"

_AS_IT_IS = frozenset({str, float, bool, type(None)})
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def _items(value: Any) -> list[Any]:
    return [_data(item) for item in value]


def _text(value: Any) -> list[Any]:
    return [str(value)]


def _binary(value: Any) -> list[Any]:
    return [b2a_base64(value, newline=False).decode()]


def _moment(value: Any) -> list[Any]:
    return [value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)]


# By class name, so that no module has to be imported. `results.py` holds the way back.
_PARTS: dict[str, Callable[[Any], list[Any]]] = {
    **dict.fromkeys(("tuple", "set", "frozenset", "deque"), _items),
    **dict.fromkeys(("Decimal", "UUID", "PurePath", "complex", "date"), _text),
    **dict.fromkeys(("bytes", "bytearray"), _binary),
    **dict.fromkeys(("datetime", "time"), _moment),
    **dict.fromkeys(("SecretStr", "SecretBytes"), lambda v: [_data(v.get_secret_value())]),
    "int": lambda v: [hex(v)],  # Python refuses to write or read a very long decimal number
    "timedelta": lambda v: [v.days, v.seconds, v.microseconds],
    "Fraction": lambda v: _items((v.numerator, v.denominator)),
    "range": lambda v: _items((v.start, v.stop, v.step)),
}
# These leave as a plainer value, from which validation can make the declared type again.
_PLAINER: dict[str, Callable[[Any], Any]] = {
    "str": str.__str__,
    "float": float,
    **dict.fromkeys(("list", "dict_keys", "dict_values", "dict_items"), list),
    **dict.fromkeys(("ndarray", "generic"), lambda v: v.tolist()),
    **dict.fromkeys(("_IPAddressBase", "_BaseUrl", "_BaseMultiHostUrl"), str),
}


class NotData(Exception):
    """Names the type of a value that cannot leave."""


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _fields(value: Any) -> Any:
    """What an enum, model or dataclass is made from."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "__pydantic_root_model__"):
        return value.root if value.__pydantic_root_model__ else dict(iter(value))
    return {f.name: getattr(value, f.name) for f in sys.modules["dataclasses"].fields(value)}


def _data(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_IT_IS or (kind is int and value.bit_length() < 2000):
        return value
    if kind is list:
        return _items(value)
    if kind is dict or isinstance(value, Mapping):
        if TAG not in value and all(type(key) is str for key in value):
            return {key: _data(item) for key, item in value.items()}
        return {TAG: ["dict", *map(_items, value.items())]}
    if isinstance(value, Enum) or any(
        hasattr(kind, mark) for mark in ("__pydantic_root_model__", "__dataclass_fields__")
    ):
        return {TAG: ["object", class_name(kind), _data(_fields(value))]}
    for name in (base.__name__ for base in kind.__mro__):
        if name in _PARTS:
            return {TAG: [name, *_PARTS[name](value)]}
        if name in _PLAINER:
            return _data(_PLAINER[name](value))
    raise NotData(kind.__name__)


def dumps(value: Any) -> bytes:
    return _encode(_data(value)).encode(errors="backslashreplace")
