"""A YAML file as plain data that remembers its lines, and the mistakes that are found in it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError

from airlock.core.errors import PolicyError
from airlock.core.plain import visible
from airlock.policy.rules import Source

MOST_BYTES = 4 << 20
MOST_VALUES = 500_000  # with aliases expanded
MOST_LEVELS = 64
_MOST_SHOWN = 100

# The core schema of YAML 1.2, in which `no`, `17:00` and `2027-01-04` are text. So too, here, are
# `007` and `+442079460958`, which would lose part of themselves as numbers.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?!0\d)(\d+(?:_\d{3})*|(\d*\.\d+|\d+\.?)(?:[eE][-+]?\d+)?)", re.ASCII)
# Control characters, and line breaks that end a comment though an editor does not show them.
_NOT_TEXT = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"
_QUOTE_STAR = 'An unquoted * starts a YAML alias. Put the pattern in quotes, as in "*".'
_QUOTE_BANG = "An unquoted ! starts a YAML tag. Put the value in quotes."


class Mistake(NamedTuple):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return visible(f"{self.file}:{self.line}: {self.message}")


class Mistakes(PolicyError):
    """Everything that is wrong with some files."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__(self.mistakes)

    def __str__(self) -> str:
        shown = "\n".join(map(str, self.mistakes[:_MOST_SHOWN]))
        more = len(self.mistakes) - _MOST_SHOWN
        return f"{shown}\n… and {more} more." if more > 0 else shown


class Table(dict[str, Any]):
    source: Source
    lines: dict[str, int]


class Items(list[Any]):
    lines: list[int]


def line_of(data: Any, path: Iterable[str | int], line: int = 1) -> int:
    """The line of the innermost part of `path` that `data` has. Keys may differ in case."""
    for part in path:
        if isinstance(data, Table):
            if part == 0:  # one value that stands for a list of one
                continue
            part = part if part in data else {key.lower(): key for key in data}.get(str(part), "")
        try:
            line, data = data.lines[part], data[part]
        except (AttributeError, LookupError, TypeError):
            break
    return line


def mistake_at(table: Table, path: Iterable[str | int], message: str) -> Mistake:
    file, line = table.source
    return Mistake(file, line_of(table, path, line), message)


def read_document(file: str, mistakes: list[Mistake]) -> Table | None:
    """The file's one mapping, or None if it is too broken to look at."""
    try:
        with open(file, "rb") as stream:
            return _Builder(file, mistakes).document(_decode(stream.read(MOST_BYTES + 1)))
    except OSError as error:
        raise PolicyError(f"{file} cannot be read: {error.strerror}.") from None
    except _Unreadable as fault:
        mistakes.append(Mistake(file, *fault.args))
        return None


class _Unreadable(Exception):
    """Its arguments are a line and a message."""


