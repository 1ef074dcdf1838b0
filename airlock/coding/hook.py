"""Claude Code's hooks. Each event comes to a process of its own."""

from __future__ import annotations

import os
import shlex
import time
from decimal import Decimal
from typing import Any, NamedTuple

from airlock.approvals import records
from airlock.approvals.effects import Running
from airlock.coding.project import Project, Settings, Setup, admit, explain, needs_person, question
from airlock.core.call import Call
from airlock.core.claims import Lease
from airlock.core.errors import AirlockError, ToolError
from airlock.core.plain import to_json
from airlock.core.ports import Store
from airlock.masking.kinds import GUARDED_KINDS
from airlock.pipeline import Pipeline
from airlock.stores.memory import MemoryStore

Event = dict[str, Any]

_TICKET_SECONDS = 24 * 3600
_MOST_TICKETS = 1000  # for each session
_UNFIT = "hook-unfit"  # a bag of the calls whose output must not reach the model
_TOOL_FIELDS: dict[str, type] = {"tool_name": str, "tool_input": dict}
_FIELDS: dict[str, dict[str, type]] = {
    "PreToolUse": _TOOL_FIELDS,
    "PostToolUse": _TOOL_FIELDS | {"tool_response": object},
    "PostToolUseFailure": _TOOL_FIELDS | {"error": str},
    "PostToolBatch": {"tool_calls": list},
    "UserPromptSubmit": {"prompt": str},
}


class HookError(AirlockError):
    """The event cannot be answered. Its text is safe to show to the model."""


def answer(event: Event, settings: Settings) -> Event | None:
    """What the hook prints. None leaves everything to the agent, its own prompt included."""
    kind = _field(event, "hook_event_name", str)
    if kind not in _FIELDS:
        if "tool_input" in event and not kind.startswith("Permission"):  # may be a call
            raise HookError(f"The event {kind[:40]!r} is unknown.")
        return None
    for name, wanted in _FIELDS[kind].items():
        _field(event, name, wanted)
    cwd = os.path.abspath(event.get("cwd") or os.curdir)  # follows the agent's `cd`
    folder = os.environ.get("CLAUDE_PROJECT_DIR")
    setup = Setup(settings, folder or os.getcwd())
    if isinstance(setup.store, MemoryStore):
        raise HookError("Each event has a process of its own, so memory:// would keep nothing.")
    project = Project(setup, "claude-code", _field(event, "session_id", str), [folder or cwd])
    if kind == "UserPromptSubmit":
        project.trust(event["prompt"])
        return None
    if kind == "PostToolBatch":
        return _after_batch(project, event["tool_calls"])
    pipeline, call = project.begin(event["tool_name"], event["tool_input"], cwd)
    ticket = _Ticket(project, pipeline, call, str(event.get("tool_use_id")))
    if kind == "PreToolUse":
        output = _before(pipeline, call, event["tool_input"], ticket)
    elif kind == "PostToolUse":
        output = _after(call, event["tool_response"], ticket)
    else:
        output = _after_failure(call, event["error"], ticket)
    reply: Event = {"hookSpecificOutput": {"hookEventName": kind, **output}}
    if call.refusal and call.refusal.code == "approval_required" and setup.database:
        store = shlex.quote(f"sqlite:///{setup.database}")
        reply["systemMessage"] = f"Waiting for approval: airlock approvals list --store {store}"
    return reply if output else None


def _field(event: Event, name: str, wanted: type) -> Any:
    if name not in event or not isinstance(event[name], wanted):
        raise HookError(f"The event's {name} is missing or has the wrong type.")
    return event[name]


def _decision(word: str, reason: str) -> Event:
    return {"permissionDecision": word, "permissionDecisionReason": reason}


def _before(pipeline: Pipeline, call: Call, sent: Event, ticket: _Ticket) -> Event:
    if not admit(pipeline, call):
        return _decision("deny", _refusal(call))
    try:
        ticket.issue()
    except Exception as fault:
        pipeline.abandon(call, fault)
        raise
    output = _decision("ask", question(call, pipeline.masker.text)) if needs_person(call) else {}
    if call.restored:
        masked = (n for n in sent if any(p in to_json(sent[n]) for p in call.restored.values()))
        output["updatedInput"] = sent | {name: call.args[name] for name in masked}
    return output


