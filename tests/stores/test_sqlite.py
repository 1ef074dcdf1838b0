import asyncio
import os
import sqlite3
from contextlib import closing, contextmanager
from decimal import Decimal

import pytest

from airlock import SetupError, StoreError
from airlock.core.claims import Budget, Lease, Rate, Swap
from airlock.stores import open_store
from airlock.stores.sqlite import SQLiteStore
from tests.stores.fixtures import KEY
from tests.stores.workers import guarded, in_processes, no_room_past

ONE = [Rate(("r",), 1, 3600)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRLOCK_KEY", raising=False)
    return tmp_path / "airlock.db"


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def test_three_slashes_are_relative_and_every_file_is_private(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    store = open_store("SQLite:///airlock.db")
    monkeypatch.chdir("/")
    assert store.reserve(ONE) is None
    assert open_store(f"sqlite:///{path}").reserve(ONE)
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {f"airlock.db{end}": 0o600 for end in ("", ".key", "-wal", "-shm")}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite://airlock.db", "sqlite:///relative"),
        ("sqlite:///no/such/folder.db", "four slashes"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite:///.", "not a file"),
        ("sqllite:///a.db", "Did you mean 'sqlite'"),
        ("airlock.db", "sqlite:///path"),
        (7, "store object"),
    ],
)
def test_a_bad_url(url, message):
    with pytest.raises(SetupError, match=message):
        open_store(url)


def test_a_wrong_or_lost_key_never_gives_fresh_counters(path, monkeypatch):
    SQLiteStore(path).reserve(ONE)
    key_file = path.with_name("airlock.db.key")
    key = key_file.read_text()
    key_file.unlink()
    with pytest.raises(SetupError, match="key is missing"):
        SQLiteStore(path)
    for wrong, message in ((KEY, "another key"), ("short", "at least 16")):
        monkeypatch.setenv("AIRLOCK_KEY", wrong)
        with pytest.raises(SetupError, match=message):
            SQLiteStore(path)
    monkeypatch.setenv("AIRLOCK_KEY", key)
    assert SQLiteStore(path).reserve(ONE)


def test_a_key_file_that_an_editor_saved(path):
    SQLiteStore(path).reserve(ONE)
    key_file = path.with_name("airlock.db.key")
    key_file.write_text(key_file.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert SQLiteStore(path).reserve(ONE)


def test_a_newer_format_and_another_programs_database_are_left_alone(path, monkeypatch):
    monkeypatch.setenv("AIRLOCK_KEY", KEY)
    running = SQLiteStore(path)
    sql(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        running.reserve(ONE)
    with pytest.raises(SetupError, match=r"format 2.*Upgrade"):
        SQLiteStore(path)
    other = path.with_name("shop.db")
    sql(other, "CREATE TABLE orders (id)")
    before = other.read_bytes()
    with pytest.raises(SetupError, match="another program"):
        SQLiteStore(other)
    assert other.read_bytes() == before


def test_nothing_from_users_is_in_the_clear(path):
    def write():
        store, who = SQLiteStore(path), "ada@example.com"
        claims = [Rate(("r", who), 1, 9), Budget(("b", who), None, Decimal(1))]
        store.reserve([*claims, Lease(("l", who), 1, "h"), Swap(("s", who), None, who.encode())])
        store.remember(("bag", who), {"1f": who.encode()}, 60, 10)

    in_processes(1, write)
    assert b"example" not in b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert SQLiteStore(path).records("s") == [b"ada@example.com"]


def test_a_value_that_was_moved_does_not_open(path):
    store = SQLiteStore(path)
    store.reserve([Swap(("a",), None, b"approved"), Swap(("b",), None, b"pending")])
    sql(path, "UPDATE records SET value = (SELECT value FROM records WHERE space = 'a')")
    with pytest.raises(StoreError, match="changed outside"):
        store.get(("b",))


def test_expired_state_is_deleted(path):
    store = SQLiteStore(path)
    for user in map(str, range(600)):
        store.reserve([Rate(("r", user), 1, 9), Budget(("b", user), None, Decimal(1), 9)], 0)
        store.remember(("bag", user), {"1f": b"x"}, 9, 9, 0)
    store.reserve([Swap(("s",), None, b"x", 9), Budget(("ever",), None, Decimal(1))], 0)
    for _ in range(2):
        store.reserve([], 10)
    tables = ("hits", "accounts", "slices", "records", "bags", "items")
    assert [sql(path, f"SELECT count(*) FROM {t}")[0][0] for t in tables] == [0, 1, 1, 0, 0, 0]


def test_a_locked_database_refuses_calls_until_it_is_free(path):
    call = guarded("2/hour", store=SQLiteStore(path, timeout=0.1))
    assert call().ok
    with locked(path):
        assert [call().code for _ in range(2)] == ["internal_error"] * 2
    assert [call().code for _ in range(2)] == [None, "rate_limited"]


async def test_an_async_call_waits_off_its_loop(path):
    call = guarded("1/hour", asynchronous=True, store=SQLiteStore(path, timeout=30))
    with locked(path):  # which only this loop can end
        waiting = asyncio.ensure_future(call())
        await asyncio.sleep(0.1)
        assert not waiting.done()
    assert (await waiting).ok


def test_a_corrupt_database_refuses_calls_until_it_is_restored(path):
    def use():
        store = SQLiteStore(path)
        assert guarded("2/hour", store=store)().ok
        store._database._close()

    in_processes(1, use)
    backup = path.read_bytes()
    path.write_bytes(os.urandom(len(backup)))
    call = guarded("2/hour", store=f"sqlite:///{path}")
    assert call().code == "internal_error"
    path.write_bytes(backup)
    assert [call().code for _ in range(2)] == [None, "rate_limited"]


def test_workers_still_count_together_after_the_database_is_deleted(path):
    old = SQLiteStore(path)
    old.reserve(ONE)
    for file in path.parent.glob("airlock.db*"):
        if file.suffix != ".key":
            file.unlink()
    assert SQLiteStore(path).reserve(ONE) is None
    assert old.reserve(ONE)


def test_a_full_disk_refuses_calls_until_there_is_room(path):
    def work():
        call = guarded("2/hour", store=f"sqlite:///{path}")
        first = call().code
        with no_room_past(1):
            full = [call().code for _ in range(2)]
        return [first, *full, call().code, call().code]

    assert in_processes(1, work) == [[None, *["internal_error"] * 2, None, "rate_limited"]]
