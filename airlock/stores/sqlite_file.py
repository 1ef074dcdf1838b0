"""One process's connection to a database file: its transactions, waits and forks."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class Database:
    """`prepare` gets each new connection. `check_format` gets the version in each transaction."""

    def __init__(
        self,
        path: str,
        timeout: float,
        prepare: Callable[[sqlite3.Connection], None],
        check_format: Callable[[int], None],
    ) -> None:
        self._path = path
        self._timeout = timeout
        self._prepare = prepare
        self._check_format = check_format
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._durable = False
        self._lock = threading.Lock()
        with _registry:
            _databases.add(self)

    @contextmanager
    def transaction(self, write: bool, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """A durable one is on the disk when it ends."""
        started = time.monotonic()
        if not self._lock.acquire(timeout=self._timeout):
            raise sqlite3.OperationalError("database is locked")
        try:
            db = self._begin(write, durable, started)
            yield db
            db.commit()
        except BaseException:
            self._close()  # which rolls back; and a repaired file is read afresh
            raise
        finally:
            self._lock.release()

    def _begin(self, write: bool, durable: bool, started: float) -> sqlite3.Connection:
        """With a write-ahead log, a transaction that has begun and read never has to wait."""
        while True:
            try:
                db = self._connection()
                if not db.in_transaction:
                    if write and durable != self._durable:
                        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                        self._durable = durable
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check_format(db.execute("PRAGMA user_version").fetchone()[0])
                return db
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - started
                busy = getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY
                if not busy or waited >= self._timeout:
                    raise
            # SQLite's own wait backs off to 100 ms, which starves a worker among busy ones.
            time.sleep(min(waited, 0.002))

    def _connection(self) -> sqlite3.Connection:
        # A process that kept a replaced file open would count by itself.
        with suppress(FileNotFoundError):
            if self._db and os.stat(self._path).st_ino == self._inode:
                return self._db
        self._close()
        # Only a new file is opened here: closing a descriptor drops SQLite's locks on its file.
        with _creating, suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        self._inode = os.stat(self._path).st_ino
        db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(db)
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                "PRAGMA journal_size_limit = 16000000"
            )
        except BaseException:
            db.close()
            raise
        self._db, self._durable = db, False
        return db

    def _close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    __del__ = _close


def _before_fork() -> None:
    """SQLite must have nothing open across a fork: the child would believe it held the locks."""
    _registry.acquire()
    _paused.extend(_databases)
    for database in _paused:
        database._lock.acquire()
        database._close()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry.release()


_registry, _creating = threading.Lock(), threading.Lock()
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_paused: list[Database] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
