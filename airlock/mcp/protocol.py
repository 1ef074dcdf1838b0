"""What MCP's revisions call things.

Up to 2025-11-25 a conversation opens with a handshake. Since 2026-07-28 it is stateless, and each
request carries an envelope in `_meta` that gives the revision and the client's capabilities.
"""

from __future__ import annotations

from typing import Any

from airlock.core.response import AirlockResponse
from airlock.mcp.jsonrpc import Message, member

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"

REVISION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022

CANCELLED = "notifications/cancelled"
INITIALIZED = "notifications/initialized"
TOOLS_CHANGED = "notifications/tools/list_changed"


def meta_of(message: Message) -> Message:
    return member(message, "params", "_meta")


def envelope_of(message: Message) -> Message:
    """Empty unless the request is stateless."""
    meta = meta_of(message)
    if REVISION not in meta:
        return {}
    return {key: meta[key] for key in (REVISION, CAPABILITIES, CLIENT) if key in meta}


def with_params(message: Message, **changes: Any) -> Message:
    return message | {"params": member(message, "params") | changes}


def with_meta(message: Message, changes: Message) -> Message:
    return with_params(message, _meta=meta_of(message) | changes)


def identity() -> Message:
    from importlib.metadata import version

    return {"name": "airlock", "version": version("airlock-firewall")}


def error_result(response: AirlockResponse, stateless: bool = False) -> Message:
    """A refusal or failure as a `CallToolResult`, which the model gets to read.

    It has no `structuredContent`, which would have to fit the tool's output schema.
    """
    result = {"content": [{"type": "text", "text": str(response)}], "isError": True}
    return result | {"resultType": "complete"} if stateless else result
