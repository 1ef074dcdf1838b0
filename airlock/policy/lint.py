"""Warnings about a policy that loads, but cannot mean what it says."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from airlock.core.facts import Facts
from airlock.core.spelling import did_you_mean, slip_for
from airlock.core.tool import Tool
from airlock.policy.document import Mistake, line_of, read_document
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Limit, Rule, glob_matches, is_glob


def warnings_about(
    policy: SecurityPolicy, tools: Mapping[str, Tool] | None = None
) -> list[Mistake]:
    """For a policy from a file. With the real `tools`, also names that match none of them."""
    lint = _Lint(policy, tools)
    entries: list[Rule | Limit] = [*policy.rules, *policy.limits]
    found = [
        Mistake(*each.source, f"{type(each).__name__} {each.id} {message}")
        for each in entries
        if each.source
        for message in lint.of_entry(each)
    ]
    if policy.file and (general := list(lint.of_policy())):
        table = read_document(policy.file, [])
        found += [Mistake(policy.file, line_of(table, path), text) for path, text in general]
    return sorted(set(found))


class _Lint:
    def __init__(self, policy: SecurityPolicy, tools: Mapping[str, Tool] | None) -> None:
        self._policy = policy
        self._tools = tools
        self._allowed = _Index([rule for rule in policy.rules if rule.effect == "allow"])
        always = [r for r in policy.rules if r.effect == "deny" and not (r.hours or r.when)]
        self._denied = _Index(always)
        self._limited = _Index(policy.limits)
        self._roles = dict(policy.roles)
        named = dict.fromkeys([*dict(policy.facts), *self._allowed.entries])
        self._known = named if tools is None else tools  # the names and globs that stand for tools
        self._names = dict.fromkeys(name for name in self._known if not is_glob(name))

    def of_entry(self, entry: Rule | Limit) -> Iterator[str]:
        for pattern in _patterns(entry):
            if problem := self._of_pattern(entry, pattern):
                yield problem
        if isinstance(entry, Limit):
            for _, other in self._limited.near(_patterns(entry)[0]):
                if _tighter(other, entry) and not (_tighter(entry, other) and entry.id <= other.id):
                    yield f"can never be reached: {other.id} always stops the calls first."
        elif entry.effect == "allow" and self._policy.default == "allow":
            yield "changes nothing and keeps nobody out, as the default is allow."
        expression: Any = entry.of if isinstance(entry, Limit) else entry.when
        if expression:
            yield from self._of_expression(entry, expression)

    def _of_expression(self, entry: Rule | Limit, expression: Any) -> Iterator[str]:
        from airlock.policy.compiler import roles_named

        if not expression.uses and expression.value(None, None) is False:
            yield "can never take effect: its condition is always false."
        for role in roles_named(expression.text):
            if role not in self._roles and (advice := did_you_mean(role, self._roles)):
                yield f"asks for the role {role!r}, which is not declared.{advice}"
        if self._tools:
            yield from _strange_arguments(expression, [*filter(entry.tools, self._tools.values())])

    def _of_pattern(self, entry: Rule | Limit, pattern: str) -> str | None:
        effect, roles = (entry.effect, entry.roles) if isinstance(entry, Rule) else (None, None)
        if self._is_stray(pattern):
            return f"names {pattern!r}, which matches no tool.{did_you_mean(pattern, self._names)}"
        if effect == "deny":
            # To deny what nothing allows is a fair precaution, unless it looks like a slip.
            close = self._slip(pattern)
            return (
                close and f"denies {pattern!r}, which nothing else names. Did you mean {close!r}?"
            )
        if blocker := self._blocker(pattern, roles):
            return f"can never take effect for {pattern!r}: rule {blocker.id} always denies it."
        if effect != "allow" and not self._may_run(pattern):
            why = "no rule allows it, and ask grants nothing" if effect else "no rule allows it"
            advice = did_you_mean(pattern, self._names.keys() - {pattern})
            return f"can never take effect for {pattern!r}: {why}.{advice}"
        return None

    def of_policy(self) -> Iterator[tuple[list[str], str]]:
        policy = self._policy
        facts = [*(f for _, f in policy.facts), *(t.facts for t in (self._tools or {}).values())]
        for name, _ in policy.facts:
            if self._is_stray(name):
                advice = did_you_mean(name, self._names)
                yield ["tools", name], f"The facts about {name!r} match no tool.{advice}"
        for section, fact in (("directories", "paths"), ("hosts", "urls")):
            if getattr(policy, section) and not any(getattr(f, fact) for f in facts):
                yield [section], f"{section} governs nothing until a tool's facts name its {fact}."
        if policy.flow is None and any(each.private for each in facts):
            yield from self._leak()

    def _leak(self) -> Iterator[tuple[list[str], str]]:
        usable = {name: self._facts(name) for name in self._known if self._may_run(name)}
        risks = [
            [name for name, f in usable.items() if f.private],
            [name for name, f in usable.items() if f.untrusted_fields or f.output != "trusted"],
            [name for name, f in usable.items() if f.effect != "read" or f.urls or f.targets],
        ]
        if all(risks):
            yield (
                ["tools", risks[0][0]],
                "An agent can read private data ({}), read untrusted content ({}) and send data "
                "out ({}), so a prompt injection can steal the data. "
                "Add `flow: {{untrusted: ask}}`.".format(*(names[0] for names in risks)),
            )

    def _facts(self, name: str) -> Facts:
        facts = self._policy.facts_about(name)
        return facts.stricter(self._tools[name].facts) if self._tools else facts

    def _is_stray(self, pattern: str) -> bool:
        return self._tools is not None and not any(glob_matches(n, pattern) for n in self._tools)

    def _may_run(self, pattern: str) -> bool:
        named = any(_overlap(own, pattern) for own, _ in self._allowed.near(pattern))
        return (named or self._policy.default != "deny") and not self._blocker(pattern, None)

    def _blocker(self, pattern: str, roles: tuple[str, ...] | None) -> Any:
        """A rule that denies every such call by anyone with one of these roles."""
        for own, rule in self._denied.near(pattern):
            holders = self._policy.holders(rule.roles)
            everyone = holders is None or (roles is not None and holders.issuperset(roles))
            if everyone and _covers(own, pattern):
                return rule
        return None

    def _slip(self, pattern: str) -> str | None:
        """A known tool that `pattern` misses only by letter case, or by a letter or two."""
        if any(glob_matches(name, pattern) for name in self._names):
            return None
        folded = (name for name in self._names if glob_matches(name.lower(), pattern.lower()))
        return next(folded, None) or slip_for(pattern, self._names)


class _Index:
    """Rules or limits by the patterns that they name."""

    def __init__(self, entries: Iterable[Rule | Limit]) -> None:
        self.entries: dict[str, list[Any]] = {}
        for entry in entries:
            for pattern in _patterns(entry):
                self.entries.setdefault(pattern, []).append(entry)
        self._globs = [pattern for pattern in self.entries if is_glob(pattern)]

    def near(self, pattern: str) -> Iterator[tuple[str, Any]]:
        """At least the patterns that share a tool with `pattern`, each with its entry."""
        for own in self.entries if is_glob(pattern) else [pattern, *self._globs]:
            yield from ((own, entry) for entry in self.entries.get(own, ()))


def _strange_arguments(expression: Any, tools: list[Tool]) -> Iterator[str]:
    """Behind `has`, it is enough that one of the tools takes the parameter."""
    for name in expression.uses.get("args", set()) - {""}:
        taken = {tool.name: tool.parameters.names for tool in tools}
        lacking = {tool: ns for tool, ns in taken.items() if ns is not None and name not in ns}
        if len(lacking) == len(tools) or f"has(args.{name})" not in expression.text:
            for tool, names in lacking.items():
                yield f"reads args.{name}, which {tool} does not take.{did_you_mean(name, names)}"


def _patterns(entry: Rule | Limit) -> tuple[str, ...]:
    return getattr(entry.tools, "patterns", ())


def _covers(wide: str, narrow: str) -> bool:
    """Whether `wide` surely matches all that `narrow` does."""
    if wide == narrow or not is_glob(narrow):
        return glob_matches(narrow, wide)
    return wide == "*" or (not re.search(r"[?[]", wide + narrow) and fnmatchcase(narrow, wide))


def _overlap(one: str, other: str) -> bool:
    """Whether some name might match both."""
    if not (is_glob(one) and is_glob(other)):
        return glob_matches(one, other) or glob_matches(other, one)
    a, b = (re.split(r"[*?[\]]", each) for each in (one, other))
    starts = a[0].startswith(b[0]) or b[0].startswith(a[0])
    return starts and (a[-1].endswith(b[-1]) or b[-1].endswith(a[-1]))


def _tighter(one: Limit, other: Limit) -> bool:
    """Whether `one` counts all that `other` does, for as long, and allows no more."""
    scopes, other_scopes = ({*each.per, "workspace"} for each in (one, other))
    return (
        (one.kind, one.of) == (other.kind, other.of)
        and one.size <= other.size
        and (one.seconds is None or (other.seconds is not None and one.seconds >= other.seconds))
        and ("global" in one.per or (scopes <= other_scopes and "global" not in other.per))
        and all(any(_covers(a, b) for a in _patterns(one)) for b in _patterns(other))
    )
