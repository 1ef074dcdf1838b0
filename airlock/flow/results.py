"""Sorting the parts of a result by what the tool's facts say of them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from airlock.core.facts import Facts
from airlock.core.plain import plain, unwrapped
from airlock.core.spelling import nearest
from airlock.flow import values
from airlock.flow.session import CAPACITY

Path = tuple[str, ...]


def text_of(value: object) -> str:
    """A scalar as text; 20, 20.0 and Decimal("20.00") read alike."""
    if type(value) is str:
        return value
    if isinstance(value, float | Decimal):
        digits = str(value)
        is_fraction = "." in digits and "e" not in digits.lower()
        return digits.rstrip("0").rstrip(".") if is_fraction else digits
    return str(plain(value, reveal=True))


def opened(value: Any) -> Mapping[Any, Any] | list[Any] | None:
    """The fields of a record or the items of a collection; None for anything else."""
    if isinstance(value, Mapping | list):
        return value
    if isinstance(value, tuple | set | frozenset):
        return value._asdict() if hasattr(value, "_asdict") else list(value)
    if (inside := unwrapped(value)) is value:
        return None
    return inside if isinstance(inside, dict) else [inside]


@lru_cache(maxsize=1024)
def _paths(fields: tuple[str, ...]) -> frozenset[Path]:
    return frozenset(tuple(_spelt(part) for part in name.split(".") if part) for name in fields)


def _spelt(key: str) -> str:
    """`replyTo`, `reply_to` and `Reply-To` are one field, so that an alias hides nothing."""
    return key.lower().replace("_", "").replace("-", "")


def _is_among(path: Path, fields: frozenset[Path]) -> bool:
    return any(path[start:] in fields for start in range(len(path)))


class _Place(NamedTuple):
    """Where in a result a value stands, and what the facts say of it there."""

    path: Path
    trusted: bool
    named: bool = False
    doubted: bool = False  # inside one of `untrusted_fields`


class Parts:
    """The texts of one result. An error has no fields: it is as trusted as the whole tool."""

    def __init__(self, facts: Facts, result: object) -> None:
        self.private = bool(facts.private)
        self.untrusted: set[str] = set()
        self._prose: set[str] = set()  # trusted, outside any record
        self._fields: set[str] = set()  # trusted, in a record
        self._names: set[str] = set()
        self._loose: set[str] = set()  # untrusted, outside any record
        self._doubted = _paths(facts.untrusted_fields or ())
        self._naming = _paths(facts.name_fields or ())
        self._seen: dict[tuple[int, bool], object] = {}
        self._entered: dict[tuple[_Place, str], _Place] = {}
        trusted = facts.output == "trusted" or (facts.output is None and bool(self._doubted))
        if isinstance(result, BaseException):
            result, self._naming, trusted = str(result), frozenset(), trusted and not self._doubted
        try:
            self._walk(result, _Place((), trusted, named=() in self._naming))
        except RecursionError:
            trusted = trusted and not self._doubted
        self._fields -= self._loose  # MCP repeats a text result in a field
        if self._doubted and self._may_be_misspelt():
            self.untrusted |= self._fields
            self._fields = set()
        self.taints = not trusted or bool(self.untrusted)

    def trusted_values(self) -> set[str]:
        found = set().union(*map(values.in_field, self._fields), *map(values.in_prose, self._prose))
        if self.private:  # so that a passage is known inside a longer text
            for text in self._fields | self._prose:
                found.update(values.runs(text.split()[: CAPACITY["results"]], values.WINDOW))
        return found

    def name_values(self) -> set[str]:
        return set().union(*map(values.whole, self._names))

    def _may_be_misspelt(self) -> bool:
        """Whether the result has free text but none of `untrusted_fields`, or a near miss."""
        paths = [place.path for place in self._entered.values()]
        tails = {path[start:] for path in paths for start in range(len(path))}
        if not (missing := self._doubted - tails):
            return False
        if missing == self._doubted and any(len(text.split()) > 2 for text in self._fields):
            return True
        others = [".".join(tail) for tail in tails - self._doubted]
        return any(nearest(".".join(field), others) for field in missing)

    def _walk(self, item: object, place: _Place) -> None:
        if item is None or isinstance(item, bool):
            return
        # JSON inside an untrusted field is its author's, and so are its field names.
        if isinstance(item, str | bytes) and (place.trusted or not place.path):
            item = _decoded(item)
        inside = None if isinstance(item, str | int) else opened(item)
        if inside is None:
            if self._doubted and _may_hide_fields(item, place):
                place = place._replace(trusted=False)
            self._keep(text_of(item), place)
        elif (id(item), place.trusted) not in self._seen:
            self._seen[id(item), place.trusted] = item
            if isinstance(inside, list):
                for each in inside:
                    self._walk(each, place)
            else:
                for key, each in inside.items():
                    self._walk(each, self._enter(place, text_of(key)))

    def _enter(self, place: _Place, key: str) -> _Place:
        if (place, key) not in self._entered:
            path = (*place.path, _spelt(key))
            if not (self.private and key.isidentifier()):  # a field's name is no secret
                self._keep(key, place._replace(path=path))
            doubted = place.doubted or _is_among(path, self._doubted)
            named = not place.doubted and _is_among(path, self._naming)
            self._entered[place, key] = _Place(path, place.trusted and not doubted, named, doubted)
        return self._entered[place, key]

    def _keep(self, text: str, place: _Place) -> None:
        if place.trusted:
            (self._fields if place.path else self._prose).add(text)
        elif text:
            self.untrusted.add(text)
            if not place.path:
                self._loose.add(text)
            if place.named:
                self._names.add(text)


def _decoded(text: str | bytes) -> object:
    if text.lstrip()[:1] in ("{", "[", b"{", b"["):
        with suppress(ValueError):
            return json.loads(text)
    return text


def _may_hide_fields(value: object, place: _Place) -> bool:
    """True of text outside any record, and of an object that cannot be opened."""
    if isinstance(value, str | bytes):
        return not place.path
    module = type(value).__module__.partition(".")[0]
    is_scalar = module in ("datetime", "uuid", "pathlib", "ipaddress")
    return not (is_scalar or isinstance(value, int | float | Decimal | Enum))
