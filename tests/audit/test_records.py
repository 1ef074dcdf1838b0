"""What the trail says of each kind of call."""

import asyncio
import threading
from decimal import Decimal

import pytest
from pydantic import SecretStr

from airlock import Airlock, AirlockConfig, AirlockContext, SetupError, report_cost
from airlock.audit import read_trail, time_of, verify
from tests.stores.fixtures import KEY
from tests.stores.workers import guarded
from tests.support import Clock

POLICY = """
version: 1
roles: {support: {}}
rules:
  - {id: work, allow: '*', roles: [support]}
  - {id: large, ask: refund, when: args.amount > 100}
  - {id: never, deny: refund, when: args.amount > 1000}
"""
ADA = AirlockContext("planner", "ada", "acme", "s1", ["support"], {"mail": "ada@example.com"})


@pytest.fixture
def shop(trail):
    def make(policy=POLICY, **settings):
        trail.with_name("p.yaml").write_text(policy)
        guard = Airlock(policy=trail.with_name("p.yaml"), audit=trail, **settings)

        @guard.tool(effect="irreversible", risk="high", cost=0.05)
        def refund(amount: Decimal, note: str = "", token: SecretStr | None = None):
            assert calls(trail, "start"), "an effect is recorded before it runs"
            report_cost(0.07)
            return "Told bob@example.com"

        @guard.tool(effect="read")
        def look(what: object = None):
            if what == "boom":
                raise KeyError("confidential")

        return guard

    return make


def calls(trail, event="call"):
    return [record for record in read_trail(trail) if record["event"] == event]


def pick(record, *names):
    return tuple(record.get(name) for name in names)


def test_a_call_with_an_effect(shop, trail):
    clock = Clock(1_799_056_800.25)
    with ADA.delegate("helper").delegate("clerk"):
        assert shop(clock=clock).call("refund", {"amount": 20, "note": "confidential"}).ok
    start, end = read_trail(trail)
    assert pick(start, "call", "args_hash") == pick(end, "call", "args_hash")
    assert (start["cost"], time_of(start)) == ("0.05", clock.now)
    for name in ("call", "args_hash", "policy", "duration_us", "prev", "hash"):
        assert end.pop(name)
    assert end == {
        "v": 1,
        "seq": 2,
        "time": "2027-01-04T10:00:00.250Z",
        "event": "call",
        "tool": "refund",
        "effect": "irreversible",
        "risk": "high",
        "workspace": "acme",
        "user": "ada",
        "agent": "clerk",
        "session": "s1",
        "roles": ["support"],
        "on_behalf_of": ["helper", "planner"],
        "decision": "allow",
        "rule": "work",
        "cost": "0.07",
        "outcome": "succeeded",
        "masked": ["EMAIL"],
    }


def test_every_other_outcome_has_one_record(shop, trail):
    guard = shop()
    with ADA:
        guard.call("look", {"what": "boom"})
        guard.call("refund", {"amount": 5000})
        asked = guard.call("refund", {"amount": 500})
        guard.call("refund", '{"amount": confidential')
        guard.call("refnud\n\x1b[2J\ud800", {})
        guard.check("look", {})
    assert [pick(r, "decision", "outcome", "code", "rule", "error") for r in calls(trail)] == [
        ("allow", "failed", None, "work", "KeyError"),
        ("deny", "refused", "denied", "never", None),
        ("ask", "refused", "approval_required", "large", None),
        ("deny", "refused", "invalid_arguments", None, None),
        ("deny", "refused", "unknown_tool", None, None),
    ]
    assert calls(trail)[2]["approval"] == asked.approval_id
    assert calls(trail, "approval_requested")[0]["approval"] == asked.approval_id
    assert not calls(trail, "start")
    assert "confidential" not in trail.read_text()
    assert verify(trail).ok


def test_shadow_mode_says_what_it_would_have_refused(shop, trail):
    assert shop(POLICY + "mode: shadow").call("look", {}).ok
    assert calls(trail)[0]["shadowed"] == [{"code": "denied", "rule": "default"}]


