"""Set-up mistakes, abandoned calls, contexts and what is logged."""

import asyncio
import gc
import inspect
import itertools
import os
import subprocess
import sys
import threading
import time
from typing import get_overloads

import pytest

from airlock import (
    Airlock,
    AirlockConfig,
    AirlockContext,
    CostTracker,
    MemoryStore,
    RetryPolicy,
    SecurityPolicy,
    SetupError,
    TerminalApprover,
    get_current_context,
    mask,
)
from tests.support import ROOT

USER, ADMIN = AirlockContext(user_id="user"), AirlockContext(user_id="admin")


def echo(x: int):
    return x


async def later(anything=None):
    return 1


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Airlock(config={}),
        lambda: Airlock(policy=SecurityPolicy),
        lambda: Airlock(policy=lambda: None),
        lambda: Airlock(approver=lambda: True),
        lambda: Airlock(clock=lambda zone: 0),
        lambda: Airlock(clock=later),
        lambda: Airlock(clock=time.localtime),
        lambda: Airlock(approver=TerminalApprover),
        lambda: Airlock().approvals.on_request(lambda: None),
        lambda: Airlock().tool(undo=lambda result: None),
        lambda: Airlock().tool(cost=lambda: 1),
        lambda: Airlock().tool(cost=later),
        lambda: Airlock().tool(inject={"x": lambda: 1}),
        lambda: Airlock().tool(inject={"x": later}),
        lambda: Airlock().tool(once=[]),
        lambda: Airlock().tool(name=""),
        lambda: RetryPolicy(retry_on=lambda: True),
    ],
)
def test_a_mistake_raises_before_the_first_call(mistake):
    with pytest.raises(SetupError):
        mistake()


def test_a_built_in_function_will_do():
    assert Airlock(clock=time.time).tool(cost=len)(echo)(1) == 1


TYPED = """
from collections.abc import Callable
from typing import assert_type
from airlock import Airlock, StreamingAirlock

@Airlock
def bare(x: int) -> int: return x
@StreamingAirlock
def streaming(x: int) -> int: return x
@Airlock(policy="p.yaml").tool(effect="read")
def configured(x: int) -> int: return x

assert_type(bare(1), int)
assert_type(streaming(1), int)
assert_type(configured(1), int)
assert_type(Airlock(), Airlock)
bare("1")  # type: ignore[arg-type]
Airlock(polcy=None)  # type: ignore[call-overload]
"""


def test_a_type_checker_sees_through_every_form(tmp_path):
    (tmp_path / "program.py").write_text(TYPED)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    done = subprocess.run([*mypy, tmp_path / "program.py"], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_type_checkers_are_told_the_real_parameters():
    told, real = get_overloads(Airlock.__new__)[1], Airlock.__init__
    parameters = [list(inspect.signature(f).parameters.values())[1:] for f in (told, real)]
    assert parameters[0] == parameters[1]


def acting_as_admin():
    with ADMIN:
        yield [get_current_context().user_id]
        yield [get_current_context().user_id]
    yield [get_current_context().user_id]


def test_a_context_that_a_stream_enters_stays_inside_it():
    with USER:
        seen = [(*item, get_current_context().user_id) for item in Airlock(acting_as_admin)()]
    assert seen == [("admin", "user"), ("admin", "user"), ("user", "user")]


def test_no_context_outlasts_the_block_around_it():
    with USER:
        next(suspended := acting_as_admin())
    assert get_current_context().user_id is None
    suspended.close()
    assert get_current_context().user_id is None


def test_a_stream_collected_while_the_store_is_locked_gives_its_place_back():
    store = MemoryStore()

    @Airlock(store=store).tool(concurrent=1)
    def numbers():
        yield from (1, 2)

    def collect_inside_the_store():
        cycle = [numbers()]
        cycle.append(cycle)
        next(cycle[0])
        with store._lock:
            del cycle
            gc.collect()

    before = set(threading.enumerate())
    threading.Thread(target=collect_inside_the_store, daemon=True).start()
    for _ in range(2):  # that thread, then the one that it leaves the settling to
        for thread in set(threading.enumerate()) - before:
            thread.join(10)
    assert not store._lock.locked()
    assert list(numbers()) == [1, 2]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_an_awaitable_that_is_never_awaited_gives_its_place_back():
    start = Airlock().tool(concurrent=1)(lambda: later())
    waiting = start()
    assert start().code == "rate_limited"
    waiting.close()
    del waiting
    gc.collect()
    assert await start() == 1
    gc.collect()
    assert await start() == 1


async def test_an_endless_stream_is_not_collected_for_ever():
    guard = Airlock(AirlockConfig(max_output_bytes=10_000))

    @guard
    def empty():
        yield from itertools.repeat("")

    @guard
    async def rows():
        while True:
            yield {"n": 1}

    for name in ("empty", "rows"):
        assert guard.call(name).code == (await guard.acall(name)).code == "too_large"
    assert len(list(itertools.islice(empty(), 5000))) == 5000


def test_calling_an_async_tool_leaves_the_threads_event_loop_alone():
    guard, kept = Airlock(), []
    guard(later)

    def host():
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        kept.append(guard.call("later").ok and asyncio.get_event_loop() is loop)
        loop.close()

    (thread := threading.Thread(target=host)).start()
    thread.join()
    assert kept == [True]


def test_a_placeholder_from_mask_is_restored():
    got = []
    Airlock(lambda to: got.append(to))(mask("grace@hopper.org"))
    assert got == ["grace@hopper.org"]


def test_a_fault_is_logged_without_the_arguments(caplog):
    guard = Airlock(cost_tracker=CostTracker())
    priced = guard.tool(cost=lambda args: os.path.getsize(args["path"]))(lambda path: None)
    assert priced("/no/payroll.txt").code == "internal_error"
    assert "No such file" in caplog.text and "payroll" not in caplog.text


def test_each_tool_reports_a_stripped_name_even_if_it_shares_its_own(caplog):
    for tool in (Airlock(echo), Airlock(echo)):
        tool(1, ghost=1), tool(1, ghost=1)
    assert caplog.text.count("argument_stripped") == 2


def test_a_stream_whose_masker_cannot_start_is_withheld_and_settled(monkeypatch):
    guard = Airlock()

    @guard.tool(concurrent=1)
    def words():
        yield "hello"

    with monkeypatch.context() as patch:
        patch.setattr("airlock.masking.Masker.stream", lambda self, call: 1 / 0)
        assert guard.call("words").code == "internal_error"
    assert guard.call("words").result == ["hello"]
