"""Parameters from a function's signature, judged by pydantic-core."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any

from pydantic_core import SchemaError, ValidationError

from airlock.arguments import declaration, strict
from airlock.arguments.annotations import Scope
from airlock.arguments.binding import Binding, Miscall
from airlock.arguments.flaws import Flaw, unknown
from airlock.arguments.reports import flaws_in
from airlock.arguments.review import Review
from airlock.arguments.shape import Document, Node, Shape
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.errors import SetupError


class SignatureParameters(Binding):
    def __init__(self, function: Callable[..., Any], injected: Collection[str]) -> None:
        scope = Scope(function)
        super().__init__(function, injected, scope)
        # The host chose what a partial binds: a model's raw call neither sees nor changes it.
        self._bound = set(function.keywords) if isinstance(function, partial) else set()
        self._declare = partial(declaration.declare, self._visible, scope)
        self.names: Collection[str] | None
        try:
            core = self._core
        except SetupError as error:
            if not scope.will_define(getattr(error.__cause__, "name", None)):
                raise
            # The rest waits for the first call, when that class exists.
            is_open = any(p.kind is p.VAR_KEYWORD for p in self._visible)
            self.names = None if is_open else [p.name for p in self._visible]
            self.blocking = True
        else:
            arguments = declaration.arguments_of(core)
            is_open = arguments["extra_behavior"] == "allow"
            self.names = None if is_open else list(arguments["fields"])
            self.blocking = any(check.blocking for check in strict.checks_in(core))

    @cached_property
    def _core(self) -> Node:
        core = self._declare()
        self._declare = lambda: core  # type: ignore[assignment]  # lets go of the scope's frames
        return core

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = declaration.json_schema(self._core)
        for name in self._bound:
            schema["properties"].pop(name, None)
        return schema

    @cached_property
    def _shape(self) -> Shape:
        return Document(self.schema).root

    def gather(self, call: Call, positional: tuple[Any, ...]) -> None:
        if self._bound:
            call.passed = {}  # tells a Python call from a raw one
        if positional or self._hidden:
            Binding.gather(self, call, positional)

    def validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        if "_core" in vars(self):
            return self._validator(mode, config)
        build = cache(partial(self._validator, mode, config))
        return lambda call: build()(call)

    def _validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        try:
            check = strict.validator(self._core, self._reserved, config).validate_python
        except SchemaError as error:
            raise SetupError(f"The parameters cannot be validated: {error}") from None
        bound = self._bound

        def judge(args: dict[str, Any]) -> tuple[dict[str, Any], list[Flaw]]:
            try:
                return check(args), []
            except ValidationError as error:
                return args, flaws_in(error)

        def validate(call: Call) -> None:
            if type(call.passed) is Miscall:
                Review(call, self._shape, mode, config).reject(call.passed.flaw, judge)
            if bound and call.passed is None and not bound.isdisjoint(call.args):
                flaws = [unknown(name) for name in call.args if name in bound]
            else:
                try:
                    call.args = check(call.args)
                    return
                except ValidationError as error:
                    flaws = flaws_in(error)
            Review(call, self._shape, mode, config).conclude(judge, flaws)

        return validate
