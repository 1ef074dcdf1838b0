"""What the trail says of calls and events.

A record is put together from JSON text, since most of it repeats from call to call.
"""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from airlock.audit.chain import VERSION, TrailError
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import SetupError, is_control_flow
from airlock.core.plain import canonical, plain
from airlock.core.ports import AuditSink, Store

if TYPE_CHECKING:
    from airlock.core.call import Call

MAX_SHOWN = 64 << 10  # larger arguments are recorded by their hash alone
_UNMEASURED = ("too_large", "unknown_tool")  # their arguments may be of any size
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_encode_sorted = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False, default=partial(plain, reveal=True)
).encode
_MILLIS = [f"{n:03}" for n in range(1000)]


class Auditor:
    """Each method raises if its record cannot be kept."""

    def __init__(
        self,
        audit: str | os.PathLike[str] | AuditSink,
        store: Store,
        clock: Callable[[], float],
        show_arguments: Callable[[Call, Any], Any] | None,
    ) -> None:
        self._append, self.is_busy, self.blocking = _open(audit)
        self._clock = clock
        self._show = show_arguments
        self._hasher = blake2b(key=store.secret, digest_size=16, person=b"airlock-audit")
        self._last_caller = (ANONYMOUS, "")
        self._last_second = (0, "1970-01-01T00:00:00")

    def starting(self, call: Call) -> None:
        """Record an admitted call before it runs."""
        # Kept for the outcome's record, as the tool may change its arguments.
        call.audit_subject = subject = self._subject(call)
        self._write(f'"start"{subject}{_verdict(call)}')

    def finished(self, call: Call) -> None:
        subject = call.audit_subject or self._subject(call)
        micros = int((time.perf_counter() - call.started) * 1e6) if call.started else 0
        self._write(f'"call"{subject}{_verdict(call)}{_outcome(call)},"duration_us":{micros}')

    def event(self, kind: str, context: AirlockContext, /, **fields: object) -> None:
        """Record something other than a call."""
        self._write(_encode(kind) + _members(_caller(context) | plain(fields)))

    def _write(self, event: str) -> None:
        now = self._clock()
        second, stamp = self._last_second
        if not 0 <= now - second < 1:
            second, stamp = int(now), time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(now)))
            self._last_second = second, stamp
        text = f'"time":"{stamp}.{_MILLIS[int((now - second) * 1000)]}Z","event":{event}'
        self._append(text.encode(errors="replace"))

    def _subject(self, call: Call) -> str:
        """Who called what, with which arguments."""
        context, caller = self._last_caller
        if context is not call.context:
            caller = _members(_caller(call.context))
            self._last_caller = call.context, caller
        facts = call.tool.facts
        tool = _tool(call.tool.name, facts.effect, facts.risk, call.policy_version)
        call.audit_id = os.urandom(8).hex()
        return f',"call":"{call.audit_id}"{tool}{caller}{self._arguments(call)}'

    def _arguments(self, call: Call) -> str:
        if call.refusal is not None and call.refusal.get("code") in _UNMEASURED:
            return ""
        try:
            data = _canonical(call.args)
        except Exception:  # cyclic, or otherwise no data: the call is recorded all the same
            return ""
        hasher = self._hasher.copy()
        hasher.update(data)
        hashed = f',"args_hash":"{hasher.hexdigest()}"'
        if self._show is None or len(data) > MAX_SHOWN:
            return hashed
        kinds = call.masked
        try:
            return hashed + _shown(call, self._show)
        except Exception:  # what cannot be masked is left out
            return hashed
        finally:
            call.masked = kinds  # those of the reply, not of the record


def _open(audit: object) -> tuple[Callable[[bytes], None], Callable[[], bool], bool]:
    """How to keep a record's members; whether that would wait now; whether it always may."""
    if isinstance(audit, str | os.PathLike):
        if os.name != "posix":
            raise SetupError("An audit file needs Linux or macOS. Elsewhere, pass a sink.")
        from airlock.audit.file import TrailFile

        try:
            trail = TrailFile(audit)
        except (OSError, TrailError) as error:
            raise SetupError(f"The audit trail cannot be written: {error}") from error
        return trail.append, trail.is_busy, False
    if isinstance(audit, io.IOBase) or not isinstance(audit, AuditSink):
        raise SetupError("audit must be a path, or an object with a write(record) method.")
    from inspect import iscoroutinefunction

    if iscoroutinefunction(audit.write):
        raise SetupError("An audit sink's write(record) must be a plain function, not async.")

    def append(fields: bytes) -> None:
        audit.write(json.loads(b'{"v":%d,%b}' % (VERSION, fields)))

    return append, lambda: False, getattr(audit, "blocking", True)


