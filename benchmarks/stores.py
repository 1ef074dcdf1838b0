"""Each store through a guard: the cost of a call, calls a second, and memory for many callers.

`python -m benchmarks.stores 1000000` passes a million callers through every store, which takes
some minutes. By default only the in-memory store gets as many.
"""

import gc
import json
import multiprocessing
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from airlock import Airlock, AirlockContext
from airlock.stores import open_store
from benchmarks import harness
from benchmarks.harness import Row
from tests.stores.fixtures import KEY, RedisServer
from tests.support import Clock

RATE = "{id: calls, tools: '*', rate: 1000000000/minute, per: [user]}"
BUDGET = "{id: spend, tools: '*', budget: 1000000000, every: day, per: [workspace]}"
CASES = {"a rate": [RATE], "a rate and a budget": [RATE, BUDGET]}
SECONDS = 1.0


def guarded(store, limits, **settings):
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text(f"version: 1\ndefault: allow\nlimits: [{', '.join(limits)}]")
        guard = Airlock(policy=policy, store=store, on_refusal="raise", **settings)

    @guard
    def double(x: int) -> int:
        return 2 * x

    def call(user):
        with AirlockContext(user_id=user):
            double(1)

    return call


def _calls_for(seconds, call):
    """A thousand users take turns."""
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        call(count % 1000)
        count += 1
    return count


def _server_seconds(client):
    used = client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def _cpu(call, client):
    here, there = time.process_time(), _server_seconds(client)
    count = _calls_for(SECONDS / 3, call)
    here, there = time.process_time() - here, _server_seconds(client) - there
    return {"a call": here / count * 1e6, "the server": there / count * 1e6}


def _cost(name, url, client):
    sides = [partial(_cpu, guarded(url, limits), client) for limits in CASES.values()]
    for case, times in zip(CASES, harness.in_turns(*sides, turns=9), strict=True):
        for part in times if name == "Redis" else ["a call"]:
            yield Row(f"{name}, {case}: CPU of {part}", times[part])


def _throughput(url, workers):
    processes, call = multiprocessing.get_context("fork"), guarded(url, [RATE])
    start, counts = processes.Barrier(workers), processes.SimpleQueue()

    def work():
        count = 0
        try:
            start.wait()
            count = _calls_for(SECONDS, call)
        finally:
            counts.put(count)

    running = [processes.Process(target=work) for _ in range(workers)]
    for process in running:
        process.start()
    total = sum(counts.get() for _ in running)
    for process in running:
        process.join()
        assert process.exitcode == 0
    return total / SECONDS


def _resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def held_here(url, callers):
    """Bytes of this process, or of the database, with every window open and after they end."""
    clock, file = Clock(), Path(url.removeprefix("sqlite:///"))
    call = guarded(url, [RATE], clock=clock)
    size = _resident_bytes if url == "memory://" else lambda: _database_bytes(file)
    call("first")
    before = size()
    for user in range(callers):
        call(user)
    during = size() - before
    clock.advance(3600)
    for _ in range(callers // 100):  # calls do the sweeping
        clock.advance(1)
        call("later")
    return during, size() - before


def _database_bytes(file):
    import sqlite3

    db = sqlite3.connect(file)
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.close()
    return file.stat().st_size


def _held_in_redis(url, callers, client):
    """Redis expires keys in real time, so the window is as short as will outlast the filling."""
    client.flushall()
    window = 2 + int(1.5 * callers / _calls_for(SECONDS, guarded(url, [RATE])) * SECONDS)
    client.flushall()
    call = guarded(url, [RATE.replace("/minute", f" per {window} seconds")])
    before = client.info("memory")["used_memory"]
    for user in range(callers):
        call(user)
    during = (client.info("memory")["used_memory"] - before) * callers / client.dbsize()
    time.sleep(window + 2)
    return during, client.info("memory")["used_memory"] - before


def rows(callers=30_000):
    os.environ.setdefault("AIRLOCK_KEY", KEY)
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        client = server.client()
        urls = {"Memory": "memory://", "SQLite": f"sqlite:///{folder}/a.db", "Redis": server.url}
        for name, url in urls.items():
            yield from _cost(name, url, client)
            for workers in () if name == "Memory" else (1, 2, 4, 8):
                yield Row(f"{name}, workers: {workers}", _throughput(url, workers), "calls/s")
            count = 1_000_000 if name == "Memory" else callers
            if name == "Redis":
                held = _held_in_redis(url, count, client)
            else:
                empty = url.replace("/a.db", "/b.db")
                held = harness.run_side(sys.executable, "stores", empty, count)
            for when, size in zip(("during", "after"), held, strict=True):
                yield Row(f"{name}, {count:,} callers: held {when}", max(size, 0) / 1e6, "MB")
        yield Row("SQLite: opening", harness.microseconds(lambda: open_store(urls["SQLite"])))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(held_here(sys.argv[1], int(sys.argv[2]))))
    else:
        harness.show(rows(*map(int, sys.argv[1:])))
