"""What every sandbox does."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Generator
from dataclasses import dataclass
from decimal import Decimal

import pytest

from airlock import Airlock, AirlockConfig, CostTracker, ToolError, get_current_context, observe
from airlock import report_cost as charge
from tests.sandbox.support import evaluator, eventually, marked, new_mark


@dataclass
class Total:
    amount: Decimal
    owner: str


def test_a_closure_runs_elsewhere_and_its_result_is_rebuilt_then_masked(sandbox):
    seen, rate = [], Decimal("1.2")

    @Airlock(sandbox=sandbox)
    def total(net: Decimal) -> Total:
        seen.append(net)
        return Total(net * rate, "ada@example.org")

    result = total("10")
    assert (type(result), result.amount, seen) == (Total, Decimal("12.0"), [])
    assert result.owner.startswith("[EMAIL_")


async def test_async_calls_run_in_parallel(sandbox):
    name, mark = new_mark()

    @Airlock(sandbox=sandbox)
    async def wait(code: str) -> None:
        exec(code)
        await asyncio.sleep(60)

    calls = [asyncio.ensure_future(wait(mark)) for _ in range(8)]
    await asyncio.to_thread(eventually, lambda: len(marked(name)) == 8)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls)
    assert not marked(name)


def test_a_stream_yields_its_items_and_ends_its_worker_when_closed(sandbox):
    name, mark = new_mark()

    @Airlock(sandbox=sandbox)
    def count(code: str) -> Generator[int, None, None]:
        exec(code)
        yield from range(10**9)

    stream = count(mark)
    assert [next(stream) for _ in range(3)] == [0, 1, 2]
    assert marked(name)
    stream.close()
    assert not marked(name)


async def test_an_async_stream_yields_its_items_then_its_exception(sandbox):
    @Airlock(sandbox=sandbox)
    async def amounts() -> AsyncIterator[Decimal]:
        for number in (1, 2):
            await asyncio.sleep(0)
            yield number
        raise KeyError("no more")

    got = []
    with pytest.raises(KeyError, match="no more"):
        async for amount in amounts():
            got.append(amount)
    assert got == [1, 2] and type(got[0]) is Decimal


async def test_a_reported_cost_comes_back_however_the_call_ends(sandbox):
    tracker = CostTracker()
    guard = Airlock(sandbox=sandbox, cost_tracker=tracker)

    @guard.tool(cost=5)
    async def crashes(amount: str):
        charge(amount)
        os._exit(1)

    @guard.tool(cost=5)
    def pages():
        for page in (1, 2):
            charge(page / 10)
            yield page

    assert "exited" in (await crashes("0.25")).error
    assert "negative" in (await crashes("-1")).error
    assert list(pages()) == [1, 2]
    assert tracker.by_tool == {"crashes": Decimal("5.25"), "pages": Decimal("0.2")}


def test_an_observed_function_runs_without_its_span(sandbox):
    double = observe("inner")(lambda n: 2 * n)
    assert Airlock(sandbox=sandbox)(observe("outer")(lambda n: double(n)))(2) == 4


def test_what_needs_the_host_raises_inside(sandbox):
    inner = Airlock(lambda: 1)
    for outer in (lambda: inner(), lambda: get_current_context().user_id):
        with pytest.raises(RuntimeError, match="cannot be called inside a sandbox"):
            Airlock(sandbox=sandbox)(outer)()


def test_exceptions_keep_a_built_in_type(sandbox):
    run = evaluator(sandbox)
    with pytest.raises(FileNotFoundError) as caught:
        run("open('nothing.txt')")
    assert (caught.value.errno, caught.value.filename) == (2, "nothing.txt")
    with pytest.raises(ToolError, match="Odd: why"):
        run("class Odd(ValueError): pass\nraise Odd('why')")
    with pytest.raises(ToolError, match="KeyboardInterrupt"):
        run("raise KeyboardInterrupt")


def test_calls_share_no_state_and_no_environment_with_the_host(sandbox, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "1")

    @Airlock(sandbox=sandbox)
    def visit() -> tuple[bool, bool]:
        note = os.path.join(tempfile.gettempdir(), "note")
        before = os.path.exists(note), "HOST_ONLY" in os.environ
        open(note, "w").close()
        os.environ["HOST_ONLY"] = "2"
        return before

    assert visit() == visit() == (False, False)


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("while True: pass", "timeout", "after 2 s"),
        ("while True: print('x' * 9999)", "too_large", "100,000 bytes"),
        ("result = 'x' * 200_000", "too_large", "100,000 bytes"),
        ("os._exit(3)", "tool_failed", "status 3"),
        ("sys.exit(4)", "tool_failed", "status 4"),
        ("os.kill(os.getpid(), 9)", "tool_failed", "killed"),
        ("result = object()", "tool_failed", "only data"),
    ],
)
def test_a_fault_is_a_clear_result_and_the_next_call_works(sandbox, fault, code, words, capfd):
    name, mark = new_mark()
    config = AirlockConfig(max_output_bytes=100_000)
    refusal = evaluator(sandbox, config, timeout=2 if code == "timeout" else 30)(mark + fault)
    assert refusal.code == code and words in refusal.error
    assert not marked(name)
    assert evaluator(sandbox, config)("print('chatter'); result = 1") == 1
    assert capfd.readouterr().out == ""
