"""The calls in audit trails."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from airlock.audit import Damaged, Record, progress_bar, read_trail, time_of
from airlock.audit.reader import Progress
from airlock.core.plain import visible

_TEXT = ("tool", "workspace", "user", "agent", "session", "rule")
_NAMES: dict[str, set[type]] = {
    "roles": {str},
    "masked_args": {str},
    "on_behalf_of": {str, type(None)},
}
_CHOICES = {
    "decision": ("allow", "ask", "deny"),
    "effect": ("read", "write", "irreversible", None),
    "risk": ("low", "medium", "high", None),
}


def read_calls(paths: Sequence[str], on_damage: Callable[[str], object]) -> Iterator[Record]:
    """Each finished call, in order of time, whether the files followed or ran beside each other.

    Damaged lines are reported, and the rest is read.
    """

    def calls_in(path: str, progress: Progress) -> Iterator[Record]:
        for record in read_trail(path, progress, _is_whole):
            if isinstance(record, Damaged):
                on_damage(visible(f"{path}, {record}"))
            elif record["event"] == "call":
                yield record

    with progress_bar("Reading", *paths) as progress:
        yield from heapq.merge(*(calls_in(path, progress) for path in paths), key=time_of)


def _is_whole(record: Record) -> bool:
    if record["event"] != "call":
        return True
    for name, kinds in _NAMES.items():
        names = record.get(name, [])
        if type(names) is not list or not kinds.issuperset(map(type, names)):
            return False
    return (
        "tool" in record
        and all(type(record.get(name, "")) is str for name in _TEXT)
        and all(record.get(name) in choices for name, choices in _CHOICES.items())
    )
