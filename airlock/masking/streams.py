"""Masks a stream of items. Text is masked as if it were whole, and keeps its boundaries."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from airlock.masking.cutting import Cutting
from airlock.masking.kinds import Span
from airlock.masking.text import WINDOW, Redaction, Scanner


class _Text:
    """A run of items that are all text, or all bytes."""

    def __init__(self, redaction: Redaction, binary: bool) -> None:
        self.binary = binary
        self._redaction = redaction
        self._scanner = Scanner(redaction.detector, redaction.exact)
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._ends: deque[int] = deque()  # of the items that are held, in characters
        self._parts: list[str] = []  # the masked start of the first of them
        self._fed = self._done = 0

    def feed(self, item: Any) -> list[Any]:
        text = self._decoder.decode(item) if self.binary else item
        self._fed += len(text)
        self._ends.append(self._fed)
        ready = []
        for start in range(0, len(text) or 1, WINDOW):
            ready += self._deal(*self._scanner.feed(text[start : start + WINDOW]))
        # An item that ends inside a character waits, so that there is one to give the rest to.
        if self.binary and self._decoder.getstate()[0] and not self._ends:
            self._parts = [ready.pop()]
            self._ends.append(self._fed)
        return self._encoded(ready)

    def close(self) -> list[Any]:
        if rest := self._decoder.decode(b"", final=True):
            self._ends[-1] += len(rest)
        return self._encoded(self._deal(*self._scanner.feed(rest, last=True)))

    def _encoded(self, items: list[str]) -> list[Any]:
        return [item.encode("utf-8", "surrogateescape") for item in items] if self.binary else items

    def _deal(self, piece: str, spans: list[Span]) -> list[str]:
        """Share out a finished piece among the items, and give those that are now complete."""
        ready, base, position = [], self._done, 0
        edits = self._redaction.edits(piece, spans, self._scanner)
        for start, end, replacement in (*edits, (len(piece), len(piece), "")):
            while self._ends and self._ends[0] <= base + start:
                boundary = max(position, self._ends.popleft() - base)
                ready.append("".join([*self._parts, piece[position:boundary]]))
                self._parts, position = [], boundary
            self._parts += piece[position:start], replacement
            position = end
        self._done += len(piece)
        return ready


class Stream:
    """`feed` and `close` give the items that are ready to be passed on."""

    def __init__(
        self,
        redaction: Redaction,
        mask_item: Callable[[Any], Any],
        check_size: Callable[[Any], None],
        finish: Callable[[], None],
        limit: int | None,
    ) -> None:
        self._redaction, self._mask_item = redaction, mask_item
        self._check_size, self._finish = check_size, finish
        self._cutting = None if limit is None else Cutting(limit)
        self._text: _Text | None = None

    def feed(self, item: Any) -> list[Any]:
        if self._cutting and self._cutting.said:
            return []
        binary = isinstance(item, bytes | bytearray)
        if not binary and not isinstance(item, str):
            masked = self._mask_item(item)
            return self._ready([*self._flush(), masked])
        self._check_size(item)
        ready = self._flush() if self._text and self._text.binary != binary else []
        self._text = self._text or _Text(self._redaction, binary)
        return self._ready(ready + self._text.feed(item))

    def close(self) -> list[Any]:
        return self._ready(self._flush())

    def _flush(self) -> list[Any]:
        text, self._text = self._text, None
        return text.close() if text else []

    def _ready(self, items: list[Any]) -> list[Any]:
        self._finish()
        if cutting := self._cutting:
            return [cutting.item(item) for item in items if not cutting.said]
        return items


Mask = Callable[[BaseException], BaseException]


def masked_iterator(source: Iterator[Any], stream: Stream, mask_error: Mask) -> Iterator[Any]:
    failure = None
    try:
        for item in source:
            yield from stream.feed(item)
    except Exception as error:
        failure = mask_error(error)
    finally:
        if close := getattr(source, "close", None):
            close()
    yield from stream.close()
    if failure:  # raised out here, where the unmasked one does not become its context
        raise failure


async def masked_async_iterator(
    source: AsyncIterator[Any], stream: Stream, mask_error: Mask, blocking: bool
) -> AsyncIterator[Any]:
    from asyncio import to_thread

    async def run(function: Callable[..., Any], *arguments: Any) -> Any:
        return await to_thread(function, *arguments) if blocking else function(*arguments)

    failure = None
    try:
        async for item in source:
            for ready in await run(stream.feed, item):
                yield ready
    except Exception as error:
        failure = await run(mask_error, error)
    finally:
        if close := getattr(source, "aclose", None):
            await close()
    for ready in await run(stream.close):
        yield ready
    if failure:
        raise failure
