"""Exact values that are masked wherever they stand."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from airlock.core.errors import SetupError
from airlock.masking.kinds import SECRET, Span, placeholder_around

Literals = Mapping[str, tuple[str, str]]  # as it may be written -> its kind, and the value itself

_SHORT = 6  # a shorter value counts only as a whole word
registered: dict[str, tuple[str, str]] = {}


def spellings(value: str, kind: str) -> Literals:
    """`value` as it is, and as JSON, `repr` and a URL would write it."""
    forms = {value}
    if not (value.isascii() and value.isalnum()):
        from urllib.parse import quote, quote_plus

        data = value.encode(errors="replace")
        escaped = json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)
        forms |= {quote(data), quote(data, safe=""), quote_plus(data), *(e[1:-1] for e in escaped)}
    return dict.fromkeys(forms, (kind, value))


def register_secret(value: str) -> None:
    """Mask this exact text from now on, in every guard of the process."""
    if not isinstance(value, str) or not value.strip():
        raise SetupError("register_secret takes text that is not blank.")
    registered.update(spellings(value.strip(), SECRET))


def find(literals: Literals, text: str) -> Iterator[Span]:
    for form, (kind, _) in literals.items():
        end = 0
        while (start := text.find(form, end)) >= 0:
            end = start + len(form)
            counts = len(form) >= _SHORT or _stands_alone(text, start, end)
            if counts and not placeholder_around(text, start, end):
                yield start, end, kind


def _stands_alone(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 2) : start]
    return not (text[end : end + 1].isalnum() or (before[-1:].isalnum() and before[0] != "\\"))


def unfinished(literals: Literals, text: str) -> int:
    """Where the longest end of `text` starts that one of the literals begins with."""
    earliest = len(text)
    for form in literals:
        start = text.find(form[0], max(0, len(text) - len(form)))
        while 0 <= start < earliest and not form.startswith(text[start:]):
            start = text.find(form[0], start + 1)
        if start >= 0:
            earliest = min(earliest, start)
    return earliest
