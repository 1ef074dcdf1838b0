"""A call that the host is to run, with the arguments exactly as the model sent them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airlock.arguments.shape import Document
from airlock.assembly.route import Route
from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.plain import to_json
from airlock.core.response import AirlockResponse
from airlock.doors import raw
from airlock.pipeline import Pipeline

_SUGGESTION_BYTES = 2000


async def hand_over(route: Route, context: AirlockContext, sent: dict[str, Any]) -> AirlockResponse:
    """Judge and charge the call. It is refused unless what was judged is what was sent."""
    with context:
        return await raw.run_async(_AsSent(route, sent), Call(route.tool, context, sent))


class _AsSent(Route):
    def __init__(self, route: Route, sent: dict[str, Any]) -> None:
        self.services, self.tool = route.services, route.tool
        self._route, self._sent = route, sent

    def select(self, call: Call) -> Pipeline:
        own = self._route.select(call)
        return replace(own, checks=(*own.checks, self._check), run=_leave_to_host)

    def _check(self, call: Call) -> None:
        name, args = call.tool.name, call.args
        if call.replayed:
            error = f"{name} has been called with these arguments already."
            raise Refusal("denied", error, DO_NOT_RETRY, rule="once")
        if call.restored:
            error = f"{name} is run by the host, so it cannot be given a placeholder."
            raise Refusal("masked_value", error, "Ask the user for the value.")
        # The host fills in the schema's defaults for itself.
        meant = Document(call.tool.input_schema).root.defaults | self._sent
        if args != {key: meant.get(key, ...) for key in self._sent | args}:
            error = f"{name} is run by the host, which would not get the corrected arguments."
            hint = "Send only known parameters, each of its declared type, and paths in full."
            suggested = args if len(to_json(args).encode()) < _SUGGESTION_BYTES else None
            raise Refusal("invalid_arguments", error, hint, suggested_args=suggested)


async def _leave_to_host(call: Call) -> None:
    pass
