"""The sessions that are open over HTTP, who owns each, and the streams that lead back to them."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from dataclasses import replace
from typing import Any

from airlock.core.context import AirlockContext
from airlock.mcp.jsonrpc import Message
from airlock.mcp.protocol import LOG_LEVEL, meta_of
from airlock.mcp.proxy import Proxy, in_new_session
from airlock.mcp.upstream import Tasks

_MOST_FOR_ONE = 100
_MOST_SESSIONS = 1000
_IDLE_FOR = 30 * 60
_MOST_UNREAD = 10_000  # notifications, on one stream
_BACKLOG = 100


class Stream:
    """The channel of one HTTP request."""

    def __init__(self, client: Client) -> None:
        self.answered = False
        self._client = client
        self._queue: asyncio.Queue[Any] = asyncio.Queue()

    def send(self, message: Message) -> None:
        if self not in self._client.streams:
            self._client.send(message)
        elif "id" in message or self._queue.qsize() < _MOST_UNREAD:
            self._queue.put_nowait(message)

    def answer(self, response: Message | list[Message] | None) -> None:
        self.answered = True
        if response:
            self._queue.put_nowait(response)
        self.close()

    def close(self) -> None:
        self._queue.put_nowait(None)
        self._client.streams.pop(self, None)
        self._client.used = time.monotonic()

    async def next(self, patience: float) -> Any:
        """None at the end, and an empty message after `patience` seconds of silence."""
        timer = asyncio.get_running_loop().call_later(patience, self._queue.put_nowait, {})
        try:
            return await self._queue.get()
        finally:
            timer.cancel()


class Client:
    def __init__(self, proxy: Proxy, context: AirlockContext, stateless: bool) -> None:
        self.id = str(context.session_id)
        self.session = proxy.open(context, self.send)
        self.streams: dict[Stream, None] = {}  # the newest last
        self.used = time.monotonic()
        self._stateless = stateless
        self._listening: Stream | None = None
        self._backlog: deque[Message] = deque(maxlen=_BACKLOG)

    def stream(self, caller: AirlockContext, may_stream: bool) -> Stream:
        """For a POST. The caller has the roles of this request's token, not of the first one."""
        self.session.context = replace(caller, session_id=self.id)
        stream = Stream(self)
        if may_stream:
            self.streams[stream] = None
        return stream

    def listen(self) -> Stream:
        """For a GET, which replaces the one before."""
        if self._listening:
            self._listening.close()
        self._listening = stream = Stream(self)
        self.streams = {stream: None} | self.streams
        while self._backlog:
            stream.send(self._backlog.popleft())
        return stream

    def send(self, message: Message) -> None:
        """A server on stdio does not say which request a log line or a question is about."""
        if not self._stateless:
            (next(reversed(self.streams)).send if self.streams else self._backlog.append)(message)
        elif message["method"] == "notifications/message":
            asking = [e.channel for e in self.session.exchanges if LOG_LEVEL in meta_of(e.message)]
            if len(asking) == 1 and isinstance(only := asking[0], Stream) and only in self.streams:
                only.send(message)

    @property
    def is_busy(self) -> bool:
        return bool(self.session.exchanges)


class Clients:
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._open: dict[tuple[object, str], Client] = {}  # by owner and id
        self._chores = Tasks()
        self._sweeping: asyncio.Task[None] | None = None

    def find(self, caller: AirlockContext, id: str) -> Client | None:
        return self._open.get((_owner(caller), id))

    def open(self, caller: AirlockContext, stateless: bool) -> Client | None:
        """A new session, or the one that all of a caller's stateless requests share.

        That one keeps its id for good, so that what it has read is not forgotten with it.
        """
        owner, shared = _owner(caller), f"mcp-stateless-{caller.agent_id or ''}"
        if stateless and (client := self._open.get((owner, shared))):
            return client
        own = [client for (each, _), client in self._open.items() if each == owner]
        if len(own) >= _MOST_FOR_ONE or len(self._open) >= _MOST_SESSIONS:
            if not (idle := [client for client in own if not client.is_busy]):
                return None
            self.end(min(idle, key=lambda client: (bool(client.streams), client.used)))
        context = replace(caller, session_id=shared) if stateless else in_new_session(caller)
        client = Client(self._proxy, context, stateless)
        self._open[owner, client.id] = client
        self._sweeping = self._sweeping or asyncio.create_task(self._sweep())
        return client

    def end(self, client: Client) -> asyncio.Task[None]:
        self._open.pop((_owner(client.session.context), client.id), None)
        for stream in list(client.streams):
            stream.close()
        return self._chores.start(client.session.close())

    async def close(self) -> None:
        if self._sweeping:
            self._sweeping.cancel()
        for client in list(self._open.values()):
            self.end(client)
        await asyncio.gather(*self._chores)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_FOR / 30)
            for client in list(self._open.values()):
                if (
                    not (client.streams or client.is_busy)
                    and time.monotonic() - client.used > _IDLE_FOR
                ):
                    self.end(client)


def _owner(caller: AirlockContext) -> object:
    return caller.workspace_id, caller.user_id, caller.agent_id
