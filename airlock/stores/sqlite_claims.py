"""Each kind of claim as SQL, to be run inside a transaction. `memory.py` has the same four."""

from __future__ import annotations

import time
from math import inf
from sqlite3 import Connection
from typing import NamedTuple

from airlock.core.claims import Budget, Lease, Rate, Swap
from airlock.stores.amounts import amount_units, limit_units
from airlock.stores.keys import Keys
from airlock.stores.memory import BUDGET_SLICES

# Amounts are whole units, as text: they outgrow SQLite's integers.
TABLES = {
    "hits": "(id, n, expires, PRIMARY KEY (id, n)) WITHOUT ROWID",
    "accounts": "(id PRIMARY KEY, space, label, spent, cap, expires) WITHOUT ROWID",
    "slices": "(id REFERENCES accounts ON DELETE CASCADE, n, opened, ends, amount,"
    " PRIMARY KEY (id, n)) WITHOUT ROWID",
    "leases": "(id, holder, expires, PRIMARY KEY (id, holder)) WITHOUT ROWID",
    "records": "(id PRIMARY KEY, space, value, expires)",
}
READ_RECORD = "SELECT value FROM records WHERE id = ? AND expires > ?"


class Entry(NamedTuple):
    """Where and when a claim is judged."""

    db: Connection
    keys: Keys
    id: bytes
    now: float
    lease_seconds: float


class Window(Entry):
    """Hits are numbered, so that the one which decides is found without counting."""

    def wait(self, claim: Rate) -> float | None:
        if not claim.limit:
            return inf
        deciding = self.db.execute(
            "SELECT expires FROM hits WHERE id = ?1 AND expires > ?3"
            " AND n = (SELECT max(n) FROM hits WHERE id = ?1) - ?2",
            (self.id, float(claim.limit - 1), self.now),
        ).fetchone()
        return deciding[0] - self.now if deciding else None

    def take(self, claim: Rate) -> None:
        self.db.execute(
            "INSERT INTO hits"
            " VALUES (?1, coalesce((SELECT max(n) FROM hits WHERE id = ?1), 0) + 1, ?2)",
            (self.id, self.now + claim.seconds),
        )

    def give_back(self, claim: Rate) -> None:
        self.db.execute(
            "DELETE FROM hits WHERE id = ?1 AND n = (SELECT max(n) FROM hits WHERE id = ?1)",
            (self.id,),
        )


class Account(Entry):
    def wait(self, claim: Budget) -> float | None:
        if claim.limit is None:
            return None
        excess = self.total() + amount_units(claim.amount) - limit_units(claim.limit)
        if excess <= 0:
            return None
        for ends, amount in self.db.execute(
            "SELECT ends, amount FROM slices WHERE id = ? ORDER BY n", (self.id,)
        ).fetchall():
            excess -= int(amount)
            if excess <= 0:
                return float(ends - self.now)
        return inf

    def total(self) -> int:
        """What is spent, once the slices that have ended are dropped."""
        while oldest := self.db.execute(
            "SELECT spent, n, ends, amount FROM accounts JOIN slices USING (id)"
            " WHERE id = ? ORDER BY n LIMIT 1",
            (self.id,),
        ).fetchone():
            spent, n, ends, amount = oldest
            if ends > self.now:
                return int(spent)
            self.db.execute("DELETE FROM slices WHERE id = ? AND n = ?", (self.id, n))
            self._set_total(int(spent) - int(amount))
        return 0

    def take(self, claim: Budget) -> None:
        if (amount := amount_units(claim.amount)) < 0:
            self._refund(-amount)
            return
        seconds = inf if claim.seconds is None else claim.seconds
        label, ends = self.keys.label(claim.key, self.id), self.now + seconds
        cap = None if claim.limit is None else str(limit_units(claim.limit))
        self.db.execute(
            "INSERT INTO accounts VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id)"
            " DO UPDATE SET spent = ?4, cap = coalesce(?5, cap), expires = ?6",
            (self.id, claim.key[0], label, str(self.total() + amount), cap, ends),
        )
        n, opened, held = self.db.execute(
            "SELECT n, opened, amount FROM slices WHERE id = ? ORDER BY n DESC LIMIT 1", (self.id,)
        ).fetchone() or (0, -inf, 0)
        if self.now - opened >= seconds / BUDGET_SLICES:
            n, opened, held = n + 1, self.now, 0
        self.db.execute(
            "REPLACE INTO slices VALUES (?, ?, ?, ?, ?)",
            (self.id, n, opened, ends, str(int(held) + amount)),
        )

    def give_back(self, claim: Budget) -> None:
        self._refund(amount_units(claim.amount))

    def _refund(self, amount: int) -> None:
        spent = self.total()
        newest_first = "SELECT n, amount FROM slices WHERE id = ? ORDER BY n DESC"
        for n, held in self.db.execute(newest_first, (self.id,)):
            returned = min(amount, int(held))
            self.db.execute(
                "UPDATE slices SET amount = ? WHERE id = ? AND n = ?",
                (str(int(held) - returned), self.id, n),
            )
            spent, amount = spent - returned, amount - returned
            if not amount:
                break
        self._set_total(spent)

    def _set_total(self, spent: int) -> None:
        self.db.execute("UPDATE accounts SET spent = ? WHERE id = ?", (str(spent), self.id))


class Places(Entry):
    def wait(self, claim: Lease) -> float | None:
        self.db.execute("DELETE FROM leases WHERE id = ? AND +expires <= ?", (self.id, time.time()))
        (held,) = self.db.execute("SELECT count(*) FROM leases WHERE id = ?", (self.id,)).fetchone()
        return None if held < claim.limit else inf

    def take(self, claim: Lease) -> None:
        self._hold("REPLACE INTO leases VALUES (?1, ?2, ?3)", claim)

    def renew(self, claim: Lease) -> None:
        self._hold("UPDATE leases SET expires = ?3 WHERE id = ?1 AND holder = ?2", claim)

    def give_back(self, claim: Lease) -> None:
        self.db.execute("DELETE FROM leases WHERE id = ? AND holder = ?", (self.id, claim.holder))

    def _hold(self, sql: str, claim: Lease) -> None:
        self.db.execute(sql, (self.id, claim.holder, time.time() + self.lease_seconds))


class Record(Entry):
    def wait(self, claim: Swap) -> float | None:
        old = [] if claim.old is None else [(self.keys.seal(claim.old, self.id),)]
        return None if self.db.execute(READ_RECORD, (self.id, self.now)).fetchall() == old else inf

    def take(self, claim: Swap) -> None:
        if claim.new is None:
            self.db.execute("DELETE FROM records WHERE id = ?", (self.id,))
            return
        expires = inf if claim.ttl is None else self.now + claim.ttl
        self.db.execute(
            "REPLACE INTO records VALUES (?, ?, ?, ?)",
            (self.id, claim.key[0], self.keys.seal(claim.new, self.id), expires),
        )

    def give_back(self, claim: Swap) -> None:
        reverse = Swap(claim.key, claim.new, claim.old, claim.ttl)
        if self.wait(reverse) is None:
            self.take(reverse)
