"""One session's flags and bags of values, kept in the store as keyed hashes.

Losing the bags of the user's words, of results or of origins only takes permission away. The bag
of state is the one that forbids, so its loss must show. Its first item is written once, which makes
it the first to go when the bag overflows or expires; a record that outlives the bags, and this
process's own memory, then tell that the session is not a new one.
"""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from hashlib import blake2b, blake2s
from itertools import islice
from weakref import WeakKeyDictionary

from airlock.core.claims import Swap
from airlock.core.context import AirlockContext
from airlock.core.errors import StoreError
from airlock.core.ports import Now, Store
from airlock.flow.values import to_bytes

CAPACITY = {"state": 100_000, "user": 100_000, "results": 100_000, "origins": 10_000}
_HOUR = 3600
_IDLE = 7 * 24 * _HOUR  # bags last this long after they were last renewed
_MONTH = 30 * 24  # hours between renewals of the record, since a store syncs each to its disk
_REMEMBERED = 4 * _MONTH * _HOUR
_WITNESSED = 50_000
_VERSION = b"1"
_FLAGS = ("begun", "renewed", "untrusted", "skimmed", "private", "wrote", "overflowed")

_witnessed: WeakKeyDictionary[Store, OrderedDict[str, None]] = WeakKeyDictionary()


class Session:
    """Its flags are as they were when it was made."""

    def __init__(self, store: Store, now: Now, context: AirlockContext) -> None:
        self._store, self._now = store, now()
        identity = to_bytes(repr(context.session))
        digest = blake2b(identity, key=store.secret, person=b"airlock-flow").digest()
        self._id, self._key = digest[:16].hex(), digest[32:]
        flags = self._recall("state", _FLAGS)
        self._new = flags[0] is None and not self._has_existed()
        if flags[0] is None and not self._new:  # another call may have begun it in between
            flags = self._recall("state", _FLAGS)
        version, self._renewed, untrusted, skimmed, private, wrote, overflowed = flags
        if version not in (None, _VERSION.decode()):
            raise StoreError("A newer version of Airlock wrote this session's flow labels.")
        # The last source of untrusted content, of more than could be indexed, and of private data.
        self.untrusted, self.skimmed, self.private = untrusted, skimmed, private
        self.lost = version is None and not self._new
        self.wrote = bool(wrote or self.lost)
        self.tainted = bool(untrusted or overflowed or self.lost)

    def _has_existed(self) -> bool:
        witnessed = self._id in _witnessed.get(self._store, ())
        return witnessed or self._store.get(("flow", self._id), self._now) is not None

    def keep_alive(self) -> None:
        """Begin the session or, at most once an hour, put off its expiry."""
        hour = int(time.time() if self._now is None else self._now) // _HOUR
        renewal = {"renewed": b"%d" % hour}
        if self._new:
            self._remember("state", {"begun": _VERSION, **renewal})
        elif self._renewed != str(hour):
            for bag in ("state", "user", "results"):
                self._remember(bag, renewal)
        if self._renewed is None or int(self._renewed) // _MONTH != hour // _MONTH:
            old = self._store.get(("flow", self._id), self._now)
            self._store.reserve([Swap(("flow", self._id), old, _VERSION, _REMEMBERED)], self._now)
        seen = _witnessed.setdefault(self._store, OrderedDict())
        seen[self._id] = None
        if len(seen) > _WITNESSED:
            seen.popitem(last=False)

    def mark(self, flag: str, source: str) -> None:
        self._remember("state", {flag: to_bytes(source)})

    def put(self, bag: str, values: Iterable[bytes], source: str, label: str = "") -> bool:
        """Note that `source` supplied `values`. False if the bag had no room for all."""
        names = [name + label for name in self._hashes(islice(values, CAPACITY[bag] + 1))]
        return not (names and self._remember(bag, dict.fromkeys(names, to_bytes(source))))

    def get(
        self, bag: str, values: Iterable[bytes], labels: Sequence[str] = ("",)
    ) -> list[str | None]:
        """For each value and then each label, the source that `put` noted."""
        names = [name + label for name in self._hashes(values) for label in labels]
        return self._recall(bag, names) if names else []

    def _hashes(self, values: Iterable[bytes]) -> list[str]:
        # BLAKE2 is a sound MAC with its key as a prefix, which costs half of its keyed mode.
        return [blake2s(self._key + value).hexdigest()[:24] for value in values]

    def _remember(self, bag: str, items: dict[str, bytes]) -> int:
        key = (f"flow-{bag}", self._id)
        return self._store.remember(key, items, _IDLE, CAPACITY[bag], self._now)

    def _recall(self, bag: str, names: Sequence[str]) -> list[str | None]:
        items = self._store.recall((f"flow-{bag}", self._id), names, self._now)
        return [None if item is None else item.decode(errors="replace") for item in items]
