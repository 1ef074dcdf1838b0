"""What every store promises."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal as D
from types import SimpleNamespace

import limits
import pytest

from airlock.core.claims import Budget, Lease, Rate, Shortfall, Spending, Swap
from airlock.core.ports import Store
from airlock.stores import open_store
from airlock.stores.memory import MemoryStore

T = 1_799_056_800.0
K = ("space", "ada")


@pytest.fixture
def store(store_url):
    return open_store(store_url)


def spent(store, now=T):
    return {each.key: each.spent for each in store.spending(now=now)}


def test_is_a_store_with_a_stable_secret(store, store_url):
    assert isinstance(store, Store)
    assert open_store(store) is store
    assert len(store.secret) == 32
    assert open_store(store_url).secret == store.secret


def test_a_window_moves(store):
    rate = [Rate(K, 2, 60)]
    assert store.reserve(rate, T) is None
    assert store.reserve(rate, T + 20) is None
    assert store.reserve(rate, T + 45) == Shortfall(0, 15)
    assert store.reserve(rate, T + 60) is None
    assert store.reserve(rate, T + 61) == Shortfall(0, 19)


def test_a_window_follows_the_stores_own_clock(store):
    rate = [Rate(K, 1, 0.5)]
    assert store.reserve(rate) is None
    wait = store.reserve(rate).retry_after
    assert 0 < wait <= 0.5
    time.sleep(wait + 0.01)
    assert store.reserve(rate) is None


def test_a_clock_that_stands_still_keeps_a_window_shut(store):
    assert store.reserve([Rate(K, 1, 0.01)], T) is None
    time.sleep(0.05)
    assert store.reserve([Rate(K, 1, 0.01)], T)


@pytest.mark.parametrize("text", ["1/second", "7/minute", "40 per 2 minutes"])
def test_windows_agree_with_the_limits_library(store, monkeypatch, text):
    item, chance, now = limits.parse(text), random.Random(text), T
    monkeypatch.setattr("limits.storage.memory.time", SimpleNamespace(time=lambda: now))
    oracle = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
    answers = set()
    for _ in range(400):
        now += chance.expovariate(3 * item.amount / item.get_expiry())
        user = chance.choice("ab")
        shortfall = store.reserve([Rate(("r", user), item.amount, item.get_expiry())], now)
        assert (shortfall is None) == oracle.hit(item, user)
        if shortfall:
            reset = oracle.get_window_stats(item, user).reset_time
            assert shortfall.retry_after == pytest.approx(reset - now, abs=1e-5)
        answers.add(shortfall is None)
    assert answers == {True, False}


@pytest.mark.parametrize("claim", [Rate(K, 0, 60), Lease(K, 0, "h"), Budget(K, D(0), D("0.01"))])
def test_a_limit_of_nothing_never_opens(store, claim):
    assert store.reserve([claim], T) == Shortfall(0, None)


def test_a_limit_may_be_enormous(store):
    assert store.reserve([Rate(K, 10**30, 1e15), Budget(("b",), D("1e99"), D(1), 1e15)], T) is None


def test_keys_that_look_alike_count_apart(store):
    parts = [("a/b", ""), ("a", "b"), ("a", "/b"), ("a", None), ("a", "None"), ("a",), ("\ud800",)]
    for key in parts:
        assert store.reserve([Budget(("s", *key), D(1), D(1))], T) is None
    assert set(spent(store)) == {("s", *key) for key in parts}


def test_all_claims_are_granted_or_none(store):
    claims = [Rate(K, 1, 60), Budget(("b",), D(1), D(1)), Lease(("l",), 1, "h")]
    claims.append(Swap(("r",), None, b"x"))
    assert store.reserve([*claims, Rate(("shut",), 0, 1)], T).position == 4
    assert store.reserve(claims, T, dry=True) is None
    assert store.reserve(claims, T) is None
    assert all(store.reserve([claim], T, dry=True) for claim in claims)
    store.release(claims, T)
    assert store.reserve(claims, T) is None


@pytest.mark.parametrize(
    ("limit", "amount", "fits"),
    [
        ("0.3", "0.1", 3),
        ("1", "0.3333333333333333333333333333", 3),
        ("18014398509481985", "9007199254740993", 1),
        ("0.000000000000000000000002", "1e-24", 2),
        ("1999999999999999.999999998", "999999999999999.999999999", 2),
        ("100", "1e5000", 0),
    ],
)
def test_budgets_are_exact(store, limit, amount, fits):
    claim = [Budget(K, D(limit), D(amount))]
    assert [store.reserve(claim, T) for _ in range(fits + 1)] == [None] * fits + [Shortfall(0)]
    assert sum(spent(store).values()) == fits * D(amount)


def test_a_moving_budget_says_when_enough_is_back(store):
    for offset in (0, 10, 20):
        assert store.reserve([Budget(K, D(9), D(3), 100)], T + offset) is None
    assert store.reserve([Budget(K, D(9), D(5), 100)], T + 30) == Shortfall(0, 80)
    assert store.reserve([Budget(K, D(9), D(10), 100)], T + 30) == Shortfall(0, None)
    assert spent(store, T + 105) == {K: 6}
    assert spent(store, T + 120) == {}


def test_a_count_can_be_corrected_but_not_below_nothing(store):
    store.reserve([Budget(K, D(500), D("120.50")), Budget(("other",), None, D(7))], T)
    store.reserve([Budget(K, None, D("-20.5"))], T)
    assert store.spending("space", T + 1e9) == [Spending(K, D(100), D(500))]
    assert store.spending("other", T) == [Spending(("other",), D(7), None)]
    store.reserve([Budget(K, None, D(-1000))], T)
    assert spent(store)[K] == 0


def test_a_lease_is_held_until_released_whatever_the_clock_says(store):
    first, second = Lease(K, 1, "one"), Lease(K, 1, "two")
    assert store.reserve([first], T) is None
    store.release([second], T)
    assert store.reserve([second], T + 1e6) == Shortfall(0, None)
    store.release([first], T + 1e6)
    assert store.reserve([second], T + 1e6) is None


def test_records_are_swapped_listed_and_expire(store):
    assert store.reserve([Swap(K, None, b"", 10), Swap(("space", "b"), None, b"\0\xff")], T) is None
    assert store.get(K, T) == b""
    assert store.reserve([Swap(K, None, b"x")], T) == Shortfall(0, None)
    assert sorted(store.records("space", T)) == [b"", b"\0\xff"]
    assert store.records("elsewhere", T) == []
    assert store.get(K, T + 10) is None
    assert store.records("space", T + 1e9) == [b"\0\xff"]


def test_releasing_a_swap_keeps_a_later_change(store):
    store.reserve([Swap(K, None, b"one")], T)
    store.reserve([Swap(K, b"one", b"two")], T)
    store.release([Swap(K, None, b"one")], T)
    assert store.get(K, T) == b"two"


def test_long_lists_are_whole(store):
    users = [str(n) for n in range(1500)]
    store.reserve([Swap(("r", user), None, user.encode(), 60) for user in users], T)
    store.reserve([Budget(("b", user), None, D(1), 60) for user in users], T)
    assert sorted(store.records("r", T)) == sorted(map(str.encode, users))
    assert len(store.spending("b", T)) == len(users)


def test_a_bag_drops_what_was_written_longest_ago(store):
    assert store.remember(K, {"a": b"1", "b": b"2", "c": b""}, 10, 3, T) == 0
    assert store.remember(K, {"a": b"again", "d": b"4"}, 10, 3, T + 9) == 1
    assert store.recall(K, list("abcd"), T + 18) == [b"again", None, b"", b"4"]
    assert store.recall(("space", "bob"), ["a"], T + 18) == [None]
    assert store.recall(K, ["a"], T + 19) == [None]
    assert store.remember(K, {}, 10, 3, T + 19) == 0
    assert store.recall(K, ["a"], T + 19) == [None]


def test_a_large_bag(store):
    items = {f"{n:x}": os.urandom(n % 40) for n in range(12_000)}
    assert store.remember(K, items, 10, 2_500, T) == 9_500
    assert store.recall(K, list(items), T) == [None] * 9_500 + list(items.values())[9_500:]


def test_threads_get_exactly_the_limit(store):
    claims = [Rate(K, 70, 3600), Budget(("b",), D(5), D("0.1"))]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda _: store.reserve(claims), range(200))).count(None) == 50


def random_claim(chance, kind):
    key = (kind, chance.choice("ab"))
    if kind == "rate":
        return Rate(key, chance.choice([3, 20]), 30)
    if kind == "lease":
        return Lease(key, 2, chance.choice("xyz"))
    if kind == "swap":
        return Swap(key, *chance.choices([None, b"", b"v"], k=2), chance.choice([None, 5]))
    amount, seconds = D(chance.randint(0, 10**17)).scaleb(-16), 40 if kind == "budget" else None
    if chance.random() < 0.3:
        return Budget(key, None, amount * chance.choice([1, -1]), seconds)
    return Budget(key, D(30), amount, seconds)


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_goes_as_in_memory(shared_store_url, seed):
    stores = MemoryStore(), open_store(shared_store_url)
    chance, now = random.Random(seed), T

    def both(method, *arguments, view=lambda result: result):
        expected, actual = (view(getattr(store, method)(*arguments)) for store in stores)
        assert actual == expected, (method, arguments)
        return actual

    for _ in range(500):
        now += chance.choice([0, 1 / 64, 0.25, 0.5, 3]) + 50 * (chance.random() < 0.01)
        kinds = chance.sample(["rate", "budget", "ever", "lease", "swap"], chance.randint(1, 2))
        claims = [random_claim(chance, kind) for kind in kinds]
        both("reserve", claims, now, chance.random() < 0.1)
        if chance.random() < 0.3:
            both("release", [c for c in claims if getattr(c, "amount", 0) >= 0], now)
        if chance.random() < 0.2:
            items = {name: chance.randbytes(2) for name in chance.sample("abcdef", 2)}
            both("remember", ("bag",), items, 4, 4, now)
        both("recall", ("bag",), "abcdef", now)
        both("records", "swap", now, view=sorted)
        both("spending", None, now, view=lambda found: sorted(each[:2] for each in found))


@pytest.mark.parametrize(("seconds", "pause"), [(3600, 1), (1, 0.01)])
def test_memory_is_swept_in_step_with_the_calls(monkeypatch, seconds, pause):
    store, sweep, sizes = MemoryStore(), MemoryStore._sweep, []
    monkeypatch.setattr(
        store, "_sweep", lambda now: (sizes.append(len(store._entries)), sweep(store, now))
    )
    store.reserve([Budget(("ever", str(n)), None, D(1)) for n in range(100)], T)
    for n in range(20_000):
        store.reserve([Rate(("r", str(n)), 1, seconds)], T + n * pause)
    assert sum(sizes) < 10 * 20_000
    assert len(store._entries) <= 2 * (seconds / pause + 200)
