"""Spending against budgets, as the store counts it."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

from airlock.console.sign_in import Viewer
from airlock.core.ports import Store


class Account(NamedTuple):
    name: str
    holder: str
    spent: Decimal
    limit: Decimal | None

    @property
    def share(self) -> float:
        if self.limit is None:
            return 0
        return min(float(self.spent / self.limit), 1) if self.limit else 1


def accounts(store: Store, viewer: Viewer) -> list[Account]:
    """The fullest first. A total over all workspaces is kept from the members of any one."""
    found = []
    for (space, *holder), spent, limit in store.spending():
        kind, _, name = str(space).partition(":")
        if kind == "budget":
            name = name.replace("::", "").partition(":")[2]  # what follows the policy's name
        elif kind != "cost" or holder:  # a sub-agent's calls, or one tool's part of a total
            continue
        if viewer.sees(holder[0] if holder else None):
            found.append(Account(name, " · ".join(filter(None, holder)), spent, limit))
    return sorted(found, key=lambda account: (-account.share, account.name, account.holder))
