"""Which rules, limits and sides of conditions the tests have exercised."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Limit, Match, Rule, Source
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

    @property
    def message(self) -> str:
        return _MISSED[self.kind].format(self.id)


class Coverage:
    """One may serve several policies: an included rule counts wherever it was tested."""

    def __init__(self) -> None:
        self._met: set[tuple[Source | None, str, str]] = set()

    def record(self, policy: SecurityPolicy, outcome: Outcome) -> None:
        met = self._met
        for rule, match, _ in outcome.findings:
            # A question is asked only of a call that was allowed, so the `allow` decided too.
            allowed = outcome.effect == "ask" and rule.effect == "allow" and match is Match.YES
            if allowed or (rule.id in outcome.deciding and outcome.code not in _LIMIT_CODES):
                met.add((rule.source, "rule", rule.id))
            if match is Match.YES or match is Match.FALSE:
                met.add((rule.source, "true" if match is Match.YES else "false", rule.id))
        if outcome.code in _LIMIT_CODES:
            met.update((e.source, "limit", e.id) for e in policy.limits if e.id == outcome.rule)

    def missing(self, policy: SecurityPolicy) -> list[Goal]:
        met = {_goal(*each) for each in self._met}
        return sorted(goal for goal in goals(policy) if goal not in met)

    def percent(self, policy: SecurityPolicy) -> float:
        """Rounded down, so that 100 means everything."""
        total = len(list(goals(policy)))
        return 1000 * (total - len(self.missing(policy))) // total / 10 if total else 100.0


def goals(policy: SecurityPolicy) -> Iterator[Goal]:
    entries: list[Rule | Limit] = [*policy.rules, *policy.limits]
    for each in entries:
        kinds = ["limit"] if isinstance(each, Limit) else ["rule"]
        kinds += ["true", "false"] if isinstance(each, Rule) and each.when else []
        yield from (_goal(each.source, kind, each.id) for kind in kinds)


def _goal(source: Source | None, kind: str, name: str) -> Goal:
    file, line = (os.path.abspath(source.file), source.line) if source else ("", 0)
    return Goal(file, line, kind, name)
