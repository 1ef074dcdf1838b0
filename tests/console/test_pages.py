"""What the pages say of requests, of the trail, and of things that are broken."""

import html
import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airlock import AirlockContext, CircuitBreaker
from airlock.audit import Auditor
from airlock.console import activity, chain
from airlock.console.pages import _exact
from airlock.core.plain import to_json, visible
from airlock.stores import open_store
from tests.console.shop import MANAGER, POLICY, Shop, decide, eventually, words
from tests.stores.fixtures import KEY, RedisServer
from tests.support import Clock


@given(st.text(st.characters() | st.sampled_from('<>&"\\nu\n\t\u202e\u200b\ud800')))
def test_any_text_is_shown_whole_as_text(text):
    shown = re.sub("</?(mark|i|br|bdi)>", "", _exact(to_json(text)))
    assert "<" not in shown and html.unescape(shown) == visible(to_json(text))


def test_right_to_left_words_keep_their_order_and_move_nothing_else():
    assert _exact("mv שלום עולם 1 2 café") == "mv <bdi>שלום עולם</bdi> 1 2 café"


def test_hidden_characters_show_everywhere(shop, visit):
    shop.call("note", user="<b>\u202e", **{"k\u200b": "pay\u202egnp.exe <script>", "n": "5"})
    client = visit(MANAGER)
    page = client.get("/").text
    assert r"pay<mark>\u202e</mark>gnp.exe &lt;script&gt;" in page and "&#34;5&#34;" in page
    for text in (page, client.get("/activity?q=\u202e").text):
        assert r"&lt;b&gt;\u202e" in text and not re.search("[\u202e\u200b]", text)


def test_long_arguments_are_decided_only_where_they_show_in_full(shop, visit):
    id = shop.call("note", text="word " * 20_000 + "THE END").approval_id
    client = visit(MANAGER)
    listed, alone = client.get("/").text, client.get(f"/?id={id}").text
    assert "THE END" not in listed and 'value="approve"' not in listed and "Show in full" in listed
    assert "THE END" in alone and 'value="approve"' in alone


def test_a_long_queue_comes_in_pages(shop, visit):
    for amount in range(101, 161):
        shop.ask(amount)
    client = visit(MANAGER)
    counts = [client.get(f"/?show={n}").text.count("<article") for n in ("", "100", "-1", "x")]
    assert counts == [50, 60, 50, 50]


def test_an_attempt_that_has_only_just_started_gets_no_live_card(shop, visit, monkeypatch):
    shop.call("pay", invoice="I-1")
    client = visit(MANAGER)
    for usual_run, due in ((3600, 0), (0, 1)):
        monkeypatch.setattr("airlock.console.inbox._USUAL_RUN", usual_run)
        assert [len(ids) for ids in client.get("/waiting").json().values()] == [1, due]


def test_calls_are_counted_charted_and_filtered(tmp_path, visit):
    clock = Clock(time.time() - 3600)
    shop, client = Shop(tmp_path, clock=clock), visit(MANAGER)
    for amount in range(30):
        shop.call("refund", user=f"user-{amount}", amount=amount)
        clock.advance(60)
    shop.call("wipe"), shop.call("wipe"), shop.ask(), shop.call("pay", invoice="I-1")
    page = client.get("/activity")
    for part in ("Calls 34 Allowed 30 Asked 1 Refused 2 Failed 1", "Calls per minute"):
        assert part in words(page)
    assert "no-wiping 2 large-refunds asked 1" in words(page) and "435 of 100,000" in words(page)
    assert sum(map(int, re.findall(r'width="0.72" height="(\d+)"', page.text))) == 34

    def count(query):
        return client.get(f"/activity?{query}").text.count("<details>")

    assert [count(q) for q in ("", "result=refused", "q=USER-7+refund", "q=zzz")] == [25, 2, 1, 0]
    assert count(re.search(r'\?([^"]*)#records">Older', html.unescape(page.text))[1]) == 10


def test_shadow_mode_shows_what_would_be_refused(tmp_path, visit):
    Shop(tmp_path, POLICY + "mode: shadow").call("wipe")
    assert "no-wiping would refuse 1" in words(visit(MANAGER).get("/activity"))


