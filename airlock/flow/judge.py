"""Whether trusted sources vouch for a call and, if not, why."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from airlock.core.call import Call
from airlock.flow import values
from airlock.flow.session import Rank, Session, Support
from airlock.flow.targets import Targets

_MOMENT = re.compile(r"(?:\d{4}-\d\d-\d\d[T ]?)?(?:\d\d?:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)?")
_LONGEST_TITLE = 16  # words
_LONGEST_PLAIN_WORD = 12  # characters, where they are not all letters


class Objection(NamedTuple):
    """`fault` completes a sentence about the parameter. It never holds the value."""

    parameter: str | None
    fault: str
    source: str | None = None


class Vouchers:
    """Who vouches for values, among the policy's list, the user's words and the results."""

    def __init__(self, session: Session, listed: frozenset[str]) -> None:
        self.session, self._listed = session, listed

    def of_normal(self, wanted: Collection[str]) -> dict[str, Support]:
        """For values in their normal spelling. Leaves out those that nobody supplied."""
        said = self.session.said(wanted) | self._listed.intersection(wanted)
        supplied = self.session.supplied([value for value in wanted if value not in said])
        return supplied | dict.fromkeys(said, Support(Rank.USER))

    def of(self, text: str) -> Support:
        """For the whole of an argument."""
        parts = values.parts(text)
        found = self.of_normal(parts)
        weakest = min((found.get(part, Support()) for part in parts), key=_rank)
        return Support(Rank.USER) if weakest.rank < Rank.USER and self._quotes(text) else weakest

    def _quotes(self, text: str) -> bool:
        """Whether `text` is a long run of the user's words."""
        parts = text.split()
        if len(parts) <= values.WINDOW:
            return False
        ends = (parts[0][0], parts[-1].rstrip(".!?")[-1:])
        if not all(end.isalnum() for end in ends):
            return False
        first = [*values.runs(parts[: values.WINDOW], values.WINDOW)]
        if not self.session.said(first):  # spares hashing the rest of a body
            return False
        runs = [*values.runs(parts, values.WINDOW)]
        return len(runs) > len(parts) - values.WINDOW and self.session.said(runs) == set(runs)


