"""Rates, budgets and concurrency."""

import asyncio
import gc
import logging
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from airlock import (
    Airlock,
    AirlockContext,
    BudgetConfig,
    CostTracker,
    SecurityPolicy,
    SetupError,
    report_cost,
)
from tests.support import Clock


def ping(x: int = 0) -> str:
    return "pong"


def three_a_minute(context=None):
    return SecurityPolicy(rate_limits={"*": "3/minute"})


def runs(tool, times):
    return [tool() for _ in range(times)].count("pong")


def test_the_window_moves_and_says_when_to_retry():
    clock = Clock()
    tool = Airlock(policy=three_a_minute(), clock=clock)(ping)
    tool()
    clock.advance(40)
    assert runs(tool, 5) == 2
    assert (tool().code, tool().retry_after) == ("rate_limited", 20)
    clock.advance(20)
    assert runs(tool, 5) == 1


def test_counters_survive_a_resolver_that_builds_a_new_policy():
    assert runs(Airlock(policy=lambda context: three_a_minute())(ping), 300) == 3


def test_guards_share_counters_only_where_they_share_the_policy():
    policy = three_a_minute()
    assert sum(runs(Airlock(policy=policy)(ping), 2) for _ in range(3)) == 3
    assert sum(runs(Airlock(policy=three_a_minute())(ping), 2) for _ in range(3)) == 6

    class Service:
        resolve = staticmethod(three_a_minute)

        def bound(self, context):
            return three_a_minute()

    service = Service()
    assert sum(runs(Airlock(policy=service.bound)(ping), 2) for _ in range(3)) == 3


def test_workspaces_are_separate_whatever_their_names():
    tool = Airlock(policy=three_a_minute())(ping)
    for workspace in ("a/b", "a", "None", None):
        with AirlockContext(workspace_id=workspace):
            assert runs(tool, 5) == 3


def test_refused_and_dry_calls_use_nothing():
    tracker = CostTracker(BudgetConfig(hard_limit=10))
    policy = SecurityPolicy(rate_limits={"*": "3/minute", "ping": "1/minute"})
    guard = Airlock(policy=policy, cost_tracker=tracker)
    limited, other = guard(ping), guard.tool("other")(ping)
    assert {limited("a").code for _ in range(10)} == {"invalid_arguments"}
    assert {guard.check("ping").effect for _ in range(10)} == {"allow"}
    assert (runs(limited, 10), runs(other, 10)) == (1, 2)
    assert guard.check("other").code == "rate_limited"
    assert tracker.by_tool == {"ping": 1, "other": 2}


async def test_no_number_of_threads_or_tasks_passes_a_budget():
    guard = Airlock(cost_tracker=CostTracker(budget=BudgetConfig(hard_limit=5)))
    tool = guard(ping)
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(tool, range(40))).count("pong") == 5

    @Airlock(cost_tracker=CostTracker(budget=BudgetConfig(hard_limit=5)))
    async def slow():
        await asyncio.sleep(0.01)
        return "pong"

    assert (await asyncio.gather(*(slow() for _ in range(40)))).count("pong") == 5


def test_memory_returns_after_the_window_and_no_thread_starts():
    clock, threads = Clock(), threading.active_count()
    tool = Airlock(policy=three_a_minute(), clock=clock)(ping)
    tool()
    tracemalloc.start()
    for number in range(20_000):
        with AirlockContext(workspace_id=number):
            tool()
    during = tracemalloc.get_traced_memory()[0]
    clock.advance(61)
    tool()
    gc.collect()
    after = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert after < during / 20
    assert threading.active_count() <= threads


def test_costs_are_exact_and_a_reported_cost_replaces_the_declared():
    tracker = CostTracker(BudgetConfig(hard_limit=1))
    guard = Airlock(cost_tracker=tracker)

    @guard.tool(cost=0.5)
    def cheaper():
        report_cost(0.1)

    @guard.tool(cost=lambda args: args["pages"] / 10)
    def pages(pages: int):
        return "pong"

    cheaper()
    assert [pages(3) for _ in range(3)] == ["pong"] * 3
    assert (tracker.spent, tracker.remaining) == (1, 0)
    assert tracker.by_tool == {"cheaper": Decimal("0.1"), "pages": Decimal("0.9")}
    assert pages(1).code == pages(-5).code == "budget_exceeded"


def test_a_limit_of_zero_allows_no_spending():
    guard = Airlock(cost_tracker=CostTracker(BudgetConfig(hard_limit=0)))
    assert guard(ping)().code == "budget_exceeded"
    assert guard.tool("free", cost=0)(ping)() == "pong"


def test_the_soft_limit_warns_once(caplog):
    tool = Airlock(cost_tracker=CostTracker(BudgetConfig(hard_limit=9, soft_limit=2)))(ping)
    with caplog.at_level(logging.WARNING, "airlock"):
        assert runs(tool, 2) == 2 and not caplog.records
        assert runs(tool, 5) == 5
    assert [record.airlock["event"] for record in caplog.records] == ["soft_limit_passed"]


def test_a_tracker_has_one_total():
    tracker = CostTracker(BudgetConfig(hard_limit=3))
    assert sum(runs(Airlock(cost_tracker=tracker)(ping), 2) for _ in range(3)) == 3
    with pytest.raises(SetupError, match="same store"):
        Airlock(cost_tracker=tracker, store="memory://")


async def test_a_cancelled_call_frees_its_place_only_when_it_has_ended():
    guard, started, go_on = Airlock(), threading.Event(), threading.Event()

    @guard.tool(concurrent=1)
    def slow():
        started.set()
        go_on.wait(10)

    task = asyncio.create_task(guard.acall("slow"))
    await asyncio.to_thread(started.wait)
    task.cancel()
    await asyncio.wait([task])
    assert guard.check("slow").code == "rate_limited"
    go_on.set()
    async with asyncio.timeout(10):
        while guard.check("slow").effect != "allow":
            await asyncio.sleep(0.01)


def test_an_astronomical_amount_exceeds_a_budget(tmp_path):
    (path := tmp_path / "p.yaml").write_text(
        "default: allow\nlimits: [{id: sum, tools: a, budget: 5, of: args.x}]"
    )
    guard = Airlock(policy=path, cost_tracker=CostTracker())

    def pay(x: Decimal): ...

    for tool in (guard.tool("a")(pay), guard.tool("b", cost=lambda args: args["x"])(pay)):
        assert tool("1e999999999").code == "budget_exceeded"
