"""Cuts a masked result down to `max_output_chars`, and says so in it."""

from __future__ import annotations

from typing import Any

from airlock.masking.kinds import placeholder_around
from airlock.masking.walk import Walk

_SHORT = 32  # a field no longer than this is shorter than the notice that would replace it


class Cutting(Walk):
    """Keeps the first `limit` characters of text, keys and numbers, and the type of the whole."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.left = limit
        self.notice = f"[truncated to {limit} characters]"
        self.said = False

    def text(self, text: str, label: str | None) -> str:
        end = max(0, self.left)
        self.left -= len(text)
        if self.left >= 0 or not text or (self.said and len(text) <= _SHORT):
            return text
        if placeholder := placeholder_around(text, end, end + 1):
            end = placeholder.start()
        self.said = True
        return f"{text[:end]}… {self.notice}"

    def renames(self, keys: Any) -> dict[Any, Any]:
        return {}

    def visit(self, value: Any, label: str | None) -> Any:
        kind = type(value)
        if kind in (int, float, bool):
            self.left -= len(str(value))
        if kind not in (list, tuple, set, dict):
            return super().visit(value, label)
        entries = value.items() if kind is dict else ((None, item) for item in value)
        kept: list[tuple[Any, Any]] = []
        for key, item in entries:
            if self.left <= 0:
                kept += [] if self.said else [("…", self.notice)]
                self.said = True
                break
            self.left -= 1 if key is None else len(str(key)) + 2
            kept.append((key, self.visit(item, None)))
        result = dict(kept) if kind is dict else kind(item for _, item in kept)
        return self.replaced(result) if self.said else value
