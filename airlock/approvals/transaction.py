"""Undoing the calls of a block that failed."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Self

from airlock import telemetry
from airlock.core.call import Call
from airlock.core.errors import Blocked, Refusal, is_control_flow
from airlock.core.threads import wait_for

if TYPE_CHECKING:
    from airlock.audit import Auditor

journal: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@dataclass
class Completed:
    """A call with an effect. `reason` says why it was not undone."""

    tool_name: str
    args: dict[str, Any] = field(repr=False)
    result: Any = field(repr=False)
    in_doubt: bool
    call: Call = field(repr=False)
    auditor: Auditor | None = field(repr=False)
    reason: str | None = None


class Transaction:
    """After a failure, `undone` and `not_undone` list the block's calls, newest first."""

    def __init__(self) -> None:
        self.undone: list[Completed] = []
        self.not_undone: list[Completed] = []
        self._entries: list[Completed] = []

    def add(self, call: Call, auditor: Auditor | None) -> None:
        """Note a call that has run, before its result is masked."""
        tool, error = call.tool, call.error
        if not call.ran or (tool.facts.effect == "read" and not tool.undo):
            return
        in_doubt = error is not None and bool(tool.facts.once or _was_cut_short(error))
        if error is None or in_doubt:
            entry = Completed(tool.name, call.args, call.result, in_doubt, call, auditor)
            self._entries.append(entry)

    def __enter__(self) -> Self:
        self._outer = journal.get()
        journal.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for entry in self._to_undo(error):
            with _Undoing(self, entry) as undo:
                if isawaitable(outcome := undo()):
                    wait_for(outcome)
        self._report(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for entry in self._to_undo(error):
            async with _Undoing(self, entry) as undo:
                if isawaitable(outcome := undo()):
                    await outcome
        self._report(error)

    def _to_undo(self, error: BaseException | None) -> Iterator[Completed]:
        journal.set(self._outer)
        entries, self._entries = self._entries, []
        if error is None:
            if self._outer:
                self._outer._entries += entries
            return
        # Earlier calls may be what an effect in doubt rests on.
        doubt = isinstance(error, Blocked) and error.response.code == "in_doubt"
        for entry in reversed(entries):
            if entry.in_doubt:
                doubt, entry.reason = True, "it is in doubt"
            elif doubt:
                entry.reason = "a later effect is in doubt"
            elif entry.call.tool.undo is None:
                entry.reason = "it has no undo"
            else:
                yield entry
                continue
            self.record(entry)
        if doubt and self._outer:
            self._outer._entries += entries

    def record(self, entry: Completed) -> None:
        (self.not_undone if entry.reason else self.undone).append(entry)
        try:
            if entry.auditor:
                kind = "not_undone" if entry.reason else "undone"
                details = {"tool": entry.tool_name, "call": entry.call.audit_id}
                entry.auditor.event(kind, entry.call.context, **details, reason=entry.reason)
            if not entry.reason and entry.call.forget:
                entry.call.forget()
        except Exception as fault:
            telemetry.warn_of_fault("undo_not_recorded", fault, tool=entry.tool_name)

    def _report(self, error: BaseException | None) -> None:
        if error is None:
            return
        if self.undone:
            error.add_note(f"Undone: {', '.join(entry.tool_name for entry in self.undone)}")
        if self.not_undone:
            left = ", ".join(f"{entry.tool_name} ({entry.reason})" for entry in self.not_undone)
            error.add_note(f"Not undone: {left}")
            telemetry.warn("not_undone", calls=left)


def _was_cut_short(error: BaseException) -> bool:
    if isinstance(error, Refusal):
        return error.code in ("timeout", "tool_failed")
    return isinstance(error, TimeoutError) or not isinstance(error, Exception | GeneratorExit)


class _Undoing:
    """Runs one undo as the caller who made the call. If it fails, the others still run."""

    def __init__(self, transaction: Transaction, entry: Completed) -> None:
        self._transaction = transaction
        self._entry = entry

    def __enter__(self) -> Any:
        entry = self._entry
        # A transaction of its own, so that a refused undo raises and is not taken for done.
        self._token = journal.set(Transaction())
        entry.call.context.__enter__()
        undo: Any = entry.call.tool.undo
        return lambda: undo(entry.args, entry.result)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        handled = self._leave(error)
        self._transaction.record(self._entry)
        return handled

    async def __aenter__(self) -> Any:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        import asyncio

        handled = self._leave(error)
        await asyncio.to_thread(self._transaction.record, self._entry)
        return handled

    def _leave(self, error: BaseException | None) -> bool:
        self._entry.call.context.__exit__()
        journal.reset(self._token)
        if error is not None:
            self._entry.reason = f"its undo raised {type(error).__name__}"
        return error is not None and not is_control_flow(error)