def _after(call: Call, result: Any, ticket: _Ticket) -> Event:
    call.result = result
    ticket.redeem()
    if call.refusal:
        raise HookError(_refusal(call))
    return {} if call.result == result else {"updatedToolOutput": call.result}


def _after_failure(call: Call, error: str, ticket: _Ticket) -> Event:
    """No hook can change a failed tool's output. One that holds a secret stops the turn instead."""
    call.error = ToolError(error)
    ticket.redeem()
    if call.refusal or not call.masked.isdisjoint(GUARDED_KINDS):
        ticket.mark_unfit()
    return {}


def _after_batch(project: Project, tool_calls: list[Event]) -> Event | None:
    """The last event before results go to the model."""
    ids = [str(each.get("tool_use_id")) for each in tool_calls]
    if not any(project.guard.services.store.recall((_UNFIT, *project.context.session), ids)):
        return None
    reason = (
        "Airlock: A tool failed, and its output holds a secret that cannot be masked. "
        "Rewind or clear the conversation, or your next message sends it to the model."
    )
    return {"continue": False, "stopReason": reason}


def _refusal(call: Call) -> str:
    assert call.refusal
    if call.refusal.code == "internal_error":
        raise HookError(f"{call.refusal.error} The hook's option --verbose shows why.")
    return explain(call.refusal)


class _Ticket:
    """What the process that admits a call leaves in the store for the one that settles it."""

    def __init__(self, project: Project, pipeline: Pipeline, call: Call, tool_use_id: str) -> None:
        self._guard, self._id = project.guard, tool_use_id
        self._pipeline, self._call = pipeline, call
        self._store = project.guard.services.store
        self._bag = ("hook-calls", *call.context.session)

    def issue(self) -> None:
        call, auditor = self._call, self._pipeline.auditor
        if auditor and call.audit_id is None:  # even a read: its end may never be reported
            auditor.starting(call)
        leases = [(c.key, c.limit, c.holder) for _, c, _ in call.claims if isinstance(c, Lease)]
        attempts = [hold.record.decode() for hold in call.holds if isinstance(hold, Running)]
        if auditor or leases or attempts or call.restored:
            record = records.encode(
                leases=leases,
                attempts=attempts,
                restored=dict(call.restored),
                rule=call.rule,
                cost=None if call.cost is None else str(call.cost),
                subject=call.audit_subject,
            )
            self._store.remember(self._bag, {self._id: record}, _TICKET_SECONDS, _MOST_TICKETS)

    def mark_unfit(self) -> None:
        bag = (_UNFIT, *self._call.context.session)
        self._store.remember(bag, {self._id: records.encode()}, _TICKET_SECONDS, _MOST_TICKETS)

    def redeem(self) -> None:
        """Settle the call. Without a ticket its outcome is still labelled, masked and recorded."""
        call, pipeline = self._call, self._pipeline
        call.ran, call.started, call.mask = True, time.perf_counter(), pipeline.masker.text
        if record := self._store.recall(self._bag, [self._id])[0]:
            kept = records.decode(record)
            call.restored, call.rule = kept["restored"], kept["rule"]
            call.cost = kept["cost"] and Decimal(kept["cost"])
            call.audit_subject = kept["subject"]
            leases = [Lease(tuple(key), *rest) for key, *rest in kept["leases"]]
            call.holds = (_Leases(self._store, leases),) if leases else ()
            for attempt in kept["attempts"]:
                call.holds += (Running(self._guard.services.approvals.effects, attempt.encode()),)
        pipeline.settle(call)


class _Leases(NamedTuple):
    """A `Hold` on the places that another process took for the call."""

    store: Store
    leases: list[Lease]

    def release(self) -> None:
        self.store.release(self.leases)

    def settle(self, call: Call) -> None:
        self.release()
