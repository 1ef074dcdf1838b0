"""CEL expressions over a call: a rule's `when` and a budget's `of`."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from airlock.core.call import Call
from airlock.core.capability import capability_names
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.plain import plain
from airlock.core.spelling import did_you_mean
from airlock.core.tool import Tool
from airlock.policy.cel import VARIABLES, environment
from airlock.policy.rules import Clock

_FIELDS = {
    "caller": ("agent_id", "user_id", "workspace_id", "session_id", "roles", "metadata"),
    "tool": ("name", *Facts.__dataclass_fields__),
}
_RAW = r"""[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
_TEXT = _RAW + "".join(rf"|{q}(?:\\.|[^\\])*?{q}" for q in ('"""', "'''", '"', "'"))
_SKIP = rf"(?s){_TEXT}|//[^\n]*"  # matched first, so that nothing is found in text or a comment
_USE = re.compile(rf"{_SKIP}|(?<![\w\])]\.)\b(args|caller|tool|now)\b(?:\.(\w+)\b(?!\s*\())?")
_HAS = re.compile(rf"{_SKIP}|\bhas\(\s*((?:args|caller|tool)(?:\.\w+)+)\s*\)")
_CONSTANT = re.compile(rf"{_SKIP}|\b(matches|timestamp|duration|get[A-Z]\w+)\(\s*({_TEXT})\s*\)")
_NOT_CEL = re.compile(rf"{_SKIP}|\b(and|or|not|True|False|None)\b|(?<![=!<>])(=)(?!=)")
_MIXED_NUMBERS = (
    r"'(_[<>=!]=?_|@in|_\?_:_)' applied to '\((\w+, )?(u?int|double), (list\()?(u?int|double)\)"
)
_IN_CEL = {"and": "&&", "or": "||", "not": "!", "=": "==", "None": "null"}
_COMMON = "contains startsWith endsWith matches size exists all lowerAscii timestamp duration"

_UNREADABLE = object()  # CEL yields an error wherever an expression depends on it
_INT64 = 1 << 63


class Expression:
    """Equal to another with the same text."""

    wanted: str
    types: tuple[str, ...]

    def __init__(self, text: str) -> None:
        self.text = text
        _compile(text)  # first as written, so that a message quotes what the file says
        # A parameter that is left out reads as null, which plain `has` would count as present.
        program = _compile(
            _HAS.sub(lambda m: f"({m[0]} && {m[1]} != null)" if m[1] else m[0], text)
        )
        if (kind := program.return_type().name()) not in (*self.types, "DYN"):
            raise SetupError(f"{text!r} must yield {self.wanted}, not {kind.lower()}.")
        _try_constants(text)
        self._evaluate = program.eval
        # The fields that are read from each variable. "" stands for all of them.
        self.uses: dict[str, set[str]] = {}
        for variable, name in _USE.findall(text):
            if name and name not in (known := _FIELDS.get(variable, [name])):
                advice = did_you_mean(name, known) or f" It has {', '.join(known)}."
                raise SetupError(f"{variable} has no field {name!r}.{advice}")
            if variable:
                self.uses.setdefault(variable, set()).add(name)
        self.caller_only = self.uses.keys() <= {"caller", "tool"}
        self._readers = [
            (variable, _READERS[variable], None if "" in names else tuple(names))
            for variable, names in self.uses.items()
        ]

    def value(self, call: Call, clock: Clock) -> Any:
        """The result. An error comes back as its text."""
        try:
            data = {}
            for variable, read, names in self._readers:
                data[variable] = read(call, clock, names)
            return self._evaluate(None, data).value()
        except Exception as error:
            return str(error)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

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
            unreadable = "Non-CEL value" in found[1]
            return "a value holds a NUL or is no finite number" if unreadable else found[1][:200]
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


def _compile(text: str) -> Any:
    try:
        return environment().compile(text)
    except (RuntimeError, TypeError) as error:
        causes = re.findall(r"<input>:-?\d+:-?\d+: (.*)", str(error)) or [str(error)]
    # The type checker will not compare an int with a double, though evaluation does.
    causes = [cause for cause in causes if not re.search(_MIXED_NUMBERS, cause)]
    if not causes:
        return environment().compile(text, disable_check=True)
    cause = causes[0].partition(" (in container")[0]
    advice = ""
    if found := re.match(r"undeclared reference to '(\w+)", cause):
        advice = did_you_mean(found[1], [*VARIABLES, *_COMMON.split(), f"args.{found[1]}"])
    if word := next(filter(None, map("".join, _NOT_CEL.findall(text[:2000]))), None):
        advice = f" In CEL, {word} is written {_IN_CEL.get(word, word.lower())}."
    raise SetupError(f"The expression {text[:200]!r} does not compile: {cause}.{advice}")


def _try_constants(text: str) -> None:
    """CEL finds a bad regular expression, time or zone only when a call reaches it."""
    for function, constant in _CONSTANT.findall(text):
        if function:
            owner = "''." if function == "matches" else "timestamp(0)." * function.startswith("get")
            result = _compile(f"{owner}{function}({constant})").eval()
            if result.type().name() == "ERROR":
                cause = result.value().partition(": ")[2]
                raise SetupError(f"{function}({constant}) can never work: {cause}.")


def to_cel(value: Any) -> Any:
    """`value` in the types that CEL has."""
    kind = type(value)
    if kind is str:
        # The library cuts text at a NUL, and would judge only the part before it.
        return _UNREADABLE if "\0" in value else value
    if kind is int:
        return value if -_INT64 <= value < _INT64 else _to_double(Decimal(value))
    if kind is bool or value is None:
        return value
    if kind is float:
        return value if value == value else _UNREADABLE  # NaN is neither above nor below a limit
    if isinstance(value, list | tuple | set | frozenset):
        return [to_cel(item) for item in value]
    if isinstance(value, Mapping):
        fields = {to_cel(plain(key)): to_cel(item) for key, item in value.items()}
        return _UNREADABLE if _UNREADABLE in fields else fields
    return _from_object(value)


def _from_object(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, Enum):
        return to_cel(value.value)
    if isinstance(value, Decimal):
        return _to_double(value)
    # Times are text, as they are to a tool with a JSON Schema.
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if hasattr(kind, "__pydantic_root_model__"):
        return to_cel(value.root if kind.__pydantic_root_model__ else dict(iter(value)))
    if dataclasses.is_dataclass(kind):
        return {f.name: to_cel(getattr(value, f.name)) for f in dataclasses.fields(kind)}
    if isinstance(value, int | float):
        return to_cel(int(value) if isinstance(value, int) else float(value))
    return to_cel(plain(value, reveal=True))


def _to_double(exact: Decimal) -> Any:
    """A number that stands on the same side as `exact` of any number with 15 digits."""
    if not exact.is_finite():
        return _UNREADABLE
    if 1 << 53 <= exact.copy_abs() < _INT64 and exact == exact.to_integral_value():
        return int(exact)
    near = float(exact)
    shown = Decimal(repr(near))
    return (
        near if shown == exact else math.nextafter(near, math.inf if exact > shown else -math.inf)
    )


def _args(call: Call, clock: Clock, names: tuple[str, ...] | None) -> Any:
    args = call.args
    fields: dict[str, Any] = {}
    if names is None:
        return to_cel(dict.fromkeys(call.tool.parameters.names or ()) | args)
    for name in names:
        if name in args:
            fields[name] = to_cel(args[name])
        elif name in (call.tool.parameters.names or ()):
            fields[name] = None
    return fields


def _caller(call: Call, clock: Clock, names: tuple[str, ...] | None) -> dict[str, Any]:
    return {name: to_cel(getattr(call.context, name)) for name in names or _FIELDS["caller"]}


def _tool(call: Call, clock: Clock, names: tuple[str, ...] | None) -> dict[str, Any]:
    fields = _tool_fields(call.tool)
    return {name: fields[name] for name in names} if names else fields


@lru_cache(maxsize=1024)
def _tool_fields(tool: Tool) -> dict[str, Any]:
    """An undeclared fact reads as what the firewall takes it to be."""
    facts = tool.facts
    lists = dict.fromkeys(("once", "untrusted_fields", "name_fields", "user_targets", "urls"), ())
    undeclared = {"effect": "write", "output": "untrusted", "cost": 1, "sandbox": False}
    undeclared |= {"private": False, "idempotent": facts.effect == "read", **lists}
    fields = vars(facts) | undeclared | facts.declared
    fields |= {"name": tool.name, "capabilities": capability_names(facts.capabilities)}
    return {key: _UNREADABLE if callable(v) else to_cel(v) for key, v in fields.items()}


def _now(call: Call, clock: Clock, names: tuple[str, ...] | None) -> datetime:
    return datetime.fromtimestamp(clock(), UTC)


_READERS: dict[str, Callable[[Call, Clock, tuple[str, ...] | None], Any]] = {
    "args": _args,
    "caller": _caller,
    "tool": _tool,
    "now": _now,
}
