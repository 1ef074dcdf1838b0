"""Changes the text inside any value. Only what holds a change is copied."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Collection, Mapping, MappingView, Sequence
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType, MemberDescriptorType
from typing import Any, cast

from airlock.core.errors import Refusal
from airlock.masking import labels

SCALARS = frozenset({int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_ROWS = (list, tuple)
DATA = (str, bytes, int, dict, *_COLLECTIONS)
_NAMES = ("name", "Name", "key", "Key")  # beside "value", these say what the value is
_SAME_SECRET = frozenset({"value", "old", "new", "current", "plain", "raw", "data"})


class TooLarge(ValueError):
    """A value is too large to walk. Any text says how."""


@lru_cache(maxsize=1024)
def _slots(kind: Any) -> tuple[str, ...]:
    return tuple(
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in ("__dict__", "__weakref__")
    )


def attributes(value: object) -> dict[str, Any]:
    """What an object holds, read without running its code."""
    found, kind = {}, cast(Any, type(value))
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name in _slots(kind):
        with suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    return found


def assign(value: object, changes: Mapping[str, Any]) -> None:
    for name, item in changes.items():
        if name in _slots(cast(Any, type(value))):
            object.__setattr__(value, name, item)
        else:
            vars(value)[name] = item


def is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")


def _inherited(outer: str | None, key: object) -> str | None:
    """The label of a key that says nothing itself, inside a mapping that has one."""
    if outer == labels.PASSWORD:
        return outer if key in _SAME_SECRET else labels.TOKEN
    if outer == labels.TOKEN:
        return outer if key in _SAME_SECRET else labels.KEY
    return outer if outer in labels.NUMBERS else None


class Walk:
    """One pass over one value. Subclasses say what becomes of text, numbers and other objects."""

    needle = ""  # text without this, and without a label, is known to stay as it is

    def __init__(self, room: float = float("inf")) -> None:
        self.room = room  # in bytes, roughly as JSON would count them
        self._changed = False
        self._open: dict[int, Any] = {}  # what is being walked -> its copy, once it has one
        self._kept_keys: set[str] = set()
        self._headed: dict[int, labels.Columns] = {}  # rows yet to be walked -> their labels
        self.met_cycle = False
        self._in_cycles: dict[tuple[int, str | None], tuple[Any, Any]] = {}

    def text(self, text: str, label: str | None) -> str:
        raise NotImplementedError

    def number(self, number: Any, label: str) -> Any:
        return number

    def other(self, value: Any, label: str | None) -> Any:
        return value

    def run(self, value: Any) -> Any:
        try:
            result = self.visit(value, None)
        except RecursionError:
            raise self.too_deep() from None
        return value if self.met_cycle and not self._changed else result

    def too_deep(self) -> Exception:
        return Refusal("too_large", "The arguments are nested too deeply.", "Send less nesting.")

    def visit(self, value: Any, label: str | None) -> Any:
        kind = type(value)
        if kind in SCALARS:
            result = self.number(value, label) if label else value
        elif kind is str:
            self.room -= len(value) if value.isascii() else len(value.encode("utf-8", "replace"))
            if self.room < 0:
                raise TooLarge
            result = self.text(value, label)
        elif kind is dict or kind is list:
            return self._once(value, label, self._mapping if kind is dict else self._collection)
        elif isinstance(value, str | bytes | bytearray | memoryview):
            return self._textual(value, label)
        elif isinstance(value, tuple | frozenset):
            return self._collection(value, label)
        elif isinstance(value, Mapping):
            return self._once(value, label, self._mapping)
        elif isinstance(value, _COLLECTIONS):
            return self._once(value, label, self._collection)
        elif isinstance(value, MappingView):
            items = list(value)  # type: ignore[call-overload]
            result = self.visit(items, label)
            return value if result is items else result
        elif is_record(kind) and not isinstance(value, BaseException):
            return self.fields(value, label)
        else:
            return self.other(value, label)
        if result is not value:
            self._changed = True
        return result

    def replaced(self, result: Any) -> Any:
        """Says that `other` has put this in a value's place."""
        self._changed = True
        return result

    def _once(self, value: Any, label: str | None, walk: Any) -> Any:
        """Walks something that may contain itself. In the result, its copy then does."""
        identity = id(value)
        if identity in self._open:
            self.met_cycle = True
            return self._copy(value)
        if self._in_cycles and (identity, label) in self._in_cycles:
            return self._in_cycles[identity, label][1]
        self._open[identity] = None
        try:
            result = walk(value, label)
        finally:
            del self._open[identity]
        if self.met_cycle:
            self._in_cycles[identity, label] = value, result
        return result

    def _copy(self, value: Any) -> Any:
        clone = self._open[id(value)]
        if clone is None:
            clone = self._open[id(value)] = _shallow_copy(value)
        return clone

    def _textual(self, value: Any, label: str | None) -> Any:
        is_text = isinstance(value, str)
        text = str.__str__(value) if is_text else str(bytes(value), "utf-8", "surrogateescape")
        if (changed := self.visit(text, label)) is text:
            return value
        del text  # it may be large
        plain = changed if is_text else changed.encode("utf-8", "surrogateescape")
        with suppress(Exception):
            if (same_type := type(value)(plain)) == plain:
                return same_type
        return plain

    def changes(self, mapping: Mapping[Any, Any], outer: str | None) -> dict[Any, Any]:
        """The values of `mapping` that change, each judged with its key."""
        self.room -= 4 * len(mapping)
        changes = {}
        visit, label_of, needle = self.visit, labels.label, self.needle
        for key, item in mapping.items():
            label, kind = label_of(key), type(item)
            if not (label or outer) and (needle not in item if kind is str else kind in SCALARS):
                continue
            if label == labels.FILLER:
                names = (mapping.get(name) for name in _NAMES if key in ("value", "Value"))
                label = next((label_of(n) for n in names if type(n) is str), None)
            if outer and label in (None, labels.PLACE, labels.MATERIAL):
                label = _inherited(outer, key) or label
            if (new := visit(item, label)) is not item:
                changes[key] = new
        return changes

    def renames(self, keys: Collection[Any]) -> dict[Any, Any]:
        if self._kept_keys.issuperset(keys):
            self.room -= 4 * len(keys)
            return {}
        renames = {key: new for key in keys if (new := self.visit(key, None)) is not key}
        if not renames and len(self._kept_keys) + len(keys) < 1000:  # rows repeat their keys
            self._kept_keys.update(key for key in keys if type(key) is str and len(key) < 40)
        return renames

    def _mapping(self, value: Any, label: str | None) -> Any:
        items = value if type(value) is dict else entries(value)
        if type(names := items.get("columns")) in _ROWS:
            self._head(items.get("rows") or items.get("data"), _columns(names))
        changes, renames = self.changes(items, label), self.renames(items)
        if not changes and not renames:
            return value
        items = items | changes
        if renames:
            items = {renames.get(key, key): item for key, item in items.items()}
        return self.remapped(value, items)

    def remapped(self, value: Any, items: dict[Any, Any]) -> Any:
        """A copy of the mapping that is being walked, with these items."""
        if type(value) is dict and self._open[id(value)] is None:
            return items
        clone = self._copy(value)
        if isinstance(clone, dict):
            clone.clear()
            for key, item in items.items():
                clone[key] = item
            if isinstance(value, dict):
                return clone
        # A copy of any other mapping may share its storage with the original.
        with suppress(Exception):
            return (MappingProxyType if type(value) is MappingProxyType else type(value))(items)
        return items

    def _collection(self, value: Any, label: str | None) -> Any:
        self.room -= len(value)
        if self.room < 0:
            raise TooLarge
        if names := getattr(value, "_fields", None):
            changes = self.changes(dict(zip(names, value, strict=True)), label)
            return value._replace(**changes) if changes else value
        columns = self._headed.pop(id(value), None)
        if not columns and not label and is_pair(value):
            columns = None, labels.label(value[0])
        if columns and len(columns) == len(value):
            items = list(map(self.visit, value, columns))
        else:
            if columns := headings(value):
                self._head(value[1:], columns)
            items = [self.visit(item, label) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return self.refilled(value, items)

    def refilled(self, value: Any, items: list[Any]) -> Any:
        """A copy of the collection that is being walked, with these items."""
        if isinstance(value, tuple | frozenset):
            base: Any = tuple if isinstance(value, tuple) else frozenset
            return base.__new__(type(value), items)
        clone = self._copy(value)
        clone.clear()
        (clone.update if isinstance(clone, set) else clone.extend)(items)
        return clone

    def _head(self, rows: Any, columns: labels.Columns) -> None:
        if columns and type(rows) in _ROWS:
            self._headed.update((id(row), columns) for row in rows if type(row) in _ROWS)

    def fields(self, value: Any, label: str | None) -> Any:
        """`value`, or a copy with changed attributes."""
        return self._once(value, label, self._fields)

    def _fields(self, value: Any, label: str | None) -> Any:
        # A private attribute that is not data is machinery: a connection, a lock, an ORM's state.
        held = attributes(value)
        shown = {
            n: v
            for n, v in held.items()
            if n[:1] != "_" or isinstance(v, DATA) or is_record(type(v))
        }
        if not (changes := self.changes(shown, label)):
            return value
        clone = self._copy(value)
        assign(clone, changes)
        return clone


def entries(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    try:
        return dict(mapping.items())
    except NotImplementedError:  # urllib3's pools, which a `requests` response leads to
        return {}


def is_pair(value: Sequence[Any]) -> bool:
    """Whether this may be a name and its value, as in a list of headers."""
    return type(value) is tuple and len(value) == 2 and type(value[0]) in (str, bytes)


def headings(rows: Any) -> labels.Columns:
    """The labels that the first of these rows gives to the rest, as from `csv.reader`."""
    is_table = type(rows) in _ROWS and len(rows) > 1 and type(rows[0]) in _ROWS
    return _columns(rows[0]) if is_table else ()


def _columns(names: Any) -> labels.Columns:
    return labels.columns(names) if all(type(name) is str for name in names) else ()


def _shallow_copy(value: Any) -> Any:
    if isinstance(value, (dict, *_COLLECTIONS)):
        clone = copy.copy(value)
    elif isinstance(value, Mapping):
        return {}
    else:  # a class's own way to copy might hand back, or share its state with, the original
        clone = object.__new__(type(value)) if _is_plain_class(type(value)) else copy.copy(value)
        if clone is not value:
            assign(clone, attributes(value))
    if clone is value:
        raise TypeError(f"A {type(value).__name__} cannot be copied.")
    return clone


def _is_plain_class(kind: type) -> bool:
    try:
        object.__new__(kind)
    except TypeError:
        return False
    return True
