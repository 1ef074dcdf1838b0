"""Recognising what the agent passed to a tool when it comes back, however it was reshaped."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from html import unescape
from string import punctuation, whitespace
from unicodedata import normalize
from urllib.parse import unquote

from airlock.flow.values import to_bytes

_SHORTEST = 6  # a shorter value turns up inside others, or as a sum of parts, by chance
_LONGEST = 200
_SEARCHED = 4096  # arguments of this size are searched for each value; larger ones are indexed

_MARKS = (punctuation + whitespace).encode()
_TO_SPACES = bytes.maketrans(_MARKS, b" " * len(_MARKS))
_ENCODED = re.compile(r"[A-Za-z\d+/_-]{8,}")
_DECODERS: tuple[Callable[[str], bytes], ...] = (
    bytes.fromhex,
    lambda text: b64decode(text + "==", b"-_"),
)


def pieces(text: str) -> list[bytes]:
    """The runs of letters and digits in `text`."""
    return to_bytes(text).lower().translate(_TO_SPACES).split()


def outline(text: str) -> bytes:
    return b"".join(pieces(text))


def readings(texts: Iterable[str]) -> Iterator[str]:
    """Each text, and what a tool that decodes its input would make of it."""
    for text in texts:
        yield text
        if (decoded := normalize("NFKC", unescape(unquote(text)))) != text:
            yield decoded
        for word in set(_ENCODED.findall(text)):
            for decode in _DECODERS:
                with suppress(ValueError):
                    if (decoded := decode(word).decode()).isprintable():
                        yield decoded


def without_echoes(values: set[str], passed: list[str]) -> set[str]:
    """The values that are not a part of what was passed in, or put together from its parts."""
    if not (passed and values):
        return values
    texts = list(readings(passed))
    whole = " ".join(texts)
    parts = {*pieces(whole), *map(outline, whole.split())}
    outlines = [outline(text) for text in texts]
    either_order = b"".join([*outlines, b" ", *reversed(outlines)])[: 2 * _SEARCHED]

    def is_echo(value: str) -> bool:
        shape = b"".join(each := pieces(value))
        inside = len(shape) >= _SHORTEST and shape in either_order
        return inside or shape in parts or parts.issuperset(each)

    return {value for value in values if not is_echo(value)}


def is_assembled(value: str, held: Callable[[list[bytes]], Sequence[object]]) -> bool:
    """Whether `value` is one of the pieces that `held` knows, or a chain of them."""
    shape = outline(value)
    whole, *each = held([shape, *pieces(value)])
    if whole or len(shape) < _SHORTEST:
        return bool(whole)
    if all(each) or len(shape) > _LONGEST:
        return all(each)
    reached, starts = {0}, {0}
    while starts and len(shape) not in reached:
        spans = [(start, end) for start in starts for end in range(start + 2, len(shape) + 1)]
        found = held([shape[start:end] for start, end in spans])
        starts = {end for (_, end), hit in zip(spans, found, strict=True) if hit} - reached
        reached |= starts
    return len(shape) in reached
