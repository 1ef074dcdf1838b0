"""The door: one `tools/call` on its way through the pipeline."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING, Any, cast

from airlock import replies
from airlock.core.call import Call
from airlock.core.errors import Refusal
from airlock.core.plain import plain
from airlock.doors import awaiting, raw
from airlock.mcp import jsonrpc
from airlock.mcp.contents import Contents
from airlock.mcp.exchange import Exchange
from airlock.mcp.headers import check_mirrors
from airlock.mcp.jsonrpc import INVALID_PARAMS, Fault, Message, member, success
from airlock.mcp.protocol import CAPABILITIES, error_result, meta_of
from airlock.mcp.upstream import Unanswered

if TYPE_CHECKING:
    from airlock.approvals.request import ApprovalRequest
    from airlock.arguments.schema import SchemaParameters
    from airlock.mcp.catalog import Entry
    from airlock.mcp.session import Session

_PARAMS = frozenset({"name", "arguments"})
_APPROVAL = "airlock-approval"  # our key among `inputRequests`, and the start of our `requestState`


class ServerError(Exception):
    """The server says that the call failed. Flow labels its text."""


class ToolCall:
    def __init__(self, session: Session, exchange: Exchange) -> None:
        self._session = session
        self._exchange = exchange
        self._params = _without_our_round(exchange.params)
        self._failure: Message | None = None

    async def run(self) -> Message:
        session, exchange = self._session, self._exchange
        name = self._params.get("name")
        if type(name) is not str or jsonrpc.has_lookalike(self._params, _PARAMS):
            raise Fault(INVALID_PARAMS, "tools/call takes one name, as text, and its arguments.")
        tools = await session.catalog.tools_for(name, exchange.message)
        if not (entry := tools.get(name)):
            raise await self._unknown(name, tools)
        exchange.tool = entry.definition
        if exchange.headers is not None:
            check_mirrors(exchange.headers, exchange.message, entry.definition)
        route = entry.route
        call = Call(route.tool, exchange.context, self._params.get("arguments"))
        call.execute = self._execute
        call.approver = self._approve if self._can_ask() else None
        if pipeline := await awaiting.admit(route, call):
            # Last of the holds, so that `once` keeps the whole result.
            call.holds += (self,)
            if call.replayed:
                await awaiting.settle(pipeline, call)
            else:
                await awaiting.finish(pipeline, call, pipeline.run)
        return await self._respond(call)

    def release(self) -> None:
        """As a hold, it has nothing to give back."""

    def settle(self, call: Call) -> None:
        """Flow labels and masks are to see the tool's data, and not MCP's envelope."""
        if call.error is None:
            self._result = call.result
            self._contents = Contents(call.result)
            call.result = self._contents.values

    async def _execute(self, call: Call) -> Message:
        exchange = self._exchange
        exchange.timed = call.tool.facts.timeout is not None
        arguments = cast("SchemaParameters", call.tool.parameters).keywords(call)
        response = await self._forward(self._params, arguments)
        while exchange.stateless and _needs_input(response):
            await self._relay_round(call, response)
            response = await self._forward(exchange.params, arguments)
        result = member(response, "result")
        if "error" in response or result.get("isError"):
            self._failure = response
            raise ServerError(*Contents(result or member(response, "error")).values)
        return result

    async def _forward(self, params: Message, arguments: Message) -> Message:
        exchange = self._exchange
        if jsonrpc.has_lookalike(params, _PARAMS):
            raise Refusal("invalid_arguments", "The call has more than one name or arguments.")
        message = exchange.message | {"params": params | {"arguments": arguments}}
        try:
            return await self._session.upstream.request(message, exchange)
        except Unanswered as fault:
            hint = "The call may have taken effect: check before you retry."
            raise Refusal(
                "timeout" if fault.timed_out else "tool_failed", str(fault), hint
            ) from None

    async def _relay_round(self, call: Call, response: Message) -> None:
        session = self._session
        response = await session.outlet.mask(response, call)
        try:
            async with asyncio.timeout(session.toolbox.config.approver_timeout):
                await session.rounds.next(self._exchange, response["result"])
        except TimeoutError:
            raise Refusal(
                "timeout", "The client never sent the input that was asked for."
            ) from None

    async def _respond(self, call: Call) -> Message:
        stateless = self._exchange.stateless
        if isinstance(call.error, asyncio.CancelledError):
            raise call.error
        if call.refusal is None and self._failure:
            response = await self._session.outlet.mask(self._failure, call)
        elif call.refusal or call.error:
            return success(error_result(replies.response(call), stateless))
        else:
            self._session.outlet.put_back(self._contents, call.result)
            response = success(self._result)
        if stateless:  # a result that `once` kept may be of another revision
            member(response, "result").setdefault("resultType", "complete")
        if call.stripped and type(content := member(response, "result").get("content")) is list:
            content.append({"type": "text", "text": replies.response(call).fix_hints[-1]})
        return response

    async def _unknown(self, name: str, tools: dict[str, Entry]) -> Fault:
        session, context = self._session, self._exchange.context
        offered = [known for known, entry in tools.items() if entry.offered_to(context)]
        route = raw.unknown_tool(session.toolbox.guard.services, name, offered)
        await awaiting.run(route, call := Call(route.tool, context, {}))
        refusal = replies.response(call)
        text = " ".join([str(refusal.error), *refusal.fix_hints])
        return Fault(INVALID_PARAMS, text, plain(refusal))

    def _can_ask(self) -> bool:
        capabilities = self._session.capabilities
        if self._exchange.stateless:
            capabilities = member(meta_of(self._exchange.message), CAPABILITIES)
        modes = capabilities.get("elicitation")
        return type(modes) is dict and ("form" in modes or "url" not in modes)

    async def _approve(self, request: ApprovalRequest) -> bool:
        session, exchange = self._session, self._exchange
        form = {
            "message": f"Airlock: allow this call?\n{request.describe()}",
            "requestedSchema": {"type": "object", "properties": {}},
        }
        if exchange.stateless:
            interim = {
                "resultType": "input_required",
                "inputRequests": {_APPROVAL: {"method": "elicitation/create", "params": form}},
                "requestState": f"{_APPROVAL}-{os.urandom(24).hex()}",
            }
            answer: Message = {}
            while not answer:
                await session.rounds.next(exchange, interim)
                answer = member(exchange.params, "inputResponses", _APPROVAL)
            # The progress token and the trace are now those of the retry.
            self._params = self._params | {"_meta": meta_of(exchange.message)}
        else:
            asked = jsonrpc.request("elicitation/create", form)
            answer = member(await session.ask(asked, exchange), "result")
        return answer.get("action") == "accept"


def _needs_input(response: Message) -> bool:
    return member(response, "result").get("resultType") == "input_required"


def _without_our_round(params: Message) -> dict[str, Any]:
    """An answer that continues no waiting call, being stale, used or forged, counts for nothing."""
    if _APPROVAL not in member(params, "inputResponses"):
        return params
    return {key: v for key, v in params.items() if key not in ("inputResponses", "requestState")}
