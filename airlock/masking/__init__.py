"""Personal data and secrets become placeholders on their way out.

`detector` finds them in text, with the rules in `credentials`, `mentions`, `usages`, `addresses`
and `digits`, and `tables` by their headings. `text`, `values`, `errors` and `streams` replace them,
`placeholders` restores them, and `masker` serves a call.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from airlock.core.config import AirlockConfig
from airlock.core.context import get_current_context
from airlock.masking.detector import Detector, detector
from airlock.masking.kinds import DEFAULT_KINDS, SECRET, Finding, to_kinds
from airlock.masking.literals import register_secret, registered
from airlock.masking.masker import Masker
from airlock.masking.text import Scanner
from airlock.stores.memory import MemoryStore

__all__ = ["Finding", "Masker", "mask", "register_secret", "scan"]

process_store = MemoryStore()  # where `mask` keeps the values behind its placeholders


class Outside:
    """Stands for a call where there is none: the current caller, and nothing else."""

    def __init__(self) -> None:
        self.context = get_current_context()
        self.restored: Any = {}
        self.injected: Any = {}
        self.masked: frozenset[str] = frozenset()


def _detector(kinds: Iterable[str] | None) -> Detector:
    return detector(DEFAULT_KINDS if kinds is None else to_kinds("kinds", kinds), (), (), None)


@lru_cache(maxsize=64)
def _masker(finder: Detector) -> Masker:
    return Masker(AirlockConfig(), process_store, lambda: None, finder)


def scan(text: str, kinds: Iterable[str] | None = None) -> list[Finding]:
    """What `mask` would replace in `text`, in order."""
    if not isinstance(text, str):
        raise TypeError(f"scan takes text, not {type(text).__name__}; mask takes any value.")
    finder = _detector(kinds)
    scanner = Scanner(finder, dict(registered) if SECRET in finder.kinds else {})
    return [
        Finding(offset + start, offset + end, kind)
        for offset, _, spans in scanner.read(text)
        for start, end, kind in spans
    ]


def mask(value: Any, kinds: Iterable[str] | None = None) -> Any:
    """`value` with placeholders, for the current session, in place of what `scan` finds."""
    return _masker(_detector(kinds)).text(Outside(), value)
