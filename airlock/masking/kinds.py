"""What can be found, and the shape of the rules that find it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

from airlock.core.errors import SetupError
from airlock.core.quantities import to_names
from airlock.core.spelling import did_you_mean

SECRET, EMAIL, PHONE = "SECRET", "EMAIL", "PHONE"
CREDIT_CARD, IBAN, US_SSN, IP_ADDRESS = "CREDIT_CARD", "IBAN", "US_SSN", "IP_ADDRESS"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DEFAULT_KINDS = frozenset({SECRET, EMAIL, PHONE, CREDIT_CARD, IBAN, US_SSN})
# Restored only into a parameter that asks for it.
GUARDED_KINDS = frozenset({SECRET, CREDIT_CARD, US_SSN})
PRESIDIO_KINDS = words(
    """PERSON LOCATION ORGANIZATION NRP DATE_TIME URL CRYPTO MAC_ADDRESS MEDICAL_LICENSE UK_NHS
    US_BANK_NUMBER US_DRIVER_LICENSE US_ITIN US_PASSPORT"""
)
KINDS = DEFAULT_KINDS | {IP_ADDRESS} | PRESIDIO_KINDS

KIND_NAME = "[A-Z][A-Z0-9_]{0,39}"
PLACEHOLDER = rf"\[{KIND_NAME}_[0-9a-f]{{8}}\]"


class Finding(NamedTuple):
    """`text[start:end]` is of this kind."""

    start: int
    end: int
    kind: str


Span = tuple[int, int, str]  # a `Finding` that is cheaper to make


class Rule(NamedTuple):
    """RE2 looks for `trigger` in one linear pass; `judge(text, start, end)` examines each hit."""

    kinds: tuple[str, ...]
    trigger: str
    judge: Callable[[str, int, int], Span | list[Span] | None]
    near: str | None = None  # if given, only the hits close to a match of this are examined


def to_kinds(what: str, names: object, custom: Iterable[str] = ()) -> frozenset[str]:
    known = KINDS.union(custom)
    kinds = frozenset(name.upper() for name in to_names(what, names))
    for kind in sorted(kinds - known):
        stem = kind.partition("_")[0]
        advice = did_you_mean(stem if stem in known else kind, known)
        choices = ", ".join(sorted(known))
        raise SetupError(f"{what}: {kind!r} is not a kind.{advice} The kinds are {choices}.")
    return kinds


class _Lazy:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __getattr__(self, name: str) -> Any:
        method = vars(self)[name] = getattr(re.compile(self.pattern), name)
        return method


def lazy(pattern: str) -> re.Pattern[str]:
    """A regular expression that is compiled when some text first needs it."""
    return cast("re.Pattern[str]", _Lazy(pattern))


PLACEHOLDERS = lazy(PLACEHOLDER)


def placeholder_around(text: str, start: int, end: int) -> re.Match[str] | None:
    nearby = PLACEHOLDERS.finditer(text, max(0, start - 50), end + 50)
    return next((found for found in nearby if found.start() <= start and end <= found.end()), None)
