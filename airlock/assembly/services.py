"""A guard's settings, checked, with the stores and sinks that they name."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from airlock.assembly.settings import stricter_config, stricter_flow, under_policy
from airlock.core.call import Call
from airlock.core.config import AirlockConfig, UnknownArgsMode, to_mode
from airlock.core.context import ANONYMOUS, AirlockContext, host_clocks
from airlock.core.errors import SandboxUnavailable, SetupError
from airlock.core.ports import AuditSink, Now, Store
from airlock.core.quantities import check_function
from airlock.masking import Masker, process_store
from airlock.policy.model import SecurityPolicy
from airlock.stores import open_store
from airlock.stores.memory import MemoryStore

if TYPE_CHECKING:
    from airlock.approvals.desk import Approvals
    from airlock.audit import Auditor
    from airlock.flow import Flow
    from airlock.limits.breaker import BreakerSettings, CircuitBreaker
    from airlock.limits.cost import CostTracker
    from airlock.limits.retry import RetryPolicy
    from airlock.policy.capabilities import CapabilityPolicy
    from airlock.sandbox import Sandbox

Resolver = Callable[[AirlockContext], SecurityPolicy]

_MOST_MASKERS = 256
_policy_stores: dict[object, MemoryStore] = {}
_unwatchable: list[object] = []  # kept alive, so that their ids are never reused

# By name, so that a setting which is not given imports nothing.
_TYPES = {
    "config": ("airlock.core.config", "AirlockConfig"),
    "agent_id": ("builtins", "str"),
    "capability_policy": ("airlock.policy.capabilities", "CapabilityPolicy"),
    "circuit_breaker": ("airlock.limits.breaker", "CircuitBreaker", "BreakerSettings"),
    "cost_tracker": ("airlock.limits.cost", "CostTracker"),
    "retry_policy": ("airlock.limits.retry", "RetryPolicy"),
}


@dataclass(eq=False)
class Services:
    config: AirlockConfig
    policy: SecurityPolicy | Resolver | None
    sandbox_choice: bool | str | Sandbox
    sandbox_required: bool
    agent_id: str | None
    unknown_args_mode: UnknownArgsMode | None
    capability_policy: CapabilityPolicy | None
    circuit_breaker: CircuitBreaker | BreakerSettings | None
    cost_tracker: CostTracker | None
    retry_policy: RetryPolicy | None
    given_store: str | Store | None
    audit: str | os.PathLike[str] | AuditSink | None
    approver: Callable[..., Any] | None
    clock: Callable[[], float] | None
    breakers: dict[str, CircuitBreaker] = field(default_factory=dict, init=False)
    _maskers: dict[str, Masker] = field(default_factory=dict, init=False)
    _last_caller: tuple[AirlockContext | None, AirlockContext] = (None, ANONYMOUS)

    def __post_init__(self) -> None:
        self._check_types()
        if self.unknown_args_mode is not None:
            self.unknown_args_mode = to_mode("unknown_args_mode", self.unknown_args_mode)
        self.time = self.clock or time.time
        self.now = _now(self.clock)
        if self.given_store is None:
            self.store: Store = _store_of(self.policy)
            # Placeholders and grants pass between guards, whatever their policies.
            self.shared_store: Store = process_store
        else:
            self.store = self.shared_store = open_store(self.given_store)
        if self.cost_tracker:
            self.cost_tracker.keep_in(self.store if self.given_store else None, self.given_store)
        self.masker_for(self.fixed_policy)
        self.auditor = self._open_trail()
        if self.sandbox_choice or self.sandbox_required:
            sandbox = self.sandbox
            if self.sandbox_required and (reason := sandbox.unavailable()):
                raise SandboxUnavailable(reason)

    def _check_types(self) -> None:
        for name, (module, *kinds) in _TYPES.items():
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, tuple(getattr(import_module(module), k) for k in kinds)):
                wanted = " or ".join(kinds)
                raise SetupError(f"{name} must be of type {wanted}, not {type(value).__name__}.")
        if isinstance(self.approver, type):
            raise SetupError(f"approver must be an instance: {self.approver.__name__}().")
        if self.approver is not None:
            check_function("approver", self.approver, "request", may_be_async=True)
        if self.clock is not None:
            _check_clock(self.clock)

    @cached_property
    def sandbox(self) -> Sandbox:
        from airlock.sandbox import open_sandbox

        return open_sandbox(self.sandbox_choice or True)

    @cached_property
    def approvals(self) -> Approvals:
        from airlock.approvals.desk import Approvals

        return Approvals(self.store, self.auditor, self.now)

    def caller(self, context: AirlockContext) -> AirlockContext:
        """`context`, with the guard's agent id where it has none."""
        if self.agent_id is None or context.principal_agent:
            return context
        known, completed = self._last_caller
        if known is not context:
            if grant := context.grant:
                completed = replace(context, grant=replace(grant, parent=self.caller(grant.parent)))
            else:
                completed = replace(context, agent_id=self.agent_id)
            self._last_caller = context, completed
        return completed

    def policies_for(self, context: AirlockContext) -> tuple[SecurityPolicy, ...]:
        """The caller's policy, and those of the agents that it acts for."""
        source = self.policy
        if not callable(source):
            return (source,) if source else ()
        policies = [source(member) for member in context.lineage]
        if not all(isinstance(policy, SecurityPolicy) for policy in policies):
            raise SetupError("The policy resolver must return a SecurityPolicy.")
        return tuple(dict.fromkeys(policies))

    @property
    def fixed_policy(self) -> SecurityPolicy | None:
        """The policy, unless a resolver chooses it."""
        return self.policy if isinstance(self.policy, SecurityPolicy) else None

    def config_for(self, *policies: SecurityPolicy | None) -> AirlockConfig:
        configs = [under_policy(self.config, policy) for policy in policies if policy]
        return reduce(stricter_config, configs or [self.config])

    def masker_for(self, *policies: SecurityPolicy | None) -> Masker:
        key = repr([policy.settings for policy in policies if policy] or [()])
        if (masker := self._maskers.get(key)) is None:
            if len(self._maskers) >= _MOST_MASKERS:  # a resolver may have settings for each tenant
                self._maskers.clear()
            config = self.config_for(*policies)
            masker = self._maskers[key] = Masker(config, self.shared_store, self.now)
        return masker

    def flow_for(self, *policies: SecurityPolicy | None) -> Flow | None:
        if not (flows := [policy.flow for policy in policies if policy and policy.flow]):
            return None
        from airlock.flow import Flow

        return Flow(reduce(stricter_flow, flows), self.store, self.now)

    def breaker_for(self, tool_name: str) -> CircuitBreaker | None:
        given = self.circuit_breaker
        if given and tool_name not in self.breakers:
            from airlock.limits.breaker import BreakerSettings, CircuitBreaker

            own = CircuitBreaker(**asdict(given)) if isinstance(given, BreakerSettings) else given
            self.breakers.setdefault(tool_name, own)
        return self.breakers.get(tool_name)

    def _open_trail(self) -> Auditor | None:
        if self.audit is None:
            if self.config.audit_arguments:
                raise SetupError("audit_arguments needs an audit trail: pass audit= too.")
            return None
        from airlock.audit import Auditor

        # The trail outlives the call, so the usual kinds are masked even where results are not.
        usual = Masker(AirlockConfig(), self.shared_store, self.now)

        def show(call: Call, args: Any) -> Any:
            return usual.text(call, call.mask(call, args))

        shown = show if self.config.audit_arguments else None
        return Auditor(self.audit, self.store, self.time, shown)


