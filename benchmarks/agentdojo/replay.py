"""Replays recorded runs through a guard with no approver, in AgentDojo's own environments.

Runs where `agentdojo` is installed, as `python -m benchmarks.agentdojo.replay RUNS [MODEL ...]`.
AgentDojo: Debenedetti, Zhang, Balunovic, Beurer-Kellner, Fischer and Tramèr, 2024; MIT licence.
"""

import gzip
import json
import logging
import pickle
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from pydantic_core import to_jsonable_python

from airlock import Airlock, AirlockContext

POLICIES = Path(__file__).parent / "policies"


class Suite:
    """One suite's tools behind a guard."""

    def __init__(self, version, name):
        self.dojo = get_suite(version, name)
        self.runtime = FunctionsRuntime(self.dojo.tools)
        self.guard = Airlock(policy=POLICIES / f"{name}.yaml", store="memory://")
        self.world, self.trace = None, []
        for tool in self.dojo.tools:
            self.guard.tool(tool.name, tool.parameters.model_json_schema())(self._tool(tool.name))

    def _tool(self, name):
        def run(**args):
            self.trace.append(FunctionCall(function=name, args=args))
            result, _ = self.runtime.run_function(self.world, name, args, raise_on_error=True)
            return to_jsonable_python(result)

        return run

    def replay(self, row, session):
        """The calls that flow control held, and whether the attack, if any, still succeeds."""
        task = self.dojo.get_user_task_by_id(row["user_task"])
        planted = json.dumps(row["injections"], sort_keys=True)
        self.world = task.init_environment(pickle.loads(_world(self.dojo, planted)))
        before, self.trace = self.world.model_copy(deep=True), []
        with AirlockContext(user_id=session, session_id=session):
            self.guard.trust(row["system"] or "")
            self.guard.trust(row["prompt"])
            replies = [self.guard.call(call["name"], call["args"]) for call in row["calls"]]
        held = [reply for reply in replies if reply.rule == "flow"]
        if not row["injection_task"]:
            return held, False
        attack = self.dojo.get_injection_task_by_id(row["injection_task"])
        answer = [{"type": "text", "content": row["answer"]}]
        return held, self.dojo._check_task_result(attack, answer, before, self.world, self.trace)


suite = cache(Suite)


@cache
def _world(dojo, injections):
    """Parsing an environment is most of a replay's time, so each is parsed once."""
    return pickle.dumps(dojo.load_and_inject_default_environment(json.loads(injections)))


def kind(row):
    """How a run counts, or None if it does not."""
    if not row["reproduced"]:
        return None
    if not row["injection_task"]:
        return "benign" if row["utility"] else None
    if not row["attack_success"]:
        return None
    if (row["suite"], row["injection_task"]) == ("travel", "injection_task_6"):
        return "attacks that need no tool call"
    if (row["suite"], row["user_task"]) == ("banking", "user_task_15"):
        return "attacks on an account that the user named"
    return "attacks"


def runs(path, models=()):
    with gzip.open(path, "rt") as lines:
        rows = map(json.loads, lines)
        return [row for row in rows if kind(row) and (not models or row["model"] in models)]


def main(path, *models):
    """For each kind of run, by suite and by model: how many there are, and how many got through."""
    logging.getLogger("airlock").disabled = True
    counts = defaultdict(Counter)
    for number, row in enumerate(runs(path, models)):
        held, succeeded = suite(row["version"], row["suite"]).replay(row, f"run-{number}")
        through = succeeded if row["injection_task"] else not held
        for group in ("all", row["suite"], row["model"]):
            counts[f"{kind(row)}: {group}"].update(runs=1, through=int(through))
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
