"""A `tools/call` inside an MCP server that is built on the SDK, as FastMCP is too."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from typing import Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from airlock import replies
from airlock.approvals.request import ApprovalRequest
from airlock.core.claims import Swap
from airlock.core.context import AirlockContext
from airlock.core.errors import Pause, is_control_flow
from airlock.core.response import AirlockResponse
from airlock.integrations.adapter import Adapter
from airlock.integrations.entries import Entry
from airlock.integrations.exchange import Exchange
from airlock.mcp import elicitation, schemas
from airlock.mcp.contents import Contents
from airlock.mcp.elicitation import APPROVAL, needs_input
from airlock.mcp.jsonrpc import Message
from airlock.mcp.protocol import HANDSHAKE_REVISIONS, error_result

Request = ServerRequestContext[Any, Any]


def is_stateless(request: Request) -> bool:
    return request.protocol_version not in HANDSHAKE_REVISIONS


def caller(adapter: Adapter, request: Request | None) -> AirlockContext:
    """Where a client can open sessions at will, its user stands for the session."""
    user = token.subject or token.client_id if (token := get_access_token()) else None
    if request is None or (request.request is None and is_stateless(request)):
        return adapter.caller(adapter.own_session, user)  # not HTTP: there is one client
    connection = request.session._connection
    if request.request is None:
        return adapter.caller(connection.state.setdefault(APPROVAL, os.urandom(12).hex()), user)
    return adapter.caller(connection.session_id or user, user)


class ServerCall(Exchange):
    """Its replies are results as JSON data.

    The server seals `requestState` and ties it to the call's name and arguments. Ours holds the
    question that was put, and the tool's own round if it has one.
    """

    rpc: Request | None = None
    _state: Message = {}  # noqa: RUF012 - never changed
    _answer: Message = {}  # noqa: RUF012
    _question: ApprovalRequest | None = None

    def take_round(self, request: Request, can_wait: bool = True) -> Mapping[str, Any]:
        """Ask the request's client where a call needs approval. Gives the tool's own `params`."""
        self.rpc, params = request, request.params or {}
        self._loop = asyncio.get_running_loop() if can_wait else None
        if (state := str(params.get("requestState"))).startswith(APPROVAL):
            params = dict(params)
            self._state = json.loads(state.removeprefix(APPROVAL))
            self._answer = self._state.get("answer") or elicitation.answer_in(params)
            del params["requestState"]
            if "answer" not in self._state:
                params.pop("inputResponses", None)
            params |= self._state["round"]
        self._params = params
        return params

    async def serve(self, handler: Callable[[Message], Awaitable[Message]]) -> Message:
        try:
            result: Message = await self.arun(handler)
        except MCPError as error:
            if not is_control_flow(error):
                error.error = self.hide(error.error)
            raise
        except Pause:
            assert self._question
            return elicitation.interim(self._question, self._seal(round=_round(self._params)))
        if self._question and needs_input(result):
            return result | {"requestState": self._seal(round=_round(result), answer=self._answer)}
        return result

    def refused(self, refusal: AirlockResponse) -> Message:
        return error_result(refusal, self._is_stateless)

    def open(self, reply: Message) -> list[Any]:
        if needs_input(reply):
            replies.release(self)  # the call comes again with the input, and is charged then
        self._contents = Contents(reply)
        return self._contents.values

    def close(self, reply: Message, masked: list[Any]) -> Message:
        self._contents.put_back(masked)
        return dict(reply)  # no longer the handler's own

    def is_failure(self, reply: Message) -> bool:
        return bool(reply.get("isError"))

    def noted(self, reply: Message, note: str) -> Message:
        if "content" not in reply:
            return reply
        return reply | {"content": [*reply["content"], {"type": "text", "text": note}]}

    def record(self, reply: Message) -> Message:
        return deepcopy(reply)

    def restore(self, record: Message) -> Message:
        return {"resultType": "complete"} | record if self._is_stateless else record

    @property
    def _is_stateless(self) -> bool:
        return bool(self.rpc and is_stateless(self.rpc))

    @property
    def approver(self) -> Callable[..., Any] | None:  # type: ignore[override]
        if not (self.rpc and (capabilities := self.rpc.session.client_capabilities)):
            return None
        modes = capabilities.elicitation
        if not (modes and elicitation.takes_forms(modes.model_dump(exclude_none=True))):
            return None
        if self._is_stateless:
            return self._ask_in_next_round
        return self._ask_now if self._loop and self.rpc.session.can_send_request else None

    async def _ask_now(self, question: ApprovalRequest) -> bool:
        assert self.rpc and self._loop
        form, session = elicitation.form(question), self.rpc.session
        asking = session.elicit_form(form["message"], form["requestedSchema"], self.rpc.request_id)
        # A decorated function asks from a worker thread.
        answer = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asking, self._loop))
        return answer.action == "accept"

    def _ask_in_next_round(self, question: ApprovalRequest) -> bool:
        self._question, services = question, self.route.services
        if self._answer and self._state["question"] == _identity(question):
            use = Swap(
                (APPROVAL, self._state["nonce"]), None, b"used", services.config.approval_ttl
            )
            if services.store.reserve([use], services.now()) is None:
                return self._answer.get("action") == "accept"
        raise Pause

    def _seal(self, **state: Any) -> str:
        assert self._question
        state.update(question=_identity(self._question), nonce=os.urandom(12).hex())
        return APPROVAL + json.dumps(state)


def _round(message: Mapping[str, Any]) -> Message:
    return {key: message[key] for key in ("requestState", "inputResponses") if key in message}


def _identity(question: ApprovalRequest) -> list[str]:
    return [question.binding, *question.rules]


def masked_schema(entry: Entry, context: AirlockContext, schema: Message | None) -> Message | None:
    """An output schema that the tool's results still fit when they are masked for this caller."""
    services = entry.services
    policies = services.policies_for(services.caller(context))
    return schemas.masked_schema(schema, services.config_for(*policies))