def _decode(raw: bytes) -> str:
    if len(raw) > MOST_BYTES:
        raise _Unreadable(1, f"The file is too large: the limit is {MOST_BYTES >> 20} MiB.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise _Unreadable(line, "The file is not valid UTF-8. Save it as UTF-8.") from None
    if found := re.search(_NOT_TEXT, text):
        message = f"YAML cannot hold the character U+{ord(found[0]):04X}. Save the file as UTF-8."
        raise _Unreadable(text.count("\n", 0, found.start()) + 1, message)
    return text


class _Builder:
    """Works from the parser's events, which alone show every tag and every repeated key."""

    def __init__(self, file: str, mistakes: list[Mistake]) -> None:
        self._file = file
        self._mistakes = mistakes
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with the values that it expands to
        self._values = 0
        self._events: Iterator[Any]

    def document(self, text: str) -> Table:
        self._events = YAML(typ="safe", pure=True).parse(text)
        try:
            found = [
                (event.start_mark.line + 1, self._value(next(self._events), 0))
                for event in self._events
                if isinstance(event, events.DocumentStartEvent)
            ]
        except MarkedYAMLError as error:
            raise _Unreadable(*_syntax(error, text)) from None
        except (AssertionError, ValueError, OverflowError) as error:  # a wild directive or escape
            raise _Unreadable(1, f"This is not valid YAML: {error}.") from None
        found = [(line, data) for line, data in found if data is not None]
        if not found:
            raise _Unreadable(1, "The file is empty.")
        if len(found) > 1:
            raise _Unreadable(found[1][0], "A second document starts here. Remove the ---.")
        line, data = found[0]
        if not isinstance(data, Table):
            raise _Unreadable(line, "The file must be a mapping: lines in the form key: value.")
        return data

    def _value(self, event: Any, level: int) -> Any:
        line, before = event.start_mark.line + 1, self._values
        self._values += 1
        if self._values > MOST_VALUES:
            raise _Unreadable(line, f"The file has more than {MOST_VALUES:,} values.")
        if level > MOST_LEVELS:
            raise _Unreadable(line, f"The file is nested more than {MOST_LEVELS} levels deep.")
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line)
        if event.tag is not None and event.tag != "tag:yaml.org,2002:str":
            raise _Unreadable(line, _QUOTE_BANG)
        if isinstance(event, events.ScalarEvent):
            value = event.value if event.style or event.tag else _scalar(event.value)
            self._values += len(event.value) // 64
        elif isinstance(event, events.SequenceStartEvent):
            value = self._items(level + 1)
        else:
            value = self._table(line, level + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchors:
            raise _Unreadable(line, f"No anchor is named {anchor!r}. {_QUOTE_STAR}")
        value, size = self._anchors[anchor]
        self._values += size
        if self._values > MOST_VALUES:
            raise _Unreadable(line, f"Aliases expand the file past {MOST_VALUES:,} values.")
        return value

    def _items(self, level: int) -> Items:
        items = Items()
        items.lines = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            items.lines.append(event.start_mark.line + 1)
            items.append(self._value(event, level))
        return items

    def _table(self, line: int, level: int) -> Table:
        table = Table()
        table.source, table.lines = Source(self._file, line), {}
        merged: list[Table] = []
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            line = event.start_mark.line + 1
            self._value(event, level)
            if not isinstance(event, events.ScalarEvent):
                raise _Unreadable(line, "Quote a key or a value that starts with { or [.")
            key, value = event.value, self._value(next(self._events), level)
            others = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(other, Table) for other in others):
                merged += others
            elif key in table:
                message = f"Duplicate key {key!r}: it is also on line {table.lines[key]}."
                self._mistakes.append(Mistake(self._file, line, message))
            else:
                table[key], table.lines[key] = value, line
        for other in merged:
            for key in [key for key in other if key not in table]:
                table[key], table.lines[key] = other[key], other.lines[key]
        return table


def _scalar(text: str) -> Any:
    if found := _NUMBER.fullmatch(text):
        with suppress(ValueError):  # too many digits for an int
            return float(text) if found[2] else int(text)
    return _WORDS.get(text.lower(), text)


def _syntax(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line and the cause of a syntax error."""
    mark, context = error.problem_mark or error.context_mark, error.context or ""
    problem = error.problem or context
    line = text[mark.index - mark.column :].partition("\n")[0]
    if "alias" in context:
        return mark.line + 1, _QUOTE_STAR
    if "tag" in context.split() or "tag handle" in problem:
        return mark.line + 1, _QUOTE_BANG
    if "\t" in line[: mark.column + 1]:
        return mark.line + 1, "YAML does not allow a tab here. Use spaces."
    if found := re.search(r"(?m)(^ *|[:-])\xa0", text[: mark.index + len(line)]):
        number = text.count("\n", 0, found.end()) + 1
        return number, "This line has a no-break space (U+00A0). Use ordinary spaces."
    message = f"This is not valid YAML: {problem}"
    if error.context_mark and error.context_mark.line != mark.line:
        message += f", {context} that starts on line {error.context_mark.line + 1}"
    if "escape" in problem:
        message += ". Use single quotes around text with backslashes"
    elif "mapping values" in problem:
        message += ". Check the indentation, and quote a value that has ': ' in it"
    return mark.line + 1, message + "."