class Judge:
    def __init__(self, call: Call, targets: Targets, vouchers: Vouchers) -> None:
        self._call, self._targets, self._vouchers = call, targets, vouchers
        self._session, self._state = vouchers.session, vouchers.session.state
        self._given = targets.values(call)
        self._aimed = {name: texts for name, texts in self._given.items() if name in targets}
        self._irreversible = call.tool.facts.effect == "irreversible"
        self._needed = Rank.TRUSTED if self._irreversible else Rank.NAME

    def objections(self) -> list[Objection]:
        """At most one for each parameter."""
        if not self._state.tainted:
            return list(self._leaks())
        found = list(self._unvouched())
        if not found and (self._state.private or self._state.lost):
            found = list(self._possible_leaks())
        firsts: dict[str | None, Objection] = {}
        for objection in found:
            firsts.setdefault(objection.parameter, objection)
        return list(firsts.values())

    def _unvouched(self) -> Iterator[Objection]:
        for name, texts in self._aimed.items():
            needed = Rank.USER if name in self._targets.for_user else self._needed
            yield from self._first_below(needed, name, texts)
        for name, texts in self._given.items():
            # A link that is itself a target has been judged as one.
            links = [link for link in _links(texts) if link not in self._aimed.get(name, ())]
            yield from self._first_below(self._needed, name, links, "holds a link that ")
        if not (self._aimed or self._targets.reads):
            yield from self._aimless()

    def _first_below(
        self, needed: Rank, name: str, texts: Iterable[str], subject: str = ""
    ) -> Iterator[Objection]:
        for text in texts:
            if (support := self._support(name, text, as_sent=not subject)).rank < needed:
                fault, source = self._explain(text, support)
                yield Objection(name, subject + fault, source)
                return

    def _support(self, name: str, text: str, as_sent: bool = True) -> Support:
        support = self._vouchers.of(text)
        # Validation respells some values: a path is resolved, a time gains its seconds.
        sent = self._call.sent.get(name) if isinstance(self._call.sent, Mapping) else None
        if as_sent and isinstance(sent, str) and sent != text and self._given[name] == [text]:
            return max(support, self._vouchers.of(sent), key=_rank)
        return support

    def _aimless(self) -> Iterator[Objection]:
        """An effect with no target values is judged by its other arguments."""
        anchored = False
        for name, texts in self._given.items():
            for text in texts:
                support = self._support(name, text)
                if support.rank >= self._needed or self._is_title(text):
                    anchored = True
                elif not self._is_detail(name, text):
                    yield Objection(name, *self._explain(text, support))
                    return
        if not anchored:
            fault = f"has nothing that the user or a trusted tool supplied, {self._since()}"
            yield Objection(next(iter(self._given), None), fault, self._state.untrusted)

    def _is_title(self, text: str) -> bool:
        """Whether a write's `text` is two vouched phrases, such as the user's and a name."""
        parts = text.split()
        if self._irreversible or len(parts) > _LONGEST_TITLE:
            return False
        halves = ((parts[:cut], parts[cut:]) for cut in range(1, len(parts)))
        return any(
            all(self._vouchers.of(" ".join(half).rstrip(",:")).rank for half in pair)
            for pair in halves
        )

    def _is_detail(self, name: str, text: str) -> bool:
        """Whether a write's `text` is a time, or an optional remark in the agent's own words."""
        if self._irreversible or self._state.private or self._state.lost:
            return False
        if _MOMENT.fullmatch(text):
            return True
        if not self._targets.is_optional(name) or len(text.split()) < 2:
            return False
        words = values.words(text)
        unvouched = words - self._vouchers.of_normal(words).keys()
        if any("@" in w or (len(w) > _LONGEST_PLAIN_WORD and not w.isalpha()) for w in unvouched):
            return False
        origins = self._session.origins(" ".join(unvouched))
        return 3 * sum(map(bool, origins)) <= 2 * len(origins)

    def _unnamed(self) -> list[str]:
        """The parameters with a target that the user did not name."""
        return [name for name in self._aimed if not self._from_user(name)]

    def _from_user(self, name: str) -> bool:
        return all(self._support(name, text).rank is Rank.USER for text in self._given[name])

    def _possible_leaks(self) -> Iterator[Objection]:
        """An agent under attack can disguise private data, so any text of its own may hold some."""
        unnamed = self._unnamed()
        if unnamed and not all(map(self._from_user, self._given.keys() - self._aimed.keys())):
            yield self._leak(unnamed[0], "may carry")

    def _leaks(self) -> Iterator[Objection]:
        """With no untrusted content about, private data is looked for as it is."""
        unnamed = self._unnamed()
        for name, texts in self._given.items():
            strange = any(self._vouchers.of(link).rank < Rank.USER for link in _links(texts))
            if others := [other for other in unnamed if other != name] or [name] * strange:
                text = "\n".join(texts)
                carried = values.in_request(text) | values.words(re.sub("[/?&=#]", " ", text))
                if any(found.private for found in self._vouchers.of_normal(carried).values()):
                    yield self._leak(others[0], "carries")
                    return

    def _leak(self, name: str, verb: str) -> Objection:
        source = self._state.private
        data = f"private data from {source}" if source else "private data: its history was lost"
        return Objection(name, f"was not named by the user, and the call {verb} {data}", source)

    def _explain(self, text: str, support: Support) -> tuple[str, str | None]:
        if source := support.source:
            if support.rank is Rank.NAME:
                return f"came from a name that {source} listed, which is not enough here", source
            kind = "private data from " if support.private else ""
            return f"came from {kind}{source}, and only the user may choose it", source
        if source := next(iter(self._session.origins(text)), None):
            return f"came from untrusted content that {source} returned", source
        return f"came from no trusted source, {self._since()}", self._state.untrusted

    def _since(self) -> str:
        if source := self._state.untrusted:
            return f"after untrusted content from {source}"
        return "in a session whose history was lost or grew too long"


def _links(texts: list[str]) -> list[str]:
    return values.links(" ".join(texts))


def _rank(support: Support) -> Rank:
    return support.rank
