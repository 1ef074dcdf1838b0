"""One upstream server: requests to it, under ids of our own, and what it sends back."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airlock import telemetry
from airlock.core.errors import SetupError
from airlock.mcp import jsonrpc
from airlock.mcp.endpoints import Endpoint, Program
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import Fault, Message, is_id, member
from airlock.mcp.pipes import Child
from airlock.mcp.protocol import (
    CANCELLED,
    INITIALIZED,
    SUBSCRIPTION,
    meta_of,
    with_meta,
    with_params,
)
from airlock.mcp.upstream import Tasks, Unanswered

if TYPE_CHECKING:
    from airlock.mcp.remote import Remote

DEFAULT_TIMEOUT = 300.0
_BRIEF_TIMEOUT = 45.0  # less than clients wait, so that they get to see the reason
_BRIEF = ("initialize", "server/discover", "ping", "/list")
_ENDLESS = ("subscriptions/listen", "tasks/result")
_RESTART_AFTER = 5.0

# Takes a server's own notification or request, with the exchange that it belongs to, if known.
# It gets no message when the connection has ended.
Listener = Callable[["Server", Message | None, Exchange | None], None]


@dataclass(slots=True)
class _Pending:
    response: asyncio.Future[Message]
    exchange: Exchange | None
    patience: float | None
    heard: float  # when it last showed life
    token: Any  # the client's progress token


class Server:
    """Connects on first use. One that was lost is started anew, and given the handshake again."""

    def __init__(self, name: str, endpoint: Endpoint, listener: Listener, timeout: float) -> None:
        self.name = name
        self._endpoint = endpoint
        self._listener = listener
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._link: Child | Remote | None = None
        self._lost = (0.0, "")  # until when it is left alone, and why
        self._handshake: Message | None = None
        self._opening: asyncio.Task[Any] | None = None
        self._ids = itertools.count(1)
        self._pending: dict[Any, _Pending] = {}
        self._by_token: dict[Any, _Pending] = {}
        self._questions: dict[Any, asyncio.Future[Message]] = {}  # its own, by id
        self._chores = Tasks()
        self._watching: asyncio.TimerHandle | None = None

    async def request(self, message: Message, exchange: Exchange | None = None) -> Message:
        if message["method"] == "initialize":
            while self._opening:
                await self._open()
            return await self._open(message)
        if self._opening or not self._link:
            await self._open()
        return await self._ask(message, exchange)

    async def notify(self, message: Message) -> None:
        if self._opening or not self._link:
            await self._open()
        self.send(message)

    def send(self, message: Message) -> None:
        if self._link:
            self._link.send(message)

    def expect(self, id: Any, answer: asyncio.Future[Message]) -> None:
        """Pass on the client's answer to one of the server's requests, when it comes."""

        def end(_: object) -> None:
            self._questions.pop(id, None)
            if not answer.cancelled():
                self.send(answer.result() | {"id": id})

        self._questions[id] = answer
        answer.add_done_callback(end)

    async def close(self) -> None:
        self.forget()
        await asyncio.gather(*self._chores, return_exceptions=True)

    def forget(self) -> None:
        """The next request begins a new conversation."""
        if self._opening:
            self._opening.cancel()
        self._handshake = self._opening = None
        self._disconnect("was disconnected")

    def _disconnect(self, why: str) -> None:
        link, self._link = self._link, None
        if link:
            self._chores.start(link.close())
        for id in list(self._pending):
            self.fail(id, why)
        for answer in self._questions.values():
            answer.cancel()
        self._listener(self, None, None)

    def lost(self, why: str, pause: float = _RESTART_AFTER) -> None:
        telemetry.warn("server_lost", server=self.name or None, reason=why)
        self._lost = self._loop.time() + pause, why
        self._disconnect(why)

    def fail(self, id: Any, why: str, timed_out: bool = False) -> None:
        if self.awaits(id):
            self._pending[id].response.set_exception(Unanswered(self.name, why, timed_out))

    def awaits(self, id: Any) -> bool:
        return id in self._pending and not self._pending[id].response.done()

    def receive(self, value: Any, stream: Any = None) -> None:
        """Take what the server sent. `stream` is the id of the request on whose stream it came."""
        for item in value if type(value) is list else (value,):
            try:
                message = jsonrpc.check(item)
            except Fault as fault:
                telemetry.warn("server_output_ignored", server=self.name or None, reason=str(fault))
                why = f"sent an answer that cannot be read. {str(fault).rstrip('.')}"
                self.fail(stream or fault.id, why)
                continue
            if "method" in message:
                self._relay(message, self._pending.get(stream))
            elif self.awaits(id := stream or message.get("id")):
                self._pending[id].response.set_result(message)

    async def _open(self, handshake: Message | None = None) -> Message:
        """Everything else waits for this, and then goes on in the order in which it came."""
        if not self._opening:
            self._opening = self._chores.start(self._connect(handshake))
        response: Message = await asyncio.shield(self._opening)
        return response

    async def _connect(self, handshake: Message | None) -> Message:
        try:
            if not self._link:
                await self._start()
            if handshake:
                response = await self._ask(handshake)
                self._handshake = handshake if "result" in response else self._handshake
                return response
            if self._handshake:
                await self._ask(self._handshake)
                self.send(jsonrpc.request(INITIALIZED))
            return {}
        finally:
            if self._opening is asyncio.current_task():
                self._opening = None

    async def _start(self) -> None:
        until, why = self._lost
        if self._loop.time() < until:
            raise Unanswered(self.name, f"{why}. It will be started again in a few seconds")
        if isinstance(place := self._endpoint, Program):
            self._link = child = Child(self.receive, self.lost)
            try:
                await child.start(place.command, place.environment, place.cwd)
            except (OSError, SetupError, ValueError) as error:
                self.lost(why := f"could not be started ({error})")
                raise Unanswered(self.name, why) from None
        else:
            from airlock.mcp.remote import Remote

            self._link = Remote(place, self)

    async def _ask(self, message: Message, exchange: Exchange | None = None) -> Message:
        if (link := self._link) is None:
            raise Unanswered(self.name, self._lost[1] or "was disconnected")
        id, method = next(self._ids), message["method"]
        token = sent_token = meta_of(message).get("progressToken")
        if not is_id(token):
            sent_token = None
        elif token in self._by_token:  # stateless clients of one caller share this connection
            sent_token = f"airlock-{id}"
            message = with_meta(message, {"progressToken": sent_token})
        patience = self._patience(method, exchange)
        pending = _Pending(self._loop.create_future(), exchange, patience, self._loop.time(), token)
        self._pending[id] = pending
        if sent_token is not None:
            self._by_token[sent_token] = pending
        if not self._watching:
            self._watch()
        try:
            link.send(message | {"id": id}, exchange.tool if exchange else None)
            return await pending.response
        except (asyncio.CancelledError, Unanswered) as cause:
            abandoned = not isinstance(cause, Unanswered) or cause.timed_out
            if abandoned and link is self._link and method != "initialize":
                reason = {"reason": str(cause)} if cause.args else {}
                link.send(jsonrpc.request(CANCELLED, {"requestId": id} | reason))
            raise
        finally:
            del self._pending[id]
            self._by_token.pop(sent_token, None)

    def _patience(self, method: str, exchange: Exchange | None) -> float | None:
        if method.endswith(_BRIEF):
            return min(self._timeout, _BRIEF_TIMEOUT)
        return None if method in _ENDLESS or (exchange and exchange.timed) else self._timeout

    def _watch(self) -> None:
        """One timer for all requests, which costs less than one for each."""
        now = self._loop.time()
        for id, pending in self._pending.items():
            if self._questions:  # it waits for the client
                pending.heard = now
            elif pending.patience and now - pending.heard > pending.patience:
                self.fail(id, f"did not answer in {pending.patience:g} seconds", timed_out=True)
        pause = min(1, self._timeout / 4)
        self._watching = self._loop.call_later(pause, self._watch) if self._pending else None

    def _relay(self, message: Message, pending: _Pending | None) -> None:
        """Put the client's own ids back into a notification, and pass it on."""
        params = member(message, "params")
        if message["method"] == CANCELLED:
            self._cancelled(params.get("requestId"))
            return
        if is_id(token := params.get("progressToken")) and token in self._by_token:
            pending = self._by_token[token]
            pending.heard = self._loop.time()
            message = with_params(message, progressToken=pending.token)
        elif is_id(subscription := meta_of(message).get(SUBSCRIPTION)):
            pending = self._pending.get(subscription, pending)
            if not (pending and pending.exchange):
                return
            message = with_meta(message, {SUBSCRIPTION: pending.exchange.message["id"]})
        self._listener(self, message, pending.exchange if pending else None)

    def _cancelled(self, id: Any) -> None:
        """A server cancels its own requests or, if it is stateless, a client's subscription."""
        if is_id(id) and id in self._questions:
            self._questions[id].cancel()
        elif is_id(id) and not self._handshake:
            self.fail(id, "ended the subscription")
