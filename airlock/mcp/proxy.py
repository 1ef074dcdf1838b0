"""The proxy as a whole, and serving it on standard input and output."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from weakref import WeakSet

from airlock.core.context import AirlockContext
from airlock.guard import Airlock
from airlock.mcp.catalog import Toolbox
from airlock.mcp.endpoints import Endpoint
from airlock.mcp.jsonrpc import Message
from airlock.mcp.pins import Pins
from airlock.mcp.pipes import Stdio, on_signals
from airlock.mcp.server import Listener, Server
from airlock.mcp.session import Session
from airlock.mcp.upstream import Upstream

_LAST_ANSWERS = 4.0  # seconds for requests that are in flight when the client's input ends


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
        self.stdio = Stdio(self._receive)

    def send(self, message: Message) -> None:
        if "id" in message or not self.stdio.congested:
            self.stdio.send(message)

    def answer(self, response: Message | list[Message] | None) -> None:
        if response:
            self.stdio.send(response)

    async def finish(self) -> None:
        """Until the input has ended and been answered, as it may be when it is a script's."""
        await self.stdio.input_ended.wait()
        due = (each for each in self.session.exchanges if each.channel)
        if tasks := [each.task for each in due if each.message["method"] != "subscriptions/listen"]:
            await asyncio.wait(tasks, timeout=_LAST_ANSWERS)
        await self.session.close()
        await self.stdio.close()

    def _receive(self, value: object) -> None:
        self.session.receive(value, self)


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
