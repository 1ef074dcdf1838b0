"""One of several servers, spoken to in the era that it knows, whichever the client's is."""

from __future__ import annotations

import asyncio
from typing import Any

from airlock import telemetry
from airlock.mcp import jsonrpc, protocol
from airlock.mcp.endpoints import Endpoint
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import Fault, Message, member
from airlock.mcp.protocol import CAPABILITIES, CLIENT, REVISION, meta_of, with_meta, with_params
from airlock.mcp.server import Listener, Server
from airlock.mcp.upstream import Declined, result_of

_PROBE = 5.0  # seconds; a server that needs the handshake may meet `server/discover` with silence


class Member(Server):
    """Across eras the server is told of no client capabilities, so that it asks nothing."""

    def __init__(self, name: str, endpoint: Endpoint, listener: Listener, timeout: float) -> None:
        super().__init__(name, endpoint, listener, timeout)
        self.greeting: Message = {}  # its result of `initialize` or `server/discover`
        self.stateless = False
        self._joining: asyncio.Task[None] | None = None
        self._needs_handshake = False
        self._reported = False

    def offers(self, capability: str) -> bool:
        """One that declares nothing at all is taken to have tools."""
        declared = member(self.greeting, "capabilities") or {"tools": {}}
        return bool(self.greeting) and capability in declared

    def join(self, opening: Message) -> asyncio.Task[None]:
        """Greet it, unless that is under way. After a failure it is tried again."""
        if self._joining is None or self._joining.done():
            self._joining = asyncio.create_task(self._join(opening))
        return self._joining

    async def needs_handshake(self, discovery: Message) -> bool:
        """If it does not, it has now been greeted."""
        try:
            if not (self.greeting or self._needs_handshake):
                await asyncio.wait_for(self._open_with(discovery), _PROBE)
        except (Declined, TimeoutError):
            self._needs_handshake = True
        return self._needs_handshake

    async def greet(self, opening: Message) -> None:
        """In the era of `opening`, or else in the other."""
        if opening["method"] != "initialize":
            if not await self.needs_handshake(opening):
                return
            opening = own_handshake()
        try:
            await self._open_with(opening)
        except Declined:
            self.forget()
            await self._open_with(discovery(_own_envelope()))

    def reset(self) -> None:
        """A server holds a connection to the era in which it was greeted."""
        if self._joining:
            self._joining.cancel()
        if self._joining or self.greeting:
            self.forget()
        self._joining, self.greeting = None, {}

    async def request(self, message: Message, exchange: Exchange | None = None) -> Message:
        meta = meta_of(message)
        if (REVISION in meta) == self.stateless:
            return await super().request(message, exchange)
        if self.stateless:
            return await super().request(with_meta(message, _own_envelope()), exchange)
        meta = {k: v for k, v in meta.items() if k not in (REVISION, CAPABILITIES, CLIENT)}
        response = await super().request(with_params(message, _meta=meta), exchange)
        if "result" in response:
            response["result"] = complete(member(response, "result"), message["method"])
        return response

    async def close(self) -> None:
        self.reset()
        await super().close()

    async def _join(self, opening: Message) -> None:
        try:
            await self.greet(opening)
        except Fault as error:
            if not self._reported:
                telemetry.warn("server_left_out", server=self.name, reason=str(error))
            self._reported = True

    async def _open_with(self, opening: Message) -> None:
        greeting = result_of(await super().request(opening))
        self.stateless = opening["method"] != "initialize"
        if not self.stateless:
            self.send(jsonrpc.request(protocol.INITIALIZED))
        self.greeting = {"capabilities": {}} | greeting


def own_handshake() -> Message:
    params = {"protocolVersion": protocol.HANDSHAKE_REVISIONS[-1], "capabilities": {}}
    return jsonrpc.request("initialize", params | {"clientInfo": protocol.identity()})


def _own_envelope() -> Message:
    return {REVISION: protocol.STATELESS_REVISION, CAPABILITIES: {}, CLIENT: protocol.identity()}


def discovery(envelope: Message) -> Message:
    return jsonrpc.request("server/discover", {"_meta": envelope})


def complete(result: Message, method: str) -> Message:
    """With the members that a stateless result must have."""
    required: dict[str, Any] = {"resultType": "complete"}
    if method.endswith(("/list", "resources/read", "server/discover")):
        required |= {"ttlMs": 0, "cacheScope": "private"}
    return required | result
