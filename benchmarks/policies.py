"""Calls under a YAML policy, beside edictum's decision alone; and the cost of files and tests."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Row, microseconds

POLICY = """
version: 1
roles: {viewer: {}, support: {inherits: [viewer]}}
limits:
  - {id: calls, tools: "*", rate: 1000000000/hour, per: [user]}
rules:
  - {id: refunds, allow: refund, roles: [support], when: args.amount <= 100}
"""
OTHER_RULE = "  - {{id: r{0}, allow: tool_{0}, roles: [viewer], when: args.size < {0}}}\n"
# The same role and condition. edictum's dry run has no rate limit, and validates and masks nothing.
EDICTUM_POLICY = """
apiVersion: edictum/v1
kind: Ruleset
metadata: {name: refunds}
defaults: {mode: enforce}
rules:
  - id: refunds
    type: pre
    tool: refund
    when:
      any:
        - principal.role: {not_in: [support]}
        - args.amount: {gt: 100}
    then: {action: block, message: Not allowed.}
"""
SUITE = "policy: policy.yaml\ncallers: {agent: {user_id: ada, roles: [support]}}\ntests:\n"
TEST = (
    "  - {{name: test {0}, as: agent, call: refund, "
    "args: {{order_id: A{0}, amount: {1}}}, expect: {2}}}\n"
)
LOAD = """
import sys, time
from airlock import Airlock
start = time.process_time()
Airlock(policy=sys.argv[1])
print(time.process_time() - start)
"""


def refund(order_id: str, amount: float) -> int:
    return 1


def edictum_decision():
    from edictum import Edictum, Principal

    guard, caller = Edictum.from_yaml_string(EDICTUM_POLICY), Principal("ada", role="support")

    def decide(amount=20.0):
        return guard.evaluate("refund", {"order_id": "A1", "amount": amount}, principal=caller)

    assert (decide().decision, decide(200.0).decision) == ("allow", "block")
    return microseconds(decide)


def write_policy(folder, rules):
    path = Path(folder, "policy.yaml" if rules == 1 else f"{rules}.yaml")
    path.write_text(POLICY + "".join(map(OTHER_RULE.format, range(rules - 1))))
    return path


def guarded_call(path):
    from airlock import Airlock, AirlockContext

    guarded = Airlock(policy=path)(refund)
    with AirlockContext(user_id="ada", roles=["support"]):
        assert guarded(order_id="A1", amount=200.0).code == "denied"
        took = microseconds(lambda: guarded(order_id="A1", amount=20.0))
        assert guarded(order_id="A1", amount=20.0) == 1
    return took


def milliseconds(action):
    start = time.process_time()
    result = action()
    return (time.process_time() - start) * 1000, result


def policy_tests(folder, count):
    from airlock.policy.document import read_document
    from airlock.testing import Suite

    path = Path(folder, f"{count}.test.yaml")
    cases = ((n, n % 200, "allow" if n % 200 <= 100 else "deny") for n in range(count))
    path.write_text(SUITE + "".join(TEST.format(*case) for case in cases))
    parsing, _ = milliseconds(lambda: read_document(str(path), []))
    running, results = milliseconds(Suite(path).run)
    assert len(results) == count and not any(result.failure for result in results)
    return Row(f"Running {count:,} policy tests", running, "ms", "parsing their file", parsing, 1)


def first_load(path):
    runs = (subprocess.check_output([sys.executable, "-c", LOAD, path]) for _ in range(3))
    return min(map(float, runs)) * 1000


def rows():
    logging.disable(logging.CRITICAL)
    peer = harness.environment("edictum", "edictum[yaml]==0.19.0")
    with tempfile.TemporaryDirectory() as folder:
        one, ten, thousand = (write_policy(folder, rules) for rules in (1, 10, 1000))
        ours, theirs = harness.in_turns(
            lambda: guarded_call(one), harness.side(peer, "policies", "edictum")
        )
        case = "A call under a role, a condition and a rate limit"
        yield Row(case, ours, "µs", "edictum, decision alone", theirs, 1 / 2)
        # The same within the noise of timing.
        many, few = harness.in_turns(lambda: guarded_call(thousand), lambda: guarded_call(ten))
        yield Row("That call under 1,000 rules", many, "µs", "under 10 rules", few, 1.1)
        yield policy_tests(folder, 1000)
        yield Row("Loading 10 rules in a new process", first_load(ten), "ms")
        yield Row("Loading 1,000 rules in a new process", first_load(thousand), "ms")


if __name__ == "__main__":
    if sys.argv[1:] == ["edictum"]:
        print(json.dumps(edictum_decision()))
    else:
        harness.show(rows())
