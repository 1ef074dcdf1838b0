"""`SecurityPolicy`, capabilities and the presets."""

import time
from datetime import UTC, datetime

import pytest

import airlock
from airlock import (
    Airlock,
    AirlockContext,
    Capability,
    CapabilityPolicy,
    SecurityPolicy,
    SetupError,
    requires,
)
from airlock.policy.hours import to_hours
from tests.support import Clock

NAMES = ["get_order", "list_orders", "refund", "deploy_app"]


def guard_with(policy, **settings):
    guard = Airlock(policy=policy, **settings)
    for name in NAMES:
        guard.tool(name)(lambda: "done")
    return guard


def allowed(guard):
    return [name for name in NAMES if guard.call(name).ok]


@pytest.fixture
def utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("policy", "names"),
    [
        (None, NAMES),
        (airlock.PERMISSIVE_POLICY, NAMES),
        (airlock.READ_ONLY_POLICY, NAMES[:2]),
        (airlock.STRICT_POLICY, []),
        (SecurityPolicy(allowed_tools=[]), []),
        (SecurityPolicy(allowed_roles=[]), []),
        (SecurityPolicy(allowed_tools="refund"), ["refund"]),
        (SecurityPolicy(allowed_tools=["*order*"], denied_tools=["list_*"]), ["get_order"]),
    ],
)
def test_what_runs_is_what_is_listed_and_what_check_says(policy, names):
    guard = guard_with(policy)
    assert allowed(guard) == [tool.name for tool in guard.tools()] == names
    assert [name for name in NAMES if guard.check(name).effect == "allow"] == names


def test_roles_and_agent_ids():
    guard = guard_with(SecurityPolicy(allowed_roles=["a", "b"], require_agent_id=True))
    with AirlockContext(roles=["b"]):
        assert guard.call("refund").code == "identity_required"
    with AirlockContext(agent_id="bot", roles=["c"]):
        refusal = guard.call("refund")
        assert refusal.code == "denied" and "Do not retry" in refusal.fix_hints[0]
    with AirlockContext(agent_id="bot", roles=["c", "b"]):
        assert guard.check("refund").rule == "allowed_tools"


def test_a_declared_effect_outranks_the_name():
    guard = Airlock(policy=airlock.READ_ONLY_POLICY)
    assert guard.tool("lookup", effect="read")(lambda: 1)() == 1
    assert guard.tool("get_and_delete", effect="write")(lambda: 1)().code == "denied"


def test_business_hours(utc):
    clock = Clock()
    guard = guard_with(airlock.BUSINESS_HOURS_POLICY, clock=clock)
    assert allowed(guard) == NAMES
    clock.advance(7 * 3600)
    assert allowed(guard) == NAMES[:2]
    assert "09:00-17:00" in guard.call("refund").fix_hints[0]
    clock.advance(5 * 86400 - 7 * 3600)
    assert allowed(guard) == NAMES[:2]


def test_time_restrictions_follow_their_zone():
    policy = SecurityPolicy(time_restrictions={"deploy_*": "09:00-17:00 America/New_York"})
    clock = Clock()
    guard = guard_with(policy, clock=clock)
    assert allowed(guard) == NAMES[:3]
    clock.advance(4 * 3600)
    assert allowed(guard) == NAMES


@pytest.mark.parametrize(
    ("hours", "moment", "included"),
    [
        ("Fri 22:00-06:00 UTC", "2027-01-09T05:59", True),
        ("Fri 22:00-06:00 UTC", "2027-01-08T05:59", False),
        ("sat - mon 0:00-24:00 utc", "2027-01-04T23:59", True),
        ("Monday, Wed 09:00-17:00 UTC", "2027-01-05T10:00", False),
        ("09:00-17:00 Europe/Paris", "2027-07-05T07:00", True),
        ("09:00-17:00 Europe/Paris", "2027-01-05T07:00", False),
    ],
)
def test_hours(hours, moment, included):
    now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    assert to_hours(hours).include(now) is included


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate_limits": {"*": "100/fortnight"}}, "100/hour"),
        ({"rate_limits": {"*": "1/second;5/hour"}}, "one rate"),
        ({"rate_limits": "100/hour"}, "must map"),
        ({"time_restrictions": {"*": "9-5"}}, "form"),
        ({"time_restrictions": {"*": "09:00-25:00"}}, "time of day"),
        ({"time_restrictions": {"*": "Mno 09:00-17:00"}}, "day of the week"),
        ({"time_restrictions": {"*": "09:00-17:00 Europe/Pariss"}}, "Europe/Paris'"),
        ({"allowed_tools": [print]}, "names"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(SetupError, match=message):
        SecurityPolicy(**settings)


@pytest.mark.parametrize("resolver", [lambda context: None, lambda context: 1 / 0])
def test_a_broken_resolver_refuses(resolver):
    guard = guard_with(resolver)
    assert guard.call("refund").code == "internal_error"
    assert guard.tools() == []


def test_a_resolver_chooses_for_each_call():
    guard = guard_with(lambda context: SecurityPolicy(allowed_tools=context.metadata["tools"]))
    for names in (["refund"], ["get_order"], ["refund"]):
        with AirlockContext(metadata={"tools": names}):
            assert allowed(guard) == names


@pytest.mark.parametrize(
    ("policy", "runs"),
    [
        (airlock.PERMISSIVE_CAPABILITY_POLICY, True),
        (airlock.STRICT_CAPABILITY_POLICY, True),
        (airlock.READ_ONLY_CAPABILITY_POLICY, False),
        (airlock.NO_NETWORK_CAPABILITY_POLICY, False),
        (CapabilityPolicy(granted=Capability.NETWORK_HTTP), False),
        (CapabilityPolicy(granted=Capability.NONE), False),
    ],
)
def test_capabilities_above_and_below_the_decorator(policy, runs):
    needs = requires(Capability.NETWORK_HTTP | Capability.DATABASE_READ)
    guard = Airlock(capability_policy=policy)
    for tool in (needs(guard.tool("a")(lambda: 1)), guard.tool("b")(needs(lambda: 1))):
        assert (tool() == 1) if runs else (tool().code == "capability_denied")
    assert len(guard.tools()) == 2 * runs
