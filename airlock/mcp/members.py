"""One of several servers, spoken to in the era that it knows, whichever the client's is."""

from __future__ import annotations

import asyncio
from typing import Any

from airlock import telemetry
from airlock.mcp import jsonrpc
from airlock.mcp.discovery import own_envelope, own_handshake
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import Fault, Message, member
from airlock.mcp.protocol import CAPABILITIES, CLIENT, REVISION, meta_of, with_meta, with_params
from airlock.mcp.server import Server
from airlock.mcp.upstream import Declined, result_of


class Member:
    """Across eras the server is told of no client capabilities, so that it asks nothing."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.greeting: Message = {}  # its result of `initialize` or `server/discover`
        self.stateless = False
        self._joining: asyncio.Task[None] | None = None
        self._may_be_held = False
        self._reported = False

    def offers(self, capability: str) -> bool:
        return capability in member(self.greeting, "capabilities")

    def join(self, opening: Message) -> asyncio.Task[None]:
        """Greet it, unless that is under way. After a failure it is tried again."""
        if self._joining is None or self._joining.done():
            self._joining = asyncio.create_task(self._join(opening))
        return self._joining

    async def needs_handshake(self, opening: Message) -> bool:
        """Asked before it joins, as a handshake of our own would hide the client's capabilities."""
        try:
            if not self.greeting:
                self._may_be_held = True
                await self._greet(opening)
        except Declined:
            self._may_be_held = False
            return True
        return not self.stateless

    def reset(self) -> None:
        """A server may hold a connection to the era in which it was greeted."""
        if self._joining:
            self._joining.cancel()
        if self._joining or self._may_be_held:
            self.server.forget()
        self._joining, self.greeting = None, {}

    async def request(
        self, message: Message, exchange: Exchange | None = None, *, tool: Message | None = None
    ) -> Message:
        if (REVISION in meta_of(message)) == self.stateless:
            return await self.server.request(message, exchange, tool=tool)
        if self.stateless:
            return await self.server.request(
                with_meta(message, own_envelope()), exchange, tool=tool
            )
        meta = {
            k: v for k, v in meta_of(message).items() if k not in (REVISION, CAPABILITIES, CLIENT)
        }
        response = await self.server.request(with_params(message, _meta=meta), exchange, tool=tool)
        if "result" in response:
            response["result"] = complete(member(response, "result"), message["method"])
        return response

    async def notify(self, message: Message) -> None:
        if self.greeting and not self.stateless:
            self.server.send(message)

    async def close(self) -> None:
        self.reset()
        await self.server.close()

    async def _join(self, opening: Message) -> None:
        try:
            try:
                await self._greet(opening)
            except Declined:
                if opening["method"] == "initialize":
                    self.server.forget()
                    await self._greet(discovery(own_envelope()))
                else:
                    await self._greet(own_handshake())
        except (Declined, Fault) as error:
            if not self._reported:
                telemetry.warn("server_left_out", server=self.server.name, reason=str(error))
            self._reported = True

    async def _greet(self, opening: Message) -> None:
        greeting = result_of(await self.server.request(opening))
        self.stateless = opening["method"] != "initialize"
        if not self.stateless:
            self.server.send(jsonrpc.request("notifications/initialized"))
        self.greeting = {"capabilities": {}} | greeting


def discovery(envelope: Message) -> Message:
    return jsonrpc.request("server/discover", {"_meta": envelope})


def complete(result: Message, method: str) -> Message:
    """With the members that a stateless result must have."""
    required: dict[str, Any] = {"resultType": "complete"}
    if method.endswith(("/list", "resources/read", "server/discover")):
        required |= {"ttlMs": 0, "cacheScope": "private"}
    return required | result
