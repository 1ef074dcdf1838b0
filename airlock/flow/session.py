"""One session's labels, kept in the store as keyed hashes.

Losing the bags of the user's words, of results or of origins only takes permission away. The bag
of state is the one that forbids, so its loss must show. Its first item is written once, which makes
it the first to go when the bag overflows or expires; a record that outlives the bags, and this
process's own memory, then tell that the session is not a new one.
"""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Collection, Iterable
from enum import IntEnum
from hashlib import blake2b, blake2s
from typing import NamedTuple
from weakref import WeakKeyDictionary

from airlock.core.claims import Swap
from airlock.core.context import AirlockContext
from airlock.core.errors import StoreError
from airlock.core.ports import Now, Store
from airlock.flow import echo
from airlock.flow.values import to_bytes

IDLE = 7 * 86_400.0  # labels last this long after a session's last call
REMEMBERED = 90 * 86_400.0  # and the fact that there was such a session, this long
CAPACITY = {"state": 100_000, "user": 100_000, "results": 100_000, "origins": 10_000}
_ORIGINS_PER_RESULT = 1000
_WITNESSED = 50_000
_VERSION = b"1"
_FLAGS = ("begun", "renewed", "untrusted", "private", "wrote", "overflowed")

# Appended to a value's hash. A late label was given after the agent had written something, so
# the value may be that writing come back.
_TRUSTED, _NAME, _PRIVATE, _LATE_TRUSTED, _LATE_NAME = _LABELS = "abcde"

_NOT_IN_WORDS = b"!#$%&*+-./:?@\\^_`~"
_BETWEEN_WORDS = bytes.maketrans(b"\"'(),;<=>[]{|}", b" " * 14)

_witnessed: WeakKeyDictionary[Store, OrderedDict[int, None]] = WeakKeyDictionary()


class Rank(IntEnum):
    """Who vouches for a value."""

    NOBODY = 0
    NAME = 1
    TRUSTED = 2
    USER = 3


class Support(NamedTuple):
    rank: Rank = Rank.NOBODY
    source: str | None = None  # the tool that supplied the value
    private: bool = False


class State(NamedTuple):
    new: bool
    lost: bool
    renewed: bytes | None
    untrusted: str | None  # the last source of untrusted content
    private: str | None
    wrote: bool  # or may have
    overflowed: bool

    @property
    def tainted(self) -> bool:
        return bool(self.untrusted) or self.lost or self.overflowed


