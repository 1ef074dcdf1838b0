"""Tables in text (CSV, TSV, Markdown, SQL), whose headings label their cells.

A heading speaks for any number of rows, so this keeps its own place in the text.
"""

from __future__ import annotations

import re
from functools import cache

from airlock.masking import labels
from airlock.masking.credentials import ORDINARY
from airlock.masking.detector import TELLS, Detector, encoded, hits
from airlock.masking.kinds import PLACEHOLDERS, Rule, Span, lazy

_LONGEST_HEADING = 4096
_LONGEST_ROW = 1 << 15
# For RE2: the end of what may head a table, also inside a JSON string.
_NAMES = r'(?:[^\x00-\x08\n-\x1f!$-\x27*+:<-@\[-^{}]|\\["tu])*'
_BAR, _BREAK = r"(?:[,;|\t]|\\t)", r"(?:\r*\n|(?:\\r)?\\n)"
_LINE = rf"(?:{_BAR}{_NAMES}{TELLS}|{TELLS}{_NAMES}{_BAR})(?:{_NAMES}(?:[^\s,;.\\)]|\(\w+\)))? *"
_SQL = rf'{TELLS}[\w\s,"`\[\]\\]*\)(?:(?:\s|\\n)*(?i:values)(?:\s|\\n)*\(| FROM stdin;{_BREAK})'
_HEADING = Rule((), f"{_LINE}{_BREAK}|{_SQL}", lambda *_: None)

_ESCAPED_LINES = lazy(r'(?:\\r)?\\n|"(?<!\\")')
_HEADING_END = lazy(r"[\n(]|\\n")
_NO_VALUES = ORDINARY | {r"\n", r"\\n"}  # PostgreSQL writes NULL as \N
_RULER = lazy(r"[-+=:]{3,}")

# These match a cell and what ends it: the `next` cell, the `open` end of the text, or the row's.
_SPACE = r"(?:\s|\\[nrt])*+"
_SQL_CELL = lazy(
    rf"{_SPACE}(?:N?'(?P<quoted>(?:[^'\\]|\\.|''){{0,4096}}+)(?:'|(?=\\?\Z))"
    r"|(?P<bare>\d*+)[^\s,()'\\]*+(?:\([^()]{0,200}+(?:\)|\Z))?)"
    rf"{_SPACE}(?:(?P<next>,)|(?P<open>\)?{_SPACE},?{_SPACE}\\?\Z)|\){_SPACE},{_SPACE}\(|)"
)


@cache
def _delimited_cell(delimiter: str, in_json: bool) -> re.Pattern[str]:
    quote, inside, character, line_break = '"', '[^"]|""', r"[^\n]", r"\r?\n"
    if in_json:
        quote, inside = r'\\"', r'[^"\\]|\\[^"]|\\"\\"'
        character, line_break = r"\\.|[^\n]", r'(?:\\r)?\\n|(?=")|\n'
    delimiter, text_end = re.escape(delimiter), r"(?:\r|\\r)?\\?\Z" if in_json else r"\r?\Z"
    return re.compile(
        rf" *+(?:{quote}(?P<quoted>(?:{inside}){{0,4096}}+)(?:{quote} *+|(?={text_end}))"
        rf"|(?P<bare>(?:(?!{delimiter}|{line_break}|{text_end})(?:{character}))*+))"
        rf"(?:(?P<next>{delimiter})|{line_break}|(?P<open>{text_end}))"
    )


def _columns(heading: str, delimiter: str) -> labels.Columns:
    if PLACEHOLDERS.search(heading):
        return ()
    return labels.columns([name.strip(' \t\r\n\ufeff\\"`[]') for name in heading.split(delimiter)])


def _table(before: str) -> tuple[labels.Columns, re.Pattern[str]]:
    """The labels and the cells' pattern of the table, if any, that starts after this text."""
    in_json = before[-1] == "n"
    tab = r"\t" if in_json else "\t"
    if before[-1] == "(" or "FROM stdin;" in before[-16:]:
        names = before.rpartition(")")[0].rpartition("(")[2]
        columns = _columns(names.replace(r"\n", ""), ",")
        return columns, _SQL_CELL if before[-1] == "(" else _delimited_cell(tab, in_json)
    lines = _ESCAPED_LINES.split(before) if in_json else before.rsplit("\n", 3)
    above, line = ["", "", *lines][-3:-1]
    delimiter = max(",", ";", "|", tab, key=line.count)
    is_indented = delimiter != "|" and line[:1].isspace()
    is_a_row = above.count(delimiter) == line.count(delimiter)
    columns = () if is_indented or is_a_row else _columns(line, delimiter)
    if ", " in line:  # it may be prose or code, where only a generated value is a secret
        columns = tuple(labels.TOKEN if label == labels.PASSWORD else label for label in columns)
    return columns, _delimited_cell(delimiter, in_json)


class Tables:
    """Is fed each portion of a text once. Offsets count from the start of the whole text."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._text = ""  # the end of what was fed
        self._offset = 0  # where that starts
        self._at = 0  # how much of it has been dealt with
        self._columns: labels.Columns = ()  # of the table that is being read
        self._cell = _SQL_CELL

    @property
    def finished(self) -> int:
        """Where the row starts that is yet to end."""
        return self._offset + (self._at if self._columns else len(self._text))

    def feed(self, portion: str, last: bool) -> list[Span]:
        text = self._text = self._text + portion
        found = self._rows(last)
        if not self._columns and _HEADING_END.search(text, max(0, len(text) - len(portion) - 1)):
            start = self._at
            for _, end in hits(_HEADING, rest := text[start:], encoded(rest)):
                if start + end > self._at and not self._columns:
                    at = self._at = start + end
                    self._columns, self._cell = _table(text[max(0, at - _LONGEST_HEADING) : at])
                    found += self._rows(last)
        if not self._columns:
            self._at = max(self._at, len(text) - _LONGEST_HEADING)
        if (spent := self._at - _LONGEST_HEADING) > 0:
            self._text, self._offset, self._at = (
                text[spent:],
                self._offset + spent,
                self._at - spent,
            )
        return found

    def _rows(self, last: bool) -> list[Span]:
        """Reads on to the end of the table, which is a line with one cell."""
        found: list[Span] = []
        while self._columns:
            cells = [cell := self._next_cell(self._at)]
            while cell["next"]:
                cells.append(cell := self._next_cell(cell.end()))
            too_long = cell.end() - self._at > _LONGEST_ROW
            if cell["open"] is not None and not last and not too_long:
                break
            if len(cells) == len(self._columns) and not too_long:
                found += filter(None, map(self._judge, cells, self._columns))
            ruled = _RULER.fullmatch(cell["bare"] or "")
            if too_long or (len(cells) == 1 and not ruled):
                self._columns = ()
            if self._columns or too_long:  # the line that ends a table may start the next
                self._at = cell.end()
        return found

    def _next_cell(self, position: int) -> re.Match[str]:
        cell = self._cell.match(self._text, position)
        assert cell  # any text starts with a cell, if only an empty one
        return cell

    def _judge(self, cell: re.Match[str], label: str | None) -> Span | None:
        group = "bare" if cell["quoted"] is None else "quoted"
        if not label or not (value := cell[group].rstrip()) or value.lower() in _NO_VALUES:
            return None
        start = self._offset + cell.start(group)
        kind = self._detector.whole(value, label)
        return (start, start + len(value), kind) if kind else None
