"""The store of one machine: a SQLite file, which needs no set-up."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from math import inf
from sqlite3 import Connection
from typing import Any

from airlock.core.claims import Budget, Claim, Lease, Rate, Shortfall, Swap
from airlock.core.errors import SetupError
from airlock.stores import sqlite_claims as entries
from airlock.stores.keys import Keys, key_from_environment, key_from_file
from airlock.stores.memory import moment
from airlock.stores.shared import (
    FORMAT,
    LEASE_SECONDS,
    TIMEOUT,
    Account,
    Items,
    SharedStore,
    Unsuitable,
)
from airlock.stores.sqlite_file import Database

_APPLICATION_ID = int.from_bytes(b"AIRL")
_ENTRY_TYPES: dict[type, Any] = {
    Rate: entries.Window,
    Budget: entries.Account,
    Lease: entries.Places,
    Swap: entries.Record,
}
_TABLES = entries.TABLES | {
    "meta": "(fingerprint)",
    "bags": "(bag INTEGER PRIMARY KEY, id UNIQUE, size, expires)",
    "items": "(n INTEGER PRIMARY KEY, bag INTEGER REFERENCES bags ON DELETE CASCADE, name, value,"
    " UNIQUE (bag, name))",
}
# The tables that are swept, each with its primary key.
_EXPIRING = {
    "hits": "id, n",
    "accounts": "id",
    "leases": "id, holder",
    "records": "id",
    "bags": "bag",
}
_INDEXES = {
    *((t, "expires") for t in _EXPIRING),
    ("accounts", "space"),
    ("records", "space"),
    ("items", "bag"),
}
_SWEEP_EVERY = 1.0
_SWEEP_ROWS = 500  # of a table at once, so that no call waits long


class SQLiteStore(SharedStore):
    """Without AIRLOCK_KEY, the key is kept in a private file beside the database."""

    _faults = (sqlite3.Error, OSError)

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: float = TIMEOUT,
        lease_seconds: float = LEASE_SECONDS,
    ) -> None:
        if os.fspath(path) in ("", ":memory:") or "?" in os.fspath(path):
            raise SetupError('A SQLite store needs a plain file path. In memory, use "memory://".')
        self._path = os.path.realpath(os.path.expanduser(path))
        self._next_sweep = -inf
        super().__init__(
            f"SQLite store {self._path}", _keys_for(self._path), timeout, lease_seconds
        )
        self._database = Database(self._path, self._timeout, self._prepare, self._check_format)
        self._open()

    def _prepare(self, db: Connection) -> None:
        if not db.execute("PRAGMA schema_version").fetchone()[0]:
            db.execute("PRAGMA auto_vacuum = FULL")  # the file shrinks as state expires
            with db:
                db.execute("BEGIN IMMEDIATE")
                if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                    _create(db, self._keys.fingerprint)
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise Unsuitable(f"{self._path} is another program's database.")
        self._check_format(db.execute("PRAGMA user_version").fetchone()[0])
        if db.execute("SELECT fingerprint FROM meta").fetchall() != [(self._keys.fingerprint,)]:
            raise self._wrong_key()

    def _greet(self) -> None:
        self._select("SELECT 1")

    def _select(self, sql: str, *parameters: object) -> list[Any]:
        with self._database.transaction(write=False) as db:
            return db.execute(sql, parameters).fetchall()

    def _tidy(self, db: Connection, now: float | None) -> float:
        """Sweep if it is due. Returns the time, read under the lock so that hits are in order."""
        now = moment(now)
        if now >= self._next_sweep:
            self._next_sweep = now if _sweep(db, now) else now + _SWEEP_EVERY
        return now

    def _entries(self, db: Connection, claims: Sequence[Claim], now: float) -> list[Any]:
        keys, seconds = self._keys, self._lease_seconds
        return [(_ENTRY_TYPES[type(c)](db, keys, keys.id(c.key), now, seconds), c) for c in claims]

    def _reserve(self, claims: Sequence[Claim], now: float | None, dry: bool) -> Shortfall | None:
        # A record may be all that stops an effect from happening twice after a power cut.
        with self._database.transaction(write=True, durable=Swap in map(type, claims)) as db:
            pairs = self._entries(db, claims, self._tidy(db, now))
            for position, (entry, claim) in enumerate(pairs):
                if (wait := entry.wait(claim)) is not None:
                    return Shortfall(position, None if wait == inf else wait)
            for entry, claim in () if dry else pairs:
                entry.take(claim)
        return None

    def _release(self, claims: Sequence[Claim], now: float | None) -> None:
        with self._database.transaction(write=True) as db:
            for entry, claim in self._entries(db, claims, moment(now)):
                entry.give_back(claim)

    def _renew(self, leases: Sequence[Lease]) -> None:
        with self._database.transaction(write=True) as db:
            for entry, lease in self._entries(db, leases, time.time()):
                entry.renew(lease)

    def _accounts(self, space: str | None, now: float | None) -> list[Account]:
        chosen = "?2 IS NULL" if space is None else "space = ?2"
        rows = self._select(
            "SELECT id, label, spent, cap,"
            " (SELECT group_concat(amount) FROM slices s WHERE s.id = a.id AND ends <= ?1)"
            f" FROM accounts a WHERE +expires > ?1 AND {chosen}",
            moment(now),
            space,
        )
        return [
            (id, label, int(spent) - sum(map(int, (ended or "0").split(","))), cap and int(cap))
            for id, label, spent, cap, ended in rows
        ]

    def _record(self, id: bytes, now: float | None) -> bytes | None:
        found = self._select(entries.READ_RECORD, id, moment(now))
        return found[0][0] if found else None

    def _records(self, space: str, now: float | None) -> list[tuple[bytes, bytes]]:
        sql = "SELECT id, value FROM records WHERE space = ? AND expires > ?"
        return self._select(sql, space, moment(now))

    def _remember(
        self, id: bytes, items: Items, ttl: float, capacity: int, now: float | None
    ) -> int:
        with self._database.transaction(write=True) as db:
            now = self._tidy(db, now)
            db.execute("DELETE FROM bags WHERE id = ? AND expires <= ?", (id, now))
            db.execute("INSERT OR IGNORE INTO bags (id, size) VALUES (?, 0)", (id,))
            bag, size = db.execute("SELECT bag, size FROM bags WHERE id = ?", (id,)).fetchone()
            size -= db.executemany(
                "DELETE FROM items WHERE bag = ? AND name = ?", [(bag, name) for name, _ in items]
            ).rowcount
            db.executemany("INSERT INTO items VALUES (NULL, ?, ?, ?)", [(bag, *i) for i in items])
            size += len(items)
            dropped = db.execute(
                "DELETE FROM items WHERE n IN"
                " (SELECT n FROM items WHERE bag = ? ORDER BY n LIMIT ?)",
                (bag, max(0, size - capacity)),
            ).rowcount
            db.execute(
                "UPDATE bags SET size = ?, expires = ? WHERE bag = ?",
                (size - dropped, now + ttl, bag),
            )
        return dropped

    def _recall(self, id: bytes, names: list[bytes], now: float | None) -> list[bytes | None]:
        sql = (
            "SELECT value FROM bags JOIN items USING (bag)"
            " WHERE id = ? AND expires > ? AND name = ?"
        )
        with self._database.transaction(write=False) as db:
            now = moment(now)
            found = [db.execute(sql, (id, now, name)).fetchone() for name in names]
        return [row[0] if row else None for row in found]


def _keys_for(path: str) -> Keys:
    folder, key_file = os.path.dirname(path), path + ".key"
    if not os.path.isdir(folder):
        raise SetupError(
            f"The SQLite store's folder {folder} does not exist. "
            "(An absolute path takes four slashes: sqlite:////var/lib/airlock.db.)"
        )
    used = os.path.exists(path) and os.path.getsize(path) > 0
    if os.path.isdir(path) or not os.access(path if used else folder, os.W_OK):
        raise SetupError(f"The SQLite store {path} is not a file that can be written.")
    if key := key_from_environment():
        return Keys(key)
    if used and not os.path.exists(key_file):
        raise SetupError(
            f"{path} exists, but its key is missing. If it is an Airlock store, set AIRLOCK_KEY "
            f"to the key that it was made with, or restore {key_file}."
        )
    try:
        return Keys(key_from_file(key_file, create=not used))
    except OSError as error:
        raise SetupError(f"The SQLite store's key file cannot be used: {error}") from error


def _create(db: Connection, fingerprint: str) -> None:
    for table, definition in _TABLES.items():
        db.execute(f"CREATE TABLE {table} {definition}")
    for table, column in sorted(_INDEXES):
        db.execute(f"CREATE INDEX {table}_{column} ON {table} ({column})")
    db.execute("INSERT INTO meta VALUES (?)", (fingerprint,))
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def _sweep(db: Connection, now: float) -> bool:
    """Delete some of what has expired, and say whether there may be more."""
    deleted = [
        db.execute(
            f"DELETE FROM {table} WHERE ({key}) IN"
            f" (SELECT {key} FROM {table} WHERE expires <= ? LIMIT {_SWEEP_ROWS})",
            (time.time() if table == "leases" else now,),
        ).rowcount
        for table, key in _EXPIRING.items()
    ]
    return _SWEEP_ROWS in deleted
