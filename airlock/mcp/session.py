"""One client's conversation with the servers, whichever transport carries it."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from airlock import telemetry
from airlock.core.context import AirlockContext
from airlock.mcp import jsonrpc
from airlock.mcp.calls import ToolCall
from airlock.mcp.catalog import Catalog, Toolbox
from airlock.mcp.exchange import Batch, Channel, Exchange
from airlock.mcp.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Fault, Message, member
from airlock.mcp.outlet import Outlet, stand_in
from airlock.mcp.protocol import CANCELLED, SUBSCRIPTION, TOOLS_CHANGED
from airlock.mcp.rounds import Rounds
from airlock.mcp.server import Listener, Server
from airlock.mcp.upstream import Declined, Tasks, Upstream

_MOST_IN_FLIGHT = 20_000
_LARGEST_BATCH = 1000
_HAD_BATCHES = ("2024-11-05", "2025-03-26")
# What these return is not content that an agent has read. Anything else is, for flow.
_HOUSEKEEPING = (
    *("initialize", "server/discover", "ping", "/list", "logging/setLevel"),
    *("subscribe", "subscriptions/listen", "completion/complete"),
)


class Session:
    """`send` takes the server's messages that belong to no request of the client's."""

    def __init__(
        self,
        toolbox: Toolbox,
        connect: Callable[[Listener], Upstream],
        context: AirlockContext,
        send: Callable[[Message], None],
    ) -> None:
        self.toolbox = toolbox
        self.context = context
        self.upstream = connect(self._from_server)
        self.catalog = Catalog(toolbox, self.upstream)
        self.outlet = Outlet(toolbox)
        self.rounds = Rounds()
        self.revision: Any = None  # None until there has been a handshake
        self.capabilities: Message = {}
        self.exchanges: set[Exchange] = set()
        self._send = send
        self._ids = itertools.count(1)
        self._questions: dict[Any, asyncio.Future[Message]] = {}
        self._relays = Tasks()  # the server's own messages, until they are passed on
        self._turn = asyncio.Lock()  # keeps them in order, as it serves its waiters so

    def receive(self, value: Any, channel: Channel) -> Exchange | None:
        """Take a message or a batch. What goes on is what was parsed, never the client's bytes."""
        if (
            type(value) is list
            and self.revision in _HAD_BATCHES
            and 0 < len(value) <= _LARGEST_BATCH
        ):
            batch = Batch(len(value), channel)
            for item in value:
                self._receive_one(item, batch)
            return None
        return self._receive_one(value, channel)

    def ask(self, message: Message, exchange: Exchange | None) -> asyncio.Future[Message]:
        """The client's response to a request of ours, or of a server's."""
        id = next(self._ids)

        def end(answer: asyncio.Future[Message]) -> None:
            del self._questions[id]
            if answer.cancelled():
                self._tell(jsonrpc.request(CANCELLED, {"requestId": id}), exchange)

        self._questions[id] = answer = asyncio.get_running_loop().create_future()
        answer.add_done_callback(end)
        self._tell(message | {"id": id}, exchange)
        return answer

    async def relayed(self) -> None:
        """Wait for what the server has sent so far, which its answer must not overtake."""
        if self._relays:
            async with self._turn:
                pass

    def announce_reload(self) -> None:
        self.catalog.expire()
        if self.revision:
            self._send(jsonrpc.request(TOOLS_CHANGED))
        for exchange in self.exchanges:
            if member(exchange.params, "notifications").get("toolsListChanged"):
                meta = {SUBSCRIPTION: exchange.message.get("id")}
                self._tell(jsonrpc.request(TOOLS_CHANGED, {"_meta": meta}), exchange)

    async def close(self) -> None:
        tasks = [exchange.task for exchange in self.exchanges]
        for task in tasks:
            task.cancel()
        chores = self.catalog.chores.cancel(), self._relays.cancel()
        await asyncio.gather(*tasks, *chores, return_exceptions=True)
        await self.upstream.close()

    def _receive_one(self, value: Any, channel: Channel) -> Exchange | None:
        try:
            message = jsonrpc.check(value)
        except Fault as fault:
            channel.answer(fault.response())
            return None
        if "method" not in message:
            if (answer := self._questions.get(message.get("id"))) and not answer.done():
                answer.set_result(message)
        elif "id" not in message and message["method"] == CANCELLED:
            self._cancel(member(message, "params"))
        else:
            return self._begin(Exchange(message, self.context, channel))
        channel.answer(None)
        return None

    def _begin(self, exchange: Exchange) -> Exchange:
        if "id" in exchange.message and (resumed := self.rounds.resume(exchange)):
            return resumed
        if exchange.message["method"] == "initialize":
            self.capabilities = member(exchange.params, "capabilities")
            self.revision = exchange.params.get("protocolVersion")
        self.exchanges.add(exchange)
        exchange.task = asyncio.create_task(self._serve(exchange))
        exchange.task.add_done_callback(partial(self._end, exchange))
        return exchange

    def _end(self, exchange: Exchange, task: object) -> None:
        self.exchanges.discard(exchange)
        exchange.answer(None)  # if it was cancelled

    def _cancel(self, params: Message) -> None:
        id = params.get("requestId")
        for exchange in self.exchanges:
            if id is not None and exchange.channel and exchange.message.get("id") == id:
                exchange.task.cancel(params.get("reason"))

    async def _serve(self, exchange: Exchange) -> None:
        try:
            try:
                response = await self._respond(exchange)
            except Declined as declined:
                response = await self.outlet.mask(declined.response(), stand_in(exchange.context))
            await self.relayed()
            exchange.answer(response)
        except Fault as fault:
            exchange.answer(fault.response())
        except Exception as error:
            telemetry.warn_of_fault("firewall_failed", error)
            withheld = Fault(INTERNAL_ERROR, "The firewall failed, so the answer is withheld.")
            exchange.answer(withheld.response())

    async def _respond(self, exchange: Exchange) -> Message | None:
        message, method = exchange.message, exchange.message["method"]
        if len(self.exchanges) > _MOST_IN_FLIGHT:
            raise Fault(INTERNAL_ERROR, f"More than {_MOST_IN_FLIGHT} requests are in flight.")
        if method == "tools/call" and "id" in message:
            return await ToolCall(self, exchange).run()
        if method == "tools/list" and "id" in message:
            response = await self.catalog.page(exchange)
        elif method.strip().casefold() in ("tools/call", "tools/list"):
            # A lenient server might take it for the real thing, which has not been judged.
            raise Fault(INVALID_REQUEST, "This is not a well-formed request about tools.")
        elif "id" in message:
            response = await self.upstream.request(self.outlet.with_real_uri(message), exchange)
            self._amend(exchange, member(response, "result"))
        else:
            await self.upstream.notify(message)
            return None
        source = None if method.endswith(_HOUSEKEEPING) else method
        return await self.outlet.mask(response, stand_in(exchange.context), source)

    def _amend(self, exchange: Exchange, result: Message) -> None:
        if result and exchange.message["method"] == "initialize":
            self.revision = result.get("protocolVersion")
            # A reload may change the list.
            member(result, "capabilities", "tools")["listChanged"] = True
        elif SUBSCRIPTION in member(result, "_meta"):
            result["_meta"][SUBSCRIPTION] = exchange.message["id"]

    def _from_server(
        self, server: Server, message: Message | None, exchange: Exchange | None
    ) -> None:
        if message is None:  # it was lost, and may come back with other tools
            self.catalog.expire()
            return
        if message["method"] == TOOLS_CHANGED:
            self.catalog.expire()
        if "id" in message:
            server.expect(message["id"], self._relays.start(self._relay(message, exchange)))
        elif len(self._relays) < _MOST_IN_FLIGHT:
            self._relays.start(self._relay(message, exchange))

    async def _relay(self, message: Message, exchange: Exchange | None) -> Message:
        """Pass on a server's own message. Gives the answer, if it is a request."""
        try:
            async with self._turn:
                shown = await self.outlet.mask(message, stand_in(self.context))
                if "id" not in message:
                    self._tell(shown, exchange)
                    return {}
                if self.revision is None:
                    raise Fault(INVALID_REQUEST, "Without a handshake a client takes no requests.")
                answer = self.ask(shown, exchange)
        except Exception as error:
            telemetry.warn_of_fault("message_withheld", error, method=message["method"])
            return Fault(INTERNAL_ERROR, "It was withheld.").response()
        return await answer

    def _tell(self, message: Message, exchange: Exchange | None) -> None:
        (exchange.channel.send if exchange and exchange.channel else self._send)(message)
