"""Keeps a process's leases alive for as long as it is."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from airlock.core.claims import Claim, Key, Lease
from airlock.core.errors import StoreError

_RENEWALS = 6  # in the life of a lease, so that several may fail


class Heartbeat:
    """One thread, which runs only while leases are held."""

    def __init__(self, renew: Callable[[Sequence[Lease]], None], seconds: float) -> None:
        self._renew = renew
        self._pause = seconds / _RENEWALS
        self._held: dict[tuple[Key, str], Lease] = {}
        self._lock = threading.Lock()
        self._beating = False

    def hold(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            if type(claim) is Lease:
                with self._lock:
                    if not self._beating:
                        threading.Thread(None, self._beat, "airlock-leases", daemon=True).start()
                        self._beating = True
                    self._held[claim.key, claim.holder] = claim

    def drop(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            if type(claim) is Lease:
                self._held.pop((claim.key, claim.holder), None)

    def _beat(self) -> None:
        while True:
            time.sleep(self._pause)
            with self._lock:
                if not (leases := list(self._held.values())):
                    self._beating = False
                    return
            with suppress(StoreError):
                self._renew(leases)
