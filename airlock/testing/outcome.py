"""What became of a call to a stand-in, and why."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import shorten
from typing import Any, Literal, NamedTuple, Self

from airlock.core.plain import visible
from airlock.policy.rules import Match, Rule

_LONGEST_CONDITION = 160  # the rule's line is given for the rest


class Finding(NamedTuple):
    """How one rule for the tool stood to the call."""

    rule: Rule
    match: Match
    detail: str = ""  # why its condition failed

    @property
    def why(self) -> str:
        rule, why = self.rule, self.match.value
        if self.match is Match.OTHER_ROLES:
            return f"{why} ({', '.join(rule.roles or ())})"
        if self.match is Match.OTHER_HOURS and rule.hours:
            return f"{why} ({rule.hours.text})"
        if self.match is not Match.YES and (text := getattr(rule.when, "text", None)):
            why += f": {shorten(text, _LONGEST_CONDITION)}"
        return f"{why} ({self.detail})" if self.detail else why

    def __str__(self) -> str:
        where = f", line {self.rule.source.line}" if self.rule.source else ""
        return f"{self.rule.id} ({self.rule.effect}{where}): {self.why}"


@dataclass(frozen=True)
class Outcome:
    effect: Literal["allow", "ask", "deny"]
    code: str | None
    rule: str | None
    reason: str
    result: Any = None  # what the model would get: masked
    deciding: tuple[str, ...] = ()  # `rule`, and others that would have decided alike
    findings: tuple[Finding, ...] = ()

    def expect(self, effect: str, *, rule: str | None = None, code: str | None = None) -> Self:
        """Raise `AssertionError`, with the reasons, unless this is what happened."""
        __tracebackhide__ = True
        if mismatch := self.mismatch(effect, rule, code):
            raise AssertionError(mismatch)
        return self

    def mismatch(self, effect: str, rule: str | None, code: str | None) -> str | None:
        # A firewall that breaks refuses too, but that is not what a test means by `deny`.
        right_code = self.code == code if code else self.code != "internal_error"
        if self.effect == effect and right_code and (rule is None or rule in self.deciding):
            return None
        lines = [
            f"expected: {_summary(effect, rule, code)}",
            f"got:      {self}",
            f"because:  {self.reason}",
            *(f"  {finding}" for finding in self.findings),
        ]
        return "\n".join(map(visible, lines))

    def __str__(self) -> str:
        return _summary(self.effect, self.rule, self.code)


def _summary(effect: str, rule: str | None, code: str | None) -> str:
    decided = f"{effect} by rule {rule}" if rule else effect
    return f"{decided} ({code})" if code else decided
