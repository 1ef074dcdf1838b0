"""Recorded calls, sent through the real pipeline under a policy, on the trail's clock."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NamedTuple

from airlock.assembly.route import Route
from airlock.audit import Record, time_of
from airlock.core.call import Call
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.facts import Facts
from airlock.core.tool import Kind, Tool
from airlock.doors.raw import any_arguments
from airlock.guard import Airlock
from airlock.limits.reserve import reserve
from airlock.masking.kinds import PLACEHOLDER
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Clock

# What a trail cannot show: results, files, and which calls overlapped.
_NOT_REPLAYED: dict[str, Any] = dict.fromkeys(("once", "timeout", "sandbox", "concurrent", "urls"))


class Verdict(NamedTuple):
    effect: str
    rule: str | None


class Replay:
    """A condition that reads what was not recorded is tried both ways."""

    def __init__(self, policy: SecurityPolicy) -> None:
        self.policy = policy
        self.record: Record = {}
        self.hopeful = True
        self.guessed = False
        self._now = 0.0
        replayed = policy.changed(
            shadow=False,
            flow=None,
            settings=(),
            file=None,
            facts=tuple(
                (name, replace(facts, paths={}, **_NOT_REPLAYED)) for name, facts in policy.facts
            ),
            rules=tuple(
                replace(rule, when=rule.when and _Guess(self, rule.when, rule.effect == "allow"))
                for rule in policy.rules
            ),
            limits=tuple(
                replace(limit, of=limit.of and partial(self._amount, limit.of))
                for limit in policy.limits
                if limit.kind != "concurrent"
            ),
        )
        config = AirlockConfig(sanitize_output=False)
        self._guard = Airlock(config, replayed, clock=lambda: self._now)
        self._route = lru_cache(maxsize=4096)(self._new_route)

    def judge(self, record: Record, context: AirlockContext) -> Verdict | None:
        """The decision, or None if it turns on something that was not recorded."""
        self.record, self._now = record, max(self._now, time_of(record))
        self.hopeful, self.guessed = True, False
        route = self._route(record["tool"], record.get("effect"), record.get("risk"))
        verdict, call = self._check(route, context)
        sure = call.refusal is None or call.refusal.code != "internal_error"
        if sure and self.guessed:
            self.hopeful = False
            sure = self._check(route, context)[0].effect == verdict.effect
        ran = record["decision"] == "allow"
        if (verdict.effect == "allow" and sure) or (verdict.effect != "deny" and ran):
            reserve(self._guard.services.now, False, call)
        return verdict if sure else None

    def evaluate(self, expression: Any, call: Call, clock: Clock) -> Any:
        """A CEL expression's value, or None if the record lacks something that it reads."""
        if not _has_all(self.record, expression.uses):
            return None
        if names := expression.uses.get("args"):  # one that was left out reads as null
            call.args = dict.fromkeys(names - {""}) | self.record["args"]
        return expression(call, clock)

    def _check(self, route: Route, context: AirlockContext) -> tuple[Verdict, Call]:
        # Only expressions get the arguments: the pipeline would refuse their placeholders.
        call = Call(route.tool, context, {})
        decision = route.select(call).check(call)
        return Verdict(decision.effect, decision.rule), call

    def _new_route(self, name: str, effect: str | None, risk: str | None) -> Route:
        # The trail has the facts as they stood, the old policy's among them.
        stated = self.policy.facts_about(name).declared
        recorded = {"effect": effect, "risk": risk, "cost": lambda _: self.record.get("cost", 1)}
        facts = Facts.of(**{fact: v for fact, v in recorded.items() if fact not in stated})
        return self._guard.route(
            Tool(name, "", any_arguments(), facts, kind=Kind.SYNC, confined=True)
        )

    def _amount(self, formula: Any, call: Call, clock: Clock) -> Decimal | None:
        if _has_all(self.record, formula.uses):
            return self.evaluate(formula, call, clock)  # type: ignore[no-any-return]
        self.guessed = True
        return Decimal(0) if self.hopeful else None


@dataclass(frozen=True)
class _Guess:
    replay: Replay
    condition: Any
    allows: bool
    caller_only = False

    def __call__(self, call: Call, clock: Clock) -> bool:
        replay = self.replay
        # A failure may be only that a time or the like was recorded as text.
        if (answer := replay.evaluate(self.condition, call, clock)) is not None:
            return bool(answer)
        replay.guessed = True
        return replay.hopeful == self.allows


def _has_all(record: Record, uses: dict[str, set[str]]) -> bool:
    """Whether all that an expression reads was recorded, unmasked. "" stands for every field."""
    names, masked = uses.get("args", set()), record.get("masked_args", ())
    reads_metadata = not uses.get("caller", set()).isdisjoint({"", "metadata"})
    if type(record.get("args")) is not dict:
        return not (names or reads_metadata)
    if reads_metadata and re.search(PLACEHOLDER, str(record.get("metadata"))):
        return False
    return not (masked and ("" in names or not names.isdisjoint(masked)))


def caller_of(record: Record) -> AirlockContext:
    principal, *delegates = [record.get("agent"), *record.get("on_behalf_of", [])][::-1]
    metadata = record.get("metadata")
    context = AirlockContext(
        principal,
        record.get("user"),
        record.get("workspace"),
        record.get("session"),
        record.get("roles", ()),
        metadata if type(metadata) is dict else None,
    )
    for agent_id in delegates:
        context = context.delegate(agent_id or "")
    return context
