"""Where labels are kept, for whom, and what happens when they are lost."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

from airlock import AirlockContext
from airlock.flow import session as labels
from airlock.stores import MemoryStore
from tests.flow.office import ATTACK, EVE, Office
from tests.support import Clock

BOB, KIM = "bob@corp.example", "kim@corp.example"


def test_the_rules_hold_on_every_store(session, store_url):
    office = Office(store=store_url)
    office.trust(f"Mail {BOB}")
    assert office.allows("send", to=EVE)
    office.run("read_page", ATTACK)
    office.run("draft", to=BOB, body=EVE)
    office.run("directory", [KIM, EVE])
    assert office.allows("send", to=[BOB, KIM])
    assert not office.allows("send", to=EVE)


def test_guards_that_share_a_store_share_the_session(session, shared_store_url):
    Office(store=shared_store_url).run("read_page", ATTACK)
    assert "read_page" in Office(store=shared_store_url).objection("send", to=EVE)


def test_delegates_share_the_session_and_others_do_not(office, session):
    with session.delegate("reader"):
        office.run("read_page", ATTACK)
    assert not office.allows("send", to=EVE)
    for other in ({"user_id": "ada", "session_id": "s2"}, {"user_id": "bo", "session_id": "s1"}):
        with AirlockContext(**other):
            assert office.allows("send", to=EVE)
            office.trust(EVE)
    assert not office.allows("send", to=EVE)


def test_the_store_is_given_no_text(session):
    class Watched(MemoryStore):
        def remember(self, bag, items, *rest):
            given.append(repr((bag, items)))
            return super().remember(bag, items, *rest)

    given = []
    office = Office(store=Watched())
    office.trust(f"Mail {BOB}")
    office.run("read_page", ATTACK)
    office.run("directory", [KIM])
    office.run("draft", to=BOB, body="swordfish")
    assert len(given) > 4
    assert not any(word in "".join(given) for word in ("corp", "evil", "swordfish", "'s1'"))


def test_a_dry_run_leaves_no_trace(session):
    store = MemoryStore()
    assert Office(store=store).allows("send", to=EVE)
    assert not store.records("flow")


def test_concurrent_first_calls_neither_lose_labels_nor_seem_lost(session, store_url):
    office = Office(store=store_url)
    lookup = office.tool("lookup", effect="read", output="trusted")(lambda n: f"u{n}@corp.example")
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(contextvars.copy_context().run, lookup, n) for n in range(32)]
    assert office.allows("send", to=EVE)
    office.run("read_page", ATTACK)
    assert office.allows("send", to=[call.result() for call in calls])


@pytest.mark.parametrize("days", [8, 1000])
def test_an_expired_session_is_not_a_new_one(session, store_url, days):
    office = Office(store=store_url, clock=(clock := Clock()))
    office.run("directory", [KIM])
    clock.advance(days * 86_400)
    office.trust(f"Mail {BOB}")
    assert "lost" in office.objection("send", to=KIM)
    assert office.allows("send", to=BOB, body="Hello again")
    office.run("directory", [EVE])  # the agent may have written it before
    assert not office.allows("send", to=EVE)


def test_another_process_knows_an_expired_session(session, shared_store_url):
    clock = Clock()
    Office(store=shared_store_url, clock=clock).run("read_page", ATTACK)
    clock.advance(30 * 86_400)
    assert "lost" in Office(store=shared_store_url, clock=clock).objection("send", to=EVE)


def test_a_session_in_use_does_not_expire(session, store_url):
    office = Office(store=store_url, clock=(clock := Clock()))
    office.trust(f"Mail {BOB}")
    office.run("directory", [KIM])
    for _ in range(4):
        clock.advance(5 * 86_400)
        office.run("read_page", ATTACK)
    assert office.allows("send", to=[BOB, KIM])


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_a_store_that_was_emptied(session, store_url, redis_server):
    office = Office(store=store_url)
    office.run("read_page", ATTACK)
    with redis_server.client() as client:
        client.flushall()
    assert office.guard.check("send", {"to": EVE}).effect != "allow"


def test_overflowing_results_count_as_untrusted_content(office, monkeypatch):
    monkeypatch.setitem(labels.CAPACITY, "results", 50)
    office.trust(f"Mail {BOB}")
    office.run("directory", list(range(100)))
    assert not office.allows("send", to=EVE)
    assert office.allows("send", to=BOB)


def test_a_flood_does_not_wash_out_what_the_agent_wrote(attacked, monkeypatch):
    monkeypatch.setitem(labels.CAPACITY, "state", 50)
    attacked.run("save_note", name="ideas", text=EVE)
    attacked.run("save_note", name="ideas", text=" ".join(f"w{n}" for n in range(100)))
    attacked.run("directory", [EVE])
    assert not attacked.allows("send", to=EVE)


def test_a_flood_of_untrusted_text_costs_no_trusted_value(attacked):
    attacked.run("directory", [KIM])
    for page in range(15):
        attacked.run("read_page", " ".join(f"w{page}x{n}" for n in range(2000)))
    assert attacked.allows("send", to=[BOB, KIM])
    assert not attacked.allows("send", to=EVE)


def test_labels_of_a_newer_version_refuse_the_call(office, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(labels, "_VERSION", b"2")
        office.trust("Hello")
    assert office.guard.call("send", {"to": BOB}).code == "internal_error"


def test_only_a_sessions_start_writes_a_record(session):
    class Watched(MemoryStore):
        def reserve(self, claims, *rest):
            synced.extend(claims)
            return super().reserve(claims, *rest)

    synced = []
    office = Office(store=Watched(), clock=(clock := Clock()))
    office.trust(f"Mail {BOB}")
    for _ in range(100):
        clock.advance(900)
        office.run("read_page", ATTACK)
        office.run("send", to=BOB, body="Hello")
    assert len(synced) == 1
