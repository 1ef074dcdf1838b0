"""The calls in audit trails."""

from collections.abc import Callable, Iterator, Sequence

from airlock.audit import Damaged, Record, progress_bar, read_trail
from airlock.core.plain import visible

_TEXT = ("tool", "workspace", "user", "agent", "session", "decision", "rule", "effect", "risk")
_LISTS = ("roles", "on_behalf_of", "masked_args")
_TYPES = dict.fromkeys(_TEXT, str) | dict.fromkeys(_LISTS, list)
_NAME_TYPES = {str, type(None)}  # an agent may have no id


def read_calls(paths: Sequence[str], on_damage: Callable[[str], object]) -> Iterator[Record]:
    """Each finished call, oldest first. Damaged lines are reported, and the rest is read."""
    with progress_bar("Reading", *paths) as progress:
        for path in paths:
            for record in read_trail(path, progress):
                if isinstance(record, Damaged):
                    on_damage(visible(f"{path}, {record}"))
                elif record["event"] != "call":
                    continue
                elif _is_whole(record):
                    yield record
                else:
                    on_damage(visible(f"{path}, record {record['seq']}: not a call's record"))


def _is_whole(record: Record) -> bool:
    for name, value in record.items():
        kind = _TYPES.get(name)
        if kind and type(value) is not kind:
            return False
        if kind is list and not _NAME_TYPES.issuperset(map(type, value)):
            return False
    return "tool" in record and "decision" in record
