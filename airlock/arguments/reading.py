"""The first stage: arguments become a dict, within the limits of size and depth."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from operator import length_hint
from typing import Any

from airlock.arguments.shape import Document, Shape
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig
from airlock.core.errors import Refusal

SCALARS = frozenset({int, float, bool, type(None)})
SEQUENCES = (list, tuple, set, frozenset)
_VALUE_BYTES = 8  # what a value counts for, apart from its text


def intake(config: AirlockConfig) -> Step:
    most_bytes, most_levels = config.max_argument_bytes, config.max_argument_depth
    surely_fits = most_bytes // 4  # characters, however they are encoded

    def take(call: Call) -> None:
        sent = call.sent
        if type(sent) is not dict:
            call.sent = call.args = _read(call, most_bytes, most_levels)
            return
        room = surely_fits
        for name, value in sent.items():
            if type(name) is not str:
                break
            if type(value) is str:
                room -= len(value)
            elif type(value) not in SCALARS:
                break
            room -= len(name) + _VALUE_BYTES
        else:
            if room >= 0:
                return
        measure(sent, most_bytes, most_levels)

    return take


def _read(call: Call, most_bytes: int, most_levels: int) -> dict[str, Any]:
    sent = call.sent
    if isinstance(sent, str | bytes | bytearray):
        if len(sent) > most_bytes or _bytes_in(sent) > most_bytes:
            raise _too_big(most_bytes)
        sent = _parse(sent, most_levels, lambda: Document(call.tool.input_schema).root)
    elif isinstance(sent, Mapping):
        sent = dict(sent)
        measure(sent, most_bytes, most_levels)
    if sent is None:
        return {}
    if not isinstance(sent, dict):
        raise _malformed("dict_type", f"Expected an object, got {type(sent).__name__}")
    return sent


def _parse(text: str | bytes | bytearray, most_levels: int, shape: Callable[[], Shape]) -> object:
    try:
        text = text if isinstance(text, str) else text.decode()
        text = text.removeprefix("\ufeff")
        value = decode(text, most_levels, shape) if text.strip() else None
        if isinstance(value, str) and value.startswith("{"):  # some clients encode twice
            return decode(value, most_levels, shape)
        return value
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except _RepeatedKey as error:
        problem = str(error)
    except UnicodeError:
        problem = "The text is not UTF-8"
    except (ValueError, ArithmeticError):
        problem = "A number has too many digits"
    raise _malformed("json_invalid", f"Invalid JSON: {problem}")


class _RepeatedKey(ValueError):
    """Readers of JSON disagree about which of the two values counts."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key = next(key for key, _ in pairs if members.pop(key, pairs) is pairs)
        raise _RepeatedKey(f"Duplicate key {key!r}" if len(key) <= 64 else "Duplicate key")
    return members


class _Rounded(Exception):
    """The text holds a number that no float stands for."""


def _float(text: str) -> float:
    number = float(text)
    may_round = (len(text) > 15 or not number) and math.isfinite(number) and repr(number) != text
    if may_round and Decimal(repr(number)) != Decimal(text):
        raise _Rounded
    return number


def _float_or_decimal(text: str) -> float | Decimal:
    try:
        return _float(text)
    except _Rounded:
        return Decimal(text)


# NaN is let through, so that validation can name the parameter that holds it.
_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_float).decode


def decode(text: str, most_levels: int, shape: Callable[[], Shape]) -> Any:
    """The value of JSON text. Raises `ValueError`, `ArithmeticError`, or `Refusal` if too deep."""
    try:
        try:
            value = _decode(text)
        except _Rounded:
            exact = json.loads(
                text, object_pairs_hook=_without_repeats, parse_float=_float_or_decimal
            )
            value = _with_numbers_for(shape(), exact)
    except RecursionError:
        raise _too_deep(most_levels) from None
    if len(text) > 2 * most_levels and text.count("[") + text.count("{") > most_levels:
        measure(value, math.inf, most_levels)
    return value


def _with_numbers_for(shape: Shape, value: Any) -> Any:
    """`value` with its long numbers rounded only where a float is what the tool takes."""
    if type(value) is dict:
        return {key: _with_numbers_for(shape.child(key), item) for key, item in value.items()}
    if type(value) is list:
        return [_with_numbers_for(shape.child(i), item) for i, item in enumerate(value)]
    if type(value) is not Decimal:
        return value
    if "integer" in shape.types and value == int(value):
        return int(value)
    # The schema of a `Decimal` takes a number or text.
    takes_float = not shape.types or ("number" in shape.types and "string" not in shape.types)
    return float(value) if takes_float else value


def measure(root: object, most_bytes: float, most_levels: int) -> None:
    """Refuse what is too big or too deep, as a cycle is."""
    room, levels = most_bytes, 0
    texts: list[Any] = []  # and all keys
    seen: set[int] = set()  # the host's own objects may well refer to each other
    holders: list[Any] = [root]
    while holders:
        inner = []
        for holder in holders:
            if type(holder) is dict:
                texts += holder
                holder = holder.values()
            elif type(holder) is not list and not (holder := _inside(holder, texts, seen)):
                continue
            room -= _VALUE_BYTES * len(holder)
            if room < 0:
                raise _too_big(most_bytes)
            if levels > most_levels:
                raise _too_deep(most_levels)
            for value in holder:
                if type(value) is str:
                    texts.append(value)
                elif type(value) not in SCALARS:
                    inner.append(value)
        holders, levels = inner, levels + 1
    length = sum(map(length_hint, texts))
    if length > room or (4 * length > room and sum(map(_bytes_in, texts)) > room):
        raise _too_big(most_bytes)


def _inside(holder: Any, texts: list[Any], seen: set[int]) -> Collection[Any]:
    """The values in something that JSON would not have made. Its own text goes to `texts`."""
    if isinstance(holder, str | bytes | bytearray):
        texts.append(holder)
        return ()
    if isinstance(holder, Mapping):
        texts += holder
        return holder.values()
    if isinstance(holder, SEQUENCES):
        return holder
    if id(holder) in seen:
        return ()
    seen.add(id(holder))
    return fields_of(holder)


def fields_of(value: Any) -> list[Any]:
    """The values inside a pydantic model or a dataclass, which a framework may have filled."""
    kind = type(value)
    if hasattr(kind, "__pydantic_root_model__"):
        return [*vars(value).values(), *(value.__pydantic_extra__ or {}).values()]
    return [getattr(value, name, None) for name in getattr(kind, "__dataclass_fields__", ())]


def _bytes_in(text: object) -> int:
    if isinstance(text, str) and not text.isascii():
        return len(text.encode(errors="surrogatepass"))
    return length_hint(text)


def _too_big(most_bytes: float) -> Refusal:
    error = f"The arguments are larger than {most_bytes:,} bytes"
    return Refusal("too_large", error, "Send less, or split the work into several calls.")


def _too_deep(most_levels: int) -> Refusal:
    error = f"The arguments are nested more than {most_levels} levels deep"
    return Refusal("too_large", error, "Send a flatter value.")


def _malformed(kind: str, message: str) -> Refusal:
    return Refusal(
        "invalid_arguments",
        "Validation failed",
        f'{message}. Send the arguments as one JSON object: {{"name": value, ...}}',
        validation_errors=[{"loc": [], "type": kind, "msg": message}],
    )