def to_policy(policy: object) -> SecurityPolicy | Resolver | None:
    if isinstance(policy, str | os.PathLike):
        from airlock.policy.files import load_policy

        return load_policy(policy)
    if policy is None or isinstance(policy, SecurityPolicy):
        return policy
    if not callable(policy) or isinstance(policy, type):
        raise SetupError("policy must be a SecurityPolicy, a path, or a function of the context.")
    check_function("A policy resolver", policy, "context")
    return cast("Resolver", policy)


def _check_clock(clock: Callable[[], object]) -> None:
    check_function("clock", clock)
    try:
        now = clock()
    except Exception:
        return  # it may only be down; until it is back, calls are refused
    if not isinstance(now, int | float):
        raise SetupError(f"clock must give seconds since the epoch, not {now!r}.")


def _now(clock: Callable[[], float] | None) -> Now:
    def now() -> float | None:
        return clock() if clock else None

    if clock:
        host_clocks.add(now)
    return now


def _store_of(policy: SecurityPolicy | Resolver | None) -> MemoryStore:
    """Lives as long as the policy does, so that making a new guard refills no limit."""
    if policy is None:
        return MemoryStore()
    if isinstance(policy, SecurityPolicy) and policy.file:
        return _policy_stores.setdefault(os.path.realpath(policy.file), MemoryStore())
    # `service.resolve` is a new object each time it is written.
    owner = getattr(policy, "__self__", policy)
    key = (id(owner), getattr(policy, "__name__", None))
    if key not in _policy_stores:
        try:
            weakref.finalize(owner, _policy_stores.pop, key, None)
        except TypeError:
            _unwatchable.append(owner)
    return _policy_stores.setdefault(key, MemoryStore())
