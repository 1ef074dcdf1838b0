"""What a wrong value or name evidently stands for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

from airlock.arguments.reading import decode
from airlock.arguments.shape import KINDS, Shape

NOTHING: Any = object()
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "null": None}
# Separators, broken JSON (but not a placeholder), nothing at all, or two addresses.
_JOINED = re.compile(r"[,;|\n]|^\s*(\{|\[(?![A-Z_]+_\w+\]$)|$)|^[^@]*@[^@]*@")
_LONGEST_NAME = 100


def takes(shape: Shape, value: object) -> bool:
    """Whether `value` is of a type that `shape` names, or one of its choices."""
    kind = KINDS.get(type(value))
    if kind in shape.types or (kind == "integer" and "number" in shape.types):
        return True
    return any(choice == value and type(choice) is type(value) for choice in shape.choices)


def equivalent(value: object, shape: Shape, most_levels: int) -> Any:
    """The same value in the form that `shape` expects: such a call is valid as it stands."""
    if type(value) is float and value.is_integer() and takes(shape, whole := whole_number(value)):
        return whole
    if type(value) is str and "string" not in shape.types and value.lstrip()[:1] in ("[", "{"):
        try:
            decoded = decode(value, most_levels, lambda: shape)
        except (ValueError, ArithmeticError):
            return NOTHING
        # One object for a list is decoded too, and then gets the advice for a single item.
        if takes(shape, decoded) or "array" in shape.types:
            return decoded
    return NOTHING


def whole_number(value: float) -> int:
    """The number that was written: `int(1e23)` is not ten to the 23rd."""
    return int(Decimal(repr(value)))


def converted(value: object, shape: Shape) -> Any:
    """A number or boolean from its text, or text from a number, where nothing is lost."""
    result = NOTHING
    if type(value) is str:
        result = _number(value) if _NUMBER.fullmatch(value) else _WORDS.get(value.lower(), NOTHING)
    elif type(value) in (int, float) and abs(value) < 1e100 and not shape.format:  # type: ignore[arg-type]
        result = repr(value)
    return result if takes(shape, result) else NOTHING


def _number(text: str) -> Any:
    if text.lstrip("-").isdigit():
        return int(text)
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return int(exact)
    return float(text) if Decimal(repr(float(text))) == exact else NOTHING


def as_list(value: object, shape: Shape, most_levels: int) -> Any:
    """A list of the single item that was sent for one. Joined text is no single item."""
    if "array" not in shape.types or value is None or isinstance(value, list):
        return NOTHING
    if isinstance(value, str) and _JOINED.search(value):
        # A list in Python's quotes is evident if no quote can be part of an item.
        is_plain = value.startswith("['") and '"' not in value and "\\" not in value
        return equivalent(value.replace("'", '"'), shape, most_levels) if is_plain else NOTHING
    if isinstance(value, float) and not math.isfinite(value):
        return NOTHING
    item = shape.child(0)
    if type(value) in KINDS and item.types and not takes(item, value):
        value = converted(value, item)
    return NOTHING if value is NOTHING else [value]


class Spelling(NamedTuple):
    word: str
    is_evident: bool  # a slip of the pen, and not perhaps another word: `inactive` for `active`


def respelled(word: object, choices: Iterable[object]) -> Spelling | None:
    """The choice that `word` is a near miss of.

    Stricter than `core.spelling.nearest`, since a near miss refuses a call that would have run.
    """
    if not isinstance(word, str) or len(word) > _LONGEST_NAME:
        return None
    return _respelled(word, tuple(choice for choice in choices if isinstance(choice, str)))


@lru_cache(maxsize=1024)
def _respelled(word: str, choices: tuple[str, ...]) -> Spelling | None:
    words = _words(word)
    scores = sorted(((_likeness(words, _words(c)), c) for c in choices), reverse=True)
    if not scores or not scores[0][0]:
        return None
    score, best = scores[0]
    sent, meant = "".join(words), "".join(_words(best))
    return Spelling(
        best,
        score >= 0.8
        and (len(scores) == 1 or scores[1][0] < score)
        and sent[:1] == meant[:1]  # `bcc` is not `cc`, nor `unable` `enable`
        and abs(len(sent) - len(meant)) <= 1
        and re.findall(r"\d", sent) == re.findall(r"\d", meant),
    )


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\s_-]+", spaced.casefold()))


def _is_slip(one: str, other: str) -> bool:
    """Whether letters have changed places, or one after the first is mistyped."""
    if len(one) != len(other):
        return False
    mistyped = sum(a != b for a, b in zip(one, other, strict=True))
    return sorted(one) == sorted(other) or (mistyped == 1 and one[0] == other[0])


def _likeness(sent: tuple[str, ...], meant: tuple[str, ...]) -> float:
    """From 0.8 to 1 for the same word, 0.5 for a longer or shorter name, and otherwise 0."""
    one, other = "".join(sent), "".join(meant)
    if one == other:
        return 1
    shorter, longer = sorted((len(one), len(other)))
    if 3 * shorter >= 2 * longer and len(set(one) ^ set(other)) <= 2 + longer // 3:
        ratio = SequenceMatcher(None, one, other).ratio()
        if ratio >= 0.8 or (ratio > 0.7 and _is_slip(one, other)):
            return max(ratio, 0.8)
    # `dry` for `dry_run`, `timeout_ms` for `timeout`, but not a client's `toolCallId` for `tool`.
    shares_start = all(a == b for a, b in zip(sent, meant, strict=False))
    return 0.5 if shares_start and shorter >= 3 and sent[-1] != "id" else 0
