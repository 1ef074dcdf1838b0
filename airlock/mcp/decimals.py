"""JSON numbers that a double cannot hold. They are judged as doubles, and sent on as they came."""

from __future__ import annotations

import json
import math
from decimal import Context, Decimal
from typing import Any

_SAFE_LENGTH = 16  # a point, and the 15 digits that every double keeps
_LENIENT = Context(traps=[])  # an absurd exponent reads as NaN


class LongNumber(float):
    """The double nearest to `text`."""

    met = False  # until one is, no message needs to be searched for them
    text: str


def read_number(text: str) -> float:
    nearest = float(text)
    if len(text) <= _SAFE_LENGTH and "e" not in text and "E" not in text:
        return nearest
    if (short := repr(nearest)) == text or Decimal(short) == Decimal(text, _LENIENT):
        return nearest
    number = LongNumber(nearest)
    number.text, LongNumber.met = text, True
    return number


def holds(value: Any, kind: type) -> bool:
    """Whether there is a scalar of this very type anywhere in a JSON value."""
    parts: list[Any] = [[value]]
    for part in parts:
        for item in part:
            if (found := type(item)) is dict:
                parts.append(item.values())
            elif found is list:
                parts.append(item)
            elif found is kind:
                return True
    return False


def has_long(value: Any) -> bool:
    return LongNumber.met and holds(value, LongNumber)


def spelt_out(value: Any) -> str:
    """JSON text. Neither `json` nor pydantic lets a float choose its digits."""
    if type(value) is dict:
        members = map("{}:{}".format, map(json.dumps, value), map(spelt_out, value.values()))
        return f"{{{','.join(members)}}}"
    if type(value) is list:
        return f"[{','.join(map(spelt_out, value))}]"
    return value.text if type(value) is LongNumber else json.dumps(value)


def as_exact(value: Any) -> Any:
    """With doubles that stand on the same side of any limit as the long numbers do."""
    if type(value) is dict:
        return {key: as_exact(item) for key, item in value.items()}
    if type(value) is list:
        return [as_exact(item) for item in value]
    if type(value) is not LongNumber or not math.isfinite(value):
        return value
    side = _LENIENT.compare(Decimal(value.text, _LENIENT), Decimal(repr(value)))
    return math.nextafter(value, float(side) * math.inf)


def put_back(judged: Any, sent: Any) -> Any:
    """`judged`, with the long numbers of `sent` in place of the doubles that stood for them."""
    if type(judged) is type(sent) is dict:
        return {key: put_back(item, sent.get(key)) for key, item in judged.items()}
    if type(judged) is type(sent) is list:
        return [*map(put_back, judged, sent), *judged[len(sent) :]]
    return sent if type(sent) is LongNumber and type(judged) in (int, float) else judged
