"""Meeting a server as its client, to learn its tools."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from airlock.core.errors import SetupError
from airlock.core.plain import visible
from airlock.mcp import jsonrpc
from airlock.mcp.endpoints import Endpoint, one_endpoint
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import METHOD_NOT_FOUND, Fault, Message
from airlock.mcp.members import Member, own_handshake
from airlock.mcp.server import DEFAULT_TIMEOUT, Server
from airlock.mcp.upstream import list_all


def list_tools(
    command: Sequence[str] | None, url: str | None, headers: Sequence[str] = ()
) -> list[Message]:
    """A server's tools, as it defines them. Each header is `NAME=VARIABLE`."""
    try:
        return asyncio.run(_list_tools(one_endpoint(command, url, headers)))
    except Fault as error:
        raise SetupError(f"The server's tools could not be listed: {visible(str(error))}") from None


async def _list_tools(endpoint: Endpoint) -> list[Message]:
    server = Member("", endpoint, _decline, DEFAULT_TIMEOUT)
    try:
        await server.greet(own_handshake())
        return await list_all(server, "tools/list", "tools", {})
    finally:
        await server.close()


def _decline(server: Server, message: Message | None, exchange: Exchange | None) -> None:
    if message and "id" in message:
        declined = Fault(METHOD_NOT_FOUND, "Method not found").response(message["id"])
        server.send(jsonrpc.success({}, message["id"]) if message["method"] == "ping" else declined)
