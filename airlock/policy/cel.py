"""The CEL environment: the variables and the functions that conditions can use."""

import operator
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import permutations

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

_FIELDS = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
VARIABLES = {"args": _FIELDS, "caller": _FIELDS, "tool": _FIELDS, "now": cel.Type.TIMESTAMP}

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _functions() -> Iterator[cel.FunctionDecl]:
    """Airlock's additions to CEL."""
    # JSON has one kind of number, so `args.price * args.quantity` must work for 2.5 and 4.
    for sign, work_out in _ARITHMETIC.items():
        overloads = [
            cel.Overload(f"{a.name()}{sign}{b.name()}", cel.Type.DOUBLE, [a, b], impl=work_out)
            for a, b in permutations((cel.Type.INT, cel.Type.DOUBLE))
        ]
        yield cel.FunctionDecl(f"_{sign}_", overloads)
    # JSON has no times either, so `args.due > now` must work for text.
    for sign, compare in _ORDER.items():
        overloads = [
            cel.Overload(f"{a.name()}{sign}{b.name()}", cel.Type.BOOL, [a, b], impl=_timed(compare))
            for a, b in permutations((cel.Type.STRING, cel.Type.TIMESTAMP))
        ]
        yield cel.FunctionDecl(f"_{sign}_", overloads)
    shell = cel.Overload("shell", cel.Type.List(_FIELDS), [cel.Type.STRING], impl=_shell)
    yield cel.FunctionDecl("shell", [shell])


def _shell(line: str) -> object:
    from airlock.policy.shell import commands

    return commands(line)


def _timed(compare: Callable[[datetime, datetime], bool]) -> Callable[..., bool]:
    def to_time(value: str | datetime) -> datetime:
        time = datetime.fromisoformat(value) if isinstance(value, str) else value
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    return lambda one, other: compare(to_time(one), to_time(other))


@cache
def environment() -> cel.Env:
    own = cel.CelExtension("airlock", list(_functions()))
    return cel.NewEnv(variables=VARIABLES, extensions=[ext_strings.ExtStrings(), own])
