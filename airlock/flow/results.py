"""Sorting the parts of a result by what the tool's facts say of them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from airlock.core.facts import Facts
from airlock.core.plain import plain
from airlock.core.spelling import nearest
from airlock.flow import values
from airlock.flow.session import CAPACITY

Path = tuple[str, ...]


def text_of(value: object) -> str:
    """A scalar as text; 20, 20.0 and Decimal("20.00") read alike."""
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
    if hasattr(kind := type(value), "__pydantic_root_model__"):
        return [value.root] if kind.__pydantic_root_model__ else dict(iter(value))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return None


@lru_cache(maxsize=1024)
def _paths(fields: tuple[str, ...]) -> frozenset[Path]:
    return frozenset(tuple(_spelt(part) for part in name.split(".") if part) for name in fields)


def _spelt(key: str) -> str:
    """`replyTo`, `reply_to` and `Reply-To` are one field, so that an alias hides nothing."""
    return key.lower().replace("_", "").replace("-", "")


def _is_among(path: Path, fields: frozenset[Path]) -> bool:
    return any(path[start:] in fields for start in range(len(path)))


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
        self._steps: dict[tuple[Path, str], tuple[Path, bool, bool]] = {}
        trusted = facts.output == "trusted" or (facts.output is None and bool(self._doubted))
        named = () in self._naming
        if isinstance(result, BaseException):
            result, named = str(result), False
            self._naming, trusted = frozenset(), trusted and not self._doubted
        try:
            self._walk([result], (), trusted, named, True)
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
        """Whether the result has none of `untrusted_fields`, or a near miss of one it lacks."""
        paths = [inner for inner, _, _ in self._steps.values()]
        tails = {path[start:] for path in paths for start in range(len(path))}
        if not (missing := self._doubted - tails):
            return False
        if missing == self._doubted:  # an empty page of results has only keys and counts
            return not all(map(str.isdigit, self._fields - {key for _, key in self._steps}))
        others = [".".join(tail) for tail in tails - self._doubted]
        return any(nearest(".".join(field), others) for field in missing)

    def _walk(
        self, items: Iterable[Any], path: Path, trusted: bool, named: bool, may_name: bool
    ) -> None:
        for item in items:
            kind = type(item)
            if kind is str or kind is bytes:
                text = item if kind is str else text_of(item)
                # JSON inside an untrusted field is its author's, and so are its field names.
                if not (trusted or not path) or (item := _decoded(text)) is None:
                    self._text(text, path, trusted and bool(path or not self._doubted), named)
                    continue
            elif kind is int or kind is float:
                self._text(text_of(item), path, trusted, named)
                continue
            elif item is None or kind is bool:
                continue
            inside = opened(item)
            if inside is None:
                # An object that cannot be opened may hold an untrusted field.
                opaque = bool(self._doubted) and not (path and _is_scalar(item))
                self._text(text_of(item), path, trusted and not opaque, named)
            elif (id(item), trusted) not in self._seen:
                self._seen[id(item), trusted] = item
                if isinstance(inside, list):
                    self._walk(inside, path, trusted, named, may_name)
                else:
                    self._record(inside, path, trusted, named, may_name)

    def _record(
        self, record: Mapping[Any, Any], path: Path, trusted: bool, named: bool, may_name: bool
    ) -> None:
        for key, item in record.items():
            name = key if type(key) is str else text_of(key)
            if (step := self._steps.get((path, name))) is None:
                inner = (*path, _spelt(name))
                step = inner, _is_among(inner, self._doubted), _is_among(inner, self._naming)
                self._steps[path, name] = step
            inner, doubted, naming = step
            if not (self.private and name.isidentifier()):  # a field's name is no secret
                self._text(name, inner, trusted, named)
            naming = naming and may_name
            self._walk((item,), inner, trusted and not doubted, naming, may_name and not doubted)

    def _text(self, text: str, path: Path, trusted: bool, named: bool) -> None:
        if trusted:
            (self._fields if path else self._prose).add(text)
        elif text:
            self.untrusted.add(text)
            if not path:
                self._loose.add(text)
            if named:
                self._names.add(text)


def _decoded(text: str) -> Any:
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            return json.loads(text)
    return None


def _is_scalar(value: object) -> bool:
    return (
        isinstance(value, str | int | float | Decimal)
        or type(value).__module__.partition(".")[0] in ("datetime", "uuid", "pathlib", "ipaddress")
        or hasattr(value, "_value_")
    )