class Session:
    def __init__(self, store: Store, now: Now, context: AirlockContext) -> None:
        self._store, self._now = store, now()
        identity = to_bytes(repr(context.session))
        digest = blake2b(identity, key=store.secret, person=b"airlock-flow").digest()
        self._id, self._key = digest[:16].hex(), digest[32:]
        self._witness = int.from_bytes(digest[:8])
        self.state = self._read_state()

    def _read_state(self) -> State:
        flags = self._recall("state", _FLAGS)
        new = flags[0] is None and not self._has_existed()
        if flags[0] is None and not new:  # another call may have begun it in between
            flags = self._recall("state", _FLAGS)
        version, renewed, untrusted, private, wrote, overflowed = flags
        if version not in (None, _VERSION):
            raise StoreError("A newer version of Airlock wrote this session's flow labels.")
        lost = version is None and not new
        sources = _text(untrusted), _text(private)
        return State(new, lost, renewed, *sources, bool(wrote) or lost, bool(overflowed))

    def _has_existed(self) -> bool:
        witnessed = self._witness in _witnessed.get(self._store, ())
        return witnessed or self._store.get(("flow", self._id), self._now) is not None

    def keep_alive(self) -> None:
        """Begin the session or, at most once a minute, put off its expiry."""
        minute = b"%d" % ((time.time() if self._now is None else self._now) // 60)
        if self.state.new:
            self._remember("state", {"begun": _VERSION, "renewed": minute})
        elif self.state.renewed != minute:
            for bag in ("state", "user", "results"):
                self._remember(bag, {"renewed": minute})
        if self.state.renewed != minute:
            old = None if self.state.new else self._store.get(("flow", self._id), self._now)
            self._store.reserve([Swap(("flow", self._id), old, _VERSION, REMEMBERED)], self._now)
        seen = _witnessed.setdefault(self._store, OrderedDict())
        seen[self._witness] = None
        if len(seen) > _WITNESSED:
            seen.popitem(last=False)

    def mark(self, flag: str, source: str) -> None:
        """Note that `source` gave the session "untrusted" or "private" content."""
        if getattr(self.state, flag) != source:
            self._remember("state", {flag: to_bytes(source)})

    def add_user_values(self, values: Collection[str]) -> None:
        self._add("user", values, "", "user")

    def add_result_values(self, values: Collection[str], support: Support) -> None:
        labels = (_LATE_NAME, _LATE_TRUSTED) if self.state.wrote else (_NAME, _TRUSTED)
        label = _PRIVATE if support.private else labels[support.rank is Rank.TRUSTED]
        self._add("results", values, label, support.source or "")

    def _add(self, bag: str, values: Collection[str], label: str, source: str) -> None:
        kept = list(values)[: CAPACITY[bag] + 1]
        names = self._hashes(map(to_bytes, kept), label)
        if names and self._remember(bag, dict.fromkeys(names, to_bytes(source))):
            self._remember("state", {"overflowed": b"1"})

    def add_written(self, unvouched: Collection[bytes], names: Collection[bytes]) -> None:
        """Note the outlines of what the agent writes. Of `names`, no more may come back."""
        kept = list(unvouched)[: CAPACITY["state"]]  # with "wrote", enough to overflow
        hashes = [*self._hashes(kept), *self._hashes(names, _NAME)]
        if hashes:
            self._remember("state", dict.fromkeys([*hashes, "wrote"], b"1"))

    def add_origins(self, source: str, texts: Iterable[str]) -> None:
        """Index untrusted words, so that a refusal can say where a value came from."""
        words = set(_origin_words(" ".join(texts)))
        if len(words) > _ORIGINS_PER_RESULT:
            likeliest = sorted(sorted(words, key=len, reverse=True), key=bytes.isalpha)
            words = set(likeliest[:_ORIGINS_PER_RESULT])
        if words:
            self._remember("origins", dict.fromkeys(self._hashes(words), to_bytes(source)))

    def origins(self, text: str) -> list[str | None]:
        """For each word of `text`, longest first, the untrusted source that last held it."""
        words = sorted(set(_origin_words(text)), key=lambda word: (-len(word), word))
        return [*map(_text, self._recall("origins", self._hashes(words[:_ORIGINS_PER_RESULT])))]

    def said(self, values: Collection[str]) -> set[str]:
        """Those of `values` that the user supplied."""
        found = self._recall("user", self._hashes(map(to_bytes, values)))
        return {value for value, hit in zip(values, found, strict=True) if hit is not None}

    def supplied(self, values: Collection[str]) -> dict[str, Support]:
        """Those of `values` that results supplied."""
        hashes = self._hashes(map(to_bytes, values))
        found = iter(self._recall("results", [name + tag for name in hashes for tag in _LABELS]))
        rows = zip(values, zip(*[found] * len(_LABELS), strict=True), strict=True)
        return {value: self._support(value, *map(_text, row)) for value, row in rows if any(row)}

    def _support(self, value: str, *sources: str | None) -> Support:
        trusted, name, private, late_trusted, late_name = sources
        if not trusted and (late_trusted or late_name) and not self._may_be_written(value):
            name = name or late_name
            if late_trusted and not any(self._written([echo.outline(value)], _NAME)):
                trusted = late_trusted
        if trusted:
            return Support(Rank.TRUSTED, trusted)
        return Support(Rank.NAME if name else Rank.NOBODY, name or private, private is not None)

    def _may_be_written(self, value: str) -> bool:
        return self.state.lost or echo.is_assembled(value, self._written)

    def _written(self, outlines: list[bytes], label: str = "") -> list[bool]:
        return [hit is not None for hit in self._recall("state", self._hashes(outlines, label))]

    def _hashes(self, values: Iterable[bytes], label: str = "") -> list[str]:
        # BLAKE2 is a sound MAC with its key as a prefix, which costs half of its keyed mode.
        key = self._key
        return [blake2s(key + value).hexdigest()[:24] + label for value in values]

    def _remember(self, bag: str, items: dict[str, bytes]) -> int:
        return self._store.remember(
            (f"flow-{bag}", self._id), items, IDLE, CAPACITY[bag], self._now
        )

    def _recall(self, bag: str, names: list[str] | tuple[str, ...]) -> list[bytes | None]:
        return self._store.recall((f"flow-{bag}", self._id), names, self._now) if names else []


def _origin_words(text: str) -> list[bytes]:
    folded = to_bytes(text).lower().replace(b"https://", b" ").replace(b"http://", b" ")
    return folded.translate(_BETWEEN_WORDS, _NOT_IN_WORDS).split()


def _text(item: bytes | None) -> str | None:
    return None if item is None else item.decode(errors="replace")
