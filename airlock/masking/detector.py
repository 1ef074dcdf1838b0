"""Finds what is to be masked in one piece of text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from fnmatch import translate
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from airlock.core.errors import SetupError
from airlock.masking import addresses, credentials, digits, labels, mentions, usages
from airlock.masking.kinds import PRESIDIO_KINDS, SECRET, Rule, Span, lazy
from airlock.masking.labels import REACH
from airlock.masking.view import ENCODED, MASKED, UNSPACED, View

_RULES = (*credentials.RULES, *mentions.RULES, *usages.RULES, *addresses.RULES, *digits.RULES)

# Only keeps a text that may hold a table from passing as clean. `tables` does the rest.
TELLS = r"(?i:pass[wp]|pwd|secret|token|[_ i]key|phone|tel[eé]?f|mobil|cel+[^a-z]|ssn|social|card)"
_TABLE = Rule((), rf'{TELLS}[\w "`\]]*[,;|\t)(]|[,;|\t][\w "]*{TELLS}', lambda *_: None)

# A neighbour so close to a finding may have been taken for a part of it.
_TOUCHED_BEFORE = lazy(r"(?<=\w)|(?<=\d[^\s,])|(?<=\d )\d")
_TOUCHED_AFTER = lazy(r'[^\s",;&<]{0,2}\w| \d')
_MOST_LOOKS = 3
# Varied text outgrows RE2's usual 8 MiB, and it then builds the same states again and again.
_AUTOMATON_BYTES = 32 << 20

# The end of a text that more text could make into a finding, or could change the judgement of.
_TOKEN = rf'[^\s"\x01{UNSPACED}]'
_ENDINGS = (
    f"{_TOKEN}+",
    r"[(+]*(?:\+ ?|\d[\d ().+/-]*)",
    r"[(+ ]*\d[\d ().+/-]{5,}\d[^\n]{0,22}",
    r"\b[A-Za-z]{2}\d\d[ A-Za-z0-9-]{0,48}",
    *credentials.UNFINISHED,
    *usages.UNFINISHED,
)
_HALF_AN_ESCAPE = r"\\+(?:[ux][0-9a-fA-F]*)?"
_UNFINISHED = rf"{_TOKEN}*(?:{'|'.join(_ENDINGS)})(?:{_HALF_AN_ESCAPE})?\z"


class Reading(NamedTuple):
    """A text made ready for the rules, with those that it triggers."""

    text: str
    rules: tuple[Rule | None, ...]
    view: View | None
    data: bytes  # the text as RE2 reads it


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "replace")


@lru_cache(maxsize=256)
def _compiled(pattern: str, one_line: bool = False) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.never_nl = one_line
    return re2.compile(pattern.encode(), options)


def _byte_hits(rule: Rule, data: bytes, one_line: bool) -> Iterator[tuple[int, int]]:
    trigger = _compiled(rule.trigger, one_line)
    if not rule.near:
        for hit in trigger.finditer(data):
            yield hit.span()
        return
    # Each search skips to the other's hit, so neither many cues nor many numbers cost much.
    near, position = _compiled(rule.near), 0
    reach = REACH if data.isascii() else 3 * REACH
    while cue := near.search(data, max(0, position - reach)):
        for hit in trigger.finditer(data, max(position, cue.start() - REACH)):
            if hit.start() > cue.end() + reach:
                position = hit.start()
                break
            yield hit.span()
        else:
            return


def hits(rule: Rule, text: str, data: bytes, one_line: bool = False) -> Iterator[tuple[int, int]]:
    """Where the rule's trigger matches, in characters. `data` is the text, `encoded`."""
    if len(data) == len(text):
        yield from _byte_hits(rule, data, one_line)
        return
    offset = index = 0
    for start, end in _byte_hits(rule, data, one_line):
        index += len(data[offset:start].decode())
        offset = start
        yield index, index + len(data[start:end].decode())


def _custom_rule(kind: str, pattern: str) -> Rule:
    import re2

    what = f"mask_patterns: the pattern for {kind}"
    try:
        matches_nothing = _compiled(f"(?m){pattern}", True).search(b"")
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise SetupError(
            f"{what} is not valid RE2, which has no look-around or back-references: {reason}"
        ) from None
    if matches_nothing:
        raise SetupError(f"{what} matches empty text.")
    if {"A", "z", "C"} & set(re.findall(r"\\(.)", pattern)):
        raise SetupError(rf"{what} is matched line by line: use ^ and $, not \A, \z or \C.")
    return Rule((kind,), f"(?m){pattern}", lambda _, a, b: (a, b, kind) if b > a else None)


