"""Masks text, whole or as it comes, with the same outcome."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from airlock.core.errors import StoreError
from airlock.masking import literals
from airlock.masking.detector import Detector, Reading, merged
from airlock.masking.kinds import GUARDED_KINDS, SECRET, Span, lazy
from airlock.masking.literals import Literals
from airlock.masking.placeholders import AMBIGUOUS, CAPACITY, VERSION, Session, Vault, hasher
from airlock.masking.tables import Tables
from airlock.masking.view import View

Edit = tuple[int, int, str]  # a span, and the text that takes its place

WINDOW = 1 << 15  # characters read at a time, which bounds the memory for findings
_MANY = 1000  # values, past which those that the vault would drop are not collected
_CONTEXT = 512  # characters of what went before that a rule may need
_MOST_HELD = 1 << 20
_LONGEST_FINDING = 1 << 15  # that is sure to be found whole once `_MOST_HELD` is reached


class Redaction:
    """What one result or stream is masked with, and what was masked in it."""

    def __init__(self, detector: Detector, exact: Literals, vault: Vault, session: Session) -> None:
        self.detector, self.exact = detector, exact
        self.kinds: set[str] = set()
        self._vault, self._session = vault, session
        self._hash = hasher(vault.store.secret, session).copy
        self._values: dict[str, bytes] = {}

    def placeholder(self, kind: str, value: str) -> str:
        digest, data = self._hash(), value.encode("utf-8", "surrogatepass")
        digest.update(data)
        placeholder = f"[{kind}_{digest.hexdigest()}]"
        self.kinds.add(kind)
        if kind in GUARDED_KINDS and len(self._values) >= _MANY and not self._keeps_guarded:
            return placeholder
        if len(self._values) < CAPACITY or placeholder in self._values:
            data = VERSION + data
            if self._values.setdefault(placeholder, data) != data:
                self._values[placeholder] = AMBIGUOUS
        return placeholder

    @cached_property
    def _keeps_guarded(self) -> bool:
        with suppress(StoreError):  # `keep` will meet it again
            return self._vault.keeps_guarded()
        return True

    def keep(self) -> None:
        """Store the values behind the placeholders made so far."""
        if self._values:
            values, self._values = self._values, {}
            self._vault.keep(self._session, values, self.kinds)

    def mask(self, text: str, before: str = "") -> str:
        """`text` itself if it holds nothing. `before` is read with it, as its label."""
        scanner = Scanner(self.detector, self.exact, before)
        # CPython extends a string in place, so this needs half the memory that joining would.
        masked, done = "", 0
        for offset, piece, spans in scanner.read(text):
            parts: list[str] = []
            for start, end, replacement in self.edits(piece, spans, scanner):
                parts += text[done : offset + start], replacement
                done = offset + end
            masked += "".join(parts)
        if not done:
            return text
        masked += text[done:]
        return masked

    def edits(self, piece: str, spans: list[Span], scanner: Scanner) -> Iterator[Edit]:
        """For the piece that `scanner` gave last."""
        json, done = scanner.json, 0
        for start, end, kind in spans:
            quote = ""
            if json.is_json or piece[start] in "0123456789":
                start, end, quote = json.fit(max(start, done), end)
            if start < end and start >= done:
                value, done = piece[start:end], end
                if value in self.exact:
                    kind, value = self.exact[value]
                elif kind != SECRET and ("\\" in value or "%" in value or "&" in value):
                    value = View(value).text
                yield start, end, f"{quote}{self.placeholder(kind, value)}{quote}"


class Scanner:
    """Takes text in any portions, and gives it back in pieces whose findings are final."""

    def __init__(self, detector: Detector, exact: Literals, before: str = "") -> None:
        self._detector, self._exact = detector, exact
        self._before = before
        self._held: list[str] = []
        self._size = self._next_look = 0
        self._tables = Tables(detector)
        self._cells: list[Span] = []  # found in tables and not yet given back
        self._given = self._looked_at = 0  # characters of the whole text
        self.json = JsonState()

    def read(self, text: str) -> Iterator[tuple[int, str, list[Span]]]:
        """The pieces of a whole text that hold findings, each with its offset."""
        for start in range(0, len(text), WINDOW):
            offset = self._given
            piece, spans = self.feed(text[start : start + WINDOW], start + WINDOW >= len(text))
            if spans:
                yield offset, piece, spans

    def feed(self, text: str, last: bool = False) -> tuple[str, list[Span]]:
        self._held.append(text)
        self._size += len(text)
        if self._size < self._next_look and not last:
            return "", []
        start, text = len(self._before), "".join([self._before, *self._held])
        reading, shift = self._detector.read(text), start - self._given
        self._cells += self._tables.feed(text[self._looked_at + shift :], last)
        self._looked_at = len(text) - shift
        end = len(text) if last else self._finished(text, reading, self._tables.finished + shift)
        spans = []
        if end > start:
            found = self._detector.find(reading)
            found += ((first + shift, after + shift, kind) for first, after, kind in self._cells)
            if self._exact:
                found += literals.find(self._exact, text)
            for first, after, kind in merged(found):
                if not last and after >= end and (first > start or self._size < _MOST_HELD):
                    end = min(end, first)
                    break
                if after > start:
                    spans.append((max(first - start, 0), after - start, kind))
                    end = max(end, after)
        end = max(start, end)
        piece = text[start:end]
        if piece and (spans or not last):
            self.json.advance(self._before, piece)
        if not last:
            self._before, self._held = text[max(0, end - _CONTEXT) : end], [text[end:]]
            self._size, self._given = len(text) - end, end - shift
            if self._cells:
                self._cells = [cell for cell in self._cells if cell[1] > self._given]
            # Reading a long held text again for each small portion would take quadratic time.
            self._next_look = self._size * 5 // 4 if self._size > _CONTEXT else 0
        return piece, spans

    def _finished(self, text: str, reading: Reading, row: int) -> int:
        end = min(row, self._detector.unfinished(reading), literals.unfinished(self._exact, text))
        return end if len(text) - end < _MOST_HELD else len(text) - _LONGEST_FINDING


_JSON_START = lazy(
    r'\ufeff?\s*+(?:\[\s*+)*+(?:\{\s*+["}]|")|\ufeff?\s*+(?:\[\s*+)++(?:[-\d\]]|true|false|null)'
)
_IN_STRING = lazy(r'(?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*+')
_OPEN_ESCAPE = lazy(r"(?<!\\)(?:\\\\)*+(\\(?:u[0-9a-fA-F]{0,3})?)\Z")
_NUMBER = lazy(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![^\s,\]}\\])")
_AFTER_KEY = lazy(r'\s*+:\s*+"(\\*)')  # read backwards
_IN_ARRAY = lazy(r"\s*+[\[,]")
_NUMBER_START = lazy(r"[-+.\deE]*")


class JsonState:
    """Keeps JSON valid: a number that is masked becomes a string, and a string keeps its end."""

    is_json = False  # whether the text starts as JSON does
    _head = _before = _piece = ""
    _position = 0
    _in_string = False

    def advance(self, before: str, piece: str) -> None:
        if len(self._head) < 16:
            self._head = (self._head + "".join(piece[:_CONTEXT].split()))[:16]
            self.is_json = _JSON_START.match(self._head) is not None
        if self._piece:
            self._move_to(len(self._piece))
        self._before, self._piece, self._position = before, piece, 0

    def _move_to(self, position: int) -> None:
        passed = self._piece[self._position : position]
        if "\n" in passed:  # no string holds a line break
            passed, self._in_string = passed[passed.rfind("\n") :], False
        if "\\" in passed:
            passed = passed.replace("\\\\", "").replace('\\"', "")
        self._in_string ^= passed.count('"') % 2 == 1
        self._position = position

    def _behind(self, start: int) -> str:
        """The text before `start`, backwards."""
        if start >= 128:
            return self._piece[start - 128 : start][::-1]
        return (self._before + self._piece[:start])[:-129:-1]

    def fit(self, start: int, end: int) -> tuple[int, int, str]:
        """The span to replace, and the quote to put around its placeholder."""
        piece = self._piece
        if self.is_json:
            if "\\" in piece[max(0, start - 5) : start] and (
                escape := _OPEN_ESCAPE.search(piece, max(0, start - 64), start)
            ):
                start = max(escape.start(1), self._position)
            self._move_to(start)
            if not self._in_string and (digits := _NUMBER_START.match(self._behind(start))):
                first = max(0, start - digits.end())
                if (number := _NUMBER.match(piece, first)) and number.end() >= end:
                    start, end = first, number.end()
        if (number := _NUMBER.match(piece, start)) and number.end() == end:
            behind = self._behind(start)
            key = _AFTER_KEY.match(behind)
            if key and (key[1] or not (self.is_json and self._in_string)):
                return start, end, f'{key[1]}"'
            if self.is_json and not self._in_string and _IN_ARRAY.match(behind):
                return start, end, '"'
        if self.is_json and self._in_string and "\n" not in piece[start:end]:
            return start, self._within_string(start, end), ""
        return start, end, ""

    def _within_string(self, start: int, end: int) -> int:
        """Ends the span at its string's closing quote, and not inside an escape."""
        for limit in range(end, end + 6):
            inside = _IN_STRING.match(self._piece, start, limit)
            stop = inside.end() if inside else start
            if stop == limit or self._piece[stop : stop + 1] == '"':
                return stop
        return end
