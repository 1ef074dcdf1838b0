"""The proxy as a whole, and serving it on standard input and output."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from airlock.core.context import AirlockContext
from airlock.guard import Airlock
from airlock.mcp.catalog import Toolbox
from airlock.mcp.endpoints import Endpoint
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import INTERNAL_ERROR, Fault, Message
from airlock.mcp.pins import Pins
from airlock.mcp.pipes import Stdio, on_signals
from airlock.mcp.server import Listener, Server
from airlock.mcp.session import Session
from airlock.mcp.upstream import Upstream

_LAST_ANSWERS = 4.0  # seconds to wait for each further answer, once the client's input has ended
_OPENINGS = {"initialize", "server/discover"}


class Proxy:
    """Before one server, or several by their prefixes."""

    def __init__(
        self, guard: Airlock, servers: Endpoint | Mapping[str, Endpoint], pins: Pins, timeout: float
    ) -> None:
        self._servers = servers
        self._timeout = timeout
        self._toolbox = Toolbox(guard, pins, self._is_confined)
        self._sessions: WeakSet[Session] = WeakSet()

    def open(self, context: AirlockContext, send: Callable[[Message], None]) -> Session:
        """Each session has connections of its own, so no reply can reach another's client."""
        session = Session(self._toolbox, self._connect, context, send)
        self._sessions.add(session)
        return session

    def reload(self) -> None:
        self._toolbox.reload()
        for session in self._sessions:
            session.announce_reload()

    def _connect(self, listener: Listener) -> Upstream:
        if not isinstance(self._servers, Mapping):
            return Server("", self._servers, listener, self._timeout)
        from airlock.mcp.hub import Hub

        return Hub(self._servers, listener, self._timeout)

    def _is_confined(self, tool_name: str) -> bool:
        servers = self._servers
        return (
            servers[tool_name.partition("__")[0]] if isinstance(servers, Mapping) else servers
        ).confined


def in_new_session(context: AirlockContext) -> AirlockContext:
    return replace(context, session_id=f"mcp-{os.urandom(16).hex()}")


class _Client:
    """On stdio all requests share one channel."""

    def __init__(self, proxy: Proxy, context: AirlockContext) -> None:
        self.session = proxy.open(in_new_session(context), self.send)
        self.stdio = Stdio(lambda value: self.session.receive(value, self))
        self._answered = asyncio.Event()

    def send(self, message: Message) -> None:
        if "id" in message or not self.stdio.congested:
            self.stdio.send(message)

    def answer(self, response: Message | list[Message] | None) -> None:
        self._answered.set()
        if response:
            self.stdio.send(response)

    async def finish(self) -> None:
        """Until the input has ended and been answered, as it may be when it is a script's."""
        await self.stdio.input_ended.wait()
        with suppress(TimeoutError):
            while owed := self._owed():
                self._answered.clear()
                # A server may be slow to start, and the handshake has a time-out of its own.
                starting = any(each.message["method"] in _OPENINGS for each in owed)
                await asyncio.wait_for(self._answered.wait(), None if starting else _LAST_ANSWERS)
        late = Fault(INTERNAL_ERROR, "The client's input ended before there was an answer.")
        for exchange in self._owed():
            exchange.answer(late.response())
        await self.session.close()
        await self.stdio.close()

    def _owed(self) -> list[Exchange]:
        unanswered = (each for each in self.session.exchanges if each.channel)
        return [each for each in unanswered if each.message["method"] != "subscriptions/listen"]


async def serve_stdio(proxy: Proxy, context: AirlockContext) -> None:
    client = _Client(proxy, context)
    on_signals(proxy.reload, "SIGHUP")
    on_signals(client.stdio.output_ended.set, "SIGTERM", "SIGINT")
    await client.stdio.open()
    ends = [*map(asyncio.create_task, (client.finish(), client.stdio.output_ended.wait()))]
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await client.session.close()
