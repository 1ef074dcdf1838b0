"""The route of a tool that a framework holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from inspect import Parameter, signature
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from airlock.arguments.schema import SchemaParameters
from airlock.arguments.shape import Document
from airlock.assembly.route import DeadEnd, Route
from airlock.assembly.runner import Threaded
from airlock.core.call import Call
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.tool import Kind, Tool, kind_of
from airlock.doors import awaiting, raw
from airlock.doors.relay import First, Screen, vary
from airlock.guard import Airlock
from airlock.mcp.contents import objects
from airlock.pipeline import Pipeline

# Text that a framework would reject after the call had been asked about and charged.
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_EXACT = (str, int, float, bool, type(None))  # in JSON


def _fits(reader: TypeAdapter[Any], text: str) -> bool:
    """As the frameworks judge it, which is more leniently than JSON Schema does."""
    with suppress(ValidationError):
        reader.validate_python(text)
        return True
    return False


def _parameters(schema: Mapping[str, Any]) -> SchemaParameters:
    names = {name for part in objects(schema) if type(name := part.get("format")) is str}
    if names.isdisjoint(_FORMATS):
        return SchemaParameters(schema, (), None)
    formats = {name: partial(_fits, TypeAdapter(_FORMATS.get(name, str))) for name in names}
    return SchemaParameters(schema, (), None, formats)


class Entry(Route):
    """The route of a framework's tool, whose `function` may be decorated too."""

    def __init__(
        self,
        guard: Airlock,
        name: str,
        kind: Kind,
        schema: Mapping[str, Any],
        function: Callable[..., Any] | None,
        wrapped: bool = False,  # other code may stand in for the function, or add to its result
    ) -> None:
        self.services = guard.services
        self.decorator: Route | None = getattr(function, "__airlock__", None)
        self.fault: SetupError | None = None
        self._varied: tuple[object, Any, Any] = (None, None, None)
        self._policy = self.services.policy
        # Whether the decorator applies the same policy to the same tool.
        self._twin = bool(
            self.decorator
            and self.decorator.services is self.services
            and self.decorator.tool.name == name
        )
        # Whether all but the reading of arguments can be left to it.
        self._shared = bool(
            self.decorator
            and self._twin
            and self.decorator.tool.function is getattr(function, "__wrapped__", None)
            and not wrapped
        )
        is_plain = function and not self._twin and kind_of(function) in (Kind.SYNC, Kind.STREAM)
        try:
            tool = (Threaded if is_plain else Tool)(name, "", _parameters(schema), kind=kind)
            self.own = guard.route(self._decorated(tool))  # the adapter's route, alone
        except SetupError as fault:
            # Most frameworks show their tools only when they run, too late to tell the host.
            self.fault = fault
            self.own = DeadEnd(guard.services, Tool(name, "", raw.any_arguments()), fault)
        self.tool = self.own.tool
        self.own_defaults = _own_defaults(self.tool, function) if function else {}
        self.routes = [self.own]  # one for each guard
        if self.decorator and self.decorator.services is not self.services:
            self.routes.append(self.decorator)

    @property
    def may_be_repaired(self) -> bool:
        """Whether the policy under which it was faulty has been reloaded."""
        return self._policy is not self.services.policy

    @property
    def has_flow(self) -> bool:
        """Whether the adapter's policy or the decorator's may have flow control."""
        for route in self.routes:
            if (policy := route.services.policy) and (callable(policy) or policy.flow):
                return True
        return False

    @property
    def may_ask(self) -> bool:
        """Whether any call of the tool could be a question under today's policies."""
        return any(
            callable(route.services.policy) or route.select(Call(route.tool, ANONYMOUS, {})).may_ask
            for route in filter(None, (self.own, self.decorator))
        )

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
        confined = self._twin or bool(
            own.facts.sandbox or services.sandbox_choice or services.sandbox_required
        )
        kind = Kind.ASYNC if self._shared else tool.kind  # its time-out is the decorator's to keep
        return replace(tool, facts=facts, confined=confined, kind=kind)

    def select(self, call: Call) -> Pipeline:
        pipeline = self.own.select(call)
        if self.decorator is None:
            return pipeline
        screen, first = self._variants(pipeline)
        return screen if self._shared and pipeline.offered_to(call.context) else first

    def screen(self, call: Call) -> Pipeline:
        """The stages that read the call's arguments."""
        return self._variants(self.own.select(call))[0]

    def offer(self, context: AirlockContext) -> Tool | None:
        if self.decorator and not self.decorator.offer(context):
            return None
        return self.tool if self.fault else self.own.offer(context)

    async def would_ask(self, call: Call) -> bool:
        """Whether running `call` would put a question to the framework's user."""
        calls = [] if self._shared else [(self.own, call)]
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
            checks = pipeline.reading
            screen = vary(Screen, pipeline, checks=checks, rehearsal=(), takes=(), run=_execute)
            first = vary(First, pipeline)
            self._varied = pipeline, screen, first
        return screen, first


def _own_defaults(tool: Tool, function: Callable[..., Any]) -> dict[str, Any]:
    """The schema's defaults that the framework is left to fill in, as JSON may not do them justice.

    A `SecretStr` would become asterisks, and a model's unset fields would count as set.
    """
    try:
        declared = signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    if any(each.kind is Parameter.VAR_KEYWORD for each in declared):
        return {}  # it may pass them on to a server, whose own defaults are not known
    exact = {each.name for each in declared if type(each.default) in _EXACT}
    defaults = Document(tool.input_schema).root.defaults
    return {name: value for name, value in defaults.items() if name not in exact}


def _execute(call: Call) -> Any:
    """Without the time-out and retries, which are the decorator's."""
    return call.execute(call)
