"""At most once, and rollback."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

from airlock import (
    Airlock,
    AirlockContext,
    ApprovalError,
    Blocked,
    CostTracker,
    SecurityPolicy,
    get_current_context,
)
from tests.support import Clock

OPERATOR = AirlockContext(user_id="operator")


@dataclass
class Receipt:
    amount: Decimal
    to: str


def paying(store=None, **settings):
    guard, paid = Airlock(store=store, **settings), []

    @guard.tool(effect="irreversible", once=["order"], timeout=0.2, undo=lambda *_: paid.pop())
    async def pay(order: str, amount: Decimal = Decimal(5), wait: float = 0) -> Receipt:
        paid.append(order)
        await asyncio.sleep(wait)
        return Receipt(amount, "ada@lovelace.org")

    return guard, pay, paid


async def test_a_repeat_gets_the_first_result_for_ever_and_for_free(store_url):
    clock, tracker = Clock(), CostTracker()
    _, pay, paid = paying(store_url, clock=clock, cost_tracker=tracker)
    first = await pay("A1")
    clock.advance(10 * 365 * 86400)
    assert await pay("A1") == first
    assert first.amount == 5 and first.to.startswith("[EMAIL_")
    assert (await pay("A1", Decimal(6))).rule == "once"
    assert (paid, tracker.spent) == (["A1"], 1)
    with AirlockContext(workspace_id="other"):
        await pay("A1")
    assert paid == ["A1", "A1"]


async def test_a_repeat_of_an_unfinished_attempt_is_in_doubt(store_url):
    guard, paid, go_on = Airlock(store=store_url), [], asyncio.Event()

    @guard.tool(once="order")
    async def pay(order: str):
        paid.append(order)
        await go_on.wait()

    calls = [asyncio.create_task(pay("A1")) for _ in range(10)]
    finishing = asyncio.as_completed(calls)
    assert {(await next(finishing)).code for _ in range(9)} == {"in_doubt"}
    go_on.set()
    assert await next(finishing) is None
    assert (paid, guard.approvals.in_doubt()) == (["A1"], [])


@pytest.mark.parametrize(("happened", "code"), [(True, None), (False, "timeout")])
async def test_after_a_timeout_a_person_resolves_it(store_url, happened, code):
    guard, pay, paid = paying(store_url)
    assert (await pay("A1", wait=60)).code == "timeout"
    assert (await pay("A1", wait=60)).code == "in_doubt"
    (attempt,) = guard.approvals.in_doubt()
    assert (attempt.tool_name, attempt.args["order"]) == ("pay", "A1")
    for by, reason in [(OPERATOR, " "), (AirlockContext(workspace_id="other"), "checked")]:
        with pytest.raises(ApprovalError):
            guard.approvals.resolve(attempt.id, by, happened=happened, reason=reason)
    guard.approvals.resolve(attempt.id, OPERATOR, happened=happened, reason="asked the bank")
    assert (await guard.acall("pay", {"order": "A1", "wait": 60})).code == code
    assert len(paid) == (1 if happened else 2)


async def test_a_refused_call_is_no_attempt():
    clock = Clock()
    _, pay, paid = paying(policy=SecurityPolicy(rate_limits={"*": "1/hour"}), clock=clock)
    await pay("A1")
    assert (await pay("A2")).code == "rate_limited"
    clock.advance(3600)
    await pay("A2")
    assert paid == ["A1", "A2"]


class TestRollback:
    @pytest.fixture
    def guard(self, tmp_path):
        self.undone = []
        guard = Airlock(audit=tmp_path / "audit.jsonl")

        def undo(args, result):
            if args["name"] == "stuck":
                raise OSError
            self.undone.append((args["name"], result, get_current_context().user_id))

        @guard.tool(undo=undo)
        def book(name: str):
            if name == "full":
                raise LookupError(name)
            return f"{name}@lovelace.org"

        guard.tool("notify")(lambda: None)
        guard.tool("pay", once="order")(lambda order: 1 / 0)
        return guard

    def book(self, guard, *names):
        for name in names:
            with AirlockContext(user_id=f"{name}-user"):
                guard.call("book", {"name": name})

    @pytest.mark.parametrize(("last", "error"), [("full", LookupError), (5, Blocked)])
    def test_newest_first_as_the_caller_with_the_real_result(self, guard, tmp_path, last, error):
        with pytest.raises(error) as caught, guard.transaction():
            self.book(guard, "a", "b", last)
        assert self.undone == [(n, f"{n}@lovelace.org", f"{n}-user") for n in "ba"]
        assert caught.value.__notes__ == ["Undone: book, book"]
        assert (tmp_path / "audit.jsonl").read_text().count('"undone"') == 2
        assert guard.call("book", {"name": 5}).code == "invalid_arguments"

    def test_success_undoes_nothing_until_an_outer_block_fails(self, guard):
        with pytest.raises(KeyError), guard.transaction():
            with guard.transaction():
                self.book(guard, "a")
            assert not self.undone
            raise KeyError
        assert len(self.undone) == 1

    def test_it_reports_what_it_could_not_undo(self, guard):
        with pytest.raises(LookupError), guard.transaction() as transaction:
            self.book(guard, "a", "stuck")
            guard.call("notify")
            self.book(guard, "full")
        assert [entry.args for entry in transaction.undone] == [{"name": "a"}]
        reasons = [entry.reason for entry in transaction.not_undone]
        assert reasons == ["it has no undo", "its undo raised OSError"]

    def test_it_stops_at_an_effect_in_doubt(self, guard):
        with pytest.raises(LookupError), guard.transaction() as transaction:
            self.book(guard, "a")
            with pytest.raises(ZeroDivisionError):
                guard.call("pay", {"order": 1})
            self.book(guard, "b", "full")
        assert [name for name, *_ in self.undone] == ["b"]
        assert [entry.tool_name for entry in transaction.not_undone] == ["pay", "book"]

    async def test_an_effect_that_was_undone_may_happen_again(self):
        guard, pay, paid = paying()
        with pytest.raises(Blocked):
            async with guard.transaction():
                await pay("A1")
                await pay(5)
        assert paid == []
        await pay("A1")
        assert paid == ["A1"]

    async def test_an_async_undo_is_awaited_from_either_kind_of_block(self):
        guard, undone = Airlock(), []

        async def undo(args, result):
            undone.append(result)

        step = guard.tool("step", undo=undo)(lambda number: number)
        with pytest.raises(ZeroDivisionError), guard.transaction():
            step(1) / 0
        with pytest.raises(ZeroDivisionError):
            async with guard.transaction():
                step(2) / 0
        assert undone == [1, 2]
