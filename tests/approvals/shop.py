"""A guard with a refund tool, for the tests of approvals."""

from decimal import Decimal

from airlock import Airlock, AirlockContext

ADA = AirlockContext(user_id="ada", workspace_id="acme", roles=["support"])
BOSS = AirlockContext(user_id="boss", workspace_id="acme", roles=["director"])
POLICY = """
version: 1
default: allow
roles: {support: {}, manager: {}, director: {inherits: [manager]}}
rules:
  - {id: large, ask: refund, when: args.amount > 100, approvers: [manager]}
  - {id: huge, deny: refund, when: args.amount > 5000}
  - {id: confirm, ask: cancel}
"""


class Shop:
    def __init__(self, folder, policy=POLICY, **settings):
        self.path = folder / "shop.yaml"
        self.path.write_text(policy)
        self.guard = Airlock(policy=self.path, **settings)
        self.approvals = self.guard.approvals
        self.paid = []

        @self.guard.tool(effect="irreversible", risk="high")
        def refund(order_id: str, amount: Decimal, note: str = ""):
            self.paid.append(amount)

    def args(self, amount, **more):
        return {"order_id": "A1", "amount": amount, **more}

    def refund(self, amount, **more):
        return self.guard.call("refund", self.args(amount, **more))

    def rewrite(self, policy):
        self.path.write_text(policy)
        self.guard.reload()
