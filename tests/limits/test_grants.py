"""Delegated authority."""

import time

import pytest

from airlock import Airlock, AirlockContext, SecurityPolicy, get_current_context, load_policy
from tests.support import Clock

LEAD = AirlockContext("lead", "ada", "acme", "s1", ["support"])
NAMES = ["get_order", "get_user", "refund"]


def guard_with(**settings):
    guard = Airlock(**settings)
    for name in NAMES:
        guard.tool(name)(lambda: get_current_context().user_id)
    return guard


def allowed(guard, context):
    with context:
        names = [name for name in NAMES if guard.call(name).ok]
        assert [tool.name for tool in guard.tools()] == names
    return names


def runs(guard, context, times):
    with context:
        return sum(guard.call("get_order").ok for _ in range(times))


def test_a_grant_only_narrows():
    guard = guard_with(policy=SecurityPolicy(denied_tools=["get_user"]))
    reader = LEAD.delegate("reader", tools=["get_*"])
    assert (reader.agent_id, reader.user_id, reader.session_id) == ("reader", "ada", "s1")
    assert allowed(guard, reader) == allowed(guard, reader.delegate("sub", ["*"])) == ["get_order"]
    assert allowed(guard, reader.delegate("sub", "refund")) == []
    assert allowed(guard, LEAD.delegate("sub", [])) == []


def test_a_sub_agent_gains_nothing_from_its_name(tmp_path):
    by_agent = {"admin": ["*"], "lead": ["get_*"], "intern": ["get_order", "refund"]}
    resolved = guard_with(policy=lambda context: SecurityPolicy(by_agent[context.agent_id]))
    assert allowed(resolved, LEAD.delegate("admin")) == NAMES[:2]
    assert allowed(resolved, LEAD.delegate("intern")) == ["get_order"]
    (path := tmp_path / "p.yaml").write_text(
        "version: 1\nrules: [{id: admin, allow: '*', when: caller.agent_id == 'admin'}]"
    )
    assert allowed(guard_with(policy=path), LEAD.delegate("admin")) == []


def test_a_grant_expires_on_the_guards_clock_with_those_beneath_it():
    clock = Clock(1000.0)
    guard = guard_with(clock=clock)
    clock.advance(500)
    child = LEAD.delegate("child", expires_in=60)
    grandchild = child.delegate("grandchild", expires_in=3600)
    clock.advance(59)
    assert allowed(guard, grandchild) == NAMES
    clock.advance(1)
    assert allowed(guard, child) == allowed(guard, grandchild) == []


def test_or_on_the_real_one():
    child = LEAD.delegate("child", expires_in=0.01)
    time.sleep(0.02)
    assert allowed(guard_with(), child) == []


def test_calls_draw_on_every_allowance_above(store_url):
    guard = guard_with(store=store_url)
    child = LEAD.delegate("child", max_calls=5)
    assert runs(guard, child.delegate("a", max_calls=2), 4) == 2
    assert runs(guard, child.delegate("b", max_calls=99).delegate("c"), 9) == 3
    assert (runs(guard, child, 1), runs(guard, LEAD, 1)) == (0, 1)


@pytest.mark.parametrize("per", ["agent", "user", "session"])
def test_delegating_refills_no_limit(tmp_path, per):
    (path := tmp_path / "p.yaml").write_text(
        f"version: 1\ndefault: allow\nlimits: [{{id: n, tools: '*', rate: 3/hour, per: {per}}}]"
    )
    guard = guard_with(policy=path)
    assert runs(guard, LEAD, 1) + sum(runs(guard, LEAD.delegate(n), 2) for n in "abc") == 3


def test_the_trail_shows_who_acted_and_for_whom(tmp_path):
    runs(guard_with(audit=tmp_path / "audit.jsonl"), LEAD.delegate("child").delegate("leaf"), 1)
    last = (tmp_path / "audit.jsonl").read_text().splitlines()[-1]
    assert all(f'"{name}"' in last for name in ("leaf", "child", "lead", "ada"))


def test_a_sub_agent_under_a_laxer_policy_keeps_its_parents_settings(tmp_path):
    settings = {
        "lead": "masking: {patterns: {badge: 'EMP-\\d+'}}\narguments: {unknown: block}\n"
        "flow: {untrusted: deny}",
        "sub": "masking: {kinds: [iban], exceptions: '*', patterns: {badge: 'ID-\\d+'}}\n"
        "flow: {untrusted: ask, trusted: eve}",
    }
    for agent, text in settings.items():
        (tmp_path / f"{agent}.yaml").write_text(f"default: allow\n{text}")
    guard = Airlock(policy=lambda context: load_policy(tmp_path / f"{context.agent_id}.yaml"))
    read = guard.tool("read", effect="read")(lambda: "EMP-1234 ID-5 kim@shop.example")
    send = guard.tool("send")(lambda to: None)
    with LEAD.delegate("sub"):
        assert [part[:6] for part in read().split()] == ["[BADGE", "[BADGE", "[EMAIL"]
        assert read(ghost=1).code == "invalid_arguments"
        assert (send("eve").code, send("eve").rule) == ("denied", "flow")
