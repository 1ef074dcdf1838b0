"""Masks any value: data, objects, exceptions and iterators."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from io import BytesIO, StringIO
from numbers import Number
from types import FunctionType, MethodType, ModuleType
from typing import Any

from airlock.masking import labels
from airlock.masking.addresses import EMAIL_RULE, PLAIN_EMAIL
from airlock.masking.errors import Copies, causes, parts, said
from airlock.masking.kinds import EMAIL, Rule
from airlock.masking.text import WINDOW, Redaction
from airlock.masking.walk import DATA, SCALARS, TooLarge, Walk, headings, is_pair, is_record

_NAMING = labels.SECRETS | labels.NUMBERS
# Under these a value may be masked that would pass on its own.
_TELLING = _NAMING | {labels.AUTHORIZATION, labels.COOKIE, labels.PLACE}
_READ_WITH_VALUE = _TELLING - labels.SECRETS | {labels.ID, labels.THING}
_TEXT = frozenset({str})
_MOST_ITEMS = 200_000
_MOST_CHARACTERS = 2 << 20
_MOST_REMEMBERED = 1000
_silent_keys: set[object] = set()


def flatten(value: Any, room: int) -> tuple[str, bool] | None:
    """All the text in plain data, and whether a key has a say; None if it is not plain or small.

    Most results hold nothing to mask, and one look at this shows it.
    """
    texts: list[str] = []
    nodes, count, telling = [value], 0, False
    for node in nodes:
        count += len(node)
        if count > _MOST_ITEMS:  # also where a cycle ends
            return None
        if type(node) is dict:
            if not _silent_keys.issuperset(node):
                if not _TEXT.issuperset(map(type, node)):
                    return None
                telling = telling or _any_tells(node)
            texts += node
            node = node.values()
        elif node and (is_pair(node) or headings(node)):
            telling = True
        for item in node:
            kind: Any = type(item)
            if kind is str:
                texts.append(item)
            elif kind not in SCALARS:
                if kind is dict or kind is list or kind is tuple:
                    nodes.append(item)
                elif _is_plain_record(kind):
                    nodes.append(item.__dict__)
                    if hasattr(kind, "__pydantic_fields__"):
                        nodes += item.__pydantic_extra__ or (), item.__pydantic_private__ or ()
                elif not _is_inert(kind):
                    return None
    size = sum(map(len, texts))
    if size > _MOST_CHARACTERS or 4 * (size + count) > room:
        return None
    return "\n".join(texts), telling


def _any_tells(keys: Iterable[str]) -> bool:
    if len(_silent_keys) > 10_000:
        _silent_keys.clear()
    for key in keys:
        if key in ("value", "Value", "columns") or labels.label(key) in _TELLING:
            return True
        if len(key) <= 64 and "@" not in key:
            _silent_keys.add(key)
    return False


@lru_cache(maxsize=256)
def _is_inert(kind: Any) -> bool:
    """Whether values of this type never show text that came from elsewhere."""
    is_code = issubclass(kind, type | ModuleType | FunctionType | MethodType)
    hides_itself = hasattr(kind, "get_secret_value")
    return is_code or hides_itself or kind.__module__ in ("datetime", "uuid", "decimal")


@lru_cache(maxsize=256)
def _is_plain_record(kind: Any) -> bool:
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    has_slots = any(not name.startswith("__") for name in slots) or not kind.__dictoffset__
    return is_record(kind) and not has_slots and not issubclass(kind, (*DATA, BaseException))


class Masking(Walk):
    """`suspicions` are those of all the value's text together, where that is known."""

    def __init__(
        self,
        redaction: Redaction,
        room: float,
        wrap: Callable[[Any], Any],
        suspicions: tuple[Rule | None, ...] | None = None,
    ) -> None:
        super().__init__(room)
        self._redaction, self._wrap = redaction, wrap
        self._detector = redaction.detector
        self._copies: Copies | None = None
        self._in_object = 0
        self._read: dict[tuple[str, str], str] = {}  # rows repeat their cells
        if suspicions in ((), (EMAIL_RULE,)) and not redaction.exact:
            self.needle = "@"

    def too_deep(self) -> Exception:
        return TooLarge("is nested too deeply")

    def text(self, text: str, label: str | None) -> str:
        redaction, detector = self._redaction, self._detector
        if label in _NAMING and (kind := detector.whole(text, label)):
            return redaction.placeholder(*redaction.exact.get(text, (kind, text)))
        if label not in _TELLING and not redaction.exact:
            if self.needle not in text:
                return text
            if "@" in text and (masked := self._plain_addresses(text)):
                return masked
            if len(text) <= WINDOW and not detector.suspicions(text):
                return text
        before = f"{label}: " if label in _READ_WITH_VALUE else ""
        if (masked := self._read.get((text, before))) is None:
            masked = redaction.mask(text, before)
            if len(self._read) < _MOST_REMEMBERED:
                self._read[text, before] = masked
        return text if masked == text else masked

    def _plain_addresses(self, text: str) -> str | None:
        """A shortcut for the commonest finding, where the text can hold no other."""
        wants, placeholder = self._detector.wants, self._redaction.placeholder
        if PLAIN_EMAIL.fullmatch(text):
            return placeholder(EMAIL, text) if wants(EMAIL, text) else None
        found = PLAIN_EMAIL.findall(text) if self.needle else ()
        if len(found) != text.count("@") or not all(wants(EMAIL, address) for address in found):
            return None
        return PLAIN_EMAIL.sub(lambda address: placeholder(EMAIL, address[0]), text)

    def number(self, number: Any, label: str) -> Any:
        if label not in labels.NUMBERS and label != labels.PASSWORD:
            return number
        if number is None or not 100 <= number < 1e40 or number != int(number):
            return number
        digits = str(int(number))
        if label == labels.SSN and len(digits) >= 7:
            digits = digits.zfill(9)
        masked = self.text(digits, label)
        return number if masked is digits else masked

    def other(self, value: Any, label: str | None) -> Any:
        if isinstance(value, Number):
            with suppress(TypeError, ArithmeticError):
                if label and (masked := self.number(value, label)) is not value:
                    return self.replaced(masked)
            return value
        kind: Any = type(value)
        if _is_inert(kind):
            return value if label not in labels.SECRETS else self._by_text(value, label, str)
        if isinstance(value, BaseException):
            return self._error(value)
        if kind in (StringIO, BytesIO):
            return value if value.closed else self._buffer(value, label)
        if isinstance(value, Iterator | AsyncIterator):
            return value if self._in_object else self.replaced(self._wrap(value))
        if (table := self._table(value, label)) is not None:
            return table
        self._in_object += 1
        try:
            result = value if isinstance(value, Enum) else self.fields(value, label)
        except (TypeError, AttributeError):  # it holds something to mask, and cannot be copied
            return self.replaced(self.visit(said(str, value), label))
        finally:
            self._in_object -= 1
        if self.met_cycle and result is not value:  # it may hold a copy that is yet to be filled
            return result
        return self._by_text(result, label, str, repr)

    def _buffer(self, value: Any, label: str | None) -> Any:
        content = value.getvalue()
        if (masked := self.visit(content, label)) is content:
            return value
        copy = type(value)(masked)
        copy.seek(len(masked) if value.tell() >= len(content) else value.tell())
        return copy

    def _by_text(self, value: Any, label: str | None, *ways: Callable[[Any], str]) -> Any:
        kind: Any = type(value)
        if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
            return value
        for show in ways:
            text = str.__str__(said(show, value))
            if (masked := self.visit(text, label if show is str else None)) is not text:
                return masked
        return value

    def _table(self, value: Any, label: str | None) -> Any:
        """Database rows and arrays, whose text leaves things out. None for anything else."""
        kind = type(value)
        library = kind.__module__.partition(".")[0]
        if (library, kind.__name__) == ("sqlite3", "Row"):
            row = dict(zip(value.keys(), value, strict=True))
            changes = self.changes(row, label)
            return _sqlite_row(row | changes) if changes else value
        if library == "sqlalchemy" and hasattr(kind, "_asdict"):
            data, rebuild = value._asdict(), _named_tuple
        elif (library, kind.__name__) == ("numpy", "ndarray"):
            if value.dtype.kind not in "OSUV":
                return value
            data, rebuild = value.tolist(), lambda items: sys.modules[library].array(items, object)
        elif library == "pandas" and kind.__name__ in ("DataFrame", "Series"):
            return self._frame(value, label)
        elif library == "collections" and hasattr(value, "data"):
            data, rebuild = value.data, kind
        else:
            return None
        masked = self.visit(data, label)
        return value if masked is data else rebuild(masked)

    def _frame(self, value: Any, label: str | None) -> Any:
        """By position, since neither rows nor columns need have distinct names."""
        columns = [(value.name, value)] if value.ndim == 1 else value.items()
        data = [list(value.index), *({name: column.tolist()} for name, column in columns)]
        if (masked := self.visit(data, label)) is data:
            return value
        pandas = sys.modules["pandas"]
        series = [pandas.Series(cells, name=name) for c in masked[1:] for name, cells in c.items()]
        result = series[0] if value.ndim == 1 else pandas.concat(series, axis=1)
        return result.set_axis(value.index if masked[0] is data[0] else masked[0])

    def _error(self, error: BaseException) -> Any:
        """`error`, or a masked copy of it and of every exception that it leads to."""
        if self._copies:
            return self.replaced(self._copies.of(error))
        if _Probe(self._redaction, self.room, self._wrap).is_clean(error):
            return error
        walk = Masking(self._redaction, self.room, self._wrap)
        walk._in_object = 1
        walk._copies = Copies(lambda held: walk.changes(held, None), walk._reads_clean)
        return self.replaced(walk._copies.of(error))

    def _reads_clean(self, error: BaseException) -> bool:
        shown = [said(str, error), said(repr, error)]
        return self.visit(shown, None) is shown


class _Probe(Masking):
    """Looks through an exception and all those that it leads to, by any way."""

    def is_clean(self, error: BaseException) -> bool:
        self._met, self._seen, self._in_object = [error], {id(error)}, 1
        for link in self._met:
            held = [parts(link), said(str, link), said(repr, link), causes(link)]
            if type(link).__module__.startswith("pydantic_core"):  # its text shortens its input
                held.append(said(lambda failure: failure.errors(), link))
            self.visit(held, None)
            if self._changed:
                return False
        return True

    def _error(self, error: BaseException) -> Any:
        if id(error) not in self._seen:
            self._seen.add(id(error))
            self._met.append(error)
        return error


def _sqlite_row(row: dict[str, Any]) -> Any:
    import sqlite3
    from contextlib import closing

    columns = ", ".join('0 AS "{}"'.format(name.replace('"', '""')) for name in row)
    with closing(sqlite3.connect(":memory:")) as database:
        return sqlite3.Row(database.execute(f"SELECT {columns}"), tuple(row.values()))


def _named_tuple(items: dict[str, Any]) -> Any:
    from collections import namedtuple

    return namedtuple("Row", list(items), rename=True)(*items.values())
