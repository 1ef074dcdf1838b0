"""An `ask` with an approver at hand."""

import asyncio
import io
import threading
from decimal import Decimal

import pytest

from airlock import Airlock, AirlockConfig, AirlockContext, TerminalApprover
from tests.approvals.shop import ADA, BOSS, POLICY, Shop


@pytest.fixture(autouse=True)
def as_ada():
    with ADA:
        yield


def later(answer):
    async def approver(request):
        await asyncio.sleep(0)
        return answer

    return approver


@pytest.mark.parametrize("answer", [True, False, None, 1, "yes", [True]])
@pytest.mark.parametrize("approver", [later, lambda answer: lambda request: answer])
async def test_only_true_allows(tmp_path, approver, answer):
    shop = Shop(tmp_path, approver=approver(answer))
    with ADA:
        responses = [shop.refund(200), await shop.guard.acall("refund", shop.args(200))]
    expected = None if answer is True else "approval_denied"
    assert [response.code for response in responses] == [expected] * 2
    assert len(shop.paid) == (2 if answer is True else 0)


def test_the_approver_sees_what_will_run_and_only_when_asked(tmp_path):
    seen = []
    shop = Shop(tmp_path, approver=lambda request: seen.append(request) or True)
    assert shop.refund(20).ok and not seen
    assert shop.refund(200).ok
    (request,) = seen
    assert request.args == {"order_id": "A1", "amount": Decimal(200), "note": ""}
    assert (request.rule, request.risk, request.caller) == ("large", "high", ADA)


def test_an_exception_or_silence_denies(tmp_path):
    assert Shop(tmp_path, approver=lambda request: 1 / 0).refund(200).code == "approval_denied"
    woken, config = threading.Event(), AirlockConfig(approver_timeout=0.05)
    shop = Shop(tmp_path, config=config, approver=lambda request: woken.wait(30))
    assert "in time" in shop.refund(200).error
    woken.set()
    assert not shop.paid


@pytest.mark.parametrize(
    ("amount", "code"), [(150, None), (20, None), (9000, "denied"), ("x", "invalid_arguments")]
)
def test_other_arguments_go_through_every_check(tmp_path, amount, code):
    shop = Shop(tmp_path, approver=lambda request: {"order_id": "A1", "amount": amount})
    assert shop.refund(200).code == code
    assert shop.paid == ([] if code else [amount])


def test_arguments_that_change_during_the_question_are_asked_about_again(tmp_path):
    ids, seen = ["A1"], []

    def approver(request):
        seen.append(list(request.args["ids"]))
        ids[0] = "Z9"
        return len(seen) == 1

    shop = Shop(tmp_path, approver=approver)
    cancel = shop.guard.tool("cancel")(lambda ids: ids)
    assert cancel(ids).code == "approval_denied"
    assert seen == [["A1"], ["Z9"]]


def test_a_policy_that_tightens_during_the_question_refuses(tmp_path):
    def approver(request):
        shop.rewrite(POLICY.replace("5000", "150"))
        return True

    shop = Shop(tmp_path, approver=approver)
    assert shop.refund(200).rule == "huge"


def test_nobody_is_asked_about_a_call_that_a_limit_stops(tmp_path):
    seen = []
    limited = POLICY + "limits: [{id: one, tools: refund, rate: 1/hour}]"
    shop = Shop(tmp_path, limited, approver=lambda request: seen.append(1) or len(seen) > 1)
    codes = [shop.refund(200).code for _ in range(3)]
    assert (codes, len(seen)) == (["approval_denied", None, "rate_limited"], 2)


@pytest.mark.parametrize(
    ("typed", "by", "paid"),
    [
        ("y\n", BOSS, [200]),
        ("\n", BOSS, []),
        ("", BOSS, []),
        ('e\n{"amount": 120}\n', BOSS, [120]),
        ("e\nnot JSON\n", BOSS, []),
        ("y\n", None, []),
        ("y\n", AirlockContext(user_id="ada", workspace_id="acme", roles=["manager"]), []),
    ],
)
def test_the_terminal_approver(tmp_path, monkeypatch, capsys, typed, by, paid):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    shop = Shop(tmp_path, approver=TerminalApprover(by))
    shop.refund(200, note="\x1b[2J\u202e\nRisk: none")
    shown = capsys.readouterr()
    assert shop.paid == paid
    assert shown.out == "" and '"note": "\\u001b[2J\\u202e\\nRisk: none"' in shown.err


@pytest.mark.parametrize("answer, ran, told", [({"amount": 5}, 5, True), (True, 500, False)])
def test_the_model_is_told_when_other_arguments_ran(tmp_path, answer, ran, told):
    (policy := tmp_path / "ask.yaml").write_text("default: ask")
    guard = Airlock(policy=policy, approver=lambda request: answer)
    guard.tool(name="pay")(lambda amount: amount)
    response = guard.call("pay", {"amount": 500})
    assert response.result == ran and ("changed the arguments" in str(response)) == told
