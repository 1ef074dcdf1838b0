"""Placeholders: how they are made, what is kept of them, and how they are written back."""

from __future__ import annotations

import marshal
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from airlock.core.call import Call
from airlock.core.errors import Refusal, StoreError
from airlock.core.plain import visible
from airlock.core.ports import Now, Store
from airlock.masking.kinds import GUARDED_KINDS, KINDS, PLACEHOLDERS
from airlock.masking.walk import SCALARS, Walk

Session = tuple[str | None, ...]

CAPACITY = 20_000  # values for each session
VERSION = b"1"  # stored before each value
AMBIGUOUS = VERSION  # stored, with no value, for a placeholder that two values hash to
_RESTORERS = ("placeholder-restorers",)  # a bag that is not empty if some tool restores secrets
_YEAR = 365 * 24 * 3600

# Placeholders pass between guards, so these belong to the process.
known_kinds = set(KINDS)
_restoring_tools: set[bool] = set()


def kind_of(placeholder: str) -> str:
    return placeholder[1:-10]


@lru_cache(maxsize=256)
def hasher(secret: bytes, session: Session) -> Any:
    from hashlib import blake2b

    return blake2b(ascii(session).encode(), key=secret, digest_size=4, person=b"placeholder")


class Vault:
    """The values that placeholders stand for."""

    def __init__(self, store: Store, now: Now, ttl: float) -> None:
        self.store, self._now, self._ttl = store, now, ttl

    def expect_restoring(self) -> None:
        """From now on keep secrets too, here and in the processes that share the store."""
        _restoring_tools.add(True)
        with suppress(StoreError):  # then their placeholders are refused, which is safe
            self.store.remember(_RESTORERS, {"any": VERSION}, _YEAR, 1, self._now())

    def keeps_guarded(self) -> bool:
        return bool(_restoring_tools or self.store.recall(_RESTORERS, ["any"], self._now())[0])

    def keep(self, session: Session, items: dict[str, bytes], kinds: set[str]) -> None:
        """`items` maps placeholders of these kinds to what is to be stored for them."""
        store, now, bag = self.store, self._now(), ("placeholders", *session)
        if not kinds.isdisjoint(GUARDED_KINDS) and not self.keeps_guarded():
            items = {p: item for p, item in items.items() if kind_of(p) not in GUARDED_KINDS}
        if not items:
            return
        for name, held in zip(items, store.recall(bag, list(items), now), strict=True):
            if held is not None and held != items[name]:
                items[name] = AMBIGUOUS
        store.remember(bag, items, self._ttl, CAPACITY, now)

    def recall(self, session: Session, placeholders: list[str]) -> dict[str, str]:
        held = self.store.recall(("placeholders", *session), placeholders, self._now())
        if any(item and item[:1] != VERSION for item in held):
            raise StoreError("The store holds placeholders from a newer version of Airlock.")
        return {
            placeholder: item[1:].decode("utf-8", "surrogatepass")
            for placeholder, item in zip(placeholders, held, strict=True)
            if item and item != AMBIGUOUS
        }


class _Substitution(Walk):
    """Notes the placeholders in an argument, and replaces those that have a value."""

    needle = "["

    def __init__(self, values: Mapping[str, str]) -> None:
        super().__init__()
        self._values = values
        self.seen: dict[str, None] = {}

    def text(self, text: str, label: str | None) -> str:
        return PLACEHOLDERS.sub(self._replace, text) if "[" in text else text

    def _replace(self, match: Any) -> str:
        placeholder: str = match[0]
        if kind_of(placeholder) in known_kinds:
            self.seen[placeholder] = None
        return self._values.get(placeholder, placeholder)


class Restorer:
    """The stage that deals with the placeholders in a call's arguments."""

    def __init__(self, vault: Vault, modes: Mapping[str, str]) -> None:
        self._vault, self._modes = vault, modes

    def step(self, call: Call) -> None:
        for value in call.args.values():
            kind = type(value)
            if ("[" in value) if kind is str else (kind not in SCALARS and _may_hold_one(value)):
                return self._restore(call)
        return None

    def _restore(self, call: Call) -> None:
        sent: dict[str, list[str]] = {}
        for name, value in call.args.items():
            if self._modes.get(name) != "keep":
                search = _Substitution({})
                search.run(value)
                if search.seen:
                    sent[name] = list(search.seen)
        if not sent:
            return
        self._refuse_forbidden(call, sent)
        values = self._vault.recall(call.context.session, [p for ps in sent.values() for p in ps])
        if lost := _first(sent, lambda _, placeholder: placeholder not in values):
            raise _refusal(
                lost,
                "is unknown, has expired or is from another session",
                "Fetch the value again, and use the placeholder exactly as it is given.",
            )
        call.args = call.args | {n: _Substitution(values).run(call.args[n]) for n in sent}
        call.restored = {**call.restored, **{real: shown for shown, real in values.items()}}

    def _refuse_forbidden(self, call: Call, sent: dict[str, list[str]]) -> None:
        def forbidden(name: str, placeholder: str) -> bool:
            default = "refuse" if kind_of(placeholder) in GUARDED_KINDS else "restore"
            return self._modes.get(name, default) == "refuse"

        if found := _first(sent, forbidden):
            facts = ", ".join(f"{_shown(name)}: restore" for name in found)
            raise _refusal(
                found,
                "stands for a masked value that this tool may not be given",
                "Do not write a placeholder over the real value, and do not make one up. Change "
                "only the parts that hold no placeholder, or tell the user.",
                note=f"To allow it: tools: {{{call.tool.name}: {{placeholders: {{{facts}}}}}}}",
            )


# In UTF-8, or in the four bytes a character as which NumPy's text is written.
_PLACEHOLDER_END = re.compile(rb"\](?:(?<=_[0-9a-f]{8}\])|(?<=(?:[0-9a-f]\0\0\0){7}\]))")


def _may_hold_one(value: Any) -> bool:
    """A look at C speed. `marshal` writes text as it is, and runs none of the value's code."""
    try:
        return _PLACEHOLDER_END.search(marshal.dumps(value)) is not None
    except Exception:  # it takes built-in types only
        return True


def _first(sent: dict[str, list[str]], test: Any) -> dict[str, str]:
    """For up to five parameters, the first placeholder that passes the test."""
    firsts = ((n, next((p for p in found if test(n, p)), "")) for n, found in sent.items())
    return dict([pair for pair in firsts if pair[1]][:5])


def _shown(name: object) -> str:
    return visible(str(name)[:80])


def _refusal(found: dict[str, str], fault: str, advice: str, note: str = "") -> Refusal:
    hints = [f"{_shown(name)}: {placeholder} {fault}." for name, placeholder in found.items()]
    error = "The arguments hold a placeholder that cannot be restored."
    return Refusal("masked_value", error, *hints, advice, note=note)