def test_a_budget_for_each_tool_belongs_to_its_workspace(tmp_path, visit):
    limit = "  - {id: by-tool, tools: refund, budget: 9, per: tool}"
    Shop(tmp_path, POLICY + limit).call("refund", amount=1)
    assert "by-tool" in visit(MANAGER).get("/activity").text
    namesake = AirlockContext(user_id="boss", workspace_id="refund")
    assert "by-tool" not in visit(namesake).get("/activity").text


@pytest.mark.parametrize(("timeout", "state"), [(600, "Open"), (0.001, "Half-open")])
def test_a_breaker_shows_to_those_who_call_its_tool(tmp_path, visit, timeout, state):
    shop = Shop(tmp_path, circuit_breaker=CircuitBreaker(1, timeout=timeout))
    shop.call("pay", workspace="other", invoice="I-1")
    client = visit(MANAGER)
    assert "No breaker has opened" in words(client.get("/activity"))
    shop.call("pay")
    assert re.search(f"Breakers pay .* UTC {state} Audit", words(client.get("/activity")))


def test_only_the_end_of_a_long_trail_is_read(shop, visit, monkeypatch):
    monkeypatch.setattr(activity, "MOST_LINES", 5)
    shop.call("wipe")
    for _ in range(20):
        shop.call("wipe", workspace="other")
    assert "Calls 5 " in words(visit(AirlockContext(user_id="me")).get("/activity"))
    assert "Calls 0 " in words(visit(MANAGER).get("/activity"))


def test_the_chain_shows_damage_and_a_cut_tail_but_not_a_rotation(shop, visit, monkeypatch):
    monkeypatch.setattr(chain, "_SHORTEST_REST", 0)
    monkeypatch.setattr(chain, "_REST_PER_SECOND_OF_WORK", 0)
    for _ in range(3):
        shop.call("wipe")
    client, lines = visit(MANAGER), shop.trail.read_text().splitlines(keepends=True)

    def page():
        return words(client.get("/activity"))

    eventually(page, "Intact")
    shop.trail.write_text("".join([lines[0], "\x00 damaged\n", lines[2]]))
    assert "Calls 2 " in eventually(page, "Broken Line 2: not an audit record")
    shop.trail.write_text("".join(lines[:2]))
    eventually(page, "the tail was cut")
    shop.trail.write_text("".join(lines))
    shop.trail.rename(shop.trail.with_suffix(".1"))
    eventually(page, "Not checked")
    shop.call("wipe")
    eventually(page, "Intact")


def test_records_of_any_shape_leave_the_page_standing(shop, visit):
    client = visit(AirlockContext(user_id="me"))
    names = ("tool", "user", "workspace", "rule", "code", "call", "state", "timeout", "shadowed")
    with shop.trail.open("a") as trail:
        for year, value in [(1971, None), (2027, 5), (2027, [[]]), (9999, {"a": 1}), (2027, "<")]:
            for event in ("call", "start", "breaker"):
                record = {"v": 1, "seq": 1, "time": f"{year}-01-01T00:00:00Z", "event": event}
                print(json.dumps(record | dict.fromkeys(names, value)), file=trail)
    assert "Calls 5 " in words(client.get("/activity"))


def test_a_store_that_is_down_gives_a_clear_page_until_it_is_back(tmp_path, visit, monkeypatch):
    monkeypatch.setenv("AIRLOCK_KEY", KEY)
    with RedisServer(tmp_path) as redis:
        client = visit(MANAGER, store=open_store(redis.url), trail=tmp_path / "keyed.jsonl")
        redis.stop()
        inbox, watched = client.get("/"), client.get("/activity")
        assert (inbox.status_code, watched.status_code) == (503, 200)
        assert all("The store is unavailable" in page.text for page in (inbox, watched))
        redis.start()
        assert "Nothing is waiting" in client.get("/").text


def test_a_decision_that_cannot_be_recorded_is_not_made(shop, visit, monkeypatch):
    def fail(*args, **fields):
        raise OSError("No space left on device")

    id = shop.ask()
    monkeypatch.setattr(Auditor, "event", fail)
    assert "The audit trail is unavailable" in decide(visit(MANAGER), id).text
    assert shop.status(id) == "pending"
