"""The decorator and a model's raw calls."""

import asyncio
import functools
import inspect
import json
import logging
import subprocess
import sys
from dataclasses import dataclass

import pytest

import airlock
from airlock import (
    Airlock,
    AirlockConfig,
    AirlockContext,
    AirlockResponse,
    Blocked,
    SecurityPolicy,
    SetupError,
    StreamingAirlock,
    UnknownArgsMode,
    get_current_context,
)

ADDRESS = "ada@lovelace.org"


def double(x: int) -> int:
    """Twice x."""
    return x * 2


async def double_async(x: int) -> int:
    """Twice x."""
    return x * 2


def count(x: int):
    """Up to x."""
    yield from range(x)


async def count_async(x: int):
    """Up to x."""
    for number in range(x):
        yield number


def test_every_public_name_loads():
    assert all(getattr(airlock, name) is not None for name in airlock.__all__)


def test_a_first_call_imports_no_library_that_it_does_not_need():
    program = (
        "import sys, airlock\n"
        "assert airlock.Airlock()(lambda x: x)(1) == 1\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "limits structlog opentelemetry phonenumbers mcp langchain redis ruamel cryptography"
    assert not set(heavy.split()) & set(loaded)


@pytest.mark.parametrize("decorate", [Airlock, Airlock(), StreamingAirlock(), Airlock().tool])
@pytest.mark.parametrize("function", [double, double_async, count, count_async])
def test_the_wrapper_looks_like_the_function(decorate, function):
    guarded = decorate(function)
    assert inspect.signature(guarded) == inspect.signature(function)
    for attribute in ("__name__", "__doc__", "__annotations__", "__module__"):
        assert getattr(guarded, attribute) == getattr(function, attribute)
    for kind in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert kind(guarded) == kind(function)


def test_the_contracts_refusal():
    guarded = Airlock(unknown_args_mode=UnknownArgsMode.BLOCK)(double)
    refusal = guarded(x="invalid", ghost=True)
    assert isinstance(refusal, AirlockResponse)
    assert refusal and not refusal.ok
    assert (refusal.status, refusal.code) == ("blocked", "invalid_arguments")
    assert refusal.error == "Validation failed"
    assert refusal.fix_hints == [
        "x: Expected int, got str. Try: x=0",
        "Remove unknown parameters: ghost",
    ]
    assert (refusal.blocked_args, refusal.stripped_args, refusal.rule) == (["ghost"], [], None)
    assert json.loads(str(refusal)) == json.loads(json.dumps(refusal)) == refusal


def test_return_dict_makes_every_outcome_a_plain_dict():
    @Airlock(return_dict=True)
    def invert(x: int) -> float:
        return 1 / x

    assert invert(2) == {"status": "success", "result": 0.5}
    assert [(type(r), r["status"]) for r in (invert("a"), invert(0))] == [
        (dict, "blocked"),
        (dict, "error"),
    ]


def test_on_refusal_raise():
    with pytest.raises(Blocked) as caught:
        Airlock(on_refusal="raise")(double)("a")
    assert caught.value.response.code == "invalid_arguments"


def test_a_tools_exception_passes_through_and_is_masked_if_need_be():
    clean = KeyError("missing")

    @Airlock
    def fail(leak: bool):
        raise ValueError(f"no user {ADDRESS}") if leak else clean

    with pytest.raises(KeyError) as caught:
        fail(False)
    assert caught.value is clean
    with pytest.raises(ValueError, match=r"no user \[EMAIL_") as caught:
        fail(True)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("function", "result"),
    [(double, 4), (double_async, 4), (count, [0, 1]), (count_async, [0, 1])],
)
async def test_raw_calls_run_every_kind_of_tool(function, result):
    guard = Airlock()
    guard.tool("tool")(function)
    expected = {"status": "success", "tool_name": "tool", "result": result}
    assert guard.call("tool", '{"x": 2}') == await guard.acall("tool", {"x": 2}) == expected
    assert await asyncio.to_thread(guard.call, "tool", {"x": 2}) == expected
    for refusal in (guard.call("tool", "{"), await guard.acall("tool", {"x": "a"})):
        assert refusal.code == "invalid_arguments" and refusal.fix_hints


