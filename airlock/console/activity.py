"""What the end of the trail says. Only a bounded part is read, however long the trail is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import ceil
from typing import NamedTuple

from airlock.audit import Record, time_of
from airlock.audit.reader import lines_backwards, parse
from airlock.console.sign_in import Viewer

MOST_LINES = 10_000
_MOST_BYTES = 16 << 20
PAGE = 25
RESULTS = {
    "allowed": "Allowed",
    "asked": "Asked",
    "refused": "Refused",
    "shadowed": "Would refuse",
    "failed": "Failed",
}
_COLUMNS = 48
_STEPS = {
    **{n: f"{n} seconds" for n in (5, 15, 30)},
    60: "minute",
    **{n * 60: f"{n} minutes" for n in (2, 5, 15, 30)},
    3600: "hour",
    **{n * 3600: f"{n} hours" for n in (3, 6, 12)},
    86400: "day",
}
_SEARCHED = ("tool", "user", "agent", "workspace", "session", "approval", "event", "code")


class Entry(NamedTuple):
    time: float
    result: str  # a key of RESULTS, or "event" for what is no call
    record: Record

    @property
    def rules(self) -> list[str]:
        """What decided the call or, in shadow mode, what would have."""
        shadowed = self.record.get("shadowed") if self.result == "shadowed" else None
        causes = shadowed if isinstance(shadowed, list) else [self.record]
        names = (each.get("rule") or each.get("code") for each in causes if isinstance(each, dict))
        return [str(name) for name in names if name]


class Breaker(NamedTuple):
    state: str
    since: float
    timeout: float | None = None


@dataclass
class Chart:
    step: str
    columns: list[tuple[float, Counter[str]]]  # when each begins, and its calls by result
    top: int


class Activity:
    """The recent records that one person may see, newest first."""

    def __init__(self, path: str, viewer: Viewer) -> None:
        self._everyones = list(_recent(path))
        self.entries = [e for e in self._everyones if viewer.sees(e.record.get("workspace"))]
        self.calls = [entry for entry in self.entries if entry.result != "event"]
        self.totals = Counter(call.result for call in self.calls)

    def chart(self) -> Chart:
        times = [call.time for call in self.calls]
        needed = (max(times) - min(times)) / (_COLUMNS - 1)
        step = next((step for step in _STEPS if step >= needed), ceil(needed / 86400) * 86400)
        first = int(max(times) // step) - _COLUMNS + 1
        counts = [Counter[str]() for _ in range(_COLUMNS)]
        for call in self.calls:
            counts[int(call.time // step) - first][call.result] += 1
        return Chart(
            _STEPS.get(step, f"{step // 86400} days"),
            [((first + n) * step, count) for n, count in enumerate(counts)],
            _round_up(max(count.total() for count in counts)),
        )

    def refusals(self) -> list[tuple[tuple[str, str], int]]:
        """Counts by rule and result, the largest first."""
        stopped = (call for call in self.calls if call.result not in ("allowed", "failed"))
        return Counter((rule, call.result) for call in stopped for rule in call.rules).most_common()

    def breakers(self, now: float) -> dict[str, Breaker]:
        """Any workspace's calls move a breaker. It is shown to those who have called its tool."""
        states: dict[str, Breaker] = {}
        for time, _, record in reversed(self._everyones):
            tool = str(record.get("tool"))
            is_open = tool in states and states[tool].state == "open"
            if record["event"] == "breaker":
                timeout = record.get("timeout")
                timeout = timeout if isinstance(timeout, int | float) else None
                states[tool] = Breaker(str(record.get("state")), time, timeout)
            elif record.get("code") == "circuit_open" and not is_open:
                if tool not in states or states[tool].state == "closed":
                    states[tool] = Breaker("open", time)  # by another tool that shares it
            elif is_open and record.get("outcome") == "succeeded":
                states[tool] = Breaker("closed", time)  # as after a restart
        called = {str(entry.record.get("tool")) for entry in self.entries}
        shown = {tool: _aged(state, now) for tool, state in states.items() if tool in called}
        return dict(sorted(shown.items(), key=lambda item: (item[1].state == "closed", item[0])))

    def matching(self, words: str, result: str, before: int) -> list[Entry]:
        """One more than a page, where there are more."""
        wanted = words.casefold().split()

        def matches(entry: Entry) -> bool:
            if result not in ("", entry.result) or 0 < before <= entry.record["seq"]:
                return False
            fields = (str(entry.record.get(name, "")) for name in _SEARCHED)
            text = " ".join([*fields, *entry.rules]).casefold()
            return all(word in text for word in wanted)

        return list(islice(filter(matches, self.entries), PAGE + 1))


def _recent(path: str) -> Iterator[Entry]:
    """Damaged lines are passed over: the check of the chain reports them."""
    room, finished = _MOST_BYTES, set()
    # A trail that was just rotated has no file until its next record.
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in islice(lines_backwards(file), MOST_LINES + 1):
            if (room := room - len(line)) < 0:
                return
            if not (record := parse(line, path)):
                continue
            if record["event"] == "call":
                finished.add(str(record.get("call")))
            elif record["event"] == "start" and str(record.get("call")) in finished:
                continue
            yield Entry(time_of(record), _result(record), record)


def _result(record: Record) -> str:
    if record["event"] != "call":
        return "event"
    if record.get("code") == "approval_required":
        return "asked"
    if record.get("outcome") in ("refused", "withheld"):
        return "refused"
    if record.get("shadowed"):
        return "shadowed"
    return "failed" if record.get("outcome") == "failed" else "allowed"


def _aged(breaker: Breaker, now: float) -> Breaker:
    """Nothing is recorded when the pause ends, only when the next call comes."""
    state, since, timeout = breaker
    if state == "open" and timeout is not None and now >= since + timeout:
        return Breaker("half_open", since + timeout)
    return breaker


def _round_up(count: int) -> int:
    """To an even figure that suits an axis."""
    unit = max(10 ** (len(str(count)) - 1), 2)
    return int(ceil(count / unit) * unit)
