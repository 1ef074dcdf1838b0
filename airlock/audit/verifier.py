"""Checking a trail's chain."""

import os
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from airlock.audit.chain import (
    PLACE,
    Chain,
    Head,
    Link,
    TrailError,
    is_unfinished,
    link_of,
    state_path,
)
from airlock.audit.reader import Path, Progress, Record, numbered_lines, parse

_FAULTS_KEPT = 100


class Fault(NamedTuple):
    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.reason}"


@dataclass
class Verification:
    keyed: bool
    records: int = 0
    head: str | None = None  # the hash of the last record
    fault_count: int = 0
    faults: list[Fault] = field(default_factory=list)  # the first hundred
    notes: list[Fault] = field(default_factory=list)  # worth knowing, but no sign of tampering

    @property
    def ok(self) -> bool:
        return not self.fault_count


def verify(*paths: Path, head: str | None = None, progress: Progress | None = None) -> Verification:
    """Check the files of one trail, given in any order.

    `head` is the head of an earlier check: if no record has it, the tail was cut.
    """
    walk = _Walk(head)
    for path in sorted(paths, key=lambda path: _first_record(path).get("seq", 0)):
        walk.file(path, progress)
    if walk.awaited:
        reason = f"no record has the hash {head}: the tail was cut, or the trail rewritten"
        walk.fault(paths[-1], None, reason)
    return walk.result


def _first_record(path: Path) -> Record:
    """Empty if the first line is no record."""
    for _, line, _ in numbered_lines(path, None):
        record = parse(line, path)
        return record if record and link_of(line) else {}
    return {}


def _lost_nothing(path: Path) -> bool:
    """Whether the writers' hidden file shows that the trail has all that they finished writing."""
    try:
        with open(state_path(path), "rb") as state:
            *_, inode, size = PLACE.unpack_from(state.read())
    except (OSError, struct.error):
        return False
    found = os.stat(path)
    return bool(found.st_ino == inode and found.st_size >= size)


class _Walk:
    def __init__(self, awaited: str | None) -> None:
        self.chain = Chain()
        self.result = Verification(keyed=self.chain.key_id is not None)
        self.awaited = awaited
        self.last: Link | None = None  # None where there is nothing to hold the next line against

    def fault(self, path: Path, line: int | None, reason: str) -> None:
        self.result.fault_count += 1
        if len(self.result.faults) < _FAULTS_KEPT:
            self.result.faults.append(Fault(str(path), line, reason))

    def file(self, path: Path, progress: Progress | None) -> None:
        first = True
        for number, line, ended in numbered_lines(path, progress):
            link = link_of(line)
            if link is None:
                self._stray(path, number, unfinished=not ended and is_unfinished(line))
            elif first and (reason := self._key_fault(path)):
                self.fault(path, number, reason)
                self.last = None
                return  # every line would fail
            elif not self.chain.vouches_for(line, link):
                self.fault(path, number, "changed since it was written")
                self.last = None
            else:
                if reason := self._start_fault(path, number, link) if first else self._gap(link):
                    self.fault(path, number, reason)
                self._accept(link)
            first = False

    def _stray(self, path: Path, number: int, unfinished: bool) -> None:
        if unfinished and _lost_nothing(path):
            reason = "an unfinished write, which the next writer removes"
            self.result.notes.append(Fault(str(path), number, reason))
        else:
            self.fault(path, number, "cut short" if unfinished else "not an audit record")
            self.last = None

    def _accept(self, link: Link) -> None:
        self.last = link
        self.result.records += 1
        self.result.head = link.hash.decode()
        if self.result.head == self.awaited:
            self.awaited = None

    def _key_fault(self, path: Path) -> str | None:
        key_id = _first_record(path).get("key_id", self.chain.key_id)
        if key_id == self.chain.key_id:
            return None
        if self.chain.key_id is None:
            raise TrailError(f"{path} is keyed. Set AIRLOCK_KEY to the key it was written with.")
        written = "another key" if key_id else "no key"
        return f"written with {written}, not with this AIRLOCK_KEY, or else rewritten"

    def _start_fault(self, path: Path, number: int, link: Link) -> str | None:
        record = _first_record(path)
        if "continues" not in record:
            return f"the head of the file is missing: it starts at record {link.seq}"
        if link.prev.decode() == self.awaited:
            self.awaited = None
        if self.last is None and link.prev != Head().hash:
            earlier = record["continues"] or "a file"
            reason = f"continues {earlier}, whose {link.seq - 1} earlier records were not checked"
            self.result.notes.append(Fault(str(path), number, reason))
        return self._gap(link)

    def _gap(self, link: Link) -> str | None:
        if self.last is None or link.prev == self.last.hash:
            return None
        return f"record {link.seq} does not follow record {self.last.seq}: lines removed or moved"