def test_a_raw_call_reports_a_failure_and_what_it_ignored():
    guard = Airlock(on_refusal="raise", return_dict=True)

    @guard
    def find(who: str):
        raise LookupError(f"no {who}")

    response = guard.call("find", {"who": ADDRESS, "toolCallId": "1"})
    assert (response.status, response.code) == ("error", "tool_failed")
    assert response.error.startswith("LookupError: no [EMAIL_")
    assert response.stripped_args == ["toolCallId"]


@pytest.mark.parametrize("name", ["doubel", "", None, 7, ["x"], "x" * 10**6, "\x1b[2J", ADDRESS])
def test_an_unknown_tool_names_only_those_that_the_caller_may_use(name):
    guard = Airlock(policy=SecurityPolicy(denied_tools=["count"]))
    guard(double), guard(count)
    refusal = guard.call(name, {})
    assert refusal.code == guard.check(name, {}).code == "unknown_tool"
    assert refusal.fix_hints[-1] == "Use one of these tools: double"
    assert len(str(refusal)) < 1000 and ADDRESS not in str(refusal) and "\x1b" not in refusal.error


def test_methods_partials_and_callable_objects():
    guard = Airlock()

    @dataclass
    class Counter:
        step: int

        @guard
        def add(self, x: int) -> int:
            return x + self.step

        @guard
        def upto(self, x: int):
            yield from range(0, x, self.step)

        @guard
        @classmethod
        def make(cls, step: int) -> int:
            return cls(step).step

        def __call__(self, x: int) -> int:
            return x * self.step

    counter = Counter(2)
    assert (counter.add(1), list(counter.upto(5)), Counter.make(3)) == (3, [0, 2, 4], 3)
    assert counter.add("a").code == "invalid_arguments"
    assert guard(counter)(4) == 8
    assert guard(functools.partial(double, x=4))() == 8
    assert guard.call("add", {"x": 1}).code == "internal_error"
    guard(counter.__call__)
    assert guard.call("__call__", {"x": 1}).result == 2


async def test_a_plain_function_that_returns_a_coroutine_is_still_masked():
    async def fetch():
        return ADDRESS

    guard = Airlock()
    hidden = guard.tool("hidden")(lambda: fetch())
    for result in (
        await hidden(),
        guard.call("hidden").result,
        (await guard.acall("hidden")).result,
    ):
        assert result.startswith("[EMAIL_")


def test_an_injected_value_is_hidden_unsettable_and_masked():
    guard = Airlock()

    @guard.tool(inject={"token": lambda context: f"token-of-{context.user_id}"})
    def echo(text: str, token: str) -> list:
        return [text, len(token), f"sent {token}"]

    assert list(inspect.signature(echo).parameters) == ["text"]
    assert list(guard.tools()[0].input_schema["properties"]) == ["text"]
    with AirlockContext(user_id="ada"):
        _, length, echoed = guard.call("echo", {"text": "a", "token": "x"}).result
    assert length == len("token-of-ada") and "token-of" not in echoed


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Airlock(policy=7),
        lambda: Airlock(SecurityPolicy()),
        lambda: Airlock(on_refusal="rise"),
        lambda: Airlock(unknown_args_mode="blok"),
        lambda: Airlock(store="postgres://x"),
        lambda: Airlock(retry_policy=3),
        lambda: Airlock(AirlockConfig(max_output_chars=-1)),
        lambda: Airlock().tool(efect="read"),
        lambda: Airlock().tool(effect="reads"),
        lambda: Airlock().tool(cost=-1),
        lambda: Airlock().tool(once=["y"])(double),
        lambda: Airlock().tool(timeout=1)(double),
        lambda: Airlock().tool(inject={"x": "text"}),
        lambda: Airlock().reload(),
        lambda: [guard := Airlock(), guard(double), guard.tool("double")(count)],
    ],
)
def test_mistakes_in_set_up_raise_at_once(mistake):
    with pytest.raises(SetupError):
        mistake()


def test_when_the_masker_fails_the_result_is_withheld(monkeypatch, caplog):
    guarded = Airlock()(double)

    def broken(self, call, value):
        raise RuntimeError(value)

    monkeypatch.setattr("airlock.masking.Masker.result", broken)
    with caplog.at_level(logging.WARNING):
        refusal = guarded(21021)
    assert refusal.code == "internal_error" and "withheld" in refusal.error
    assert "RuntimeError" in caplog.text and "42042" not in caplog.text + str(refusal)


