"""The door: one `tools/call` on its way through the pipeline."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING, Any, cast

from airlock import replies, telemetry
from airlock.core.call import Call
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.plain import plain
from airlock.doors import awaiting, raw
from airlock.mcp import decimals, elicitation, jsonrpc
from airlock.mcp.contents import Contents
from airlock.mcp.elicitation import APPROVAL
from airlock.mcp.exchange import Exchange
from airlock.mcp.headers import check_mirrors
from airlock.mcp.jsonrpc import INVALID_PARAMS, Fault, Message, member, success
from airlock.mcp.protocol import CAPABILITIES, error_result, meta_of
from airlock.mcp.upstream import Unanswered
from airlock.stores.memory import MemoryStore

if TYPE_CHECKING:
    from airlock.approvals.request import ApprovalRequest
    from airlock.arguments.schema import SchemaParameters
    from airlock.assembly.route import Route
    from airlock.core.response import AirlockResponse
    from airlock.mcp.catalog import Entry
    from airlock.mcp.session import Session

_PARAMS = frozenset({"name", "arguments"})
_STRICTNESS = ("allow", "ask", "deny")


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
        sent = self._params.get("arguments")
        if decimals.has_long(sent):
            sent = await self._stricter(route, sent, decimals.as_exact(sent))
        call = Call(route.tool, exchange.context, sent)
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

    async def _stricter(self, route: Route, *readings: Any) -> Any:
        """One server rounds a long number and another does not, so both readings must pass."""
        effects = []
        for reading in readings:
            pipeline = route.select(call := Call(route.tool, self._exchange.context, reading))
            effects.append((await awaiting.aside(pipeline, pipeline.check, call)).effect)
        return readings[effects.index(max(effects, key=_STRICTNESS.index))]

    def release(self) -> None:
        """As a hold, it has nothing to give back."""

    def settle(self, call: Call) -> None:
        """Flow labels and masks are to see the tool's data, and not MCP's envelope."""
        if call.error is None:
            kept = call.result
            self._result = jsonrpc.decode(kept) if type(kept) is bytes else kept
            self._contents = Contents(self._result)
            call.result = self._contents.values

    async def _execute(self, call: Call) -> Message | bytes:
        exchange = self._exchange
        exchange.timed = call.tool.facts.timeout is not None
        arguments = cast("SchemaParameters", call.tool.parameters).keywords(call)
        if decimals.has_long(sent := self._params.get("arguments")):
            arguments = decimals.put_back(arguments, sent)
        response = await self._forward(self._params, arguments)
        while exchange.stateless and elicitation.needs_input(member(response, "result")):
            await self._relay_round(call, response)
            response = await self._forward(exchange.params, arguments)
        result = member(response, "result")
        if "error" in response or result.get("isError"):
            self._failure = response
            raise ServerError(*Contents(result or member(response, "error")).values)
        # `once` would keep a long number as a double.
        return jsonrpc.encode(result) if decimals.has_long(result) else result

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
        await session.relayed()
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
        elif call.refusal is not None or call.error is not None:
            return success(error_result(self._truthful(replies.response(call)), stateless))
        else:
            self._session.outlet.put_back(self._contents, call.result)
            response = success(self._result)
        if stateless:  # a result that `once` kept may be of another revision
            member(response, "result").setdefault("resultType", "complete")
        if call.stripped and type(content := member(response, "result").get("content")) is list:
            content += ({"type": "text", "text": note} for note in replies.notes(call))
        return response

    def _truthful(self, refusal: AirlockResponse) -> AirlockResponse:
        """Nobody can decide a request that waits in this process's memory."""
        services = self._session.toolbox.guard.services
        if refusal.code == "approval_required" and isinstance(services.store, MemoryStore):
            record, request = services.approvals.find(refusal.pop("approval_id", ""))
            if record and request:
                services.approvals.withdraw(record, request)
            remedy = "start the proxy with --store sqlite:///FILE, and use airlock approvals"
            telemetry.warn("nobody_to_ask", rule=refusal.rule, remedy=remedy)
            hint = "Nobody can be asked for approval until airlock proxy is started with --store."
            refusal["fix_hints"][-1:] = hint, DO_NOT_RETRY
        return refusal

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
        return elicitation.takes_forms(capabilities.get("elicitation"))

    async def _approve(self, request: ApprovalRequest) -> bool:
        session, exchange = self._session, self._exchange
        if exchange.stateless:
            interim = elicitation.interim(request, f"{APPROVAL}-{os.urandom(24).hex()}")
            answer: Message = {}
            while not answer:
                await session.rounds.next(exchange, interim)
                answer = elicitation.answer_in(exchange.params)
            # The progress token and the trace are now those of the retry.
            self._params = self._params | {"_meta": meta_of(exchange.message)}
        else:
            asked = jsonrpc.request(elicitation.ELICIT, elicitation.form(request))
            answer = member(await session.ask(asked, exchange), "result")
        return answer.get("action") == "accept"


def _without_our_round(params: Message) -> dict[str, Any]:
    """An answer that continues no waiting call, being stale, used or forged, counts for nothing."""
    if APPROVAL not in member(params, "inputResponses"):
        return params
    return {key: v for key, v in params.items() if key not in ("inputResponses", "requestState")}
