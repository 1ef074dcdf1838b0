"""Effects that happen at most once. An attempt is recorded before it runs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_type_hints

from airlock.approvals import records
from airlock.approvals.records import ApprovalError
from airlock.approvals.request import Attempt
from airlock.approvals.values import by_value, revive, to_keep
from airlock.core.call import Call, Step
from airlock.core.claims import Key, Swap
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal, SetupError
from airlock.core.plain import visible
from airlock.core.ports import Now, Store
from airlock.core.tool import Kind, Tool
from airlock.masking import Masker

if TYPE_CHECKING:
    from airlock.audit import Auditor

# An unfinished attempt is also kept in a space of its own, so that listing them stays quick.
_ALL, _UNFINISHED = "once", "in-doubt"


class Effects:
    def __init__(self, store: Store, auditor: Auditor | None, now: Now) -> None:
        self._store = store
        self._auditor = auditor
        self._now = now
        self._literals = Masker(AirlockConfig(sanitize_output=False), store, now)

    def in_doubt(self) -> list[Attempt]:
        """The attempts that have not finished, oldest first."""
        unfinished = self._store.records(_UNFINISHED, self._now())
        return sorted(map(_attempt, unfinished), key=lambda attempt: attempt.started)

    def resolve(
        self, id: str, by: AirlockContext, *, happened: bool, reason: str, result: Any = None
    ) -> None:
        """Say how an attempt ended. If it `happened` a repeat gets `result`; if not, it runs."""
        records.check_decision(id, by)
        record = self._store.get(_keys(id)[1], self._now())
        if record is None or (attempt := _attempt(record)).id != id:
            raise ApprovalError(f"No effect in doubt has the id {visible(id)}.")
        if by.grant or by.workspace_id != attempt.caller.workspace_id:
            raise ApprovalError("Only a person in the effect's workspace may resolve it.")
        if not reason.strip():
            raise ApprovalError("Give a reason: how do you know whether it happened?")
        if self._auditor:
            details = {"tool": attempt.tool_name, "attempt": id, "happened": happened}
            self._auditor.event("effect_resolved", by, **details, reason=reason)
        if not self._finish(record, _done(record, result) if happened else None):
            raise ApprovalError("The attempt has just finished, or been resolved by someone else.")

    def stage(self, tool: Tool) -> Step:
        if tool.kind in (Kind.STREAM, Kind.ASYNC_STREAM):
            raise SetupError(f"{tool.name} is a stream, whose result cannot be kept for `once`.")
        return partial(self._attempt, _result_builder(tool))

    def _attempt(self, rebuild: Callable[[Any], Any], call: Call) -> None:
        tool, store = call.tool, self._store
        identity = {name: call.args.get(name) for name in tool.facts.once or ()}
        effect = records.fingerprint(
            store, call.context.workspace_id, tool.name, by_value(identity)
        )
        digest = records.fingerprint(store, by_value(call.args))
        if record := store.get(_keys(effect)[0], self._now()):
            known = records.decode(record)
            if known["digest"] != digest:
                names = ", ".join(identity)
                error = f"{tool.name} has been called with this {names} and other arguments."
                hint = f"Do not retry: it happens only once for each {names}."
                raise Refusal("denied", error, hint, rule="once")
            if "result" not in known:
                _in_doubt(call, None)
            call.replayed, call.result, call.holds = True, rebuild(revive(known["result"])), ()
            return
        attempt_id, started = effect + os.urandom(4).hex(), self._now() or time.time()
        attempt = Attempt(attempt_id, tool.name, call.args, call.context, started)
        record = records.encode(**attempt.as_data(), digest=digest)
        call.claims += tuple((store, Swap(key, None, record), _in_doubt) for key in _keys(effect))
        call.holds += (Running(self, record),)

    def settle(self, record: bytes, call: Call) -> None:
        """After an error the attempt stays in doubt: nobody can tell how far the tool got."""
        if call.error is not None:
            return
        done, key = _done(record, self._to_replay(call)), _keys(records.decode(record)["id"])[0]
        if not self._finish(record, done):
            # Resolved as not having happened, while it was only slow.
            self._store.reserve([Swap(key, None, done)], self._now())
        call.forget = lambda: self._store.reserve([Swap(key, done, None)], self._now())

    def _to_replay(self, call: Call) -> Any:
        """A repeat is given no values by the host, so could not mask those in the first result."""
        if not call.injected:
            return call.result
        subject = copy(call)
        subject.restored = {}
        return self._literals.text(subject, call.result)

    def _finish(self, record: bytes, outcome: bytes | None) -> bool:
        key, unfinished = _keys(records.decode(record)["id"])
        swaps = [Swap(key, record, outcome), Swap(unfinished, record, None)]
        return self._store.reserve(swaps, self._now()) is None


@dataclass(slots=True)
class Running:
    """The `Hold` on an attempt."""

    effects: Effects
    record: bytes

    def release(self) -> None:
        """The reservation takes the record back."""

    def settle(self, call: Call) -> None:
        self.effects.settle(self.record, call)


def _keys(attempt_id: str) -> tuple[Key, Key]:
    effect = attempt_id[: records.FINGERPRINT_LENGTH]
    return (_ALL, effect), (_UNFINISHED, effect)


def _attempt(record: bytes) -> Attempt:
    fields = records.decode(record)
    del fields["digest"]
    fields["caller"] = records.rebuild_caller(fields["caller"])
    return Attempt(**fields)


def _done(record: bytes, result: Any) -> bytes:
    return records.encode(digest=records.decode(record)["digest"], result=to_keep(result))


def _in_doubt(call: Call, retry_after: float | None) -> None:
    error = f"An earlier attempt at this {call.tool.name} has not finished, and may take effect."
    hint = "Do not retry or work round it. Tell the user: a person must check whether it happened."
    raise Refusal("in_doubt", error, hint, rule="once")


def _result_builder(tool: Tool) -> Callable[[Any], Any]:
    """A result is kept as data, and comes back as the declared return type if it fits."""

    def rebuild(data: Any) -> Any:
        from pydantic import TypeAdapter

        with suppress(Exception):
            declared = get_type_hints(tool.function)["return"]
            return TypeAdapter(declared).validate_python(data, by_name=True)
        return data

    return rebuild
