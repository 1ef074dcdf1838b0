"""The stage that takes everything a call has claimed, all or none."""

from __future__ import annotations

from airlock.core.call import Call
from airlock.core.claims import Claim, Lease
from airlock.core.ports import Now, Store


class _Reservation:
    __slots__ = ("_claims", "_now", "_store")

    def __init__(self, store: Store, claims: list[Claim], now: Now) -> None:
        self._store = store
        self._claims = claims
        self._now = now

    def release(self) -> None:
        self._store.release(self._claims, self._now())

    def settle(self, call: Call) -> None:
        for claim in self._claims:
            if type(claim) is Lease:
                self._store.release([c for c in self._claims if type(c) is Lease], self._now())
                return


def reserve(now: Now, dry: bool, call: Call) -> None:
    """One operation for each store. There are several only where all of them are in memory."""
    waiting = call.claims
    while waiting:
        store = waiting[0][0]
        claims = [claim for owner, claim, _ in waiting if owner is store]
        shortfall = store.reserve(claims, now(), dry)
        if shortfall is None:
            if not dry:
                call.holds += (_Reservation(store, claims, now),)
            if len(claims) == len(waiting):
                return
            waiting = tuple(entry for entry in waiting if entry[0] is not store)
        else:
            short = next(entry for entry in waiting if entry[1] is claims[shortfall.position])
            short[2](call, shortfall.retry_after)
            # It returned, so the limit is only shadowed: go on without it.
            waiting = tuple(entry for entry in waiting if entry is not short)
            call.claims = tuple(entry for entry in call.claims if entry is not short)
