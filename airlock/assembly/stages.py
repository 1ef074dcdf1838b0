"""The stages for one tool under one policy. A stage that is not configured is not in the chain."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from airlock.arguments import intake
from airlock.assembly.lookups import assume_public, look_up
from airlock.assembly.runner import runner, sandbox_refusal
from airlock.assembly.services import Services
from airlock.assembly.settings import strictest_mode
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal, SetupError
from airlock.core.spelling import did_you_mean
from airlock.core.tool import Tool
from airlock.limits.grants import check_grants, outside_grant
from airlock.limits.reserve import reserve
from airlock.masking import Masker
from airlock.pipeline import Pipeline
from airlock.policy.decide import Rules
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Globs, Limit
from airlock.policy.shadow import in_shadow

if TYPE_CHECKING:
    from airlock.audit import Auditor
    from airlock.limits.breaker import CircuitBreaker
    from airlock.policy.capabilities import CapabilityPolicy


class Assembly:
    """`policies` has several only where a resolver gives a sub-agent another than its parents'."""

    def __init__(
        self, services: Services, tool: Tool, policies: Sequence[SecurityPolicy], delegated: bool
    ) -> None:
        self.services = services
        self.policies = policies
        self.delegated = delegated
        self.policy = policies[0] if policies else None
        self.config = services.config_for(*policies)
        self.masker = services.masker_for(*policies)
        self.flow = services.flow_for(*policies)
        given = (services.capability_policy, *(policy.capabilities for policy in policies))
        self.capability_policies: list[CapabilityPolicy] = [each for each in given if each]
        self.tool = self._with_all_facts(tool)
        self.rules = [Rules(policy, self.tool, services.time) for policy in policies]
        self.limits = self._limits()
        self.breaker = services.breaker_for(tool.name)
        self.may_ask = bool(self.flow) or any(rules.may_ask for rules in self.rules)
        self.claims = bool(
            self.limits
            or services.cost_tracker
            or delegated
            or self.may_ask
            or self.tool.facts.once
        )
        self.once = services.approvals.effects.stage(self.tool) if self.tool.facts.once else None
        self.look_up: list[Step] = []
        may_forbid = policies or delegated or self._standing_refusal()
        if may_forbid and (self.tool.facts.urls or tool.parameters.blocking):
            stages = (*self._arguments(self.config), *self._places(self.config))
            self.look_up.append(partial(look_up, stages))

    def pipeline(self) -> Pipeline:
        services, facts = self.services, self.tool.facts
        config = replace(self.config, resolver=assume_public) if self.look_up else self.config
        reading, rehearsal = tuple(self._reading(config)), tuple(self._rehearsal())
        waits = (services.store, services.auditor, self.masker, self.tool.parameters)
        return Pipeline(
            self.tool,
            (*reading, *self._checks(config)),
            rehearsal,
            tuple(self._takes(rehearsal)),
            runner(services, self.tool, self.config),
            tuple(self._after()),
            self.masker,
            self.flow,
            services.auditor,
            self._offered_to,
            bool(facts.urls) or any(each and each.blocking for each in waits),
            reading=reading,
            once=self.once,
            probe=self.breaker.enter if self.breaker else None,
            may_ask=self.may_ask,
        )

    def _reading(self, config: AirlockConfig) -> Iterator[Step]:
        if self.services.auditor:
            yield partial(_stamp, self.policy.version if self.policy else "", self.masker)
        yield intake(config)
        yield from self._arguments(config)

    def _checks(self, config: AirlockConfig) -> Iterator[Step]:
        services = self.services
        if self.delegated:
            yield partial(check_grants, services.shared_store, services.now)
        for policy, rules in zip(self.policies, self.rules, strict=True):
            decide: Step = rules.decide_for_lineage if self.delegated else rules.decide
            yield in_shadow(decide) if policy.shadow else decide
        if self._standing_refusal():
            yield self._refuse
        yield from self._places(config)
        if self.flow:
            shadow = all(policy.shadow for policy in self.policies if policy.flow)
            yield in_shadow(self.flow.check) if shadow else self.flow.check
        if self.claims or services.auditor:
            yield from self._claims()

    def _arguments(self, config: AirlockConfig) -> Iterator[Step]:
        if restore := self.masker.restorer(self.tool.facts.placeholders):
            yield restore
        yield self.tool.parameters.validator(self._unknown_args_mode(), config)

    def _places(self, config: AirlockConfig) -> Iterator[Step]:
        if self.tool.facts.paths or self.tool.facts.urls:
            from airlock.policy.places import places

            yield places(self.tool, self.policy, config)
            yield from (places(self.tool, policy, config) for policy in self.policies[1:])

    def _claims(self) -> Iterator[Step]:
        from airlock.limits.cost import price
        from airlock.limits.counters import counter

        services, tool = self.services, self.tool
        budgeted = any(limit.kind == "budget" for limit, _, _ in self.limits)
        if budgeted or services.cost_tracker or services.auditor:
            yield price(tool.facts.cost)
        for limit, owner, shadow in self.limits:
            yield counter(
                limit, owner, tool.name, services.store, services.now, services.time, shadow
            )
        if services.cost_tracker:
            yield services.cost_tracker.claim
        if self.once:
            yield self.once

    def _rehearsal(self) -> Iterator[Step]:
        if self.breaker:
            yield self.breaker.check
        if self.claims:
            yield partial(reserve, self.services.now, True)
        yield from self.look_up

    def _takes(self, rehearsal: tuple[Step, ...]) -> Iterator[Step]:
        services = self.services
        if self.may_ask:
            from airlock.approvals.stage import Asking

            yield Asking(services.approvals, services.approver, self.config, rehearsal)
        yield from self.look_up
        if self.tool.inject:
            yield _inject
        if self.breaker:
            yield self.breaker.enter
        if self.claims:
            yield partial(reserve, services.now, False)
        if self.flow:
            yield self.flow.starting
        if services.auditor and self.tool.facts.effect != "read":
            yield services.auditor.starting

    def _after(self) -> Iterator[Step]:
        if tracker := self.services.cost_tracker:
            yield tracker.warn
        if self.breaker and (auditor := self.services.auditor):
            yield partial(_record_changes, self.breaker, auditor, ["closed"])
        if self.flow:
            yield self.flow.record

    def _with_all_facts(self, tool: Tool) -> Tool:
        facts, stated = tool.facts, tool.facts.parameters
        for policy in self.policies:
            facts = facts.stricter(policy.facts_about(tool.name))
            stated.update(*(f.parameters for name, f in policy.facts if name == tool.name))
        if (names := tool.parameters.names) is not None:
            for name in sorted(stated.difference(names)):
                error = f"A fact about {tool.name} names {name!r}, which is not a parameter of it."
                raise SetupError(error + did_you_mean(name, names))
        if (
            self.services.sandbox_choice
            or self.services.sandbox_required
            or any(facts.capabilities & p.require_sandbox_for for p in self.capability_policies)
        ):
            facts = replace(facts, sandbox=True)
        return replace(tool, facts=facts)

    def _limits(self) -> list[tuple[Limit, str, bool]]:
        """Each limit with its owner's name and whether it is shadowed."""
        limits: dict[tuple[str, str], tuple[Limit, str, bool]] = {}
        for policy in self.policies:
            for limit in (limit for limit in policy.limits if limit.tools(self.tool)):
                known = limits.get((policy.name, limit.id))
                if known is None or limit.size < known[0].size:
                    limits[policy.name, limit.id] = limit, policy.name, policy.shadow
        if (size := self.tool.facts.concurrent) is not None:
            own = Limit("concurrent", "concurrent", Globs(()), size, per=("tool", "global"))
            return [*limits.values(), (own, "", False)]
        return list(limits.values())

    def _unknown_args_mode(self) -> UnknownArgsMode:
        stated = (dict(policy.settings).get("unknown_args") for policy in self.policies)
        if mode := strictest_mode(
            self.services.unknown_args_mode or self.config.unknown_args, *stated
        ):
            return mode
        irreversible = self.tool.facts.effect == "irreversible"
        return UnknownArgsMode.BLOCK if irreversible else UnknownArgsMode.STRIP_AND_LOG

    def _standing_refusal(self) -> Refusal | None:
        """Why the tool can never run here, if so."""
        refusals = (policy.refusal(self.tool) for policy in self.capability_policies)
        return next(filter(None, refusals), None) or sandbox_refusal(self.services, self.tool)

    def _refuse(self, call: Call) -> None:
        if refusal := self._standing_refusal():
            raise refusal

    def _offered_to(self, context: AirlockContext) -> bool:
        if self._standing_refusal() or outside_grant(self.tool, context, self.services.now):
            return False
        return all(
            policy.shadow or rules.could_allow(member)
            for policy, rules in zip(self.policies, self.rules, strict=True)
            for member in context.lineage
        )


