"""An audited call, beside agent-airlock's with its logs silenced; and reading a long trail."""

import json
import logging
import sys
import tempfile
import time
import tracemalloc
from collections import deque
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Row

ROWS = [{"id": n, "name": f"item {n}", "tags": ["a", "b"]} for n in range(100)]
RECORDS = 100_000


def add(x: int, note: str = "") -> int:
    return x + 1


def save(rows: list[dict]) -> int:
    return len(rows)


def _timings(guard, trail):
    small, large = guard(add), guard(save)
    assert (small(x=1, note="hello"), large(rows=ROWS)) == (2, 100)
    assert len(trail.read_text().splitlines()) >= 2
    return {
        "small": harness.microseconds(lambda: small(x=1, note="hello")),
        "100 rows in": harness.microseconds(lambda: large(rows=ROWS)),
    }


def ours(trail, effect=None):
    from airlock import Airlock, AirlockContext

    with AirlockContext(user_id="ada", session_id="s1", roles=["support"]):
        return _timings(Airlock(audit=trail).tool(effect=effect), trail)


def peer(trail):
    from agent_airlock import Airlock, AirlockConfig

    logging.disable(logging.CRITICAL)
    config = AirlockConfig(enable_audit_log=True, audit_log_path=trail)
    return _timings(Airlock(config=config), trail)


def _reading(trail):
    from airlock import Airlock
    from airlock.audit import read_trail, tail, verify

    call = Airlock(audit=trail)(add)
    for n in range(RECORDS // 2):
        call(n)
    for name, read in (("verify", verify), ("read", lambda path: deque(read_trail(path), 0))):
        started = time.process_time()
        read(trail)
        yield Row(f"Trail: {name}, per record", (time.process_time() - started) / RECORDS * 1e6)
    yield Row("Trail: the last 100 records", harness.microseconds(lambda: tail(trail, 100)))
    tracemalloc.start()
    assert verify(trail).records == RECORDS
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row(f"Trail: memory to verify {RECORDS:,} records", peak / 1e3, "kB")


def rows():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs, *mine = harness.in_turns(
            harness.side(harness.agent_airlock(), "audit", "peer", folder / "peer.jsonl"),
            harness.side(sys.executable, "audit", "ours", folder / "reads.jsonl", "read"),
            harness.side(sys.executable, "audit", "ours", folder / "effects.jsonl"),
        )
        cases = "a read (one record)", "an effect (two records)"
        for case, times in zip(cases, mine, strict=True):
            for size, us in times.items():
                name = f"Audited call, {case}, {size}"
                yield Row(name, us, "µs", "agent-airlock", theirs[size], 1 / 3)
        yield from _reading(folder / "long.jsonl")


if __name__ == "__main__":
    if sys.argv[1:]:
        side, trail, *rest = sys.argv[1:]
        print(json.dumps({"ours": ours, "peer": peer}[side](Path(trail), *rest)))
    else:
        harness.show(rows())
