"""What the recorded values of a parameter have in common, as a condition."""

from __future__ import annotations

import json
import math
import re
from typing import Any, NamedTuple

_ENOUGH_CALLS = 20  # before a few values are taken to be all that there are
_MOST_CHOICES = 5
_SHORTEST_TEXT_LIMIT = 100
_SHORTEST_LIST_LIMIT = 5
_CHOICE = re.compile(r"[\w.+-]{1,40}", re.ASCII)
_IDENTIFIER = re.compile(r"(?i:(^|_)ids?$)|[a-z]Ids?$")
# A time, a long Decimal or a secret is recorded as text, but a rule sees no such text.
_STANDS_FOR_ANOTHER_TYPE = re.compile(r"-?\d[\d.:+TEdays, -]*$|\*+$")
_CEL_WORDS = ("true", "false", "null", "in")


def rounded_up(number: float) -> int:
    """The next of 1, 2, 5, 10, 20, 50…"""
    if number <= 0:
        return 0
    power: int = 10 ** (len(str(math.ceil(number))) - 1)
    return next(step * power for step in (1, 2, 5, 10) if step * power >= number)


class Bound(NamedTuple):
    condition: str
    inside: Any  # values for tests
    outside: Any


class Values:
    """The values of one parameter, in constant memory."""

    def __init__(self) -> None:
        self._count = 0
        self._kinds: set[type | None] = set()
        self._least = math.inf
        self._most = -math.inf
        self._choices: set[str | bool] | None = set()

    def add(self, value: Any, masked: bool) -> None:
        if value is None:
            return
        self._count += 1
        kind: type = float if type(value) is int else type(value)
        misleading = kind is str and (masked or _STANDS_FOR_ANOTHER_TYPE.match(value))
        if misleading or (kind is not float and "\\x00" in repr(value)):  # CEL cannot read a NUL
            self._kinds.add(None)
            return
        self._kinds.add(kind)
        size = len(value) if kind in (str, list, dict) else value
        self._least, self._most = min(self._least, size), max(self._most, size)
        if self._choices is not None and (
            kind is bool or (kind is str and _CHOICE.fullmatch(value))
        ):
            self._choices.add(value)
        else:
            self._choices = None
        if self._choices and len(self._choices) > _MOST_CHOICES:
            self._choices = None

    def bound(self, name: str, calls: int, headroom: float) -> Bound | None:
        """`calls` counts those that left the parameter out, too."""
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _CEL_WORDS:
            return None
        found = self._bound(f"args.{name}", bool(_IDENTIFIER.search(name)), headroom)
        if found and self._count < calls:
            return found._replace(condition=f"(!has(args.{name}) || {found.condition})")
        return found

    def _bound(self, field: str, is_id: bool, headroom: float) -> Bound | None:
        if len(self._kinds) != 1 or max(self._most, -self._least) > 1e15:
            return None
        (kind,) = self._kinds
        choices = sorted(self._choices or ()) if self._count >= _ENOUGH_CALLS and not is_id else []
        most = rounded_up(self._most * headroom)
        if kind is bool and len(choices) == 1:
            return Bound(f"{field} == {json.dumps(choices[0])}", choices[0], not choices[0])
        if kind is str and choices:
            return Bound(f"{field} in {json.dumps(choices)}", choices[0], "anything else")
        if kind is str:
            most = max(most, _SHORTEST_TEXT_LIMIT)
            return Bound(f"size({field}) <= {most}", "x", "x" * (most + 1) if most <= 500 else None)
        if kind is list:
            most = max(most, _SHORTEST_LIST_LIMIT)
            return Bound(f"size({field}) <= {most}", [], [0] * (most + 1) if most <= 100 else None)
        if kind is float and not is_id:
            least = -rounded_up(-self._least * headroom)
            return Bound(f"{field} >= {least} && {field} <= {most}", most, most + 1)
        return None
