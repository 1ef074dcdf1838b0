"""What the stores that several processes share have in common.

This half hashes, encrypts, renews leases and reports faults. A backend does the atomic part.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar, TypeVar

from airlock.core.claims import Claim, Key, Lease, Shortfall, Spending
from airlock.core.errors import SetupError, StoreError
from airlock.core.quantities import to_seconds
from airlock.stores.amounts import from_units
from airlock.stores.forks import reset_after_fork
from airlock.stores.keys import Keys
from airlock.stores.leases import Heartbeat

FORMAT = 1
TIMEOUT = 2.0
LEASE_SECONDS = 15.0
_PROBE_WAIT = 0.1

Result = TypeVar("Result")
Account = tuple[bytes, bytes, int, int | None]  # id, label, units spent, units allowed
Items = list[tuple[bytes, bytes]]  # of a bag: names, and sealed values


class Unsuitable(StoreError):
    """The store answers, but will not do until someone changes the set-up."""


class SharedStore(ABC):
    """See `airlock.core.ports.Store` for what each operation promises."""

    blocking = True
    _faults: ClassVar[tuple[type[Exception], ...]]  # how the backend's library reports one

    def __init__(self, name: str, keys: Keys, timeout: float, lease_seconds: float) -> None:
        self.secret = keys.shared
        self._name = name
        self._keys = keys
        self._timeout = to_seconds("timeout", timeout)
        self._lease_seconds = to_seconds("lease_seconds", lease_seconds)
        if not (self._timeout and self._lease_seconds):
            raise SetupError("timeout and lease_seconds must be more than 0.")
        self._failing = False
        reset_after_fork(self, type(self)._unshare)

    def _open(self) -> None:
        """Raise for a mistake in set-up. A store that is only down just refuses calls."""
        try:
            self._attempt(self._greet)
        except Unsuitable as error:
            raise SetupError(str(error)) from None
        except StoreError:
            pass

    def __repr__(self) -> str:
        return f"<{self._name}>"

    def reserve(
        self, claims: Sequence[Claim], now: float | None = None, dry: bool = False
    ) -> Shortfall | None:
        shortfall = self._attempt(self._reserve, claims, now, dry)
        if shortfall is None and not dry:
            self._heartbeat.hold(claims)
        return shortfall

    def release(self, claims: Sequence[Claim], now: float | None = None) -> None:
        self._heartbeat.drop(claims)  # first, so that they expire if the store is down
        self._attempt(self._release, claims, now)

    def spending(self, space: str | None = None, now: float | None = None) -> list[Spending]:
        return [
            Spending(
                self._keys.unlabel(label, id),
                from_units(spent),
                None if limit is None else from_units(limit),
            )
            for id, label, spent, limit in self._attempt(self._accounts, space, now)
        ]

    def get(self, key: Key, now: float | None = None) -> bytes | None:
        id = self._keys.id(key)
        sealed = self._attempt(self._record, id, now)
        return None if sealed is None else self._keys.open(sealed, id)

    def records(self, space: str, now: float | None = None) -> list[bytes]:
        found = self._attempt(self._records, space, now)
        return [self._keys.open(sealed, id) for id, sealed in found]

    def remember(
        self,
        bag: Key,
        items: Mapping[str, bytes],
        ttl: float,
        capacity: int,
        now: float | None = None,
    ) -> int:
        id, seal = self._keys.id(bag), self._keys.seal
        names = [name.encode() for name in items]
        sealed = [(n, seal(value, id, n)) for n, value in zip(names, items.values(), strict=True)]
        return self._attempt(self._remember, id, sealed, ttl, capacity, now)

    def recall(
        self, bag: Key, names: Sequence[str], now: float | None = None
    ) -> list[bytes | None]:
        id, asked = self._keys.id(bag), [name.encode() for name in names]
        found = zip(asked, self._attempt(self._recall, id, asked, now), strict=True)
        return [None if sealed is None else self._keys.open(sealed, id, n) for n, sealed in found]

    def _attempt(self, operation: Callable[..., Result], *arguments: object) -> Result:
        """While the store is failing, one caller at a time waits for it; the rest fail quickly."""
        probe = self._probe if self._failing else None
        if probe and not probe.acquire(timeout=_PROBE_WAIT):
            raise StoreError(f"{self._name} is unavailable.")
        if probe and not self._failing:
            probe.release()
            probe = None
        try:
            result = operation(*arguments)
            self._failing = False
            return result
        except self._faults as error:
            self._failing = True
            raise StoreError(f"{self._name} is unavailable: {error}") from None
        finally:
            if probe:
                probe.release()

    def _check_format(self, version: int) -> None:
        if version > FORMAT:
            raise Unsuitable(
                f"{self._name} is of format {version}, and this Airlock knows format {FORMAT}. "
                "Upgrade Airlock."
            )

    def _wrong_key(self) -> Unsuitable:
        advice = "Set AIRLOCK_KEY to that key, or use a new store."
        return Unsuitable(f"{self._name} was made with another key. {advice}")

    def _unshare(self) -> None:
        """Make what a forked child must not share with its parent."""
        self._probe = threading.Lock()
        self._heartbeat = Heartbeat(partial(self._attempt, self._renew), self._lease_seconds)

    @abstractmethod
    def _greet(self) -> None:
        """Raise `Unsuitable` if this store will not do."""

    @abstractmethod
    def _reserve(self, claims: Sequence[Claim], now: float | None, dry: bool) -> Shortfall | None:
        """Leases always go by the store's own clock, as only that shows a process to be dead."""

    @abstractmethod
    def _release(self, claims: Sequence[Claim], now: float | None) -> None: ...

    @abstractmethod
    def _renew(self, leases: Sequence[Lease]) -> None: ...

    @abstractmethod
    def _accounts(self, space: str | None, now: float | None) -> Iterable[Account]: ...

    @abstractmethod
    def _record(self, id: bytes, now: float | None) -> bytes | None: ...

    @abstractmethod
    def _records(self, space: str, now: float | None) -> Iterable[tuple[bytes, bytes]]: ...

    @abstractmethod
    def _remember(
        self, id: bytes, items: Items, ttl: float, capacity: int, now: float | None
    ) -> int: ...

    @abstractmethod
    def _recall(self, id: bytes, names: list[bytes], now: float | None) -> list[bytes | None]: ...
