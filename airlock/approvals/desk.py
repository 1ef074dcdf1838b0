"""Where requests wait for a person. A request leaves `pending` once, by compare-and-set."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, TypeVar

from airlock import telemetry
from airlock.approvals.effects import Effects
from airlock.approvals.records import FINGERPRINT_LENGTH, ApprovalError, check_decision
from airlock.approvals.request import ApprovalRequest, Status
from airlock.core.claims import Claim, Key, Rate, Swap
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal
from airlock.core.plain import visible
from airlock.core.ports import Now, Store
from airlock.core.quantities import check_function
from airlock.core.threads import in_thread, wait_for

if TYPE_CHECKING:
    from airlock.audit import Auditor

Listener = TypeVar("Listener", bound=Callable[[ApprovalRequest], Any])

_SPACE = "approvals"
_KEPT_AFTER_EXPIRY = 24 * 3600  # so that the expiry can be noticed and recorded


def record_key(request_id: str) -> Key:
    return (_SPACE, request_id[:FINGERPRINT_LENGTH])


class Approvals:
    """With `operator`, access to the store is the authority where a rule names no approvers."""

    def __init__(
        self,
        store: Store,
        auditor: Auditor | None = None,
        now: Now = lambda: None,
        operator: bool = False,
    ) -> None:
        self.store = store
        self.effects = Effects(store, auditor, now)
        self.in_doubt = self.effects.in_doubt
        self.resolve = self.effects.resolve
        self._auditor = auditor
        self._now = now
        self._operator = operator
        self._listeners: list[Callable[[ApprovalRequest], Any]] = []

    def pending(self) -> list[ApprovalRequest]:
        """The requests that wait, oldest first."""
        requests = (self._current(r)[1] for r in self.store.records(_SPACE, self._now()))
        return sorted((r for r in requests if r.status == "pending"), key=lambda r: r.created)

    def get(self, id: str) -> ApprovalRequest | None:
        """The request, until its call has run or a day after it expired."""
        request = self.find(id)[1]
        return request if request and request.id == id else None

    def approve(self, id: str, by: AirlockContext) -> ApprovalRequest:
        """Let the same call, sent again, run once."""
        return self._decide(id, "approved", by, None)

    def reject(self, id: str, by: AirlockContext, reason: str | None = None) -> ApprovalRequest:
        """Refuse the same call until the request expires. The model is told the reason."""
        return self._decide(id, "rejected", by, reason)

    def cancel(self, id: str, by: AirlockContext) -> ApprovalRequest:
        """Withdraw the request, which its caller may do too. The same call then asks anew."""
        return self._decide(id, "cancelled", by, None)

    def on_request(self, listener: Listener) -> Listener:
        """Call `listener`, sync or async, with each new request. Usable as a decorator."""
        check_function("A listener", listener, "request", may_be_async=True)
        self._listeners.append(listener)
        return listener

    def time(self) -> float:
        now = self._now()
        return time.time() if now is None else now

    def find(self, binding: str) -> tuple[bytes | None, ApprovalRequest | None]:
        """The record for a call, as stored and as read."""
        record = self.store.get(record_key(binding), self._now())
        return self._current(record) if record else (None, None)

    def open(self, request: ApprovalRequest, replacing: bytes | None, most: int) -> bool:
        """Add a request. False if another worker changed the record first."""
        claims: list[Claim] = [self._swap(replacing, request), _place(request, most)]
        shortfall = self.store.reserve(claims, self._now())
        if shortfall and shortfall.position:
            hint = "Do not ask for more approvals until a person has decided those that wait."
            raise Refusal("rate_limited", "Too many calls are waiting for approval.", hint)
        if shortfall:
            return False
        try:
            self.audit("approval_requested", request, request.caller)
        except Exception:
            self.store.release(claims, self._now())
            raise
        for listener in self._listeners:
            _notify(listener, request)
        return True

    def withdraw(self, record: bytes, request: ApprovalRequest) -> None:
        """Cancel a pending request that was put to people who may no longer decide its call."""
        self._move(record, replace(request, status="cancelled"), request.caller)

    def audit(self, kind: str, request: ApprovalRequest, by: AirlockContext) -> None:
        if self._auditor:
            self._auditor.event(
                kind, by, tool=request.tool_name, approval=request.id, rule=request.rule
            )

    def _decide(
        self, id: str, status: Status, by: AirlockContext, note: str | None
    ) -> ApprovalRequest:
        check_decision(id, by)
        record, request = self.find(id)
        if record is None or request is None or request.id != id:
            raise ApprovalError(f"No request has the id {visible(id)}.")
        caller = request.caller
        own = (by.workspace_id, by.user_id) == (caller.workspace_id, caller.user_id)
        objection = request.objection_to(by, self._operator)
        if objection and not (own and status == "cancelled"):
            raise ApprovalError(objection)
        if request.status != "pending":
            raise ApprovalError(f"The request is {request.status} already.")
        decided = replace(request, status=status, decided_by=by.user_id, note=note)
        if not self._move(record, decided, by):
            raise ApprovalError("Someone else has just decided the request.")
        return decided

    def _move(self, record: bytes, request: ApprovalRequest, by: AirlockContext) -> bool:
        swap = self._swap(record, request)
        if self.store.reserve([swap], self._now()):
            return False
        try:
            self.audit(f"approval_{request.status}", request, by)
        except Exception:
            self.store.release([swap], self._now())
            raise
        if request.status != "expired":  # by then its place has lapsed too
            self.store.release([_place(request, 0)], self._now())
        return True

    def _current(self, record: bytes) -> tuple[bytes, ApprovalRequest]:
        """A request that has run out is marked so. Its record is the last one seen or written."""
        request = ApprovalRequest.decode(record)
        if request.status == "expired" or self.time() < request.expires:
            return record, request
        expired = replace(request, status="expired")
        if request.status == "pending" and self._move(record, expired, request.caller):
            record = expired.encode()
        return record, expired

    def _swap(self, old: bytes | None, request: ApprovalRequest) -> Swap:
        ttl = max(request.expires - self.time(), 0) + _KEPT_AFTER_EXPIRY
        return Swap(record_key(request.id), old, request.encode(), ttl)


def _place(request: ApprovalRequest, most: int) -> Rate:
    """One of the caller's places in the queue: given back on a decision, or lapsing by itself."""
    caller = request.caller
    key = ("approvals-waiting", caller.workspace_id, caller.user_id, caller.principal_agent)
    return Rate(key, most, request.expires - request.created)


def _notify(listener: Callable[[ApprovalRequest], Any], request: ApprovalRequest) -> None:
    """A listener that fails loses no request. An async one runs in a thread of its own."""

    def tell(work: Callable[[], Any]) -> None:
        try:
            if isawaitable(outcome := work()):
                in_thread(tell, lambda: wait_for(outcome))
        except Exception as fault:
            telemetry.warn_of_fault("approval_listener_failed", fault, approval_id=request.id)

    tell(lambda: listener(request))
