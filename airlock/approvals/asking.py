"""Putting a request to an approver, and acting on the answer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from airlock import telemetry
from airlock.approvals.desk import Approvals
from airlock.approvals.request import ApprovalRequest
from airlock.approvals.stage import denial
from airlock.core.call import Call
from airlock.core.errors import is_control_flow
from airlock.core.threads import in_thread, wait_for
from airlock.core.tool import Kind, kind_of


@dataclass(frozen=True)
class Answer:
    request: ApprovalRequest
    edited: bool  # the person wrote the arguments themselves


def ask(call: Call) -> object:
    """The approver's answer, or the exception that stands for it."""
    return wait_for(ask_async(call))


async def ask_async(call: Call) -> object:
    request, clock = call.request, asyncio.get_running_loop().time
    deadline = clock() + request.expires - request.created
    try:
        async with asyncio.timeout_at(deadline):
            answer = await _put(call.asked, request)
    except Exception as error:
        answer = error
    if isinstance(answer, Exception) and is_control_flow(answer):
        raise answer
    # An approver that blocks the loop, or swallows its cancellation, can answer too late.
    return answer if clock() < deadline else TimeoutError()


async def _put(approver: Callable[..., Any], request: ApprovalRequest) -> object:
    if kind_of(approver) is Kind.ASYNC:
        return await approver(request)

    def answer_or_error() -> object:
        try:
            return approver(request)
        except Exception as error:  # a future cannot carry `StopIteration`
            return error

    # In a thread, so that the wait can be given up and the event loop goes on.
    answer = await asyncio.wrap_future(in_thread(answer_or_error))
    return await answer if isawaitable(answer) else answer


def hear(desk: Approvals, answer: object, call: Call) -> None:
    """Start the call again with the answer in hand, or raise its refusal."""
    request, edited = call.request, isinstance(answer, Mapping)
    call.request = None
    if answer is True or edited:
        desk.audit("approval_edited" if edited else "approval_approved", request, call.context)
        call.answers += (Answer(request, edited),)
        call.restart(dict(answer) if isinstance(answer, Mapping) else call.sent)
        return
    if isinstance(answer, TimeoutError):
        desk.audit("approval_expired", request, call.context)
        raise denial(request, "Nobody answered the request for approval in time.")
    if isinstance(answer, Exception):
        telemetry.warn_of_fault("approver_failed", answer, tool=call.tool.name)
    desk.audit("approval_rejected", request, call.context)
    raise denial(request, "This call was not approved.")
