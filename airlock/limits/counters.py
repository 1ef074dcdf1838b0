"""The stages that claim a call's share of a policy's limits."""

from __future__ import annotations

import os
from collections.abc import Callable
from decimal import Decimal
from math import ceil
from operator import attrgetter

from airlock.core.call import Call, Refuse, Step
from airlock.core.claims import Budget, Key, Lease, Rate
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.ports import Now, Store
from airlock.core.quantities import TOO_MUCH
from airlock.limits.cost import charge
from airlock.policy.rules import Clock, Limit
from airlock.policy.shadow import in_shadow

# A sub-agent counts as the agent that it acts for, or delegating would refill a limit.
_IDENTITIES = {"user": "user_id", "agent": "principal_agent", "session": "session_id"}
_ERRORS = {
    "rate": "The rate limit {} has been reached.",
    "budget": "This call would exceed the budget {}.",
    "concurrent": "Too many calls are running under the limit {}.",
}


def counter(
    limit: Limit, owner: str, tool: str, store: Store, now: Now, clock: Clock, shadow: bool = False
) -> Step:
    """`owner` is the name of the policy."""
    key_for = _keys(limit, owner, tool)
    refuse: Refuse = in_shadow(_refuser(limit)) if shadow else _refuser(limit)
    count, seconds = int(limit.size), limit.seconds or 0

    def rate(call: Call) -> None:
        call.claims += ((store, Rate(key_for(call.context), count, seconds), refuse),)

    def concurrent(call: Call) -> None:
        call.claims += ((store, Lease(key_for(call.context), count, os.urandom(12).hex()), refuse),)

    def budget(call: Call) -> None:
        amount = limit.of(call, clock) if limit.of else call.cost
        if amount is None or not 0 <= amount < TOO_MUCH:
            error = f"The amount for the budget {limit.id} is negative, huge or not a number."
            hint = "Send an amount from zero up to the budget."
            raise Refusal("budget_exceeded", error, hint, rule=limit.id)
        claim = Budget(key_for(call.context), Decimal(limit.size), amount, limit.seconds)
        if limit.of:
            call.claims += ((store, claim, refuse),)
        else:
            charge(call, store, now, [claim], refuse)

    step: Step = {"rate": rate, "concurrent": concurrent, "budget": budget}[limit.kind]
    return in_shadow(step) if shadow else step


def _keys(limit: Limit, owner: str, tool: str) -> Callable[[AirlockContext], Key]:
    # Neither the size nor the window is in the key, so a changed limit keeps its count.
    space = f"{limit.kind}:{owner.replace(':', '::')}:{limit.id}"
    # The workspace comes first, which is how the console tells whose a budget is.
    last: Key = (tool,) if "tool" in limit.per else ()
    needed = [name for name in _IDENTITIES if name in limit.per]
    if "global" in limit.per:
        return lambda context: (space, *last)
    if not needed:
        return lambda context: (space, context.workspace_id, *last)
    read = attrgetter("workspace_id", *(_IDENTITIES[name] for name in needed))

    def key_for(context: AirlockContext) -> Key:
        parts: Key = read(context)
        if None in parts[1:]:
            missing = needed[parts.index(None, 1) - 1]
            error = f"The limit {limit.id} counts by {missing}, and the caller has no {missing} id."
            hint = f"Do not retry: the host must set {missing}_id, which arguments cannot supply."
            raise Refusal("identity_required", error, hint, rule=limit.id)
        return (space, *parts, *last)

    return key_for


def _refuser(limit: Limit) -> Refuse:
    error = _ERRORS[limit.kind].format(limit.id)

    def refuse(call: Call, retry_after: float | None) -> None:
        hint = DO_NOT_RETRY
        if retry_after is not None:
            retry_after = ceil(retry_after * 1000) / 1000
            hint = f"Retry in {ceil(retry_after)} seconds, not sooner."
        elif limit.kind == "concurrent" and limit.size:
            hint = "Retry when a call that is running has finished."
        raise Refusal(
            "budget_exceeded" if limit.kind == "budget" else "rate_limited",
            error,
            hint,
            rule=limit.id,
            retry_after=retry_after,
        )

    return refuse
