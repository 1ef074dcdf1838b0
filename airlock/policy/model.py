"""The one policy type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from airlock.core.call import Call
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.quantities import to_names
from airlock.policy.capabilities import CapabilityPolicy
from airlock.policy.hours import Hours, to_hours
from airlock.policy.rules import Clock, Globs, Limit, Rule, Selector, glob_matches, to_rate

EVERYONE = "*"  # among a directory's roles
FOLDER_IDS = ("user_id", "workspace_id", "agent_id", "session_id")  # what its path may hold


@dataclass(frozen=True)
class FlowPolicy:
    untrusted: Literal["ask", "deny"] = "ask"
    trusted: tuple[str, ...] = ()  # values that count as named by the user in every session


@dataclass(frozen=True)
class Directory:
    path: str
    access: Mapping[str, tuple[str, ...]]  # "read", "write" or "list" -> roles


@dataclass(frozen=True, init=False)
class SecurityPolicy:
    """What callers may do. The constructor is shorthand; `load_policy` reads a policy file."""

    name: str = "default"
    default: Literal["allow", "ask", "deny"] = "deny"
    shadow: bool = False
    rules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    # Each role with every role that it inherits, directly or not.
    roles: tuple[tuple[str, tuple[str, ...]], ...] = ()
    facts: tuple[tuple[str, Facts], ...] = ()  # by tool name or glob
    capabilities: CapabilityPolicy | None = None
    directories: tuple[Directory, ...] | None = None
    hosts: tuple[str, ...] | None = None
    flow: FlowPolicy | None = None
    settings: tuple[tuple[str, Any], ...] = ()  # fields of `AirlockConfig`
    file: str | None = field(default=None, repr=False, compare=False)
    # The files that make it up, and those that would if they existed.
    sources: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __init__(
        self,
        allowed_tools: Iterable[str] | None = None,
        denied_tools: Iterable[str] = (),
        allowed_roles: Iterable[str] | None = None,
        rate_limits: Mapping[str, str] | None = None,
        time_restrictions: Mapping[str, str] | None = None,
        require_agent_id: bool = False,
        *,
        name: str = "default",
    ) -> None:
        allowed = ("*",) if allowed_tools is None else to_names("allowed_tools", allowed_tools)
        roles = None if allowed_roles is None else to_names("allowed_roles", allowed_roles)
        rules = [Rule("allowed_tools", "allow", Globs(allowed), roles)]
        if denied := to_names("denied_tools", denied_tools or ()):
            rules.append(Rule("denied_tools", "deny", Globs(denied)))
        if require_agent_id:
            rules.append(_NEEDS_AGENT)
        for tools, hours in _entries("time_restrictions", time_restrictions):
            rules.append(only_during(f"time_restrictions:{tools}", Globs((tools,)), hours))
        limits = [
            Limit(f"rate_limits:{tools}:{rate}", "rate", Globs((tools,)), *to_rate(rate))
            for tools, rate in _entries("rate_limits", rate_limits)
        ]
        vars(self).update(name=name, rules=tuple(rules), limits=tuple(limits))

    @classmethod
    def compiled(cls, **fields: Any) -> Self:
        """A policy from its fields."""
        policy = cls.__new__(cls)
        vars(policy).update(fields)
        return policy

    def changed(self, **fields: Any) -> Self:
        kept = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return self.compiled(**kept | fields)

    def holders(self, roles: Iterable[str] | None) -> frozenset[str] | None:
        """The roles that are, or inherit, any of these."""
        if roles is None:
            return None
        named = frozenset(roles)
        return named.union(role for role, held in self.roles if not named.isdisjoint(held))

    def facts_about(self, tool_name: str) -> Facts:
        """Where globs disagree the stricter holds; the tool's own name overrides them."""
        by_glob, by_name = Facts(), Facts()
        for pattern, facts in self.facts:
            if pattern == tool_name:
                by_name = by_name.stricter(facts)
            elif glob_matches(tool_name, pattern):
                by_glob = by_glob.stricter(facts)
        return Facts(**by_glob.declared | by_name.declared)

    @cached_property
    def version(self) -> str:
        """A digest of what the policy says, whatever its layout and comments."""
        from hashlib import sha256

        return sha256(repr(self).encode(errors="backslashreplace")).hexdigest()[:12]

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.rules, self.limits))

    def __hash__(self) -> int:
        return self._hash


def _entries(what: str, entries: object) -> list[tuple[str, str]]:
    if entries is None:
        return []
    if isinstance(entries, Mapping) and all(isinstance(x, str) for e in entries.items() for x in e):
        return list(entries.items())
    raise SetupError(f"{what} must map tool names to text, not {entries!r}.")


@dataclass(frozen=True)
class _NoAgent:
    caller_only = True

    def __call__(self, call: Call, clock: Clock) -> bool:
        return call.context.agent_id is None


@dataclass(frozen=True)
class _Outside:
    hours: Hours
    caller_only = False

    def __call__(self, call: Call, clock: Clock) -> bool:
        return not self.hours.include(clock())


def only_during(rule_id: str, tools: Selector, hours: str) -> Rule:
    hint = f"This tool runs only during {hours}. Do not retry before then."
    return Rule(rule_id, "deny", tools, when=_Outside(to_hours(hours)), hint=hint)


_NEEDS_AGENT = Rule(
    "require_agent_id",
    "deny",
    Globs(("*",)),
    when=_NoAgent(),
    hint="Do not retry: the host must set an agent id, which arguments cannot supply.",
    code="identity_required",
)
