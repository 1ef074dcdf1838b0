"""What a call takes from a store. A store grants a list of claims all together or not at all."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

# The first part is the key's space: text that the host chose, which a store may keep in the
# clear. The other parts come from users.
Key = tuple[str | None, ...]


@dataclass(slots=True)
class Rate:
    """One of the `limit` calls in any `seconds`."""

    key: Key
    limit: int
    seconds: float


@dataclass(slots=True)
class Budget:
    """`amount` of the `limit` that may be spent in any `seconds`, or ever.

    With no limit the amount is only counted, and may be negative to correct an earlier one.
    """

    key: Key
    limit: Decimal | None
    amount: Decimal
    seconds: float | None = None


@dataclass(slots=True)
class Lease:
    """One of `limit` places, kept until it is released or its process dies."""

    key: Key
    limit: int
    holder: str


@dataclass(slots=True)
class Swap:
    """Change a record from `old` to `new`. None stands for no record, and for no expiry."""

    key: Key
    old: bytes | None = field(repr=False)
    new: bytes | None = field(repr=False)
    ttl: float | None = None


Claim = Rate | Budget | Lease | Swap


class Shortfall(NamedTuple):
    """The first claim that could not be granted, and the seconds until it could, if known."""

    position: int
    retry_after: float | None = None


class Spending(NamedTuple):
    key: Key
    spent: Decimal
    limit: Decimal | None
