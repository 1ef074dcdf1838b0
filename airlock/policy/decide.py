"""The stage that applies a policy's rules to the calls of one tool."""

from __future__ import annotations

from copy import copy

from airlock.core.call import Call, Question
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.tool import Tool
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import FAILED, YES, Clock, Match, Rule


class Rules:
    """A deny refuses. Else an allow or the default decides, and an ask turns that to a question."""

    def __init__(self, policy: SecurityPolicy, tool: Tool, clock: Clock) -> None:
        self._policy = policy
        self._tool = tool
        self._clock = clock
        # Sorted, so that the rule which a decision names does not depend on their order either.
        rules = sorted((rule for rule in policy.rules if rule.tools(tool)), key=lambda r: r.id)
        self._denies, self._allows, self._asks = (
            [(rule, policy.holders(rule.roles)) for rule in rules if rule.effect == effect]
            for effect in ("deny", "allow", "ask")
        )
        self.may_ask = bool(self._asks) or policy.default == "ask"

    def decide(self, call: Call) -> None:
        clock = self._clock
        for rule, holders in self._denies:
            match = rule.match(call, holders, clock)
            if match is YES or match is FAILED:
                raise self._denied_by(rule, match)
        for rule, holders in self._allows:
            if rule.match(call, holders, clock) is YES:
                call.rule = rule.id
                break
        else:
            self._apply_default(call)
        for rule, holders in self._asks:
            match = rule.match(call, holders, clock)
            if match is YES:
                call.questions += (self._question(rule),)
            elif match is FAILED:
                raise self._denied_by(rule, match)

    def decide_for_lineage(self, call: Call) -> None:
        """A sub-agent may do only what it, and each agent that it acts for, may do."""
        for context in reversed(call.context.lineage):
            as_if = copy(call)
            as_if.context = context
            self.decide(as_if)
            call.rule, call.questions = as_if.rule, tuple(dict.fromkeys(as_if.questions))

    def could_allow(self, context: AirlockContext) -> bool:
        """Whether some arguments, at some time, might be allowed."""
        call = Call(self._tool, context, {})

        def answer(rule: Rule, holders: frozenset[str] | None) -> bool | None:
            if holders is not None and holders.isdisjoint(context.roles):
                return False
            if rule.hours or (rule.when and not rule.when.caller_only):
                return None
            match = rule.match(call, holders, self._clock)
            return match is YES or (match is FAILED and rule.effect == "deny")

        if any(answer(*deny) for deny in self._denies):
            return False
        return self._policy.default != "deny" or any(answer(*a) is not False for a in self._allows)

    def _apply_default(self, call: Call) -> None:
        call.rule, name = "default", self._tool.name
        if self._policy.default == "ask":
            call.questions += (Question("default", f"No rule allows {name} without asking."),)
        elif self._policy.default == "deny":
            hints = dict.fromkeys(filter(None, (self._advice(call, *a) for a in self._allows)))
            error = f"No rule allows this caller to make this call to {name}."
            raise Refusal("denied", error, *(hints or [DO_NOT_RETRY]), rule="default")

    def _advice(self, call: Call, rule: Rule, holders: frozenset[str] | None) -> str | None:
        """What stood between the call and an allow rule."""
        match = rule.match(call, holders, self._clock)
        if match is Match.OTHER_ROLES:
            return None
        if match is Match.OTHER_HOURS and rule.hours:
            return f"This tool runs only during {rule.hours.text}. Do not retry before then."
        return rule.hint or "Do not retry with the same arguments: they are not allowed."

    def _denied_by(self, rule: Rule, match: Match) -> Refusal:
        error = f"Rule {rule.id} denies this call to {self._tool.name}."
        if match is FAILED:
            error = f"The condition of rule {rule.id} could not be worked out for this call."
        return Refusal(rule.code, error, rule.hint or DO_NOT_RETRY, rule=rule.id)

    def _question(self, rule: Rule) -> Question:
        approvers = tuple(sorted(self._policy.holders(rule.approvers) or ()))
        reason = f"Rule {rule.id} requires a person's approval for this call to {self._tool.name}."
        return Question(rule.id, reason, approvers, rule.hint)
