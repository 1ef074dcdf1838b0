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
from contextlib import suppress
from typing import BinaryIO

from airlock.audit.chain import (
    HEAD,
    MARK,
    MAX_LINE,
    PLACE,
    VERSION,
    Chain,
    Head,
    Link,
    TrailError,
    is_unfinished,
    link_of,
    refuse_newer,
    state_path,
)
from airlock.audit.reader import Path, lines_backwards, parse
from airlock.stores.forks import reset_after_fork

LOCK_WAIT = 2.0
_STUCK_LOCK_WAIT = 0.005  # once a wait has failed, until one succeeds
_APPEND = os.O_RDWR | os.O_CREAT | os.O_APPEND
_STATE = struct.Struct(PLACE.format + HEAD.format[1:])
_TRY_LOCK = fcntl.LOCK_EX | fcntl.LOCK_NB


class TrailFile:
    _trail = _lock = _inode = -1

    def __init__(self, path: Path) -> None:
        self._path = os.path.realpath(os.path.expanduser(path))
        self._folder = os.path.dirname(self._path)
        self._state_path = state_path(self._path)
        self._chain = Chain()
        self._key_id = (self._chain.key_id or "-" * 16).encode()
        self._patience = LOCK_WAIT
        reset_after_fork(self, TrailFile._unshare)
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

    def is_busy(self) -> bool:
        """Whether another thread or process is writing, or was stopped while it did."""
        if not self._mutex.acquire(False):
            return True
        try:
            fcntl.flock(self._lock, _TRY_LOCK)
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        except (OSError, ValueError):  # held; or not yet open, after a fork
            return True
        finally:
            self._mutex.release()
        return False

    def _write(self, fields: bytes) -> None:
        _fill(self._lock)
        _, version, key_id, inode, size, seq, prev = _STATE.unpack(self._state)
        try:
            found = os.stat(self._path)
            expected = found.st_size == size > 0 and found.st_ino == inode == self._inode
        except FileNotFoundError:
            expected = False
        if not expected or key_id != self._key_id or version != VERSION:
            size, (seq, prev), opening = self._recover()
            fields += opening
        line, digest = self._chain.line(seq + 1, fields, prev)
        if os.write(self._trail, line) < len(line):
            os.ftruncate(self._trail, size)
            raise TrailError(f"There is no room for {self._path} to grow.")
        self._note(size + len(line), seq + 1, digest)

    def _note(self, size: int, seq: int, digest: bytes) -> None:
        # In this order, so that whoever follows a killed writer sees that the size is wrong.
        self._state[PLACE.size :] = HEAD.pack(seq, digest)
        self._state[: PLACE.size] = PLACE.pack(MARK, VERSION, self._key_id, self._inode, size)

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
        mark, version, _, inode, size, seq, digest = _STATE.unpack(self._state)
        if mark != MARK or not re.fullmatch(b"[0-9a-f]{64}", digest):  # new, or damaged
            version, inode, seq, digest = VERSION, 0, *Head()
        refuse_newer(version, self._path)
        with self._reading() as file:
            head = _mend(file, size if inode == self._inode else 0, Head(seq, digest))
        opening = b""
        if not (size_now := os.fstat(self._trail).st_size):
            with suppress(PermissionError):  # the file is another user's
                os.fchmod(self._trail, 0o600)
            earlier, head = self._rotated(inode, size, head)
            fields = {"continues": earlier if head.seq else None, "key_id": self._chain.key_id}
            opening = b"," + json.dumps(fields, separators=(",", ":"))[1:-1].encode()
        self._note(size_now, *head)  # so that the next writer looks in this file if we are killed
        return size_now, head, opening

    def _rotated(self, inode: int, size: int, head: Head) -> tuple[str, Head]:
        """The name and head of the file before this one, if it is still beside it."""
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.inode() == inode != self._inode and entry.is_file():
                    with open(entry.path, "r+b") as file:
                        # The inode of a deleted trail may have gone to any other file.
                        file.seek(max(0, size - 2 * len(head.hash)))
                        if head.hash in file.read(MAX_LINE):
                            return entry.name, _mend(file, size, head)
        return "", head

    def _reading(self) -> BinaryIO:
        """By its descriptor: at any moment the path may come to name another file."""
        return open(self._trail, "r+b", closefd=False)

    def _open_trail(self) -> None:
        self._close_trail()
        self._trail = os.open(self._path, _APPEND, 0o600)
        found = os.fstat(self._trail)
        if not stat.S_ISREG(found.st_mode):
            raise TrailError(f"{self._path} is not a regular file.")
        with self._reading() as file:
            first = parse(file.readline(MAX_LINE), self._path) or {}
            if found.st_size and not os.path.exists(self._state_path) and not _last_link(file):
                raise TrailError(f"{self._path} holds something other than an audit trail.")
        if first.get("key_id", self._chain.key_id) != self._chain.key_id:
            raise TrailError(
                f"{self._path} was written with {'another' if first['key_id'] else 'no'} "
                "AIRLOCK_KEY. Use the same key, or move the file aside to start a new one."
            )
        self._inode = found.st_ino

    def _open_state(self) -> None:
        lock = os.open(self._state_path, _APPEND | os.O_NOFOLLOW, 0o600)
        try:
            _fill(lock)
            self._state = mmap.mmap(lock, _STATE.size)
        except BaseException:
            os.close(lock)
            raise
        self._lock = lock

    def _unshare(self) -> None:
        """A child that kept its parent's descriptor would share the parent's lock."""
        self._mutex = threading.Lock()
        self._close_state()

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


def _fill(state: int) -> None:
    """For a hidden file that is new, or was emptied. Touching a mapped byte that has no place on
    the disk would kill the process."""
    if os.lseek(state, 0, os.SEEK_END) < _STATE.size:
        os.write(state, bytes(_STATE.size))


def _last_link(file: BinaryIO) -> Link | None:
    return next(filter(None, (link_of(line.rstrip()) for line in lines_backwards(file))), None)


def _mend(file: BinaryIO, acknowledged: int, known: Head) -> Head:
    """End the file with a whole line, and return its head.

    If it has lost records up to `known`, that stays the head, so that the loss shows.
    """
    fragment = next(lines_backwards(file))
    end = file.seek(0, os.SEEK_END)
    if fragment and is_unfinished(fragment) and end - len(fragment) >= acknowledged:
        file.truncate(end - len(fragment))
    elif fragment:
        file.write(b"\n")
    last = _last_link(file)
    return Head(last.seq, last.hash) if last and last.seq >= known.seq else known
