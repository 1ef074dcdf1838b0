"""The route of a tool that a framework holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from airlock.approvals.stage import Asking
from airlock.arguments.schema import SchemaParameters
from airlock.assembly.route import DeadEnd, Route
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.tool import Kind, Tool
from airlock.doors import raw
from airlock.doors.relay import First, Screen, vary
from airlock.guard import Airlock
from airlock.pipeline import Pipeline


class _Parameters(SchemaParameters):
    """Knows its validators, which end the stages that read arguments."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        super().__init__(schema, (), None)
        self.validators: WeakSet[Step] = WeakSet()

    def validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        step = super().validator(mode, config)
        self.validators.add(step)
        return step


class Entry(Route):
    """The route of a framework's tool, whose `function` may be decorated too."""

    def __init__(
        self, guard: Airlock, name: str, schema: Mapping[str, Any], function: object, kind: Kind
    ) -> None:
        self.services = guard.services
        self.decorator: Route | None = getattr(function, "__airlock__", None)
        self.fault: SetupError | None = None
        self._shared = False
        self._varied: tuple[object, Any, Any] = (None, None, None)
        try:
            self._parameters = _Parameters(schema)
            self._route = guard.route(self._decorated(Tool(name, "", self._parameters, kind=kind)))
        except SetupError as fault:
            # Most frameworks show their tools only when they run, too late to tell the host.
            self.fault = fault
            self._route = DeadEnd(guard.services, Tool(name, "", raw.any_arguments()), fault)
        self.tool = self._route.tool

    @property
    def routes_with_flow(self) -> list[Route]:
        """Those of the adapter and the decorator whose policy may have flow control."""
        routes = [self._route]
        if self.decorator and self.decorator.services is not self.services:
            routes.append(self.decorator)
        return [r for r in routes if (p := r.services.policy) and (callable(p) or p.flow)]

    @property
    def may_ask(self) -> bool:
        """Whether any call of the tool could be a question under today's policies."""
        return any(
            callable(route.services.policy)
            or any(
                isinstance(t, Asking) for t in route.select(Call(route.tool, ANONYMOUS, {})).takes
            )
            for route in filter(None, (self._route, self.decorator))
        )

    def _decorated(self, tool: Tool) -> Tool:
        if self.decorator is None:
            return tool
        own, services = self.decorator.tool, self.decorator.services
        self._shared = services is self.services and own.name == tool.name
        facts, names = replace(own.facts, timeout=None), tool.parameters.names
        if names is not None and not facts.parameters.issubset(names):
            # The framework has reshaped the parameters: only the decorator can apply such facts.
            kept = dict.fromkeys(names, "keep") if facts.placeholders else {}
            facts = Facts(facts.effect, facts.idempotent, risk=facts.risk, placeholders=kept)
        confined = services is self.services or bool(
            own.facts.sandbox or services.sandbox_choice or services.sandbox_required
        )
        kind = Kind.ASYNC if self._shared else tool.kind  # its time-out is the decorator's to keep
        return replace(tool, facts=facts, confined=confined, kind=kind)

    def select(self, call: Call) -> Pipeline:
        pipeline = self._route.select(call)
        if self.decorator is None:
            return pipeline
        screen, first = self._variants(pipeline)
        return screen if self._shared and pipeline.offered_to(call.context) else first

    def screen(self, call: Call) -> Pipeline:
        """The stages that read the call's arguments."""
        return self._variants(self._route.select(call))[0]

    def offer(self, context: AirlockContext) -> Tool | None:
        if self.decorator and not self.decorator.offer(context):
            return None
        return self.tool if self.fault else self._route.offer(context)

    def would_ask(self, call: Call) -> bool:
        """Whether running `call` would put a question to the framework's user."""
        calls = [] if self._shared else [(self._route, call)]
        if self.decorator:
            calls.append((self.decorator, Call(self.decorator.tool, call.context, call.sent)))
        asks = False
        for route, trial in calls:
            if route.select(trial).check(trial).effect == "deny":
                return False
            if trial.questions and not (trial.replayed or route.services.approver):
                asks = asks or not any(question.approvers for question in trial.questions)
        return asks

    def _variants(self, pipeline: Pipeline) -> tuple[Pipeline, Pipeline]:
        known, screen, first = self._varied
        if known is not pipeline:
            checks = pipeline.checks
            if self.fault is None:
                ends = (
                    n for n, check in enumerate(checks, 1) if check in self._parameters.validators
                )
                checks = checks[: next(ends, None)]
            screen = vary(Screen, pipeline, checks=checks, takes=(), run=lambda c: c.execute(c))
            first = vary(First, pipeline)
            self._varied = pipeline, screen, first
        return screen, first
