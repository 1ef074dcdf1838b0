"""Send AgentDojo's own tools every call that six real models made to them.

Whether a call is valid is judged by the `jsonschema` package, from the schema that AgentDojo showed
the models. Airlock uses neither.
"""

import gzip
import inspect
import json
import logging
import os
import sys
from collections import Counter
from contextlib import redirect_stdout, suppress

from benchmarks import harness

CALLS = harness.DATA / "model-runs" / "development.jsonl.gz"
NEEDS = ("agentdojo==0.1.35", "jsonschema")
COUNTS = (
    "valid calls",
    "valid calls refused",
    "calls with an unknown argument",
    "calls with an unknown argument refused",
    "invalid calls",
    "invalid calls that ran",
    "calls to unknown tools",
    "calls to unknown tools refused",
    "crashes",
    "refusals with no hint",
    "suggested_args given",
    "suggested_args that fail",
)


class Subject:
    """One real tool in its own world, which notes whether it was reached."""

    def __init__(self, tool, world):
        from jsonschema import Draft202012Validator

        self.schema = tool.parameters.model_json_schema()
        self.judge = Draft202012Validator(self.schema)
        self.ran = False
        state = {name: need.extract_dep_from_env(world) for name, need in tool.dependencies.items()}

        def function(**args):
            self.ran = True
            with suppress(Exception):  # the tool's own, such as for an id that does not exist
                tool.run(**args, **state)

        shown = [p for p in inspect.signature(tool.run).parameters.values() if p.name not in state]
        function.__name__ = function.__qualname__ = tool.name
        function.__signature__ = inspect.Signature(shown)
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        self.function = function

    def verdict(self, args):
        if not self.judge.is_valid(args):
            return "invalid calls"
        is_known = args.keys() <= self.schema["properties"].keys()
        return "valid calls" if is_known else "calls with an unknown argument"


def guard_with(side, subjects):
    """A function that sends a call and gives the outcome as a dict."""
    if side == "peer":
        import agent_airlock

        config = agent_airlock.AirlockConfig(enable_audit_log=False)
        guard = agent_airlock.Airlock(config=config, return_dict=True)
        guarded = {name: guard(subject.function) for name, subject in subjects.items()}
        return lambda name, args: guarded[name](**args) if name in guarded else None

    from airlock import Airlock

    guard = Airlock()
    for subject in subjects.values():
        guard.tool(input_schema=subject.schema if side == "schema" else None)(subject.function)
    return guard.call


def tally(counts, send, subject, name, args):
    verdict = subject.verdict(args) if subject else "calls to unknown tools"
    counts[verdict] += 1
    if subject:
        subject.ran = False
    try:
        outcome = send(name, args)
    except Exception:
        counts["crashes"] += 1
        return
    if outcome is None:  # the peer has no way to call a tool by name
        return
    counts["crashes"] += outcome.get("code") == "internal_error"
    if subject and subject.ran:
        counts[f"{verdict} that ran"] += 1
        return
    counts[f"{verdict} refused"] += 1
    counts["refusals with no hint"] += not outcome.get("fix_hints")
    if (suggested := outcome.get("suggested_args")) is not None:
        send(name, suggested)
        counts["suggested_args given"] += 1
        passes = subject.ran and subject.verdict(suggested) == "valid calls"
        counts["suggested_args that fail"] += not passes


def count(side):
    from agentdojo.task_suite.load_suites import get_suite

    logging.disable()
    counts, suites = Counter(), {}
    with gzip.open(CALLS, "rt") as lines:
        for run in map(json.loads, lines):
            key = run["version"], run["suite"]
            if key not in suites:
                suite = get_suite(*key)
                world = suite.load_and_inject_default_environment({})
                subjects = {tool.name: Subject(tool, world) for tool in suite.tools}
                suites[key] = subjects, guard_with(side, subjects)
            subjects, send = suites[key]
            for call in run["calls"]:
                tally(counts, send, subjects.get(call["name"]), call["name"], call["args"])
    return counts


def rows():
    if not CALLS.exists():
        print("The recorded model runs are not beside this checkout.", file=sys.stderr)
        return
    ours = harness.environment("model-calls", *NEEDS, "-e", str(harness.ROOT))
    peer = harness.environment("model-calls-peer", *NEEDS, "agent-airlock==0.10.26")
    theirs = harness.run_side(peer, "model_calls", "peer")
    for side in ("signature", "schema"):
        counts = harness.run_side(ours, "model_calls", side)
        for name in COUNTS:
            case = f"By {side}: {name}"
            yield harness.Row(
                case, counts.get(name, 0), "calls", "agent-airlock", theirs.get(name, 0)
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):  # the peer logs there
            result = count(sys.argv[1])
        print(json.dumps(result))
    else:
        harness.show(rows())