@pytest.mark.parametrize(
    ("more", "approver", "decision"),
    [
        ("flow: {untrusted: deny}", None, "deny"),
        ("flow: {untrusted: ask}", None, "ask"),
        ("flow: {untrusted: ask}", lambda request: False, "ask"),
        ("flow: {untrusted: ask}", lambda request: True, "allow"),
        ("flow: {untrusted: ask}\nmode: shadow", None, "allow"),
    ],
)
def test_what_flow_control_objects_to_is_flagged(shop, trail, more, approver, decision):
    guard = shop(POLICY + more, approver=approver)
    with ADA:
        guard.call("look", {"what": "boom"})
        guard.call("refund", {"amount": 500, "note": "nobody asked for this"})
    assert [pick(record, "decision", "flagged") for record in calls(trail)] == [
        ("allow", None),
        (decision, True),
    ]


async def test_a_call_that_is_cancelled_while_a_person_decides_was_not_allowed(shop, trail):
    asked = asyncio.Event()

    async def approver(request):
        asked.set()
        await asyncio.Event().wait()

    with ADA:
        task = asyncio.ensure_future(shop(approver=approver).acall("refund", {"amount": 500}))
    await asked.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert pick(*calls(trail), "decision", "rule", "outcome") == ("ask", "large", "interrupted")


async def test_a_cancelled_call(trail):
    running = asyncio.Event()

    @Airlock(audit=trail)
    async def wait():
        running.set()
        await asyncio.Event().wait()

    task = asyncio.ensure_future(wait())
    await running.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert calls(trail)[0]["outcome"] == "interrupted"


def test_arguments_that_are_no_data_are_still_recorded(shop, trail):
    cycle, shared = [], []
    cycle.append(cycle)
    for _ in range(200):
        shared = [shared, shared]
    guard = shop(config=AirlockConfig(audit_arguments=True))
    sent = [{"what": cycle}, {"what": shared}, {"what": "x" * 9_000_000}, {1: 2, "a": 3}, [1], "["]
    with ADA:
        for name in ("look", "unknown"):
            assert "internal_error" not in [guard.call(name, args).code for args in sent]
    assert len(calls(trail)) == 2 * len(sent)
    assert trail.stat().st_size < 20_000


def test_the_hash_tells_arguments_apart_and_needs_the_key(trail, monkeypatch):
    def hashes(key, *sent):
        monkeypatch.setenv("AIRLOCK_KEY", key)
        sink = Sink()
        guard = Airlock(audit=sink)
        guard.tool("look", effect="read")(lambda **what: None)
        for args in sent:
            guard.call("look", args)
        return [record["args_hash"] for record in sink]

    sent = [{"a": 1, "b": 2}, {"a": "1", "b": 2}, {"a": [1], "b": 2}, {"a": [2], "b": 2}]
    first = hashes(KEY, *sent)
    assert hashes(KEY, *(dict(reversed(args.items())) for args in sent)) == first
    assert len({*first, *hashes(KEY.upper(), *sent)}) == 8


def test_arguments_on_request_are_masked(shop, trail):
    guard = shop(config=AirlockConfig(audit_arguments=True))
    with ADA:
        guard.call("refund", {"amount": "20.10", "note": "for eve@example.com", "token": "hunter2"})
        guard.call("look", {"what": "x" * 100_000})
    shown, large = calls(trail)
    assert shown["args"]["amount"] == 20.1
    assert shown["args"]["note"].startswith("for [EMAIL")
    assert "note" in shown["masked_args"] and "amount" not in shown["masked_args"]
    assert shown["metadata"]["mail"].startswith("[EMAIL")
    assert "masked" not in large and "args" not in large and "args_hash" in large
    assert "example.com" not in trail.read_text() and "hunter2" not in trail.read_text()


class Sink(list):
    failing_at = None

    def write(self, record):
        if record["event"] == self.failing_at:
            raise OSError("down")
        self.append(record | {"thread": threading.current_thread()})


async def test_a_sink_is_kept_off_the_loop():
    sink = Sink()
    assert (await guarded(asynchronous=True, audit=sink)()).ok
    assert [pick(r, "v", "event", "tool") for r in sink] == [
        (1, "start", "send"),
        (1, "call", "send"),
    ]
    assert threading.current_thread() not in [record["thread"] for record in sink]


@pytest.mark.parametrize(("event", "words"), [("start", "did not run"), ("call", "withheld")])
def test_a_sink_that_fails_stops_the_call_or_its_result(event, words):
    sink = Sink()
    sink.failing_at = event
    response = guarded(audit=sink)()
    assert response.code == "internal_error" and words in response.error


def test_what_cannot_be_a_sink(trail):
    class Late:
        async def write(self, record): ...

    with trail.open("w") as file:
        for sink in (Late(), 7, file):
            with pytest.raises(SetupError, match="write"):
                Airlock(audit=sink)
