"""Appending to a trail that many processes share, and that may be rotated under them.

A hidden file beside the trail is the writers' lock and holds the head of the chain. A write
therefore reads nothing from the trail, and the chain carries on after a rotation.
"""

import fcntl
import json
import mmap
import os
import re
import stat
import struct
import threading
import time
import weakref
from contextlib import suppress

from airlock.audit.chain import (
    HEAD,
    MAX_LINE,
    PLACE,
    Chain,
    Head,
    TrailError,
    is_unfinished,
    link_of,
    state_path,
)
from airlock.audit.reader import Path, lines_backwards
from airlock.audit.verifier import first_record

LOCK_WAIT = 2.0
_STUCK_LOCK_WAIT = 0.005  # once a wait has failed, until one succeeds
_STATE = struct.Struct(PLACE.format + HEAD.format[1:])
_APPEND = os.O_RDWR | os.O_CREAT | os.O_APPEND
_TRY_LOCK = fcntl.LOCK_EX | fcntl.LOCK_NB


class TrailFile:
    _trail = _lock = _inode = -1

    def __init__(self, path: Path) -> None:
        self._path = os.path.realpath(os.path.expanduser(path))
        self._folder = os.path.dirname(self._path)
        self._state_path = state_path(self._path)
        self._chain = Chain()
        self._patience = LOCK_WAIT
        self._mutex = threading.Lock()
        _trails.add(self)
        self._open_trail()
        self._open_state()

    def append(self, fields: bytes) -> None:
        """Add a record, given as the members of a JSON object."""
        if len(fields) > MAX_LINE - 1024:
            raise TrailError("An audit record is too large.")
        # With a limit, since a finalizer or signal handler may come here while this thread is.
        if not self._mutex.acquire(True, 2 * LOCK_WAIT):
            raise TrailError(f"{self._path} is busy.")
        try:
            self._take_lock()
            try:
                self._write(fields)
            finally:
                if self._lock >= 0:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
        finally:
            self._mutex.release()

    def _write(self, fields: bytes) -> None:
        inode, size, seq, prev = _STATE.unpack(self._state)
        try:
            found = os.stat(self._path)
            expected = found.st_size == size and found.st_ino == inode == self._inode
        except FileNotFoundError:
            expected = False
        if not expected:
            size, (seq, prev), opening = self._recover()
            fields += opening
        line, digest = self._chain.line(seq + 1, fields, prev)
        if os.write(self._trail, line) < len(line):
            os.ftruncate(self._trail, size)
            raise TrailError(f"There is no room for {self._path} to grow.")
        # In this order, so that whoever follows a killed writer sees that the size is wrong.
        self._state[PLACE.size :] = HEAD.pack(seq + 1, digest)
        self._state[: PLACE.size] = PLACE.pack(self._inode, size + len(line))

    def _take_lock(self) -> None:
        if self._lock < 0:
            self._open_state()
        try:
            fcntl.flock(self._lock, _TRY_LOCK)
        except BlockingIOError:
            self._wait_for_lock()
        self._patience = LOCK_WAIT

    def _wait_for_lock(self) -> None:
        """`flock` has no time limit of its own."""
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self._patience:
            time.sleep(min(waited, 0.002))
            with suppress(BlockingIOError):
                return fcntl.flock(self._lock, _TRY_LOCK)
        self._patience = _STUCK_LOCK_WAIT
        raise TrailError(f"Another process is holding the lock of {self._path}.")

    def _recover(self) -> tuple[int, Head, bytes]:
        """The trail's size and head, and the further fields of a file's first record.

        For when the trail is not as the last writer left it: new, rotated, edited, or its writer
        was killed.
        """
        if not os.fstat(self._lock).st_nlink:
            self._close_state()
            self._take_lock()
        self._open_trail()
        inode, size, seq, digest = _STATE.unpack(self._state)
        if not re.fullmatch(b"[0-9a-f]{64}", digest):  # new, or damaged
            inode, seq, digest = 0, *Head()
        head = Head(seq, digest)
        if os.fstat(self._trail).st_size:
            head = _mend(self._path, size if inode == self._inode else 0, head)
        if size_now := os.fstat(self._trail).st_size:
            return size_now, head, b""
        with suppress(PermissionError):  # the file is another user's
            os.fchmod(self._trail, 0o600)
        earlier = self._name_of(inode) if seq else None
        if earlier:
            head = _mend(os.path.join(self._folder, earlier), size, head)
        opening = {"continues": earlier or ("" if seq else None), "key_id": self._chain.key_id}
        return 0, head, b"," + json.dumps(opening, separators=(",", ":"))[1:-1].encode()

    def _name_of(self, inode: int) -> str | None:
        """The name that rotation gave the file before this one, if it is still beside it."""
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.inode() == inode != self._inode and entry.is_file():
                    # The inode of a deleted trail may have gone to any other file.
                    return entry.name if first_record(entry.path) else None
        return None

    def _open_trail(self) -> None:
        self._close_trail()
        self._trail = os.open(self._path, _APPEND, 0o600)
        found = os.fstat(self._trail)
        if not stat.S_ISREG(found.st_mode):
            raise TrailError(f"{self._path} is not a regular file.")
        first = first_record(self._path)
        if first.get("key_id", self._chain.key_id) != self._chain.key_id:
            raise TrailError(
                f"{self._path} was written with {'another' if first['key_id'] else 'no'} "
                "AIRLOCK_KEY. Use the same key, or move the file aside to start a new one."
            )
        if not first and not os.path.exists(self._state_path) and _is_foreign(self._path):
            raise TrailError(f"{self._path} holds something other than an audit trail.")
        self._inode = found.st_ino

    def _open_state(self) -> None:
        lock = os.open(self._state_path, _APPEND | os.O_NOFOLLOW, 0o600)
        try:
            # Not left sparse, so that a full disk is an error here rather than a SIGBUS later.
            if os.fstat(lock).st_size < _STATE.size:
                os.write(lock, bytes(_STATE.size))
            self._state = mmap.mmap(lock, _STATE.size)
        except BaseException:
            os.close(lock)
            raise
        self._lock = lock

    def _close_state(self) -> None:
        lock, self._lock = self._lock, -1
        if lock >= 0:
            self._state.close()
            os.close(lock)

    def _close_trail(self) -> None:
        trail, self._trail, self._inode = self._trail, -1, -1
        if trail >= 0:
            os.close(trail)

    def __del__(self) -> None:
        self._close_state()
        self._close_trail()


def _is_foreign(path: str) -> bool:
    with open(path, "rb") as file:
        return any(file.read(1)) and not any(link_of(x.rstrip()) for x in lines_backwards(file))


def _mend(path: str, acknowledged: int, known: Head) -> Head:
    """End the file with a whole line, and return its head.

    If it has lost records up to `known`, that stays the head, so that the loss shows.
    """
    with open(path, "r+b") as file:
        fragment = next(lines_backwards(file))
        end = file.seek(0, os.SEEK_END)
        if fragment and is_unfinished(fragment) and end - len(fragment) >= acknowledged:
            file.truncate(end - len(fragment))
        elif fragment:
            file.write(b"\n")
        last = next(filter(None, (link_of(x.rstrip()) for x in lines_backwards(file))), None)
    return Head(last.seq, last.hash) if last and last.seq >= known.seq else known


def _after_fork() -> None:
    """A child that kept its parent's descriptor would share the parent's lock."""
    for trail in _trails:
        trail._mutex = threading.Lock()
        trail._close_state()


_trails: weakref.WeakSet[TrailFile] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
