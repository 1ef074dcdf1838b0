"""Rules and limits: what every way of writing a policy compiles to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

from airlock.core.call import Call
from airlock.core.errors import Code, SetupError
from airlock.core.tool import Tool
from airlock.policy.hours import Hours

Clock = Callable[[], float]
Selector = Callable[[Tool], bool]


class Source(NamedTuple):
    file: str
    line: int


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def glob_matches(name: str, pattern: str) -> bool:
    # Most patterns are plain names, and `fnmatchcase` would compile each one.
    return name == pattern or (is_glob(pattern) and fnmatchcase(name, pattern))


@dataclass(frozen=True)
class Globs:
    """Selects tools by name."""

    patterns: tuple[str, ...]

    def __call__(self, tool: Tool) -> bool:
        return any(glob_matches(tool.name, pattern) for pattern in self.patterns)


class Condition(Protocol):
    """Conditions that mean the same must be equal, and have the same `repr`."""

    @property
    def caller_only(self) -> bool:
        """Whether the answer is known before the arguments and the time are."""

    def __call__(self, call: Call, clock: Clock) -> bool | None:
        """None if it could not be worked out."""


class Match(Enum):
    """How a rule for this tool stands to a call."""

    YES = "it matches"
    OTHER_ROLES = "the caller holds none of its roles"
    OTHER_HOURS = "it does not apply at this time"
    FALSE = "its condition is false"
    FAILED = "its condition could not be worked out"


YES, FAILED = Match.YES, Match.FAILED  # an enum's attributes are slow to look up


@dataclass(frozen=True)
class Rule:
    id: str
    effect: Literal["allow", "ask", "deny"]
    tools: Selector
    roles: tuple[str, ...] | None = None  # None: every caller
    hours: Hours | None = None
    when: Condition | None = None
    approvers: tuple[str, ...] = ()
    hint: str | None = None
    code: Code = "denied"
    source: Source | None = field(default=None, repr=False, compare=False)

    def match(self, call: Call, holders: frozenset[str] | None, clock: Clock) -> Match:
        """`holders` is `SecurityPolicy.holders(self.roles)`."""
        if holders is not None and holders.isdisjoint(call.context.roles):
            return Match.OTHER_ROLES
        if self.hours and not self.hours.include(clock()):
            return Match.OTHER_HOURS
        holds = self.when is None or self.when(call, clock)
        return YES if holds else FAILED if holds is None else Match.FALSE


@dataclass(frozen=True)
class Limit:
    """`size` calls in any `seconds`, `size` spent in any `seconds` or ever, or `size` at once."""

    id: str
    kind: Literal["rate", "budget", "concurrent"]
    tools: Selector
    size: int | Decimal
    seconds: float | None = None
    per: tuple[str, ...] = ("workspace",)
    # A budget's amount for a call, or None if it could not be worked out. Default: the cost.
    of: Callable[[Call, Clock], Decimal | None] | None = None
    source: Source | None = field(default=None, repr=False, compare=False)


@lru_cache(maxsize=1024)
def to_rate(text: str) -> tuple[int, float]:
    """The calls and the seconds in a rate such as `100/hour` or `5 per 10 minutes`."""
    from limits import parse_many

    try:
        (rate,) = parse_many(text)
        if rate.get_expiry() > 0:
            return rate.amount, rate.get_expiry()
    except (ValueError, TypeError):
        pass
    units = "second, minute, hour, day, month or year"
    raise SetupError(f"{text!r} is not one rate such as '100/hour'. The unit is {units}.")
