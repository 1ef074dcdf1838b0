"""The least policy that allows what was recorded, and its tests."""

from __future__ import annotations

import glob
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from airlock.rollout.bounds import Bound, rounded_up
from airlock.rollout.usage import Usage, Use

_LEAST_RATE = 10
_LONGEST_TESTED_RATE = 10_000


@dataclass(frozen=True)
class _Grant:
    id: str
    roles: tuple[str, ...]
    tool: str
    use: Use
    bounds: dict[str, Bound]

    @property
    def caller(self) -> str:
        return "+".join(self.roles) or "no role"

    def call(self, **changes: Any) -> dict[str, Any]:
        args = {name: bound.inside for name, bound in self.bounds.items()}
        return {"call": self.tool, "args": args | changes}


class Learned:
    def __init__(self, usage: Usage, headroom: float) -> None:
        self._usage = usage
        self._headroom = headroom
        self._ids: set[str] = set()
        self._roles = sorted({role for roles, _ in usage.uses for role in roles})
        self._grants = [
            _Grant(self._id(*roles, tool), roles, tool, use, self._bounds(use))
            for (roles, tool), use in sorted(usage.uses.items())
        ]
        self._limits = {tool: self._limit(tool) for tool in sorted(usage.tools)}

    def policy(self) -> CommentedMap:
        counts, tools = self._usage.counts, sorted(self._usage.tools.items())
        sections = {
            "version": 1,
            "default": "deny",
            "roles": {role: {} for role in self._roles},
            "tools": {glob.escape(name): tool.facts for name, tool in tools if tool.facts},
            "rules": _commented([rule for grant in self._grants for rule in self._rules(grant)]),
            "limits": _commented(list(self._limits.values())),
        }
        policy = CommentedMap({name: section for name, section in sections.items() if section})
        policy.yaml_set_start_comment(
            f"Learned from {_calls(counts['learned'])}. Left out: {counts['refused']:,} that were "
            f"refused, and {counts['flagged']:,} that flow control flagged.\n"
            "Review it before you enforce it: a call is allowed here only because it was made.\n"
            "A trail does not show these, so carry them over: deny rules, budgets, approvers,\n"
            "flow, masking, directories, hosts, and facts about tools such as once.\n\n"
        )
        return policy

    def tests(self, policy_file: str) -> dict[str, Any]:
        callers = {g.caller: {"user_id": "test-user", "roles": list(g.roles)} for g in self._grants}
        callers.setdefault("no role", {"user_id": "test-user", "roles": []})
        tests = [test for grant in self._grants for test in self._tests_of(grant, callers)]
        asked = {grant.tool for grant in self._grants if grant.use.approved}
        unasked = {grant.tool: grant for grant in self._grants if grant.tool not in asked}
        tests += filter(None, map(self._limit_test, unasked.values()))
        return {"policy": policy_file, "callers": callers, "tests": tests}

    def _id(self, *words: str) -> str:
        name = re.sub(r"[^\w.-]+", "_", "-".join(words), flags=re.ASCII)[:80]
        while name in self._ids:
            name += f"-{len(self._ids)}"
        self._ids.add(name)
        return name

    def _bounds(self, use: Use) -> dict[str, Bound]:
        parameters = sorted((use.parameters or {}).items())
        found = {name: values.bound(name, use.calls, self._headroom) for name, values in parameters}
        return {name: bound for name, bound in found.items() if bound}

    def _rules(self, grant: _Grant) -> Iterator[tuple[dict[str, Any], str]]:
        use, tool = grant.use, glob.escape(grant.tool)
        # `roles` matches any one role, and what was seen is all of them together.
        who = [
            f"{json.dumps(role, ensure_ascii=False)} in caller.roles" for role in grant.roles[1:]
        ]
        if self._roles and not grant.roles:
            who = ["size(caller.roles) == 0"]

        def rule(rule_id: str, effect: str, conditions: list[str]) -> dict[str, Any]:
            fields = {"roles": list(grant.roles[:1]), "when": " && ".join(conditions)}
            return {"id": rule_id, effect: tool} | {n: v for n, v in fields.items() if v}

        comment = f"{_calls(use.calls)}."
        if use.parameters is None:
            comment += " Arguments were not recorded, so there are no bounds on them."
        if use.shadowed:
            comment += f"\nCHECK: the policy in shadow mode objected to {use.shadowed:,} of them."
        bounds = [bound.condition for bound in grant.bounds.values()]
        yield rule(grant.id, "allow", who + bounds), comment
        if use.approved:
            comment = f"{use.approved:,} of them needed approval. Narrow this, and name approvers."
            yield rule(f"{grant.id}+ask", "ask", who), comment

    def _limit(self, name: str) -> tuple[dict[str, Any], str]:
        tool = self._usage.tools[name]
        peak, per = (tool.by_user, "user") if tool.by_user else (tool.by_workspace, "workspace")
        rate = max(rounded_up(peak.most * self._headroom), _LEAST_RATE)
        limit = {"id": self._id(name, "rate"), "tools": glob.escape(name), "rate": f"{rate}/hour"}
        comment = f"The busiest {per} made at most {_calls(peak.most)} in an hour."
        return limit | {"per": [per]}, comment

    def _applying(self, roles: list[str], tool: str) -> list[_Grant]:
        """The grants of a tool that a caller with these roles comes under."""
        held = set(roles)
        return [
            grant
            for grant in self._grants
            if grant.tool == tool and (held >= set(grant.roles) if grant.roles else not held)
        ]

    def _tests_of(self, grant: _Grant, callers: dict[str, Any]) -> Iterator[dict[str, Any]]:
        applying = self._applying(list(grant.roles), grant.tool)
        expected = "ask" if any(each.use.approved for each in applying) else "allow"
        name, caller = f"{grant.caller} calls {grant.tool}", {"as": grant.caller}
        yield {"name": name, **caller, **grant.call(), "expect": expected}
        for parameter, bound in grant.bounds.items() if len(applying) == 1 else ():
            if bound.outside is not None:
                call = grant.call(**{parameter: bound.outside})
                yield {
                    "name": f"{name}, {parameter} out of bounds",
                    **caller,
                    **call,
                    "expect": "deny",
                }
        for other, context in callers.items():
            if not self._applying(context["roles"], grant.tool):
                yield {
                    "name": f"{name}; {other} may not",
                    "as": other,
                    **grant.call(),
                    "expect": "deny",
                }
                return

    def _limit_test(self, grant: _Grant) -> dict[str, Any] | None:
        rate = int(self._limits[grant.tool][0]["rate"].partition("/")[0])
        if rate > _LONGEST_TESTED_RATE:
            return None
        steps = [
            {**grant.call(), "times": rate, "expect": "allow"},
            {**grant.call(), "expect": "deny", "code": "rate_limited"},
        ]
        return {"name": f"the limit on {grant.tool}", "as": grant.caller, "steps": steps}


def _calls(count: int) -> str:
    return f"{count:,} call{'s' * (count != 1)}"


def _commented(items: list[tuple[dict[str, Any], str]]) -> CommentedSeq:
    """Comments hold counts only, never text from the trail."""
    sequence = CommentedSeq(item for item, _ in items)
    for position, (_, comment) in enumerate(items):
        sequence.yaml_set_comment_before_after_key(position, before=comment, indent=2)
    return sequence


def to_yaml(document: object) -> str:
    writer, text = YAML(), io.StringIO()
    writer.indent(sequence=4, offset=2)
    writer.width = 100
    writer.default_flow_style = None
    writer.representer.ignore_aliases = lambda data: True
    writer.dump(document, text)
    return text.getvalue()
