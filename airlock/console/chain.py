"""The state of the trail's hash chain. It is checked in the background, however long it is."""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

from airlock.audit import Verification, read_trail, verify
from airlock.core.errors import AirlockError

_MOMENT = 0.05  # enough for a short trail's state to be on the first page
_SHORTEST_REST = 10.0
_REST_PER_SECOND_OF_WORK = 20


class Check(NamedTuple):
    started: float
    outcome: Verification | None
    error: str = ""  # why there is no outcome


class ChainWatch:
    def __init__(self, path: str) -> None:
        self.latest: Check | None = None
        self.pause = threading.Lock()  # held while a page is made, which the check would slow
        self.path = path
        self._running = threading.Lock()
        self._due = 0.0
        self._read, self._size = 0, 1
        self._first: object = None  # the file's first record, and its head when last intact
        self._head: str | None = None

    @property
    def percent(self) -> int:
        return min(100 * self._read // self._size, 99)

    def refresh(self) -> None:
        """Start a check of the whole file, unless one is running or has only just run."""
        if time.monotonic() >= self._due and self._running.acquire(blocking=False):
            (thread := threading.Thread(target=self._check, daemon=True)).start()
            thread.join(0 if self.latest else _MOMENT)

    def _check(self) -> None:
        started, clock = time.time(), time.monotonic()
        try:
            self.latest = Check(started, self._verify())
        except FileNotFoundError:
            self.latest = Check(
                started, None, "The file was moved. The next record starts another."
            )
        except (AirlockError, OSError) as error:
            self.latest = Check(started, None, str(error))
        finally:
            rest = (time.monotonic() - clock) * _REST_PER_SECOND_OF_WORK
            self._due = time.monotonic() + max(rest, _SHORTEST_REST)
            self._running.release()

    def _verify(self) -> Verification:
        """The last good head shows a cut tail. After a rotation it is in another file."""
        self._read, self._size = 0, os.path.getsize(self.path) or 1
        first = next(read_trail(self.path), None)
        head = self._head if first == self._first else None
        outcome = verify(self.path, head=head, progress=self._advance)
        if outcome.ok:
            self._first, self._head = first, outcome.head
        return outcome

    def _advance(self, count: int) -> None:
        with self.pause:
            self._read += count
