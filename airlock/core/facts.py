"""What the host states about a tool. Facts allow nothing; stages act on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from operator import and_, or_
from typing import Any, NamedTuple, cast

from airlock.core.capability import Capability, to_capabilities
from airlock.core.errors import SetupError
from airlock.core.quantities import check_function, to_amount, to_count, to_names, to_seconds
from airlock.core.spelling import choose, did_you_mean

Cost = Decimal | Callable[[Mapping[str, Any]], Any]

# Each runs from the most lenient to the strictest.
EFFECTS = ("read", "write", "irreversible")
RISKS = ("low", "medium", "high")
OUTPUTS = ("trusted", "untrusted")
PLACEHOLDER_MODES = ("restore", "keep", "refuse")
PATH_ACCESS = ("list", "read", "write")


@dataclass(frozen=True)
class Facts:
    """None means undeclared."""

    effect: str | None = None
    idempotent: bool | None = None
    once: tuple[str, ...] | None = None
    risk: str | None = None
    capabilities: Capability = Capability.NONE
    cost: Cost | None = None
    timeout: float | None = None
    sandbox: bool | None = None
    concurrent: int | None = None
    output: str | None = None
    untrusted_fields: tuple[str, ...] | None = None
    private: bool | None = None
    name_fields: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None
    user_targets: tuple[str, ...] | None = None
    placeholders: Mapping[str, str] = field(default_factory=dict, hash=False)
    paths: Mapping[str, str] = field(default_factory=dict, hash=False)
    urls: tuple[str, ...] | None = None

    @classmethod
    def of(cls, /, **declared: object) -> Facts:
        """Facts from their written form, checked."""
        for name in declared.keys() - _KINDS.keys():
            raise SetupError(f"{name!r} is not a tool fact.{did_you_mean(name, _KINDS)}")
        return cls(**{n: _KINDS[n].read(n, v) for n, v in declared.items() if v is not None})

    @property
    def declared(self) -> dict[str, Any]:
        return {n: v for n, v in vars(self).items() if v not in (None, {}, Capability.NONE)}

    @property
    def parameters(self) -> set[str]:
        """The parameters that these facts name."""
        named = (self.once, self.targets, self.user_targets, self.placeholders, self.paths)
        return {name for names in (*named, self.urls) for name in names or ()}

    def stricter(self, other: Facts) -> Facts:
        """Both sets of facts; where they disagree, the stricter."""
        mine = self.declared
        merged = {
            name: _KINDS[name].stricter(mine[name], value) if name in mine else value
            for name, value in other.declared.items()
        }
        return replace(self, **merged)


class _Kind(NamedTuple):
    read: Callable[[str, Any], Any]
    stricter: Callable[[Any, Any], Any]


def _ranked(choices: Sequence[str]) -> _Kind:
    return _Kind(partial(choose, choices=choices), partial(max, key=choices.index))


def _by_parameter(choices: Sequence[str]) -> _Kind:
    def read(what: str, value: object) -> dict[str, str]:
        if not isinstance(value, Mapping):
            raise SetupError(f"{what} must map each parameter to one of {', '.join(choices)}.")
        return {name: choose(f"{what}.{name}", word, choices) for name, word in value.items()}

    def stricter(one: dict[str, str], other: dict[str, str]) -> dict[str, str]:
        return one | {n: max(w, one.get(n, w), key=choices.index) for n, w in other.items()}

    return _Kind(read, stricter)


def _to_flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SetupError(f"{what} must be true or false, not {value!r}.")
    return value


def _to_cost(what: str, value: Any) -> Cost:
    if not callable(value):
        return to_amount(what, value)
    check_function(what, value, "args")
    return cast("Cost", value)


def cost_of(cost: Cost, args: Mapping[str, Any]) -> Decimal:
    return cost if isinstance(cost, Decimal) else to_amount("The cost", cost(args))


def _dearer(one: Cost, other: Cost) -> Cost:
    if isinstance(one, Decimal) and isinstance(other, Decimal):
        return max(one, other)
    return lambda args: max(cost_of(one, args), cost_of(other, args))


_ALL_NAMES = _Kind(to_names, lambda one, other: tuple(dict.fromkeys(one + other)))
_SHARED_NAMES = _Kind(to_names, lambda one, other: tuple(n for n in one if n in other))

_KINDS = {
    "effect": _ranked(EFFECTS),
    "idempotent": _Kind(_to_flag, and_),
    # Fewer parameters make more calls count as the same effect.
    "once": _Kind(to_names, lambda a, b: _SHARED_NAMES.stricter(a, b) or a),
    "risk": _ranked(RISKS),
    "capabilities": _Kind(to_capabilities, or_),
    "cost": _Kind(_to_cost, _dearer),
    "timeout": _Kind(to_seconds, min),
    "sandbox": _Kind(_to_flag, or_),
    "concurrent": _Kind(to_count, min),
    "output": _ranked(OUTPUTS),
    "untrusted_fields": _ALL_NAMES,
    "private": _Kind(_to_flag, or_),
    "name_fields": _SHARED_NAMES,
    "targets": _ALL_NAMES,
    "user_targets": _ALL_NAMES,
    "placeholders": _by_parameter(PLACEHOLDER_MODES),
    "paths": _by_parameter(PATH_ACCESS),
    "urls": _ALL_NAMES,
}
