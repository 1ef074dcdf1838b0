"""What every call goes through, whichever door it came by.

    admit:  size → placeholders → arguments → grant, rules, capabilities → flow → approval → reserve
    run:    sandbox, time-out, retry
    settle: breaker, cost → flow labels → mask → audit

`assembly` chooses the stages for a tool and a policy. The doors call these methods.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airlock import replies, telemetry
from airlock.approvals.transaction import journal
from airlock.core.call import Call, Step
from airlock.core.errors import Refusal, is_control_flow
from airlock.core.response import Decision

if TYPE_CHECKING:
    from airlock.audit import Auditor
    from airlock.core.context import AirlockContext
    from airlock.core.tool import Tool
    from airlock.flow import Flow
    from airlock.masking import Masker


@dataclass(slots=True)
class Pipeline:
    tool: Tool
    checks: tuple[Step, ...]  # decide; they take nothing
    rehearsal: tuple[Step, ...]  # would what the call claims be granted?
    takes: tuple[Step, ...]  # take it
    run: Callable[[Call], Any]
    after: tuple[Step, ...]
    masker: Masker
    flow: Flow | None
    auditor: Auditor | None
    offered_to: Callable[[AirlockContext], bool]
    waits: bool  # whether some stage always may
    reading: tuple[Step, ...] = ()  # the first checks, up to the one that validates arguments
    once: Step | None = None  # among the checks
    probe: Step | None = None  # among the takes: a breaker's
    may_ask: bool = False

    @property
    def blocking(self) -> bool:
        """Whether `admit` and `settle` may wait, if they are called now."""
        return self.waits or (self.auditor is not None and self.auditor.is_busy())

    def admit(self, call: Call) -> bool:
        """Whether the tool may run. If not, the call has ended, or has a `request` to answer."""
        try:
            telemetry.start_span(call)
            for check in self.checks:
                check(call)
            if not call.replayed:
                for take in self.takes:
                    take(call)
                    if call.request:
                        replies.release(call)
                        return False
        except BaseException as cause:
            self.abandon(call, cause)
            return False
        return True

    def abandon(self, call: Call, cause: BaseException) -> None:
        """End a call whose tool has not run, giving back all that it took."""
        replies.release(call)
        self._finish(call, cause)

    def settle(self, call: Call) -> None:
        """Account for a call that has run, and make its `result` or `error` fit to leave."""
        error = call.error
        try:
            if (entries := journal.get()) is not None:
                entries.add(call, self.auditor)
            if call.holds:
                replies.settle_holds(call)
            for step in self.after:
                step(call)
            if call.stripped:
                call.stripped = self.masker.text(call, call.stripped)
            if error is None:
                call.result = self.masker.result(call, call.result)
            elif not (isinstance(error, Refusal) or is_control_flow(error)):
                call.error = self.masker.error(call, error)
        except Exception as fault:
            self._finish(call, fault)
        else:
            if isinstance(error, Refusal):
                self._finish(call, error)
            elif self.auditor or call.span or call.stripped or call.shadowed:
                self._finish(call, None)

    def check(self, call: Call) -> Decision:
        """A dry run."""
        try:
            for check in self.checks:
                check(call)
            for step in () if call.replayed else self.rehearsal:
                step(call)
        except Exception as cause:
            replies.refuse(call, cause, self.masker)
        return replies.decision(call, self.masker)

    def _finish(self, call: Call, cause: BaseException | None) -> None:
        refusal = replies.refuse(call, cause, self.masker) if cause is not None else None
        if self.auditor:
            try:
                self.auditor.finished(call)
            except Exception as fault:
                refusal = replies.refuse(call, fault, self.masker)
        replies.report(call, refusal)
