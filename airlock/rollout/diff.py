"""The recorded calls that two policies decide differently."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from airlock.audit import Record
from airlock.core.tool import Tool
from airlock.doors.raw import any_arguments
from airlock.policy.model import SecurityPolicy
from airlock.rollout.replay import Replay, Verdict, caller_of

# In the order in which they are shown.
CHANGES = ("newly_allowed", "newly_denied", "newly_asked", "not_judged")

_OPENNESS = ("deny", "ask", "allow")
_BEFORE_POLICY = ("invalid_arguments", "unknown_tool", "too_large", "masked_value")
_MOST_GROUPS = 10_000
_MOST_EXAMPLES = 3


@dataclass
class Group:
    change: str
    tool: str
    roles: tuple[str, ...]
    old: Verdict | None
    new: Verdict | None
    calls: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


class Diff:
    def __init__(self, old: SecurityPolicy, new: SecurityPolicy) -> None:
        self.counts = dict.fromkeys((*CHANGES, "unchanged"), 0)
        self.not_compared = [name for name, of in _UNSEEN.items() if of(old) != of(new)]
        self._replays = Replay(old), Replay(new)
        self._groups: dict[tuple[Any, ...], Group] = {}
        self._alike = lru_cache(maxsize=4096)(lambda *t: _terms(old, *t) == _terms(new, *t))

    @property
    def groups(self) -> list[Group]:
        return sorted(self._groups.values(), key=lambda g: (CHANGES.index(g.change), -g.calls))

    def add(self, record: Record) -> None:
        if record.get("code") in _BEFORE_POLICY or record.get("rule") == "grant":
            self.counts["unchanged"] += 1
            return
        context, tool = caller_of(record), record["tool"]
        old, new = (replay.judge(record, context) for replay in self._replays)
        if old and new:
            change = _change(old.effect, new.effect)
        else:
            change = "unchanged" if self._alike(tool, context.roles) else "not_judged"
        self.counts[change] += 1
        key = (change, tool, context.roles, old, new)
        if change != "unchanged" and (key in self._groups or len(self._groups) < _MOST_GROUPS):
            group = self._groups.setdefault(key, Group(*key))
            group.calls += 1
            if len(group.examples) < _MOST_EXAMPLES:
                shown = ("seq", "time", "user", "args")
                group.examples.append({name: record[name] for name in shown if name in record})


def _change(old: str, new: str) -> str:
    """From deny to ask counts as newly allowed: what could not run now can."""
    if old == new:
        return "unchanged"
    if _OPENNESS.index(new) > _OPENNESS.index(old):
        return "newly_allowed"
    return "newly_denied" if new == "deny" else "newly_asked"


def _terms(policy: SecurityPolicy, name: str, roles: tuple[str, ...]) -> object:
    """All that a policy says of one tool and caller. Equal terms decide alike, whatever is sent."""
    tool = Tool(name, "", any_arguments())
    rules = {
        (rule.effect, rule.hours, rule.when)
        for rule in policy.rules
        if rule.tools(tool) and ((held := policy.holders(rule.roles)) is None or held & set(roles))
    }
    limits = {limit for limit in policy.limits if limit.tools(tool)}
    return policy.default, rules, limits, policy.capabilities, policy.facts_about(name)


# The parts of a policy that a trail holds too little to replay.
_UNSEEN: dict[str, Any] = {
    "flow": lambda policy: policy.flow,
    "directories": lambda policy: policy.directories,
    "hosts": lambda policy: policy.hosts,
    "arguments and masking": lambda policy: policy.settings,
    "capabilities that are declared in code": lambda policy: policy.capabilities,
    "concurrency": lambda policy: {limit for limit in policy.limits if limit.kind == "concurrent"},
    "approvers": lambda policy: {(r.id, r.approvers) for r in policy.rules if r.approvers},
    "mode": lambda policy: policy.shadow,
    "tool facts other than effect, risk and cost": lambda policy: {
        (name, fact, repr(value))
        for name, facts in policy.facts
        for fact, value in facts.declared.items()
        if fact not in ("effect", "risk", "cost")
    },
}
