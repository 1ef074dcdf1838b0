"""What a session asks of whatever stands behind it, and how that can fail."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol

from airlock.mcp import jsonrpc
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import INTERNAL_ERROR, Fault, Message, member

_MOST_PAGES = 1000


class Upstream(Protocol):
    """One server, or several that stand as one."""

    async def request(self, message: Message, exchange: Exchange | None = None) -> Message:
        """The response, whatever its id."""

    async def notify(self, message: Message) -> None: ...

    async def close(self) -> None: ...


class Unanswered(Fault):
    """The server is gone, silent or unintelligible."""

    def __init__(self, server: str, why: str, timed_out: bool = False) -> None:
        super().__init__(INTERNAL_ERROR, f"The server {server}".rstrip() + f" {why}.")
        self.timed_out = timed_out


class Declined(Fault):
    """The server answered with an error, which has yet to be masked."""

    def __init__(self, error: Any) -> None:
        super().__init__(INTERNAL_ERROR, str(member(error).get("message")))
        self.error = error


class Tasks(set[asyncio.Task[Any]]):
    """Keeps tasks alive until they end."""

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    async def cancel(self) -> None:
        for task in self:
            task.cancel()
        await asyncio.gather(*self, return_exceptions=True)


def result_of(response: Message) -> Message:
    if "error" in response:
        raise Declined(response["error"])
    return member(response, "result")


def items_of(result: Message, key: str) -> list[Message]:
    items = result.get(key)
    return [item for item in items if type(item) is dict] if type(items) is list else []


async def list_all(
    upstream: Upstream, method: str, key: str, envelope: Mapping[str, Any]
) -> list[Message]:
    """The items on every page of a list."""
    items: list[Message] = []
    first = params = {"_meta": envelope} if envelope else {}
    for _ in range(_MOST_PAGES):
        result = result_of(await upstream.request(jsonrpc.request(method, params)))
        items += items_of(result, key)
        if result.get("nextCursor") in (None, params.get("cursor")):
            return items
        params = first | {"cursor": result["nextCursor"]}
    raise Fault(INTERNAL_ERROR, f"The server's {method} has more than {_MOST_PAGES} pages.")
