"""The way from one tool of one guard to the pipeline for each caller."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from airlock.assembly.services import Services
from airlock.assembly.stages import Assembly, dead_end
from airlock.core.call import Call
from airlock.core.capability import Capability
from airlock.core.context import AirlockContext
from airlock.core.facts import Facts
from airlock.core.tool import Tool
from airlock.pipeline import Pipeline
from airlock.policy.model import SecurityPolicy


class Route:
    def __init__(self, services: Services, tool: Tool) -> None:
        self.services = services
        self.tool = tool
        # By value, so that a resolver may build a new policy for each call.
        self._assembled = lru_cache(maxsize=1024)(self._assemble)
        self.install(self.prepare(services.policy))

    def prepare(self, policy: object) -> Pipeline | None:
        """The pipeline for every ordinary caller, or None if a resolver must be asked."""
        pipeline = self._assemble((policy,) if isinstance(policy, SecurityPolicy) else (), False)
        return None if callable(policy) else pipeline

    def install(self, pipeline: Pipeline | None) -> None:
        self._usual = pipeline
        self._assembled.cache_clear()

    def require(self, capabilities: Capability) -> None:
        """For `@requires` above the decorator."""
        facts = self.tool.facts.stricter(Facts(capabilities=capabilities))
        self.tool = replace(self.tool, facts=facts)
        self.install(self.prepare(self.services.policy))

    def select(self, call: Call) -> Pipeline:
        """The call's pipeline. Completes its caller, and its tool's facts."""
        context = call.context
        if self.services.agent_id:
            context = call.context = self.services.caller(context)
        pipeline = self._usual
        if pipeline is None or context.grant:
            try:
                pipeline = self._assembled(self.services.policies_for(context), bool(context.grant))
            except Exception as fault:
                pipeline = dead_end(self.services, self.tool, fault)
        call.tool = pipeline.tool
        return pipeline

    def offer(self, context: AirlockContext) -> Tool | None:
        """The tool, if this caller could be allowed to use it."""
        call = Call(self.tool, context, {})
        return call.tool if self.select(call).offered_to(call.context) else None

    def _assemble(self, policies: tuple[SecurityPolicy, ...], delegated: bool) -> Pipeline:
        return Assembly(self.services, self.tool, policies, delegated).pipeline()


class DeadEnd(Route):
    """The route of a call that no tool can take."""

    def __init__(self, services: Services, tool: Tool, cause: Exception) -> None:
        self.services = services
        self.tool = tool
        self._pipeline = dead_end(services, tool, cause)

    def select(self, call: Call) -> Pipeline:
        call.context = self.services.caller(call.context)
        return self._pipeline
