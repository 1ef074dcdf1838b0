"""One job, a bound on an argument, beside two other guards in their fastest set-ups.

Neither validates types or masks the result, as Airlock does here too.
"""

import json
import logging
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Row, microseconds

OUR_POLICY = "version: 1\nrules: [{id: small, allow: refund, when: args.amount <= 100}]"
GOVERNANCE_POLICY = """
apiVersion: governance.toolkit/v1
name: refunds
default_action: allow
rules: [{name: large, condition: amount.value > 100, action: deny}]
"""


def refund(order_id: str, amount: float) -> int:
    return 1


def ours(stack):
    from airlock import Airlock

    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "policy.yaml")
    path.write_text(OUR_POLICY)
    return Airlock(policy=path, on_refusal="raise")(refund)


def governance(stack):
    from agentmesh.governance import govern

    return govern(refund, policy=GOVERNANCE_POLICY, audit=False)


def tenuo(stack):
    from tenuo import Capability, Range, SigningKey, Wildcard, configure, guard, mint_sync

    configure(issuer_key=SigningKey.generate(), dev_mode=True, audit_log=False)
    bounds = Capability("refund", order_id=Wildcard(), amount=Range(max=100.0))
    stack.enter_context(mint_sync(bounds))
    return guard(tool="refund")(refund)


def side(name):
    logging.disable(logging.CRITICAL)
    with ExitStack() as stack:
        guarded = globals()[name](stack)
        assert guarded(order_id="A1", amount=20.0) == 1
        try:
            guarded(order_id="A1", amount=200.0)
        except Exception:
            return microseconds(lambda: guarded(order_id="A1", amount=20.0))
    raise AssertionError(f"{name} let a call through that is out of bounds")


def rows():
    peers = {"governance": "agent-governance-toolkit-core==5.0.0", "tenuo": "tenuo==0.3.3"}
    for name, requirement in peers.items():
        our_time, theirs = harness.in_turns(
            harness.side(sys.executable, "peers", "ours"),
            harness.side(harness.environment(name, requirement), "peers", name),
        )
        peer = requirement.partition("=")[0]
        yield Row("A call under a bound on an argument", our_time, "µs", peer, theirs, 1 / 2)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(side(sys.argv[1])))
    else:
        harness.show(rows())
