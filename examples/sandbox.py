"""A calculator that calls `eval` on a model's text, where that can do no harm."""

import math  # noqa: F401 (for the expressions)

from airlock import Airlock

guard = Airlock(sandbox="local")


@guard.tool(timeout="1s")
def calculate(expression: str) -> str:
    """Evaluate a Python expression."""
    return repr(eval(expression))


for expression in (
    "math.factorial(20)",
    f"open({__file__!r}).read()",  # the host's files are not there
    "sum(range(10**15))",
    "'x' * 10**10",
    "6 * 7",  # and the next call works
):
    response = guard.call("calculate", {"expression": expression})
    print(f"{expression}\n    {response.result if response.ok else response.error}")
