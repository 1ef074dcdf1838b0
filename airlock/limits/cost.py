"""What calls cost, and the tracker that holds them to a budget."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from decimal import Decimal

from airlock import telemetry
from airlock.core.call import Call, Refuse, Step, running
from airlock.core.claims import Budget
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.facts import Cost, cost_of
from airlock.core.ports import Now, Store
from airlock.core.quantities import to_amount
from airlock.stores.memory import MemoryStore


def report_cost(amount: Decimal | float) -> None:
    """Inside a tool: say what this call really cost, in place of its declared cost."""
    cost = to_amount("The cost", amount)
    if call := running.get():
        call.report(cost)


def price(cost: Cost | None) -> Step:
    """The stage that works out `call.cost`."""
    declared = Decimal(1) if cost is None else cost

    def step(call: Call) -> None:
        try:
            call.cost = cost_of(declared, call.args)
        except SetupError:
            error = "The cost of this call is negative, huge or not a number."
            raise Refusal("budget_exceeded", error, "Send amounts that are zero or more.") from None

    return step


def charge(call: Call, store: Store, now: Now, claims: list[Budget], refuse: Refuse) -> None:
    """Claim the call's cost from budgets, and correct them if the tool reports another."""
    call.claims += tuple((store, claim, refuse) for claim in claims)
    call.holds += (_Correction(store, now, claims),)


@dataclass(slots=True)
class _Correction:
    store: Store
    now: Now
    claims: list[Budget]

    def release(self) -> None:
        """The reservation gives the claims back."""

    def settle(self, call: Call) -> None:
        if call.cost is None or not (change := call.cost - self.claims[0].amount):
            return
        taken = [claim for _, claim, _ in call.claims if claim in self.claims]
        self.store.reserve([Budget(c.key, None, change, c.seconds) for c in taken], self.now())


@dataclass(frozen=True)
class BudgetConfig:
    hard_limit: Decimal | float | None = None
    soft_limit: Decimal | float | None = None

    def __post_init__(self) -> None:
        vars(self).update({n: to_amount(n, v) for n, v in vars(self).items() if v is not None})


class CostTracker:
    """Adds up what calls cost. In a guard's `store` its totals go by `name`."""

    def __init__(self, budget: BudgetConfig | None = None, *, name: str = "default") -> None:
        self.budget = budget or BudgetConfig()
        if not isinstance(self.budget, BudgetConfig):
            raise SetupError("budget must be a BudgetConfig, such as BudgetConfig(hard_limit=10).")
        self.name = name
        self._space = f"cost:{name}"
        self._store: Store = MemoryStore()
        self._bound_to: list[object] = []
        self._unwarned = threading.Lock()

    @property
    def spent(self) -> Decimal:
        return sum(self.by_tool.values(), Decimal(0))

    @property
    def remaining(self) -> Decimal | None:
        """None where there is no hard limit."""
        limit = self.budget.hard_limit
        return None if limit is None else max(Decimal(limit) - self.spent, Decimal(0))

    @property
    def by_tool(self) -> dict[str, Decimal]:
        accounts = self._store.spending(self._space)
        return {str(key[1]): spent for key, spent, _ in accounts if len(key) > 1}

    def keep_in(self, store: Store | None, given_as: object) -> None:
        """Use a guard's store. One tracker has one total, so all of its guards must agree."""
        if not self._bound_to:
            self._bound_to.append(given_as)
            self._store = store or self._store
        elif self._bound_to[0] != given_as:
            raise SetupError("Guards that share a cost tracker must be given the same store.")

    def claim(self, call: Call) -> None:
        """The stage that claims a call's cost."""
        cost, limit = call.cost or Decimal(0), self.budget.hard_limit
        total = Budget((self._space,), None if limit is None else Decimal(limit), cost)
        own = Budget((self._space, call.tool.name), None, cost)
        charge(call, self._store, _store_time, [total, own], self._refuse)

    def warn(self, call: Call) -> None:
        """The stage that logs, once, that the soft limit has been passed."""
        limit = self.budget.soft_limit
        if limit is None or self._unwarned.locked():
            return
        passed = self._store.reserve([Budget((self._space,), Decimal(limit), Decimal(0))], dry=True)
        if passed and self._unwarned.acquire(blocking=False):
            telemetry.warn("soft_limit_passed", tracker=self.name, soft_limit=str(limit))

    def _refuse(self, call: Call, retry_after: float | None) -> None:
        error = f"This call costs {call.cost}, which is more than is left of the budget."
        raise Refusal("budget_exceeded", error, DO_NOT_RETRY)


def _store_time() -> None:
    """A tracker's budget never expires, so it needs no clock."""
