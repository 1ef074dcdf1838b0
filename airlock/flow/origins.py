"""An index of untrusted words. It vouches for nothing: it names a source, and shows up a copy."""

from collections.abc import Collection, Iterator
from itertools import islice

from airlock.flow.session import Session
from airlock.flow.values import to_bytes

_INDEXED = 8192  # characters; a longer result is only skimmed, for words with one of the signs
_SIGNS = "@/0123456789"
_WORDS_PER_SIGN = 50
_REACH = 100  # characters on each side of a sign

_NOT_IN_WORDS = b"!#$%&*+-./:?@\\^_`~"
_BETWEEN_WORDS = bytes.maketrans(b"\"'(),;<=>[]{|}", b" " * 14)


def add(session: Session, source: str, texts: Collection[str]) -> None:
    text = " ".join(texts)
    if too_long := len(text) > _INDEXED:
        found = (islice(_words_with(sign, text), _WORDS_PER_SIGN) for sign in _SIGNS)
        text = " ".join(word for words in found for word in words)
    if not session.put("origins", _words(text), source) or too_long:
        session.mark("skimmed", source)


def of(session: Session, text: str) -> list[str | None]:
    """For each word of `text`, longest first, the untrusted source that last held it."""
    words = sorted(_words(text[:_INDEXED]), key=lambda word: (-len(word), word))
    return session.get("origins", words)


def _words(text: str) -> set[bytes]:
    folded = to_bytes(text).lower().replace(b"https://", b" ").replace(b"http://", b" ")
    return set(folded.translate(_BETWEEN_WORDS, _NOT_IN_WORDS).split())


def _words_with(sign: str, text: str) -> Iterator[str]:
    """`find` passes over plain words many times faster than a pattern does."""
    end = 0
    while (at := text.find(sign, end)) >= 0:
        before = text[max(at - _REACH, 0) : at + 1].split()[-1][:-1]
        rest = text[at : at + _REACH].split()[0]
        end = at + len(rest)
        yield before + rest
