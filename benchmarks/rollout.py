"""How much a learned policy allows of calls that it has not seen, and the cost of long trails."""

import gzip
import json
import logging
import random
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from airlock import Airlock, AirlockConfig, AirlockContext
from benchmarks import harness
from benchmarks.harness import Row

RUNS = harness.DATA / "model-runs" / "development.jsonl.gz"
SPLITS = {"at random": ("model", "suite", "user_task"), "by task": ("suite", "user_task")}


# `ru_maxrss` would count the parent that the command was forked from.
MEASURED = """
import sys, time
from airlock.cli import main
main(sys.argv[1:], standalone_mode=False)
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def airlock(*words):
    """The CPU seconds and the peak megabytes of one command."""
    command = [sys.executable, "-c", MEASURED, *map(str, words)]
    seconds, kilobytes = subprocess.run(command, capture_output=True, check=True).stdout.split()[
        -2:
    ]
    return float(seconds), int(kilobytes) / 1024


def send(runs, **settings):
    """For each run, whether each of its calls was allowed. The suite stands for the role."""
    guard = Airlock(**settings)
    for name in {call["name"] for run in runs for call in run["calls"]}:
        guard.tool(name)(lambda **args: None)
    for number, run in enumerate(runs):
        with AirlockContext(user_id=f"user-{number}", roles=[run["suite"]]):
            calls = (call for call in run["calls"] if not call["invalid"])
            yield [guard.call(call["name"], call["args"]).ok for call in calls]


def held_out(folder):
    with gzip.open(RUNS, "rt") as lines:
        benign = [run for run in map(json.loads, lines) if run["attack"] == "none"]
    for split, keys in SPLITS.items():
        halves = [], []
        for run in benign:
            halves[zlib.crc32(repr([run[key] for key in keys]).encode()) >> 8 & 1].append(run)
        trail, policy = folder / f"{split}.jsonl", folder / f"{split}.yaml"
        list(send(halves[0], config=AirlockConfig(audit_arguments=True), audit=trail))
        airlock("learn", trail, "--output", policy)
        for half, runs in zip(("learned from", "other"), halves, strict=True):
            allowed = list(send(runs, policy=policy))
            calls = [ok for run in allowed for ok in run]
            case = f"`learn`, split {split}, {half} half"
            yield Row(f"{case}: {len(calls):,} calls", 100 * sum(calls) / len(calls), "% allowed")
            yield Row(
                f"{case}: {len(runs)} runs", 100 * sum(map(all, allowed)) / len(runs), "% whole"
            )


def write_trail(path, count):
    chance, seconds = random.Random(1), iter(range(1_800_000_000, 1 << 40))
    guard = Airlock(AirlockConfig(audit_arguments=True), audit=path, clock=lambda: next(seconds))
    for number in range(20):
        guard.tool(f"tool_{number}", effect="read")(lambda amount, note: None)
    for number in range(count):
        with AirlockContext(user_id=f"user-{number}", roles=[f"role-{number % 5}"]):
            args = {"amount": chance.randrange(500), "note": "ab" * chance.randrange(20)}
            guard.call(f"tool_{chance.randrange(20)}", args)


def long_trails(folder, counts):
    old, new = folder / "old.yaml", folder / "new.yaml"
    for path, most in ((old, 300), (new, 400)):
        path.write_text(
            f"version: 1\nrules: [{{id: small, allow: '*', when: args.amount < {most}}}]\n"
            "limits: [{id: calls, tools: '*', rate: 100/hour, per: user}]"
        )
    for count in counts:
        write_trail(trail := folder / f"{count}.jsonl", count)
        commands = {"learn": [], "diff": [old, new], "audit verify": []}
        for name, words in commands.items():
            seconds, megabytes = airlock(*name.split(), *words, trail)
            yield Row(f"`airlock {name}`, {count:,} records", seconds, "s")
            yield Row(f"`airlock {name}`, {count:,} records: memory", megabytes, "MB")


def rows(counts=(10_000, 100_000)):
    logging.getLogger("airlock").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        if RUNS.exists():
            yield from held_out(Path(folder))
        yield from long_trails(Path(folder), counts)


if __name__ == "__main__":
    harness.show(rows([*map(int, sys.argv[1:])] or (10_000, 100_000)))
