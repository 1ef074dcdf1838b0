"""What all parameters share: arguments as one dict by name, and the stage that judges it."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from inspect import Parameter
from typing import Any

from airlock.arguments.annotations import Scope, is_context
from airlock.arguments.flaws import Flaw, Judge, unknown
from airlock.arguments.shape import Document, Node, Shape
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.errors import SetupError
from airlock.core.spelling import did_you_mean

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _Miscall(dict[str, Any]):
    """`call.passed` of a call that Python itself would have rejected."""

    flaw: Flaw


class Binding(ABC):
    """`call.passed` holds, by name, what the model does not see."""

    schema: Node
    _declared: list[str]  # the names that a model may send
    _is_open: bool  # whether it may send others
    _bound: Collection[str] = ()  # names that only a Python call may pass

    def __init__(
        self, function: Callable[..., Any], injected: Collection[str], scope: Scope
    ) -> None:
        try:
            declared = inspect.signature(function).parameters
        except (TypeError, ValueError) as error:
            raise SetupError(f"{function!r} has no signature to guard: {error}") from None
        every = list(declared.values())
        named = [p for p in every if p.kind not in _VARIADIC]
        if not any(p.kind is Parameter.VAR_KEYWORD for p in every):
            for name in set(injected) - {p.name for p in named}:
                advice = did_you_mean(name, declared)
                raise SetupError(f"inject names {name!r}, which is no parameter.{advice}")
        self.needs_instance = bool(named) and _is_instance(named[0], scope)
        self._hidden = [
            p.name
            for p in named
            if p.name not in injected
            and ((self.needs_instance and p is named[0]) or _is_context(p, scope))
        ]
        self._reserved = {*injected, *self._hidden}
        self._visible = [p for p in every if p.name not in self._reserved]
        positional = [p for p in every if p.kind in _POSITIONAL]
        self._order = [p.name for p in positional if p.name not in injected]
        self._rest = next((p.name for p in every if p.kind is Parameter.VAR_POSITIONAL), None)
        self._by_position = [
            p
            for p in positional
            if self._rest or p.kind is p.POSITIONAL_ONLY or (self.needs_instance and p is named[0])
        ]

    @property
    def names(self) -> Collection[str] | None:
        return None if self._is_open else self._declared

    @cached_property
    def _shape(self) -> Shape:
        return Document(self.schema).root

    @abstractmethod
    def _judge(self, config: AirlockConfig) -> Judge: ...

    def validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        judge, bound = self._judge(config), self._bound
        if self._is_open and self._declared:
            judge = _minding_spelling(judge, self._declared)

        def validate(call: Call) -> None:
            args, flaws = judge(call.args)
            if bound and call.passed is None:
                flaws = [unknown(name) for name in call.args if name in bound] + flaws
            if flaws or type(call.passed) is _Miscall:
                from airlock.arguments.review import Review

                lasting = [call.passed.flaw] if type(call.passed) is _Miscall else []
                Review(call, self._shape, mode, config).conclude(judge, flaws, lasting)
            else:
                call.args = args

        return validate

    def gather(self, call: Call, positional: tuple[Any, ...]) -> None:
        sent = call.sent
        flaw = None
        if positional:
            keywords, order = sent, self._order
            call.sent = call.args = sent = dict(zip(order, positional))  # noqa: B905 - a keyword is slow
            if len(positional) > len(order):
                if self._rest:
                    sent[self._rest] = list(positional[len(order) :])
                else:
                    flaw = Flaw((), "unexpected_positional_argument", self._too_many(positional))
            if keywords:
                for name in keywords:
                    if name in sent:
                        message = "Given twice, by position and by name"
                        flaw = Flaw((name,), "multiple_argument_values", message)
                sent.update(keywords)
        if self._hidden or self._bound:  # an empty one tells a Python call from a raw one
            call.passed = {name: sent.pop(name) for name in self._hidden if name in sent}
        if flaw:
            call.passed = _Miscall(call.passed or {})
            call.passed.flaw = flaw

    def _too_many(self, positional: tuple[Any, ...]) -> str:
        surplus = len(positional) - len(self._order)
        return f"Too many positional arguments: leave out the last {surplus}, or pass them by name"

    def invoke(self, function: Callable[..., Any], call: Call) -> Any:
        if not (self._reserved or self._by_position or self._rest):
            return function(**call.args)
        keywords = {**call.args, **(call.passed or {}), **call.injected}
        leading = []
        for parameter in self._by_position:
            leading.append(keywords.pop(parameter.name, parameter.default))
            if leading[-1] is Parameter.empty:
                raise TypeError(f"{call.tool.name}() was not passed {parameter.name!r}")
        rest = keywords.pop(self._rest, ()) if self._rest else ()
        return function(*leading, *rest, **keywords)


def _letters(name: object) -> str:
    return re.sub(r"(?<=.)[_-](?=.)", "", str(name).casefold())


def _minding_spelling(judge: Judge, declared: list[str]) -> Judge:
    """A tool that takes any name would swallow `dryRun`, and run without `dry_run`."""
    by_letters = {_letters(name): name for name in declared}

    def stricter(sent: dict[str, Any]) -> tuple[dict[str, Any], list[Flaw]]:
        args, flaws = judge(sent)
        others = (name for name in sent if name not in declared)
        misspelt = [name for name in others if by_letters.get(_letters(name), name) not in sent]
        return args, [*map(unknown, misspelt), *flaws]

    return stricter


def _is_instance(first: Parameter, scope: Scope) -> bool:
    """Whether this is `self` or `cls`, and not a parameter that happens to have the name."""
    if first.name not in ("self", "cls") or first.kind not in _POSITIONAL:
        return False
    owner = scope.qualified_name.rpartition(".")[0]
    is_in_class = bool(owner) and not owner.endswith("<locals>")
    if first.annotation is Parameter.empty:
        return is_in_class or first.name == "self"
    return is_in_class and first.annotation not in (str, "str")


def _is_context(parameter: Parameter, scope: Scope) -> bool:
    try:
        annotation = scope.resolve(parameter.annotation)
    except Exception:  # reported by whoever needs the type
        annotation = parameter.annotation
    return is_context(annotation, parameter.default)
