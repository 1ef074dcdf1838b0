"""Masking as the pipeline uses it: every way out of a call, and the way back in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from airlock.core.call import Step
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal, SetupError, StoreError, ToolError
from airlock.core.ports import Now, Store
from airlock.masking import literals
from airlock.masking.cutting import Cutting
from airlock.masking.detector import Detector, detector
from airlock.masking.kinds import DEFAULT_KINDS, KIND_NAME, SECRET, to_kinds
from airlock.masking.literals import Literals, registered
from airlock.masking.placeholders import Restorer, Vault, kind_of, known_kinds
from airlock.masking.streams import Stream, masked_async_iterator, masked_iterator
from airlock.masking.text import WINDOW, Redaction
from airlock.masking.values import Masking, flatten
from airlock.masking.walk import SCALARS, TooLarge

_UNLIMITED = 1 << 62


class Subject(Protocol):
    """What masking needs of a `Call`."""

    context: AirlockContext
    restored: Mapping[str, str]
    injected: Mapping[str, Any]
    masked: frozenset[str]


def detector_for(config: AirlockConfig) -> Detector:
    if not isinstance(config.mask_patterns, Mapping):
        raise SetupError("mask_patterns must map each kind to a regular expression.")
    patterns = {str(kind).upper(): pattern for kind, pattern in config.mask_patterns.items()}
    for kind, pattern in patterns.items():
        if not re.fullmatch(KIND_NAME, kind):
            raise SetupError(
                f"mask_patterns: {kind!r} must be up to 40 letters, digits and underscores."
            )
        if not isinstance(pattern, str):
            raise SetupError(f"mask_patterns: the pattern for {kind} must be text.")
    known_kinds.update(patterns)
    chosen = config.pii_kinds
    personal = DEFAULT_KINDS if chosen is None else to_kinds("pii_kinds", chosen, patterns)
    kinds = patterns.keys() | personal if config.mask_pii else patterns.keys() - DEFAULT_KINDS
    kinds = kinds | {SECRET} if config.mask_secrets else kinds - {SECRET}
    return detector(
        frozenset(kinds if config.sanitize_output else ()),
        tuple(patterns.items()),
        tuple(config.mask_exceptions),
        config.spacy_model,
    )


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """The text in injected values, also one level down, as in a dict of headers."""
    for value in values:
        inner = value.values() if isinstance(value, dict) else value
        for item in inner if isinstance(value, dict | list | tuple) else (value,):
            text = item.get_secret_value() if hasattr(type(item), "get_secret_value") else item
            if isinstance(text, str) and text.strip():
                yield text


class Masker:
    def __init__(
        self, config: AirlockConfig, store: Store, now: Now, finder: Detector | None = None
    ) -> None:
        self._detector = finder or detector_for(config)
        self._vault = Vault(store, now, config.placeholder_ttl)
        self._room, self._limit = config.max_output_bytes, config.max_output_chars
        self._registered = registered if SECRET in self._detector.kinds else {}
        self.blocking = self._detector.entities is not None
        self._waits = self.blocking or store.blocking

    def result(self, call: Subject, value: Any) -> Any:
        """What a caller may see of a tool's result."""
        if type(value) in SCALARS:
            return value
        return self._cut(self._item(call, value))

    def text(self, call: Subject, value: Any) -> Any:
        """What a caller may see of Airlock's own words. They get through when the store is down."""
        return self._mask(call, value, _UNLIMITED, tolerated=(StoreError,))

    def error(self, call: Subject, exception: BaseException) -> BaseException:
        """`exception`, or a copy that is masked and cut."""
        try:
            return self._cut(self.text(call, exception))  # type: ignore[no-any-return]
        except Exception:
            return ToolError(f"{type(exception).__name__}: its text could not be masked.")

    def stream(self, call: Subject) -> Stream:
        redaction = self._redaction(call, self._literals(call))
        finish = partial(self._finish, call, redaction)
        return Stream(redaction, partial(self._item, call), self._check_size, finish, self._limit)

    def restorer(self, modes: Mapping[str, str]) -> Step | None:
        """There is one even where this guard masks nothing, since others may."""
        if "restore" in modes.values():
            self._vault.expect_restoring()
        return Restorer(self._vault, modes).step

    def _cut(self, value: Any) -> Any:
        return value if self._limit is None else Cutting(self._limit).run(value)

    def _mask(
        self, call: Subject, value: Any, room: int, tolerated: tuple[type[Exception], ...] = ()
    ) -> Any:
        kind, flat, suspicions = type(value), None, None
        if kind is str:
            flat = (value, False) if len(value) <= WINDOW and 4 * len(value) < room else None
        else:
            flat = flatten(value if kind is dict or kind is list else [value], room)
        exact: Literals = {}
        if call.restored or call.injected:
            exact = self._literals(call)
        elif self._registered:
            exact = self._registered.copy()
        if flat:
            text, telling = flat
            suspicions = self._detector.suspicions(text)
            if exact and not any(form in text for form in exact):
                exact = {}
            if not (suspicions or telling or exact):
                return value
        redaction = self._redaction(call, exact)
        value = Masking(redaction, room, partial(self._wrap, call), suspicions).run(value)
        with suppress(*tolerated):
            self._finish(call, redaction)
        return value

    def _literals(self, call: Subject) -> Literals:
        exact = dict(self._registered)
        for value, placeholder in call.restored.items():
            exact |= literals.spellings(value, kind_of(placeholder))
        for value in _texts(call.injected.values()):
            exact |= literals.spellings(value, SECRET)
        return exact

    def _redaction(self, call: Subject, exact: Literals) -> Redaction:
        return Redaction(self._detector, exact, self._vault, call.context.session)

    def _finish(self, call: Subject, redaction: Redaction) -> None:
        if redaction.kinds:
            call.masked |= redaction.kinds
            redaction.keep()

    def _wrap(self, call: Subject, source: Any) -> Any:
        stream, mask_error = self.stream(call), partial(self.error, call)
        if isinstance(source, Iterator):
            return masked_iterator(source, stream, mask_error)
        return masked_async_iterator(source, stream, mask_error, self._waits)

    def _item(self, call: Subject, item: Any) -> Any:
        try:
            return self._mask(call, item, self._room)
        except TooLarge as error:
            raise self._too_large(str(error)) from None

    def _check_size(self, item: str | bytes) -> None:
        if len(item) > self._room:
            raise self._too_large()

    def _too_large(self, fault: str = "") -> Refusal:
        fault = fault or f"is larger than {self._room:,} bytes"
        return Refusal(
            "too_large",
            f"The tool has run, but its result {fault} and was withheld.",
            "Ask for less at a time. Do not repeat a call that changes something.",
        )
