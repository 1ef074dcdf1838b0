"""How a tool is run: in a sandbox or not, with its time-out and retries."""

from dataclasses import replace
from functools import partial
from typing import Any

from airlock.assembly.services import Services
from airlock.core.call import Call, Run
from airlock.core.config import AirlockConfig
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.tool import Kind, Tool


class Threaded(Tool):
    """A plain function that a framework awaits in a thread. To end the wait does not stop it."""


def runner(services: Services, tool: Tool, config: AirlockConfig) -> Run:
    function, timeout = tool.function, tool.facts.timeout
    if function and tool.facts.sandbox:
        from airlock.sandbox import confine

        # The sandbox keeps the time itself, and can stop even a plain function.
        function, timeout = confine(services.sandbox, tool, config), None
    run: Run = partial(tool.parameters.invoke, function) if function else _by_door
    if timeout is not None:
        from airlock.limits.timeout import timed

        run = timed(run, replace(tool, kind=Kind.SYNC) if type(tool) is Threaded else tool, timeout)
    if services.retry_policy and services.retry_policy.max_retries:
        from airlock.limits.retry import retrying

        run = retrying(run, tool, services.retry_policy)
    return run


def _by_door(call: Call) -> Any:
    return call.execute(call)


def sandbox_refusal(services: Services, tool: Tool) -> Refusal | None:
    """Why a tool that needs a sandbox cannot have one, if so."""
    if not tool.facts.sandbox or tool.confined:
        return None
    reason: str | None = "It is run by a framework or a server that Airlock does not confine."
    if tool.function:
        reason = services.sandbox.unavailable()
    if reason is None:
        return None
    error = f"{tool.name} may run only in a sandbox, and none is available."
    return Refusal("sandbox_unavailable", error, DO_NOT_RETRY, reason, note=reason)
