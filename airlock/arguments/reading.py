"""The first stage: arguments become a dict, within the limits of size and depth."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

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
            call.sent = call.args = _read(sent, most_bytes, most_levels)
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


def _read(sent: object, most_bytes: int, most_levels: int) -> dict[str, Any]:
    if isinstance(sent, str | bytes | bytearray):
        if len(sent) > most_bytes or (isinstance(sent, str) and _bytes_in(sent) > most_bytes):
            raise _too_big(most_bytes)
        sent = _parse(sent, most_levels)
    elif isinstance(sent, Mapping):
        sent = dict(sent)
        measure(sent, most_bytes, most_levels)
    if sent is None:
        return {}
    if not isinstance(sent, dict):
        raise _malformed("dict_type", f"Expected an object, got {type(sent).__name__}")
    return sent


def _parse(text: str | bytes | bytearray, most_levels: int) -> object:
    try:
        text = text if isinstance(text, str) else text.decode()
        text = text.removeprefix("\ufeff")
        value = decode(text, most_levels) if text.strip() else None
        # Some clients encode the arguments twice.
        return decode(value, most_levels) if isinstance(value, str) and "{" in value[:1] else value
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except _RepeatedKey as error:
        problem = str(error)
    except UnicodeError:
        problem = "The text is not UTF-8"
    except ValueError:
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


# NaN is let through, so that validation can name the parameter that holds it.
_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def decode(text: str, most_levels: int) -> Any:
    """The value of JSON text. Raises `ValueError`, or `Refusal` if it is too deep."""
    try:
        value = _decode(text)
    except RecursionError:
        raise _too_deep(most_levels) from None
    if len(text) > 2 * most_levels:
        measure(value, math.inf, most_levels)
    return value


def measure(root: object, most_bytes: float, most_levels: int) -> None:
    """Refuse what is too big or too deep. Depth first, so that a cycle is found at once."""
    size = 0
    seen: set[int] = set()  # the host's own objects may well refer to each other
    pending: list[tuple[Any, int]] = [((root,), 0)]
    while pending:
        values, level = pending.pop()
        size += _VALUE_BYTES * len(values)
        for value in values:
            kind = type(value)
            if kind in SCALARS:
                continue
            if isinstance(value, str):
                size += len(value) if value.isascii() else _bytes_in(value)
            elif isinstance(value, bytes | bytearray):
                size += len(value)
            elif kind is dict or isinstance(value, (*SEQUENCES, Mapping)):
                if level > most_levels:
                    raise _too_deep(most_levels)
                pending.append((value, level + 1))
                if kind is dict or isinstance(value, Mapping):
                    size -= _VALUE_BYTES * len(value)  # a key and its value count as one
                    pending.append((value.values(), level + 1))
            elif id(value) not in seen:
                seen.add(id(value))
                pending.append((fields_of(value), level + 1))
        if size > most_bytes:
            raise _too_big(most_bytes)


def fields_of(value: Any) -> list[Any]:
    """The values inside a pydantic model or a dataclass, which a framework may have filled."""
    kind = type(value)
    if hasattr(kind, "__pydantic_root_model__"):
        return [*vars(value).values(), *(value.__pydantic_extra__ or {}).values()]
    return [getattr(value, name, None) for name in getattr(kind, "__dataclass_fields__", ())]


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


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
