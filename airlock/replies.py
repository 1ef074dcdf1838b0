"""How the pipeline ends a call: what it gives back, what it answers and what it reports."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airlock import telemetry
from airlock.core.call import Call
from airlock.core.errors import Refusal, is_control_flow
from airlock.core.response import AirlockResponse, Decision

if TYPE_CHECKING:
    from airlock.masking import Masker

# Our own words, and the caller's own values: masking would only damage them.
_UNMASKED = ("rule", "retry_after", "approval_id", "suggested_args")
_LONGEST_ERROR = 2000


def release(call: Call) -> None:
    holds, call.holds = call.holds, ()
    for hold in reversed(holds):
        try:
            hold.release()
        except Exception as fault:
            telemetry.warn_of_fault("not_released", fault, tool=call.tool.name)


def settle_holds(call: Call) -> None:
    """Settle every hold, even if one fails: a breaker's probe must not be lost to a store."""
    fault = None
    for hold in call.holds:
        try:
            hold.settle(call)
        except Exception as error:
            fault = error
    if fault:
        raise fault


def refuse(call: Call, cause: BaseException, masker: Masker) -> Refusal | None:
    """Make `cause` the call's outcome, in place of any result."""
    if not isinstance(cause, Refusal) and is_control_flow(cause):
        call.error = cause
        return None
    refusal = cause if isinstance(cause, Refusal) else internal_error(call, cause)
    try:
        call.refusal = _response(call, refusal, lambda shown: masker.text(call, shown))
    except Exception as fault:
        refusal = internal_error(call, fault)
        call.refusal = _response(call, refusal, lambda shown: shown)
    call.result = None
    if call.error is not None and not is_control_flow(call.error):
        call.error = None
    return refusal


def internal_error(call: Call, fault: BaseException) -> Refusal:
    with suppress(Exception):
        telemetry.warn_of_fault("firewall_failed", fault, tool=call.tool.name)
    if call.ran:
        error = "The tool ran, but the firewall failed afterwards, so its result is withheld."
        return Refusal("internal_error", error, "Do not retry: the call may have taken effect.")
    error = "The firewall failed, so the tool did not run."
    return Refusal("internal_error", error, "Retry once, later. If it fails again, tell the user.")


def _response(call: Call, refusal: Refusal, mask: Callable[[Any], Any]) -> AirlockResponse:
    shown = {"error": refusal.error, "fix_hints": list(refusal.hints)}
    kept = {}
    for key, value in refusal.details.items():
        if key not in _UNMASKED:
            if value:
                shown[key] = list(value) if type(value) is tuple else value
        elif value is not None:
            kept[key] = value
    status = "error" if refusal.code == "tool_failed" else "blocked"
    return AirlockResponse(
        status=status, tool_name=call.tool.name, code=refusal.code, **mask(shown), **kept
    )


def report(call: Call, refusal: Refusal | None) -> None:
    # A log or an exporter that fails must not change the outcome.
    with suppress(Exception):
        if call.span:
            telemetry.end_span(call)
        telemetry.log_outcome(call, refusal)


def decision(call: Call, masker: Masker) -> Decision:
    if refusal := call.refusal:
        reason = " ".join([str(refusal.error).removesuffix(".") + ".", *refusal.fix_hints])
        return Decision("deny", refusal.code, refusal.rule, reason)
    if call.questions and not call.replayed:
        question = call.questions[0]
        reason = masker.text(call, question.reason)
        return Decision("ask", "approval_required", question.rule, reason)
    reason = "No rule stands against it."
    if call.shadowed:
        reason = f"Shadow mode lets it run. {masker.text(call, call.shadowed[0].error)}"
    elif call.rule not in (None, "default"):
        reason = f"Rule {call.rule} allows it."
    return Decision("allow", None, call.rule, reason)


def response(call: Call) -> AirlockResponse:
    """A finished call as a response. A control-flow exception is raised instead."""
    error = call.error
    if error is not None and is_control_flow(error):
        raise error
    if call.refusal is not None:
        return call.refusal
    reply = AirlockResponse(status="success", tool_name=call.tool.name)
    if error is None:
        reply["result"] = call.result
    else:
        reply.update(
            status="error",
            code="tool_failed",
            error=_describe(error),
            fix_hints=["The tool itself failed. Retry only if the error shows what to change."],
        )
    if call.stripped:
        reply["stripped_args"] = list(call.stripped)
    if (call.stripped or call.answers) and (told := notes(call)):
        reply["fix_hints"] = [*reply.fix_hints, *told]
    return reply


def notes(call: Call) -> list[str]:
    """How the call that ran differs from the one that the model made."""
    told = []
    if any(answer.edited for answer in call.answers):
        told.append("A person changed the arguments, and the tool ran with theirs, not with yours.")
    if call.stripped:
        told.append(f"These unknown parameters were ignored: {', '.join(call.stripped)}")
    return told


def _describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")[:_LONGEST_ERROR]