class Detector:
    """Holds no state but compiled patterns. Get one from `detector`."""

    def __init__(
        self,
        kinds: frozenset[str],
        patterns: tuple[tuple[str, str], ...],
        exceptions: tuple[str, ...],
        model: str | None,
    ) -> None:
        self.kinds = kinds
        self._custom = [_custom_rule(*pattern) for pattern in patterns if pattern[0] in kinds]
        self._rules = [*self._custom, *(r for r in _RULES if not kinds.isdisjoint(r.kinds))]
        self._rules += [_TABLE] if kinds else []
        self._excepted = None
        if exceptions:
            globs = (f"{translate(glob)}|{re.escape(glob)}" for glob in exceptions)
            self._excepted = re.compile("|".join(globs), re.IGNORECASE).fullmatch
        self.entities = None
        if named := kinds & PRESIDIO_KINDS - {kind for kind, _ in patterns}:
            from airlock.masking.entities import Entities

            self.entities = Entities(named, model)
        self._plan = lru_cache(maxsize=512)(self._to_rules)

    @cached_property
    def _triggers(self) -> Callable[[bytes], list[int] | None]:
        """One pass for all the rules. Rule i has the indexes 2i and, for its `near`, 2i + 1."""
        import re2

        options = re2.Options()
        options.max_mem = _AUTOMATON_BYTES
        triggers = re2.Set.SearchSet(options)
        for rule in self._rules:
            triggers.Add(rule.trigger)
            triggers.Add(rule.near or r"[^\s\S]")
        triggers.Add(ENCODED)
        triggers.Compile()
        return triggers.Match  # type: ignore[no-any-return]

    def _to_rules(self, *fired: int) -> tuple[Rule | None, ...]:
        rules = [
            rule
            for index, rule in enumerate(self._rules)
            if 2 * index in fired and (not rule.near or 2 * index + 1 in fired)
        ]
        return (None, *rules) if 2 * len(self._rules) in fired else tuple(rules)

    def _triggered(self, data: bytes) -> tuple[Rule | None, ...]:
        fired = self._triggers(data)
        return self._plan(*fired) if fired else ()

    def suspicions(self, text: str) -> tuple[Rule | None, ...]:
        """The rules that might find something; first None, if the text needs a closer look."""
        return (None,) if self.entities else self._triggered(text.encode("utf-8", "replace"))

    def wants(self, kind: str | None, value: str) -> bool:
        return kind in self.kinds and not (self._excepted and self._excepted(value))

    def whole(self, value: str, label: str | None) -> str | None:
        """The kind of a value that its key or heading makes one finding, from end to end."""
        shown = View(value).text if "[" in value and len(value) < 60 else value
        if label in labels.SECRETS:
            kind = SECRET if credentials.is_secret(label, shown) else None
        else:
            kind = digits.kind_of_number(shown, label)
        return kind if self.wants(kind, value) else None

    def read(self, text: str) -> Reading:
        reading = self._reading(text, None)
        if not reading.rules or reading.rules[0]:
            return reading
        view = View(text)
        return self._reading(view.text, view)

    def _reading(self, text: str, view: View | None) -> Reading:
        data = encoded(text)
        return Reading(text, self._triggered(data), view, data)

    def find(self, reading: Reading) -> list[Span]:
        """What the rules find, in no order and perhaps overlapping."""
        text, _, view, _ = reading
        found = new = self._judge(reading)
        rest = text
        for _ in range(_MOST_LOOKS):
            if not any(_is_touched(rest, start, end) for start, end, _ in new):
                break
            rest = _without(rest, new)  # as masking it a second time would see it
            found = found + (new := self._judge(self._reading(rest, None)))
        if self.entities:
            found += (s for s in self.entities.find(text) if self.wants(s[2], text[s[0] : s[1]]))
        return [(view.span(a)[0], view.span(b - 1)[1], k) for a, b, k in found] if view else found

    def _judge(self, reading: Reading) -> list[Span]:
        text, rules, _, data = reading
        found = []
        for rule in rules:
            if not rule or rule is _TABLE:
                continue
            judge, done = rule.judge, 0
            for start, end in hits(rule, text, data, rule in self._custom):
                # A judge that has read far answers with a span, if need be of no kind, so that
                # the same text is not read again for each hit inside it.
                if end > done and (verdict := judge(text, start, end)):
                    for span in verdict if isinstance(verdict, list) else (verdict,):
                        done = span[1]
                        if self.wants(span[2], text[span[0] : done]):
                            found.append(span)
        return found

    def unfinished(self, reading: Reading) -> int:
        """Where the end of the text starts that cannot be judged until more has come."""
        text, _, view, data = reading
        start = len(text)
        if self.kinds and (tail := _compiled(_UNFINISHED).search(data)):
            start -= len(tail.group().decode())
        if self._custom or self.entities:
            start = min(start, text.rfind("\n") + 1)
        return view.span(start)[0] if view else start


detector = lru_cache(maxsize=64)(Detector)


def _is_touched(text: str, start: int, end: int) -> bool:
    return bool(_TOUCHED_AFTER.match(text, end) or _TOUCHED_BEFORE.match(text, start))


def _without(text: str, spans: list[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end, _ in merged(spans):
        parts += text[done:start], MASKED * (end - start)
        done = end
    return "".join([*parts, text[done:]])


def merged(spans: list[Span]) -> list[Span]:
    """In order, with overlapping spans made one: of the kind of a secret, else of the longest."""
    if len(spans) < 2:
        return spans
    spans.sort(key=lambda span: (span[0], -span[1]))
    result = spans[:1]
    for span in spans[1:]:
        start, end, kind = result[-1]
        if span[0] >= end:
            result.append(span)
        elif span[1] > end or span[2] == SECRET:
            result[-1] = start, max(end, span[1]), SECRET if span[2] == SECRET else kind
    return result
