"""An approval's round trip. Run this in one terminal, and the command that it prints in another."""

import time
from decimal import Decimal
from pathlib import Path

from airlock import Airlock, AirlockContext

STORE, AUDIT = "sqlite:///approvals.db", "approvals.jsonl"
guard = Airlock(policy=Path(__file__).with_name("approval.yaml"), store=STORE, audit=AUDIT)


@guard.tool(effect="irreversible", risk="high")
def refund(order_id: str, amount: Decimal) -> str:
    return f"Refunded {amount} for order {order_id}."


with AirlockContext(user_id="agent-user", roles=["support"]):
    call = ("refund", {"order_id": "A1", "amount": 250})
    response = guard.call(*call)
    if response.code == "approval_required":
        print("Waiting. In another terminal, in this folder, run:")
        print(f"  airlock approvals list --store {STORE}")
        print(
            f"  airlock approvals approve {response.approval_id} --store {STORE}"
            f" --audit {AUDIT} --user manager-1 --role manager",
            flush=True,
        )
        while (request := guard.approvals.get(response.approval_id)).status == "pending":
            time.sleep(0.2)
        print(f"The request was {request.status}. Sending the same call again.")
        response = guard.call(*call)
    print(response.result or response.error)
