"""Limits across real processes, as a host uses them."""

import asyncio
import multiprocessing
import os
import random
import signal
import threading
import time
from decimal import Decimal

import pytest

from airlock import Airlock, AirlockContext
from airlock.audit import verify
from airlock.core.claims import Budget, Lease, Rate, Swap
from airlock.stores import open_store
from airlock.stores.redis import RedisStore
from airlock.stores.sqlite import SQLiteStore
from tests.stores.workers import finished, fork, guarded, in_processes

RATE = "{id: calls, tools: '*', rate: 100/hour}"
BUDGET = "{id: money, tools: '*', budget: 7.5, of: args.amount}"


@pytest.mark.parametrize(("limits", "expected"), [([RATE], 100), ([RATE, BUDGET], 75)])
def test_eight_processes_get_exactly_the_limit(shared_store_url, tmp_path, limits, expected):
    policy = tmp_path / "p.yaml"
    policy.write_text(f"version: 1\ndefault: allow\nlimits: [{', '.join(limits)}]")

    def work():
        guard = Airlock(policy=policy, store=shared_store_url)

        @guard
        def pay(amount: Decimal):
            return "paid"

        return [guard.call("pay", {"amount": "0.1"}).code for _ in range(40)]

    codes = [code for some in in_processes(8, work) for code in some]
    assert codes.count(None) == expected
    assert set(codes) <= {None, "rate_limited", "budget_exceeded"}
    assert None not in work(), "a restart must not refill anything"


def test_processes_that_start_together_agree_on_one_key_file(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRLOCK_KEY", raising=False)

    def work():
        store = SQLiteStore(tmp_path / "new.db")
        return store.secret, store.reserve([Swap(("first",), None, b"me")]) is None

    secrets, wins = zip(*in_processes(8, work), strict=True)
    assert (len(set(secrets)), sum(wins)) == (1, 1)


def test_a_guard_that_was_used_before_a_fork(shared_store_url, tmp_path):
    trail = tmp_path / "audit.jsonl"
    call = guarded("101/hour", store=shared_store_url, audit=trail)
    assert call().ok
    assert sum(in_processes(4, lambda: sum(call().ok for _ in range(20)))) == 80
    assert sum(call().ok for _ in range(30)) == 20
    assert verify(trail).ok


def test_a_fork_while_other_threads_use_the_store(shared_store_url):
    store, done = open_store(shared_store_url), threading.Event()
    claim = [Budget(("calls",), None, Decimal(1))]
    counts = [store.reserve(claim)]

    def spend():
        while not done.wait(0.001):
            counts.append(store.reserve(claim))

    thread = threading.Thread(target=spend)
    thread.start()
    try:
        for _ in range(5):
            assert in_processes(2, lambda: store.reserve(claim)) == [None, None]
    finally:
        done.set()
        thread.join()
    assert store.spending()[0].spent == len(counts) + 10


def test_killing_workers_leaves_the_store_whole_and_the_chain_valid(shared_store_url, tmp_path):
    trail, chance = tmp_path / "audit.jsonl", random.Random(1)
    call = guarded("1000000/hour", store=shared_store_url, audit=trail)
    store = open_store(shared_store_url)
    pair = [Budget((name,), None, Decimal("0.1")) for name in ("left", "right")]

    def work():
        while call().ok:
            store.reserve(pair)

    for _ in range(10):
        workers = [fork(work) for _ in range(3)]
        time.sleep(chance.uniform(0.02, 0.08))
        for worker in workers:
            worker.kill()
            assert finished(worker) == -signal.SIGKILL
        assert call().ok
        assert verify(trail).ok
    assert store.spending("left")[0].spent == store.spending("right")[0].spent > 0


def test_a_lease_lasts_as_long_as_its_process(shared_store_url):
    kind = SQLiteStore if shared_store_url.startswith("sqlite") else RedisStore
    store = kind(shared_store_url.removeprefix("sqlite:///"), lease_seconds=0.9)
    held, mine = multiprocessing.Event(), [Lease(("slots",), 1, "parent")]

    def work():
        assert store.reserve([Lease(("slots",), 1, "child")]) is None
        held.set()
        time.sleep(60)

    worker = fork(work)
    try:
        assert held.wait(30)
        time.sleep(1.5)
        assert store.reserve(mine)
    finally:
        worker.kill()
        finished(worker)
    time.sleep(0.95)
    assert store.reserve(mine) is None
    store.release(mine)


def test_machines_whose_clocks_differ_share_one_window(redis_server, monkeypatch):
    monkeypatch.setenv("AIRLOCK_KEY", os.urandom(16).hex())
    true_time, claims = time.time, [Rate(("r",), 3, 60), Budget(("b",), Decimal(9), Decimal(1), 60)]
    waits = []
    for skew in (0, 7200, -7200, 86400, -86400):
        monkeypatch.setattr(time, "time", lambda skew=skew: true_time() + skew)
        shortfall = RedisStore(redis_server.url, prefix="skewed").reserve(claims)
        waits.append(shortfall and round(shortfall.retry_after / 60))
    assert waits == [None, None, None, 1, 1]


def test_several_event_loops_share_a_guard(shared_store_url):
    call, results = guarded("30/hour", asynchronous=True, store=shared_store_url), []

    async def some():
        async with AirlockContext(user_id="ada"):
            results.extend(await asyncio.gather(*(call() for _ in range(10))))

    threads = [threading.Thread(target=asyncio.run, args=(some(),)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    asyncio.run(some())
    assert [result.code for result in results].count("rate_limited") == 20
    assert sum(result.ok for result in results) == 30
