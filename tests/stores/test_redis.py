import asyncio
import subprocess
import sys
import threading
import traceback
from decimal import Decimal

import pytest
import redis

from airlock import SetupError, StoreError
from airlock.core.claims import Budget, Lease, Rate, Swap
from airlock.stores import open_store
from airlock.stores.redis import RedisStore
from tests.stores.fixtures import KEY, RedisServer
from tests.stores.workers import guarded

ONE = [Rate(("r",), 1, 3600)]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("AIRLOCK_KEY", KEY)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes") as server:
        yield server


def test_a_missing_or_wrong_key(server, monkeypatch):
    RedisStore(server.url).reserve(ONE)
    monkeypatch.setenv("AIRLOCK_KEY", KEY.upper())
    with pytest.raises(SetupError, match="another key"):
        open_store(server.url)
    assert RedisStore(server.url, prefix="staging").reserve(ONE) is None
    monkeypatch.delenv("AIRLOCK_KEY")
    with pytest.raises(SetupError, match="needs AIRLOCK_KEY"):
        open_store(server.url)


def test_a_newer_format_also_stops_a_store_that_is_open(server):
    store = RedisStore(server.url)
    server.client().set("airlock:mark", "2:anything")
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        store.reserve(ONE)
    with pytest.raises(SetupError, match=r"format 2.*Upgrade"):
        RedisStore(server.url)


def test_a_missing_extra_gives_the_command():
    code = "import sys; sys.modules['redis'] = None; import airlock.stores as s"
    command = [sys.executable, "-c", code + "; s.open_store('redis://127.0.0.1')"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert 'pip install "airlock-firewall[redis]"' in done.stderr


def test_no_message_holds_the_password(tmp_path):
    with RedisServer(tmp_path, "--requirepass", "hunter2") as server:
        at = f"127.0.0.1:{server.port}"
        store = open_store(f"redis://:hunter2@{at}")
        assert store.reserve(ONE) is None
        for rest, message in {
            f":hunter3@{at}": "password",
            f":hunter/2@{at}": "percent-encoded",
            f":hunter2@{at}/zero": "not valid",
            f":hunter2@{at}/99": "no such database",
            f":hunter2@{at}?hunter=1": "not valid",
        }.items():
            with pytest.raises(SetupError, match=message) as caught:
                open_store("redis://" + rest)
            assert "hunter" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(StoreError, match=at) as caught:
        store.reserve(ONE)
    assert "hunter" not in f"{caught.value} {store!r}"


def test_a_server_that_evicts_is_refused(server):
    server.client().config_set("maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
    with pytest.raises(SetupError, match="noeviction"):
        RedisStore(server.url)


def test_state_is_unreadable_and_expires(server):
    store, who, client = RedisStore(server.url), "ada@example.com", server.client()
    claims = [Rate(("r", who), 1, 9), Budget(("b", who), None, Decimal(1), 9)]
    claims += [Lease(("l", who), 1, "h"), Swap(("s", who), None, who.encode(), 9)]
    client.config_set("rdbcompression", "no")
    store.reserve(claims)
    store.remember(("bag", who), {"1f": who.encode()}, 9, 10)
    assert not [key for key in client.scan_iter() if b"example" in key + client.dump(key)]
    assert [key for key in client.scan_iter() if client.ttl(key) < 0] == [b"airlock:mark"]
    store.release(claims)


def test_a_window_holds_little_more_than_its_live_hits(server):
    store, client = RedisStore(server.url), server.client()
    for second in range(300):
        store.reserve([Rate(("r",), 10**9, 10)], second)
    assert client.llen(*client.keys("airlock:rate:*")) < 30


def test_admission_is_one_round_trip(server, monkeypatch):
    store, sent = RedisStore(server.url), []
    send = redis.Connection.send_packed_command

    def counted(*arguments, **options):
        sent.append(threading.current_thread())  # other stores' threads may be renewing leases
        send(*arguments, **options)

    monkeypatch.setattr(redis.Connection, "send_packed_command", counted)
    assert store.reserve([*ONE, Budget(("b",), None, Decimal(1)), Swap(("s",), None, b"")]) is None
    assert sent.count(threading.current_thread()) == 1


def test_a_lost_reply_does_not_charge_twice(server, monkeypatch):
    store, read = RedisStore(server.url), redis.Connection.read_response

    def lose(connection, **options):
        if threading.current_thread() is not threading.main_thread():
            return read(connection, **options)
        monkeypatch.setattr(redis.Connection, "read_response", read)
        read(connection)
        raise redis.ConnectionError("reset")

    monkeypatch.setattr(redis.Connection, "read_response", lose)
    assert store.reserve([Budget(("b",), None, Decimal(1)), Swap(("s",), None, b"x")]) is None
    assert store.spending()[0].spent == 1


def test_down_at_start_then_down_again_then_restarted_unseen(server):
    server.stop()
    call = guarded("3/hour", store=server.url)
    for _ in range(2):
        assert call().code == "internal_error"
        server.start()
        assert call().ok
        server.stop()
    server.start()
    assert [call().code for _ in range(2)] == [None, "rate_limited"]


async def test_a_frozen_server_refuses_calls_which_use_nothing(server):
    call = guarded("2/hour", asynchronous=True, store=RedisStore(server.url, timeout=0.5))
    assert (await call()).ok
    server.freeze()
    refused = await asyncio.gather(*(call() for _ in range(20)))
    assert {response.code for response in refused} == {"internal_error"}
    server.thaw()  # and it now reads the requests that were waiting
    assert [(await call()).code for _ in range(2)] == [None, "rate_limited"]


def test_a_full_server_refuses_calls_until_there_is_room(server):
    call = guarded("1/hour", store=server.url)
    server.client().config_set("maxmemory", 1)
    assert call().code == "internal_error"
    server.client().config_set("maxmemory", 0)
    assert call().ok
