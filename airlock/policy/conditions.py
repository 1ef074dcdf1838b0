"""CEL expressions over a call: a rule's `when` and a budget's `of`."""

from __future__ import annotations

import dataclasses
import math
import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, ClassVar

from cel_expr_python import cel

from airlock.core.call import Call
from airlock.core.capability import capability_names
from airlock.core.errors import SetupError
from airlock.core.plain import plain, unwrapped
from airlock.core.tool import Tool
from airlock.policy import compiler
from airlock.policy.rules import Clock

_INT64 = 1 << 63
_SCALARS = frozenset({int, float, bool, type(None)})
_SHORT_TEXT = 256
_TURNS = 64


class _Thread(threading.local):
    """To make CEL's working memory is a quarter of an evaluation, so small ones share an arena.

    It belongs to the thread that made it and only grows, so it serves a limited number of turns.
    """

    def __init__(self) -> None:
        self.turns: list[Any] = []


_thread = _Thread()


@dataclasses.dataclass(unsafe_hash=True)
class Expression:
    text: str
    wanted: ClassVar[str]
    types: ClassVar[tuple[str, ...]]

    def __init__(self, text: str) -> None:
        self.text = text
        program = compiler.compiled(text)
        if (kind := program.return_type().name()) not in (*self.types, "DYN"):
            raise SetupError(f"{text!r} must yield {self.wanted}, not {kind.lower()}.")
        self._evaluate = program.eval
        self.uses = compiler.uses(text)
        self.caller_only = self.uses.keys() <= {"caller", "tool"}
        parameters = self.uses.get("args", set())
        self._parameters = None if "" in parameters else tuple(parameters)  # None: all
        self._caller, self._tool = self._fields("caller"), self._fields("tool")
        self._reads_more = bool(self.uses.keys() - {"args"})
        self._reads_much = "" in parameters or "metadata" in self._caller

    def _fields(self, variable: str) -> tuple[str, ...]:
        names = self.uses.get(variable, set())
        return compiler.FIELDS[variable] if "" in names else tuple(names)

    def value(self, call: Call, clock: Clock) -> Any:
        """The result. An error comes back as its text. Only what is read is converted."""
        try:
            names, args, large = self._parameters, {}, self._reads_much
            if names is None:
                names = to_cel([*(call.tool.parameters.names or ()), *call.args])
            for name in names:
                if name in call.args:
                    value = args[name] = to_cel(call.args[name])
                    kind = type(value)
                    if kind not in _SCALARS and (kind is not str or len(value) > _SHORT_TEXT):
                        large = True
                elif name in (call.tool.parameters.names or ()):
                    args[name] = None
            data = (
                self._with_surroundings(args, call, clock) if self._reads_more else {"args": args}
            )
            if large:
                return self._evaluate(None, data).value()
            if not (turns := _thread.turns):
                turns += [cel.Arena()] * _TURNS
            return self._evaluate(None, data, None, turns.pop()).value()
        except Exception as error:
            return str(error)

    def _with_surroundings(self, args: dict[str, Any], call: Call, clock: Clock) -> dict[str, Any]:
        data: dict[str, Any] = {"args": args} if "args" in self.uses else {}
        if self._caller:
            data["caller"] = {name: to_cel(getattr(call.context, name)) for name in self._caller}
        if self._tool:
            data["tool"] = _tool_fields(call.tool, self._tool)
        if "now" in self.uses:
            data["now"] = datetime.fromtimestamp(clock(), UTC)
        return data

    def __repr__(self) -> str:
        return repr(self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


class When(Expression):
    wanted, types = "true or false", ("BOOL",)

    def __call__(self, call: Call, clock: Clock) -> bool | None:
        value = self.value(call, clock)
        return value if value is True or value is False else None

    def why_not(self, call: Call, clock: Clock) -> str:
        """For people: why it could not be worked out. It may quote an argument."""
        value = self.value(call, clock)
        if found := re.match(r"[A-Z_]+: (.*)", str(value)):
            return found[1][:200]
        return f"it yields {value!r:.200}"


class Formula(Expression):
    wanted, types = "a number", ("INT", "UINT", "DOUBLE")

    def __init__(self, text: str) -> None:
        super().__init__(text)
        found = re.fullmatch(r"args\.(\w+)", text)
        self._parameter = found[1] if found else None

    def __call__(self, call: Call, clock: Clock) -> Decimal | None:
        # A Decimal is charged exactly. Arithmetic is in doubles, whose last digits are noise.
        value = call.args.get(self._parameter) if self._parameter else None
        if not isinstance(value, Decimal):
            value = self.value(call, clock)
            if type(value) not in (int, float):
                return None
            value = Decimal(value if type(value) is int else f"{value:.15g}")
        return value if value.is_finite() else None


@lru_cache(maxsize=4096)
def to_condition(text: str) -> When:
    return When(text)


def to_cel(value: Any) -> Any:
    """`value` in the types that CEL has."""
    kind = type(value)
    if kind is str:
        if "\0" in value:  # the library would judge only the part before it
            raise _unreadable("holds a NUL")
        return value
    if kind is float:
        if value != value:  # NaN is neither above nor below a limit
            raise _unreadable("is no number")
        return value
    if kind is int:
        return value if -_INT64 <= value < _INT64 else _to_double(Decimal(value))
    if kind is bool or value is None:
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return [to_cel(item) for item in value]
    if isinstance(value, Mapping):
        return {to_cel(plain(key)): to_cel(item) for key, item in value.items()}
    return _from_object(value)


def _unreadable(why: str) -> ValueError:
    """In the form of CEL's own errors."""
    return ValueError(f"INVALID_ARGUMENT: a value {why}")


def _from_object(value: Any) -> Any:
    if isinstance(value, Enum):
        return to_cel(value.value)
    if isinstance(value, Decimal):
        return _to_double(value)
    # Times are text, as they are to a tool with a JSON Schema.
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if (inside := unwrapped(value)) is not value:
        return to_cel(inside)
    if isinstance(value, int | float):
        return to_cel(int(value) if isinstance(value, int) else float(value))
    if callable(value):
        raise _unreadable("is a function")
    return to_cel(plain(value, reveal=True))


def _to_double(exact: Decimal) -> Any:
    """A number that stands on the same side as `exact` of any number with 15 digits."""
    if not exact.is_finite():
        raise _unreadable("is no finite number")
    if 1 << 53 <= exact.copy_abs() < _INT64 and exact == exact.to_integral_value():
        return int(exact)
    near = float(exact)
    shown = Decimal(repr(near))
    if shown == exact:
        return near
    return math.nextafter(near, math.inf if exact > shown else -math.inf)


@lru_cache(maxsize=1024)
def _tool_fields(tool: Tool, names: tuple[str, ...]) -> dict[str, Any]:
    """An undeclared fact reads as what the firewall takes it to be."""
    facts = tool.facts
    lists = dict.fromkeys(("once", "untrusted_fields", "name_fields", "user_targets", "urls"), ())
    undeclared = {"effect": "write", "output": "untrusted", "cost": 1, "sandbox": False}
    undeclared |= {"private": False, "idempotent": facts.effect == "read", **lists}
    named = {"name": tool.name, "capabilities": capability_names(facts.capabilities)}
    fields = vars(facts) | undeclared | facts.declared | named
    return {name: to_cel(fields[name]) for name in names}
