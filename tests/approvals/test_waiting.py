"""An `ask` that waits in the store for a person."""

import json
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from airlock import AirlockConfig, AirlockContext, ApprovalError, StoreError
from airlock.approvals import records
from airlock.cli import main
from tests.approvals.shop import ADA, BOSS, POLICY, Shop
from tests.support import Clock


@pytest.fixture(autouse=True)
def as_ada():
    with ADA:
        yield


@pytest.fixture
def shop(tmp_path, store_url):
    return Shop(tmp_path, store=store_url, audit=tmp_path / "audit.jsonl")


def test_the_round_trip_runs_once_and_is_audited(shop, tmp_path):
    told = []
    shop.approvals.on_request(told.append)
    first, again = shop.refund(200), shop.refund(200)
    assert (first.code, first.rule) == ("approval_required", "large")
    (request,) = shop.approvals.pending()
    assert first.approval_id == again.approval_id == request.id
    assert [each.id for each in told] == [request.id]
    assert request.args == {"order_id": "A1", "amount": "200", "note": ""}
    shop.approvals.approve(request.id, by=BOSS)
    assert shop.approvals.pending() == []
    assert shop.refund(200).ok
    assert shop.refund(200).approval_id not in (None, request.id)
    assert shop.paid == [200]
    trail = (tmp_path / "audit.jsonl").read_text().splitlines()
    decided = [line for line in trail if "approval_approved" in line]
    assert len(decided) == 1 and "boss" in decided[0] and request.id in decided[0]


def test_an_approval_is_bound_to_the_exact_call(shop):
    shop.approvals.approve(shop.refund(200).approval_id, by=BOSS)
    assert not shop.refund(201).ok and not shop.refund(200, note="x").ok
    others = [{"user_id": "bob"}, {"workspace_id": "other"}, {"agent_id": "other"}]
    for caller in [*(replace(ADA, **other) for other in others), ADA.delegate("sub")]:
        with caller:
            assert shop.refund(200).code == "approval_required"
    assert shop.refund(200).ok


@pytest.mark.parametrize(
    "by",
    [
        ADA,
        replace(ADA, roles=["manager"]),
        replace(BOSS, workspace_id="other"),
        replace(BOSS, workspace_id=None),
        replace(BOSS, roles=["support"]),
        replace(BOSS, user_id=None),
        BOSS.delegate("sub"),
    ],
)
def test_who_may_not_decide(tmp_path, by):
    shop = Shop(tmp_path)
    request_id = shop.refund(200).approval_id
    for decide in (shop.approvals.approve, shop.approvals.reject):
        with pytest.raises(ApprovalError):
            decide(request_id, by=by)
    assert len(shop.approvals.pending()) == 1


def test_with_no_approvers_named_the_calling_user_confirms(tmp_path):
    shop = Shop(tmp_path)
    cancel = shop.guard.tool("cancel")(lambda: "cancelled")
    with pytest.raises(ApprovalError):
        shop.approvals.approve(cancel().approval_id, by=replace(ADA, user_id="bob"))
    shop.approvals.approve(cancel().approval_id, by=ADA)
    assert cancel() == "cancelled"


def test_a_rejection_reaches_the_model(shop):
    shop.approvals.reject(shop.refund(200).approval_id, by=BOSS, reason="Not returned yet")
    refusal = shop.refund(200)
    assert refusal.code == "approval_denied" and "Not returned yet" in refusal.fix_hints[0]


def test_the_policy_is_checked_again_when_the_call_runs(shop):
    shop.approvals.approve(shop.refund(200).approval_id, by=BOSS)
    shop.rewrite(POLICY.replace("5000", "150"))
    assert shop.refund(200).code == "denied"
    shop.rewrite(POLICY.replace("approvers: [manager]", "approvers: [director]"))
    assert shop.refund(200).code == "approval_required"


def test_a_call_that_a_limit_refuses_keeps_its_approval(tmp_path):
    clock = Clock()
    shop = Shop(tmp_path, POLICY + "limits: [{id: one, tools: refund, rate: 1/hour}]", clock=clock)
    shop.approvals.approve(shop.refund(200).approval_id, by=BOSS)
    assert shop.refund(20).ok and shop.refund(200).code == "rate_limited"
    clock.advance(3600)
    assert shop.refund(200).ok


def test_waiting_requests_are_capped_for_each_caller(tmp_path, store_url):
    shop = Shop(tmp_path, config=AirlockConfig(max_pending_approvals=2), store=store_url)
    refusals = [shop.refund(amount) for amount in (201, 202, 203, 201)]
    assert [bool(refusal.approval_id) for refusal in refusals] == [True, True, False, True]
    with replace(ADA, user_id="bob"):
        assert shop.refund(203).approval_id
    shop.approvals.cancel(refusals[0].approval_id, by=ADA)
    assert shop.refund(203).approval_id


