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
from airlock.mcp.protocol import (
    CAPABILITIES,
    CLIENT,
    HANDSHAKE_REVISIONS,
    REVISION,
    STATELESS_REVISION,
    identity,
)
from airlock.mcp.server import DEFAULT_TIMEOUT, Server
from airlock.mcp.upstream import Declined, list_all, result_of


def list_tools(
    command: Sequence[str] | None, url: str | None, headers: Sequence[str] = ()
) -> list[Message]:
    """A server's tools, as it defines them. Each header is `NAME=VARIABLE`."""
    try:
        return asyncio.run(_list_tools(one_endpoint(command, url, headers)))
    except (Fault, Declined) as error:
        raise SetupError(f"The server's tools could not be listed: {visible(str(error))}") from None


def own_handshake() -> Message:
    """It claims no capability, so the server has nothing to ask."""
    params = {"protocolVersion": HANDSHAKE_REVISIONS[-1], "capabilities": {}}
    return jsonrpc.request("initialize", params | {"clientInfo": identity()})


def own_envelope() -> Message:
    return {REVISION: STATELESS_REVISION, CAPABILITIES: {}, CLIENT: identity()}


async def _list_tools(endpoint: Endpoint) -> list[Message]:
    server = Server("", endpoint, _decline, DEFAULT_TIMEOUT)
    try:
        try:
            result_of(await server.request(own_handshake()))
        except Declined:
            server.forget()
            return await list_all(server, "tools/list", "tools", own_envelope())
        await server.notify(jsonrpc.request("notifications/initialized"))
        return await list_all(server, "tools/list", "tools", {})
    finally:
        await server.close()


def _decline(server: Server, message: Message | None, exchange: Exchange | None) -> None:
    if message and "id" in message:
        declined = Fault(METHOD_NOT_FOUND, "Method not found").response(message["id"])
        server.send(jsonrpc.success({}, message["id"]) if message["method"] == "ping" else declined)
