"""Side-by-side timing. A benchmark module defines `rows()`.

Peers live in environments of their own, so each side of a comparison runs in a process.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"


@dataclass
class Row:
    """One line of the table. `target` is the largest ours/theirs that meets the goal."""

    case: str
    ours: float
    unit: str = "µs"
    peer: str = ""
    theirs: float | None = None
    target: float | None = None


def environment(name, *requirements):
    """The Python of an environment that holds `requirements`, made on first use."""
    folder = ROOT / ".peers" / name
    python, stamp = folder / "bin" / "python", folder / "requirements"
    if not stamp.exists() or stamp.read_text() != " ".join(requirements):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--compile-bytecode", "--python", python]
        subprocess.run([*install, *requirements], check=True)
        stamp.write_text(" ".join(requirements))
    return python


def agent_airlock():
    return environment("agent-airlock", "agent-airlock==0.10.26")


def run_side(python, module, *arguments):
    """Run `python -m benchmarks.<module>`, and return the JSON on its last line."""
    command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def in_turns(*sides, turns=3):
    """The best times of each side, which gives one time or a dict of them.

    A shared machine's speed changes from one second to the next, so the sides take turns.
    """
    runs = zip(*([side() for side in sides] for _ in range(turns)), strict=True)
    return [
        {case: min(run[case] for run in own) for case in own[0]}
        if isinstance(own[0], dict)
        else min(own)
        for own in runs
    ]


def side(python, module, *arguments):
    return partial(run_side, python, module, *arguments)


def microseconds(action, seconds=0.3, rounds=7, clock=time.process_time):
    """The time of one `action()`: the best of several rounds, in CPU time unless told otherwise."""

    def timed(count):
        start = clock()
        for _ in range(count):
            action()
        return clock() - start

    action()
    count = 1
    while timed(count) < seconds / rounds:
        count *= 2
    return min(timed(count) for _ in range(rounds)) / count * 1e6


def process_milliseconds(*command):
    """The CPU time of a command, run in an empty folder with no input."""
    nowhere = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        # The first run writes the bytecode that an installed package has.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        run = partial(subprocess.run, command, cwd=folder, env=env, check=True, **nowhere)
        spent = partial(resource.getrusage, resource.RUSAGE_CHILDREN)
        return microseconds(run, clock=lambda: sum(spent()[:2])) / 1000


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(rows, header=True):
    if header:
        print("| Case | Airlock | Peer | Peer's | Ratio | Goal |\n" + "| --- " * 6 + "|")
    for row in rows:
        theirs = "" if row.theirs is None else f"{_figure(row.theirs)} {row.unit}"
        ratio, goal = f"{row.ours / row.theirs:.3f}" if row.theirs else "", ""
        if row.theirs and row.target:
            goal = (
                f"≤ {row.target:.3g}: {'met' if row.ours <= row.target * row.theirs else 'missed'}"
            )
        cells = [row.case, f"{_figure(row.ours)} {row.unit}", row.peer, theirs, ratio, goal]
        print("| " + " | ".join(cells) + " |", flush=True)
