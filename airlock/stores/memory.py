"""The store of one process. It starts no threads: calls sweep out what has expired."""

from __future__ import annotations

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import chain, islice
from math import inf
from typing import Any, TypeVar

from airlock.core.claims import Budget, Claim, Key, Lease, Rate, Shortfall, Spending, Swap
from airlock.stores.forks import reset_after_fork

_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 600.0  # between sweeps
_RANDOM_SECRET = os.urandom(32)
_BAG_BYTES = 128 << 20  # for all bags together; past it, those written longest ago are dropped
_ITEM_OVERHEAD = 200
# A moving budget keeps this many sums at most. Each expires with its newest part, so never early.
BUDGET_SLICES = 1440


class _Window:
    __slots__ = ("ends", "expires")

    def __init__(self) -> None:
        self.ends: list[float] = []  # not a deque, which takes 600 bytes when empty
        self.expires = 0.0

    def wait(self, claim: Rate, now: float) -> float | None:
        if len(self.ends) < claim.limit:
            return None
        wait = self.ends[-claim.limit] - now if claim.limit else inf
        return wait if wait > 0 else None

    def take(self, claim: Rate, now: float) -> None:
        self.expires = end = now + claim.seconds
        ends = self.ends
        ends.append(end)
        if ends[middle := len(ends) >> 1] <= now:
            del ends[:middle]

    def give_back(self, claim: Rate, now: float) -> None:
        if self.ends:
            self.ends.pop()


class _Account:
    __slots__ = ("expires", "limit", "slices", "spent")

    def __init__(self) -> None:
        self.slices: list[list[Any]] = []  # [opened, ends, amount]
        self.spent = Decimal(0)
        self.limit: Decimal | None = None
        self.expires = 0.0

    def total(self, now: float) -> Decimal:
        while self.slices and self.slices[0][1] <= now:
            self.spent -= self.slices.pop(0)[2]
        return self.spent

    def wait(self, claim: Budget, now: float) -> float | None:
        after = self.total(now) + claim.amount
        if claim.limit is None or after <= claim.limit:
            return None
        for _, ends, amount in self.slices:
            after -= amount
            if after <= claim.limit:
                return float(ends - now)
        return inf

    def take(self, claim: Budget, now: float) -> None:
        if claim.amount < 0:
            self._refund(-claim.amount)
            return
        seconds = inf if claim.seconds is None else claim.seconds
        if not self.slices or now - self.slices[-1][0] >= seconds / BUDGET_SLICES:
            self.slices.append([now, 0.0, Decimal(0)])
        newest = self.slices[-1]
        self.expires = newest[1] = now + seconds
        newest[2] += claim.amount
        self.spent += claim.amount
        if claim.limit is not None:
            self.limit = claim.limit

    def give_back(self, claim: Budget, now: float) -> None:
        self._refund(claim.amount)

    def _refund(self, amount: Decimal) -> None:
        for part in reversed(self.slices):
            returned = min(amount, part[2])
            part[2] -= returned
            self.spent -= returned
            amount -= returned
            if not amount:
                return


class _Places:
    __slots__ = ("expires", "holders")

    def __init__(self) -> None:
        self.holders: set[str] = set()
        self.expires = 0.0

    def wait(self, claim: Lease, now: float) -> float | None:
        return None if len(self.holders) < claim.limit else inf

    def take(self, claim: Lease, now: float) -> None:
        self.holders.add(claim.holder)
        self.expires = inf

    def give_back(self, claim: Lease, now: float) -> None:
        self.holders.discard(claim.holder)
        self.expires = inf if self.holders else 0.0


class _Record:
    __slots__ = ("expires", "value")

    def __init__(self) -> None:
        self.value: bytes | None = None
        self.expires = 0.0

    def read(self, now: float) -> bytes | None:
        return self.value if now < self.expires else None

    def wait(self, claim: Swap, now: float) -> float | None:
        return None if self.read(now) == claim.old else inf

    def take(self, claim: Swap, now: float) -> None:
        self.value = claim.new
        self.expires = 0.0 if claim.new is None else inf if claim.ttl is None else now + claim.ttl

    def give_back(self, claim: Swap, now: float) -> None:
        if self.read(now) == claim.new:
            self.take(Swap(claim.key, claim.new, claim.old, claim.ttl), now)


class _Bag:
    __slots__ = ("expires", "items", "size")

    def __init__(self) -> None:
        self.items: OrderedDict[str, bytes] = OrderedDict()
        self.size = 0
        self.expires = 0.0


_ENTRY_TYPES: dict[type, Any] = {Rate: _Window, Budget: _Account, Lease: _Places, Swap: _Record}
_Entry = TypeVar("_Entry", _Account, _Record)


