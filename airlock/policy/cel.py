"""The CEL environment: the variables and the functions that conditions can use."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import permutations

from cel_expr_python import cel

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
def _made(with_strings: bool) -> cel.Env:
    extensions = [cel.CelExtension("airlock", list(_functions()))]
    if with_strings:
        from cel_expr_python.ext import ext_strings

        extensions.insert(0, ext_strings.ExtStrings())
    return cel.NewEnv(variables=VARIABLES, extensions=extensions)


class _Environment:
    """The string extension takes megabytes, so it is loaded for the first text that needs it."""

    def compile(self, text: str, disable_check: bool = False) -> cel.Expression:
        if not disable_check:  # only the checker notices that a function is missing
            with suppress(RuntimeError, TypeError):
                return _made(with_strings=False).compile(text)
        return _made(with_strings=True).compile(text, disable_check=disable_check)


def environment() -> _Environment:
    return _Environment()
