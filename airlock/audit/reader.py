"""Reading a trail in constant memory, from either end."""

import codecs
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from airlock.audit.chain import MAX_LINE, TrailError, is_unfinished, refuse_newer

Path = str | os.PathLike[str]
Record = dict[str, Any]
Progress = Callable[[int], object]  # told how many more bytes have been read

_BLOCK = 1 << 16


class Damaged(NamedTuple):
    line: int
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


def read_trail(
    path: Path, progress: Progress | None = None, valid: Callable[[Record], bool] = bool
) -> Iterator[Record | Damaged]:
    """Every record, oldest first, with a `Damaged` in the place of each line that is no valid one.

    Raises at the end if there was nothing else: a wrong file must not pass for an empty trail.
    """
    any_record = any_other = False
    for number, line, ended in numbered_lines(path, progress):
        if record := parse(line, path):
            any_record = True
            yield record if valid(record) else Damaged(number, "a field is missing or wrong")
        elif not ended and is_unfinished(line):
            yield Damaged(number, "an unfinished write")
        else:
            any_other = True
            yield Damaged(number, "not an audit record")
    if any_other and not any_record:
        raise TrailError(f"{path} is not an audit trail: a JSON record a line, uncompressed.")


def tail(
    path: Path,
    count: int,
    where: Callable[[Record], bool] = bool,
    on_damage: Callable[[], object] = lambda: None,
) -> list[Record]:
    """The last `count` records that `where` accepts, oldest first. Damaged lines are left out."""
    found: list[Record] = []
    with open(path, "rb") as file:
        for line in filter(bytes.strip, lines_backwards(file)):
            if len(found) == count:
                break
            if not (record := parse(line, path)):
                on_damage()
            elif where(record):
                found.append(record)
    return found[::-1]


def time_of(record: Record) -> float:
    """Seconds since the epoch."""
    return datetime.fromisoformat(record["time"]).timestamp()


def parse(line: bytes, path: Path) -> Record | None:
    try:
        record: Record = from_json(line.removeprefix(codecs.BOM_UTF8))
        refuse_newer(record["v"], path)
        datetime.fromisoformat(record["time"])
        return record if type(record["event"]) is str and type(record["seq"]) is int else None
    except (ValueError, TypeError, KeyError):
        return None


def numbered_lines(path: Path, progress: Progress | None) -> Iterator[tuple[int, bytes, bool]]:
    """Each line that is not blank: its number, its bytes, and whether it had a line ending."""
    with open(path, "rb") as file:
        number = unreported = 0
        while line := file.readline(MAX_LINE):
            number += 1
            unreported += len(line)
            rest = line
            while len(rest) == MAX_LINE and not rest.endswith(b"\n"):
                rest = file.readline(MAX_LINE)  # too long for a record: pass over it
                unreported += len(rest)
            if progress and unreported > _BLOCK:
                progress(unreported)
                unreported = 0
            if number == 1:
                line = line.removeprefix(codecs.BOM_UTF8)
            if line := line.rstrip():
                yield number, line, rest.endswith(b"\n")
        if progress:
            progress(unreported)


def lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """First the bytes after the last line ending, then each line from the last to the first."""
    position = file.seek(0, os.SEEK_END)
    rest = b""
    while position:
        size = min(position, _BLOCK)
        position = file.seek(position - size)
        rest, *lines = (file.read(size) + rest[:MAX_LINE]).split(b"\n")
        yield from reversed(lines)
    yield rest