class MemoryStore:
    """See `airlock.core.ports.Store` for what each operation promises."""

    blocking = False

    def __init__(self) -> None:
        self.secret = _process_secret()
        self._entries: dict[Key, Any] = {}
        self._bags: OrderedDict[Key, _Bag] = OrderedDict()
        self._bag_bytes = 0
        self._next_sweep = -inf
        self._room = 0  # for entries, before the next sweep is planned again
        reset_after_fork(self, MemoryStore._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def reserve(
        self, claims: Sequence[Claim], now: float | None = None, dry: bool = False
    ) -> Shortfall | None:
        with self._lock:
            if now is None:
                now = time.time()
            if now >= self._next_sweep:
                self._sweep(now)
            elif len(self._entries) > self._room:
                self._next_sweep = min(self._next_sweep, self._plan(now))
            entries = self._entries
            for claim in claims:
                entry = entries.get(claim.key)
                if entry is None:
                    entry = entries[claim.key] = _ENTRY_TYPES[type(claim)]()
                wait = entry.wait(claim, now)
                if wait is not None:
                    return Shortfall(claims.index(claim), None if wait == inf else wait)
            if not dry:
                for claim in claims:
                    entries[claim.key].take(claim, now)
        return None

    def release(self, claims: Sequence[Claim], now: float | None = None) -> None:
        with self._lock:
            for claim in claims:
                # A record that the claim deleted may have been swept since.
                if claim.key not in self._entries:
                    self._entries[claim.key] = _ENTRY_TYPES[type(claim)]()
                self._entries[claim.key].give_back(claim, moment(now))

    def spending(self, space: str | None = None, now: float | None = None) -> list[Spending]:
        with self._lock:
            accounts = self._live(_Account, space, moment(now))
            return [Spending(key, a.total(moment(now)), a.limit) for key, a in accounts.items()]

    def get(self, key: Key, now: float | None = None) -> bytes | None:
        with self._lock:
            record: _Record | None = self._entries.get(key)
            return record.read(moment(now)) if record else None

    def records(self, space: str, now: float | None = None) -> list[bytes]:
        with self._lock:
            records = self._live(_Record, space, moment(now)).values()
            return [record.value for record in records if record.value is not None]

    def remember(
        self,
        bag: Key,
        items: Mapping[str, bytes],
        ttl: float,
        capacity: int,
        now: float | None = None,
    ) -> int:
        with self._lock:
            now = moment(now)
            if now >= self._next_sweep:
                self._sweep(now)
            held = self._drop(bag)
            if held is None or held.expires <= now:
                held = _Bag()
            for name, value in items.items():
                if (old := held.items.pop(name, None)) is not None:
                    held.size -= len(old) + _ITEM_OVERHEAD
                held.items[name] = value
                held.size += len(value) + _ITEM_OVERHEAD
            dropped = 0
            while len(held.items) > capacity or held.size > _BAG_BYTES:
                held.size -= len(held.items.popitem(last=False)[1]) + _ITEM_OVERHEAD
                dropped += 1
            while self._bag_bytes + held.size > _BAG_BYTES:
                self._drop(next(iter(self._bags)))
            held.expires = now + ttl
            self._bags[bag] = held
            self._bag_bytes += held.size
            return dropped

    def recall(
        self, bag: Key, names: Sequence[str], now: float | None = None
    ) -> list[bytes | None]:
        with self._lock:
            held = self._bags.get(bag)
            if held is None or held.expires <= moment(now):
                return [None] * len(names)
            return [held.items.get(name) for name in names]

    def _drop(self, bag: Key) -> _Bag | None:
        held = self._bags.pop(bag, None)
        if held:
            self._bag_bytes -= held.size
        return held

    def _live(self, kind: type[_Entry], space: str | None, now: float) -> dict[Key, _Entry]:
        return {
            key: entry
            for key, entry in self._entries.items()
            if type(entry) is kind and space in (None, key[0]) and now < entry.expires
        }

    def _sweep(self, now: float) -> None:
        # A new dict, since one that has had keys deleted keeps its size.
        self._entries = {key: e for key, e in self._entries.items() if now < e.expires}
        for key in [key for key, bag in self._bags.items() if bag.expires <= now]:
            self._drop(key)
        self._next_sweep = self._plan(now)

    def _plan(self, now: float) -> float:
        """When a quarter will have expired, so that a sweep's cost is in step with its yield."""
        count = len(self._entries) + len(self._bags)
        self._room = 2 * count + 100
        kept = islice(chain(self._entries.values(), self._bags.values()), 0, None, count // 100 + 1)
        sample = sorted(entry.expires for entry in kept) or [now]
        wait: float = sample[len(sample) // 4] - now
        return now + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)


def moment(now: float | None) -> float:
    return time.time() if now is None else now


def _process_secret() -> bytes:
    """With AIRLOCK_KEY, the one that a shared store has."""
    if os.environ.get("AIRLOCK_KEY", "").strip():
        from airlock.stores.keys import Keys, key_from_environment

        return Keys(key_from_environment()).shared
    return _RANDOM_SECRET
