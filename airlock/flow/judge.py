"""The rule: whether trusted sources vouch for a call and, if not, why."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from airlock.core.call import Call
from airlock.flow import origins, values
from airlock.flow.ledger import Ledger, Rank, Support
from airlock.flow.targets import Targets

_MOMENT = re.compile(r"(?:\d{4}-\d\d-\d\d[T ]?)?(?:\d\d?:\d\d(?::\d\d)?(?:Z|[+-]\d\d:\d\d)?)?")
_PLAIN_NAME = re.compile(r"[\w-]{1,64}")
_LONGEST_TITLE = 16  # words
_LONGEST_PLAIN_WORD = 12  # characters, where they are not all letters


class Objection(NamedTuple):
    """`fault` completes a sentence about the parameter. It never holds the value."""

    parameter: str | None
    fault: str
    source: str | None

    def __str__(self) -> str:
        if self.parameter is None:
            return f"The call {self.fault}."
        if _PLAIN_NAME.fullmatch(self.parameter):
            return f"The argument {self.parameter!r} {self.fault}."
        return f"An argument {self.fault}."  # a tool that takes any name lets the model write it


class Judge:
    """For a session that has read untrusted content, private data, or both."""

    def __init__(self, call: Call, targets: Targets, ledger: Ledger) -> None:
        self._targets, self._ledger, self._session = targets, ledger, ledger.session
        self._sent = call.sent if isinstance(call.sent, Mapping) else {}
        self._given = targets.values(call)
        self._aimed = {name: texts for name, texts in self._given.items() if name in targets}
        self._irreversible = call.tool.facts.effect == "irreversible"
        self._needed = Rank.TRUSTED if self._irreversible else Rank.NAME
        self._has_secrets = bool(self._session.private or self._session.lost)

    def objections(self) -> list[Objection]:
        """At most one for each parameter."""
        if not self._session.tainted:
            return self._open_leak()
        found = [first for name in self._given for first in islice(self._unvouched(name), 1)]
        if not (found or self._aimed or self._targets.reads):
            return self._aimless()
        return found or self._hidden_leak()

    def _unvouched(self, name: str) -> Iterator[Objection]:
        """Every target needs a voucher, and so does every link."""
        aimed = self._aimed.get(name, [])
        needed = Rank.USER if name in self._targets.for_user else self._needed
        for text in aimed:
            if (support := self._support(name, text)).rank < needed:
                yield self._objection(name, text, support)
        for link in self._links(name):
            if link not in aimed and (support := self._ledger.of(link)).rank < self._needed:
                yield self._objection(name, link, support, "holds a link that ")

    def _aimless(self) -> list[Objection]:
        """An effect with no target values is judged by its other arguments."""
        anchored = False
        for name, texts in self._given.items():
            for text in texts:
                support = self._support(name, text)
                if support.rank >= self._needed or self._is_title(text):
                    anchored = True
                elif not self._is_detail(name, text):
                    return [self._objection(name, text, support)]
        if anchored:
            return []
        fault = f"has nothing that the user or a trusted tool supplied, {self._since()}"
        return [Objection(next(iter(self._given), None), fault, self._session.untrusted)]

    def _is_title(self, text: str) -> bool:
        """Whether a write's `text` is two vouched phrases, such as the user's and a name."""
        words = text.split()
        if self._irreversible or len(words) > _LONGEST_TITLE:
            return False
        return any(
            self._ledger.of(" ".join(words[:cut]).rstrip(",:")).rank
            and self._ledger.of(" ".join(words[cut:])).rank
            for cut in range(1, len(words))
        )

    def _is_detail(self, name: str, text: str) -> bool:
        """Whether a write's `text` is a time, or an optional remark in the agent's own words."""
        if self._irreversible or self._has_secrets:
            return False
        if _MOMENT.fullmatch(text):
            return True
        if not self._targets.is_optional(name) or len(text.split()) < 2 or self._session.skimmed:
            return False
        supports = self._ledger.of_values(values.words(text))
        own = [word for word, support in supports.items() if not support.rank]
        if any("@" in w or (len(w) > _LONGEST_PLAIN_WORD and not w.isalpha()) for w in own):
            return False
        sources = origins.of(self._session, " ".join(own))
        return 3 * sum(map(bool, sources)) <= 2 * len(sources)  # or it is a copy

    def _hidden_leak(self) -> list[Objection]:
        """An agent under attack can disguise private data, so any text of its own may hold some."""
        unnamed = self._has_secrets and self._not_from_user(self._aimed)
        if unnamed and self._not_from_user(self._given).difference(self._aimed):
            return [self._leak(min(unnamed), "may carry")]
        return []

    def _open_leak(self) -> list[Objection]:
        """With no untrusted content about, private data is looked for as it is."""
        unnamed = self._not_from_user(self._aimed)
        for name, texts in self._given.items():
            outlets = unnamed - {name}
            if any(self._ledger.of(link).rank < Rank.USER for link in self._links(name)):
                outlets = outlets or {name}
            if outlets and self._holds_private_data("\n".join(texts)):
                return [self._leak(min(outlets), "carries")]
        return []

    def _holds_private_data(self, text: str) -> bool:
        carried = values.in_request(text) | values.words(re.sub("[/?&=#]", " ", text))
        return any(support.private for support in self._ledger.of_values(carried).values())

    def _not_from_user(self, arguments: dict[str, list[str]]) -> set[str]:
        return {
            name
            for name, texts in arguments.items()
            if any(self._support(name, text).rank < Rank.USER for text in texts)
        }

    def _support(self, name: str, text: str) -> Support:
        support, sent = self._ledger.of(text), self._sent.get(name)
        # Validation respells some values: a path is resolved, a time gains its seconds.
        if isinstance(sent, str) and sent != text and self._given[name] == [text]:
            return max(support, self._ledger.of(sent))
        return support

    def _links(self, name: str) -> list[str]:
        return values.links(" ".join(self._given[name]))

    def _objection(self, name: str, text: str, support: Support, subject: str = "") -> Objection:
        source: str | None = support.source
        if support.rank is Rank.NAME:
            fault = f"a name that {source} listed, which is not enough here"
        elif source:
            kind = "private data from " if support.private else ""
            fault = f"{kind}{source}, and only the user may choose it"
        elif source := next(iter(origins.of(self._session, text)), None):
            fault = f"untrusted content that {source} returned"
        else:
            fault, source = f"no trusted source, {self._since()}", self._session.untrusted
        return Objection(name, f"{subject}came from {fault}", source)

    def _leak(self, name: str, verb: str) -> Objection:
        source = self._session.private
        data = f"private data from {source}" if source else "private data: its history was lost"
        return Objection(name, f"was not named by the user, and the call {verb} {data}", source)

    def _since(self) -> str:
        if sources := sorted(filter(None, {self._session.skimmed, self._session.untrusted})):
            return f"after untrusted content from {' and '.join(sources)}"
        return "in a session whose history was lost or grew too long"
