"""Which rules, limits and sides of conditions the tests have exercised."""

from __future__ import annotations

import os
from typing import NamedTuple

from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Limit, Match, Rule
from airlock.testing.outcome import Outcome

_LIMIT_CODES = ("rate_limited", "budget_exceeded")
_MISSED = {
    "rule": "rule {} decided no test",
    "limit": "limit {} refused no call",
    "true": "the condition of {} was never true",
    "false": "the condition of {} was never false",
}


class Goal(NamedTuple):
    file: str
    line: int
    kind: str
    id: str

    @classmethod
    def of(cls, entry: Rule | Limit, kind: str) -> Goal:
        file, line = entry.source or ("", 0)
        return cls(file and os.path.abspath(file), line, kind, entry.id)

    @property
    def message(self) -> str:
        return _MISSED[self.kind].format(self.id)


class Coverage:
    """One may serve several policies: an included rule counts wherever it was tested."""

    def __init__(self) -> None:
        self._met: set[Goal] = set()

    def record(self, policy: SecurityPolicy, outcome: Outcome) -> None:
        limited = outcome.code in _LIMIT_CODES
        for rule, match, _ in outcome.findings:
            # A question is asked only of a call that was allowed, so the `allow` decided too.
            allowed = outcome.effect == "ask" and rule.effect == "allow" and match is Match.YES
            if allowed or (rule.id in outcome.deciding and not limited):
                self._met.add(Goal.of(rule, "rule"))
            if rule.when and match in (Match.YES, Match.FALSE):
                self._met.add(Goal.of(rule, "true" if match is Match.YES else "false"))
        if limited:
            self._met.update(Goal.of(e, "limit") for e in policy.limits if e.id == outcome.rule)

    def missing(self, policy: SecurityPolicy) -> list[Goal]:
        return sorted(_goals(policy) - self._met)

    def percent(self, policy: SecurityPolicy) -> float:
        """Rounded down, so that 100 means everything."""
        goals = _goals(policy)
        return 1000 * len(goals & self._met) // len(goals) / 10 if goals else 100.0


def _goals(policy: SecurityPolicy) -> set[Goal]:
    return {
        *(Goal.of(rule, "rule") for rule in policy.rules),
        *(Goal.of(rule, side) for rule in policy.rules if rule.when for side in ("true", "false")),
        *(Goal.of(limit, "limit") for limit in policy.limits),
    }
