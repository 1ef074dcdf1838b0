"""Undoing the calls of a block that failed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@dataclass(eq=False)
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
        self._outer: Transaction | None = None
        self._failed: bool | None = None  # None while the block runs

    def add(self, call: Call, auditor: Auditor | None) -> None:
        """Note a call that has run, before its result is masked."""
        tool, error = call.tool, call.error
        if not call.ran or (tool.facts.effect == "read" and not tool.undo):
            return
        in_doubt = error is not None and bool(tool.facts.once or _was_cut_short(error))
        if error is not None and not in_doubt:
            return
        self._take(Completed(tool.name, call.args, call.result, in_doubt, call, auditor))

    def _take(self, entry: Completed) -> None:
        """A task that the block started may end after it."""
        if self._failed is None:
            self._entries.append(entry)
        elif self._failed:
            entry.reason = "it ended after the rollback began"
            self._record(entry)
            telemetry.warn("not_undone", calls=_listed([entry]))
        elif self._outer:
            self._outer._take(entry)

    def __enter__(self) -> Self:
        self._outer, self._failed = journal.get(), None
        journal.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._rollback(error) as entries:
            for entry in entries:
                with _undoing(entry) as undo:
                    if isawaitable(outcome := undo()):
                        wait_for(outcome)
                self._record(entry)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        from asyncio import shield, to_thread

        with self._rollback(error) as entries:
            for entry in entries:
                with _undoing(entry) as undo:
                    if isawaitable(outcome := undo()):
                        await outcome
                self._list(entry)
                await shield(to_thread(_write_down, entry))

    @contextmanager
    def _rollback(self, error: BaseException | None) -> Iterator[list[Completed]]:
        """Gives the calls to undo, newest first, and then reports on all of them."""
        journal.set(self._outer)
        self._failed = error is not None
        entries, self._entries = self._entries, []
        doubt = error is not None and _mark_what_stays(entries, error)
        for entry in entries:
            # An outer block must stop at the doubt too, but not undo anything a second time.
            if self._outer and (error is None or (doubt and entry.reason)):
                self._outer._take(entry)
        if error is None:
            yield []
            return
        try:
            yield entries[::-1]
        finally:
            listed = {*self.undone, *self.not_undone}
            for entry in (entry for entry in reversed(entries) if entry not in listed):
                entry.reason = entry.reason or "the rollback was interrupted"
                self._record(entry)
            self._report(error)

    def _record(self, entry: Completed) -> None:
        self._list(entry)
        _write_down(entry)

    def _list(self, entry: Completed) -> None:
        (self.not_undone if entry.reason else self.undone).append(entry)

    def _report(self, error: BaseException) -> None:
        if self.undone:
            error.add_note(f"Undone: {', '.join(entry.tool_name for entry in self.undone)}")
        if self.not_undone:
            error.add_note(f"Not undone: {_listed(self.not_undone)}")
            telemetry.warn("not_undone", calls=_listed(self.not_undone))


def _listed(entries: list[Completed]) -> str:
    return ", ".join(f"{entry.tool_name} ({entry.reason})" for entry in entries)


def _mark_what_stays(entries: list[Completed], error: BaseException) -> bool:
    """Whether an effect is in doubt. The calls before it may be what it rests on."""
    doubt = isinstance(error, Blocked) and error.response.code == "in_doubt"
    for entry in reversed(entries):
        if entry.in_doubt:
            doubt, entry.reason = True, "it is in doubt"
        elif doubt:
            entry.reason = "a later effect is in doubt"
        elif entry.call.tool.undo is None:
            entry.reason = "it has no undo"
    return doubt


def _write_down(entry: Completed) -> None:
    try:
        if not entry.reason and entry.call.forget:
            entry.call.forget()
        if entry.auditor:
            kind = "not_undone" if entry.reason else "undone"
            details = {"tool": entry.tool_name, "call": entry.call.audit_id}
            entry.auditor.event(kind, entry.call.context, **details, reason=entry.reason)
    except Exception as fault:
        telemetry.warn_of_fault("undo_not_recorded", fault, tool=entry.tool_name)


def _was_cut_short(error: BaseException) -> bool:
    if isinstance(error, Refusal):
        return error.code in ("timeout", "tool_failed")
    return isinstance(error, TimeoutError) or not isinstance(error, Exception | GeneratorExit)


@contextmanager
def _undoing(entry: Completed) -> Iterator[Callable[[], Any]]:
    """Runs one undo as the caller who made the call. If it fails, the others still run."""
    undo = None if entry.reason else entry.call.tool.undo
    # A transaction of its own, so that a refused undo raises and is not taken for done.
    token = journal.set(Transaction())
    try:
        with entry.call.context:
            yield lambda: undo and undo(entry.args, entry.result)
    except BaseException as error:
        entry.reason = f"its undo raised {type(error).__name__}"
        if is_control_flow(error):
            raise
    finally:
        journal.reset(token)
