"""Who supplied which values in a session, and so who vouches for an argument."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

from airlock.flow import echo, origins, values
from airlock.flow.results import Parts
from airlock.flow.session import CAPACITY, Session
from airlock.flow.values import to_bytes

# Appended to a value's hash. A late label was given after the agent had written something, so
# the value may be that writing come back.
_TRUSTED, _NAME, _PRIVATE, _LATE_TRUSTED, _LATE_NAME = _LABELS = "abcde"


class Rank(IntEnum):
    NOBODY = 0
    NAME = 1
    TRUSTED = 2
    USER = 3


class Support(NamedTuple):
    rank: Rank = Rank.NOBODY
    source: str = ""  # the tool that supplied the value
    private: bool = False


class Ledger:
    def __init__(self, session: Session, listed: frozenset[str]) -> None:
        self.session, self._listed = session, listed

    def add_request(self, text: str) -> None:
        self._add("user", values.in_request(text) - {""}, "user")

    def add_result(self, source: str, parts: Parts, passed: list[str]) -> None:
        session = self.session
        if parts.private and session.private != source:
            session.mark("private", source)
        if parts.taints:
            if session.untrusted != source:
                session.mark("untrusted", source)
            origins.add(session, source, parts.untrusted)
        trusted, name = (_LATE_TRUSTED, _LATE_NAME) if session.wrote else (_TRUSTED, _NAME)
        for found, label in (
            (parts.trusted_values(), _PRIVATE if parts.private else trusted),
            (parts.name_values(), name),
        ):
            self._add("results", echo.without_echoes(found, passed), source, label)

    def _add(self, bag: str, found: set[str], source: str, label: str = "") -> None:
        if found and not self.session.put(bag, map(to_bytes, found), source, label):
            self.session.mark("overflowed", source)

    def add_written(self, passed: list[str]) -> None:
        """What the agent writes may come back in a result, but rank no higher than it does now."""
        wholes = {text: values.normal(text) for text in echo.readings(passed)}
        known = self.of_values(set(wholes.values()))
        novel = [text for text, whole in wholes.items() if not known[whole].rank]
        written = values.in_prose("\n".join(novel))
        if len(written) <= CAPACITY["state"]:  # more will overflow the session in any case
            known |= self.of_values(written)
        unvouched = {value for value in written if not known.get(value, Support()).rank}
        words = " ".join(value for value in unvouched if " " not in value)
        outlines = {*map(echo.outline, unvouched), *echo.pieces(words)} - {b""}
        names = [echo.outline(value) for value, found in known.items() if found.rank is Rank.NAME]
        if (outlines or names) and not self.session.wrote:
            self.session.mark("wrote", "agent")
        self.session.put("state", outlines, "agent")
        self.session.put("state", names, "agent", _NAME)

    def of(self, argument: str) -> Support:
        """Who vouches for the whole of an argument: the weakest of those for its parts."""
        weakest = min(self.of_values(values.parts(argument)).values())
        if weakest.rank < Rank.USER and self._quotes_user(argument):
            return Support(Rank.USER)
        return weakest

    def of_values(self, wanted: Collection[str]) -> dict[str, Support]:
        """Who vouches for each of these values, which are in their normal spelling."""
        found = dict.fromkeys(self._said(wanted), Support(Rank.USER))
        others = [value for value in wanted if value not in found]
        sources = self.session.get("results", map(to_bytes, others), _LABELS)
        for value, start in zip(others, range(0, len(sources), len(_LABELS)), strict=True):
            found[value] = self._support(value, *sources[start : start + len(_LABELS)])
        return found

    def _support(self, value: str, *sources: str | None) -> Support:
        trusted, name, private, late_trusted, late_name = sources
        if not trusted and (late_trusted or late_name) and not self._may_be_written(value):
            name = name or late_name
            was_only_a_name = any(self.session.get("state", [echo.outline(value)], _NAME))
            trusted = None if was_only_a_name else late_trusted
        if trusted:
            return Support(Rank.TRUSTED, trusted)
        return Support(Rank.NAME if name else Rank.NOBODY, name or private or "", bool(private))

    def _may_be_written(self, value: str) -> bool:
        session = self.session
        return session.lost or echo.is_assembled(value, lambda each: session.get("state", each))

    def _said(self, wanted: Collection[str]) -> set[str]:
        hits = zip(wanted, self.session.get("user", map(to_bytes, wanted)), strict=True)
        return {value for value, hit in hits if hit or value in self._listed}

    def _quotes_user(self, text: str) -> bool:
        """Whether `text` is a long run of the user's words, with nothing stuck to its ends."""
        words = text.split()
        if len(words) <= values.WINDOW:
            return False
        if not (words[0][0].isalnum() and words[-1].rstrip(".!?")[-1:].isalnum()):
            return False
        windows = (words[at : at + values.WINDOW] for at in range(len(words) - values.WINDOW + 1))
        return all(self._said([*values.runs(window, values.WINDOW)]) for window in windows)
