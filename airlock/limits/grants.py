"""The stage that holds a sub-agent to its grant, and to every grant above it."""

from __future__ import annotations

from decimal import Decimal

from airlock.core.call import Call
from airlock.core.claims import Budget
from airlock.core.context import AirlockContext, Grant
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.ports import Now, Store
from airlock.core.tool import Tool
from airlock.policy.rules import Globs


def _grants(context: AirlockContext) -> list[Grant]:
    return [member.grant for member in context.lineage if member.grant]


def outside_grant(tool: Tool, context: AirlockContext, now: Now) -> str | None:
    """Why the caller's grant does not cover the tool, if so."""
    for grant in _grants(context):
        if grant.tools is not None and not Globs(grant.tools)(tool):
            return f"{tool.name} is not among the tools that were delegated to this agent."
        if grant.expires_in is not None and grant.age(now) >= grant.expires_in:
            return "The authority that was delegated to this agent has expired."
    return None


def check_grants(store: Store, now: Now, call: Call) -> None:
    if error := outside_grant(call.tool, call.context, now):
        raise Refusal("denied", error, DO_NOT_RETRY, rule="grant")
    for grant in _grants(call.context):
        if grant.max_calls is not None:
            # The window is as long as the grant's life, so nothing is refilled while it is valid.
            calls = Decimal(grant.max_calls)
            claim = Budget(("grant", grant.id), calls, Decimal(1), grant.expires_in)
            call.claims += ((store, claim, _used_up),)


def _used_up(call: Call, retry_after: float | None) -> None:
    error = "The calls that were delegated to this agent are used up."
    raise Refusal("budget_exceeded", error, DO_NOT_RETRY, rule="grant")
