"""Parameters from a function's signature, judged by pydantic-core."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any

from pydantic_core import SchemaError, ValidationError

from airlock.arguments import declaration, strict
from airlock.arguments.annotations import Scope
from airlock.arguments.binding import Binding
from airlock.arguments.flaws import Flaw, Judge
from airlock.arguments.reports import flaws_in
from airlock.arguments.shape import Node
from airlock.core.config import AirlockConfig
from airlock.core.errors import SetupError


class SignatureParameters(Binding):
    def __init__(self, function: Callable[..., Any], injected: Collection[str]) -> None:
        scope = Scope(function)
        super().__init__(function, injected, scope)
        # The host chose what a partial binds: a model's raw call neither sees nor changes it.
        self._bound = set(function.keywords) if isinstance(function, partial) else set()
        self._declare = partial(declaration.declare, self._visible, scope)
        try:
            core = self._core
        except SetupError as error:
            if not scope.will_define(getattr(error.__cause__, "name", None)):
                raise
            # The rest waits for the first call, when that class exists.
            self._is_open = any(p.kind is p.VAR_KEYWORD for p in self._visible)
            self._declared = [p.name for p in self._visible if p.kind is not p.VAR_KEYWORD]
            self.blocking = True
        else:
            arguments = declaration.arguments_of(core)
            self._is_open = arguments["extra_behavior"] == "allow"
            self._declared = list(arguments["fields"])
            self.blocking = any(check.blocking for check in strict.checks_in(core))

    @cached_property
    def _core(self) -> Node:
        core = self._declare()
        self._declare = lambda: core  # type: ignore[assignment]  # lets go of the scope's frames
        return core

    @cached_property
    def schema(self) -> Node:  # type: ignore[override]
        schema = declaration.json_schema(self._core)
        for name in self._bound:
            schema["properties"].pop(name, None)
        return schema

    def _judge(self, config: AirlockConfig) -> Judge:
        if "_core" in vars(self):
            return self._build_judge(config)
        build = cache(partial(self._build_judge, config))
        return lambda args: build()(args)

    def _build_judge(self, config: AirlockConfig) -> Judge:
        try:
            check = strict.validator(self._core, self._reserved, config).validate_python
        except SchemaError as error:
            raise SetupError(f"The parameters cannot be validated: {error}") from None
        # Frameworks pass defaults back in, and "no limit" is often written as infinity.
        endless = {p.name: p.default for p in self._visible if _is_infinite(p.default)}

        def judge(args: dict[str, Any]) -> tuple[dict[str, Any], list[Flaw]]:
            if endless:
                args = {k: v for k, v in args.items() if not _is_infinite(v) or v != endless.get(k)}
            try:
                return check(args), []
            except ValidationError as error:
                return args, flaws_in(error)

        return judge


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)