def test_a_listener_may_be_async_or_fail(tmp_path):
    shop, told = Shop(tmp_path), threading.Event()
    shop.approvals.on_request(lambda request: 1 / 0)

    @shop.approvals.on_request
    async def tell(request):
        told.set()

    assert shop.refund(200).approval_id and told.wait(10)


def test_a_decision_needs_an_id_and_a_context(tmp_path):
    shop = Shop(tmp_path)
    with pytest.raises(ApprovalError, match="not NoneType"):
        shop.approvals.approve(None, by=AirlockContext())
    with pytest.raises(ApprovalError, match="AirlockContext"):
        shop.approvals.reject(shop.refund(200).approval_id, by="manager")
    with pytest.raises(ApprovalError, match="AirlockContext"):
        shop.approvals.resolve("id", by="manager", happened=True, reason="seen")


def test_a_newer_record_is_refused():
    with pytest.raises(StoreError, match="Upgrade"):
        records.decode(b'{"version": 2}')


def test_the_command(tmp_path):
    url = f"sqlite:///{tmp_path}/airlock.db"

    def command(*words):
        return CliRunner().invoke(main, ["approvals", *words, "--store", url])

    assert command("list").exit_code == 2
    shop = Shop(tmp_path, store=url)
    assert command("list").output == "Nothing is waiting.\n"
    request_id = shop.refund(200, note="\x1b[2J").approval_id
    listing = command("list").output
    assert request_id in listing and "\x1b" not in listing
    assert json.loads(command("list", "--json").output)["pending"][0]["id"] == request_id
    assert "Nothing" in command("list", "--workspace", "other").output
    unqualified = command("approve", request_id, "--workspace", "acme")
    assert unqualified.exit_code == 1 and "Add --role director." in unqualified.output
    assert "Add --workspace acme --role director." in command("approve", request_id).output
    assert "no trail" in command("list", "--audit", str(tmp_path / "mistyped.jsonl")).stderr
    qualified = ("--user", "boss", "--role", "manager", "--workspace", "acme")
    assert command("approve", request_id, *qualified).exit_code == 0
    assert command("reject", request_id, *qualified).exit_code == 1
    assert Shop(tmp_path, store=url).refund(200, note="\x1b[2J").ok


class Lifecycle(RuleBasedStateMachine):
    """One call's request, against a model of its states."""

    def __init__(self):
        super().__init__()
        self.folder, self.clock = tempfile.TemporaryDirectory(), Clock()
        config = AirlockConfig(approval_ttl=100)
        self.shop = Shop(Path(self.folder.name), config=config, clock=self.clock)
        self.status, self.ids, self.expires, self.runs = None, [], 0, 0

    def teardown(self):
        self.folder.cleanup()

    @rule()
    def send(self):
        with ADA:
            response = self.shop.refund(200)
        if self.status == "approved":
            assert response.ok
            self.status, self.runs = None, self.runs + 1
        elif self.status in ("pending", "rejected"):
            assert response.approval_id == self.ids[-1]
            assert (response.code == "approval_denied") == (self.status == "rejected")
        else:
            assert response.code == "approval_required" and response.approval_id not in self.ids
            self.ids.append(response.approval_id)
            self.status, self.expires = "pending", self.clock() + 100

    @precondition(lambda self: self.ids)
    @rule(verb=st.sampled_from(["approve", "reject", "cancel"]), newest=st.booleans())
    def decide(self, verb, newest):
        request_id, decide = self.ids[-newest], getattr(self.shop.approvals, verb)
        if self.status == "pending" and request_id == self.ids[-1]:
            self.status = decide(request_id, by=BOSS).status
            assert self.status.startswith(verb)
        else:
            with pytest.raises(ApprovalError):
                decide(request_id, by=BOSS)

    @rule(seconds=st.sampled_from([1, 40, 100]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        if self.clock() >= self.expires:
            self.status = None

    @invariant()
    def agrees(self):
        waiting = [request.id for request in self.shop.approvals.pending()]
        assert waiting == (self.ids[-1:] if self.status == "pending" else [])
        assert len(self.shop.paid) == self.runs


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=40, stateful_step_count=30)


def test_anonymous_callers_can_be_confirmed_by_anyone_outside_a_workspace(tmp_path):
    shop = Shop(tmp_path)
    cancel = shop.guard.tool("cancel")(lambda: "cancelled")
    with AirlockContext():
        shop.approvals.approve(cancel().approval_id, by=AirlockContext(user_id="operator"))
        assert cancel() == "cancelled"
