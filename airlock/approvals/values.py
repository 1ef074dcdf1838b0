"""Values as JSON data that keeps their types, which `plain` gives up to be easy to read."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from functools import partial
from hashlib import blake2b
from io import BytesIO
from pathlib import Path
from typing import Any
from uuid import UUID

from airlock.core.plain import unwrapped

Leaf = Callable[[Any], Any]

to_text = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
# How each is written, and read back. A subclass stands before its base.
_SCALARS: dict[type, tuple[Leaf, Leaf]] = {
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    UUID: (str, UUID),
    Path: (str, Path),
    str: (str.__str__, str),
    int: (int, int),
    float: (float, float),
}
_READERS = {kind.__name__: read for kind, (_, read) in _SCALARS.items()}


def exactly(value: Any) -> Any:
    """Differs for any two values that a tool could tell apart."""
    return _walk(value, partial(_scalar, otherwise=_state))


def by_value(value: Any) -> Any:
    """The same for equal values, however they are written: 5 and 5.00, or one instant anywhere."""
    return _walk(value, _value_of)


def to_keep(value: Any) -> Any:
    """For `revive`. A model comes back as a dict, and an unknown object as its text."""
    return _walk(value, partial(_scalar, otherwise=str))


def revive(data: Any) -> Any:
    if type(data) is not dict:
        return [revive(item) for item in data] if type(data) is list else data
    family, inside = data["is"], data["of"]
    if family == "dict":
        return {_hashable(revive(json.loads(key))): revive(item) for key, item in inside.items()}
    if family in _COLLECTIONS:
        items = revive(inside)
        return _COLLECTIONS[family](items if family == "tuple" else map(_hashable, items))
    if family == "secret":
        from pydantic import SecretBytes, SecretStr

        secret = revive(inside)
        return SecretBytes(secret) if isinstance(secret, bytes) else SecretStr(secret)
    return _READERS.get(family, revive)(inside)


def _walk(value: Any, leaf: Leaf) -> Any:
    kind = type(value)
    if value is None or kind is str or kind is bool:
        return value
    if isinstance(value, list):
        return [_walk(item, leaf) for item in value]
    if isinstance(value, tuple):
        return _tag(value, "tuple", [_walk(item, leaf) for item in value])
    if isinstance(value, set | frozenset):
        items = sorted((_walk(item, leaf) for item in value), key=to_text)
        return _tag(value, "set" if isinstance(value, set) else "frozenset", items)
    if isinstance(value, Enum):
        return _tag(value, "value", _walk(value.value, leaf))
    if getattr(kind, "__pydantic_root_model__", False):
        return _tag(value, "value", _walk(value.root, leaf))
    if hasattr(kind, "get_secret_value"):
        return _tag(value, "secret", _walk(value.get_secret_value(), leaf))
    if not isinstance(fields := unwrapped(value), Mapping):
        return leaf(value)
    return _tag(value, "dict", {to_text(_walk(k, leaf)): _walk(v, leaf) for k, v in fields.items()})


def _tag(value: Any, family: str, inside: Any) -> dict[str, Any]:
    return {"is": family, "class": type(value).__qualname__, "of": inside}


def _scalar(value: Any, otherwise: Leaf) -> Any:
    if type(value) is int or type(value) is float:
        return value
    for kind, (write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return _tag(value, kind.__name__, write(value))
    return _tag(value, "value", otherwise(value))


def _value_of(value: Any) -> Any:
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value) if isinstance(value, float) else value)
        return {"number": str(number.normalize(_UNROUNDED) or 0)}
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value - _EPOCH
    return _scalar(value, _state)


def _state(value: Any) -> str:
    """An object's text may leave things out, as an array's does, or give only its address."""
    pickler = pickle.Pickler(written := BytesIO(), protocol=4)
    pickler.fast = True  # so that the bytes do not depend on which parts are one object
    try:
        pickler.dump(value)
    except Exception:
        return repr(value)
    return blake2b(written.getvalue()).hexdigest()


def _hashable(value: Any) -> Any:
    """A frozen model was a key, but the dict that it comes back as cannot be."""
    try:
        hash(value)
    except TypeError:
        return str(value)
    return value