class TestStreams:
    def test_a_stream_keeps_the_caller_that_made_it(self):
        @Airlock(policy=SecurityPolicy(allowed_roles=["reader"]))
        def whoami():
            yield [get_current_context().user_id]

        with AirlockContext(user_id="ada", roles=["reader"]):
            stream = whoami()
        assert next(stream) == ["ada"]
        assert get_current_context().user_id is None
        (refusal,) = whoami()
        assert refusal.code == "denied"

    async def test_so_does_an_async_stream(self):
        @Airlock(policy=SecurityPolicy(allowed_roles=["reader"]))
        async def whoami():
            yield [get_current_context().user_id]

        async with AirlockContext(user_id="ada", roles=["reader"]):
            stream = whoami()
        assert [item async for item in stream] == [["ada"]]
        assert [item.code async for item in whoami()] == ["denied"]

    def test_send_and_the_return_value_work_and_are_masked(self):
        @Airlock
        def ask():
            answer = yield 1
            return f"{answer} {ADDRESS}"

        stream = ask()
        next(stream)
        with pytest.raises(StopIteration) as end:
            stream.send("to")
        assert end.value.value.startswith("to [EMAIL_")

    def test_what_was_held_back_comes_before_the_error(self):
        @Airlock
        def broken():
            yield ADDRESS
            raise OSError(ADDRESS)

        seen = []
        with pytest.raises(OSError, match="EMAIL_"):
            seen.extend(broken())
        assert "".join(seen).startswith("[EMAIL_")

    async def test_closing_early_ends_the_tool_and_frees_its_place(self):
        guard, closed = Airlock(), []

        @guard.tool(concurrent=1)
        def numbers():
            try:
                yield from range(9)
            finally:
                closed.append("sync")

        @guard.tool(concurrent=1)
        async def numbers_async():
            try:
                yield 0
                yield 1
            finally:
                closed.append("async")

        first, first_async = numbers(), numbers_async()
        assert next(first) == await anext(first_async) == 0
        assert next(numbers()).code == (await anext(numbers_async())).code == "rate_limited"
        first.close()
        await first_async.aclose()
        assert closed == ["sync", "async"]
        assert guard.check("numbers").effect == guard.check("numbers_async").effect == "allow"


class TestContext:
    def test_it_is_immutable_and_nests(self):
        outer, inner = AirlockContext(user_id="a", roles="admin"), AirlockContext(user_id=7)
        with pytest.raises(AttributeError):
            outer.user_id = "b"
        with outer:
            with inner:
                assert (get_current_context().user_id, get_current_context().roles) == ("7", ())
            assert get_current_context().roles == ("admin",)
        assert get_current_context() == AirlockContext()

    async def test_one_object_serves_many_tasks_and_threads(self):
        shared = AirlockContext(user_id="shared")

        def in_thread():
            with shared:
                return get_current_context()

        async def in_task(number):
            with AirlockContext(user_id=number):
                async with shared:
                    await asyncio.sleep(0.001 * (number % 3))
                    assert await asyncio.to_thread(in_thread) is get_current_context() is shared
                return get_current_context().user_id

        assert await asyncio.gather(*map(in_task, range(30))) == [str(n) for n in range(30)]

    def test_the_guards_agent_id_fills_a_gap(self):
        seen = []
        guarded = Airlock(
            policy=lambda context: seen.append(context.agent_id) or SecurityPolicy(),
            agent_id="default",
        )(double)
        guarded(1)
        with AirlockContext(agent_id="own"):
            guarded(1)
        assert seen == ["default", "own"]


def test_recorded_arguments_are_masked_even_where_results_are_not(tmp_path):
    config = AirlockConfig(sanitize_output=False, audit_arguments=True)
    assert Airlock(config, audit=tmp_path / "audit.jsonl")(lambda to: to)(ADDRESS) == ADDRESS
    trail = (tmp_path / "audit.jsonl").read_text()
    assert "[EMAIL_" in trail and ADDRESS not in trail


def test_an_exception_that_is_falsy_is_still_raised():
    class Errors(Exception):
        def __len__(self):
            return 0

    @Airlock
    def fail():
        raise Errors

    with pytest.raises(Errors):
        fail()


def test_an_unknown_tools_name_is_masked_as_the_guard_masks():
    refusal = Airlock(AirlockConfig(mask_patterns={"badge": r"EMP-\d+"})).call("EMP-1234")
    assert refusal.tool_name.startswith("[BADGE_") and "EMP-1234" not in str(refusal)
