"""Text as a reader takes it: escapes decoded, unusual digits, spaces and dashes made plain.

Rules read the view, so none of them knows about JSON or URL encoding, and no finding can start or
end inside an escape.
"""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate

from airlock.masking.kinds import PLACEHOLDER, lazy

# An escaped quote does not close a plain one, so each depth of escaping is a quote of its own.
QUOTES = "\"'`\x01\x02"
MASKED = "\x03"  # stands for a placeholder: nothing is found in it, and no cue reaches across it
# Scripts written without spaces, and their punctuation: an address or a token ends at them.
UNSPACED = "\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af"

_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u2060\ufeff"
_DASHES = "\u2010\u2011\u2012\u2013\u2212"
_SPACES = "\u00a0\u2007\u2009\u202f"
_DIGITS = "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff10-\uff19"
_WIDE_SIGNS = "\uff08\uff09\uff0b\uff0d\uff0e\uff1a\uff20"
_UNUSUAL = f"{_INVISIBLE}{_DASHES}{_SPACES}{_DIGITS}{_WIDE_SIGNS}"
_COLOUR = r"\[[0-9;]{0,16}m"
# By first character, which lets `re` skip ahead several times as fast as plain alternatives.
_AFTER = {
    r"\\": rf'(?:u001b|x1b){_COLOUR}|\\{{0,7}}+(?:[nrtbf/"]|u[0-9a-fA-F]{{4}}|x[0-9a-fA-F]{{2}})?',
    "%": "40|2[Bb]",
    "&": "#64;",
    r"\x1b": _COLOUR,
    r"\[": PLACEHOLDER.removeprefix(r"\["),
    _UNUSUAL: "",
}
_RESTS = "|".join(f"(?<=[{first}])(?:{rest})" for first, rest in _AFTER.items())
_PIECES = lazy(f"([{''.join(_AFTER)}](?:{_RESTS}))")
# For RE2: whether a text may differ from its view.
ENCODED = rf'\\[nrtbf/"ux]|%40|%2[Bb]|&#64;|\x1b\[|_[0-9a-f]{{8}}\]|[{_UNUSUAL}]'

# An escaped line break ends a bare value but not a quoted one, as a carriage return does.
_ESCAPES = {"n": "\r", "r": "\r", "t": "\t", "b": " ", "f": " ", "/": "/"}
_SIGNS = {"%40": "@", "%2B": "+", "%2b": "+", "&#64;": "@"}


@lru_cache(maxsize=8192)
def _plain(piece: str) -> str:
    if piece[0] == "\\" and "[" not in piece:
        return _unescaped(piece)
    if len(piece) > 1:
        return MASKED if piece[0] == "[" else _SIGNS.get(piece, "")
    if piece in _INVISIBLE:
        return ""
    if piece in _DASHES:
        return "-"
    return str(int(piece)) if piece.isdecimal() else unicodedata.normalize("NFKC", piece)


def _unescaped(piece: str) -> str:
    code = piece.lstrip("\\")
    depth = len(piece) - len(code)
    if code == '"' and depth % 2:
        return "\x01" if depth == 1 else "\x02"
    if len(code) < 2:
        return _ESCAPES.get(code, piece)
    character = chr(int(code[1:], 16))
    if _PIECES.match(character) and character != "\\":
        return _plain(character)
    return {'"': "\x01", "\n": "\r"}.get(character, character)


class View:
    def __init__(self, source: str) -> None:
        self._source = _PIECES.split(source)
        self._shown = self._source.copy()
        self._shown[1::2] = map(_plain, self._source[1::2])
        self.text = "".join(self._shown)

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        shown, source = (map(len, pieces) for pieces in (self._shown, self._source))
        return list(accumulate(shown, initial=0)), list(accumulate(source, initial=0))

    def span(self, index: int) -> tuple[int, int]:
        """Where in the source the view's character at `index` comes from."""
        shown, source = self._starts
        piece = bisect_right(shown, index) - 1
        if piece % 2 and piece < len(self._shown) and len(self._shown[piece]) == 1:
            return source[piece], source[piece + 1]
        start = source[piece] + index - shown[piece]
        return start, start + 1
