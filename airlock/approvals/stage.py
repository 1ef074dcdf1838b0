"""The stage that lets a questioned call go on only with a person's word."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

from airlock.approvals.desk import Approvals, record_key
from airlock.approvals.records import fingerprint
from airlock.approvals.request import ApprovalRequest
from airlock.core.call import Call, Step
from airlock.core.claims import Swap
from airlock.core.config import AirlockConfig
from airlock.core.errors import DO_NOT_RETRY, Refusal

if TYPE_CHECKING:
    from airlock.approvals.asking import Answer

_MOST_ROUNDS = 5


@dataclass(frozen=True)
class Asking:
    desk: Approvals
    approver: Callable[..., Any] | None
    config: AirlockConfig
    rehearsal: tuple[Step, ...]

    def __call__(self, call: Call) -> None:
        if not call.questions:
            return
        # Nobody is asked about a call that a limit would stop anyway.
        for step in self.rehearsal:
            step(call)
        request = self._request(call)
        # A door can ask only the calling user, who is never one of the named approvers.
        if approver := self.approver or (None if request.approvers else call.approver):
            self._ask_now(call, request, approver)
        else:
            self._ask_later(call, request)

    def _request(self, call: Call) -> ApprovalRequest:
        context, questions, now = call.context, call.questions, self.desk.time()
        agents = [member.agent_id for member in context.lineage]
        bound = (context.workspace_id, context.user_id, agents, call.tool.name, call.args)
        return ApprovalRequest(
            fingerprint(self.desk.store, *bound) + os.urandom(4).hex(),
            call.tool.name,
            dict(call.args),
            context,
            tuple(question.rule for question in questions),
            " ".join(question.reason for question in questions),
            call.tool.facts.risk,
            tuple(
                dict.fromkeys(question.approvers for question in questions if question.approvers)
            ),
            tuple(origin for question in questions for origin in question.origins),
            now,
            now + self.config.approval_ttl,
        )

    def _ask_now(self, call: Call, request: ApprovalRequest, approver: Callable[..., Any]) -> None:
        if call.answers:
            answer: Answer = call.answers[-1]
            asked = answer.request
            same = answer.edited or asked.binding == request.binding
            if same and _covers(asked, request) and set(request.rules) <= set(asked.rules):
                call.approved = asked
                return
            if len(call.answers) >= _MOST_ROUNDS:
                error = "The call kept changing while a person was being asked."
                raise Refusal("approval_denied", error, DO_NOT_RETRY, rule=request.rule)
        request = replace(request, expires=request.created + self.config.approver_timeout)
        self.desk.audit("approval_requested", request, call.context)
        call.request, call.asked = request, approver

    def _ask_later(self, call: Call, request: ApprovalRequest) -> None:
        while True:
            record, known = self.desk.find(request.binding)
            if known and known.status == "rejected":
                raise denial(known, "A person rejected this call.", known.note)
            if record and known and known.status == "pending":
                if _covers(known, request):
                    _waiting(call, known)
                self.desk.withdraw(record, known)
                continue
            if known and known.status == "approved" and _covers(known, request):
                call.approved = known
                redeem = Swap(record_key(known.id), record, None, self.config.approval_ttl)
                call.claims += ((self.desk.store, redeem, self._used_by_another),)
                return
            if self.desk.open(request, record, self.config.max_pending_approvals):
                _waiting(call, request)

    def _used_by_another(self, call: Call, retry_after: float | None) -> None:
        call.approved = None
        error = "The approval was for one call, and another call has just used it."
        hint = "Do not retry: the approved call has been made."
        raise Refusal("approval_required", error, hint, rule=call.questions[0].rule)


def _covers(asked: ApprovalRequest, needed: ApprovalRequest) -> bool:
    """False where the policy has come to want other approvers than those who were asked."""
    return set(needed.approvers) <= set(asked.approvers)


def _waiting(call: Call, request: ApprovalRequest) -> NoReturn:
    raise Refusal(
        "approval_required",
        call.questions[0].reason,
        *(question.hint for question in call.questions if question.hint),
        "Tell the user that this call waits for approval. Once it is approved, send exactly the "
        "same call again. Do not retry before then.",
        rule=call.questions[0].rule,
        approval_id=request.id,
    )


def denial(request: ApprovalRequest, error: str, note: str | None = None) -> Refusal:
    hints = [f"Their reason: {note[:500]}"] if note else []
    return Refusal(
        "approval_denied", error, *hints, DO_NOT_RETRY, rule=request.rule, approval_id=request.id
    )
