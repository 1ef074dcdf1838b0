"""One call on its way through the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from weakref import finalize

    from airlock.core.claims import Claim
    from airlock.core.context import AirlockContext
    from airlock.core.errors import Refusal
    from airlock.core.ports import Store
    from airlock.core.response import AirlockResponse
    from airlock.core.tool import Tool

_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Question:
    """Why a person must be asked. With `approvers`, only a holder of one of these roles will do."""

    rule: str
    reason: str
    approvers: tuple[str, ...] = ()
    hint: str | None = None
    origins: tuple[tuple[str, str], ...] = ()  # (parameter, the tool that its value came from)


class Hold(Protocol):
    """Something that admission took."""

    def release(self) -> None:
        """Give it back: the tool did not run."""

    def settle(self, call: Call) -> None:
        """Account for the call, which has run."""


class Call:
    """Stages read and write these fields. Class defaults keep a call cheap to make."""

    # Set by the door.
    passed: Any = None  # `self` and frameworks' objects, in the form that `gather` chose
    approver: Callable[..., Any] | None = None  # a door's own way to ask a person
    execute: Callable[[Call], Any]  # runs a tool that has no function of its own

    # Set by admission.
    started = 0.0  # `time.perf_counter()`
    restored: Mapping[str, str] = _NOTHING  # a real value -> the placeholder that was sent
    injected: Mapping[str, Any] = _NOTHING
    stripped: tuple[str, ...] = ()  # unknown arguments that were ignored and are to be reported
    rule: str | None = None  # the rule that allowed the call
    questions: tuple[Question, ...] = ()
    shadowed: tuple[Refusal, ...] = ()  # what shadow mode let pass
    cost: Decimal | None = None
    reported = sunk = Decimal(0)  # what the tool reported: in all attempts, and in the earlier ones
    claims: tuple[tuple[Store, Claim, Refuse], ...] = ()
    holds: tuple[Hold, ...] = ()
    request: Any = None  # an `ApprovalRequest` that the door must put to the approver
    asked: Callable[..., Any]  # that approver
    answers: tuple[Any, ...] = ()  # the requests that the approver has decided, oldest first
    approved: Any = None  # the `ApprovalRequest` under which the call runs
    replayed = False  # the effect has happened before: `result` is set and the tool must not run
    ran = False
    unawaited: finalize[..., Call] | None = None  # settles the call if its awaitable is dropped
    forget: Callable[[], object] | None = None  # lets an effect that was undone happen again

    # The outcome.
    result: Any = None
    error: BaseException | None = None
    refusal: AirlockResponse | None = None
    masked: frozenset[str] = frozenset()  # the kinds that were masked

    # Kept by the stages that report.
    policy_version = ""
    mask: Callable[[Call, Any], Any]  # under that policy
    audit_id: str | None = None
    audit_subject: str | None = None
    span: Any = None

    def __init__(self, tool: Tool, context: AirlockContext, sent: Any) -> None:
        self.tool = tool
        self.context = context
        # The arguments as they came, by name or as JSON text. No stage changes what is inside.
        self.sent = sent
        # After validation, exactly what the tool receives, defaults included.
        self.args: dict[str, Any] = sent

    def report(self, cost: Decimal) -> None:
        """The tool says what this attempt cost, in place of the declared cost."""
        self.cost = self.reported = self.sunk + cost

    def restart(self, sent: Any) -> None:
        """Forget what admission found, so that every check runs again.

        `restored` stays: an approver's arguments may repeat values that the model must not see.
        """
        self.sent = self.args = sent
        self.stripped = self.questions = self.shadowed = self.claims = ()
        self.rule = self.cost = self.request = None


# A stage. It stops the call by raising `Refusal`.
Step = Callable[[Call], None]
# Runs the tool.
Run = Callable[[Call], Any]
# Raises the refusal for a claim that fell short, given the seconds until it would not.
Refuse = Callable[[Call, float | None], None]

# The call whose tool is running.
running: ContextVar[Call | None] = ContextVar("running", default=None)
