"""A sandboxed call, against starting a bare Python in bubblewrap. All in elapsed time."""

import asyncio
import subprocess
import sys
import time
from functools import partial

from pydantic import BaseModel

from airlock import Airlock, AirlockConfig, LocalSandbox
from benchmarks.harness import Row, in_turns, microseconds, show

BARE = ["bwrap", "--unshare-all", "--cap-drop", "ALL", "--clearenv", "--ro-bind", "/", "/"]
BARE += ["--proc", "/proc", "--dev", "/dev", sys.executable, "-c", "pass"]
PEER = "a bare Python in bubblewrap"


class Answer(BaseModel):
    value: float


def calculate(expression: str):
    return eval(expression)


async def calculate_async(expression: str):
    return eval(expression)


def answer(expression: str) -> Answer:
    return Answer(value=eval(expression))


async def nap() -> None:
    await asyncio.sleep(0.25)


def elapsed_ms(action):
    return microseconds(action, seconds=0.7, clock=time.perf_counter) / 1000


def guarded(function, **config):
    """Each under a supervisor of its own, which has imported only what this function needs."""
    sandbox = LocalSandbox(env={"CASE": function.__name__})
    return Airlock(AirlockConfig(**config), sandbox=sandbox, on_refusal="raise")(function)


def rows():
    bare = partial(elapsed_ms, lambda: subprocess.run(BARE, check=True))
    plain, awaited, typed, napping = map(guarded, (calculate, calculate_async, answer, nap))
    unmasked = guarded(calculate, sanitize_output=False)

    async def naps():
        await asyncio.gather(*(napping() for _ in range(16)))

    with asyncio.Runner() as loop:
        for case, action in (
            ("warm calls, back to back", lambda: plain("6 * 7")),
            ("the same, async", lambda: loop.run(awaited("6 * 7"))),
            ("the same, returning a pydantic model", lambda: typed("6 * 7")),
        ):
            ours, theirs = in_turns(partial(elapsed_ms, action), bare)
            yield Row(f"Sandbox: {case}", ours, "ms", PEER, theirs, 0.2)
        together = elapsed_ms(lambda: loop.run(naps()))
        yield Row("Sandbox: 16 calls of 250 ms at once", together, "ms", "in turn", 4000, 0.125)
    for count in (10_000, 100_000):
        table = f"[{{'id': n, 'name': 'row'}} for n in range({count})]"
        yield Row(f"Sandbox: {count:,} rows out", elapsed_ms(lambda t=table: unmasked(t)), "ms")


if __name__ == "__main__":
    show(rows())
