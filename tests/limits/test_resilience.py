"""The circuit breaker, retries and time-outs."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from langgraph.errors import GraphInterrupt

import airlock
from airlock import Airlock, CircuitBreaker, CircuitState, RetryPolicy, SecurityPolicy, SetupError

QUICK = RetryPolicy(2, 0.001, 0.002)


def work(fail: bool = False) -> str:
    if fail:
        raise ConnectionError("down")
    return "done"


def trip(tool, times):
    for _ in range(times):
        with pytest.raises(ConnectionError):
            tool(True)


def test_the_breaker_opens_probes_and_closes():
    breaker = CircuitBreaker(failure_threshold=2, success_threshold=2, timeout=0.2)
    tool = Airlock(circuit_breaker=breaker)(work)
    trip(tool, 2)
    refusal = tool()
    assert refusal.code == "circuit_open" and 0 < refusal.retry_after <= 0.2
    time.sleep(0.21)
    assert (tool(), breaker.state) == ("done", CircuitState.HALF_OPEN)
    assert (tool(), breaker.state) == ("done", CircuitState.CLOSED)
    stats = breaker.stats
    assert (stats.failure_count, stats.success_count, stats.rejected_count) == (2, 2, 1)


@given(st.lists(st.booleans(), max_size=30))
def test_the_breaker_follows_its_model(failures):
    breaker = CircuitBreaker(3, 2, timeout=0)
    tool = Airlock(circuit_breaker=breaker)(work)
    closed, streak = True, 0
    for fail in failures:
        with suppress(ConnectionError):
            tool(fail)
        streak = streak + 1 if fail == closed else 0
        if streak == (3 if closed else 2):
            closed, streak = not closed, 0
        assert breaker.state == (CircuitState.CLOSED if closed else CircuitState.HALF_OPEN)


async def test_half_open_admits_one_probe_and_a_cancelled_probe_is_no_failure():
    breaker, probes = CircuitBreaker(1, 1, timeout=0), []
    guard = Airlock(circuit_breaker=breaker)
    trip(guard(work), 1)

    @guard
    async def slow():
        probes.append(1)
        await asyncio.sleep(60)

    tasks = [asyncio.create_task(slow()) for _ in range(20)]
    assert {refusal.code for refusal in await asyncio.gather(*tasks[1:])} == {"circuit_open"}
    tasks[0].cancel()
    await asyncio.wait(tasks)
    assert (probes, breaker.stats.failure_count) == ([1], 1)
    assert guard.call("work").ok and breaker.state == CircuitState.CLOSED


def test_a_closed_breaker_lets_calls_run_together():
    together = threading.Barrier(4, timeout=10)
    tool = Airlock(circuit_breaker=CircuitBreaker())(lambda _: together.wait())
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(tool, range(4))) == [0, 1, 2, 3]


def test_refusals_and_control_flow_are_not_failures():
    breaker = CircuitBreaker(1)
    guard = Airlock(circuit_breaker=breaker)

    @guard
    def pause():
        raise GraphInterrupt

    assert guard(work)("maybe").code == "invalid_arguments"
    with pytest.raises(GraphInterrupt):
        guard.call("pause")
    assert breaker.state == CircuitState.CLOSED


def test_a_probe_that_a_limit_refuses_is_given_back():
    policy = SecurityPolicy(rate_limits={"work": "1/hour"})
    guard = Airlock(policy=policy, circuit_breaker=CircuitBreaker(1, 1, timeout=0))
    trip(guard(work), 1)
    assert guard.call("work").code == "rate_limited"
    assert guard.tool("other")(work)() == "done"


def test_a_preset_gives_each_tool_its_own_breaker():
    guard = Airlock(circuit_breaker=airlock.AGGRESSIVE_BREAKER)
    one, other = guard(work), guard.tool("other")(work)
    trip(one, 3)
    assert (one().code, other()) == ("circuit_open", "done")


def test_the_trail_shows_the_breakers_changes(tmp_path):
    trail = tmp_path / "audit.jsonl"
    tool = Airlock(circuit_breaker=CircuitBreaker(2, 2, timeout=0.2), audit=trail)(work)
    trip(tool, 2)
    time.sleep(0.21)
    assert [tool() for _ in range(3)] == ["done"] * 3
    records = map(json.loads, trail.read_text().splitlines())
    assert [r["state"] for r in records if "state" in r] == ["open", "half_open", "closed"]


def status_errors(status):
    response = requests.Response()
    response.status_code = status
    request = httpx.Request("GET", "http://localhost")
    yield requests.HTTPError(response=response)
    yield httpx.HTTPStatusError("", request=request, response=httpx.Response(status))


TRANSIENT = [
    ConnectionResetError(),
    TimeoutError(),
    requests.ConnectionError(),
    requests.ReadTimeout(),
    httpx.ConnectError(""),
    httpx.ReadTimeout(""),
    *status_errors(429),
    *status_errors(503),
]
LASTING = [ValueError(), FileNotFoundError(), requests.exceptions.SSLError(), *status_errors(404)]


@pytest.mark.parametrize("error", TRANSIENT + LASTING, ids=lambda error: type(error).__name__)
def test_only_transient_failures_are_retried(error):
    attempts = []

    @Airlock(retry_policy=QUICK)
    def flaky():
        attempts.append(1)
        raise error

    with pytest.raises(type(error)):
        flaky()
    assert len(attempts) == (3 if error in TRANSIENT else 1)


async def test_every_kind_of_tool_is_retried_as_one_call():
    guard = Airlock(policy=SecurityPolicy(rate_limits={"*": "3/hour"}), retry_policy=QUICK)
    outcomes = iter([True, False] * 3)

    @guard
    async def coroutine():
        return work(next(outcomes))

    @guard
    def stream():
        yield [work(next(outcomes))]
        yield [2]

    @guard
    async def async_stream():
        yield [work(next(outcomes))]
        yield [2]

    assert await coroutine() == "done"
    assert list(stream()) == [item async for item in async_stream()] == [["done"], [2]]


def test_a_tool_that_writes_is_retried_only_if_idempotent():
    guard = Airlock(retry_policy=airlock.FAST_RETRY)
    for facts in ({"effect": "write"}, {"effect": "irreversible"}, {"once": "fail"}):
        with pytest.raises(SetupError, match="idempotent"):
            guard.tool(**facts)(work)
    assert guard.tool(effect="write", idempotent=True)(work)() == "done"
    assert Airlock(retry_policy=airlock.NO_RETRY).tool(effect="write")(work)() == "done"


async def test_a_timeout_stops_the_tool_but_is_not_confused_with_its_own():
    guard = Airlock()

    @guard.tool(timeout="20ms")
    async def slow(own: bool):
        await asyncio.wait_for(asyncio.sleep(60), 0 if own else None)

    @guard.tool(timeout=0.2)
    async def slow_stream():
        yield 1
        await asyncio.sleep(60)

    assert (await slow(False)).code == "timeout"
    with pytest.raises(TimeoutError):
        await slow(True)
    first, last = [item async for item in slow_stream()]
    assert (first, last.code) == (1, "timeout")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "reports, spent", [([2, 3, 4], 9), ([0, None, None], 5), ([2, None, 1], 3), ([None] * 3, 5)]
)
def test_what_failed_attempts_report_stays_spent(is_async, reports, spent):
    tracker, left = airlock.CostTracker(), list(reports)

    def ask():
        if (cost := left.pop(0)) is not None:
            airlock.report_cost(cost)
        return work(fail=bool(left))

    async def ask_async():
        return ask()

    guard = Airlock(cost_tracker=tracker, retry_policy=QUICK)
    guard.tool(name="ask", cost=5)(ask_async if is_async else ask)
    assert guard.call("ask", {}).result == "done" and tracker.spent == spent
