"""The tool, the policy and the model's calls that the frameworks' examples share."""

from pathlib import Path

POLICY = Path(__file__).with_name("refunds.yaml")

# A misspelt parameter, which a framework would drop; then a refund that needs approval.
CALLS = [
    {"order_id": "A1", "amount": 20, "dryrun": True},
    {"order_id": "A1", "amount": 200, "dry_run": False},
]


def refund(order_id: str, amount: int, dry_run: bool = False) -> str:
    """Refund an order."""
    return f"{'Would refund' if dry_run else 'Refunded'} {amount} to ada@example.com for {order_id}"