def _canonical(args: object) -> bytes:
    """`canonical`, without a walk in Python for what is JSON already."""
    try:
        return _encode_sorted(args).encode()
    except TypeError:  # keys that are not all text
        return canonical(args)


def _members(fields: dict[str, Any]) -> str:
    """The fields that have a value, each after a comma."""
    present = {name: value for name, value in fields.items() if value is not None}
    return "," + _encode(present)[1:-1] if present else ""


@lru_cache(maxsize=1024)
def _tool(name: str, effect: str | None, risk: str | None, policy: str) -> str:
    return _members({"tool": name, "effect": effect, "risk": risk, "policy": policy or None})


def _caller(context: AirlockContext) -> dict[str, Any]:
    fields = {
        "workspace": context.workspace_id,
        "user": context.user_id,
        "agent": context.agent_id,
        "session": context.session_id,
        "roles": context.roles or None,
        "on_behalf_of": [c.agent_id for c in context.lineage[1:]] if context.grant else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _shown(call: Call, mask: Callable[[Call, Any], Any]) -> str:
    args = plain(call.args)
    if type(call.args) is dict:
        args |= {n: float(v) for n, v in call.args.items() if _is_exact_as_float(v)}
    masked = mask(call, args)
    changed = None
    if isinstance(args, dict):
        changed = [n for n, value in args.items() if n in masked and masked[n] != value] or None
    metadata = mask(call, plain(call.context.metadata)) if call.context.metadata else None
    shown = _members({"args": masked, "masked_args": changed, "metadata": metadata})
    return shown if len(shown) < 3 * MAX_SHOWN else ""


def _is_exact_as_float(value: object) -> bool:
    """Such a Decimal is recorded as a number, so that a condition can be replayed on it."""
    return isinstance(value, Decimal) and value.is_finite() and Decimal(str(float(value))) == value


def _verdict(call: Call) -> str:
    refusal = call.refusal
    if call.error is not None and call.questions and not (call.ran or call.approved):
        text = _decision("ask", call.questions[0].rule)  # interrupted before the answer came
    elif refusal is None or call.ran or call.replayed:
        text = _decision("allow", call.rule)
        if call.cost is not None and not call.replayed:
            text += f',"cost":"{call.cost!s}"'
    else:
        asked = refusal.get("code") in ("approval_required", "approval_denied")
        text = _decision("ask" if asked else "deny", refusal.get("rule"))
    if call.questions or call.shadowed or call.approved or refusal is not None:
        text += _members(_objections(call))
    return text


@lru_cache(maxsize=1024)
def _decision(decision: str, rule: str | None) -> str:
    return _members({"decision": decision, "rule": rule})


def _objections(call: Call) -> dict[str, Any]:
    refusal: dict[str, Any] = call.refusal or {}
    asked = [question.rule for question in call.questions]
    shadowed = [{"code": each.code, "rule": each.details.get("rule")} for each in call.shadowed]
    rules = [refusal.get("rule"), *asked, *(each["rule"] for each in shadowed)]
    return {
        "code": refusal.get("code"),
        "asked": asked or None,
        "approval": call.approved.id if call.approved else refusal.get("approval_id"),
        "shadowed": shadowed or None,
        "flagged": "flow" in rules or None,
    }


def _outcome(call: Call) -> str:
    error = call.error
    if error is not None and call.ran:
        outcome = "interrupted" if is_control_flow(error) else "failed"
    elif call.refusal is not None:
        failed = call.refusal.get("code") in ("timeout", "tool_failed")
        outcome = "failed" if failed else "withheld" if call.ran or call.replayed else "refused"
    elif call.replayed:
        outcome = "replayed"
    else:
        outcome = "succeeded" if call.ran else "interrupted"
    text = f',"outcome":"{outcome}"'
    if error is not None or call.masked:
        kind = None if error is None else type(error).__name__
        text += _members({"error": kind, "masked": sorted(call.masked) or None})
    return text
