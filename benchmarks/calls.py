"""A guarded call through the decorator and `call`, beside agent-airlock.

Both packages name their classes alike, so the same cases run on each, in its own environment.
Overhead is the guarded call's time less the bare function's.
"""

import asyncio
import importlib
import json
import logging
import sys
from decimal import Decimal

from benchmarks import harness
from benchmarks.harness import Row, microseconds

PEER = "agent-airlock"
TARGETS = {
    "Small call": 1 / 5,
    "Small call, short text result": 1 / 5,
    "Small call, rate-limit policy": 1 / 5,
    "Small async call": 1 / 5,
    "Refusal": 1,
}
FIRST_CALL = """
from {package} import Airlock, AirlockConfig
@Airlock(config=AirlockConfig({config}))
def add(a: int, b: int) -> int:
    return a + b
assert add(a=1, b=2) == 3
"""
NO_AUDIT = {"airlock": "", "agent_airlock": "enable_audit_log=False"}


def add(a: int, b: int) -> int:
    return a + b


async def add_async(a: int, b: int) -> int:
    return a + b


def search(query: str, limit: int = 10) -> str:
    return "3 results, newest first"


def store(rows: list[dict[str, int | str]]) -> int:
    return len(rows)


def words(count: int):
    yield from ["lorem ipsum dolor "] * count


def overhead(guard, function, **arguments):
    guarded = guard(function)
    assert guarded(**arguments) == function(**arguments)
    return microseconds(lambda: guarded(**arguments)) - microseconds(lambda: function(**arguments))


def awaited(function, *arguments, **keywords):
    """The time of one await, inside a running event loop."""

    async def hundred():
        for _ in range(100):
            await function(*arguments, **keywords)

    with asyncio.Runner() as runner:
        return microseconds(lambda: runner.run(hundred())) / 100


def side(package):
    logging.disable(logging.CRITICAL)
    api = importlib.import_module(package)
    settings = {"enable_audit_log": False} if NO_AUDIT[package] else {}

    def guard(**options):
        return api.Airlock(config=api.AirlockConfig(**settings), **options)

    policy = api.SecurityPolicy(rate_limits={"*": "100000000/hour"})
    refusing = guard()(add)
    assert refusing(a="one", b=2)["status"] == "blocked"
    times = {
        "Small call": overhead(guard(), add, a=1, b=2),
        "Small call, short text result": overhead(guard(), search, query="red shoes", limit=3),
        "Small call, rate-limit policy": overhead(guard(policy=policy), add, a=1, b=2),
        "Small async call": awaited(guard()(add_async), a=1, b=2) - awaited(add_async, a=1, b=2),
        "Refusal": microseconds(lambda: refusing(a="one", b=2)),
    }
    for count in (100, 1000):
        rows = [{"id": number, "name": f"item {number}"} for number in range(count)]
        times[f"Arguments of {count:,} rows"] = overhead(guard(), store, rows=rows)
    return times | (our_own(api) if package == "airlock" else {})


def our_own(api):
    guard = api.Airlock()
    guard(add), guard(add_async)
    stream = guard(words)
    resolved = api.Airlock(policy=lambda _: api.SecurityPolicy(rate_limits={"*": "100000000/hour"}))
    everything = api.Airlock(
        circuit_breaker=api.DEFAULT_BREAKER,
        cost_tracker=api.CostTracker(api.BudgetConfig(hard_limit=Decimal("1e12"))),
        retry_policy=api.FAST_RETRY,
    )
    return {
        "`call` with JSON text": microseconds(lambda: guard.call("add", '{"a": 1, "b": 2}')),
        "`acall` with JSON text": awaited(guard.acall, "add_async", '{"a": 1, "b": 2}'),
        "A resolver that builds its policy": overhead(resolved, add, a=1, b=2),
        "Breaker, budget and retry": overhead(everything, add, a=1, b=2),
        "Stream of 100 texts, each": microseconds(lambda: list(stream(100))) / 100,
        "Stream of 1,000 texts, each": microseconds(lambda: list(stream(1000))) / 1000,
    }


def first_call(python, package):
    """CPU milliseconds of a process that imports, decorates and calls."""
    program = FIRST_CALL.format(package=package, config=NO_AUDIT[package])
    return harness.process_milliseconds(python, "-c", program)


def rows():
    peer = harness.agent_airlock()
    ours, theirs = harness.in_turns(
        harness.side(sys.executable, "calls", "airlock"),
        harness.side(peer, "calls", "agent_airlock"),
    )
    for case, time in ours.items():
        yield Row(case, time, "µs", PEER * (case in theirs), theirs.get(case), TARGETS.get(case))
    starts = first_call(sys.executable, "airlock"), first_call(peer, "agent_airlock")
    yield Row("Import and first call", starts[0], "ms", PEER, starts[1], 2 / 3)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(side(sys.argv[1])))
    else:
        harness.show(rows())
