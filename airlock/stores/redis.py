"""The store of many machines: Redis or Valkey. Its logic is in `redis.lua`."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from airlock.core.claims import Budget, Claim, Lease, Rate, Shortfall, Swap
from airlock.core.errors import SetupError
from airlock.core.quantities import to_seconds
from airlock.stores.amounts import amount_units, limit_units
from airlock.stores.keys import HOW_TO_MAKE_ONE, Keys, key_from_environment
from airlock.stores.memory import BUDGET_SLICES
from airlock.stores.redis_link import FAULTS, Link
from airlock.stores.shared import (
    FORMAT,
    LEASE_SECONDS,
    TIMEOUT,
    Account,
    Items,
    SharedStore,
    Unsuitable,
)

_LIMBS = struct.Struct("<dddd")
_BASE = 10**15
_PAGE = b"500"


class RedisStore(SharedStore):
    """Deployments that share a database but not their state each take their own `prefix`."""

    _faults = FAULTS

    def __init__(
        self,
        url: str,
        *,
        prefix: str = "airlock",
        timeout: float = TIMEOUT,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        if not (secret := key_from_environment()):
            raise SetupError(
                "The Redis store needs AIRLOCK_KEY: a long secret, the same on every machine. "
                + HOW_TO_MAKE_ONE
            )
        keys = Keys(secret)
        self._prefix = f"{prefix}:".encode()
        mark = f"{FORMAT}:{keys.fingerprint}"
        self._link = Link(url, self._prefix, mark, to_seconds("timeout", timeout))
        super().__init__(f"Redis store {self._link.address}", keys, timeout, lease_seconds)
        self._open()

    def _unshare(self) -> None:
        super()._unshare()
        self._link.forget_connections()

    def _greet(self) -> None:
        if flaw := self._link.flaw():
            raise Unsuitable(f"{self._name} {flaw}")
        self._run("records", None)

    def _run(self, operation: str, now: float | None, *request: Any) -> list[Any]:
        status, results = self._link.run(operation, now, *request)
        if status != b"ok":
            version = results[0].partition(b":")[0]
            self._check_format(int(version) if version.isdigit() else FORMAT)
            raise self._wrong_key()
        return results

    def _key(self, kind: bytes, id: bytes) -> bytes:
        return b"%b%b:%b" % (self._prefix, kind, id.hex().encode())

    def _index(self, kind: bytes, space: str | None) -> bytes:
        return b"%b%b:%b" % (self._prefix, kind, str(space).encode(errors="backslashreplace"))

    def _describe(self, claim: Claim) -> tuple[dict[str, Any], list[bytes], list[bytes]]:
        """A claim as the script takes it: settings, keys and binary values."""
        id = self._keys.id(claim.key)
        told: dict[str, Any]
        if type(claim) is Rate:
            told = {"kind": "rate", "limit": claim.limit, "seconds": claim.seconds}
            return told, [self._key(b"rate", id)], []
        if type(claim) is Lease:
            told = {"kind": "lease", "limit": claim.limit, "seconds": self._lease_seconds}
            return told | {"holder": claim.holder}, [self._key(b"lease", id)], []
        if type(claim) is Budget:
            units = amount_units(claim.amount)
            told = {"kind": "budget", "sign": -1 if units < 0 else 1, "slices": BUDGET_SLICES}
            cap = b"" if claim.limit is None else _to_limbs(limit_units(claim.limit))
            index = self._index(b"budgets", claim.key[0])
            return (
                told | _lifetime(claim.seconds),
                [self._key(b"budget", id), index, self._prefix + b"budgets"],
                [_to_limbs(abs(units)), cap, self._keys.label(claim.key, id)],
            )
        assert isinstance(claim, Swap)
        return (
            {"kind": "swap"} | _lifetime(claim.ttl),
            [self._key(b"record", id), self._index(b"records", claim.key[0])],
            [b"" if v is None else self._keys.seal(v, id) for v in (claim.old, claim.new)],
        )

    def _run_claims(self, operation: str, claims: Sequence[Claim], now: float | None) -> list[Any]:
        settings, all_keys, all_values = [], [], []
        for told, keys, values in map(self._describe, claims):
            told["keys"], told["values"] = len(keys), len(values)
            settings.append(told)
            all_keys += keys
            all_values += values
        return self._run(operation, now, all_keys, all_values, settings)

    def _reserve(self, claims: Sequence[Claim], now: float | None, dry: bool) -> Shortfall | None:
        if not (short := self._run_claims("check" if dry else "reserve", claims, now)):
            return None
        return Shortfall(short[0], None if (wait := float(short[1])) == inf else wait)

    def _release(self, claims: Sequence[Claim], now: float | None) -> None:
        self._run_claims("release", claims, now)

    def _renew(self, leases: Sequence[Lease]) -> None:
        self._run_claims("renew", leases, None)

    def _pages(self, index: bytes) -> Iterator[list[bytes]]:
        """A page at a time, so that other clients get their turn. A member may come twice."""
        cursor = None
        while cursor != b"0":
            cursor, scored = self._link.command(b"ZSCAN", index, cursor or b"0", b"COUNT", _PAGE)
            yield scored[::2]

    def _listed(self, operation: str, index: bytes, now: float | None) -> dict[bytes, Any]:
        """By id, what the operation finds for each key in an index."""
        return {
            bytes.fromhex(key.rpartition(b":")[2].decode()): found
            for keys in self._pages(index)
            for key, found in zip(keys, self._run(operation, now, keys), strict=True)
            if found
        }

    def _accounts(self, space: str | None, now: float | None) -> list[Account]:
        indexes = {self._index(b"budgets", space)}
        if space is None:
            indexes = {index for page in self._pages(self._prefix + b"budgets") for index in page}
        return [
            (id, label, _from_limbs(spent), cap and _from_limbs(cap))
            for index in indexes
            for id, (spent, label, cap) in self._listed("accounts", index, now).items()
        ]

    def _record(self, id: bytes, now: float | None) -> bytes | None:
        return self._run("records", now, [self._key(b"record", id)])[0] or None

    def _records(self, space: str, now: float | None) -> list[tuple[bytes, bytes]]:
        return list(self._listed("records", self._index(b"records", space), now).items())

    def _remember(
        self, id: bytes, items: Items, ttl: float, capacity: int, now: float | None
    ) -> int:
        keys = [self._key(b"bag", id), self._key(b"order", id)]
        values = [part for item in items for part in item]
        settings = {"seconds": ttl, "capacity": capacity}
        return int(self._run("remember", now, keys, values, settings)[0])

    def _recall(self, id: bytes, names: list[bytes], now: float | None) -> list[bytes | None]:
        return self._run("recall", now, [self._key(b"bag", id)], names)


def _lifetime(seconds: float | None) -> dict[str, Any]:
    return {} if seconds in (None, inf) else {"seconds": seconds}


def _to_limbs(units: int) -> bytes:
    high, low = divmod(units, _BASE * _BASE)
    return _LIMBS.pack(*divmod(high, _BASE), *divmod(low, _BASE))


def _from_limbs(packed: bytes) -> int:
    a, b, c, d = map(int, _LIMBS.unpack(packed))
    return ((a * _BASE + b) * _BASE + c) * _BASE + d
