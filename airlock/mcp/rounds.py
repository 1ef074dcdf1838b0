"""Stateless calls that wait for the client to come back with input.

To the client each round is a new request. Here the call stays suspended where it was, so that it
is checked, counted and approved once, and the state that the client carries decides nothing.
"""

from __future__ import annotations

import asyncio
from hashlib import sha256

from airlock.core.plain import canonical
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import Message, success

_MOST_WAITING = 1000


class Rounds:
    def __init__(self) -> None:
        self._waiting: dict[bytes, list[tuple[Exchange, asyncio.Future[None]]]] = {}
        self._count = 0

    async def next(self, exchange: Exchange, interim: Message) -> None:
        """Answer with `interim`, and return once `exchange` has become the client's retry."""
        if self._count >= _MOST_WAITING:
            next(iter(self._waiting.values()))[0][1].cancel()
        key = _key(exchange, interim.get("requestState"))
        waiter = exchange, asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append(waiter)
        self._count += 1
        try:
            exchange.answer(success(interim))
            await waiter[1]
        finally:
            self._count -= 1
            self._waiting[key].remove(waiter)
            if not self._waiting[key]:
                del self._waiting[key]

    def resume(self, retry: Exchange) -> Exchange | None:
        """The exchange that `retry` continues. Any other retry is judged as a new call."""
        params = retry.params
        if not (self._waiting and ("requestState" in params or "inputResponses" in params)):
            return None
        for exchange, resumed in self._waiting.get(_key(retry, params.get("requestState")), ()):
            if not resumed.done():
                exchange.message, exchange.params = retry.message, params
                exchange.channel = retry.channel
                resumed.set_result(None)
                return exchange
        return None


def _key(exchange: Exchange, state: object) -> bytes:
    params = exchange.params
    call = exchange.message["method"], params.get("name"), params.get("arguments") or {}
    return sha256(canonical((exchange.context.roles, call, state))).digest()
