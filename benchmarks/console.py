"""How soon the console's pages open, on a short trail and on a long one, and with a long queue.

These are wall-clock times over HTTP. The check of the chain runs meanwhile, as it does for users.
"""

import logging
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from airlock import Airlock, AirlockContext
from benchmarks import harness
from benchmarks.harness import Row


@contextmanager
def console(*options):
    """A client that is signed in to a console of its own."""
    command = [sys.executable, "-m", "airlock", "console", "--listen", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = httpx.URL(process.stdout.readline().split()[-1])
            with httpx.Client(base_url=link.join("/"), trust_env=False, timeout=60) as client:
                client.get(link)
                yield client
        finally:
            process.terminate()


def milliseconds(client, path, rounds=5):
    return statistics.median(
        client.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(rounds)
    )


def empty_store(folder):
    Airlock(store=(store := f"sqlite:///{folder}/airlock.db")).approvals.pending()
    return store


def long_trails(folder, counts):
    for count in counts:
        trail = folder / f"{count}.jsonl"
        get_order = Airlock(audit=trail).tool("get_order", effect="read")(lambda id: None)
        for user in range(count // 100):
            with AirlockContext("bot", f"user-{user}", "shop"):
                for id in range(100):
                    get_order(id)
        started = time.perf_counter()
        with console("--store", empty_store(folder), "--audit", trail) as client:
            client.get("/activity").raise_for_status()
            case = f"Console, {count:,} records"
            yield Row(f"{case}: from start to the first page", time.perf_counter() - started, "s")
            yield Row(f"{case}: the activity page", milliseconds(client, "/activity"), "ms")
            while "Checking" in (page := client.get("/activity").text):
                time.sleep(2)
            assert "Intact" in page
            yield Row(f"{case}: until the chain's state shows", time.perf_counter() - started, "s")


def long_queues(folder, counts):
    (folder / "ask.yaml").write_text("version: 1\ndefault: ask")
    guard = Airlock(policy=folder / "ask.yaml", store=(store := empty_store(folder)))
    refund = guard.tool("refund")(lambda order_id, amount: None)
    for count in counts:
        for number in range(count):
            with AirlockContext("bot", f"user-{number}"):
                refund(f"A-{number}", 250)
        with console("--store", store) as client:
            yield Row(f"Console, {count:,} waiting: the inbox", milliseconds(client, "/"), "ms")


def rows():
    logging.getLogger("airlock").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        yield from long_trails(Path(folder), (10_000, 1_000_000))
        yield from long_queues(Path(folder), (100, 1_000))


if __name__ == "__main__":
    harness.show(rows())
