"""The CEL environment: the variables and the functions that conditions can use."""

import operator
from collections.abc import Iterator
from functools import cache
from itertools import permutations

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

_FIELDS = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
VARIABLES = {"args": _FIELDS, "caller": _FIELDS, "tool": _FIELDS, "now": cel.Type.TIMESTAMP}

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _functions() -> Iterator[cel.FunctionDecl]:
    """Airlock's additions to CEL."""
    # JSON has one kind of number, so `args.price * args.quantity` must work for 2.5 and 4.
    for sign, work_out in _ARITHMETIC.items():
        overloads = [
            cel.Overload(f"{a.name()}{sign}{b.name()}", cel.Type.DOUBLE, [a, b], impl=work_out)
            for a, b in permutations((cel.Type.INT, cel.Type.DOUBLE))
        ]
        yield cel.FunctionDecl(f"_{sign}_", overloads)


@cache
def environment() -> cel.Env:
    own = cel.CelExtension("airlock", list(_functions()))
    return cel.NewEnv(variables=VARIABLES, extensions=[ext_strings.ExtStrings(), own])
