"""Which calls are the same call, what a repeat gets, and the edges of asking and undoing."""

import asyncio
import json
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from airlock import Airlock, AirlockConfig, AirlockContext, MemoryStore
from airlock.approvals.values import exactly, revive, to_keep
from tests.approvals.shop import ADA, BOSS, POLICY, Shop
from tests.support import Clock


@dataclass
class Archive:
    id: int


@dataclass
class Delete:
    id: int


class Colour(StrEnum):
    RED = "red"


class Table:
    def __init__(self, *rows):
        self.rows = rows

    def __repr__(self):
        return "Table(...)"


@pytest.fixture
def asking(tmp_path):
    (tmp_path / "ask.yaml").write_text("version: 1\ndefault: ask\n")
    return lambda **settings: Airlock(policy=tmp_path / "ask.yaml", **settings)


@pytest.mark.parametrize(
    ("shown", "other"),
    [
        (Archive(1), Delete(1)),
        (b"\\xff", b"\xff"),
        ({1: "a"}, {"1": "a"}),
        ({1: "a", "1": "b"}, {1: "z", "1": "b"}),
        (Table(1), Table(2)),
        (Colour.RED, "red"),
        (Decimal(5), "5"),
        (SecretStr("a"), SecretStr("b")),
        (SecretStr("a"), "a"),
    ],
)
def test_an_approval_covers_no_call_that_only_reads_alike(asking, shown, other):
    guard = asking()

    @guard
    def act(what: Any):
        return "ran"

    guard.approvals.approve(act(shown).approval_id, by=AirlockContext())
    assert act(other).code == "approval_required"
    assert act(shown) == "ran"


def test_no_entry_hides_another_from_the_approver(asking):
    guard = asking()
    guard(lambda table: None)({1: "hidden", "1": "shown"})
    assert list(guard.approvals.pending()[0].args["table"].values()) == ["hidden", "shown"]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (Decimal, "500", "500.00"),
        (Decimal, "0", "-0.0"),
        (Any, 100, 100.0),
        (datetime, "2027-01-04T10:00:00Z", "2027-01-04T11:00:00+01:00"),
        (list[Decimal], ["1.5"], ["1.50"]),
    ],
)
def test_another_spelling_of_its_key_does_not_repeat_an_effect(kind, first, second):
    guard, ran = Airlock(), []

    @guard.tool(once=["key"])
    def pay(key: kind):
        ran.append(key)

    assert guard.call("pay", {"key": first}).ok
    assert guard.call("pay", {"key": second}).ok
    assert len(ran) == 1


def test_long_keys_are_not_rounded_into_one():
    pay = Airlock().tool(once=["key"])(lambda key: "paid")
    assert pay(10**40) == pay(10**40 + 1) == "paid"


def test_a_repeat_gets_the_first_result_with_its_types(store_url):
    result = {"sum": Decimal("1.10"), 7: (b"\xff", {date(2027, 1, 4)}), "id": UUID(int=1)}
    pay = Airlock(store=store_url).tool(once=["key"])(lambda key: result)
    assert pay(1) == pay(1) == result


KEYS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(), st.binary(), st.uuids()),
    *(st.floats(allow_nan=False), st.decimals(allow_nan=False), st.timedeltas(), st.dates()),
    st.datetimes(timezones=st.just(UTC)),
)
VALUES = st.recursive(
    KEYS | st.frozensets(KEYS, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_a_kept_value_comes_back_exactly(value):
    back = revive(json.loads(json.dumps(to_keep(value))))
    assert back == value and exactly(back) == exactly(value)


def test_a_repeat_does_not_show_what_the_host_injected():
    tokens = iter(["first words", "second words"])

    @Airlock().tool(once=["key"], inject={"token": lambda caller: next(tokens)})
    def pay(key: int, token: str):
        return f"paid with {token}"

    first = pay(1)
    assert "words" not in first and pay(1) == first


def test_an_approvers_bad_edit_shows_the_model_no_restored_value(asking):
    guard = asking(approver=lambda request: request.args | {"copies": "2"})
    placeholder = Airlock(lambda: "grace@hopper.org")()

    @guard
    def send(to: str, copies: int): ...

    refusal = send(placeholder, 1)
    assert refusal.code == "invalid_arguments" and "hopper" not in str(refusal)


async def blocks(request):
    time.sleep(0.1)
    return True


async def ignores_cancellation(request):
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        return True


@pytest.mark.parametrize("approver", [blocks, ignores_cancellation])
def test_a_late_yes_is_no_yes(asking, approver):
    guard = asking(config=AirlockConfig(approver_timeout=0.05), approver=approver)
    assert guard(lambda: "ran")().code == "approval_denied"


def test_an_approver_that_has_run_out_of_answers_denies_at_once(asking):
    guard = asking(config=AirlockConfig(approver_timeout=5), approver=lambda r: next(iter(())))
    assert guard(lambda: "ran")().error == "This call was not approved."


def test_a_request_to_the_wrong_people_is_withdrawn_and_frees_its_place(tmp_path):
    shop = Shop(tmp_path, config=AirlockConfig(max_pending_approvals=1))
    with ADA:
        first = shop.refund(200).approval_id
        shop.rewrite(POLICY.replace("approvers: [manager]", "approvers: [director]"))
        second = shop.refund(200).approval_id
    assert [request.id for request in shop.approvals.pending()] == [second] != [first]


def test_two_workers_that_find_a_request_expired_make_one_new_one(tmp_path):
    others = []

    class Overtaken(MemoryStore):
        armed = False

        def get(self, key, now=None):
            record = super().get(key, now)
            if self.armed:
                self.armed = False
                others.append(shop.refund(200).approval_id)
            return record

    shop = Shop(tmp_path, store=(store := Overtaken()), clock=(clock := Clock()))
    with ADA:
        shop.refund(200)
        clock.advance(25 * 3600)
        store.armed = True
        assert [shop.refund(200).approval_id] == others
    shop.approvals.approve(others[0], by=BOSS)


async def test_a_call_that_outlives_a_failed_block_is_reported():
    guard, go = Airlock(), asyncio.Event()

    @guard.tool(undo=lambda args, result: None)
    async def book():
        await go.wait()

    with pytest.raises(KeyError):
        async with guard.transaction() as transaction:
            booking = asyncio.create_task(book())
            raise KeyError
    go.set()
    await booking
    assert [entry.reason for entry in transaction.not_undone] == [
        "it ended after the rollback began"
    ]


def test_an_interrupted_rollback_says_what_is_left():
    def undo(args, result):
        if args["room"] == 2:
            raise KeyboardInterrupt

    guard = Airlock()
    book = guard.tool(name="book", undo=undo)(lambda room: None)
    with pytest.raises(KeyboardInterrupt), guard.transaction() as transaction:
        book(1), book(2), book(3)
        raise KeyError
    assert [entry.args["room"] for entry in transaction.undone] == [3]
    assert [entry.reason for entry in transaction.not_undone] == [
        "its undo raised KeyboardInterrupt",
        "the rollback was interrupted",
    ]


def test_an_outer_block_does_not_undo_what_an_inner_one_has():
    guard, undone = Airlock(), []
    book = guard.tool(name="book", undo=lambda args, result: undone.append(args))(lambda room: None)

    @guard.tool(once=["host"])
    def deploy(host: str):
        raise ConnectionResetError

    with pytest.raises(KeyError), guard.transaction():
        book(1)
        with guard.transaction():
            with pytest.raises(ConnectionResetError):
                deploy("a")
            book(2)
            raise KeyError
    assert undone == [{"room": 2}]