def _inject(call: Call) -> None:
    call.injected = {name: supply(call.context) for name, supply in call.tool.inject.items()}


def _record_changes(breaker: CircuitBreaker, auditor: Auditor, last: list[str], call: Call) -> None:
    """A breaker lives in one process, so the trail is how an operator sees it."""
    state = breaker.state
    if state != last[0] or (state == "open" and call.ran):
        last[0] = state
        auditor.event(
            "breaker", call.context, tool=call.tool.name, state=state, timeout=breaker.timeout
        )


def _stamp(policy_version: str, masker: Masker, call: Call) -> None:
    call.started = call.started or time.perf_counter()
    call.policy_version = policy_version
    call.mask = masker.text


def dead_end(services: Services, tool: Tool, cause: Exception) -> Pipeline:
    """A pipeline that refuses, for a call that has none of its own, and reports as others do."""

    def stop(call: Call) -> None:
        raise cause

    policy = services.fixed_policy
    masker, auditor = services.masker_for(policy), services.auditor
    checks: tuple[Step, ...] = (stop,)
    if auditor:
        checks = (partial(_stamp, policy.version if policy else "", masker), stop)
    blocking = bool(auditor and auditor.blocking) or services.store.blocking
    return Pipeline(
        tool, checks, (), (), stop, (), masker, None, auditor, lambda _: False, blocking, checks
    )
