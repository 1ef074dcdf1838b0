"""The route of a tool that a framework holds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any
from uuid import UUID
from weakref import WeakSet

import jsonschema_rs
from pydantic import TypeAdapter, ValidationError

from airlock.approvals.stage import Asking
from airlock.arguments.schema import SchemaParameters
from airlock.assembly.route import DeadEnd, Route
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.tool import Kind, Tool
from airlock.doors import awaiting, raw
from airlock.doors.relay import First, Screen, vary
from airlock.guard import Airlock
from airlock.mcp.contents import objects
from airlock.pipeline import Pipeline

# Text that a framework would reject after the call had been asked about and charged.
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}


def _fits(reader: TypeAdapter[Any], text: str) -> bool:
    """As the frameworks judge it, which is more leniently than JSON Schema does."""
    with suppress(ValidationError):
        reader.validate_python(text)
        return True
    return False


class _Parameters(SchemaParameters):
    """Judges formats too, and knows its validators, which end the stages that read arguments."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        super().__init__(schema, (), None)
        self.validators: WeakSet[Step] = WeakSet()
        names = {name for part in objects(self.schema) if type(name := part.get("format")) is str}
        if names & _FORMATS.keys():
            self._compiled = jsonschema_rs.validator_for(
                self.schema,
                {name: partial(_fits, TypeAdapter(_FORMATS.get(name, str))) for name in names},
                validate_formats=True,
                offline=True,
                mask="The value",
            )

    def validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        step = super().validator(mode, config)
        self.validators.add(step)
        return step


class Entry(Route):
    """The route of a framework's tool, whose `function` may be decorated too."""

    def __init__(
        self,
        guard: Airlock,
        name: str,
        kind: Kind,
        schema: Mapping[str, Any],
        function: object,
        wrapped: bool = False,  # other code may stand in for the function, or add to its result
    ) -> None:
        self.services = guard.services
        self.decorator: Route | None = getattr(function, "__airlock__", None)
        self.fault: SetupError | None = None
        self._varied: tuple[object, Any, Any] = (None, None, None)
        # Whether all but the reading of arguments can be left to the decorator.
        self._shared = bool(
            self.decorator
            and self.decorator.services is self.services
            and self.decorator.tool.name == name
            and self.decorator.tool.function is getattr(function, "__wrapped__", None)
            and not wrapped
        )
        try:
            self._parameters = _Parameters(schema)
            self._route = guard.route(self._decorated(Tool(name, "", self._parameters, kind=kind)))
        except SetupError as fault:
            # Most frameworks show their tools only when they run, too late to tell the host.
            self.fault = fault
            self._route = DeadEnd(guard.services, Tool(name, "", raw.any_arguments()), fault)
        self.tool = self._route.tool
        self._routes = [self._route]  # one for each guard
        if self.decorator and self.decorator.services is not self.services:
            self._routes.append(self.decorator)

    @property
    def routes_with_flow(self) -> list[Route]:
        """Those of the adapter and the decorator whose policy may have flow control."""
        return [r for r in self._routes if (p := r.services.policy) and (callable(p) or p.flow)]

    @property
    def may_ask(self) -> bool:
        """Whether any call of the tool could be a question under today's policies."""
        routes = [self._route, self.decorator] if self.decorator else [self._route]
        takes = (take for r in routes for take in r.select(Call(r.tool, ANONYMOUS, {})).takes)
        by_caller = any(callable(route.services.policy) for route in routes)
        return by_caller or any(isinstance(take, Asking) for take in takes)

    def _decorated(self, tool: Tool) -> Tool:
        if self.decorator is None:
            return tool
        own, services = self.decorator.tool, self.decorator.services
        facts, names = replace(own.facts, timeout=None), tool.parameters.names
        if names is not None and not facts.parameters.issubset(names):
            # The framework has reshaped the parameters: only the decorator can apply such facts.
            kept = dict.fromkeys(names, "keep") if facts.placeholders else {}
            facts = Facts(facts.effect, facts.idempotent, risk=facts.risk, placeholders=kept)
        # Under another guard or name, the decorator would not know that a sandbox is demanded.
        confined = (services is self.services and own.name == tool.name) or bool(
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

    async def would_ask(self, call: Call) -> bool:
        """Whether running `call` would put a question to the framework's user."""
        calls = [] if self._shared else [(self._route, call)]
        if self.decorator:
            calls.append((self.decorator, Call(self.decorator.tool, call.context, call.sent)))
        asks = False
        for route, trial in calls:
            pipeline = route.select(trial)
            if (await awaiting.aside(pipeline, pipeline.check, trial)).effect == "deny":
                return False
            if trial.questions and not (trial.replayed or route.services.approver):
                asks = asks or not any(question.approvers for question in trial.questions)
        return asks

    def _variants(self, pipeline: Pipeline) -> tuple[Pipeline, Pipeline]:
        known, screen, first = self._varied
        if known is not pipeline:
            checks, validators = pipeline.checks, () if self.fault else self._parameters.validators
            end = next((n for n, check in enumerate(checks, 1) if check in validators), None)
            screen = vary(
                Screen, pipeline, checks=checks[:end], rehearsal=(), takes=(), run=_execute
            )
            first = vary(First, pipeline)
            self._varied = pipeline, screen, first
        return screen, first


def _execute(call: Call) -> Any:
    """Without the time-out and retries, which are the decorator's."""
    return call.execute(call)
