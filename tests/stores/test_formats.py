"""What format 1 stored must open in every later release. Never write its files again."""

import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal as D
from pathlib import Path
from urllib.parse import unquote_to_bytes

from airlock import Airlock
from airlock.audit import read_trail, verify
from airlock.core.claims import Rate, Shortfall, Spending
from airlock.stores import open_store
from tests.stores.fixtures import empty_store_url
from tests.support import Clock

FILES = Path(__file__).with_name("format-1")


def assert_whole(store):
    now = Clock().now + 10
    assert store.reserve([Rate(("r", "zoë", None), 1, 60)], now) == Shortfall(0, 50)
    assert sorted(store.spending(now=now)) == [
        Spending(("b", "zoë"), D("1.25"), D(5)),
        Spending(("ever",), D(7), None),
    ]
    assert [store.get(("s", "zoë"), now)] == store.records("s", now) == [b"record"]
    assert store.recall(("bag", "zoë"), ["1f"], now) == [b"item"]
    assert [each.key for each in store.spending(now=now + 3600)] == [("ever",)]


def test_a_database(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "airlock.db")) as db:
        db.executescript((FILES / "sqlite.sql").read_text())
    assert_whole(open_store(empty_store_url("sqlite", request)))


def test_a_redis_servers_keys(request, redis_server):
    url = empty_store_url("redis", request)
    with redis_server.client() as client:
        for line in (FILES / "redis.txt").read_text().splitlines():
            command, *words = line.split(" ")
            client.execute_command(command, *map(unquote_to_bytes, words))
    assert_whole(open_store(url))


def test_a_trail_carries_on_with_the_same_hash_of_the_same_arguments(store_url, tmp_path):
    trail = shutil.copy(FILES / "audit.jsonl", tmp_path)
    guard = Airlock(audit=trail, store=store_url)
    guard.tool("refund")(lambda **args: None)
    assert guard.call("refund", {"amount": 1.5, "items": [1, None], "note": "l'été"}).ok
    assert (verify(trail).ok, verify(trail).records) == (True, 4)
    assert len({record["args_hash"] for record in read_trail(trail)}) == 1
